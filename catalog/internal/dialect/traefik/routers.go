package traefik

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

func (in *instance) addHTTPRouter(o *option, s section) {
	optOuts := readObservability(o.at("observability"))
	route, cases, served := in.router(o, s)
	if !served {
		return
	}
	route.ByPriorityAlone, route.InListedOrder = true, true
	// A service that has cases refuses whatever does not follow them.
	if len(cases) > 0 || len(routing.StepsOf[routing.Refuse](route.Steps)) == 0 {
		service := withSteps(fleet.TraefikService{Steps: route.Steps, Cases: cases}, optOuts, loopGuard(o, route.Name))
		route.Steps, cases = service.Steps, service.Cases
	}
	if route.Transport != routing.TLSOnly && !in.options.EntryPointTLS {
		route.Transport = routing.PlainUnlessEntryPoint
		if len(route.Listeners) > 0 && !slices.ContainsFunc(route.Listeners, func(name string) bool { return !in.isHTTPS(name) }) {
			o.at("entrypoints").report(errors.New("the router has no tls, and so takes nothing on these HTTPS listeners"),
				"set traefik.tls on the listener in the gateway's configuration, or add tls=true to the router")
		}
	}
	routes, err := in.routesOfCases(route, cases)
	if err != nil {
		o.at("rule").report(fmt.Errorf("with the parts of its service, %w", err), "shorten the rule; until then the router is refused")
		route.Steps = o.refusal(o.key)
	}
	if len(routes) == 0 {
		routes = []routing.Route{route}
	}
	in.out.Routes = append(in.out.Routes, routes...)
}

// loopGuard returns the step that refuses a request which comes back to a router with the default rule. That rule may expose the
// gateway's own service, whose requests would go round for ever.
func loopGuard(o *option, router string) []routing.Step {
	if o.at("rule").value != "" {
		return nil
	}
	mark := sha256.Sum256([]byte(router))
	return []routing.Step{routing.DenyLoop{Header: "x-traefik-router", Mark: hex.EncodeToString(mark[:8])}}
}

// readObservability returns the step that keeps a router out of the access log, if it asks for that. The other options change nothing.
func readObservability(o *option) (steps []routing.Step) {
	o.accept("metrics", "traceverbosity")
	if logged := o.at("accesslogs").flag(true); !logged {
		steps = append(steps, routing.SkipAccessLog{})
	}
	tracing := o.at("tracing")
	if traced := tracing.flag(true); !traced {
		tracing.warn(errors.New("the router is traced like any other, if the gateway traces"), "drop its spans in the collector")
	}
	return steps
}

// isHTTPS reports whether a listener takes only the routers that have tls of their own.
func (p *parser) isHTTPS(name string) bool {
	return slices.ContainsFunc(p.listeners, func(l fleet.Listener) bool { return l.Name == name && l.Protocol == fleet.HTTPS && !l.EntryPoint.TLS })
}

func (in *instance) addTCPRouter(o *option, s section) {
	passthrough := o.at("tls").at("passthrough").flag(false)
	if passthrough {
		o.at("tls").accept("options", "certresolver")
	}
	r, _, served := in.router(o, s)
	route := routing.TCPRoute{Placement: r.Placement, Rule: r.Rule, Steps: r.Steps, To: r.To}
	switch {
	case !served:
		return
	case r.Transport == routing.TLSOnly && passthrough:
		route.TLS = routing.PassTLS
	case r.Transport == routing.TLSOnly:
		route.TLS = routing.TerminateTLS
	case slices.ContainsFunc(slices.Concat(r.Rule...), func(c routing.Condition) bool { return c.Subject != routing.ClientIP }):
		o.at("rule").report(errors.New("it is about TLS, and the router has none, so it is left out"), "add tls=true or tls.passthrough=true, or match HostSNI(`*`)")
		in.out.Drop(in.dropped(o, s.name))
		return
	}
	in.out.TCPRoutes = append(in.out.TCPRoutes, route)
}

// router reads what HTTP and TCP routers have in common. A router refuses its requests if any of its tags fails, since
// each may have narrowed who gets through.
func (in *instance) router(o *option, s section) (r routing.Route, cases []fleet.TraefikCase, served bool) {
	r.Name, r.Tags = defaultPrefix+"."+s.name+".routers."+o.name, withoutValue(o.key)
	if in.fromFile() {
		r.Name, r.Tags = s.fileBackend(o.name).String(), o.origin()
	}
	r.Listeners = o.at("entrypoints").list()
	tlsOptions, hasTLS := in.readTLS(o.at("tls"))
	if hasTLS {
		r.Transport, r.ACME = routing.TLSOnly, readACME(o.at("tls"))
	}
	r.Steps = slices.Concat(tlsOptions, s.uses(o.at("middlewares")))
	guarded := o.at("middlewares").failed || in.out.MayGuard(r.Steps)
	priority := o.at("priority").integer()
	rule, hasRule := in.readRule(o, s)
	r.Rule, r.Priority = rule.Rule, cmp.Or(priority, rule.priority)
	reported := len(in.out.Mistakes)
	service, served := s.serviceOfRouter(o)
	if hasRule && !served && len(in.out.Mistakes) > reported {
		in.out.Drop(in.dropped(o, s.name))
	}
	service = withSteps(service, r.Steps, nil)
	r.Steps, r.To, cases = service.Steps, service.To, service.Cases
	o.finish()
	if key := cmp.Or(o.failedKey(), s.failedKey); key != "" {
		r.Steps, cases = o.refusal(key), nil
	}
	if guarded && (!served || !hasRule) {
		in.lostGuard = withoutValue(o.key)
		if in.fromFile() {
			in.file.lost = append(in.file.lost, r)
		}
	}
	return r, cases, served && hasRule
}

func refusal(key string) []routing.Step {
	return []routing.Step{routing.Refuse{Reason: dialect.CannotHonour(key)}}
}

func (in *instance) readRule(router *option, s section) (parsedRule, bool) {
	stated, unknown := parseSyntax(router.at("rulesyntax").text())
	if unknown != nil {
		router.at("rulesyntax").warn(unknown, "correct the value; until then it is ignored")
	}
	o, what := router.at("rule"), "the rule"
	text := o.text()
	var err error
	if text == "" && s.name == "http" && !in.fromFile() {
		o, what = router, "the default rule"
		text, err = in.defaultRule.write(in.subject)
	}
	var rule parsedRule
	if err == nil {
		rule, err = s.grammar.parse(text, cmp.Or(stated, in.syntax))
	}
	if err == nil {
		err = s.validate(rule.Rule)
	}
	switch {
	case err != nil:
		o.report(fmt.Errorf("%s cannot be used, so the router is left out: %w", what, err), "correct the rule, or split it among several routers")
		in.out.Drop(in.dropped(router, s.name))
	case rule.neverMatches != nil:
		o.warn(rule.neverMatches, "correct the rule")
	case slices.ContainsFunc(slices.Concat(rule.Rule...), expectsDecodedText):
		o.warn(errors.New("its regular expression has a space or a %, and is matched against percent-encoded text, which Traefik decodes first"), "write %20 for a space, and %25 for a %")
	}
	return rule, err == nil && len(rule.Rule) > 0
}

func expectsDecodedText(c routing.Condition) bool {
	return c.Test == routing.Matches && (c.Subject == routing.Path || c.Subject == routing.Query) && strings.ContainsAny(c.Value, " %")
}

// readTLS reports whether a router has TLS, and returns the step that names its options, if it has any.
func (in *instance) readTLS(o *option) (steps []routing.Step, enabled bool) {
	if !o.enabled() {
		if o.value != "" && !strings.EqualFold(o.value, "false") {
			o.fail(fmt.Errorf("%.40q is neither true nor false, so the router is refused", o.value), "correct the value")
		}
		return nil, false
	}
	if options := o.at("options"); !options.read {
		if name := bareName(options.text()); name != "" && name != fleet.DefaultTLSOptions {
			steps = []routing.Step{routing.UseTLSOptions{Name: name}}
		}
	}
	return steps, true
}

func bareName(reference string) string {
	name, _, _ := strings.Cut(reference, "@")
	return name
}
