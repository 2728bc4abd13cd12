package config

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/yamlfile"
)

var errNoFlagFleet = errors.New("it is about the fleets that --gateway NAME=IP:PORT defines, and there is none; a fleet of the configuration file has a key for it")

// applyGateways defines fleets, replacing the file's of the same name.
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

func flagFleet(name string, address BindAddress) Gateway {
	return Gateway{
		Name:      name,
		Default:   true,
		Listeners: []Listener{{Name: "web", Address: address}},
		TCPPorts:  fleet.UnprivilegedPorts(),
	}
}

// impliedFleet takes the name that --gateway selects, if any.
func impliedFleet(selected []string) Gateway {
	name := "edge"
	if len(selected) > 0 {
		name = selected[0]
	}
	g := flagFleet(name, BindAddress(netip.AddrPortFrom(netip.IPv4Unspecified(), 80)))
	g.Implied = true
	return g
}

// ImplyFleet lets routes be judged where no fleet is configured.
func (c *Config) ImplyFleet() {
	if len(c.Gateways) == 0 {
		c.Gateways = []Gateway{impliedFleet(strings.Fields(c.Proxy.Gateway))}
	}
}

// narrow selects the fleet that --gateway names, or else the only one that it defines.
func (c *Config) narrow(origin string, selected, defined []string) error {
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

// ofFlagFleets applies a flag to each fleet that is not the file's.
func ofFlagFleets(apply func(*Gateway, []string) error) applyFunc {
	return func(c *Config, values []string) error {
		err := errNoFlagFleet
		for i := range c.Gateways {
			if c.Gateways[i].File != "" {
				continue
			}
			if err = apply(&c.Gateways[i], values); err != nil {
				break
			}
		}
		return err
	}
}

func applyDialects(g *Gateway, values []string) error {
	g.Dialects = make([]fleet.Dialect, len(values))
	for i, value := range values {
		if err := g.Dialects[i].UnmarshalText([]byte(value)); err != nil {
			return err
		}
	}
	return nil
}

func applyExposeByDefault(g *Gateway, values []string) (err error) {
	g.ExposeByDefault, err = yamlfile.ParseBool(values[0])
	return err
}

func applyTCPPorts(g *Gateway, values []string) error {
	if g.TCPPorts = nil; len(values) == 1 && strings.EqualFold(values[0], "none") {
		return nil
	}
	g.TCPPorts = make([]fleet.PortRange, len(values))
	for i, value := range values {
		if err := g.TCPPorts[i].UnmarshalText([]byte(value)); err != nil {
			return err
		}
	}
	return nil
}
