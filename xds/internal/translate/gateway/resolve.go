package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// resolvedRoute is an HTTP or TCP route. [planner.resolve] replaces its middlewares with their steps, and finds its clusters.
type resolvedRoute struct {
	owner *Exposure
	routing.Placement
	rule            routing.Rule
	byPriorityAlone bool
	inListedOrder   bool
	transport       routing.Transport
	isTCP           bool
	tls             routing.TLSMode

	steps []routing.Step
	to    []translate.WeightedCluster
	// chainRoutes, if there are any, take the place of to: the destination has a Consul discovery chain.
	chainRoutes []chainRoute
	// calls are the clusters that its filters call.
	calls []routetable.Call
}

// fullName returns what Envoy's logs and the operator's patches call the route.
func (r *resolvedRoute) fullName() string { return r.owner.routeName(r.Name) }

// routesOf returns those of an exposure's routes that are for the fleet, resolved and within their budget.
func (p *planner) routesOf(e *Exposure) []*resolvedRoute {
	var routes, misplaced []*resolvedRoute
	for r, to := range e.routes {
		if p.isMisplaced(r) {
			misplaced = append(misplaced, new(*r))
		}
		if e.isFromConfig() || asksFor(p.fleet, r.Placement) {
			p.resolve(r, to)
			routes = append(routes, r)
		}
	}
	routes = p.withinBudget(e, routes)
	for _, absent := range misplaced {
		p.refuseAroundMisplaced(absent, routes)
	}
	return routes
}

// resolve completes a route. One that cannot be completed refuses its traffic.
func (p *planner) resolve(r *resolvedRoute, to []routing.Destination) {
	var err error
	r.steps, err = routing.Flatten(r.steps, p.middlewaresOf(r.owner))
	if err == nil {
		err = cmp.Or(p.findDestinations(r, to), routing.CheckTogether(r.steps, r.isTCP), p.findCalls(r))
	}
	fix := "correct it"
	switch {
	case errors.Is(err, routing.ErrUndefined):
		fix = "define it, in tags or under the gateway's middlewares"
	case err == nil:
		err, fix = p.checkGuardPatches(r), "correct or remove the patch"
	}
	if err != nil {
		p.refuse(r, err, fix)
	}
	if r.inListedOrder {
		// Its dialect runs the steps as they are listed, where Envoy has a fixed order of filters.
		var difference error
		r.steps, difference = routing.KeepOrder(r.steps)
		if difference != nil && !r.owner.departed {
			p.warn(r.owner, fmt.Sprintf("%q: %v", r.Tags, difference),
				"list the middlewares in the order of address lists, redirectregex, CORS, basic auth and forward auth")
		}
	}
}

// refuse makes a route refuse all traffic, and reports why.
func (p *planner) refuse(r *resolvedRoute, cause error, fix string) {
	p.routeError(r, cause, fix+"; until then the route refuses all traffic")
	r.refuse(cause)
}

// refuse replaces all that the route does with a refusal.
func (r *resolvedRoute) refuse(cause error) {
	r.steps, r.to, r.chainRoutes, r.calls = []routing.Step{routing.Refuse{Reason: cause.Error()}}, nil, nil, nil
}

// findDestinations gives a route its clusters. A service's route with no destination leads to that service.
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
			steps, err = routing.Flatten(steps, p.middlewaresOf(r.owner))
			if err != nil {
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
		r.chainRoutes = p.chainRoutes(r, to[0])
	}
	return nil
}

// clusterFor returns a destination's cluster, and the steps that come with a backend.
func (p *planner) clusterFor(r *resolvedRoute, to routing.Destination) (cluster translate.Cluster, steps []routing.Step, err error) {
	var peers []mesh.Identity
	if to.Backend != (routing.Name{}) {
		parts := p.backends[scopedName{r.owner.Service.Namespace, to.Backend}]
		// The instances are pooled, so the access rules of any of their services must hold for all.
		backend, defined := oldestOf(p, parts, "backend "+to.Backend.Name, func(b merged.Backend) bool { return guards(b.Steps) })
		if !defined {
			predicate := fmt.Sprintf("leads to backend %q, which no service defines", to.Backend.Name)
			p.reportRoute(r, "it "+predicate, catalog.Problem{
				Kind: catalog.ProblemUndefinedName, Cause: fmt.Sprintf("%q %s", r.Tags, predicate),
				Fix: "correct the name; until then the route has no instances",
			})
		}
		cluster = translate.Cluster{Target: p.backendTarget(r.owner, to.Backend), Upstream: backend.Upstream, ToSidecars: backend.Meshed}
		steps = backend.Steps
		for _, part := range parts {
			if backend.Meshed {
				peers = translate.JoinPeers(peers, p.Shape(part.owner.Service).Identities)
			}
		}
	} else {
		service := r.serviceOf(to)
		if !p.mayRouteTo(r.owner, service) {
			return cluster, nil, fmt.Errorf("it leads to service %s, which lacks the tag muster.routed_by=%s", service, r.owner.Service.Name)
		}
		if chain := p.chainOf(r, to); chain != nil {
			return p.chainCluster(r, to, chain, chain.Direct), nil, nil
		}
		shape := p.Shape(service)
		cluster = translate.ServiceCluster(translate.Target{Service: service, Canary: r.Canary && service == r.owner.Service}, shape)
		peers = shape.Identities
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
	cluster.Target.WithHostnames = cluster.HostIsAddress || cluster.Target.IsBackend()
	cluster.Name, cluster.Gateway = cluster.Target.Name(), true
	return cluster, steps, nil
}

// serviceOf returns the service that a destination means: by default the route's own, or one in its namespace.
func (r *resolvedRoute) serviceOf(to routing.Destination) catalog.ServiceName {
	service := cmp.Or(to.Service, r.owner.Service)
	service.Namespace = cmp.Or(service.Namespace, r.owner.Service.Namespace)
	return service
}

func (p *planner) backendTarget(owner *Exposure, name routing.Name) translate.Target {
	return translate.Target{Service: catalog.ServiceName{Namespace: owner.Service.Namespace}, Fleet: p.fleet.Name, Backend: name}
}

// adapt returns a cluster with the settings that come from the route, under a name of their own.
func (r *resolvedRoute) adapt(cluster translate.Cluster) translate.Cluster {
	original, serverName := cluster.Upstream, cluster.TLS.ServerName
	for _, step := range r.steps {
		switch s := step.(type) {
		case routing.LimitConcurrency:
			limit := &cluster.Limits.Requests
			if r.isTCP {
				limit = &cluster.Limits.Connections
			}
			*limit = min(cmp.Or(*limit, s.Max), s.Max)
		case routing.RewriteHost:
			serverName = cmp.Or(serverName, withoutAnyPort(s.Host))
		}
	}
	if r.isTCP {
		serverName = cmp.Or(serverName, cluster.Target.Service.Name, cluster.Target.Backend.Name)
	}
	if cluster.TLS.Enabled {
		cluster.TLS.ServerName = serverName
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

// mutualTLS returns how the gateway dials some peers in the mesh. It presents a leaf of their own authority, the only one that a
// proxy of another control plane trusts.
func (p *planner) mutualTLS(peers []mesh.Identity) translate.MutualTLS {
	if len(peers) == 0 {
		return p.authorities.MutualTLS("", nil)
	}
	ref := translate.FleetLeaf(p.fleet, peers[0].Authority)
	p.leaves[ref.Secret] = ref
	return p.authorities.MutualTLS(ref.Secret, peers)
}

// tests reports whether any condition of the route is of some sort.
func (r *resolvedRoute) tests(such func(routing.Condition) bool) bool {
	return slices.ContainsFunc(r.rule, func(match routing.Match) bool { return slices.ContainsFunc(match, such) })
}

// clusters lists all that a route leads to, and that its filters call.
func (r *resolvedRoute) clusters() (clusters []translate.Cluster) {
	split := r.to
	for _, next := range r.chainRoutes {
		split = slices.Concat(split, next.to)
	}
	for _, weighted := range split {
		clusters = append(clusters, weighted.Cluster.WithUpgrades()...)
	}
	for _, call := range r.calls {
		clusters = append(clusters, call.Cluster)
	}
	return clusters
}
