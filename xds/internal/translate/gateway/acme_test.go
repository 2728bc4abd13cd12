package gateway

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

func acmeFleet() *fleet.Fleet {
	return &fleet.Fleet{
		Name: "edge", Default: true, Namespaces: []string{"default", "other"},
		Listeners: []fleet.Listener{
			{Name: "web", Address: netip.MustParseAddrPort("127.0.0.1:80"), Protocol: fleet.HTTP, Routes: fleet.AllRoutes},
			{Name: "secure", Address: netip.MustParseAddrPort("127.0.0.1:443"), Protocol: fleet.HTTPS, Routes: fleet.AllRoutes},
		},
		Resolvers:    []fleet.Resolver{{Name: "le", Domains: []string{"a.test"}, Listeners: []string{"web"}}},
		Certificates: []fleet.CertificateUse{{Name: "file", Hosts: []string{"*.file.test"}}},
	}
}

func TestWhatRoutesMayOrder(t *testing.T) {
	asking := func(resolver string, c routing.Condition) routing.Route {
		route := on(c)
		route.ACME.Resolver = resolver
		return route
	}
	listing := asking("le", routing.HostIs("a.test"))
	listing.ACME.Certificates = [][]string{{"a.test", "bound.a.test"}}
	for name, c := range map[string]struct {
		route         routing.Route
		want, problem string
	}{
		"within the domains":  {asking("LE", routing.HostIs("x.y.a.test")), "[[x.y.a.test]]", ""},
		"the same ending":     {asking("le", routing.HostIs("evila.test")), "[]", "outside the domains"},
		"covered by a file":   {asking("le", routing.HostIs("x.file.test")), "[]", ""},
		"a wildcard":          {asking("le", routing.HostUnder("a.test")), "[]", "needs DNS-01"},
		"no host":             {asking("le", routing.PathUnder("/a")), "[]", "names no host"},
		"an unknown resolver": {asking("el", routing.HostIs("a.test")), "[]", `resolver "el"`},
		"another's host":      {asking("le", routing.HostIs("bound.a.test")), "[]", "binds that to"},
		"another's, listed":   {listing, "[[a.test]]", "bound.a.test belongs to"},
		"not asking":          {on(routing.HostIs("a.test")), "[]", ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := acmeFleet()
			f.Hosts = routing.HostOwners{"bound.a.test": {First: []string{"other"}, Exclusive: true}}
			requests := plannedFor(t, f, &Cache{}, c.problem, exposing("app", c.route)).CertificateDemand.Requests
			if got := fmt.Sprint(lists.Map(requests, func(r fleet.CertificateRequest) []string { return r.Names })); got != c.want {
				t.Errorf("it asks for %s, want %s", got, c.want)
			}
		})
	}
}

func TestOnlyAHostsOwnNamespaceOrdersForIt(t *testing.T) {
	own, asking := on(routing.HostIs("a.test")), on(routing.HostIs("a.test"), routing.PathUnder("/other"))
	asking.ACME.Resolver = "le"
	younger := exposing("younger", asking)
	younger.Service.Namespace = "other"
	if got := plannedFor(t, acmeFleet(), &Cache{}, "a.test belongs to", exposing("older", own), younger).CertificateDemand.Requests; got != nil {
		t.Errorf("it asks for %v", got)
	}
}

func TestAListenerOrdersNothingForAHostThatItPassesOn(t *testing.T) {
	passing, ending := &resolvedRoute{isTCP: true, tls: routing.PassTLS}, &resolvedRoute{owner: exposing("app")}
	passing.rule = routing.When(routing.HostIs("own.a.test"))
	ending.rule = slices.Concat(passing.rule, routing.When(routing.HostIs("b.a.test")))
	p := &planner{fleet: acmeFleet()}
	p.fleet.Namespaces, p.fleet.Listeners[1].ACME = []string{"default"}, "le"
	p.listeners = []*listenerPlan{{Listener: p.fleet.Listeners[1], routes: []*resolvedRoute{passing, ending}}}
	p.findCertificateDemand()
	if got := p.plan.CertificateDemand.Requests; len(got) != 1 || got[0].Names[0] != "b.a.test" {
		t.Errorf("it asks for %v", got)
	}
}

func TestChallengesComeBeforeAllElse(t *testing.T) {
	f := acmeFleet()
	f.Listeners[0].Redirect.RedirectScheme = routing.RedirectScheme{Scheme: "https", Port: 443, Status: routing.RedirectStatus{Get: 301, Other: 308}}
	f.ChallengeAnswers = []fleet.ChallengeAnswer{
		{Listeners: []string{"web"}, Hosts: []string{""}, Thumbprint: "first"}, {Listeners: []string{"web"}, Hosts: []string{"b.test"}, Thumbprint: "second"},
	}
	tables := plannedFor(t, f, &Cache{}, "", exposing("app", on(routing.HostIs("b.test")))).Tables
	for i, want := range []string{"second", "first"} {
		if outcome := tables[0].Rules[i].Outcomes[0]; outcome.Answer.Thumbprint != want || len(outcome.Steps) > 0 {
			t.Errorf("rule %d has %+v", i, outcome)
		}
	}
	if slices.ContainsFunc(tables[1].Rules, func(r routetable.Rule) bool { return r.Name == challengeRule }) {
		t.Error("a listener that no resolver names answers challenges")
	}
}

func TestPatternsKeepTheCertificatesThatTheyMayServe(t *testing.T) {
	for want, c := range map[string]routing.Condition{
		"[*.a.test x.b.test y.c.test]": routing.PathUnder("/"),
		"[x.b.test]":                   routing.HostUnder("b.test"),
		"[*.a.test y.c.test]":          routing.HostMatches(`^y\.`),
		"[]":                           routing.HostIs("other.test"),
	} {
		f := acmeFleet()
		f.Certificates = append(f.Certificates, fleet.CertificateUse{Name: "acme", Hosts: []string{"*.a.test", "x.b.test", "y.c.test"}, ByACME: true})
		if got := fmt.Sprint(plannedFor(t, f, &Cache{}, "", exposing("app", on(c))).CertificateDemand.Matched); got != want {
			t.Errorf("%v keeps %s, want %s", c, got, want)
		}
	}
}
