package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// findDestinations gives a route its clusters. A service's route with no destination leads to that service.
func (p *planner) findDestinations(r *resolvedRoute, to []routing.Destination) error {
	if r.owner.registration != nil {
		p.findServices(r)
		return nil
	}
	if len(to) == 0 && !r.owner.isFromConfig() {
		to = []routing.Destination{{}}
	}
	var shares []share
	var stepsOf [][]routing.Step
	for _, destination := range to {
		if len(to) > 1 && destination.Weight == 0 {
			continue
		}
		cluster, steps, err := p.clusterFor(r, destination)
		if err != nil {
			return err
		}
		if !destination.Fallback || len(shares) == 0 {
			shares, r.to = append(shares, share{}), append(r.to, translate.WeightedCluster{Weight: destination.Weight})
		}
		last := &shares[len(shares)-1]
		if destination.TakesRetries {
			last.retriesFrom = cmp.Or(last.retriesFrom, len(last.clusters))
		}
		last.clusters, stepsOf = append(last.clusters, cluster), append(stepsOf, steps)
	}
	if err := p.addBackendSteps(r, stepsOf); err != nil {
		return err
	}
	for i, share := range shares {
		r.to[i].Cluster = r.clusterOf(share)
	}
	if len(to) == 1 && !r.isTCP {
		r.chainRoutes = p.chainRoutes(r, to[0])
	}
	return nil
}

// addBackendSteps adds the steps that come with an HTTP route's backends. Envoy takes them before it chooses among several, so
// those may differ only in the steps that leave a request's meaning alone.
func (p *planner) addBackendSteps(r *resolvedRoute, stepsOf [][]routing.Step) (err error) {
	if r.isTCP || len(stepsOf) == 0 {
		return nil
	}
	for i := range stepsOf {
		if stepsOf[i], err = routing.Flatten(stepsOf[i], p.middlewaresOf(r.owner)); err != nil {
			return err
		}
		if !slices.EqualFunc(routing.WithoutTuning(stepsOf[i]), routing.WithoutTuning(stepsOf[0]), translate.DeepEqual) {
			return errors.New("it leads to several services whose own middlewares differ")
		}
	}
	r.steps = slices.Concat(r.steps, stepsOf[0])
	return nil
}

// share is a cluster that has a part of a route's traffic, and its fallbacks.
type share struct {
	clusters []translate.Cluster
	// retriesFrom is the index of the first that takes a request's second attempt, or 0.
	retriesFrom int
}

// clusterOf returns the one cluster that stands for a share, and has the gateway sent those that it is made of.
func (r *resolvedRoute) clusterOf(s share) translate.Cluster {
	members := lists.Map(s.clusters, r.adapt)
	for i, member := range members {
		// One cluster takes all requests here, so it must be able to pass an upgrade on.
		if len(members) > 1 && member.TLS.OffersHTTP2 && member.Protocol == "" {
			members[i], _ = member.ForUpgrades()
		}
	}
	join := func(members []translate.Cluster, byAttempt bool) translate.Cluster {
		if len(members) == 1 {
			return members[0]
		}
		for _, member := range members {
			r.calls = lists.AppendNew(r.calls, routetable.Call{Cluster: member})
		}
		return translate.FailoverCluster(members, byAttempt)
	}
	if s.retriesFrom == 0 {
		return join(members, false)
	}
	return join([]translate.Cluster{join(members, false), join(members[s.retriesFrom:], false)}, true)
}

// clusterFor returns a destination's cluster, and the steps that come with a backend.
func (p *planner) clusterFor(r *resolvedRoute, to routing.Destination) (cluster translate.Cluster, steps []routing.Step, err error) {
	var peers []mesh.Identity
	switch {
	case to.Servers != "":
		target := translate.Target{Service: catalog.ServiceName{Namespace: catalog.DefaultNamespace}, Fleet: p.fleet.Name, Backend: to.Backend}
		target.Variant = translate.VariantOf(to.Upstream)
		cluster = translate.Cluster{Target: target, Servers: to.Servers, Upstream: to.Upstream}
	case to.Backend.Dialect == routing.TagURL:
		target := p.backendTarget(r.owner, to.Backend)
		target.Fleet, target.Variant = "", translate.VariantOf(to.Upstream)
		cluster = translate.Cluster{Target: target, Upstream: to.Upstream}
	case to.Backend != routing.Name{}:
		cluster, steps, peers = p.backendCluster(r, to.Backend)
	default:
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
	if cluster.Verifies() && cluster.TLS.CA == "" && !p.fleet.HasUpstreamCA {
		return cluster, nil, errors.New("its instances speak TLS, and the gateway has no upstream_ca_file to verify them with")
	}
	cluster.Target.WithHostnames = cluster.HostIsAddress || cluster.Target.IsBackend()
	cluster.Name, cluster.Gateway = cluster.Target.Name(), true
	return cluster, steps, nil
}

// backendCluster returns the cluster of a backend that tags define, its steps, and the identities of those who may answer.
func (p *planner) backendCluster(r *resolvedRoute, name routing.Name) (_ translate.Cluster, _ []routing.Step, peers []mesh.Identity) {
	parts := p.backends[scope(r.owner, name)]
	// The instances are pooled, so the access rules of any of their services must hold for all.
	backend, defined := oldestOf(p, parts, "backend "+name.Name, func(b merged.Backend) bool { return guards(b.Steps) })
	if !defined {
		predicate := fmt.Sprintf("leads to backend %q, which no service defines", name.Name)
		p.reportRoute(r, "it "+predicate, catalog.Problem{
			Kind: catalog.ProblemUndefinedName, Cause: fmt.Sprintf("%q %s", r.Tags, predicate),
			Fix: "correct the name; until then the route has no instances",
		})
	}
	for _, part := range parts {
		if backend.Meshed {
			peers = translate.JoinPeers(peers, p.Shape(part.owner.Service).Identities)
		}
	}
	steps := routing.InNamespace(backend.Steps, name.Namespace)
	return translate.Cluster{Target: p.backendTarget(r.owner, name), Upstream: backend.Upstream, ToSidecars: backend.Meshed}, steps, peers
}

func (p *planner) backendTarget(owner *Exposure, name routing.Name) translate.Target {
	at := scope(owner, name)
	return translate.Target{Service: catalog.ServiceName{Namespace: at.namespace}, Fleet: p.fleet.Name, Backend: at.name}
}

// findCalls finds the clusters that a route's steps call. A step that only tunes the route is left out if it cannot have its own.
func (p *planner) findCalls(r *resolvedRoute) error {
	var kept []routing.Step
	for _, step := range r.steps {
		err := p.addCall(r, step)
		switch kind := routing.KindOf(step); {
		case err == nil:
			kept = append(kept, step)
		case kind.Role == routing.Tune:
			p.warn(r.owner, fmt.Sprintf("%q has %s, and %v", r.Tags, kind.Name, err), "correct that; until then the route is served without it")
		default:
			return err
		}
	}
	r.steps = kept
	return nil
}

func (p *planner) addCall(r *resolvedRoute, step routing.Step) error {
	for _, call := range routing.CallsOf([]routing.Step{step}) {
		cluster, steps, err := p.clusterFor(r, call.To)
		if err != nil {
			return err
		}
		// A call takes none of the backend's own steps. On the operator's route too, a middleware from tags may make it.
		if len(steps) > 0 && routing.Guards(steps, p.middlewaresOf(r.owner)) {
			return fmt.Errorf("it would lead past the access rules of backend %q", call.To.Backend.Name)
		}
		if call.Copies != (routing.Copies{}) {
			cluster.Copies = call.Copies
			cluster.Target.Variant = translate.VariantOf(cluster.Upstream)
		}
		asCalled := resolvedRoute{steps: []routing.Step{routing.RewriteHost{Host: call.Host}}}
		r.calls = lists.AppendNew(r.calls, routetable.Call{Call: call, Cluster: asCalled.adapt(cluster)})
	}
	return nil
}
