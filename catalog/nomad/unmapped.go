package nomad

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
)

// reportUnmapped reports the parts of a service block that would not take effect as written, and
// notes those that a preview cannot judge.
func (r *rehearsal) reportUnmapped(spec serviceSpec, g groupSpec, task taskSpec) {
	subject := fmt.Sprintf("service %s (job %s, group %s)", r.declare(spec, g, task).Name, r.job.ID, g.Name)
	report := func(severity catalog.Severity, cause, fix string) {
		note(&r.Native.Problems, severity, subject, cause, fix)
	}
	// A key that is put there by mistake may be an access rule.
	for _, key := range slices.Sorted(maps.Keys(spec.Meta)) {
		if strings.HasPrefix(strings.ToLower(key), "muster.") {
			report(catalog.SeverityError, fmt.Sprintf("%q is in its meta, where it has no effect", key), "move it to the service's tags")
		}
	}
	if spec.Provider == "nomad" && spec.Weights != nil && spec.Weights.Passing > 1 {
		report(catalog.SeverityWarning, "its weights have no effect, as Nomad's own catalog does not keep them", "use the tag muster.weight")
	}
	if sidecar := spec.Connect.SidecarService; sidecar != nil && cmp.Or(sidecar.Proxy.Expose, sidecar.Proxy.ExposeConfig) != nil {
		note(&r.Native.Warnings, catalog.SeverityWarning, subject, "its expose block is not checked", "run muster check again once the job runs")
	}
}
