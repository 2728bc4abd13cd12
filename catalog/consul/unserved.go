package consul

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/problem"
)

// consulGateways has the kind of each name under which one of Consul's own gateways is registered. They are reported, since
// they would stop working if they were pointed at Muster with the sidecars.
type consulGateways map[string]string

func (g consulGateways) problems() (problems []catalog.Problem) {
	for _, name := range slices.Sorted(maps.Keys(g)) {
		problems = append(problems, problem.Error(problem.Service(catalog.ServiceName{Name: name}), "",
			fmt.Sprintf("it is registered as kind %s, and Muster serves no such proxy", g[name]),
			"leave its proxies with Consul; a fleet can take the place of an ingress or API gateway"))
	}
	return problems
}

// foreignServices has the scope of each name that is registered outside the default one. Served as
// a service of the default namespace, it would be under the wrong intentions.
type foreignServices map[string]string

func (f foreignServices) problems() (problems []catalog.Problem) {
	byScope := map[string][]string{}
	for name, scope := range f {
		byScope[scope] = append(byScope[scope], name)
	}
	for _, scope := range slices.Sorted(maps.Keys(byScope)) {
		problems = append(problems, catalog.Problem{
			Subject: scope,
			Cause: "only Consul's default namespace and partition are supported, so these services are left out: " +
				listSome(slices.Values(byScope[scope])),
			Fix: "give Muster a token of the default namespace and an agent of the default partition, and leave the others' proxies with Consul",
		})
	}
	return problems
}

// listSome lists the first names in order, and counts the rest.
func listSome(all iter.Seq[string]) string {
	const shown = 16
	names := slices.Sorted(all)
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
