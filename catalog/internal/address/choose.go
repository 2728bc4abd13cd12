// Package address chooses the pair at which an instance is reached, and says what may be dialled.
package address

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
)

// Preference is the operator's choice of address for all instances. An instance that lacks such a pair uses another.
type Preference struct {
	Mode catalog.AddressMode
	// Tagged names a tagged address, such as "wan".
	Tagged string
}

// Demand is the choice of address that one instance's tags make. It is met, or the instance gets no traffic.
type Demand struct {
	Mode catalog.AddressMode
	Port Port
	// PortDialect names the dialect whose tags give Port. It is empty for Muster's own.
	PortDialect string
	// UDP says that the traffic is UDP, for which a container has ports of its own.
	UDP bool
}

// PortOrigin names what gives the port, for messages: a dialect's tags, or else a tag of Muster's.
func (d Demand) PortOrigin(ownTag string) string {
	if d.PortDialect == "" {
		return ownTag
	}
	return "its " + d.PortDialect + " tags"
}

// Choice is a chosen pair of host and port, and why it was chosen. Its port is 0 if none is registered.
type Choice struct {
	catalog.Address
	Reason string
	// PrivatePort is what the port leads to inside the instance's own network, if it has one.
	PrivatePort uint16
	onDriver    bool
}

// Choose picks one of an instance's pairs. It never joins the host of one to the port of another.
func Choose(instance *catalog.Instance, preference Preference, demand Demand) (Choice, error) {
	return choose(instance, preference, demand, "muster.")
}

// ChooseForCheck picks the pair that a health check asks for.
func ChooseForCheck(instance *catalog.Instance, demand Demand) (Choice, error) {
	return choose(instance, Preference{}, demand, "muster.check.")
}

func choose(instance *catalog.Instance, preference Preference, demand Demand, tagPrefix string) (Choice, error) {
	if container := instance.Container; container != nil && container.Unreachable != "" {
		return Choice{}, errors.New(container.Unreachable)
	}
	portIsTagged, portOrigin := demand.Port.IsSet(), demand.PortOrigin(tagPrefix+"port")
	demand = settleProtocol(instance, demand)
	if lacksPublished(instance, demand.Port) {
		preference.Mode = catalog.AddressAuto
	}
	choice, err := choosePair(instance, preference, demand)
	if err != nil {
		return Choice{}, fmt.Errorf("%saddress_mode=%s, but %w", tagPrefix, demand.Mode, err)
	}
	choice.PrivatePort = instance.PrivatePort
	if choice.Host == "" {
		choice.Host, choice.Reason = instance.Node.Address, "node address"
	}
	if demand.Port.IsSet() {
		if choice, err = choice.WithPort(instance, demand.Port, portOrigin); err != nil {
			return Choice{}, err
		}
	}
	if portIsTagged {
		choice.Reason += ", port from " + portOrigin
	}
	choice.Host = strings.TrimSpace(choice.Host)
	if choice.Host == "" {
		return choice, errors.New("neither it nor its node has an address")
	}
	if ip, ok := ParseIP(choice.Host); ok {
		choice.Host = ip.String()
	} else if !IsHostName(choice.Host) {
		return choice, fmt.Errorf("address %q is neither an IP nor a host name", choice.Host)
	}
	return choice, nil
}

func choosePair(instance *catalog.Instance, preference Preference, demand Demand) (Choice, error) {
	mode := cmp.Or(demand.Mode, preference.Mode)
	switch {
	case mode == catalog.AddressHost && instance.Host != nil && (instance.Host.Port != 0 || demand.Port.IsSet()):
		return Choice{Address: *instance.Host, Reason: "host address"}, nil
	case mode == catalog.AddressDriver && instance.Driver != nil && (instance.Driver.Port != 0 || demand != Demand{}):
		return Choice{Address: *instance.Driver, Reason: "driver address", onDriver: true}, nil
	case demand.Mode == catalog.AddressHost && !advertisesHost(instance):
		if !demand.Port.IsSet() {
			return Choice{}, errors.New("no host port is known for it")
		}
		return Choice{}, nil
	case demand.Mode == catalog.AddressDriver && advertisesHost(instance):
		return Choice{}, errors.New("it has no driver address")
	case demand.Mode == catalog.AddressHost || demand.Mode == catalog.AddressDriver:
		return advertised(instance), nil
	}
	if choice, ok := tagged(instance, preference.Tagged); ok {
		return choice, nil
	}
	return advertised(instance), nil
}

// advertisesHost reports whether the advertised pair is on the node's own network. Where the
// source does not say, an address that is not the node's is taken to be a driver's.
func advertisesHost(instance *catalog.Instance) bool {
	if instance.Host != nil || instance.Driver != nil {
		return instance.Driver == nil || instance.Address != *instance.Driver
	}
	for _, host := range instance.Node.TaggedAddresses {
		if host == instance.Address.Host {
			return true
		}
	}
	return instance.Address.Host == "" || instance.Address.Host == instance.Node.Address
}

func advertised(instance *catalog.Instance) Choice {
	if instance.Driver != nil && instance.Address == *instance.Driver {
		return Choice{Address: instance.Address, Reason: "driver address", onDriver: true}
	}
	return Choice{Address: instance.Address, Reason: "registered address", onDriver: !advertisesHost(instance)}
}

// tagged returns the pair that the instance, or else its node, has under a tag such as "wan".
func tagged(instance *catalog.Instance, tag string) (Choice, bool) {
	if tag == "" {
		return Choice{}, false
	}
	if pair := instance.TaggedAddresses[tag]; pair.Host != "" {
		pair.Port = cmp.Or(pair.Port, instance.Address.Port)
		return Choice{Address: pair, Reason: "tagged address " + tag}, true
	}
	// A container's port is not open on its node's other addresses.
	if host := instance.Node.TaggedAddresses[tag]; host != "" && advertisesHost(instance) {
		return Choice{Address: catalog.Address{Host: host, Port: instance.Address.Port}, Reason: "node's tagged address " + tag}, true
	}
	return Choice{}, false
}

// ParseIP reads an IP, with or without brackets, in the form that Envoy is given.
func ParseIP(host string) (netip.Addr, bool) {
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	ip, err := netip.ParseAddr(host)
	return ip.Unmap(), err == nil && ip.Zone() == ""
}

// IsHost reports whether host is an IP or a host name.
func IsHost(host string) bool {
	_, isIP := ParseIP(host)
	return isIP || IsHostName(host)
}

// IsHostName reports whether host can be looked up in DNS.
func IsHostName(host string) bool {
	host = strings.TrimSuffix(host, ".")
	if len(host) > 253 {
		return false
	}
	numeric := false
	for label := range strings.SplitSeq(host, ".") {
		if label == "" || len(label) > 63 || strings.ContainsFunc(label, notInLabel) {
			return false
		}
		numeric = strings.Trim(label, "0123456789") == ""
	}
	// A name that ends in a number is a mistyped IP, which some resolvers would guess at.
	return !numeric
}

func notInLabel(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

// Port is a port as a tag gives it: by number or by label. The zero value means none.
type Port struct {
	Number uint16
	Label  string
	// UDP says that Number is one of a container's UDP ports.
	UDP bool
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
	if port.Label == "" && !c.onDriver && mapsPorts(instance) {
		return published(instance, port)
	}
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

// PortNumber converts a port that a catalog gives. It returns 0, for not set, if the number is out of range.
func PortNumber(number int) uint16 {
	if number < 0 || number > math.MaxUint16 {
		return 0
	}
	return uint16(number)
}
