package translate

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/merged"
)

// anyHost stands for the routes that name no host.
const anyHost = "*"

// Fleet is a group of gateways that share one configuration. It has at least one listener.
type Fleet struct {
	Name       string
	Default    bool
	Namespaces []string
	Listeners  []FleetListener
}

// FleetListener is a port on which a fleet speaks HTTP.
type FleetListener struct {
	Name    string
	Address netip.AddrPort
}

// Exposure is what one service asks of gateways. Instances coming and going do not change it.
type Exposure struct {
	Service   catalog.ServiceName
	Source    string
	Shape     Shape
	Routes    []merged.Route
	TCPRoutes []merged.TCPRoute
}

// ExposureOf returns nil for a service that asks for nothing, or is nil itself.
func ExposureOf(service *merged.Service) *Exposure {
	if service == nil || len(service.Routes)+len(service.TCPRoutes) == 0 {
		return nil
	}
	return &Exposure{Service: service.Name, Source: service.Source, Shape: ShapeOf(service), Routes: service.Routes, TCPRoutes: service.TCPRoutes}
}

func (e *Exposure) problem(cause, fix string) catalog.Problem {
	return catalog.Problem{Subject: merged.Subject(e.Service), Source: e.Source, Cause: cause, Fix: fix}
}

// pool is the instances that a route leads to.
type pool struct {
	*Exposure
	canary bool
}

func (p pool) cluster() Cluster {
	cluster := serviceCluster(Target{Service: p.Service, Canary: p.canary}, p.Shape)
	cluster.Edge, cluster.TCP = true, len(p.TCPRoutes) > 0
	return cluster
}

func (f Fleet) isAskedFor(gateways []string) bool {
	return slices.Contains(gateways, f.Name) || len(gateways) == 0 && f.Default
}

func (f Fleet) takes(e *Exposure, gateways []string) bool {
	return f.isAskedFor(gateways) && slices.Contains(f.Namespaces, e.Service.Namespace)
}

// claim is a service's wish for one host and path, or for one port.
type claim struct {
	pool
	tags        string
	stripPrefix bool
}

type gatewayPlanner struct {
	fleet     Fleet
	seniority func(catalog.ServiceName) merged.Seniority
	plan      Plan
	clusters  map[pool]Cluster
	problems  []catalog.Problem
}

// Gateway plans a fleet, from exposures that are sorted by service. It asks for seniority only
// where two services clash.
func Gateway(fleet Fleet, exposures []*Exposure, seniority func(catalog.ServiceName) merged.Seniority) (Plan, []catalog.Problem) {
	p := &gatewayPlanner{fleet: fleet, seniority: seniority, clusters: map[pool]Cluster{}}
	for _, listener := range fleet.Listeners {
		p.addHTTPListener(listener, exposures)
	}
	p.addTCPListeners(exposures)
	for _, exposure := range exposures {
		for _, canary := range []bool{false, true} {
			if cluster, used := p.clusters[pool{exposure, canary}]; used {
				p.plan.Clusters = append(p.plan.Clusters, cluster)
			}
		}
	}
	return p.plan, p.problems
}

func (p *gatewayPlanner) addHTTPListener(listener FleetListener, exposures []*Exposure) {
	type place struct{ host, path string }
	claims := map[place][]claim{}
	for _, exposure := range exposures {
		for _, route := range exposure.Routes {
			if !p.fleet.takes(exposure, route.Gateways) || len(route.Listeners) > 0 && !slices.Contains(route.Listeners, listener.Name) {
				continue
			}
			hosts := route.Hosts
			if len(hosts) == 0 {
				hosts = []string{anyHost}
			}
			for _, host := range hosts {
				at := place{host, route.Path}
				claims[at] = append(claims[at], claim{pool{exposure, route.Canary}, route.Tags, route.StripPrefix})
			}
		}
	}

	table := Table{Name: listener.Name}
	for _, at := range slices.SortedFunc(maps.Keys(claims), func(a, b place) int {
		return cmp.Or(cmp.Compare(a.host, b.host), len(b.path)-len(a.path), cmp.Compare(a.path, b.path))
	}) {
		winner := p.settle(claims[at], at.host+at.path)
		cluster := p.use(winner.pool)
		table.Rules = append(table.Rules, Rule{Host: at.host, Path: at.path, StripPrefix: winner.stripPrefix, Cluster: cluster.Name, Mesh: cluster.Target.Mesh})
	}
	p.plan.Listeners = append(p.plan.Listeners, Listener{Name: listener.Name, Role: Edge, Bind: listener.Address})
	p.plan.Tables = append(p.plan.Tables, table)
}

func (p *gatewayPlanner) addTCPListeners(exposures []*Exposure) {
	claims := map[uint16][]claim{}
	for _, exposure := range exposures {
		for _, route := range exposure.TCPRoutes {
			if !p.fleet.takes(exposure, route.Gateways) {
				continue
			}
			if i := slices.IndexFunc(p.fleet.Listeners, func(l FleetListener) bool { return l.Address.Port() == route.Port }); i >= 0 {
				p.problems = append(p.problems, exposure.problem(
					fmt.Sprintf("%q asks for the port of listener %s on gateway %s", route.Tags, p.fleet.Listeners[i].Name, p.fleet.Name),
					"choose another port; until then it is not served"))
				continue
			}
			claims[route.Port] = append(claims[route.Port], claim{pool: pool{exposure, route.Canary}, tags: route.Tags})
		}
	}
	for _, port := range slices.Sorted(maps.Keys(claims)) {
		number := strconv.Itoa(int(port))
		p.plan.Listeners = append(p.plan.Listeners, Listener{
			Name:       "tcp:" + number,
			Role:       Edge,
			Bind:       netip.AddrPortFrom(p.fleet.Listeners[0].Address.Addr(), port),
			TCPCluster: p.use(p.settle(claims[port], "TCP port "+number).pool).Name,
		})
	}
}

// settle gives a place to the oldest of its claims, so that a newcomer cannot take a route away.
func (p *gatewayPlanner) settle(claims []claim, place string) claim {
	slices.SortStableFunc(claims, func(a, b claim) int { return p.seniority(a.Service).Compare(p.seniority(b.Service)) })
	winner := claims[0]
	for _, loser := range claims[1:] {
		if loser.Exposure != winner.Exposure || loser.stripPrefix != winner.stripPrefix {
			p.problems = append(p.problems, loser.problem(
				fmt.Sprintf("%q conflicts with %q of service %s: both mean %s on gateway %s", loser.tags, winner.tags, winner.Service, place, p.fleet.Name),
				fmt.Sprintf("change one of them (hosts ignore case); until then service %s gets the traffic", winner.Service)))
		}
	}
	return winner
}

func (p *gatewayPlanner) use(destination pool) Cluster {
	cluster, known := p.clusters[destination]
	if !known {
		cluster = destination.cluster()
		p.clusters[destination] = cluster
	}
	return cluster
}
