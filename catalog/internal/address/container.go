package address

import (
	"fmt"

	"github.com/muster/muster/catalog"
)

// mapsPorts reports whether an instance is a container whose host reaches it only by published ports.
func mapsPorts(instance *catalog.Instance) bool {
	return instance.Container != nil && !instance.Container.HostNetwork
}

// published returns where the host publishes one of a container's own ports.
func published(instance *catalog.Instance, number uint16) (catalog.NamedPort, error) {
	named, found := instance.NamedPorts[catalog.PublishedPort("tcp", number)]
	if !found {
		return named, fmt.Errorf("the container's port %d is not published at an address that proxies can reach", number)
	}
	return named, nil
}

// lacksPublished reports whether a tag asks for a port of a container that its host does not publish.
func lacksPublished(instance *catalog.Instance, port Port) bool {
	if !mapsPorts(instance) || port.Number == 0 {
		return false
	}
	_, err := published(instance, port.Number)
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
