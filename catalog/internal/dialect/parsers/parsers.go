// Package parsers lists the dialects.
package parsers

import (
	"fmt"
	"slices"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/fabio"
	"github.com/muster/muster/catalog/internal/dialect/haproxyconsul"
	"github.com/muster/muster/catalog/internal/dialect/marathonlb"
	"github.com/muster/muster/catalog/internal/dialect/traefik"
	"github.com/muster/muster/internal/lists"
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

// AddFiles returns a fleet and its secrets with all that the files of other tools define. Earlier are the fleets in use.
func AddFiles(f *fleet.Fleet, secrets fleet.Secrets, earlier fleet.Set) (*fleet.Fleet, fleet.Secrets, error) {
	if f.Tags.Traefik.File == "" && !slices.Contains(f.Tags.Dialects, fleet.Traefik) {
		return f, secrets, nil
	}
	same := lists.Find(earlier.Fleets, func(other *fleet.Fleet) bool { return other.Name == f.Name })
	return traefik.AddFiles(f, secrets, same, earlier.Secrets[f.Name])
}
