package overrides

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/text/suggest"
)

// Drain is what a drain would do to a catalog.
type Drain struct {
	// Target is the one that was asked for, with the node of its instance. A namesake that starts on another node is then not drained.
	Target override.Target
	// Instances names each that it takes out.
	Instances []string
}

type instanceKey struct{ node, id string }

// PlanDrain finds the instances of a target. Unless forced, it refuses one that has none, or that would empty a service.
// failsAtProxies reports whether proxies cannot use an instance that its catalog takes for healthy.
func PlanDrain(
	services []*merged.Service, failsAtProxies func(*merged.Service, merged.Endpoint) bool, target override.Target, force bool,
) (Drain, error) {
	plan, drains := Drain{Target: target}, override.Drains{target: {Target: target}}
	var nodes, emptied []string
	for _, service := range services {
		named := namedIn(service, drains)
		for key := range named {
			nodes = lists.AppendNew(nodes, key.node)
			plan.Instances = append(plan.Instances, fmt.Sprintf("%s of service %s", override.Target{Instance: key.id, Node: key.node}.Subject(), service.Name))
		}
		if len(named) > 0 && wouldEmpty(service, named, failsAtProxies) {
			emptied = append(emptied, service.Name.String())
		}
	}
	slices.Sort(plan.Instances)
	slices.Sort(nodes)
	switch {
	case len(nodes) > 1:
		return plan, fmt.Errorf("%s is on several nodes (%s): name one with --node", target.Subject(), firstFew(nodes))
	case len(nodes) == 1:
		plan.Target.Node = nodes[0]
	case !force:
		return plan, errUnknown(services, target)
	}
	if len(emptied) > 0 && !force {
		return plan, fmt.Errorf("without %s, no instance would serve %s, or one of its subsets or backends: "+
			"start another first, or pass --force to let those requests fail", plan.Target.Subject(), firstFew(emptied))
	}
	return plan, nil
}

// namedIn returns the instances of a service that some drains are about.
func namedIn(service *merged.Service, drains override.Drains) map[instanceKey]bool {
	named := map[instanceKey]bool{}
	if service.Name.Datacenter != "" {
		return named
	}
	for _, e := range service.Endpoints {
		if drains.Of(e.Node, e.ID) != nil {
			named[instanceKey{e.Node, e.ID}] = true
		}
	}
	for i := range service.Sidecars {
		s := &service.Sidecars[i]
		// A proxy whose instance is not registered is listed under its own ID.
		if drains.Of(s.Node, s.ProxyID, s.Allocation) != nil && !named[instanceKey{s.Node, s.ProxyID}] {
			named[instanceKey{s.Node, s.InstanceID}] = true
		}
	}
	return named
}

func wouldEmpty(service *merged.Service, named map[instanceKey]bool, failsAtProxies func(*merged.Service, merged.Endpoint) bool) bool {
	isNamed := func(e *merged.Endpoint) bool { return !e.Independent && named[instanceKey{e.Node, e.ID}] }
	losesLast := func(endpoints []merged.Endpoint) bool {
		needed := merged.Irreplaceable(endpoints, func(e *merged.Endpoint) bool { return e.Drain != nil || isNamed(e) })
		return slices.ContainsFunc(needed, func(i int) bool { return isNamed(&endpoints[i]) })
	}
	losesLastThatWorks := func(endpoints []merged.Endpoint) bool {
		return losesLast(endpoints) || losesLast(lists.Filter(endpoints, func(e merged.Endpoint) bool { return !failsAtProxies(service, e) }))
	}
	return losesLastThatWorks(service.Endpoints) ||
		slices.ContainsFunc(service.Backends, func(b merged.Backend) bool { return losesLastThatWorks(b.Endpoints) })
}

func errUnknown(services []*merged.Service, target override.Target) error {
	var ids, nodes []string
	for _, service := range services {
		for _, e := range service.Endpoints {
			ids, nodes = append(ids, e.ID), append(nodes, e.Node)
		}
	}
	cause, meant := target.Subject()+" is not registered", suggest.Closest(target.Instance, lists.SortedSet(ids))
	if target.Instance == "" {
		cause, meant = target.Subject()+" has no instance", suggest.Closest(target.Node, lists.SortedSet(nodes))
	}
	if meant != "" && meant != target.Instance {
		return fmt.Errorf("%s: did you mean %q?", cause, meant)
	}
	return fmt.Errorf("%s: muster endpoints lists those that there are, and --force drains it before it comes", cause)
}

func firstFew(names []string) string {
	const shown = 10
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
