package xds

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/merged"
	"github.com/muster/muster/xds/internal/translate"
)

// Gateway is a fleet of Envoys that share one configuration.
type Gateway struct {
	Name string
	// Default fleets serve the routes that name no fleet.
	Default bool
	// Namespaces are those whose services may put routes on the fleet. None means "default".
	Namespaces []string
	// Listeners has at least one. TCP ports open on the IP of the first.
	Listeners []GatewayListener
}

// GatewayListener is a port on which a fleet speaks plain HTTP.
type GatewayListener struct {
	Name    string
	Address netip.AddrPort
}

// plainName can stand in a tag's list, and cannot clash with the names that Muster makes up.
var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)

const plainNameRule = "want letters, digits, '_', '.' and '-'"

func fleetsOf(gateways []Gateway) (fleets []translate.Fleet, err error) {
	for _, gateway := range gateways {
		if slices.ContainsFunc(fleets, func(other translate.Fleet) bool { return other.Name == gateway.Name }) {
			return nil, fmt.Errorf("gateway %q is defined twice", gateway.Name)
		}
		fleet, err := gateway.fleet()
		if err != nil {
			return nil, fmt.Errorf("gateway %q: %w", gateway.Name, err)
		}
		fleets = append(fleets, fleet)
	}
	return fleets, nil
}

func (g Gateway) fleet() (translate.Fleet, error) {
	fleet := translate.Fleet{Name: g.Name, Default: g.Default, Namespaces: slices.Clone(g.Namespaces)}
	if !plainName.MatchString(g.Name) {
		return fleet, errors.New("bad name: " + plainNameRule)
	}
	if len(g.Listeners) == 0 {
		return fleet, errors.New("it has no listener")
	}
	if len(fleet.Namespaces) == 0 {
		fleet.Namespaces = []string{catalog.DefaultNamespace}
	}
	for _, listener := range g.Listeners {
		if !plainName.MatchString(listener.Name) {
			return fleet, fmt.Errorf("bad listener name %q: %s", listener.Name, plainNameRule)
		}
		if !listener.Address.IsValid() || listener.Address.Port() == 0 {
			return fleet, fmt.Errorf("listener %q needs an IP and a port", listener.Name)
		}
		for _, other := range fleet.Listeners {
			if other.Name == listener.Name || merged.Overlap(other.Address, listener.Address) {
				return fleet, fmt.Errorf("listeners %q and %q have the same name or address", other.Name, listener.Name)
			}
		}
		fleet.Listeners = append(fleet.Listeners, translate.FleetListener(listener))
	}
	return fleet, nil
}
