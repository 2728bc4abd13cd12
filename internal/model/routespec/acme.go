package routespec

import (
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

// acme reads the key of that name, which is a resolver's name or a boolean.
func (r *Route) acme() routing.ACME {
	switch on, err := yamlfile.ParseBool(string(r.ACME)); {
	case err != nil:
		return routing.ACME{Resolver: string(r.ACME)}
	case on:
		return routing.ACME{Resolver: routing.FirstResolver}
	}
	return routing.ACME{Off: true}
}
