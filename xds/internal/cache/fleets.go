package cache

import (
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

type fleetPlan struct {
	plan     gateway.Plan
	problems []catalog.Problem
	// These index the plan's lists by name, since each of their items is looked up by itself.
	listeners  byName[listeners.Spec]
	tables     byName[routetable.Table]
	rateLimits byName[routetable.RateLimits]
}

// byName has the place of each item in a list.
type byName[T any] map[string]int

func indexByName[T any](list []T, name func(*T) string) byName[T] {
	places := make(byName[T], len(list))
	for i := range list {
		places[name(&list[i])] = i
	}
	return places
}

// find returns the item of the list that has the name, or else the zero value.
func (places byName[T]) find(list []T, name string) (found T) {
	if i, known := places[name]; known {
		found = list[i]
	}
	return found
}

// samePlan looks first where plans mostly differ, and where it can do without reflection.
func samePlan(a, b fleetPlan) bool {
	return slices.Equal(a.plan.Clusters, b.plan.Clusters) && slices.EqualFunc(a.plan.Tables, b.plan.Tables, routetable.Table.Equal) && deepEqual(a, b)
}

// portKey names one listener of a fleet, or its route table. Their specs cannot be keys themselves.
type portKey struct{ fleet, listener string }

// filterKey names one of a fleet's filters that come by ECDS.
type filterKey struct{ fleet, filter string }

type backendKey struct {
	fleet, namespace string
	name             routing.Name
}

// fleet is nil for one that is not configured.
func (t *tables) fleet(name string) *fleet.Fleet {
	for _, f := range t.fleets.Get(struct{}{}) {
		if f.Name == name {
			return f
		}
	}
	return nil
}

// putFleets enters the fleets and their secrets, each only where it differs. It reports whether the fleets do.
func (t *tables) putFleets(set fleet.Set) (changed bool) {
	before := t.fleets.Get(struct{}{})
	for _, f := range before {
		if _, kept := set.Secrets[f.Name]; !kept {
			t.fleetSecrets.Delete(f.Name)
		}
	}
	for name, secrets := range set.Secrets {
		if !deepEqual(secrets, t.fleetSecrets.Get(name)) {
			t.fleetSecrets.Set(name, secrets)
		}
	}
	if deepEqual(before, set.Fleets) {
		return false
	}
	t.fleets.Set(struct{}{}, set.Fleets)
	return true
}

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
	plan, problems := gateway.PlanFleet(f, exposures, t.catalog(), t.rollbacks.Get(name), t.planCaches[name])
	return fleetPlan{
		plan: plan, problems: problems,
		listeners:  indexByName(plan.Listeners, func(l *listeners.Spec) string { return l.Name }),
		tables:     indexByName(plan.Tables, func(table *routetable.Table) string { return table.Name }),
		rateLimits: indexByName(plan.RateLimits, func(limits *routetable.RateLimits) string { return limits.Name }),
	}
}

func (t *tables) listenerPlan(key portKey) listeners.Spec {
	planned := t.fleetPlans.Get(key.fleet)
	return planned.listeners.find(planned.plan.Listeners, key.listener)
}

func (t *tables) tablePlan(key portKey) routetable.Table {
	planned := t.fleetPlans.Get(key.fleet)
	return planned.tables.find(planned.plan.Tables, key.listener)
}

func (t *tables) limitPlan(key filterKey) routetable.RateLimits {
	planned := t.fleetPlans.Get(key.fleet)
	return planned.rateLimits.find(planned.plan.RateLimits, key.filter)
}

// errGone is the result for a listener that has left its plan, until the view stops reading it.
var errGone = errors.New("it is gone")

func (t *tables) encodeGatewayListener(key portKey) encoding {
	if spec := t.listenerPlans.Get(key); spec.Name != "" {
		return t.count(spec.Encode())
	}
	return encoding{err: errGone}
}

func (t *tables) encodeGatewayTable(key portKey) encoding {
	if spec := t.tablePlans.Get(key); spec.Name != "" {
		return t.count(spec.EncodeAfter(t.planCaches[key.fleet].HostCache(spec.Name)))
	}
	return encoding{err: errGone}
}

func (t *tables) encodeRateLimits(key filterKey) encoding {
	if spec := t.limitPlans.Get(key); spec.Name != "" {
		return t.count(spec.Encode())
	}
	return encoding{err: errGone}
}

func (t *tables) gatewayView(client Client) *View {
	name := client.identity.Gateway
	if t.fleet(name) == nil {
		return &View{Err: fmt.Errorf("gateway fleet %q is not configured: start the server with --gateway NAME=ADDR, or list it under gateways", name)}
	}
	plan := t.fleetPlans.Get(name).plan
	view := t.encode(plan.Plan, client.requests, func(add func(resource.Type, encoding)) {
		for _, spec := range plan.Tables {
			add(resource.RouteTable, t.gatewayTables.Get(portKey{name, spec.Name}))
		}
		for _, spec := range plan.RateLimits {
			add(resource.Extension, t.rateLimits.Get(filterKey{name, spec.Name}))
		}
		for _, spec := range plan.Listeners {
			add(resource.Listener, t.gatewayListeners.Get(portKey{name, spec.Name}))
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

// putBackends comes before the service's new value is entered.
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
