package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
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
	precedence      int
	inListedOrder   bool
	transport       routing.Transport
	// isTCP is also true of a UDP route.
	isTCP, isUDP bool
	tls          routing.TLSMode

	steps []routing.Step
	to    []translate.WeightedCluster
	// chainRoutes, if there are any, take the place of to: the destination has a Consul discovery chain.
	chainRoutes []chainRoute
	// calls are the clusters that its filters call.
	calls []routetable.Call
}

// fullName returns what Envoy's logs and the operator's patches call the route.
func (r *resolvedRoute) fullName() string { return r.owner.routeName(r.Name) }

// protocol returns http, tcp or udp.
func (r *resolvedRoute) protocol() string {
	switch {
	case r.isUDP:
		return string(fleet.UDP)
	case r.isTCP:
		return string(fleet.TCP)
	}
	return string(fleet.HTTP)
}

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

const orderFix = "list the middlewares in the order of address lists, redirectregex, CORS and auth"

// resolve completes a route. One that cannot be completed refuses its traffic.
func (p *planner) resolve(r *resolvedRoute, to []routing.Destination) {
	var err error
	r.steps, err = routing.Flatten(r.steps, p.middlewaresOf(r.owner))
	if err == nil {
		err = cmp.Or(p.findDestinations(r, to), routing.CheckTogether(r.steps, r.isTCP), p.findCalls(r), r.checkUDP())
	}
	if err == nil {
		r.steps, err = p.fleet.AuthFiles.Fill(r.steps)
	}
	fix := "correct it"
	switch {
	case errors.Is(err, routing.ErrUnlistedFile):
		fix = "list the file under the gateway's users_files, and see that it is on the server's host"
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
			p.warn(r.owner, fmt.Sprintf("%q: %v", r.Tags, difference), orderFix)
		}
	} else {
		r.steps = routing.CountAfterAuth(r.steps)
	}
}

// checkUDP fails for a UDP route that leads where Envoy can send no datagrams.
func (r *resolvedRoute) checkUDP() error {
	switch {
	case !r.isUDP || len(r.to) == 0:
		return nil
	case len(r.to) > 1 || len(r.calls) > 0:
		return errors.New("it divides UDP among several services, and Envoy can only divide it among the instances of one")
	case r.to[0].Cluster.ToSidecars:
		return errors.New("its instances are reached through their sidecars, which carry no UDP")
	}
	return routing.Ensure(!r.to[0].Cluster.TLS.Enabled && r.to[0].Cluster.ProxyProtocol == 0, "UDP has neither TLS nor the PROXY protocol")
}

// isRefused reports whether the route forwards nothing and has nothing to answer but a refusal.
func (r *resolvedRoute) isRefused() bool {
	return r.owner.departed || len(r.steps) == 1 && len(routing.StepsOf[routing.Refuse](r.steps)) == 1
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

// serviceOf returns the service that a destination means: by default the route's own, or one in its namespace.
func (r *resolvedRoute) serviceOf(to routing.Destination) catalog.ServiceName {
	service := cmp.Or(to.Service, r.owner.Service)
	service.Namespace = cmp.Or(service.Namespace, r.owner.Service.Namespace)
	return service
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
		case routing.Timeout:
			if !slices.ContainsFunc(routing.StepsOf[routing.Retry](r.steps), retriesTimeouts) {
				cluster.HeaderTimeout = cmp.Or(s.Headers, cluster.HeaderTimeout)
			}
		}
	}
	if r.isTCP {
		serverName = cmp.Or(serverName, cluster.Target.Service.Name, cluster.Target.Backend.Name)
	}
	// The operator's servers are verified by their own names, whatever is asked of them.
	if cluster.TLS.Enabled && cluster.Servers == "" {
		cluster.TLS.ServerName = serverName
	}
	if cluster.Upstream != original {
		cluster.Target.Variant = translate.VariantOf(cluster.Upstream)
	}
	cluster.TCP, cluster.Target.TCP, cluster.Target.UDP = r.isTCP, r.isTCP, r.isUDP
	cluster.Name = cluster.Target.Name()
	return cluster
}

// retriesTimeouts reports whether a step asks for another attempt after one that has timed out.
func retriesTimeouts(retry routing.Retry) bool {
	return slices.Contains(retry.Statuses, http.StatusGatewayTimeout) || len(retry.On) > 0
}

func withoutAnyPort(authority string) string {
	if host, _, err := net.SplitHostPort(authority); err == nil {
		return host
	}
	return authority
}

// mutualTLS returns how the gateway dials some peers in the mesh. It presents a leaf of their own authority, the only one that a
// proxy of another control plane trusts.
func (p *planner) mutualTLS(peers []mesh.Identity) translate.MutualTLS {
	if len(peers) == 0 {
		return p.authorities.MutualTLS("", nil)
	}
	ref := translate.FleetLeaf(p.fleet, peers[0].Authority)
	if p.fleet.Registered != "" {
		ref = registeredLeaf(p.fleet.Name)
	}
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
