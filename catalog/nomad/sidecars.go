package nomad

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/preview"
	"github.com/muster/muster/internal/problem"
)

// sidecarsOf lists the services of a job in JSON whose tags ask for a sidecar.
func sidecarsOf(text []byte) (sidecars []preview.Sidecar, err error) {
	job, err := readJob(context.Background(), nil, string(text), "")
	if err != nil {
		return nil, err
	}
	r := &jobPreview{job: job}
	for i, g := range job.TaskGroups {
		for _, sidecar := range r.sidecarsIn(g) {
			sidecar.Group = i
			sidecars = append(sidecars, sidecar)
		}
	}
	return sidecars, nil
}

func (r *jobPreview) sidecarsIn(g groupSpec) (sidecars []preview.Sidecar) {
	named := map[string]int{}
	for _, task := range append([]taskSpec{{Services: g.Services}}, g.Tasks...) {
		for _, spec := range task.Services {
			sidecar, asked := r.sidecarOf(spec, g, task)
			named[sidecar.Service]++
			if asked {
				sidecars = append(sidecars, sidecar)
			}
		}
	}
	for i, sidecar := range sidecars {
		sidecars[i].Nameable = named[sidecar.Service] == 1 && !variable.MatchString(sidecar.Service)
	}
	return sidecars
}

// sidecarOf describes the sidecar of a service block, and reports whether its tags or its canary's ask for one.
func (r *jobPreview) sidecarOf(spec serviceSpec, g groupSpec, task taskSpec) (preview.Sidecar, bool) {
	own, canary := nativetags.ReadSidecarNeeds(spec.Tags), nativetags.ReadSidecarNeeds(spec.CanaryTags)
	declared := r.declare(spec, g, task)
	sidecar := preview.Sidecar{
		Service: declared.Name, InConsul: spec.Provider != "nomad", Upstreams: own.Upstreams || canary.Upstreams,
		PortLabels: slices.DeleteFunc([]string{inboundLabel(own), inboundLabel(canary)}, func(label string) bool { return label == "" }),
		Late:       declared.whyKnownLate(), Problems: r.sidecarProblems(spec, g),
	}
	return sidecar, own.Any() || canary.Any()
}

var portVariable = regexp.MustCompile(`^\$\{NOMAD_(?:HOST_|ALLOC_)?PORT_(\w+)\}$`)

// inboundLabel returns the label of the port that tags give the inbound listener, by itself or in a variable, or else "".
func inboundLabel(needs nativetags.SidecarNeeds) string {
	if match := portVariable.FindStringSubmatch(needs.Port); match != nil {
		return match[1]
	}
	return needs.PortLabel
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

// sidecarProblems lists, with no subject, the tags that the sidecar of a service in Consul lacks. Consul has only what Nomad
// registers, whereas for a service of Nomad's own catalog this source takes the rest from the job.
func (r *jobPreview) sidecarProblems(spec serviceSpec, g groupSpec) (problems []catalog.Problem) {
	if spec.Provider == "nomad" {
		return nil
	}
	needs := nativetags.ReadSidecarNeeds(spec.Tags)
	onHost := slices.Contains([]string{"", "auto", "host"}, spec.AddressMode)
	if label := strings.ReplaceAll(needs.PortLabel, "-", "_"); label != "" {
		port := "${NOMAD_PORT_" + label + "}"
		if onHost {
			port = "${NOMAD_HOST_PORT_" + label + "}"
		}
		problems = append(problems, catalog.Problem{
			Cause: "Consul does not know the labels of its ports", Fix: fmt.Sprintf("write %q", "muster.sidecar.port="+port),
		})
	}
	private := slices.ContainsFunc(g.Networks, func(n wireNetwork) bool { return n.Mode != "" && n.Mode != "host" })
	if lacking := nativetags.SidecarTagsLost(privateNetworkTags(spec, g), spec.Tags); needs.Inbound && onHost && private && len(lacking) > 0 {
		problems = append(problems, catalog.Problem{
			Cause: "Consul has only the host's address and port, and its sidecar is in the group's own network",
			Fix:   "add to tags: " + quoteAll(lacking),
		})
	}
	lost := nativetags.SidecarTagsLost(spec.Tags, spec.CanaryTags)
	if canaries := cmp.Or(g.Update.Canary, r.job.Update.Canary, new(0)); *canaries > 0 && len(spec.CanaryTags) > 0 && len(lost) > 0 {
		problems = append(problems, catalog.Problem{
			Cause: "its canary_tags replace its tags in Consul, so a canary's sidecar would lack some of them",
			Fix:   "add to canary_tags: " + quoteAll(lost),
		})
	}
	return problems
}

// privateNetworkTags returns the tags that place an inbound sidecar and its application inside their group's own network.
func privateNetworkTags(spec serviceSpec, g groupSpec) []string {
	tags := []string{"muster.sidecar.port", "muster.sidecar.bind=0.0.0.0", "muster.sidecar.app_address=127.0.0.1"}
	for _, port := range portsIn(g.Networks) {
		if port.Label == spec.PortLabel && port.To > 0 {
			tags = append(tags, fmt.Sprint("muster.port=", port.To))
		}
	}
	return tags
}

func portsIn(networks []wireNetwork) (ports []api.PortMapping) {
	for _, network := range networks {
		ports = slices.Concat(ports, network.ReservedPorts, network.DynamicPorts)
	}
	return ports
}

func quoteAll(tags []string) string { return strings.Join(lists.Map(tags, strconv.Quote), ", ") }

// withInjectedPorts returns a group with the ports that muster inject would add for its sidecars, and notes each.
func (r *jobPreview) withInjectedPorts(g groupSpec) groupSpec {
	for _, sidecar := range r.sidecarsIn(g) {
		for _, label := range sidecar.PortLabels {
			declared := portsIn(g.Networks)
			for _, task := range g.Tasks {
				declared = append(declared, portsIn(task.Resources.Networks)...)
			}
			if slices.ContainsFunc(declared, func(port api.PortMapping) bool { return preview.NamesPort(label, port.Label) }) {
				continue
			}
			g.Networks = append(slices.Clip(g.Networks), wireNetwork{DynamicPorts: []api.PortMapping{{Label: label}}})
			subject := catalog.Subject{Kind: catalog.SubjectService, Name: sidecar.Service, Origin: originOf(r.job.ID, g.Name)}
			problem.AddOnce(&r.Native.Warnings, problem.Warning(subject, "", fmt.Sprintf("the port %q of its sidecar is not declared", label),
				"deploy the job with muster inject, which adds it, or declare it in the group's network block"))
		}
	}
	return g
}
