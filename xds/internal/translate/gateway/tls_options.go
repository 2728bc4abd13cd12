package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// A handshake comes before the request, so all routes of one host on a listener share their TLS options.

// tlsOptions returns the fleet's options of some name, and fails if they cannot be used.
func (p *planner) tlsOptions(name string) (none fleet.TLSOptions, _ error) {
	i := slices.IndexFunc(p.fleet.TLSOptions, func(o fleet.TLSOptions) bool { return o.Name == name })
	switch {
	case i < 0 && (name == fleet.DefaultTLSOptions || p.fleet.Provisional):
		return fleet.TLSOptions{Name: name}, nil
	case i < 0:
		return none, fmt.Errorf("the set of TLS options %.80q %w", name, routing.ErrUndefined)
	}
	switch options := p.fleet.TLSOptions[i]; {
	case options.Fault != "":
		return none, fmt.Errorf("the TLS options %q cannot be used: %s", name, options.Fault)
	case options.ClientAuth.Verifies() && options.ClientCAs.Content == "":
		return none, fmt.Errorf("the TLS options %q have no CA to verify clients with", name)
	default:
		return options, nil
	}
}

// ownOptions names the TLS options of a listener's handshakes where no route names others.
func (l *listenerPlan) ownOptions() string { return cmp.Or(l.TLSOptions, fleet.DefaultTLSOptions) }

// wantedOptions returns the TLS options that a route asks for on a listener.
func (p *planner) wantedOptions(l *listenerPlan, r *resolvedRoute) (fleet.TLSOptions, error) {
	var name string
	if r.transport == routing.PlainUnlessEntryPoint {
		name = l.EntryPoint.TLSOptions
	}
	for _, step := range routing.StepsOf[routing.UseTLSOptions](r.steps) {
		name = step.Name
	}
	options, err := p.tlsOptions(name)
	isIgnored := errors.Is(err, routing.ErrUndefined) && slices.Contains(p.fleet.Tags.Traefik.IgnoredTLSOptions, name)
	own, ownErr := p.tlsOptions(l.ownOptions())
	switch {
	case name == "" || name == fleet.DefaultTLSOptions || name == l.ownOptions() || isIgnored:
		return own, ownErr
	case err == nil && l.TLSOptions != "" && (ownErr != nil || own.ClientAuth.Requires()):
		err = fmt.Errorf("it names the TLS options %q, and listener %s has %q for every client", name, l.Name, l.TLSOptions)
	}
	return options, err
}

// assignHandshakes settles the TLS options of each host. As in Traefik, a host whose routes name different ones gets the
// listener's own. Only the routes of the namespaces that own the host have a say.
func (p *planner) assignHandshakes(s side, listener *listeners.Spec) {
	// Options that cannot be used leave the defaults, behind which every route refuses its traffic.
	own, _ := p.tlsOptions(s.ownOptions())
	listener.Handshake = listeners.Handshake{Name: s.ownOptions(), TLSSettings: own.TLSSettings}
	if len(p.fleet.TLSOptions) == 0 {
		return
	}
	s.hosts = map[string]string{}
	for _, m := range s.matches {
		wanted, err := p.wantedOptions(s.listenerPlan, m.resolvedRoute)
		turn, tried := s.owners.Of(m.domain).Turn(m.owner.namespace())
		if err != nil || m.isRefused() || m.domain == routing.AnyHost || !tried || turn > 0 {
			continue
		}
		if earlier, named := s.hosts[m.domain]; named && earlier != wanted.Name {
			wanted.Name = s.ownOptions()
		}
		s.hosts[m.domain] = wanted.Name
	}
	for _, domain := range translate.SortedKeys(s.hosts) {
		// A domain needs an entry only where it departs from the wildcards over it.
		if name := s.hosts[domain]; name != s.optionsOf(routing.Wider(domain)) {
			options, _ := p.tlsOptions(name) // As above.
			handshake := listeners.Handshake{Name: name, TLSSettings: options.TLSSettings, OfHosts: name != s.ownOptions()}
			listener.Hosts = append(listener.Hosts, listeners.HostHandshake{Domain: domain, Handshake: handshake})
		}
	}
	slices.SortStableFunc(listener.Hosts, func(a, b listeners.HostHandshake) int { return narrowness(b.Domain) - narrowness(a.Domain) })
}

func narrowness(domain string) int {
	if routetable.IsWildcard(domain) {
		return len(domain)
	}
	return exactRank
}

// optionsOf names the TLS options of the handshakes for a domain.
func (l *listenerPlan) optionsOf(domain string) string {
	for ; len(l.hosts) > 0 && domain != routing.AnyHost; domain = routing.Wider(domain) {
		if name, named := l.hosts[domain]; named {
			return name
		}
	}
	return l.ownOptions()
}

// handshakeTest returns what a match asks of a connection's handshake: that it had the options of the match's host.
func (s side) handshakeTest(m rankedMatch, listener listeners.Spec) handshakeTest {
	if !s.ServesTLS() || m.isRefused() || len(listener.Hosts) == 0 && !listener.Handshake.ClientAuth.Asks() {
		return handshakeTest{}
	}
	handshake, _ := listener.HandshakeFor(m.domain)
	// A route that asks for nothing also serves the narrower domains that have options, whose clients can make no other handshake.
	isNarrower := func(host listeners.HostHandshake) bool { return isWider(m.domain, host.Domain) }
	if !handshake.OfHosts && !handshake.ClientAuth.Asks() && routetable.IsWildcard(m.domain) && slices.ContainsFunc(listener.Hosts, isNarrower) {
		return handshakeTest{}
	}
	return handshakeTest{needed: true, label: listener.Label(&handshake)}
}

func isWider(domain, other string) bool { return domain != other && listeners.Covers(domain, other) }

// otherHandshakes returns rules that answer 421 on the connections of other handshakes, for each domain that asks for a client
// certificate and falls through to the routes of a wider one. Its own routes test the handshake themselves.
func (s side) otherHandshakes(listener listeners.Spec) (rules []routetable.Rule) {
	wildcards := lists.SortedSet(lists.Filter(lists.Map(s.matches, func(m rankedMatch) string { return m.domain }), routetable.IsWildcard))
	handshakes := listener.HTTPSHandshakes()
	for _, host := range listener.Hosts {
		if !host.ClientAuth.Asks() || !slices.ContainsFunc(wildcards, func(domain string) bool { return isWider(domain, host.Domain) }) {
			continue
		}
		rule := routetable.Rule{Name: otherHandshakeRule, Match: routing.Match{listeners.HostIn(host.Domain)}}
		for _, other := range listener.Hosts {
			if isWider(host.Domain, other.Domain) {
				rule.Match = append(rule.Match, listeners.HostIn(other.Domain).Negated())
			}
		}
		for _, other := range handshakes {
			// The empty label would also match the domain's own clients that have no certificate.
			if label := listener.Label(&other); other.Name != host.Name && (label != "" || host.ClientAuth.Requires()) {
				when := append(slices.Clip(rule.Match), routing.Condition{Subject: routing.Handshake, Value: label})
				rule.Outcomes = append(rule.Outcomes, routing.Outcome{When: when, Answer: routing.Answer{Status: http.StatusMisdirectedRequest}})
			}
		}
		if len(rule.Outcomes) > 0 {
			rules = append(rules, rule)
		}
	}
	return rules
}

const undefinedOptionsFix = "name other options, or correct these under the gateway's tls_options or in Traefik's file"

// checkHandshake reports an HTTP route that cannot have the TLS options that it asks for on some domain. It refuses one that
// would be served without a client certificate that it requires.
func (p *planner) checkHandshake(l *listenerPlan, r *resolvedRoute, domain string) {
	namesOptions := len(routing.StepsOf[routing.UseTLSOptions](r.steps)) > 0 || l.TLSOptions != ""
	if !namesOptions && (!l.ServesTLS() || len(p.fleet.TLSOptions) == 0 && l.EntryPoint.TLSOptions == "") {
		return
	}
	wanted, err := p.wantedOptions(l, r)
	switch {
	case err != nil:
		p.refuse(r, err, undefinedOptionsFix)
	case !l.ServesTLS() && wanted.ClientAuth.Requires():
		p.refusePlainText(r)
	case l.ServesTLS() && !p.fleet.Provisional && wanted.Name != l.optionsOf(domain):
		conflict := fmt.Errorf("the routes of %s on listener %s differ in their TLS options, so its handshakes have %q, and not %q",
			domain, l.Name, l.optionsOf(domain), wanted.Name)
		fix := "give all routes of that host the same options"
		if domain == routing.AnyHost {
			conflict, fix = fmt.Errorf("it names no host, so no handshake can have its TLS options %q", wanted.Name), "name its hosts"
		}
		if wanted.ClientAuth.Requires() {
			p.refuse(r, conflict, fix)
		} else {
			p.routeError(r, conflict, fix+"; until then it is served without its own")
		}
	}
}

// refusePlainText leaves a route that requires a client certificate only its address lists and its redirects to HTTPS. That is
// no problem, since it is served there.
func (p *planner) refusePlainText(r *resolvedRoute) {
	const reason = "it requires a client certificate, and so TLS"
	key := routeKey{r.owner.subject(p.fleet.Name), r.Tags}
	p.plan.faults[key] = cmp.Or(p.plan.faults[key], reason)
	kept := lists.Filter(r.steps, func(step routing.Step) bool {
		_, isList := step.(routing.AllowIPs)
		_, redirects := step.(routing.RedirectScheme)
		return isList || redirects
	})
	r.refuse(errors.New(reason))
	r.steps = slices.Concat(kept, r.steps)
}

// tcpHandshake returns the handshake of a TCP route that ends TLS. It refuses a route that cannot have the options that it asks for.
func (p *planner) tcpHandshake(l *listenerPlan, r *resolvedRoute) (none listeners.Handshake) {
	endsTLS := r.tls == routing.TerminateTLS
	if r.isRefused() || !endsTLS && l.TLSOptions == "" && len(routing.StepsOf[routing.UseTLSOptions](r.steps)) == 0 {
		return none
	}
	options, err := p.wantedOptions(l, r)
	switch {
	case err != nil:
		p.refuse(r, err, undefinedOptionsFix)
	case endsTLS:
		return listeners.Handshake{Name: options.Name, TLSSettings: options.TLSSettings}
	case options.ClientAuth.Requires():
		p.refuse(r, fmt.Errorf("the TLS options %q require a client certificate, and the route does not end TLS", options.Name), "let it end TLS")
	}
	return none
}

// addClientCAs adds the secrets that a listener verifies clients with to the plan.
func (p *planner) addClientCAs(listener listeners.Spec) {
	for _, handshake := range listener.Handshakes() {
		if handshake.ClientAuth.Verifies() {
			options, _ := p.tlsOptions(handshake.Name) // A handshake verifies only with options that can be used.
			p.plan.clientCAs = lists.AppendNew(p.plan.clientCAs, translate.Secret{Name: translate.ClientCASecret(options.Name), Chain: options.ClientCAs})
		}
	}
}
