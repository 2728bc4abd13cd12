package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/translate"
)

// A listener's middlewares join a route only as it becomes a rule. Conflicts and spellings are settled without them, since no
// request gets around them by taking another route.

// listenerMiddlewares resolves a listener's middlewares, and enters them as a part. It returns nil if there are none, and a refusal
// if the listener is closed, or cannot have them all.
func (p *planner) listenerMiddlewares(l *listenerPlan, fromConfig *Exposure) *resolvedRoute {
	if len(l.Middlewares) == 0 && l.Closed == "" {
		return nil
	}
	all := &resolvedRoute{owner: fromConfig, Placement: routing.Placement{Name: "~" + l.Name, Tags: "the middlewares of listener " + l.Name}}
	if l.Closed != "" {
		all.refuse(fmt.Errorf("listener %s is closed: %s", l.Name, l.Closed))
		p.fleetProblem(refusalOf(all).Error(), "settle that, and remove the listener's key closed; until then its routes refuse all traffic")
	} else if err := p.resolveMiddlewares(l, all); err != nil {
		all.refuse(fmt.Errorf("listener %s is closed: %w", l.Name, err))
		found := catalog.Problem{
			Source: "config", Cause: refusalOf(all).Error(),
			Fix: "define it once: under the gateway's middlewares, in Traefik's file, or in the tags of a service that the listener's " +
				"middlewares_from allows; until then its routes refuse all traffic",
		}
		if errors.Is(err, routing.ErrUndefined) {
			found.Kind = catalog.ProblemUndefinedName
		}
		p.report(problem.With(problem.Gateway(p.fleet.Name), found))
	}
	part := p.newPart(PartKey{kind: listenerPart, name: l.Name}, &content{route: all})
	if !part.Rollback.IsZero() {
		part.served = p.rolledBackRoute(part)
	}
	p.plan.Parts = append(p.plan.Parts, part)
	switch {
	case part.served != nil:
		return part.served.route
	case p.isGuarded(all):
		return all.refusing()
	}
	return nil
}

// refusalOf returns why a route refuses all traffic, or nil.
func refusalOf(r *resolvedRoute) error {
	if refusals := routing.StepsOf[routing.Refuse](r.steps); len(refusals) > 0 {
		return errors.New(refusals[0].Reason)
	}
	return nil
}

// resolveMiddlewares gives all the steps and the calls of a listener's middlewares. Each may call what the one who defines it may.
func (p *planner) resolveMiddlewares(l *listenerPlan, all *resolvedRoute) error {
	for _, name := range l.Middlewares {
		one := &resolvedRoute{owner: all.owner, Placement: all.Placement}
		var rivalry error
		steps, err := routing.Flatten([]routing.Step{routing.Use{Middleware: name}}, func(inner routing.Name) ([]routing.Step, bool) {
			if steps, found := p.fleetMiddlewares[inner]; found {
				return steps, true
			}
			found, err := p.definitionFor(l, inner)
			one.owner, rivalry = cmp.Or(found.owner, one.owner), cmp.Or(rivalry, err)
			return found.value, found.owner != nil
		})
		if err = cmp.Or(rivalry, err); err != nil {
			return err
		}
		one.steps = steps
		p.resolve(one, nil)
		if err := refusalOf(one); err != nil {
			return fmt.Errorf("middleware %q refuses all traffic: %w", name.Name, err)
		}
		all.steps, all.calls = joinSteps(all.steps, one.steps), slices.Concat(all.calls, one.calls)
	}
	if len(routing.StepsOf[routing.UseTLSOptions](all.steps)) > 0 {
		return errors.New("a middleware of it names TLS options, which a listener takes from its own key tls_options")
	}
	all.steps, _ = routing.KeepOrder(all.steps) // A route that promises the order reports any difference.
	return routing.CheckTogether(all.steps, false)
}

// definitionFor returns what the services that may define a listener's middleware say that it is. They must agree: it applies to
// every route there, so neither age nor a vote should let one of them replace it.
func (p *planner) definitionFor(l *listenerPlan, name routing.Name) (none definition[[]routing.Step], _ error) {
	var all []definition[[]routing.Step]
	for _, allowed := range l.MiddlewaresFrom {
		for _, d := range p.middlewares[scopedName{allowed.Namespace, routing.Name{Dialect: name.Dialect, Name: name.Name}}] {
			if allowed.Name == "*" || allowed.Name == d.owner.Service.Name {
				all = append(all, d)
			}
		}
	}
	for _, other := range all {
		if !translate.DeepEqual(other.value, all[0].value) {
			return none, fmt.Errorf("%s and %s define its middleware %q differently", all[0].owner, other.owner, name.Name)
		}
	}
	if len(all) == 0 {
		return none, nil
	}
	return all[0], nil
}

// joinSteps returns some steps followed by others. Of those, it leaves out a guard that may be there only once, and is already.
func joinSteps(first, then []routing.Step) []routing.Step {
	return slices.Concat(first, lists.Filter(then, func(step routing.Step) bool {
		return !routing.KindOf(step).Once || !slices.ContainsFunc(first, func(earlier routing.Step) bool { return translate.DeepEqual(earlier, step) })
	}))
}

// onListener returns a match of an HTTP route with all that the listener adds to the route, or changes in it.
func (p *planner) onListener(l *listenerPlan, m rankedMatch) rankedMatch {
	if m.isRefused() {
		return m
	}
	r := *m.resolvedRoute
	// The listener's own redirect leads to no service, and so needs no certificate.
	if r.Name != redirectRule {
		p.checkHandshake(l, &r, m.domain)
	}
	if l.Timeouts.Write != 0 {
		r.steps = slices.Concat([]routing.Step{routing.Timeout{Request: l.Timeouts.Write}}, r.steps)
	}
	if l.middlewares != nil {
		p.addMiddlewares(l, &r)
	}
	p.adaptToProxies(l, &r)
	if len(r.steps) != len(m.steps) || len(r.steps) > 0 && &r.steps[0] != &m.steps[0] {
		// What has been validated of the route for another listener does not hold here.
		m.resolvedRoute, m.rank.text = &r, fmt.Sprint(l.Name, " ", l.Protocol, " ", m.rank.text)
	}
	return m
}

// addMiddlewares puts a listener's middlewares before the steps of an HTTP route.
func (p *planner) addMiddlewares(l *listenerPlan, r *resolvedRoute) {
	if err := refusalOf(l.middlewares); err != nil {
		r.refuse(err)
		return
	}
	r.steps, r.calls = joinSteps(l.middlewares.steps, r.steps), slices.Concat(l.middlewares.calls, r.calls)
	if err := routing.CheckTogether(r.steps, false); err != nil {
		p.refuse(r, fmt.Errorf("with the middlewares of listener %s, %w", l.Name, err), "take its own off")
		return
	}
	if len(routing.StepsOf[routing.LimitConcurrency](l.middlewares.steps)) > 0 {
		r.to = slices.Clone(r.to)
		for i := range r.to {
			r.to[i].Cluster = r.adapt(r.to[i].Cluster)
		}
	}
	if r.inListedOrder {
		var difference error
		r.steps, difference = routing.KeepOrder(r.steps)
		if _, own := routing.KeepOrder(r.steps[len(l.middlewares.steps):]); difference != nil && own == nil {
			p.warn(r.owner, fmt.Sprintf("%q, with the middlewares of listener %s: %v", r.Tags, l.Name, difference),
				orderFix)
		}
	} else {
		r.steps = routing.CountAfterAuth(r.steps)
	}
}

// guardTCP gives a TCP or UDP route the address lists of its listener, and refuses it if that has any other access rule. On a
// listener of [fleet.Auto], as on an entry point of Traefik's, middlewares are for HTTP alone.
func (p *planner) guardTCP(l *listenerPlan, r *resolvedRoute) {
	if l.middlewares == nil || l.Protocol == fleet.Auto && l.Closed == "" {
		return
	}
	if err := refusalOf(l.middlewares); err != nil {
		r.refuse(err)
		return
	}
	for _, step := range l.middlewares.steps {
		if _, isList := step.(routing.AllowIPs); isList {
			r.steps = append(slices.Clip(r.steps), step)
		} else if kind := routing.KindOf(step); kind.Role == routing.Guard {
			p.refuse(r, fmt.Errorf("listener %s has %s, which is only for HTTP", l.Name, kind.Name), "choose another listener")
			return
		}
	}
}

// adaptToProxies fits a route's address lists and rate limits to a listener that has no trusted proxies, and so knows of no
// address but the peer's and the one that its trusted hops give.
func (p *planner) adaptToProxies(l *listenerPlan, r *resolvedRoute) {
	if len(l.TrustedProxies) > 0 {
		return
	}
	const fix = "give the listener trusted_proxies"
	for i, step := range r.steps {
		switch s := step.(type) {
		case routing.AllowIPs:
			if len(s.Excluded) > 0 || s.Depth > 0 && int64(s.Depth) != int64(l.TrustedHops) {
				p.refuse(r, fmt.Errorf("its address list is for an entry of X-Forwarded-For that listener %s does not trust", l.Name), fix)
				return
			}
			if s.Depth > 0 && s.Status != 0 {
				p.warn(r.owner, fmt.Sprintf("%q: behind the trusted_hops of listener %s, its address list answers 403", r.Tags, l.Name), fix)
				s.Status, r.steps = 0, slices.Clone(r.steps)
				r.steps[i] = s
			}
		case routing.RateLimit:
			if s.Client != nil {
				subnet := s.Client.IPv6Subnet
				s.Client, r.steps = nil, slices.Clone(r.steps)
				if subnet != 0 {
					s.Client = &routing.IPStrategy{Depth: routing.TrustedDepth, IPv6Subnet: subnet}
				}
				r.steps[i] = s
			}
		}
	}
}
