package marathon

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/lists"
)

// networkMode is how an app's tasks are attached to the network.
type networkMode int

const (
	hostNetwork networkMode = iota
	bridgeNetwork
	// containerNetwork is IP-per-task. A bridged task has an IP too, but only its agent reaches it.
	containerNetwork
)

// notOnHost is the hostIndex of a port that is not mapped to the agent.
const notOnHost = -1

// port is one port of an app, whichever era declared it.
type port struct {
	index  int
	name   string
	tcp    bool
	labels map[string]string
	// hostIndex is its place in a task's ports.
	hostIndex int
	// The numbers that the app declares for it, each 0 where there is none.
	containerPort, hostPort, servicePort int
}

// indexKey is the name index.N, which every port has.
func (p *port) indexKey() string { return "index." + strconv.Itoa(p.index) }

// suffix is what the port's service adds to its app's name.
func (p *port) suffix() string { return cmp.Or(p.name, strconv.Itoa(p.index)) }

// The names of the modes: in an app's networks, and before Marathon 1.5 in its docker block.
var (
	networkModes = map[string]networkMode{"host": hostNetwork, "container/bridge": bridgeNetwork, "container": containerNetwork}
	dockerModes  = map[string]networkMode{"HOST": hostNetwork, "BRIDGE": bridgeNetwork, "USER": containerNetwork}
)

func (a *wireApp) networkMode() networkMode {
	if len(a.Networks) > 0 {
		if mode, known := networkModes[cmp.Or(a.Networks[0].Mode, "container")]; known {
			return mode
		}
	}
	if mode, known := dockerModes[a.Container.Docker.Network]; known {
		return mode
	}
	if a.IPAddress != nil {
		return containerNetwork
	}
	return hostNetwork
}

// ports lists all of the app's ports in their order, UDP ones included.
func (a *wireApp) ports() []port {
	mode := a.networkMode()
	var ports []port
	mapped := 0
	for i, declared := range a.declaredPorts(mode) {
		p := port{
			index: i, name: declared.Name, labels: declared.Labels, hostIndex: notOnHost,
			tcp:           declared.Protocol == "" || strings.Contains(strings.ToLower(declared.Protocol), "tcp"),
			containerPort: cmp.Or(declared.ContainerPort, declared.Number),
			servicePort:   cmp.Or(declared.ServicePort, declared.Port),
		}
		if declared.HostPort != nil {
			p.hostPort = *declared.HostPort
		}
		if mode != containerNetwork || declared.HostPort != nil {
			p.hostIndex = mapped
			mapped++
		}
		ports = append(ports, p)
	}
	return ports
}

// declaredPorts returns the list of ports that the network mode uses.
func (a *wireApp) declaredPorts(mode networkMode) []wirePort {
	switch {
	case mode != hostNetwork && len(a.Container.PortMappings) > 0:
		return a.Container.PortMappings
	case mode != hostNetwork && len(a.Container.Docker.PortMappings) > 0:
		return a.Container.Docker.PortMappings
	case mode == containerNetwork && a.IPAddress != nil:
		return a.IPAddress.Discovery.Ports
	case mode == containerNetwork:
		return nil
	case mode == hostNetwork && len(a.PortDefinitions) > 0:
		return a.PortDefinitions
	}
	declared := lists.Map(a.Ports, func(number int) wirePort { return wirePort{Port: number} })
	if len(declared) > 0 {
		return declared
	}
	// The app does not say, so its ports are those that its tasks were given.
	most := 0
	for _, task := range a.Tasks {
		most = max(most, len(task.Ports))
	}
	return make([]wirePort, most)
}

// findPort returns the first TCP port that matches, or nil.
func findPort(ports []port, matches func(port) bool) *port {
	if i := slices.IndexFunc(ports, func(p port) bool { return p.tcp && matches(p) }); i >= 0 {
		return &ports[i]
	}
	return nil
}

// onHost is the port's number on the task's agent, or 0.
func (p *port) onHost(task *wireTask) uint16 {
	if p.hostIndex == notOnHost || p.hostIndex >= len(task.Ports) {
		return 0
	}
	return address.PortNumber(task.Ports[p.hostIndex])
}

// inContainer is the port's number on the task's own IP, or 0.
func (p *port) inContainer(task *wireTask) uint16 {
	// A containerPort of 0 means the same number as on the host.
	if p.containerPort == 0 {
		return p.onHost(task)
	}
	return address.PortNumber(p.containerPort)
}

// portLists are all the places where an app may declare ports. Its network mode picks one.
func (a *wireApp) portLists() [4]*[]wirePort {
	discovered := new([]wirePort)
	if a.IPAddress != nil {
		discovered = &a.IPAddress.Discovery.Ports
	}
	return [...]*[]wirePort{&a.PortDefinitions, &a.Container.PortMappings, &a.Container.Docker.PortMappings, discovered}
}

// listedPort returns a mapping's service port from where older versions keep it, or 0.
func (a *wireApp) listedPort(index int) int {
	switch {
	case index < len(a.PortDefinitions):
		return a.PortDefinitions[index].Port
	case index < len(a.Ports):
		return a.Ports[index]
	}
	return 0
}
