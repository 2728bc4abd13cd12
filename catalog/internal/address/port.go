package address

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
)

// Port is a port as a tag gives it: by number or by label. The zero value means none.
type Port struct {
	Number uint16
	Label  string
}

var portLabel = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)

// ParsePort reads a number or a label.
func ParsePort(text string) (Port, error) {
	if portLabel.MatchString(text) {
		return Port{Label: text}, nil
	}
	number, err := strconv.ParseUint(text, 10, 16)
	if err != nil || number == 0 {
		return Port{}, fmt.Errorf("%q is neither a number from 1 to 65535 nor a port label", text)
	}
	return Port{Number: uint16(number)}, nil
}

// IsSet reports whether a tag gave the port.
func (p Port) IsSet() bool { return p != Port{} }

// WithPort moves a choice to another port on the same network. The tag is where the port came from.
func (c Choice) WithPort(instance *catalog.Instance, port Port, tag string) (Choice, error) {
	if !port.IsSet() {
		return c, nil
	}
	named, err := c.findPort(instance, port)
	if err != nil {
		return c, fmt.Errorf("%s: %w", tag, err)
	}
	c.PrivatePort = 0
	if instance.PrivatePort != 0 {
		c.PrivatePort = named.DriverPort
	}
	if c.onDriver {
		c.Port = named.DriverPort
		return c, nil
	}
	// A host may allocate its ports on several networks. An address that is not one of those was
	// given on purpose, and stays.
	c.Port = named.Host.Port
	if named.Host.Host != "" && (c.Host == "" || c.Host == instance.Node.Address || allocatesOn(instance, c.Host)) {
		c.Host = named.Host.Host
	}
	return c, nil
}

func (c Choice) findPort(instance *catalog.Instance, port Port) (catalog.NamedPort, error) {
	if port.Label == "" {
		return c.findNumber(instance, port.Number)
	}
	named, known := instance.NamedPorts[port.Label]
	switch {
	case !known && len(instance.NamedPorts) == 0:
		return named, fmt.Errorf("%q is not a number, and its catalog gives it no port labels", port.Label)
	case !known:
		return named, fmt.Errorf("it has no port labelled %q, only %s", port.Label, strings.Join(slices.Sorted(maps.Keys(instance.NamedPorts)), ", "))
	case c.onDriver && named.DriverPort == 0:
		return named, fmt.Errorf("port %q has no number on the driver's network", port.Label)
	case !c.onDriver && named.Host.Port == 0:
		return named, fmt.Errorf("port %q is not mapped on the host", port.Label)
	}
	return named, nil
}

// findNumber returns the port that a number stands for. The number is used as it is, unless it is known that nothing
// can listen there.
func (c Choice) findNumber(instance *catalog.Instance, number uint16) (catalog.NamedPort, error) {
	if c.onDriver || instance.PrivatePort == 0 {
		return catalog.NamedPort{Host: catalog.Address{Port: number}, DriverPort: number}, nil
	}
	for _, label := range slices.Sorted(maps.Keys(instance.NamedPorts)) {
		if named := instance.NamedPorts[label]; named.Host.Port == number {
			return named, nil
		}
	}
	return catalog.NamedPort{}, fmt.Errorf("the host maps no port %d into the instance's own network: give a port label, or use its driver address", number)
}

func allocatesOn(instance *catalog.Instance, host string) bool {
	for _, named := range instance.NamedPorts {
		if cmp.Or(named.Host.Host, instance.Node.Address) == host {
			return true
		}
	}
	return false
}
