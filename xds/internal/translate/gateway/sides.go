package gateway

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// A listener of [fleet.Auto] is planned as an HTTP listener and an HTTPS listener that share a port, a route table and TCP routes.

// side is the HTTP that a listener speaks in plain text, or that over TLS.
type side struct {
	*listenerPlan
	// matches are in the order in which they are tried.
	matches []rankedMatch
}

// sidesOf returns a listener's two sides, its only one, or none.
func (p *planner) sidesOf(l *listenerPlan) []side {
	switch {
	case !l.ReadsHTTP():
		return nil
	case l.Protocol != fleet.Auto:
		return []side{{l, p.ranked(l, false)}}
	}
	half := func(protocol fleet.Protocol, without routing.Transport) side {
		half := *l
		half.Protocol, half.isSide = protocol, true
		half.routes = lists.Filter(l.routes, func(r *resolvedRoute) bool { return l.transportOf(r) != without })
		return side{&half, p.ranked(&half, false)}
	}
	return []side{half(fleet.HTTP, routing.TLSOnly), half(fleet.HTTPS, routing.PlainOnly)}
}

// needsTLS reports whether any of the side's routes is for TLS alone.
func (s side) needsTLS() bool {
	return slices.ContainsFunc(s.matches, func(m rankedMatch) bool { return s.transportOf(m.resolvedRoute) == routing.TLSOnly })
}

// takesServerNames reports whether the match of a TCP route comes before the HTTP routes of the hosts that it covers.
func (m rankedMatch) takesServerNames() bool {
	return m.tls != routing.IgnoreTLS && slices.ContainsFunc(m.match, routetable.IsOnHost)
}

// divideConnections keeps the TCP routes of a listener of [fleet.Auto] from the connections that Traefik gives to others. One without
// TLS leaves TLS alone, unless nothing else wants it. One for any server name leaves those of the HTTP routes alone.
func divideConnections(listener *listeners.Spec, sides []side) {
	secure := sides[1]
	wantsTLS := secure.needsTLS() || len(secure.matches) > 0 && len(listener.Certificates) > 0 ||
		slices.ContainsFunc(listener.TCPRoutes, listeners.TCPRoute.NeedsClientHello)
	listener.ServerMaySpeakFirst = !wantsTLS && len(listener.TCPRoutes) > 0
	for i := range listener.TCPRoutes {
		switch tcp := &listener.TCPRoutes[i]; {
		case tcp.TLS == routing.IgnoreTLS:
			tcp.PlainOnly = wantsTLS
		case !slices.ContainsFunc(tcp.Match, routetable.IsOnHost):
			domains := lists.SortedSet(lists.Map(secure.matches, func(m rankedMatch) string { return m.domain }))
			tcp.Except = slices.DeleteFunc(domains, func(domain string) bool { return domain == routing.AnyHost })
		}
	}
}

// keepPlainTextForOldest takes off a listener of [fleet.Auto] the TCP routes without TLS that would take the port from an older
// service: from its TCP route, or from an HTTP route that names the listener.
func (p *planner) keepPlainTextForOldest(l *listenerPlan) {
	isPlainTCP := func(r *resolvedRoute) bool { return r.isTCP && r.tls == routing.IgnoreTLS }
	plain := *l
	plain.routes = lists.Filter(l.routes, isPlainTCP)
	if len(plain.routes) == 0 {
		return
	}
	p.keepPortForOldest(&plain)
	l.routes = append(slices.DeleteFunc(l.routes, isPlainTCP), plain.routes...)
	web := lists.Filter(l.routes, func(r *resolvedRoute) bool {
		return !r.isTCP && len(r.Listeners) > 0 && l.transportOf(r) != routing.TLSOnly && !r.owner.departed
	})
	if len(web) == 0 {
		return
	}
	oldest := slices.MinFunc(web, p.oldestFirst)
	p.leaveOut(l, func(r *resolvedRoute) error {
		if isPlainTCP(r) && r.owner != oldest.owner && p.oldestFirst(oldest, r) < 0 {
			return fmt.Errorf("it would take the plain HTTP of %q of %s, which is older", oldest.Tags, oldest.owner)
		}
		return nil
	})
}

// handshakeTest is what a rule asks of a connection's label. It answers 421 to any other, after which a browser opens a
// connection for the very host. The zero value asks nothing.
type handshakeTest struct {
	needed bool
	// label is empty for a connection that has none.
	label string
}

// confine makes some rules apply only to the side's own connections, and serve only those that pass a test. Envoy cannot negate
// a condition on the label, so the order of the outcomes does that.
func (s side) confine(rules []routetable.Rule, listener listeners.Spec, test handshakeTest) {
	anyTLS := routing.Condition{Subject: routing.Handshake, Test: routing.StartsWith, Value: listeners.TLSLabel}
	var ofSide routing.Match
	if s.isSide && s.ServesTLS() {
		ofSide = routing.Match{anyTLS}
	} else if s.isSide {
		ofSide = routing.Match{{Subject: routing.Handshake, Value: listener.Label(nil)}}
	}
	served := ofSide
	if test.label != "" {
		served = routing.Match{{Subject: routing.Handshake, Value: test.label}}
	}
	for i := range rules {
		rule := &rules[i]
		rule.TLS = s.ServesTLS()
		if served != nil {
			rule.Outcomes = lists.Map(rule.Outcomes, func(o routing.Outcome) routing.Outcome {
				o.When = slices.Concat(o.When, served)
				return o
			})
		}
		for _, matches := range [][]routing.Match{rule.Ambiguous.Before, rule.Ambiguous.After} {
			for j := range matches {
				matches[j] = slices.Concat(matches[j], ofSide)
			}
		}
	}
	if !test.needed || len(rules) == 0 {
		return
	}
	first, last := &rules[0], &rules[len(rules)-1]
	wrong := routing.Outcome{When: slices.Concat(first.Match, ofSide), Answer: routing.Answer{Status: http.StatusMisdirectedRequest}}
	if test.label == "" {
		wrong.When = append(wrong.When, anyTLS)
		first.Outcomes = slices.Concat([]routing.Outcome{wrong}, first.Outcomes)
	} else {
		last.Outcomes = append(last.Outcomes, wrong)
	}
}
