// Package address chooses the pair at which an instance is reached, and says what may be dialled.
package address

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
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
	choice, err := choosePair(instance, preference, demand)
	if err != nil {
		return Choice{}, fmt.Errorf("%saddress_mode=%s, but %w", tagPrefix, demand.Mode, err)
	}
	choice.PrivatePort = instance.PrivatePort
	if choice.Host == "" {
		choice.Host, choice.Reason = instance.Node.Address, "node address"
	}
	if demand.Port.IsSet() {
		if choice, err = choice.WithPort(instance, demand.Port, tagPrefix+"port"); err != nil {
			return Choice{}, err
		}
		choice.Reason += ", port from " + tagPrefix + "port"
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
