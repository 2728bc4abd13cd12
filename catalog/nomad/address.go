package nomad

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
)

func (a *wireAllocation) hasPrivateNetwork() bool {
	return slices.ContainsFunc(a.AllocatedResources.Shared.Networks, func(network wireNetwork) bool {
		return network.Mode == "bridge" || strings.HasPrefix(network.Mode, "cni/")
	})
}

// namedPorts returns the allocation's ports by label.
func (a *wireAllocation) namedPorts() map[string]catalog.NamedPort {
	byLabel, private := map[string]catalog.NamedPort{}, a.hasPrivateNetwork()
	add := func(ports []api.PortMapping, ip string) {
		for _, port := range ports {
			host := catalog.Address{Host: cmp.Or(port.HostIP, ip), Port: address.PortNumber(port.Value)}
			named := catalog.NamedPort{Host: host, DriverPort: address.PortNumber(port.To)}
			// Into a private network, a port with no "to", or with -1 there, is mapped onto its own number.
			if private {
				named.DriverPort = cmp.Or(named.DriverPort, named.Host.Port)
			}
			byLabel[port.Label] = named
		}
	}
	for _, task := range a.AllocatedResources.Tasks {
		for _, network := range task.Networks {
			add(slices.Concat(network.ReservedPorts, network.DynamicPorts), network.IP)
		}
	}
	add(a.AllocatedResources.Shared.Ports, "")
	return byLabel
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
	port.DriverPort = address.PortNumber(number)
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
