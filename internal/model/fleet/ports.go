package fleet

import "slices"

// PortRange is a range of ports, which includes both ends.
type PortRange struct{ First, Last uint16 }

// UnprivilegedPorts returns the ports that tags may open on a fleet that has no entry in a configuration file.
func UnprivilegedPorts() []PortRange { return []PortRange{{First: 1024, Last: 65535}} }

// OffersPort reports whether a port is among those that tags may ask for.
func (f *Fleet) OffersPort(port uint16) bool {
	return slices.ContainsFunc(f.Ports, func(r PortRange) bool { return r.First <= port && port <= r.Last })
}

// NamesPort reports whether the operator has listed a port by itself, and so knows it to be the gateways'.
func (f *Fleet) NamesPort(port uint16) bool { return slices.Contains(f.Ports, PortRange{port, port}) }

// UserOfPort names the program that a port is kept for, even while that is not listening. It returns "" for a free port.
func (f *Fleet) UserOfPort(port uint16) string {
	switch {
	case f.ReservedPorts[port] != "":
		return f.ReservedPorts[port]
	case 8300 <= port && port <= 8302, 8500 <= port && port <= 8503, port == 8600:
		return "Consul"
	case 4646 <= port && port <= 4648:
		return "Nomad"
	}
	return ""
}
