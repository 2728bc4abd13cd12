// Package parsers lists the dialects.
package parsers

import (
	"fmt"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/fabio"
	"github.com/muster/muster/catalog/internal/dialect/haproxyconsul"
	"github.com/muster/muster/catalog/internal/dialect/marathonlb"
	"github.com/muster/muster/catalog/internal/dialect/traefik"
	"github.com/muster/muster/internal/model/fleet"
)

var constructors = map[fleet.Dialect]func(*fleet.Fleet) (dialect.Parser, error){
	fleet.Traefik:       traefik.NewBySource,
	fleet.Fabio:         fabio.New,
	fleet.MarathonLB:    marathonlb.New,
	fleet.HAProxyConsul: haproxyconsul.New,
}

// For returns the parsers of the dialects that a fleet reads.
func For(f *fleet.Fleet) (all []dialect.Parser, err error) {
	for _, name := range f.Tags.Dialects {
		construct := constructors[name]
		if construct == nil {
			return nil, fmt.Errorf("gateway %q: %q is not a dialect", f.Name, name)
		}
		parser, err := construct(f)
		if err != nil {
			return nil, fmt.Errorf("gateway %q: %s: %w", f.Name, name, err)
		}
		all = append(all, parser)
	}
	return all, nil
}
