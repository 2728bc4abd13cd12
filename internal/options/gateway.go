// Package options defines those options of packages xds and watch that Muster's own command sets in more
// detail than an embedding program can. The public packages export the types by aliases. The functions
// stay here, so they are not part of what is promised.
package options

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/text/choice"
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
	// Dialects are the tools whose tags the fleet reads beside Muster's own: "traefik", "fabio",
	// "marathon-lb" or "haproxy-consul".
	Dialects []string
	// Certificates are for the HTTPS listeners. The first is for a client that asks for no known name.
	Certificates []GatewayCertificate
	// UpstreamCA has, as PEM, the authorities that verify instances which speak TLS.
	UpstreamCA []byte

	// configured and secrets, if set by GatewayOf, take the place of all other fields.
	configured *fleet.Fleet
	secrets    fleet.Secrets
}

// GatewayListener is a port on which a fleet speaks HTTP or HTTPS.
type GatewayListener struct {
	Name    string
	Address netip.AddrPort
	HTTPS   bool
}

// GatewayCertificate is a certificate chain and its private key, both PEM.
type GatewayCertificate struct {
	// Name is unique within the fleet. A renewal keeps it, and then drains no connection.
	Name       string
	Chain, Key []byte
}

// GatewayOf returns the gateway that stands for a fleet of the configuration file.
func GatewayOf(f *fleet.Fleet, secrets fleet.Secrets) Gateway {
	return Gateway{Name: f.Name, configured: f, secrets: secrets}
}

// Complete returns the gateways, with each fleet of the configuration file and its secrets replaced by what a function makes of them.
func Complete(gateways []Gateway, complete func(*fleet.Fleet, fleet.Secrets) (*fleet.Fleet, fleet.Secrets, error)) (_ []Gateway, err error) {
	gateways = slices.Clone(gateways)
	for i, g := range gateways {
		if g.configured == nil {
			continue
		}
		if gateways[i].configured, gateways[i].secrets, err = complete(g.configured, g.secrets); err != nil {
			return nil, err
		}
	}
	return gateways, nil
}

// Fleets checks gateways and converts them. It does not check patches, which takes Envoy's types.
func Fleets(gateways []Gateway) (fleet.Set, error) {
	set := fleet.Set{Secrets: map[string]fleet.Secrets{}}
	for _, g := range gateways {
		if _, taken := set.Secrets[g.Name]; taken {
			return set, fmt.Errorf("gateway %q is defined twice", g.Name)
		}
		var err error
		if g.configured == nil {
			g, err = g.convert()
		}
		if err == nil {
			err = checkFleet(g.configured)
		}
		if err == nil {
			g.secrets, err = g.secrets.OrSelfSigned(g.configured)
		}
		if err != nil {
			return set, fmt.Errorf("gateway %q: %w", g.Name, err)
		}
		set.Fleets, set.Secrets[g.Name] = append(set.Fleets, g.configured.WithSecrets(g.secrets)), g.secrets
	}
	return set, nil
}

// convert returns the gateway in the form that [GatewayOf] gives, with its defaults filled in.
func (g Gateway) convert() (_ Gateway, err error) {
	f := &fleet.Fleet{Name: g.Name, Default: g.Default, Namespaces: slices.Clone(g.Namespaces), Ports: fleet.UnprivilegedPorts()}
	if len(f.Namespaces) == 0 {
		f.Namespaces = []string{catalog.DefaultNamespace}
	}
	for _, given := range g.Listeners {
		listener := fleet.Listener{Name: given.Name, Address: given.Address, Protocol: fleet.HTTP, Routes: fleet.AllRoutes}
		if given.HTTPS {
			listener.Protocol = fleet.HTTPS
		}
		f.Listeners = append(f.Listeners, listener)
	}
	dialects, err := choice.ParseAll[fleet.Dialect](g.Dialects)
	if err != nil {
		return g, err
	}
	f.Tags.Dialects = dialects
	secrets, err := g.parseSecrets()
	return GatewayOf(f, secrets), err
}

func (g Gateway) parseSecrets() (secrets fleet.Secrets, err error) {
	for i, given := range g.Certificates {
		if given.Name == "" || slices.ContainsFunc(g.Certificates[:i], func(other GatewayCertificate) bool { return other.Name == given.Name }) {
			return secrets, fmt.Errorf("certificate %d needs a name of its own", i+1)
		}
		chain, key := fleet.File{Path: given.Name, Content: string(given.Chain)}, fleet.File{Path: given.Name + ".key", Content: string(given.Key)}
		certificate, err := fleet.ParsePair(chain, key)
		if err != nil {
			return secrets, fmt.Errorf("certificate %q: %w", given.Name, err)
		}
		secrets.Certificates = append(secrets.Certificates, certificate)
	}
	if len(g.UpstreamCA) > 0 {
		bundle, err := fleet.ParseBundle(fleet.File{Path: "UpstreamCA", Content: string(g.UpstreamCA)}, fleet.File{})
		if err != nil {
			return secrets, fmt.Errorf("upstream CA: %w", err)
		}
		secrets.UpstreamCA = bundle.Chain
	}
	return secrets, nil
}

// plainName matches the names that can stand in a tag's list, and cannot clash with those that Muster makes up.
var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)

const plainNameRule = "want letters, digits, '_', '.' and '-'"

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
			sameTransport := (other.Protocol == fleet.UDP) == (listener.Protocol == fleet.UDP)
			bothStacks := (other.DualStack || listener.DualStack) && other.Address.Port() == listener.Address.Port()
			if other.Name == listener.Name || sameTransport && (bothStacks || merged.Overlap(other.Address, listener.Address)) {
				return fmt.Errorf("listeners %q and %q have the same name or address", other.Name, listener.Name)
			}
		}
	}
	return nil
}
