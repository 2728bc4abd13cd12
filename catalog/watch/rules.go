package watch

import (
	"net/netip"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/assemble"
	"github.com/muster/muster/catalog/internal/dialect/parsers"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/sealed"
	"github.com/muster/muster/internal/wiring"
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
	wired
}

// wired is for Muster's own command.
type wired = sealed.Value[wiring.Rules]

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
	own := sealed.Open(r.wired)
	fleets := make([]assemble.Fleet, len(own.Fleets))
	for i, f := range own.Fleets {
		fleets[i].Fleet = f
		if fleets[i].Parsers, err = parsers.For(f); err != nil {
			return nil, err
		}
	}
	return &rulebook{poolIndex: pools, mesh: own.Mesh, Rules: assemble.Rules{
		BuiltInCA:     own.Mesh.BuiltIn.Domain != "",
		Fleets:        fleets,
		Preference:    address.Preference{Mode: r.AddressMode, Tagged: r.TaggedAddress},
		Policy:        address.Policy{AllowLoopback: r.AllowLoopback, Reserved: slices.Clone(r.Reserved)},
		PlaintextMesh: r.PlaintextMesh,
	}}, nil
}
