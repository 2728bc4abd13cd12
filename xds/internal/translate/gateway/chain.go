package gateway

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"net/http"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// chainRoute is one route of the Consul discovery chain that a gateway's route leads into.
type chainRoute struct {
	rule  routing.Rule
	steps []routing.Step
	to    []translate.WeightedCluster
}

// chainOf returns the discovery chain of a destination, or nil for one that is dialled as it is.
func (p *planner) chainOf(r *resolvedRoute, to routing.Destination) *mesh.Chain {
	service := r.serviceOf(to)
	if r.owner.isIngress {
		return cmp.Or(p.Chain(service), translate.DirectChain(service))
	}
	if to.Backend != (routing.Name{}) || r.Canary && service == r.owner.Service {
		return nil
	}
	if shape := p.Shape(service); shape.Exists && !shape.Meshed {
		return nil
	}
	return p.Chain(service)
}

// chainCluster returns the cluster for one resolver of a chain, on a fleet.
func (p *planner) chainCluster(r *resolvedRoute, to routing.Destination, chain *mesh.Chain, resolver mesh.Resolver) translate.Cluster {
	var check catalog.PassiveHealthCheck
	if r.owner.isIngress {
		check = p.Ingress(p.fleet.Name).PassiveHealthChecks[mesh.IngressService{Port: r.Port, Name: r.serviceOf(to).Name}]
	}
	return p.meshCluster(to, chain, resolver, check)
}

// meshCluster returns the cluster for one resolver of a chain. It leads only into the mesh, where each service decides who may
// call it. Otherwise whoever may write one service's router could publish any other.
func (p *planner) meshCluster(to routing.Destination, chain *mesh.Chain, resolver mesh.Resolver, c catalog.PassiveHealthCheck) translate.Cluster {
	shape := p.TargetShape(resolver.Target)
	shape.Protocol, shape.Meshed = cmp.Or(shape.Protocol, chain.Protocol), true
	cluster := p.ResolvedCluster(resolver, shape, to.Upstream)
	cluster.TLS = routing.UpstreamTLS{}
	if !p.authorities.Plaintext {
		cluster.Mesh = p.mutualTLS(shape.Identities)
	}
	cluster.Target.Variant, cluster.Target.WithHostnames = translate.VariantOf(to.Upstream), cluster.HostIsAddress
	if c != (catalog.PassiveHealthCheck{}) {
		cluster.PassiveHealthCheck = c
		// As in [translate.VariantOf], the hashed text must stay the same from release to release.
		text := fmt.Appendf(nil, "{%d %d %t %d %s %s}",
			c.MaxFailures, c.EnforcingPercent, c.NeverEnforced, c.MaxEjectionPercent, c.Interval, c.BaseEjectionTime)
		cluster.Target.Variant += fmt.Sprintf("%08x", crc32.ChecksumIEEE(text))
	}
	cluster.Name, cluster.Gateway = cluster.Target.Name(), true
	return cluster
}

// chainRoutes returns the routes of a destination's chain, if it has one.
func (p *planner) chainRoutes(r *resolvedRoute, to routing.Destination) (routes []chainRoute) {
	chain := p.chainOf(r, to)
	if chain == nil {
		return nil
	}
	clusterOf := func(resolver mesh.Resolver) translate.Cluster { return r.adapt(p.chainCluster(r, to, chain, resolver)) }
	for _, route := range chain.Routes {
		routes = append(routes, chainRoute{route.Rule, route.Steps, translate.WeightedClusters(route, clusterOf)})
	}
	return routes
}

// rules returns the rules for one match: one, or else one for each route of its chain. Those see the path as the route's steps
// leave it.
func (p *planner) rules(l *listenerPlan, m rankedMatch) (rules []routetable.Rule) {
	m = p.onListener(l, m)
	if len(m.chainRoutes) > 0 {
		m.resolvedRoute = new(*m.resolvedRoute)
		m.to = nil
	}
	whole, served := p.rule(m)
	switch {
	case !served:
		return nil
	case len(m.chainRoutes) == 0:
		return []routetable.Rule{whole}
	}
	for _, outcome := range whole.Outcomes {
		part := whole
		part.Outcomes = []routing.Outcome{outcome}
		if outcome.Answer.Status != 0 {
			rules = append(rules, part)
			continue
		}
		for _, next := range m.chainRoutes {
			for _, match := range next.rule {
				part.Outcomes, part.To = p.chainOutcomes(m, outcome, match, next.steps), next.to
				if len(part.Outcomes) == 0 {
					continue
				}
				if err := p.cache.validate(fmt.Sprint(m.rank.text, "#", len(rules)), &encodable{rule: part}); err != nil {
					p.routeProblem(m.resolvedRoute, fmt.Sprintf("and its service's router: %v", err),
						"report this as a bug in Muster; until then the route refuses those requests")
					part.Outcomes, part.To = []routing.Outcome{routetable.Refusing(outcome.When)}, nil
				}
				p.use(part.To)
				rules = append(rules, part)
			}
		}
	}
	return rules
}

// chainOutcomes returns what becomes of those of an outcome's requests that go on to meet a match of the chain.
func (p *planner) chainOutcomes(m rankedMatch, outcome routing.Outcome, match routing.Match, steps []routing.Step) []routing.Outcome {
	before, possible, err := outcome.Path.Before(match)
	if !possible {
		return nil
	}
	when := slices.Concat(outcome.When, before)
	all := slices.Concat(m.steps, steps)
	if m.owner.registration != nil {
		all = overlay(m.steps, steps)
	}
	outcomes, unfoldErr := routing.Unfold(when, all)
	if err != nil || len(outcomes) == 0 {
		outcomes = []routing.Outcome{{When: when, Steps: outcome.Steps, Answer: routing.Answer{Status: http.StatusNotImplemented}}}
	}
	if err := cmp.Or(err, unfoldErr); err != nil {
		p.routeProblem(m.resolvedRoute, fmt.Sprintf("and its service's router: %v", err),
			"leave the path as it is on the gateway; until then the requests that need both are answered 501")
	}
	return outcomes
}
