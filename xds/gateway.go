package xds

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/sealed"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// Gateway is a fleet of Envoys that share one configuration.
type Gateway struct {
	Name string
	// Default fleets serve the routes that name no fleet.
	Default bool
	// Namespaces are those whose services may put routes on the fleet. None means "default".
	Namespaces []string
	// Listeners has at least one. Tags may open TCP ports from 1024 up, on the IP of the first.
	Listeners []GatewayListener
	configured
}

// configured is for Muster's own command, and takes the place of a gateway's other fields.
type configured = sealed.Value[*fleet.Fleet]

// GatewayListener is a port on which a fleet speaks plain HTTP.
type GatewayListener struct {
	Name    string
	Address netip.AddrPort
}

// plainName can stand in a tag's list, and cannot clash with the names that Muster makes up.
var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)

const plainNameRule = "want letters, digits, '_', '.' and '-'"

func fleetsOf(gateways []Gateway) (fleets []*fleet.Fleet, err error) {
	for _, gateway := range gateways {
		f := gateway.fleet()
		if slices.ContainsFunc(fleets, func(other *fleet.Fleet) bool { return other.Name == f.Name }) {
			return nil, fmt.Errorf("gateway %q is defined twice", f.Name)
		}
		if err := checkFleet(f); err != nil {
			return nil, fmt.Errorf("gateway %q: %w", f.Name, err)
		}
		fleets = append(fleets, f)
	}
	return fleets, nil
}

// fleet returns a copy with its defaults filled in.
func (g Gateway) fleet() *fleet.Fleet {
	f := fleet.Fleet{Name: g.Name, Default: g.Default, Namespaces: slices.Clone(g.Namespaces), Ports: fleet.UnprivilegedPorts()}
	for _, listener := range g.Listeners {
		f.Listeners = append(f.Listeners, fleet.Listener{Name: listener.Name, Address: listener.Address})
	}
	if whole := sealed.Open(g.configured); whole != nil {
		f = *whole
		f.Listeners = slices.Clone(f.Listeners)
	}
	if len(f.Namespaces) == 0 {
		f.Namespaces = []string{catalog.DefaultNamespace}
	}
	for i := range f.Listeners {
		listener := &f.Listeners[i]
		listener.Protocol, listener.Routes = cmp.Or(listener.Protocol, fleet.HTTP), cmp.Or(listener.Routes, fleet.AllRoutes)
	}
	return &f
}

func checkFleet(f *fleet.Fleet) error {
	if !plainName.MatchString(f.Name) {
		return errors.New("bad name: " + plainNameRule)
	}
	if len(f.Listeners) == 0 {
		return errors.New("it has no listener")
	}
	for i, listener := range f.Listeners {
		if !plainName.MatchString(listener.Name) {
			return fmt.Errorf("bad listener name %q: %s", listener.Name, plainNameRule)
		}
		if !listener.Address.IsValid() || listener.Address.Port() == 0 {
			return fmt.Errorf("listener %q needs an IP and a port", listener.Name)
		}
		for _, other := range f.Listeners[:i] {
			if other.Name == listener.Name || merged.Overlap(other.Address, listener.Address) {
				return fmt.Errorf("listeners %q and %q have the same name or address", other.Name, listener.Name)
			}
		}
	}
	for _, patch := range f.Patches {
		if err := cmp.Or(gateway.CheckPatch(patch), gateway.CheckPatchTarget(f, patch)); err != nil {
			return fmt.Errorf("%s: %w", patch.Origin, err)
		}
	}
	return nil
}
