package inspect

import (
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/problem"
)

// verifierProblems lists the fleets with routes that need muster run beside Envoy, and with gateways that lack it.
func (in *Inspector) verifierProblems() (problems []catalog.Problem) {
	lacking := map[string][]string{}
	for _, proxy := range in.xds.Proxies() {
		if proxy.Gateway == "" {
			continue
		}
		if record, err := bootstrap.ReadRecord(proxy.LaunchRecord); err != nil || !record.Verifier {
			lacking[proxy.Gateway] = append(lacking[proxy.Gateway], proxy.Address)
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	for _, f := range in.Survey().Fleets() {
		var routes []string
		for _, route := range f.PlannedRoutes {
			if slices.ContainsFunc(route.Cases, func(c explain.Case) bool { return filters.NeedsVerifier(c.Steps) }) {
				routes = append(routes, route.Name)
			}
		}
		if gateways := lacking[f.Name]; len(gateways) > 0 && len(routes) > 0 {
			cause := fmt.Sprintf("Envoy cannot do the authentication of route %s alone, and the gateway at %s has no muster run that does it",
				firstOf(routes), firstOf(gateways))
			problems = append(problems, problem.Error(problem.Gateway(f.Name), "config", cause,
				"start each gateway with muster run, of this release or a later one; until then it admits nobody to such a route"))
		}
	}
	return problems
}

// firstOf names the first of some things, and counts the others.
func firstOf(names []string) string {
	names = lists.SortedSet(names)
	if len(names) == 1 {
		return names[0]
	}
	return fmt.Sprintf("%s (and %d more)", names[0], len(names)-1)
}
