package consul

import (
	"fmt"
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/problem"
)

// consulGateways has the kind of each name under which one of Consul's own gateways is registered. They are reported, since
// they would stop working if they were pointed at Muster with the sidecars.
type consulGateways map[string]string

func (g consulGateways) replace(name string, entries []*wireEntry) {
	delete(g, name)
	for _, entry := range entries {
		if kind := entry.Service.Kind; kind != "" && kind != kindConnectProxy {
			g[name] = max(g[name], kind)
		}
	}
}

func (g consulGateways) problems() (problems []catalog.Problem) {
	for _, name := range slices.Sorted(maps.Keys(g)) {
		problems = append(problems, problem.Error(problem.Service(catalog.ServiceName{Name: name}), "",
			fmt.Sprintf("it is registered as kind %s, and Muster serves no such proxy", g[name]),
			"leave its proxies with Consul; a fleet can take the place of an ingress or API gateway"))
	}
	return problems
}
