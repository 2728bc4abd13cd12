package nomad

import (
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
)

// allocation is a Nomad allocation that declares or registers a native service.
type allocation struct {
	// wireAllocation is without its Job and its resources.
	wireAllocation
	group *group
	ports map[string]catalog.NamedPort
	// private says that its tasks share a network namespace of their own.
	private bool
}

func newAllocation(wire wireAllocation, g *group) *allocation {
	a := &allocation{group: g, ports: wire.namedPorts(), private: wire.hasPrivateNetwork()}
	wire.Job, wire.AllocatedResources = nil, wireResources{}
	a.wireAllocation = wire
	return a
}

func (a *wireAllocation) ref() ref { return allocationRef(a.Namespace, a.ID) }

func (a *wireAllocation) key() groupKey { return groupKey{a.EvalID, a.TaskGroup} }

// onClient reports whether tasks of the allocation may be running, even if they are told to stop.
func (a *wireAllocation) onClient() bool {
	return slices.Contains([]string{statusPending, statusRunning, statusUnknown}, a.ClientStatus)
}

// needsPolling reports whether the allocation runs, and has checks whose results count.
func (a *allocation) needsPolling() bool {
	return a.ClientStatus == statusRunning && a.DesiredStatus == desiredRun && a.group.checkInterval() > 0
}

// proxyTaskName is the name of the task of a group's only sidecar. With "-" and a service's name, it is that service's.
const proxyTaskName = "muster-sidecar"

// sidecarConditions returns a critical condition if the task of a service's sidecar does not run.
func (a *allocation) sidecarConditions(service string) []catalog.Condition {
	for _, task := range []string{proxyTaskName + "-" + service, proxyTaskName} {
		switch {
		case !slices.Contains(a.group.proxyTasks, task):
		case a.TaskStates[task].State == statusRunning:
			return nil
		default:
			reason := fmt.Sprintf("its sidecar's task %q is not running", task)
			return []catalog.Condition{{Health: catalog.Critical, Reason: reason, OfSidecar: true}}
		}
	}
	return nil
}

// whyNotLive says why a service of the given task, or with "" of the group, cannot answer, and is empty if it can. Of a lost
// allocation that may still run, only the last state of the tasks counts.
func (a *allocation) whyNotLive(task string, lostButMayRun bool) string {
	switch {
	case lostButMayRun:
	case !a.onClient():
		return fmt.Sprintf("the registration is left over: its allocation is %s", a.ClientStatus)
	case a.DesiredStatus != desiredRun:
		return "its allocation is stopping"
	}
	// The allocation reads "running" for as long as any task does, a sidecar included.
	tasks := a.group.mainTasks
	if slices.Contains(tasks, task) {
		tasks = []string{task}
	} else if task != "" {
		tasks = append([]string{task}, tasks...)
	}
	running := false
	for _, name := range tasks {
		switch state := a.TaskStates[name]; {
		case state.State == statusRunning:
			running = true
		case state.Failed:
			return fmt.Sprintf("task %q has failed", name)
		case state.State != "dead" && state.Restarts > 0:
			return fmt.Sprintf("task %q has exited, and its restart is pending", name)
		case state.State != "dead":
			return fmt.Sprintf("task %q is pending", name)
		case name == task:
			return fmt.Sprintf("task %q has ended", name)
		}
	}
	if !running {
		return "its main tasks have ended"
	}
	return ""
}
