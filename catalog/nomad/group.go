package nomad

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
)

// groupKey names one version of a task group. An evaluation places or updates allocations from one
// version of one job, whereas version numbers start again when a job is purged.
type groupKey struct{ evalID, name string }

// group is what a task group's definition says about its native services.
type group struct {
	services  []declaredService
	mainTasks []string
	// proxyTasks are named as muster inject names the task of a sidecar's Envoy.
	proxyTasks []string
	// variables are those of the job that a name or a tag may refer to.
	variables map[string]string
}

// declaredService is a service block, with its variables not yet filled in.
type declaredService struct {
	wireService
	// task is empty for a service of the group.
	task string
	meta map[string]string
}

// groupOf extracts the allocation's group from its job. It is empty if the job lacks it.
func groupOf(a *wireAllocation) *group {
	g := &group{}
	if a.Job == nil {
		return g
	}
	i := slices.IndexFunc(a.Job.TaskGroups, func(each wireGroup) bool { return each.Name == a.TaskGroup })
	if i < 0 {
		return g
	}
	definition := a.Job.TaskGroups[i]
	declare := func(services []wireService, task string, taskMeta map[string]string) {
		for _, service := range services {
			if service.Provider == "nomad" {
				service.Meta, service.CanaryMeta = nativeMeta(service.Meta), nativeMeta(service.CanaryMeta)
				g.services = append(g.services, declaredService{service, task, usedMeta(service, a.Job.Meta, definition.Meta, taskMeta)})
			}
		}
	}
	declare(definition.Services, "", nil)
	for _, task := range definition.Tasks {
		declare(task.Services, task.Name, task.Meta)
		if task.Lifecycle == nil {
			g.mainTasks = append(g.mainTasks, task.Name)
		} else if strings.HasPrefix(task.Name, proxyTaskName) {
			g.proxyTasks = append(g.proxyTasks, task.Name)
		}
	}
	g.variables = map[string]string{
		"NOMAD_JOB_NAME": a.Job.Name, "NOMAD_JOB_PARENT_ID": a.Job.ParentID, "NOMAD_REGION": a.Job.Region, "node.region": a.Job.Region,
	}
	return g
}

// usedMeta returns the meta that a service refers to, by the names of its variables. A later layer wins.
func usedMeta(service wireService, layers ...map[string]string) map[string]string {
	text := strings.Join(slices.Concat([]string{service.Name, service.PortLabel, service.Address}, service.Tags, service.CanaryTags), "")
	variables := map[string]string{}
	for _, layer := range layers {
		for key, value := range layer {
			variables["NOMAD_META_"+key], variables["NOMAD_META_"+strings.ToUpper(key)] = value, value
		}
	}
	maps.DeleteFunc(variables, func(name, _ string) bool { return !strings.Contains(text, name) })
	return variables
}

// checkInterval returns the interval of the most frequent check, or 0 if there is none.
func (g *group) checkInterval() (shortest time.Duration) {
	for _, service := range g.services {
		for _, check := range service.Checks {
			if interval := max(check.Interval, time.Second); shortest == 0 || interval < shortest {
				shortest = interval
			}
		}
	}
	return shortest
}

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
			p := catalog.Problem{Cause: fmt.Sprintf("%q is in its meta, where it has no effect", key), Fix: "move it to the service's tags"}
			if s.Provider == "nomad" && nativetags.Restricts(key+"="+meta[key]) {
				refusal = p.Cause
				p.Fix += "; until then it gets no traffic, since the key may be an access rule"
			}
			problems = append(problems, p)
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

var variable = regexp.MustCompile(`\$\{[A-Za-z0-9_.-]+\}`)

// interpolator fills in a service block's variables, as Nomad's client does when it registers the service.
// It knows the common ones, and not those of a task's own environment.
type interpolator struct {
	allocation *allocation
	service    *declaredService
	node       *wireNode
}

// fill fills in the variables of a text, and reports whether all were known. The others stay as they are.
func (s interpolator) fill(text string) (filled string, complete bool) {
	complete = true
	filled = variable.ReplaceAllStringFunc(text, func(reference string) string {
		value := s.lookUp(reference[2 : len(reference)-1])
		complete = complete && value != ""
		return cmp.Or(value, reference)
	})
	return filled, complete
}

func (s interpolator) fillAll(texts []string) (filled []string, complete bool) {
	complete = true
	for _, text := range texts {
		text, known := s.fill(text)
		filled, complete = append(filled, text), complete && known
	}
	return filled, complete
}

// fixedVariables are those whose names do not depend on the job or the node.
var fixedVariables = map[string]func(interpolator) string{
	"NOMAD_ALLOC_ID":       func(s interpolator) string { return s.allocation.ID },
	"NOMAD_SHORT_ALLOC_ID": func(s interpolator) string { return fmt.Sprintf("%.8s", s.allocation.ID) },
	"NOMAD_ALLOC_NAME":     func(s interpolator) string { return s.allocation.Name },
	"NOMAD_ALLOC_INDEX":    func(s interpolator) string { return indexIn(s.allocation.Name) },
	"NOMAD_NAMESPACE":      func(s interpolator) string { return s.allocation.Namespace },
	"NOMAD_JOB_ID":         func(s interpolator) string { return s.allocation.JobID },
	"NOMAD_GROUP_NAME":     func(s interpolator) string { return s.allocation.TaskGroup },
	"NOMAD_TASK_NAME":      func(s interpolator) string { return s.service.task },
	"NOMAD_DC":             func(s interpolator) string { return s.node.Datacenter },
	"node.datacenter":      func(s interpolator) string { return s.node.Datacenter },
	"node.unique.id":       func(s interpolator) string { return s.allocation.NodeID },
	"node.unique.name":     func(s interpolator) string { return s.allocation.NodeName },
	"node.class":           func(s interpolator) string { return s.node.NodeClass },
	"node.pool":            func(s interpolator) string { return s.node.NodePool },
}

// lookUp returns the value of a variable, and is empty if that is not known.
func (s interpolator) lookUp(name string) string {
	s.node = cmp.Or(s.node, &wireNode{})
	if value := fixedVariables[name]; value != nil {
		return value(s)
	}
	if key, ok := strings.CutPrefix(name, "meta."); ok {
		return s.node.Meta[key]
	}
	if key, ok := strings.CutPrefix(name, "attr."); ok {
		return s.node.Attributes[key]
	}
	for label, port := range s.allocation.ports {
		label = strings.ReplaceAll(label, "-", "_")
		switch name {
		case "NOMAD_HOST_PORT_" + label:
			return strconv.Itoa(int(port.Host.Port))
		case "NOMAD_PORT_" + label, "NOMAD_ALLOC_PORT_" + label:
			return strconv.Itoa(int(cmp.Or(port.DriverPort, port.Host.Port)))
		}
	}
	return cmp.Or(s.service.meta[name], s.allocation.group.variables[name])
}

// indexIn returns the N of an allocation's name, which is JOB.GROUP[N].
func indexIn(name string) string {
	return strings.TrimSuffix(name[strings.LastIndexByte(name, '[')+1:], "]")
}
