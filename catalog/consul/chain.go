package consul

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

const (
	// consulConnectTimeout is what Consul fills in, and Muster's default too.
	consulConnectTimeout = 5 * time.Second
	// maxFailovers keeps a target within Envoy's limit on priorities.
	maxFailovers = 64
)

// chainMapping maps one compiled discovery chain, and adds its failovers to those of all chains.
type chainMapping struct {
	reporter
	entries    entries
	datacenter string
	failovers  map[mesh.Target][]mesh.Target
	wire       *api.CompiledDiscoveryChain
	splitters  wireSplitters
}

// chain maps a service's chain. A route that cannot be mapped fails its requests.
func (m chainMapping) chain(wire compiledChain) *mesh.Chain {
	if wire.fault != nil {
		m.problem("Consul cannot compile them: "+wire.fault.Error(),
			"correct the entries; until then those last read stay in use, and if there are none its callers fail")
	}
	if wire.direct == nil {
		// Without its rules, traffic could reach instances that they keep it from.
		return &mesh.Chain{Routes: []mesh.Route{{Rule: routing.Always(), To: nowhere}}}
	}
	chain := &mesh.Chain{VirtualIPs: wire.virtualIPs}
	m.wire = wire.direct
	chain.Direct = m.resolver(nodeOf(m.wire, m.wire.StartNode))
	m.wire, m.splitters = wire.routed, wire.splits
	if err := chain.Protocol.UnmarshalText([]byte(m.wire.Protocol)); err != nil || chain.Protocol == catalog.TCP {
		chain.Protocol = ""
	}
	routes := nodeOf(m.wire, m.wire.StartNode).Routes
	if len(routes) == 0 {
		routes = []*api.DiscoveryRoute{{NextNode: m.wire.StartNode}}
	}
	for i, wire := range routes {
		route, err := m.route(cmp.Or(wire, &api.DiscoveryRoute{}))
		if err != nil {
			m.problem(fmt.Sprintf("route %d: %v", i+1, err),
				"correct it; until then its requests fail with 503, or go on to the next route if the match is at fault")
			route.Steps, route.To = nil, nowhere
		}
		chain.Routes = append(chain.Routes, route)
	}
	return chain
}

// nowhere is a destination with no instances, so its requests fail.
var nowhere = []mesh.Split{{Weight: 1}}

func (m chainMapping) route(wire *api.DiscoveryRoute) (route mesh.Route, err error) {
	definition := cmp.Or(wire.Definition, &api.ServiceRoute{})
	match := cmp.Or(cmp.Or(definition.Match, &api.ServiceRouteMatch{}).HTTP, &api.ServiceRouteHTTPMatch{})
	rule := mapMatch(match)
	if err := rule.Validate(); err != nil {
		return route, err
	}
	next := nodeOf(m.wire, wire.NextNode)
	route.Rule, route.To = rule, m.splits(wire.NextNode)
	destination := *cmp.Or(definition.Destination, &api.ServiceRouteDestination{})
	// Consul applies a resolver's timeout only where there is no router or splitter. An unreadable one is none.
	if nodeOf(m.wire, m.wire.StartNode).Resolver != nil {
		destination.RequestTimeout, _ = time.ParseDuration(m.entries.of(api.ServiceResolver, route.To[0].Target.Service.Name).RequestTimeout)
	}
	route.Steps = slices.Concat(mapDestination(destination, match), m.headers(destination.RequestHeaders, destination.ResponseHeaders),
		mapHashes(next.LoadBalancer))
	for _, split := range route.To {
		err = cmp.Or(err, routing.ValidateSteps(split.Steps...))
	}
	return route, cmp.Or(err, routing.ValidateSteps(route.Steps...))
}

// splits maps a splitter or resolver node to weighted targets. Consul has already flattened splitters that lead to
// splitters.
func (m chainMapping) splits(id string) (splits []mesh.Split) {
	node := nodeOf(m.wire, id)
	if node.Type != api.DiscoveryGraphNodeTypeSplitter {
		return []mesh.Split{{Resolver: m.resolver(node), Weight: 1}}
	}
	for place, wire := range node.Splits {
		if wire == nil || wire.Weight < 0.005 {
			continue
		}
		// Consul's percentages go down to a hundredth.
		split := mesh.Split{Resolver: m.resolver(nodeOf(m.wire, wire.NextNode)), Weight: uint32(math.Round(float64(min(wire.Weight, 100)) * 100))}
		definition := m.splitters[id].Splits[place].Definition
		split.Steps = m.headers(definition.RequestHeaders, definition.ResponseHeaders)
		same := func(other mesh.Split) bool {
			return other.Target == split.Target && len(other.Steps)+len(split.Steps) == 0
		}
		if i := slices.IndexFunc(splits, same); i >= 0 {
			splits[i].Weight += split.Weight
		} else {
			splits = append(splits, split)
		}
	}
	if len(splits) == 0 {
		return nowhere
	}
	return splits
}

// resolver maps a resolver node, and records its failover targets.
func (m chainMapping) resolver(node *api.DiscoveryGraphNode) (resolver mesh.Resolver) {
	wire := cmp.Or(node.Resolver, &api.DiscoveryResolver{})
	target, ok := m.target(wire.Target)
	if !ok {
		return resolver
	}
	balancer := cmp.Or(node.LoadBalancer, &api.LoadBalancer{})
	balance, known := balances[balancer.Policy]
	m.ignored(!known, "load balancer "+balancer.Policy)
	resolver = mesh.Resolver{Target: target, Balance: balance, BalanceOptions: m.balanceOptions(balancer)}
	if wire.ConnectTimeout > 0 && wire.ConnectTimeout != consulConnectTimeout {
		resolver.ConnectTimeout = wire.ConnectTimeout
	}
	if wire.Failover == nil {
		return resolver
	}
	m.ignored(cmp.Or(wire.Failover.Policy.Mode, "sequential") != "sequential", "failover policy "+wire.Failover.Policy.Mode)
	m.ignored(len(wire.Failover.Targets) > maxFailovers, fmt.Sprintf("failover past the first %d targets", maxFailovers))
	var fallbacks []mesh.Target
	for _, id := range wire.Failover.Targets[:min(len(wire.Failover.Targets), maxFailovers)] {
		if fallback, ok := m.target(id); ok && fallback != target {
			fallbacks = append(fallbacks, fallback)
		}
	}
	if len(fallbacks) > 0 {
		m.failovers[target] = fallbacks
	}
	return resolver
}

// target maps one of the chain's targets. It reports a problem, and false, for one that Muster cannot reach.
func (m chainMapping) target(id string) (target mesh.Target, ok bool) {
	wire := cmp.Or(m.wire.Targets[id], &api.DiscoveryTarget{})
	name := serviceIn(wire.Service, wire.Datacenter, m.datacenter)
	// The client's type has no field for a peer or a partition, but the ID ends in them.
	place := strings.Split(strings.TrimPrefix(strings.TrimPrefix(id, wire.ServiceSubset+"."), wire.Service+"."), ".")
	var need string
	switch {
	case wire.Service == "":
		need = "a kind of target that is not known"
	case wire.Datacenter == "" || slices.Contains(place[1:max(1, len(place)-1)], "external"):
		need = "cluster peering"
	case !isDefaultScope(wire.Namespace) || len(place) == 3 && place[1] != "default":
		need = "a Consul Enterprise partition or namespace"
	case wire.External:
		need = "an external SNI"
	default:
		return mesh.Target{Service: name, Subset: wire.ServiceSubset}, true
	}
	m.problem(fmt.Sprintf("target %s needs %s, which is not supported", id, need),
		"lead its traffic elsewhere; until then the target has no instances")
	return target, false
}

// serviceIn returns the name of a service in a datacenter, which it leaves out if that is the local one.
func serviceIn(name, datacenter, local string) catalog.ServiceName {
	service := serviceName(name)
	if !strings.EqualFold(datacenter, local) {
		service.Datacenter = strings.ToLower(datacenter)
	}
	return service
}

var balances = map[string]routing.Balance{
	"": routing.RoundRobin, "round_robin": routing.RoundRobin, "least_request": routing.LeastRequest, "random": routing.Random,
	"ring_hash": routing.RingHash, "maglev": routing.Maglev,
}

// The ring sizes that Envoy has by default. The second is also the most that it accepts.
const (
	defaultMinRingSize = 1024
	maxRingSize        = 8 << 20
)

func (m chainMapping) balanceOptions(wire *api.LoadBalancer) (options mesh.BalanceOptions) {
	if choices := cmp.Or(wire.LeastRequestConfig, &api.LeastRequestConfig{}).ChoiceCount; choices > 1 {
		options.ChoiceCount = choices
	} else {
		m.ignored(choices == 1, "a ChoiceCount of 1")
	}
	if ring := wire.RingHashConfig; ring != nil {
		most := cmp.Or(ring.MaximumRingSize, maxRingSize)
		if least := cmp.Or(ring.MinimumRingSize, min(defaultMinRingSize, most)); least <= most && most <= maxRingSize {
			options.MinRingSize, options.MaxRingSize = least, most
		} else {
			m.ignored(true, fmt.Sprintf("a ring of %d to %d entries", least, most))
		}
	}
	return options
}
