package freeze

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/problem"
)

// Traffic returns Consul's live traffic rules with the frozen routers, splitters, resolvers and gateways' routes. Either may be nil.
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
		waiting = append(waiting, override.Waiting{Subject: problem.IngressGateway(name).String(), Change: "its entries are changed"})
	})
	served := *live
	served.Chains, served.Failovers, served.Ingresses = frozen.Chains, frozen.Failovers, frozen.Ingresses
	served.Gateways, served.Subsets = maps.Clone(frozen.Gateways), union(live.Subsets, frozen.Subsets)
	for name, gateway := range frozen.Gateways {
		served.Gateways[name] = registeredGateway(gateway, live.Gateways[name])
	}
	forEachDifference(served.Gateways, live.Gateways, func(name mesh.GatewayName) {
		waiting = lists.AppendNew(waiting, override.Waiting{Subject: name.Subject().String(), Change: "its entries are changed"})
	})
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

// registeredGateway returns a gateway's frozen listeners and routes, with the live certificates and any narrower access rules.
// Live may be nil.
func registeredGateway(frozen, live *mesh.Gateway) *mesh.Gateway {
	if live == nil {
		return frozen
	}
	served := *frozen
	served.Listeners = slices.Clone(frozen.Listeners)
	for i := range served.Listeners {
		l := &served.Listeners[i]
		next := lists.Find(live.Listeners, func(other mesh.GatewayListener) bool { return other.Port == l.Port })
		if len(l.Certificates) > 0 && len(next.Certificates) > 0 {
			l.Certificates, l.TLS = next.Certificates, next.TLS
		}
		l.Routes = slices.Clone(l.Routes)
		for j, r := range l.Routes {
			for _, other := range next.Routes {
				if other.Name == r.Name {
					l.Routes[j].Steps = new(comparison).steps(l.Routes[j].Steps, other.Steps)
				}
			}
		}
	}
	return &served
}
