package docker

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/internal/lists"
)

// mapper turns one engine's containers into instances.
type mapper struct {
	*inventory
	position
	node             catalog.Node
	preferredNetwork string
}

func newMapper(v *inventory, c *client, preferredNetwork string) *mapper {
	p := v.locate(c)
	return &mapper{inventory: v, position: p, node: catalog.Node{Name: c.name, Address: p.host}, preferredNetwork: preferredNetwork}
}

// instances returns an instance for each container that could take traffic or asks for something, sorted by name.
func (m *mapper) instances() (instances []catalog.Instance) {
	for _, c := range m.containers {
		l := c.Config.Labels
		// A container of "docker compose run" has its service's labels, and mostly another command.
		isOneOff := l.isTrue(composeOneOffLabel) && l.value(serviceLabel) == ""
		if !isOneOff && (len(c.NetworkSettings.Ports) > 0 || l.areForProxies()) {
			instances = append(instances, m.instance(c))
		}
	}
	slices.SortFunc(instances, func(a, b catalog.Instance) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(b.Sequence, a.Sequence))
	})
	// Until the end of a container is read, its successor may already have its name.
	return slices.CompactFunc(instances, func(a, b catalog.Instance) bool { return a.ID == b.ID })
}

func (m *mapper) instance(c *wireContainer) catalog.Instance {
	instance := catalog.Instance{
		ID: c.name(), Node: m.node, Container: describe(c), Tags: c.Config.Labels.tags(), Conditions: m.conditions(c),
		Unregistered: !c.State.Status.hasProcess() || m.isStopping(c), Sequence: uint64(max(c.Created.UnixNano(), 0)),
	}
	switch owner := m.networkOwner(c); {
	case owner == nil:
		instance.Container.Unreachable = "the container whose network it shares is not running"
	case owner.HostConfig.NetworkMode == "host":
		_, port := defaultPort(c)
		instance.Container.HostNetwork, instance.Host = true, &catalog.Address{Host: m.host, Port: port}
		instance.Address = *instance.Host
	default:
		m.addPairs(&instance, c, owner)
	}
	return instance
}

// describe names a container and its service, as Traefik's Docker provider does.
func describe(c *wireContainer) *catalog.Container {
	l := c.Config.Labels
	described := &catalog.Container{Name: c.name(), Service: l.value(serviceLabel), UDPPort: lowestPort(c, "udp")}
	if described.Service != "" {
		return described
	}
	described.ReplicaOf = cmp.Or(l.composeService(), c.name())
	described.Service = cmp.Or(traefikv1.Normalize(described.ReplicaOf), c.name())
	return described
}

func (m *mapper) isStopping(c *wireContainer) bool {
	_, signalled := m.stopSignals[c.ID]
	return c.State.Status == stopping || signalled && c.State.Status.hasProcess()
}

func (m *mapper) conditions(c *wireContainer) []catalog.Condition {
	switch status, health := c.State.Status, c.State.Health.Status; {
	case m.isStopping(c):
		return []catalog.Condition{{Health: catalog.Maintenance, Reason: "the container is stopping"}}
	case status == paused:
		return []catalog.Condition{{Health: catalog.Maintenance, Reason: "the container is paused"}}
	case status != running:
		return []catalog.Condition{{Health: catalog.Critical, Reason: "the container's state is " + string(status)}}
	case health == "starting":
		return []catalog.Condition{{Health: catalog.Critical, Reason: "the container's health check has not passed yet", OwnCheck: true}}
	case !slices.Contains([]string{"", "none", "healthy"}, health):
		return []catalog.Condition{{Health: catalog.Critical, Reason: "the container is " + health, OwnCheck: true}}
	}
	return nil
}

// addPairs gives an instance the container's own address as its driver pair, and a published port as its host pair.
func (m *mapper) addPairs(instance *catalog.Instance, c, owner *wireContainer) {
	protocol, port := defaultPort(c)
	instance.PrivatePort, instance.NamedPorts = port, m.publishedPorts(owner)
	if len(instance.NamedPorts) > 0 {
		instance.Host = new(cmp.Or(instance.NamedPorts[catalog.PublishedPort(protocol, port)].Host, catalog.Address{Host: m.host}))
		instance.Address = *instance.Host
	}
	switch network, doubt := m.chooseNetwork(c, owner); {
	case network.ip.IsValid():
		instance.Driver, instance.Container.NetworkDoubt = &catalog.Address{Host: network.ip.String(), Port: port}, doubt
		instance.Address = *instance.Driver
	case instance.Host != nil:
	case len(m.attachments(owner)) == 0:
		instance.Container.Unreachable = "the container is on no network, and publishes no port that proxies can reach"
	case m.networks == nil:
		instance.Container.Unreachable = "the container is on another machine and publishes no port that proxies can reach, " +
			"and its networks are taken for bridges, since GET /networks is refused"
	default:
		instance.Container.Unreachable = "the container is on another machine's own network, and publishes no port that proxies can reach"
	}
}

// defaultPort returns the lowest TCP port that a container exposes, or else the lowest UDP port, or 0.
func defaultPort(c *wireContainer) (protocol string, number uint16) {
	if number := lowestPort(c, "tcp"); number != 0 {
		return "tcp", number
	}
	return "udp", lowestPort(c, "udp")
}

func lowestPort(c *wireContainer, protocol string) (lowest uint16) {
	exposed := slices.Collect(maps.Keys(c.NetworkSettings.Ports))
	// Traefik does not see the ports of a container that is on no bridge, so expose_by_default must not open them.
	if c.Config.Labels.ask() {
		exposed = slices.AppendSeq(exposed, maps.Keys(c.Config.ExposedPorts))
	}
	for _, key := range exposed {
		if number := parsePort(strings.TrimSuffix(key, "/"+protocol)); number != 0 && (lowest == 0 || number < lowest) {
			lowest = number
		}
	}
	return lowest
}

// publishedPorts returns the ports of a container that proxies can reach on its host, or nil.
func (m *mapper) publishedPorts(c *wireContainer) (ports map[string]catalog.NamedPort) {
	for key, bindings := range c.NetworkSettings.Ports {
		text, protocol, _ := strings.Cut(key, "/")
		if pair := m.chooseBinding(bindings); pair.Port != 0 {
			if ports == nil {
				ports = map[string]catalog.NamedPort{}
			}
			ports[catalog.PublishedPort(protocol, parsePort(text))] = catalog.NamedPort{Host: pair, DriverPort: parsePort(text)}
		}
	}
	return ports
}

// chooseBinding returns the first place at which proxies can reach a published port. Those of the host address's IP
// version come first, since an engine may give each version another port.
func (m *mapper) chooseBinding(bindings []wireBinding) catalog.Address {
	host, _ := address.ParseIP(m.host) // A name counts as IPv4.
	ofOtherVersion := func(b wireBinding) bool { return strings.Contains(b.HostIP, ":") != host.Is6() }
	for _, binding := range slices.Concat(slices.DeleteFunc(slices.Clone(bindings), ofOtherVersion), lists.Filter(bindings, ofOtherVersion)) {
		pair := catalog.Address{Host: binding.HostIP, Port: parsePort(binding.HostPort)}
		switch ip, isIP := address.ParseIP(pair.Host); {
		case pair.Port == 0, ip.IsLoopback() && !host.IsLoopback(), ip != host && slices.Contains(m.remoteGateways, ip):
			continue
		case !isIP || ip.IsUnspecified():
			pair.Host = m.host
		}
		return pair
	}
	return catalog.Address{}
}
