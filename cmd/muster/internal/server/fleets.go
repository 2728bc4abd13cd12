package server

import (
	"maps"
	"reflect"
	"slices"
	"sort"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/xds"
)

// fleetsOf converts and checks the configured fleets, without reading their files.
func fleetsOf(c *config.Config) (fleets []*fleet.Fleet, err error) {
	var gateways []xds.Gateway
	for _, g := range c.Gateways {
		f, err := g.Fleet()
		if err != nil {
			return nil, err
		}
		fleets, gateways = append(fleets, f), append(gateways, options.GatewayOf(f, fleet.Secrets{}))
	}
	check := func(count int) error { return checkRules(watch.Rules{Gateways: gateways[:count]}, c) }
	if check(len(gateways)) != nil {
		// The mistake is on the line of the first fleet that fails together with those before it.
		i := sort.Search(len(gateways)-1, func(i int) bool { return check(i+1) != nil })
		if c.Gateways[i].File == "" {
			return nil, config.Usagef("--gateway: %w", check(i+1))
		}
		return nil, c.Gateways[i].Errorf("%w", check(i+1))
	}
	// What is left to find is in a patch, which only the xDS server can judge. Its error has the patch's line.
	_, err = xds.NewServer(xds.Options{Gateways: gateways})
	return fleets, err
}

// lostRouting names a fleet, a dialect or a route that an edit takes away, or returns "". A route that
// matches other requests or leads elsewhere counts as taken away, and one with other steps does not.
func lostRouting(before, after []*fleet.Fleet) string {
	for _, old := range before {
		i := slices.IndexFunc(after, func(f *fleet.Fleet) bool { return f.Name == old.Name })
		if i < 0 {
			return "gateway " + old.Name
		}
		had, has := routingOf(old), routingOf(after[i])
		for _, name := range slices.Sorted(maps.Keys(had)) {
			if now, found := has[name]; !found || !reflect.DeepEqual(had[name], now) {
				return name + " of gateway " + old.Name
			}
		}
	}
	return ""
}

// routeEnds are which requests a route takes, and where it sends them.
type routeEnds struct {
	rule routing.Rule
	to   []routing.Destination
}

// routingOf returns the dialects and the routes of a fleet, by their names in a message.
func routingOf(f *fleet.Fleet) map[string]routeEnds {
	all := map[string]routeEnds{}
	for _, dialect := range f.Tags.Dialects {
		all["dialect "+string(dialect)] = routeEnds{}
	}
	for _, route := range f.Routes {
		all["route "+route.Name] = routeEnds{route.Rule, route.To}
	}
	for _, route := range f.TCPRoutes {
		all["route "+route.Name] = routeEnds{route.Rule, route.To}
	}
	return all
}
