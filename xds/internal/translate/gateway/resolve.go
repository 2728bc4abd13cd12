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

func (p *planner) claimsOf(e *Exposure) (claims []*resolvedRoute) {
	for _, route := range e.Routes {
		if e.isOperators() || asksFor(p.fleet, route.Placement) {
			c := &resolvedRoute{owner: e, Placement: route.Placement, rule: route.Rule, byPriorityAlone: route.ByPriorityAlone, transport: route.Transport}
			claims = append(claims, p.resolve(c, route.Steps, route.To))
			if route.InListedOrder {
				p.keepOrder(c)
			}
		}
	}
	for _, route := range e.TCPRoutes {
		if e.isOperators() || asksFor(p.fleet, route.Placement) {
			c := &resolvedRoute{owner: e, Placement: route.Placement, rule: route.Rule, isTCP: true, tls: route.TLS}
			claims = append(claims, p.resolve(c, route.Steps, route.To))
		}
	}
	claims = p.withinBudget(e, claims)
	p.closeBypasses(e, claims)
	return claims
}

func (p *planner) resolve(c *resolvedRoute, steps []routing.Step, to []routing.Destination) *resolvedRoute {
	var err error
	if c.steps, err = routing.Flatten(steps, p.middlewaresOf(c.owner)); err == nil {
		err = cmp.Or(p.findDestinations(c, to), routing.CheckTogether(c.steps, c.isTCP), p.findCalls(c))
	}
	if err != nil {
		fix := "correct it"
		if errors.Is(err, routing.ErrUndefined) {
			fix = "define it, in tags or under the gateway's middlewares"
		}
		p.refuse(c, err, fix)
	} else if err := p.checkGuardPatches(c); err != nil {
		p.refuse(c, err, "correct or remove the patch")
	}
	return c
}

// keepOrder makes up for Envoy's own order of steps, and warns of the difference that is left.
func (p *planner) keepOrder(c *resolvedRoute) {
	var difference error
	c.steps, difference = routing.KeepOrder(c.steps)
	if difference != nil && !c.owner.departed {
		p.warn(c.owner,
			fmt.Sprintf("%q: %v", c.Tags, difference),
			"list the middlewares in the order of address lists, redirectregex, CORS, basic auth and forward auth, and strip one prefix only")
	}
}

func (p *planner) refuse(c *resolvedRoute, cause error, fix string) {
	p.routeError(c, cause, fix+"; until then the route refuses all traffic")
	c.refuse(cause)
}

func (c *resolvedRoute) refuse(cause error) {
	c.steps, c.to, c.chainRoutes, c.calls = []routing.Step{routing.Refuse{Reason: cause.Error()}}, nil, nil, nil
}

func (p *planner) findDestinations(c *resolvedRoute, to []routing.Destination) error {
	if len(to) == 0 && !c.owner.isOperators() {
		to = []routing.Destination{{}}
	}
	for _, destination := range to {
		if len(to) > 1 && destination.Weight == 0 {
			continue
		}
		cluster, steps, err := p.clusterFor(c, destination)
		if err != nil {
			return err
		}
		if len(c.to) == 0 && !c.isTCP {
			if steps, err = routing.Flatten(steps, p.middlewaresOf(c.owner)); err != nil {
				return err
			}
			c.steps = slices.Concat(c.steps, steps)
		}
		c.to = append(c.to, translate.WeightedCluster{Cluster: cluster, Weight: destination.Weight})
	}
	for i := range c.to {
		c.to[i].Cluster = c.adapt(c.to[i].Cluster)
	}
	if len(to) == 1 && !c.isTCP {
		p.followChain(c, to[0])
	}
	return nil
}

// clusterFor returns a destination's cluster, and the steps that come with a backend.
func (p *planner) clusterFor(c *resolvedRoute, to routing.Destination) (cluster translate.Cluster, steps []routing.Step, err error) {
	var peers []mesh.Identity
	if to.Backend != (routing.Name{}) {
		backend, defined := p.backend(c.owner, to.Backend)
		if !defined {
			predicate := fmt.Sprintf("leads to backend %q, which no service defines", to.Backend.Name)
			p.reportRoute(c, "it "+predicate, catalog.Problem{
				Kind: catalog.ProblemUndefinedName, Cause: fmt.Sprintf("%q %s", c.Tags, predicate), Fix: "correct the name; until then the route has no instances",
			})
		}
		cluster, steps = translate.Cluster{Target: p.backendTarget(c.owner, to.Backend), Upstream: backend.Upstream, RetriesMarked: backend.Meshed}, backend.Steps
		for _, part := range p.backends[scopedName{c.owner.Service.Namespace, to.Backend}] {
			if backend.Meshed {
				peers = translate.JoinPeers(peers, p.Shape(part.by.Service).Identities)
			}
		}
	} else {
		service := cmp.Or(to.Service, c.owner.Service)
		if service.Namespace = cmp.Or(service.Namespace, c.owner.Service.Namespace); !p.mayRouteTo(c.owner, service) {
			return cluster, nil, fmt.Errorf("it leads to service %s, which lacks the tag muster.routed_by=%s", service, c.owner.Service.Name)
		}
		if chain := p.chainOf(c, to); chain != nil {
			return p.chainCluster(to, chain, chain.Direct), nil, nil
		}
		cluster = translate.ServiceCluster(translate.Target{Service: service, Canary: c.Canary && service == c.owner.Service}, p.Shape(service))
		peers = p.Shape(service).Identities
		own := cluster.Upstream
		cluster.Upstream = to.Upstream
		cluster.Protocol, cluster.Check = cmp.Or(cluster.Protocol, own.Protocol), cmp.Or(cluster.Check, own.Check)
		cluster.Target.Variant = translate.VariantOf(to.Upstream)
	}
	if cluster.RetriesMarked && !p.authorities.Plaintext {
		cluster.Mesh, cluster.TLS = p.enterMesh(peers), routing.UpstreamTLS{}
	}
	if cluster.Verifies() && p.fleet.UpstreamCA.Content == "" {
		return cluster, nil, errors.New("its instances speak TLS, and the gateway has no upstream_ca_file to verify them with")
	}
	cluster.Name, cluster.Gateway, cluster.Target.Labelled = cluster.Target.Name(), true, cluster.HostIsAddress || to.Backend != routing.Name{}
	return cluster, steps, nil
}

func (p *planner) backendTarget(by *Exposure, name routing.Name) translate.Target {
	return translate.Target{Service: catalog.ServiceName{Namespace: by.Service.Namespace}, Fleet: p.fleet.Name, Backend: name}
}

// adapt gives a cluster the settings that come from the route, under a name of their own.
func (c *resolvedRoute) adapt(cluster translate.Cluster) translate.Cluster {
	original := cluster.Upstream
	for _, step := range c.steps {
		switch s := step.(type) {
		case routing.LimitConcurrency:
			limit := &cluster.Limits.Requests
			if c.isTCP {
				limit = &cluster.Limits.Connections
			}
			*limit = min(cmp.Or(*limit, s.Max), s.Max)
		case routing.RewriteHost:
			cluster.TLS = tlsTo(cluster, withoutAnyPort(s.Host))
		}
	}
	if c.isTCP {
		cluster.TLS = tlsTo(cluster, cmp.Or(cluster.Target.Service.Name, cluster.Target.Backend.Name))
	}
	if cluster.Upstream != original {
		cluster.Target.Variant = translate.VariantOf(cluster.Upstream)
	}
	cluster.TCP, cluster.Target.TCP = c.isTCP, c.isTCP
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
func (p *planner) findCalls(c *resolvedRoute) error {
	for _, step := range c.steps {
		kind := routing.KindOf(step)
		if kind.Calls == nil {
			continue
		}
		call := kind.Calls(step)
		cluster, _, err := p.clusterFor(c, call.To)
		if err != nil {
			return err
		}
		asCalled := resolvedRoute{steps: []routing.Step{routing.RewriteHost{Host: call.Host}}}
		c.calls = append(c.calls, routetable.Call{Kind: kind.Name, Cluster: asCalled.adapt(cluster)})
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

// enterMesh has a gateway present a leaf of its peers' own authority, the only one that a proxy of
// another control plane trusts.
func (p *planner) enterMesh(peers []mesh.Identity) translate.MutualTLS {
	if len(peers) == 0 {
		return p.authorities.Secure("", nil)
	}
	holding := translate.FleetLeaf(p.fleet, peers[0].Authority)
	p.leaves[holding.Secret] = holding
	return p.authorities.Secure(holding.Secret, peers)
}
