package freeze

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// Service returns the live service with the frozen one's routes. Either may be nil, for a service that is not registered, and so may the result.
func Service(frozen, live *merged.Service) (*merged.Service, Outcome) {
	switch {
	case live != nil && live.Alias, live == nil && frozen == nil:
		return live, Outcome{}
	case live == nil && frozen.Name.Datacenter != "":
		// It is read only while a traffic rule leads to it, which a frozen one may still do.
		return frozen, Outcome{}
	case live == nil && len(frozen.Routes)+len(frozen.TCPRoutes)+len(frozen.Middlewares)+len(frozen.Backends) == 0:
		return nil, Outcome{}
	case live == nil:
		live = new(*frozen)
		live.Endpoints, live.Sidecars, live.Problems, live.Routes, live.TCPRoutes, live.Middlewares, live.Backends = nil, nil, nil, nil, nil, nil, nil
	}
	frozen = cmp.Or(frozen, &merged.Service{Calls: live.Calls})
	c := &comparison{
		middlewares: lists.Map(live.Middlewares, func(m merged.Middleware) routing.Middleware { return m.Middleware }),
		admitsNew:   func(rule routing.Rule) bool { return mayServeHostsOf(frozen, rule) },
	}
	served := *live
	served.Calls = frozen.Calls
	if !reflect.DeepEqual(frozen.Calls, live.Calls) {
		c.wait("the timeouts, retries or ejection of its callers are changed")
	}
	// A route to canaries goes with the last of them, as it could only fail.
	hasCanaries := slices.ContainsFunc(live.Endpoints, func(e merged.Endpoint) bool { return e.Canary })
	served.Routes = routes(c, lists.Filter(frozen.Routes, func(r routing.Route) bool { return hasCanaries || !r.Canary }), live.Routes, httpRoute)
	served.TCPRoutes = routes(c, lists.Filter(frozen.TCPRoutes, func(r routing.TCPRoute) bool { return hasCanaries || !r.Canary }), live.TCPRoutes, tcpRoute)
	served.Middlewares = middlewares(c, frozen.Middlewares, live.Middlewares, func(m *merged.Middleware) (string, *routing.Middleware) {
		return m.Fleet, &m.Middleware
	})
	served.Backends, served.Endpoints = c.backends(frozen, live), c.withFrozenSubsets(frozen.Endpoints, live.Endpoints)
	return &served, c.Outcome
}

// mayServeHostsOf reports whether a service has a route that may take requests for the hosts of a rule.
func mayServeHostsOf(service *merged.Service, rule routing.Rule) bool {
	hostOf := func(match routing.Match) string {
		return strings.ToLower(lists.Find(match, func(c routing.Condition) bool { return c.Subject == routing.Host && c.Test == routing.Is && !c.Not }).Value)
	}
	matches := slices.Concat(
		lists.FlatMap(service.Routes, func(r routing.Route) []routing.Match { return r.Rule }),
		lists.FlatMap(service.TCPRoutes, func(r routing.TCPRoute) []routing.Match { return r.Rule }))
	return slices.ContainsFunc(rule, func(match routing.Match) bool {
		host := hostOf(match)
		return slices.ContainsFunc(matches, func(other routing.Match) bool { return host == "" || hostOf(other) == "" || hostOf(other) == host })
	})
}

type instanceKey struct{ source, node, id string }

func keyOf(e merged.Endpoint) instanceKey { return instanceKey{e.Source, e.Node, e.ID} }

func byInstance(endpoints []merged.Endpoint) map[instanceKey]merged.Endpoint {
	index := make(map[instanceKey]merged.Endpoint, len(endpoints))
	for _, e := range endpoints {
		index[keyOf(e)] = e
	}
	return index
}

// withFrozenSubsets keeps instances in the subsets that frozen traffic rules lead to. A subset may depend on health, so one whose
// health has changed is in the live ones too.
func (c *comparison) withFrozenSubsets(frozen, live []merged.Endpoint) []merged.Endpoint {
	if !slices.ContainsFunc(frozen, func(e merged.Endpoint) bool { return len(e.Subsets) > 0 }) {
		return live
	}
	before, served := byInstance(frozen), slices.Clone(live)
	for i, e := range live {
		switch old, known := before[keyOf(e)]; {
		case !known || slices.Equal(old.Subsets, e.Subsets):
		case old.Health == e.Health:
			served[i].Subsets = old.Subsets
			c.wait("the subsets of its instances are changed")
		default:
			served[i].Subsets = lists.SortedSet(slices.Concat(old.Subsets, e.Subsets))
		}
	}
	return served
}

// backends returns the frozen backends with the live instances. New ones are added, since a narrowed route may call them.
func (c *comparison) backends(frozen, live *merged.Service) (served []merged.Backend) {
	indexIn := func(all []merged.Backend, b merged.Backend) int {
		return slices.IndexFunc(all, func(other merged.Backend) bool { return other.Fleet == b.Fleet && other.Name == b.Name })
	}
	added := lists.Filter(live.Backends, func(b merged.Backend) bool { return indexIn(frozen.Backends, b) < 0 })
	for _, b := range frozen.Backends {
		i := indexIn(live.Backends, b)
		if i < 0 {
			c.lack("backend " + b.Name.String())
			served = append(served, refilled(b, frozen, live, added))
			continue
		}
		// How it is spoken to follows its instances, as its ports do.
		next := live.Backends[i]
		next.Steps = c.steps(b.Steps, next.Steps)
		if !reflect.DeepEqual(next.Steps, live.Backends[i].Steps) {
			c.wait("backend %s is changed", b.Name)
		}
		served = append(served, next)
	}
	return append(served, added...)
}

// refilled returns a frozen backend that no live tag defines, with the instances that stand in for its own: those of the one
// backend that has taken its place, or else the service's, if it dialled those where the service does.
func refilled(b merged.Backend, frozen, live *merged.Service, added []merged.Backend) merged.Backend {
	isOfInstances := func(b merged.Backend) bool {
		return b.Fleet != "" && !slices.ContainsFunc(b.Endpoints, func(e merged.Endpoint) bool { return e.Independent })
	}
	if !isOfInstances(b) {
		return b
	}
	successors := lists.Filter(added, func(other merged.Backend) bool {
		return other.Fleet == b.Fleet && other.Name.Dialect == b.Name.Dialect && isOfInstances(other)
	})
	before, now := byInstance(frozen.Endpoints), byInstance(live.Endpoints)
	switch {
	case len(successors) == 1:
		b.Endpoints, b.Upstream, b.Meshed = successors[0].Endpoints, successors[0].Upstream, successors[0].Meshed
		b.Steps = new(comparison).steps(b.Steps, successors[0].Steps)
	case b.Meshed == live.Meshed && lists.Every(b.Endpoints, func(e merged.Endpoint) bool { return before[keyOf(e)].Address == e.Address }):
		b.Endpoints = lists.Filter(live.Endpoints, merged.Endpoint.InMainPool)
	default:
		b.Endpoints = lists.Filter(b.Endpoints, func(e merged.Endpoint) bool {
			return now[keyOf(e)].Serving() && now[keyOf(e)].Address == before[keyOf(e)].Address
		})
	}
	return b
}
