package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// resolvedRoute is a route with its middlewares spelt out and its destinations found.
type resolvedRoute struct {
	owner *Exposure
	routing.Placement
	rule            routing.Rule
	byPriorityAlone bool
	transport       routing.Transport
	isTCP           bool
	tls             routing.TLSMode

	steps []routing.Step
	to    []translate.WeightedCluster
	// onward, if there is any, takes the place of to.
	chainRoutes []chainRoute
	// calls are the clusters that its filters call.
	calls []routetable.Call
}

func (p *planner) routesOf(e *Exposure) (routes []*resolvedRoute) {
	for _, route := range e.Routes {
		if e.isFromConfig() || asksFor(p.fleet, route.Placement) {
			r := &resolvedRoute{owner: e, Placement: route.Placement, rule: route.Rule, byPriorityAlone: route.ByPriorityAlone, transport: route.Transport}
			routes = append(routes, p.resolve(r, route.Steps, route.To))
			if route.InListedOrder {
				p.keepOrder(r)
			}
		}
	}
	for _, route := range e.TCPRoutes {
		if e.isFromConfig() || asksFor(p.fleet, route.Placement) {
			r := &resolvedRoute{owner: e, Placement: route.Placement, rule: route.Rule, isTCP: true, tls: route.TLS}
			routes = append(routes, p.resolve(r, route.Steps, route.To))
		}
	}
	routes = p.withinBudget(e, routes)
	p.refuseAroundMisplaced(e, routes)
	return routes
}

func (p *planner) resolve(r *resolvedRoute, steps []routing.Step, to []routing.Destination) *resolvedRoute {
	var err error
	if r.steps, err = routing.Flatten(steps, p.middlewaresOf(r.owner)); err == nil {
		err = cmp.Or(p.findDestinations(r, to), routing.CheckTogether(r.steps, r.isTCP), p.findCalls(r))
	}
	if err != nil {
		fix := "correct it"
		if errors.Is(err, routing.ErrUndefined) {
			fix = "define it, in tags or under the gateway's middlewares"
		}
		p.refuse(r, err, fix)
	} else if err := p.checkGuardPatches(r); err != nil {
		p.refuse(r, err, "correct or remove the patch")
	}
	return r
}

// keepOrder makes up for Envoy's own order of steps, and warns of the difference that is left.
func (p *planner) keepOrder(r *resolvedRoute) {
	var difference error
	r.steps, difference = routing.KeepOrder(r.steps)
	if difference != nil && !r.owner.departed {
		p.warn(r.owner,
			fmt.Sprintf("%q: %v", r.Tags, difference),
			"list the middlewares in the order of address lists, redirectregex, CORS, basic auth and forward auth, and strip one prefix only")
	}
}

func (p *planner) refuse(r *resolvedRoute, cause error, fix string) {
	p.routeError(r, cause, fix+"; until then the route refuses all traffic")
	r.refuse(cause)
}

func (r *resolvedRoute) refuse(cause error) {
	r.steps, r.to, r.chainRoutes, r.calls = []routing.Step{routing.Refuse{Reason: cause.Error()}}, nil, nil, nil
}

func (p *planner) findDestinations(r *resolvedRoute, to []routing.Destination) error {
	if len(to) == 0 && !r.owner.isFromConfig() {
		to = []routing.Destination{{}}
	}
	for _, destination := range to {
		if len(to) > 1 && destination.Weight == 0 {
			continue
		}
		cluster, steps, err := p.clusterFor(r, destination)
		if err != nil {
			return err
		}
		if len(r.to) == 0 && !r.isTCP {
			if steps, err = routing.Flatten(steps, p.middlewaresOf(r.owner)); err != nil {
				return err
			}
			r.steps = slices.Concat(r.steps, steps)
		}
		r.to = append(r.to, translate.WeightedCluster{Cluster: cluster, Weight: destination.Weight})
	}
	for i := range r.to {
		r.to[i].Cluster = r.adapt(r.to[i].Cluster)
	}
	if len(to) == 1 && !r.isTCP {
		p.followChain(r, to[0])
	}
	return nil
}

// clusterFor returns a destination's cluster, and the steps that come with a backend.
func (p *planner) clusterFor(r *resolvedRoute, to routing.Destination) (cluster translate.Cluster, steps []routing.Step, err error) {
	var peers []mesh.Identity
	if to.Backend != (routing.Name{}) {
		backend, defined := p.backend(r.owner, to.Backend)
		if !defined {
			predicate := fmt.Sprintf("leads to backend %q, which no service defines", to.Backend.Name)
			p.reportRoute(r, "it "+predicate, catalog.Problem{
				Kind: catalog.ProblemUndefinedName, Cause: fmt.Sprintf("%q %s", r.Tags, predicate), Fix: "correct the name; until then the route has no instances",
			})
		}
		cluster, steps = translate.Cluster{Target: p.backendTarget(r.owner, to.Backend), Upstream: backend.Upstream, ToSidecars: backend.Meshed}, backend.Steps
		for _, part := range p.backends[scopedName{r.owner.Service.Namespace, to.Backend}] {
			if backend.Meshed {
				peers = translate.JoinPeers(peers, p.Shape(part.owner.Service).Identities)
			}
		}
	} else {
		service := cmp.Or(to.Service, r.owner.Service)
		if service.Namespace = cmp.Or(service.Namespace, r.owner.Service.Namespace); !p.mayRouteTo(r.owner, service) {
			return cluster, nil, fmt.Errorf("it leads to service %s, which lacks the tag muster.routed_by=%s", service, r.owner.Service.Name)
		}
		if chain := p.chainOf(r, to); chain != nil {
			return p.chainCluster(to, chain, chain.Direct), nil, nil
		}
		cluster = translate.ServiceCluster(translate.Target{Service: service, Canary: r.Canary && service == r.owner.Service}, p.Shape(service))
		peers = p.Shape(service).Identities
		own := cluster.Upstream
		cluster.Upstream = to.Upstream
		cluster.Protocol, cluster.Check = cmp.Or(cluster.Protocol, own.Protocol), cmp.Or(cluster.Check, own.Check)
		cluster.Target.Variant = translate.VariantOf(to.Upstream)
	}
	if cluster.ToSidecars && !p.authorities.Plaintext {
		cluster.Mesh, cluster.TLS = p.mutualTLS(peers), routing.UpstreamTLS{}
	}
	if cluster.Verifies() && !p.fleet.HasUpstreamCA {
		return cluster, nil, errors.New("its instances speak TLS, and the gateway has no upstream_ca_file to verify them with")
	}
	cluster.Name, cluster.Gateway, cluster.Target.WithHostnames = cluster.Target.Name(), true, cluster.HostIsAddress || to.Backend != routing.Name{}
	return cluster, steps, nil
}

func (p *planner) backendTarget(owner *Exposure, name routing.Name) translate.Target {
	return translate.Target{Service: catalog.ServiceName{Namespace: owner.Service.Namespace}, Fleet: p.fleet.Name, Backend: name}
}

// adapt gives a cluster the settings that come from the route, under a name of their own.
func (r *resolvedRoute) adapt(cluster translate.Cluster) translate.Cluster {
	original := cluster.Upstream
	for _, step := range r.steps {
		switch s := step.(type) {
		case routing.LimitConcurrency:
			limit := &cluster.Limits.Requests
			if r.isTCP {
				limit = &cluster.Limits.Connections
			}
			*limit = min(cmp.Or(*limit, s.Max), s.Max)
		case routing.RewriteHost:
			cluster.TLS = tlsTo(cluster, withoutAnyPort(s.Host))
		}
	}
	if r.isTCP {
		cluster.TLS = tlsTo(cluster, cmp.Or(cluster.Target.Service.Name, cluster.Target.Backend.Name))
	}
	if cluster.Upstream != original {
		cluster.Target.Variant = translate.VariantOf(cluster.Upstream)
	}
	cluster.TCP, cluster.Target.TCP = r.isTCP, r.isTCP
	cluster.Name = cluster.Target.Name()
	return cluster
}

func withoutAnyPort(authority string) string {
	if host, _, err := net.SplitHostPort(authority); err == nil {
		return host
	}
	return authority
}

// findCalls finds the clusters that a route's filters call.
func (p *planner) findCalls(r *resolvedRoute) error {
	for _, step := range r.steps {
		kind := routing.KindOf(step)
		if kind.Calls == nil {
			continue
		}
		call := kind.Calls(step)
		cluster, _, err := p.clusterFor(r, call.To)
		if err != nil {
			return err
		}
		asCalled := resolvedRoute{steps: []routing.Step{routing.RewriteHost{Host: call.Host}}}
		r.calls = append(r.calls, routetable.Call{Kind: kind.Name, Cluster: asCalled.adapt(cluster)})
	}
	return nil
}

// tlsTo fills in the server name, where there is TLS and nothing else names one.
func tlsTo(c translate.Cluster, name string) routing.UpstreamTLS {
	if c.TLS.Enabled {
		c.TLS.ServerName = cmp.Or(c.TLS.ServerName, name)
	}
	return c.TLS
}

// mutualTLS has a gateway present a leaf of its peers' own authority, the only one that a proxy of
// another control plane trusts.
func (p *planner) mutualTLS(peers []mesh.Identity) translate.MutualTLS {
	if len(peers) == 0 {
		return p.authorities.MutualTLS("", nil)
	}
	ref := translate.FleetLeaf(p.fleet, peers[0].Authority)
	p.leaves[ref.Secret] = ref
	return p.authorities.MutualTLS(ref.Secret, peers)
}
