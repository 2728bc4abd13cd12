package nomad

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/internal/problem"
)

// nativeMeta returns the entries of a service's meta that look like Muster's tags.
func nativeMeta(meta map[string]string) map[string]string {
	native := maps.Clone(meta)
	maps.DeleteFunc(native, func(key, _ string) bool { return !nativetags.IsNative(key) })
	return native
}

// unmapped lists the parts of a service block that do not take effect as written, as problems with no
// subject. If one of them may be an access rule, the refusal says why the service gets no traffic.
func (s *wireService) unmapped() (problems []catalog.Problem, refusal string) {
	for _, meta := range []map[string]string{nativeMeta(s.Meta), nativeMeta(s.CanaryMeta)} {
		for _, key := range slices.Sorted(maps.Keys(meta)) {
			problem := catalog.Problem{Cause: fmt.Sprintf("%q is in its meta, where it has no effect", key), Fix: "move it to the service's tags"}
			if s.Provider == "nomad" && nativetags.Restricts(key+"="+meta[key]) {
				refusal = problem.Cause
				problem.Fix += "; until then it gets no traffic, since the key may be an access rule"
			}
			problems = append(problems, problem)
		}
	}
	if s.Provider == "nomad" && s.Weights != nil && s.Weights.Passing > 1 {
		problems = append(problems, catalog.Problem{
			Cause: "its weights have no effect, as Nomad's own catalog does not keep them",
			Fix:   "use the tag muster.weight", Severity: catalog.SeverityWarning,
		})
	}
	return problems, refusal
}

// reportUnmapped reports the parts of a service block that would not take effect as written, and
// notes those that a preview cannot check.
func (r *jobPreview) reportUnmapped(spec serviceSpec, g groupSpec, task taskSpec) {
	subject := catalog.Subject{Kind: catalog.SubjectService, Name: r.declare(spec, g, task).Name, Origin: originOf(r.job.ID, g.Name)}
	problems, _ := spec.unmapped()
	for _, p := range problems {
		problem.AddOnce(&r.Native.Problems, problem.With(subject, p))
	}
	if sidecar := spec.Connect.SidecarService; sidecar != nil && cmp.Or(sidecar.Proxy.Expose, sidecar.Proxy.ExposeConfig) != nil {
		problem.AddOnce(&r.Native.Warnings, problem.Warning(subject, "", "its expose block is not checked", "run muster check again once the job runs"))
	}
}
