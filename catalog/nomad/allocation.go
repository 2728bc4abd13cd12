package nomad

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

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
	a := &allocation{group: g, ports: map[string]catalog.NamedPort{}, private: wire.hasPrivateNetwork()}
	add := func(ports []api.PortMapping, ip string) {
		for _, port := range ports {
			host := catalog.Address{Host: cmp.Or(port.HostIP, ip), Port: portNumber(port.Value)}
			named := catalog.NamedPort{Host: host, DriverPort: portNumber(port.To)}
			// Into a private network, a port with no "to" is mapped onto its own number.
			if a.private {
				named.DriverPort = cmp.Or(named.DriverPort, named.Host.Port)
			}
			a.ports[port.Label] = named
		}
	}
	for _, task := range wire.AllocatedResources.Tasks {
		for _, network := range task.Networks {
			add(slices.Concat(network.ReservedPorts, network.DynamicPorts), network.IP)
		}
	}
	add(wire.AllocatedResources.Shared.Ports, "")
	wire.Job, wire.AllocatedResources = nil, wireResources{}
	a.wireAllocation = wire
	return a
}

// portNumber converts a port. It returns 0, for not set, for Nomad's -1, which means "the same as on the host".
func portNumber(number int) uint16 {
	if number < 0 || number > math.MaxUint16 {
		return 0
	}
	return uint16(number)
}

func (a *wireAllocation) ref() ref { return allocationRef(a.Namespace, a.ID) }

func (a *wireAllocation) key() groupKey { return groupKey{a.EvalID, a.TaskGroup} }

func (a *wireAllocation) hasPrivateNetwork() bool {
	return slices.ContainsFunc(a.AllocatedResources.Shared.Networks, func(network wireNetwork) bool {
		return network.Mode == "bridge" || strings.HasPrefix(network.Mode, "cni/")
	})
}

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

// setPairs works out which network the registered pair is on, and adds the other pair where the
// allocation shows it. A driver's IP shows only in a registration that advertises it.
func (a *allocation) setPairs(instance *catalog.Instance, service *declaredService, label string) {
	named, labelled := a.port(label)
	instance.NamedPorts = a.ports
	if a.private {
		instance.PrivatePort = named.DriverPort
	}
	if a.advertisesDriver(instance, service, named, labelled) {
		instance.Driver = new(instance.Address)
		if named.Host.Port != 0 {
			instance.Host = &named.Host
		}
		return
	}
	instance.Host = new(instance.Address)
	if ip := cmp.Or(a.NetworkStatus.Address, a.NetworkStatus.AddressIPv6); a.private && ip != "" {
		instance.Driver = &catalog.Address{Host: ip, Port: named.DriverPort}
	}
}

// port finds a service's port. A number is a port inside the task, which may have no mapping.
func (a *allocation) port(label string) (port catalog.NamedPort, labelled bool) {
	port, labelled = a.ports[label]
	if labelled {
		return port, true
	}
	number, _ := strconv.Atoi(label) // A service may have no port at all.
	port.DriverPort = portNumber(number)
	for _, mapped := range a.ports {
		if mapped.DriverPort == port.DriverPort && number != 0 && (port.Host.Port == 0 || mapped.Host.Port < port.Host.Port) {
			port = mapped
		}
	}
	return port, false
}

// advertisesDriver reports whether the registered pair is on the driver's network, and not on the host's.
func (a *allocation) advertisesDriver(instance *catalog.Instance, service *declaredService, named catalog.NamedPort, labelled bool) bool {
	switch host := instance.Address.Host; {
	case service.AddressMode == "host" || service.Address != "" || host == "":
		return false
	case slices.Contains([]string{"driver", "alloc", "alloc_ipv6"}, service.AddressMode):
		return true
	case labelled:
		return host != named.Host.Host
	default:
		// In auto mode, the host's address goes with a numeric port only as an empty one.
		return instance.Address.Port != 0
	}
}

// expectedAddress returns the pair that a service will be registered with, as far as that can be told.
func (a *allocation) expectedAddress(service *declaredService, label string) catalog.Address {
	named, labelled := a.port(label)
	switch {
	case service.AddressMode == "alloc":
		return catalog.Address{Host: a.NetworkStatus.Address, Port: named.DriverPort}
	case service.AddressMode == "alloc_ipv6":
		return catalog.Address{Host: a.NetworkStatus.AddressIPv6, Port: named.DriverPort}
	case service.AddressMode == "driver":
		return catalog.Address{}
	case labelled:
		return named.Host
	default:
		return catalog.Address{Port: named.DriverPort}
	}
}
