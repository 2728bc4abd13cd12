package assemble

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

// Held marks an instance that the brake keeps.
var Held = catalog.Condition{Kind: catalog.ConditionHeld, Health: catalog.Passing, Reason: "it has left its catalog, and its removal is held"}

// unseen returns the condition that says that the catalog cannot see the instance or its proxy. It is zero if there is
// none.
func (m member) unseen() (found catalog.Condition) {
	lists := [2][]catalog.Condition{m.Conditions}
	if m.proxy != nil {
		lists[1] = m.proxy.Conditions
	}
	for _, conditions := range lists {
		for _, condition := range conditions {
			if condition.Kind == catalog.ConditionHeld {
				return condition
			} else if condition.Unseen {
				found = catalog.Condition{Health: catalog.Critical, Reason: cmp.Or(condition.Reason, "its catalog cannot see it")}
			}
		}
	}
	return found
}

// markUnseen records in an endpoint, which was built as if the catalog saw the instance, that the catalog does not.
func (m member) markUnseen(endpoint merged.Endpoint) merged.Endpoint {
	unseen := m.unseen()
	endpoint.Unseen, endpoint.Held = unseen.Reason, unseen.Kind == catalog.ConditionHeld
	if unseen.Health == catalog.Critical && endpoint.Health != catalog.Maintenance {
		endpoint.Health = catalog.Critical
	}
	return endpoint
}

// finishEndpoints makes the decisions that depend on all of a cluster's endpoints.
func (d *draft) finishEndpoints(endpoints []merged.Endpoint) {
	d.applyDrains(endpoints)
	if slices.ContainsFunc(endpoints, func(e merged.Endpoint) bool { return e.Unseen != "" && e.Serving() }) {
		d.chooseLastResort(endpoints)
	}
	dropSharedAddresses(endpoints)
	explainCanaryShare(endpoints)
}

// dropSharedAddresses leaves each address to the first endpoint that has it, since gRPC clients reject a list with a
// repeat.
func dropSharedAddresses(endpoints []merged.Endpoint) {
	firstAt := make(map[netip.AddrPort]string, len(endpoints))
	for i := range endpoints {
		endpoint := &endpoints[i]
		own, owner := endpoint.Dial[:0], ""
		for _, target := range endpoint.Dial {
			if id, taken := firstAt[target]; taken {
				owner = id
				continue
			}
			firstAt[target] = endpoint.ID
			own = append(own, target)
		}
		if len(own) == 0 && endpoint.Serving() {
			own, endpoint.Weight, endpoint.Reason = nil, 0, fmt.Sprintf("it has the same address as instance %s, which gets the traffic", owner)
		}
		endpoint.Dial = own
	}
}

// selector names endpoints that a route can ask for by themselves: the main pool or the canaries, whole or one subset.
type selector struct {
	canary bool
	subset string
}

func selectorsOf(e *merged.Endpoint) (selectors []selector) {
	for _, subset := range append([]string{""}, e.Subsets...) {
		if e.InMainPool() {
			selectors = append(selectors, selector{false, subset})
		}
		if e.Canary {
			selectors = append(selectors, selector{true, subset})
		}
	}
	return selectors
}

// chooseLastResort keeps the unseen endpoints that no known one can stand in for, and those that went
// out of sight with most of their source. The others are taken for dead.
func (d *draft) chooseLastResort(endpoints []merged.Endpoint) {
	known, unseen, knownAt := map[selector]int{}, map[selector]int{}, map[netip.AddrPort]bool{}
	var candidates []*merged.Endpoint
	for _, e := range pointers(endpoints) {
		switch {
		case !e.Serving():
		case e.Unseen != "":
			candidates = append(candidates, e)
		default:
			for _, s := range selectorsOf(e) {
				known[s] += len(e.Dial)
			}
			for _, address := range e.Dial {
				knownAt[address] = true
			}
		}
	}
	candidates = slices.DeleteFunc(candidates, func(e *merged.Endpoint) bool {
		needed := d.isInMassLoss(e) || slices.ContainsFunc(selectorsOf(e), func(s selector) bool { return known[s] == 0 })
		if !needed || slices.ContainsFunc(e.Dial, func(address netip.AddrPort) bool { return knownAt[address] }) {
			e.Dial, e.Weight, e.Reason = nil, 0, e.Unseen
		}
		unseen[selectorsOf(e)[0]] += len(e.Dial)
		return !e.Serving()
	})
	for _, e := range candidates {
		pool := selectorsOf(e)[0]
		e.Standby = merged.UnseenStandBy(unseen[pool], known[pool])
		e.Reason += "; a last resort: " + e.Unseen
	}
}

func (d *draft) isInMassLoss(e *merged.Endpoint) bool {
	return e.Held || slices.Contains(d.mostlyUnseenSources, e.Source)
}

// reportLastResort reports a service that is served only by unseen instances. A mass loss is reported once, for the
// whole source, and not here.
func (a *assembly) reportLastResort() {
	report := func(endpoints []merged.Endpoint) {
		for i := range endpoints {
			e := &endpoints[i]
			if e.Unseen == "" || !e.Serving() || a.isInMassLoss(e) {
				continue
			}
			// One that stands by was kept only for a subset or for the canaries, where it does serve.
			whose := "it has"
			if e.Standby {
				whose = "one of its subsets, or its pool of canaries, has"
			}
			a.serviceProblem(whose+" no instance that is known to be healthy, and its catalog has lost sight of some",
				"check their nodes and agents; until then they are tried as a last resort, for --hold-time or until muster release")
			return
		}
	}
	report(a.result.Endpoints)
	for _, backend := range a.result.Backends {
		report(backend.Endpoints)
	}
}
