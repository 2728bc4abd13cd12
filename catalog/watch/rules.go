package watch

import (
	"net/netip"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/assemble"
	"github.com/muster/muster/catalog/internal/dialect/parsers"
	"github.com/muster/muster/internal/fleet"
	"github.com/muster/muster/internal/mesh"
	"github.com/muster/muster/internal/sealed"
)

// Rules say what to make of the sources. They can change while the watcher runs.
type Rules struct {
	// AddressMode is the pair to prefer where an instance has both.
	AddressMode catalog.AddressMode
	// TaggedAddress is the tagged address to prefer, such as "wan".
	TaggedAddress string
	// AllowLoopback lets registrations send proxies to loopback addresses.
	AllowLoopback bool
	// Reserved are addresses that no registration may send a proxy to: the server's own.
	Reserved []netip.AddrPort
	// PlaintextMesh turns mTLS off between sidecars, and with it every rule on who may call.
	PlaintextMesh bool
	Pools         []Pool
	// Fleets is for Muster's own command, which sets the tag dialects with it.
	Fleets []sealed.Value[*fleet.Fleet]
	// Mesh is for Muster's own command too.
	Mesh sealed.Value[mesh.Settings]
}

// Check returns the error that a watcher of sources with these names would refuse the rules with.
func (r Rules) Check(sources []string) error {
	_, err := r.compile(sources)
	return err
}

// rulebook is rules that have been checked and indexed. It is immutable.
type rulebook struct {
	assemble.Rules
	poolIndex
	mesh mesh.Settings
}

func (r Rules) compile(sources []string) (*rulebook, error) {
	pools, err := indexPools(r.Pools, sources)
	if err != nil {
		return nil, err
	}
	fleets := make([]assemble.Fleet, len(r.Fleets))
	for i, f := range r.Fleets {
		fleets[i].Fleet = sealed.Open(f)
		if fleets[i].Parsers, err = parsers.For(fleets[i].Fleet); err != nil {
			return nil, err
		}
	}
	settings := sealed.Open(r.Mesh)
	return &rulebook{poolIndex: pools, mesh: settings, Rules: assemble.Rules{
		BuiltInCA:     settings.BuiltIn.Domain != "",
		Fleets:        fleets,
		Preference:    address.Preference{Mode: r.AddressMode, Tagged: r.TaggedAddress},
		Policy:        address.Policy{AllowLoopback: r.AllowLoopback, Reserved: slices.Clone(r.Reserved)},
		PlaintextMesh: r.PlaintextMesh,
	}}, nil
}
