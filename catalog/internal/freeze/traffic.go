package freeze

import (
	"cmp"
	"reflect"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/problem"
)

// Traffic returns Consul's live traffic rules with the frozen routers, splitters, resolvers and ingress entries. Either may be nil.
func Traffic(frozen, live *mesh.Traffic) (_ *mesh.Traffic, waiting []override.Waiting) {
	if frozen == live {
		return live, nil
	}
	frozen, live = cmp.Or(frozen, &mesh.Traffic{}), cmp.Or(live, &mesh.Traffic{})
	ofService := func(name catalog.ServiceName) {
		waiting = lists.AppendNew(waiting, WaitingOf(name, "its router, splitter or resolver is changed"))
	}
	forEachDifference(frozen.Chains, live.Chains, ofService)
	forEachDifference(frozen.Failovers, live.Failovers, func(target mesh.Target) { ofService(target.Service) })
	forEachDifference(frozen.Ingresses, live.Ingresses, func(name string) {
		waiting = append(waiting, override.Waiting{Subject: problem.IngressGateway(name).String(), Change: "its entry is changed"})
	})
	served := *live
	served.Chains, served.Failovers, served.Ingresses = frozen.Chains, frozen.Failovers, frozen.Ingresses
	return &served, waiting
}

// WaitingOf returns a change of a service that waits.
func WaitingOf(name catalog.ServiceName, change string) override.Waiting {
	return override.Waiting{Subject: problem.Service(name).String(), Service: name.String(), Change: change}
}

func forEachDifference[K comparable, V any](frozen, live map[K]V, visit func(K)) {
	for key, value := range frozen {
		if !reflect.DeepEqual(value, live[key]) {
			visit(key)
		}
	}
	for key := range live {
		if _, known := frozen[key]; !known {
			visit(key)
		}
	}
}
