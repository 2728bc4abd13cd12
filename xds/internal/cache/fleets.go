package cache

import (
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/memo"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// fleetPlan is a fleet's plan with its problems.
type fleetPlan struct {
	plan     gateway.Plan
	problems []catalog.Problem
	// These index the plan's lists by name, since each of their items is looked up by itself.
	listeners  map[string]*listeners.Spec
	tables     map[string]*routetable.Table
	rateLimits map[string]*filters.RateLimits
	keySets    map[string]*filters.KeySets
}

func indexByName[T any](list []T, name func(*T) string) map[string]*T {
	index := make(map[string]*T, len(list))
	for i := range list {
		index[name(&list[i])] = &list[i]
	}
	return index
}

// samePlan reports whether two plans are equal. It looks first where plans mostly differ, and where it can do without reflection.
func samePlan(a, b fleetPlan) bool {
	return slices.Equal(a.plan.Clusters, b.plan.Clusters) && slices.EqualFunc(a.plan.Tables, b.plan.Tables, routetable.Table.Equal) &&
		slices.Equal(a.problems, b.problems) && deepEqual(a.plan, b.plan)
}

// fleetResource names one listener, route table or filter configuration of a fleet. Their specs cannot be keys themselves.
type fleetResource struct{ fleet, name string }

// errGone is the result for a resource that has left its fleet's plan, until the view stops reading it.
var errGone = errors.New("it is gone")

// newFleetResources declares the encodings of one list in a fleet's plan. A new plan encodes only the items that differ.
func newFleetResources[S any](
	t *tables, index func(fleetPlan) map[string]*S, same func(a, b S) bool, encode func(fleetName string, spec S) (*resource.Resource, error),
) *memo.Func[fleetResource, encoding] {
	specs := memo.NewFunc(&t.graph, func(key fleetResource) *S {
		if spec := index(t.fleetPlans.Get(key.fleet))[key.name]; spec != nil {
			return new(*spec) // A copy does not keep the rest of an old plan alive.
		}
		return nil
	}, func(a, b *S) bool { return a == b || a != nil && b != nil && same(*a, *b) })
	return memo.NewFunc(&t.graph, func(key fleetResource) encoding {
		if spec := specs.Get(key); spec != nil {
			return t.count(encode(key.fleet, *spec))
		}
		return encoding{err: errGone}
	}, sameEncoding)
}

// declareFleetResources adds the tables that encode the plans of fleets.
func (t *tables) declareFleetResources() {
	t.gatewayListeners = newFleetResources(t, func(p fleetPlan) map[string]*listeners.Spec { return p.listeners }, deepEqual,
		func(_ string, spec listeners.Spec) (*resource.Resource, error) { return spec.Encode() })
	t.rateLimits = newFleetResources(t, func(p fleetPlan) map[string]*filters.RateLimits { return p.rateLimits }, deepEqual,
		func(_ string, spec filters.RateLimits) (*resource.Resource, error) {
			return translate.EncodeFilter(spec.Name, spec.Config())
		})
	t.keySets = newFleetResources(t, func(p fleetPlan) map[string]*filters.KeySets { return p.keySets }, deepEqual,
		func(_ string, spec filters.KeySets) (*resource.Resource, error) {
			return translate.EncodeFilter(spec.Name, spec.Config())
		})
	t.gatewayTables = newFleetResources(t, func(p fleetPlan) map[string]*routetable.Table { return p.tables }, routetable.Table.Equal,
		func(fleetName string, spec routetable.Table) (*resource.Resource, error) {
			return spec.EncodeAfter(t.planCaches[fleetName].HostCache(spec.Name))
		})
}

// backendKey names a backend as one fleet reads it.
type backendKey struct {
	fleet, namespace string
	name             routing.Name
}

// fleet returns the named fleet, or nil if it is not configured.
func (t *tables) fleet(name string) *fleet.Fleet {
	return lists.Find(t.fleets.Get(struct{}{}), func(f *fleet.Fleet) bool { return f.Name == name })
}

// putFleets enters the fleets and their secrets, each only where it differs. It reports whether the fleets do.
func (t *tables) putFleets(set fleet.Set) (changed bool) {
	putChanged(t.fleetSecrets, t.lastSecrets, set.Secrets, deepEqual)
	t.lastSecrets = set.Secrets
	if deepEqual(t.fleets.Get(struct{}{}), set.Fleets) {
		return false
	}
	t.fleets.Set(struct{}{}, set.Fleets)
	return true
}

// planFleet runs the gateway planner for one fleet.
func (t *tables) planFleet(name string) fleetPlan {
	f := t.fleet(name)
	if f == nil {
		delete(t.planCaches, name)
		return fleetPlan{}
	}
	if t.planCaches[name] == nil {
		t.planCaches[name] = &gateway.Cache{}
	}
	names := t.exposed.Members(struct{}{})
	slices.SortFunc(names, merged.CompareNames)
	exposures := make([]*gateway.Exposure, len(names))
	for i, service := range names {
		exposures[i] = t.exposures.Get(service)
	}
	t.planned()
	plan, problems := gateway.PlanFleet(f, exposures, t.catalog, t.rollbacks.Get(name), t.planCaches[name])
	return fleetPlan{
		plan: plan, problems: slices.Concat(f.Problems, problems, gateway.UnregisteredServices(f, t.catalog, t.nearestNames.Get)),
		listeners:  indexByName(plan.Listeners, func(l *listeners.Spec) string { return l.Name }),
		tables:     indexByName(plan.Tables, func(table *routetable.Table) string { return table.Name }),
		rateLimits: indexByName(plan.RateLimits, func(limits *filters.RateLimits) string { return limits.Name }),
		keySets:    indexByName(plan.KeySets, func(keys *filters.KeySets) string { return keys.Name }),
	}
}

func (t *tables) gatewayView(client Client) *View {
	name := client.identity.Gateway
	if t.fleet(name) == nil {
		return &View{
			Err: fmt.Errorf("gateway fleet %q is not configured: start the server with --gateway NAME=ADDR, or list it under gateways", name),
		}
	}
	plan := t.fleetPlans.Get(name).plan
	view := t.encode(plan.Plan, client.requests, func(add func(resource.Type, encoding)) {
		for _, spec := range plan.Tables {
			add(resource.RouteTable, t.gatewayTables.Get(fleetResource{name, spec.Name}))
		}
		for _, spec := range plan.RateLimits {
			add(resource.Extension, t.rateLimits.Get(fleetResource{name, spec.Name}))
		}
		for _, spec := range plan.KeySets {
			add(resource.Extension, t.keySets.Get(fleetResource{name, spec.Name}))
		}
		for _, spec := range plan.Listeners {
			add(resource.Listener, t.gatewayListeners.Get(fleetResource{name, spec.Name}))
		}
		for _, spec := range plan.Secrets(t.fleetSecrets.Get(name)) {
			add(resource.Secret, t.secrets.Get(spec))
		}
	})
	view.Candidate.Parts = plan.Parts
	for kind := range view.Candidate.Hashes {
		view.Candidate.Hashes[kind] = view.Sets[kind].CommonHash()
	}
	return view
}

// gatewayStaleness takes a fleet's routing to be stale whichever source is, since any may have routes for it.
func (t *tables) gatewayStaleness(client Client, _ *View) staleness {
	name := client.identity.Gateway
	return staleness{routing: true, narrowed: t.narrowed.Get(narrowedKey{fleet: name}), leaf: translate.FleetLeaf(t.fleet(name), mesh.BuiltIn)}
}

// secretsByPath returns a fleet's secrets with the paths of their files in place of their content.
func (t *tables) secretsByPath(fleetName string) (resource.Set, error) {
	var secrets []*resource.Resource
	for _, spec := range t.fleetPlans.Get(fleetName).plan.Secrets(t.fleetSecrets.Get(fleetName)) {
		spec.ByPath = true
		secret, err := spec.Encode()
		if err != nil {
			return nil, err
		}
		secrets = append(secrets, secret)
	}
	return resource.NewSet(secrets), nil
}

// putBackends notes which backends a service has a part in. It must run before the service's new value is entered.
func (t *tables) putBackends(name catalog.ServiceName, service *merged.Service) {
	keysOf := func(service *merged.Service) (keys []backendKey) {
		if service == nil {
			return nil
		}
		for _, backend := range service.Backends {
			keys = append(keys, backendKey{backend.Fleet, name.Namespace, backend.Name})
		}
		return keys
	}
	after := keysOf(service)
	for _, key := range slices.Concat(keysOf(t.services.Get(name)), after) {
		t.backers.Put(key, name, slices.Contains(after, key))
	}
}

// backersOf returns the services that have a part in a backend, sorted.
func (t *tables) backersOf(target translate.Target) (services []*merged.Service) {
	names := t.backers.Members(backendKey{target.Fleet, target.Service.Namespace, target.Backend})
	for _, name := range slices.SortedFunc(slices.Values(names), merged.CompareNames) {
		services = append(services, t.services.Get(name))
	}
	return services
}
