package gateway

import (
	"net/http"
	"slices"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

const misdirectedRule = "~misdirected"

// misdirected answers 421 for the hosts that TCP routes take on an HTTPS listener. A browser asks
// for such a host on the HTTP/2 connection of another that shares a certificate with it, and after
// a 421 opens a connection of its own.
func misdirected(tcpRoutes []listeners.TCPRoute, rules []routetable.Rule) (answers []routetable.Rule) {
	if len(tcpRoutes) == 0 {
		return nil
	}
	routed := map[string]bool{}
	for _, rule := range rules {
		routed[routetable.DomainOf(rule.Match)] = true
	}
	for _, tcp := range tcpRoutes {
		// A host with HTTP routes of its own has clients that send no server name, as load balancers do.
		if domain := routetable.DomainOf(tcp.Match); domain != routetable.AnyHost && routed[domain] {
			continue
		}
		// A new connection of the same client might not offer that protocol.
		if slices.ContainsFunc(tcp.Match, func(c routing.Condition) bool { return c.Subject == routing.ALPN }) {
			continue
		}
		outcome := routing.Outcome{When: tcp.Match, Answer: routing.Answer{Status: http.StatusMisdirectedRequest}}
		answers = append(answers, routetable.Rule{Name: misdirectedRule, Match: tcp.Match, Outcomes: []routing.Outcome{outcome}})
	}
	return answers
}
