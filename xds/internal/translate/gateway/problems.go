package gateway

import (
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/text/suggest"
)

// Problems lists the routes of a service that name gateways or listeners which cannot take them.
func Problems(service *merged.Service, fleets []*fleet.Fleet) (problems []catalog.Problem) {
	// A server with no gateways is not the one that these routes are meant for.
	if len(fleets) == 0 {
		return nil
	}
	report := func(cause, fix string) {
		problems = append(problems, problem.Error(problem.Service(service.Name), service.Source, cause, fix))
	}
	check := func(route routing.Placement) {
		checkPlacement(route, service.Name.Namespace, fleets, func(predicate, fix string) { report(fmt.Sprintf("%q %s", route.Tags, predicate), fix) })
	}
	for _, route := range service.Routes {
		check(route.Placement)
	}
	for _, route := range service.TCPRoutes {
		check(route.Placement)
	}
	return problems
}

// checkPlacement reports each gateway and listener that a route asks for and cannot have, as a predicate of the route.
func checkPlacement(route routing.Placement, namespace string, fleets []*fleet.Fleet, report func(predicate, fix string)) {
	var fleetNames, listenerNames, refusing []string
	asked := 0
	for _, f := range fleets {
		fleetNames = append(fleetNames, f.Name)
		if !asksFor(f, route) {
			continue
		}
		if asked++; !slices.Contains(f.Namespaces, namespace) {
			refusing = append(refusing, f.Name)
		}
		for _, listener := range f.Listeners {
			listenerNames = append(listenerNames, listener.Name)
		}
		if f.Provisional {
			listenerNames = append(listenerNames, route.Listeners...)
		}
	}
	reportUnknown := func(noun string, names, known []string) {
		for _, name := range names {
			if slices.Contains(known, name) {
				continue
			}
			fix := fmt.Sprintf("name one of %q", known)
			if meant := suggest.Closest(name, known); meant != "" {
				fix = fmt.Sprintf("did you mean %q?", meant)
			}
			report(fmt.Sprintf("names %s %q, which is not configured", noun, name), fix)
		}
	}
	reportUnknown("gateway", route.Gateways, fleetNames)
	switch {
	case asked == 0 && len(route.Gateways) == 0:
		report("is on no gateway, as no fleet is marked default", "add muster.gateway=NAME, or mark a fleet as default")
	case len(refusing) > 0 && (len(route.Gateways) > 0 || len(refusing) == asked):
		report(fmt.Sprintf("is refused by gateway %s, which does not accept namespace %s", refusing[0], namespace),
			"add the namespace to that fleet's namespaces")
	case asked > 0:
		reportUnknown("listener", route.Listeners, listenerNames)
	}
}
