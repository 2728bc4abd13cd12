package nomad

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/preview"
)

// sidecarsOf lists the services of a job in JSON whose tags ask for a sidecar.
func sidecarsOf(text []byte) (sidecars []preview.Sidecar, err error) {
	job, err := readJob(context.Background(), nil, string(text), "")
	if err != nil {
		return nil, err
	}
	r := &jobPreview{job: job}
	for i, g := range job.TaskGroups {
		first, named := len(sidecars), map[string]int{}
		for _, task := range append([]taskSpec{{Services: g.Services}}, g.Tasks...) {
			for _, spec := range task.Services {
				sidecar, asked := r.sidecarOf(spec, g, task)
				sidecar.Group = i
				named[sidecar.Service]++
				if asked {
					sidecars = append(sidecars, sidecar)
				}
			}
		}
		for k := range sidecars[first:] {
			sidecar := &sidecars[first+k]
			sidecar.Nameable = named[sidecar.Service] == 1 && !variable.MatchString(sidecar.Service)
		}
	}
	return sidecars, nil
}

// sidecarOf describes the sidecar of a service block, and reports whether its tags or its canary's ask for one.
func (r *jobPreview) sidecarOf(spec serviceSpec, g groupSpec, task taskSpec) (preview.Sidecar, bool) {
	own, canary := nativetags.ReadSidecarNeeds(spec.Tags), nativetags.ReadSidecarNeeds(spec.CanaryTags)
	declared := r.declare(spec, g, task)
	sidecar := preview.Sidecar{
		Service: declared.Name, InConsul: spec.Provider != "nomad", Upstreams: own.Upstreams || canary.Upstreams,
		PortLabels: slices.DeleteFunc([]string{own.PortLabel, canary.PortLabel}, func(label string) bool { return label == "" }),
		Late:       declared.whyKnownLate(),
	}
	if lost, loses := r.canaryLoss(spec, g); loses {
		sidecar.Problems = []catalog.Problem{lost}
	}
	return sidecar, own.Any() || canary.Any()
}

// predictable matches the variables, beside fixedVariables, that an interpolator knows or that Nomad fills at submission.
var predictable = regexp.MustCompile(`^((meta|attr)\.|NOMAD_(META|PORT|HOST_PORT|ALLOC_PORT)_|` +
	`(NOMAD_JOB_NAME|NOMAD_JOB_PARENT_ID|NOMAD_REGION|node\.region|JOB|TASKGROUP|TASK|BASE)$)`)

// whyKnownLate says why no server can know of a service before its task has started, and is empty if one can. Nomad registers
// a group's services before any task, and this source predicts the others of Nomad's own catalog.
func (s declaredService) whyKnownLate() string {
	if s.task == "" {
		return ""
	}
	if s.Provider != "nomad" {
		return fmt.Sprintf("Consul learns of it only once task %q has started", s.task)
	}
	text := strings.Join(slices.Concat([]string{s.Name, s.PortLabel, s.Address}, s.Tags, s.CanaryTags), " ")
	for _, reference := range variable.FindAllString(text, -1) {
		if name := reference[2 : len(reference)-1]; fixedVariables[name] == nil && !predictable.MatchString(name) {
			return fmt.Sprintf("%s is known only once task %q has started", reference, s.task)
		}
	}
	return ""
}

// canaryLoss reports the tags of its sidecar that a canary in Consul would lack. Consul has only the tags that Nomad registers,
// whereas this source knows the job, and adds them itself.
func (r *jobPreview) canaryLoss(spec serviceSpec, g groupSpec) (_ catalog.Problem, loses bool) {
	lost := nativetags.SidecarTagsLost(spec.Tags, spec.CanaryTags)
	canaries := cmp.Or(g.Update.Canary, r.job.Update.Canary, new(0))
	return catalog.Problem{
		Cause: "its canary_tags replace its tags in Consul, so a canary's sidecar would lack some of them",
		Fix:   "add to canary_tags: " + strings.Join(lists.Map(lost, strconv.Quote), ", "),
	}, spec.Provider != "nomad" && *canaries > 0 && len(spec.CanaryTags) > 0 && len(lost) > 0
}
