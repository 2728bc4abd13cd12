package nomad

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// groupKey names one version of a task group. An evaluation places or updates allocations from one
// version of one job, whereas version numbers start again when a job is purged.
type groupKey struct{ evalID, name string }

// group is what a task group's definition says about its native services.
type group struct {
	services  []declaredService
	mainTasks []string
	// proxyTasks are named as muster bootstrap --format nomad names the task of a sidecar.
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
