package marathon

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
)

// setPairs gives the instance each pair that can be dialled, and fails if it lacks the one that is
// wanted. Its Address is then only there to be shown.
func (d *draft) setPairs(instance *catalog.Instance, task *wireTask) error {
	var noHost, noDriver error
	instance.NamedPorts = d.namedPorts(task)
	instance.Host, noHost = d.hostPair(task)
	if d.mode == containerNetwork {
		instance.Driver, noDriver = d.driverPair(task)
		instance.DriverIPs = task.ips()
	}
	if d.onHost {
		instance.Address = *cmp.Or(instance.Host, instance.Driver, &catalog.Address{Host: task.Host})
		return noHost
	}
	instance.Address = *cmp.Or(instance.Driver, instance.Host, &catalog.Address{Host: task.Host})
	return noDriver
}

// hostPair returns the agent's address and the task's port there.
func (d *draft) hostPair(task *wireTask) (*catalog.Address, error) {
	pair := &catalog.Address{Host: task.Host, Port: d.target.number}
	switch p := d.target.declared; {
	case task.Host == "":
		return nil, errors.New(`field "host" is missing`)
	case p == nil && (d.mode == hostNetwork || pair.Port != 0 && slices.Contains(task.Ports, int(pair.Port))):
		return pair, nil
	case p == nil && pair.Port == 0:
		// An app with no port is no mistake, but nothing of it is open on the agent.
		return nil, nil
	case p == nil:
		return nil, fmt.Errorf("port %d is not mapped to the host", pair.Port)
	case p.hostIndex == notOnHost:
		return nil, fmt.Errorf("port %s has no hostPort", p.suffix())
	case p.hostIndex >= len(task.Ports):
		return nil, fmt.Errorf(`port index %d is out of range: field "ports" has %d entries`, p.hostIndex, len(task.Ports))
	case p.onHost(task) == 0:
		return nil, fmt.Errorf(`%d in field "ports" is not a number from 1 to 65535`, task.Ports[p.hostIndex])
	default:
		return &catalog.Address{Host: task.Host, Port: p.onHost(task)}, nil
	}
}

// driverPair returns the task's own IP and its port there.
func (d *draft) driverPair(task *wireTask) (*catalog.Address, error) {
	if len(task.IPAddresses) == 0 {
		return nil, errors.New("the task has no IP address")
	}
	if d.ipIndex >= len(task.IPAddresses) {
		return nil, fmt.Errorf("%s=%d is out of range: the task's last IP has index %d", ipIndexLabel, d.ipIndex, len(task.IPAddresses)-1)
	}
	text := task.IPAddresses[d.ipIndex].IPAddress
	ip, ok := address.ParseIP(text)
	if !ok {
		return nil, fmt.Errorf("the task's address %q is not an IP", text)
	}
	pair := &catalog.Address{Host: ip.String(), Port: d.target.number}
	if p := d.target.declared; p != nil {
		pair.Port = p.inContainer(task)
		if pair.Port == 0 {
			return nil, fmt.Errorf("port %s has no container port from 1 to 65535", p.suffix())
		}
	}
	return pair, nil
}

// namedPorts lists a task's TCP ports, each by its index and by its name.
func (d *draft) namedPorts(task *wireTask) map[string]catalog.NamedPort {
	named := make(map[string]catalog.NamedPort, len(d.ports))
	// Backwards, so that the first of two ports with one name has it.
	for _, p := range slices.Backward(d.ports) {
		if !p.tcp {
			continue
		}
		var numbers catalog.NamedPort
		if number := p.onHost(task); number != 0 {
			numbers.Host = catalog.Address{Host: task.Host, Port: number}
		}
		if d.mode == containerNetwork {
			numbers.DriverPort = p.inContainer(task)
		}
		named[p.indexKey()] = numbers
		if p.name != "" {
			named[p.name] = numbers
		}
	}
	return named
}

// ips lists the task's IPs. It ends before the first entry that is no IP, so that each keeps its index.
func (t *wireTask) ips() (ips []string) {
	for _, entry := range t.IPAddresses {
		ip, ok := address.ParseIP(entry.IPAddress)
		if !ok {
			break
		}
		ips = append(ips, ip.String())
	}
	return ips
}

// addressOfOtherPorts returns the wanted pair with port 0, if an instance of an app's own service has any
// port on that network. One that lacks its own port is kept by it, since other tools' labels reach all ports
// through that service.
func (d *draft) addressOfOtherPorts(instance *catalog.Instance) *catalog.Address {
	if d.idSuffix != "" || d.labelErr != nil {
		return nil
	}
	for _, named := range instance.NamedPorts {
		switch {
		case d.onHost && named.Host.Port != 0 && named.Host.Host != "":
			return &catalog.Address{Host: named.Host.Host}
		case !d.onHost && named.DriverPort != 0 && d.ipIndex < len(instance.DriverIPs):
			return &catalog.Address{Host: instance.DriverIPs[d.ipIndex]}
		}
	}
	return nil
}
