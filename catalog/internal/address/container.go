package address

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/muster/muster/catalog"
)

// mapsPorts reports whether an instance is a container whose host reaches it only by published ports.
func mapsPorts(instance *catalog.Instance) bool {
	return instance.Container != nil && !instance.Container.HostNetwork
}

// settleProtocol turns a demand for UDP into one for a container's UDP port. Other catalogs do not tell the protocols apart.
func settleProtocol(instance *catalog.Instance, demand Demand) Demand {
	if demand.UDP && instance.Container != nil && demand.Port.Label == "" {
		number := cmp.Or(demand.Port.Number, instance.Container.UDPPort, instance.PrivatePort)
		demand.Port = Port{Number: number, UDP: number != 0}
	}
	demand.UDP = false
	return demand
}

// published returns where the host publishes one of a container's own ports.
func published(instance *catalog.Instance, port Port) (catalog.NamedPort, error) {
	protocol := "tcp"
	if port.UDP {
		protocol = "udp"
	}
	named, found := instance.NamedPorts[catalog.PublishedPort(protocol, port.Number)]
	if !found {
		return named, fmt.Errorf("the container's %s port %d is not published at an address that proxies can reach", strings.ToUpper(protocol), port.Number)
	}
	return named, nil
}

// lacksPublished reports whether a tag asks for a port of a container that its host does not publish.
func lacksPublished(instance *catalog.Instance, port Port) bool {
	if !mapsPorts(instance) || port.Number == 0 {
		return false
	}
	_, err := published(instance, port)
	return err != nil
}

// WhyNoPort explains a choice whose port is 0.
func WhyNoPort(instance *catalog.Instance) string {
	switch {
	case instance.Container == nil:
		return "it is registered with port 0"
	case instance.PrivatePort == 0:
		return "no exposed port of the container is known"
	}
	return fmt.Sprintf("the container's lowest port, %d, is not published at an address that proxies can reach", instance.PrivatePort)
}
