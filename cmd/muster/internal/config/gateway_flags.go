package config

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/fleet"
)

var errNoFlagFleet = errors.New("it is about the fleets that --gateway NAME=IP:PORT defines, and there is none; " +
	"a fleet of the configuration file has a key for it")

// applyGateways reads --gateway. The fleets that it defines go after the file's, and replace those of the same name.
func applyGateways(c *Config, values []string) error {
	c.Gateways = slices.DeleteFunc(c.Gateways, func(g Gateway) bool {
		return slices.ContainsFunc(values, func(value string) bool { return strings.HasPrefix(value, g.Name+"=") })
	})
	for _, value := range values {
		name, text, defines := strings.Cut(value, "=")
		if name == "" {
			return errors.New("want NAME or NAME=ADDR")
		}
		if !defines {
			continue
		}
		var address BindAddress
		if err := address.UnmarshalText([]byte(text)); err != nil {
			return err
		}
		c.Gateways = append(c.Gateways, flagFleet(name, address))
	}
	return nil
}

// flagFleet returns the fleet that --gateway NAME=ADDR defines.
func flagFleet(name string, address BindAddress) Gateway {
	return Gateway{
		Name:      name,
		Default:   true,
		Listeners: []Listener{{Name: "web", Address: address}},
		TCPPorts:  fleet.UnprivilegedPorts(),
	}
}

// ImplyFleet makes up a fleet if none is configured, so that routes can be checked. It has the name that --gateway selects, if any.
func (c *Config) ImplyFleet() {
	if len(c.Gateways) == 0 {
		c.Gateways = []Gateway{flagFleet(cmp.Or(c.Proxy.Gateway, "edge"), BindAddress(netip.MustParseAddrPort("0.0.0.0:80")))}
		c.Gateways[0].Implied = true
	}
}

// selectFleet selects the fleet that --gateway names, or else the only one that it defines.
func (c *Config) selectFleet(origin string, selected, defined []string) error {
	switch {
	case len(selected) > 1:
		return Usagef("%s selects one fleet; without it, all are considered", origin)
	case len(selected) == 1:
		c.Proxy.Gateway = selected[0]
	case len(defined) == 1:
		c.Proxy.Gateway = defined[0]
	}
	return nil
}

// gatewayNames splits the values of --gateway into the fleets that they only name, and those that they define.
func gatewayNames(values []string) (selected, defined []string) {
	for _, value := range values {
		if name, _, defines := strings.Cut(value, "="); defines {
			defined = append(defined, name)
		} else {
			selected = append(selected, name)
		}
	}
	return selected, defined
}
