package catalog

import "strconv"

// Container is what is known of an instance that is read from a Docker or Podman engine. A port number in its tags
// is always one of the container's own, and is mapped if the host's address is dialled. For that, the instance has each
// published port among its NamedPorts, under [PublishedPort].
type Container struct {
	// Name has no leading slash.
	Name string
	// Service is the name that it asks for.
	Service string
	// ReplicaOf is "SERVICE.PROJECT" for a container of Compose, and else its own name. Containers that differ in this
	// do not share a service. It is empty if a label gives Service.
	ReplicaOf string
	// UDPPort is the lowest UDP port that it exposes, or 0. Its pairs have the lowest TCP port, if there is one.
	UDPPort uint16
	// HostNetwork says that it listens on its host's own addresses, so that no port is mapped.
	HostNetwork bool
	// Unreachable says why it has no address that a proxy could dial, if that is so.
	Unreachable string
	// NetworkDoubt is a warning that proxies may not be on the network of its driver pair. It is nil if there is none.
	NetworkDoubt *Problem
}

// PublishedPort returns the key in [Instance.NamedPorts] of a container's port, such as "tcp.80" or "udp.53".
func PublishedPort(protocol string, number uint16) string {
	return protocol + "." + strconv.Itoa(int(number))
}
