package watch

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/assemble"
	"github.com/muster/muster/catalog/internal/dialect/parsers"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/internal/text/choice"
)

// Rules say what to make of the sources. They can change while the watcher runs.
type Rules struct {
	// AddressMode is the pair to prefer where an instance has both.
	AddressMode catalog.AddressMode
	// TaggedAddress is the tagged address to prefer, such as "wan".
	TaggedAddress string
	// AllowLoopback lets registrations send proxies to loopback addresses.
	AllowLoopback bool
	// AllowEnvoyJSON applies the listeners, clusters and tracing that Consul's registrations have as Envoy's JSON.
	AllowEnvoyJSON bool
	// Reserved are addresses that no registration may send a proxy to: the server's own.
	Reserved []netip.AddrPort
	Pools    []Pool

	// Gateways are the fleets, of type xds.Gateway. They reach the server in one change with the routes
	// that their dialects give.
	Gateways []options.Gateway

	// CA gives certificates to the proxies that get none from Consul.
	CA CA
	// DefaultPolicy is "allow" or "deny", for a call between sidecars that no rule is about.
	// The default is Consul's, and otherwise to deny.
	DefaultPolicy string
	// PlaintextMesh turns mTLS off between sidecars, and with it every rule on who may call.
	PlaintextMesh bool

	// StrictHTTP are the kinds of request that proxies refuse, as for --http-strict.
	StrictHTTP []string
	// HTTPUpgrades are the further protocols that proxies pass upgrades to, as for --http-upgrade.
	HTTPUpgrades []string

	// Sidecars are their access log and their egress, which only Muster's own command can set.
	Sidecars options.Sidecars

	Overrides Overrides
}

// compiledRules are rules that have been checked and indexed. They are immutable.
type compiledRules struct {
	assemble.Rules
	poolIndex
	compiledOverrides
	mesh     mesh.Settings
	gateways fleet.Set
	// issuer is that of the CA, or nil.
	issuer mesh.Issuer
}

// compile checks and indexes the rules. Earlier are those in use, or nil.
func (r Rules) compile(sources []string, earlier *compiledRules) (_ *compiledRules, err error) {
	c := &compiledRules{}
	if c.poolIndex, err = indexPools(r.Pools, sources); err != nil {
		return nil, err
	}
	if c.mesh, err = r.meshSettings(); err != nil {
		return nil, err
	}
	if err := c.compileGateways(r, cmp.Or(earlier, &compiledRules{})); err != nil {
		return nil, err
	}
	c.mesh.BuiltIn, c.issuer = options.PartsOf(r.CA)
	c.Rules = assemble.Rules{
		BuiltInCA:      c.issuer != nil,
		Preference:     address.Preference{Mode: r.AddressMode, Tagged: r.TaggedAddress},
		Policy:         address.Policy{AllowLoopback: r.AllowLoopback, Reserved: slices.Clone(r.Reserved)},
		PlaintextMesh:  r.PlaintextMesh,
		AllowEnvoyJSON: r.AllowEnvoyJSON,
	}
	for _, f := range c.gateways.Fleets {
		dialects, err := parsers.For(f)
		if err != nil {
			return nil, err
		}
		c.Fleets = append(c.Fleets, assemble.Fleet{Fleet: f, Parsers: dialects})
	}
	return c, nil
}

// compileFleets checks gateways, and adds what the files of other tools define. Before are the fleets that were last made of them.
func compileFleets(gateways []options.Gateway, before fleet.Set) (fleet.Set, error) {
	gateways, err := options.Complete(gateways, func(f *fleet.Fleet, secrets fleet.Secrets) (*fleet.Fleet, fleet.Secrets, error) {
		return parsers.AddFiles(f, secrets, before)
	})
	if err != nil {
		return fleet.Set{}, err
	}
	return options.Fleets(gateways)
}

func (r Rules) meshSettings() (mesh.Settings, error) {
	policy := mesh.Policy(r.DefaultPolicy)
	if policy != "" && policy != mesh.Allow && policy != mesh.Deny {
		return mesh.Settings{}, fmt.Errorf("the default policy %q is neither allow nor deny", policy)
	}
	if r.PlaintextMesh && policy == mesh.Deny {
		return mesh.Settings{}, errors.New("the default policy deny has no effect in a plaintext mesh, where callers cannot be told apart")
	}
	strict, strictErr := choice.ParseAll[routing.Strictness](r.StrictHTTP)
	upgrades, upgradeErr := choice.ParseAll[routing.Upgrade](r.HTTPUpgrades)
	if err := cmp.Or(strictErr, upgradeErr); err != nil {
		return mesh.Settings{}, err
	}
	return mesh.Settings{Default: policy, HTTP: routing.NewHTTPOptions(strict, upgrades), Sidecars: options.SettingsOf(r.Sidecars)}, nil
}

// assemblesLike reports whether both rules make the same of every service, as they do after a certificate's renewal.
func (c *compiledRules) assemblesLike(other *compiledRules) bool {
	own, others := c.Rules, other.Rules
	// Parsers cannot be compared, and follow from the fleets.
	own.Fleets, others.Fleets = nil, nil
	return reflect.DeepEqual(own, others) && reflect.DeepEqual(c.pools, other.pools) &&
		reflect.DeepEqual(c.gateways.Fleets, other.gateways.Fleets)
}
