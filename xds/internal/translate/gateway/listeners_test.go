package gateway

import (
	"crypto/tls"
	"net/http"
	"net/netip"
	"slices"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// fleetWith returns a fleet with a certificate, the TLS options staff and modern, and one listener.
func fleetWith(listener fleet.Listener) *fleet.Fleet {
	listener.Name, listener.Address, listener.Routes = "web", netip.MustParseAddrPort("127.0.0.1:80"), fleet.AllRoutes
	return &fleet.Fleet{
		Name: "edge", Default: true, Namespaces: []string{"default", "other"}, Listeners: []fleet.Listener{listener},
		Certificates: []fleet.CertificateUse{{Name: "all", Hosts: []string{"*.test"}}},
		TLSOptions: []fleet.TLSOptions{
			{Name: "staff", TLSSettings: fleet.TLSSettings{ClientAuth: fleet.RequireVerified}, ClientCAs: fleet.File{Content: "CA"}},
			{Name: "modern", TLSSettings: fleet.TLSSettings{MinVersion: tls.VersionTLS13}},
		},
	}
}

// forwards reports whether any rule of a service's routes leads to instances, or answers 200 itself.
func forwards(plan Plan, service string) bool {
	for _, rule := range plan.Tables[0].Rules {
		answers := func(o routing.Outcome) bool { return o.Answer.Status == http.StatusOK }
		if rule.Name == service && (len(rule.To) > 0 || slices.ContainsFunc(rule.Outcomes, answers)) {
			return true
		}
	}
	return false
}

var (
	listenerGuard = routing.Name{Dialect: "traefik", Name: "guard"}
	onlyLAN       = routing.AllowIPs{Ranges: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}
)

func definingGuard(service string, steps ...routing.Step) *Exposure {
	definition := merged.Middleware{Fleet: "edge", Middleware: routing.Middleware{Name: listenerGuard, Steps: steps}}
	return &Exposure{Service: named(service), Middlewares: []merged.Middleware{definition}}
}

func TestOnlyTheAllowedServicesDefineAListenersMiddleware(t *testing.T) {
	anyone, owner := named("*"), named("owner")
	for name, c := range map[string]struct {
		from     catalog.ServiceName
		definers []*Exposure
		problem  string
	}{
		"one of the namespace":      {anyone, []*Exposure{definingGuard("owner", onlyLAN)}, ""},
		"two that agree":            {anyone, []*Exposure{definingGuard("older", onlyLAN), definingGuard("owner", onlyLAN)}, ""},
		"an older one that is open": {anyone, []*Exposure{definingGuard("older"), definingGuard("owner", onlyLAN)}, "differently"},
		"a rival that has no say":   {owner, []*Exposure{definingGuard("older"), definingGuard("owner", onlyLAN)}, ""},
		"only a stranger":           {owner, []*Exposure{definingGuard("older")}, "is not defined"},
		"another namespace":         {anyone, []*Exposure{definingGuard("other/owner", onlyLAN)}, "is not defined"},
		"one that is broken":        {anyone, []*Exposure{definingGuard("owner", routing.Refuse{Reason: "a plugin"})}, "a plugin"},
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetWith(fleet.Listener{Protocol: fleet.HTTP, Middlewares: []routing.Name{listenerGuard}, MiddlewaresFrom: []catalog.ServiceName{c.from}})
			// Its own definition counts for nothing on the listener.
			shop := definingGuard("other/shop")
			shop.Routes = []routing.Route{on()}
			outcome := plannedFor(t, f, &Cache{}, c.problem, append(c.definers, shop)...).Tables[0].Rules[0].Outcomes[0]
			guarded := len(routing.StepsOf[routing.AllowIPs](outcome.Steps)) == 1
			if closed := outcome.Answer.Status == http.StatusForbidden; closed != (c.problem != "") || !closed && !guarded {
				t.Errorf("the outcome is %+v", outcome)
			}
		})
	}
}

func TestAListenersGuardsHoldForItsTCPRoutes(t *testing.T) {
	db := &Exposure{Service: named("db"), TCPRoutes: []routing.TCPRoute{{Rule: routing.When(routing.HostIs("db.test")), TLS: routing.PassTLS}}}
	password := routing.BasicAuth{Users: []routing.User{{Name: "ann", Hash: "{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="}}}
	for name, c := range map[string]struct {
		listener fleet.Listener
		step     routing.Step
		problem  string
		lists    int
	}{
		"an address list": {fleet.Listener{Protocol: fleet.HTTPS, Passthrough: true}, onlyLAN, "", 1},
		"a password":      {fleet.Listener{Protocol: fleet.HTTPS, Passthrough: true}, password, "only for HTTP", 0},
		"an entry point":  {fleet.Listener{Protocol: fleet.Auto}, onlyLAN, "", 0},
		"closed":          {fleet.Listener{Protocol: fleet.Auto, Closed: "a plugin"}, onlyLAN, "is closed: a plugin", 0},
	} {
		t.Run(name, func(t *testing.T) {
			c.listener.Middlewares = []routing.Name{{Name: "guard"}}
			f := fleetWith(c.listener)
			f.Middlewares = []routing.Middleware{{Name: c.listener.Middlewares[0], Steps: []routing.Step{c.step}}}
			tcp := plannedFor(t, f, &Cache{}, c.problem, db).Listeners[0].TCPRoutes[0]
			if len(tcp.AddressLists) != c.lists || (len(tcp.To) == 0) != (c.problem != "") {
				t.Errorf("the route is %+v", tcp)
			}
		})
	}
}

func TestARouteIsNeverServedWithoutTheClientCertificateThatItRequires(t *testing.T) {
	host := routing.HostIs("a.test")
	staff := func(conditions ...routing.Condition) *Exposure {
		return exposing("vault", with(on(conditions...), routing.UseTLSOptions{Name: "staff"}))
	}
	for name, c := range map[string]struct {
		change    func(*fleet.Fleet)
		exposures []*Exposure
		problem   string
		served    bool
	}{
		"alone":                       {nil, []*Exposure{staff(host)}, "", true},
		"beside a route without":      {nil, []*Exposure{staff(host, routing.PathUnder("/a")), exposing("web", on(host))}, "differ in their TLS options", false},
		"beside another namespace's":  {nil, []*Exposure{staff(host, routing.PathUnder("/a")), exposing("other/web", on(host))}, "other/web", true},
		"with no host":                {nil, []*Exposure{staff()}, "names no host", false},
		"with a pattern for its host": {nil, []*Exposure{staff(routing.HostMatches("a"))}, "names no host", false},
		"in plain text":               {func(f *fleet.Fleet) { f.Listeners[0].Protocol = fleet.HTTP }, []*Exposure{staff(host)}, "", false},
		"with a fixed answer": {
			func(f *fleet.Fleet) { f.Listeners[0].Protocol = fleet.HTTP },
			[]*Exposure{exposing("vault", with(on(host), routing.UseTLSOptions{Name: "staff"}, routing.Respond{Status: http.StatusOK}))}, "", false,
		},
		"with no CA":           {func(f *fleet.Fleet) { f.TLSOptions[0].ClientCAs.Content = "" }, []*Exposure{staff(host)}, "no CA", false},
		"with no such options": {func(f *fleet.Fleet) { f.TLSOptions = nil }, []*Exposure{staff(host)}, "is not defined", false},
		"with a broken default": {
			func(f *fleet.Fleet) { f.TLSOptions[0] = fleet.TLSOptions{Name: "default", Fault: "a typo"} }, []*Exposure{exposing("vault", on(host))}, "a typo", false,
		},
		"that the operator ignores": {
			func(f *fleet.Fleet) { f.TLSOptions, f.Tags.Traefik.IgnoredTLSOptions = nil, []string{"staff"} }, []*Exposure{staff(host)}, "", true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetWith(fleet.Listener{Protocol: fleet.HTTPS})
			if c.change != nil {
				c.change(f)
			}
			if served := forwards(plannedFor(t, f, &Cache{}, c.problem, c.exposures...), "vault"); served != c.served {
				t.Errorf("served is %t", served)
			}
		})
	}
}

func TestTLSOptionsAndTrustedRangesLeaveOtherFilterChainsAlone(t *testing.T) {
	chainsOf := func(f *fleet.Fleet, exposures ...*Exposure) []*listenerv3.FilterChain {
		var listener listenerv3.Listener
		expectEncoded(t, plannedFor(t, f, &Cache{}, "", exposures...).Listeners[0], &listener)
		return listener.GetFilterChains()
	}
	expectKept := func(what string, chain *listenerv3.FilterChain, after []*listenerv3.FilterChain) {
		if !slices.ContainsFunc(after, func(other *listenerv3.FilterChain) bool { return proto.Equal(chain, other) }) {
			t.Errorf("%s drains %s", what, chain.GetName())
		}
	}
	f, vault := fleetWith(fleet.Listener{Protocol: fleet.HTTPS}), exposing("vault", with(on(routing.HostIs("a.test")), routing.UseTLSOptions{Name: "staff"}))
	before, withVault := chainsOf(f), chainsOf(f, vault)
	expectKept("a host with TLS options", before[0], withVault)
	f.TLSOptions[0].ClientCAs.Content = "another CA"
	expectKept("a new CA", withVault[1], chainsOf(f, vault))

	f.Listeners[0].TrustedProxies = onlyLAN.Ranges
	untrusted := chainsOf(f)[0]
	f.Listeners[0].TrustedProxies = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	expectKept("another trusted range", untrusted, chainsOf(f))
}

func TestAnOlderServiceKeepsThePlainHTTPOfAnEntryPoint(t *testing.T) {
	f, web := fleetWith(fleet.Listener{Protocol: fleet.Auto}), on(routing.HostIs("a.test"))
	web.Listeners = []string{"web"}
	for problem, listeners := range map[string][]string{"would take the plain HTTP": {"web"}, "only to a route that names it": nil} {
		db := &Exposure{Service: named("db"), TCPRoutes: []routing.TCPRoute{{Placement: routing.Placement{Listeners: listeners}, Rule: routing.Always()}}}
		if tcp := plannedFor(t, f, &Cache{}, problem, exposing("web", web), db).Listeners[0].TCPRoutes; len(tcp) > 0 {
			t.Errorf("the port goes to %+v", tcp)
		}
	}
}

func TestANewGuardOfAListenerIsANarrowing(t *testing.T) {
	f, shop := fleetWith(fleet.Listener{Protocol: fleet.HTTP}), exposing("shop", on())
	rules := AccessRulesOf(plannedFor(t, f, &Cache{}, "", shop).Parts)
	f.Listeners[0].Middlewares, f.Listeners[0].MiddlewaresFrom = []routing.Name{listenerGuard}, []catalog.ServiceName{named("*")}
	guarded := plannedFor(t, f, &Cache{}, "", shop, definingGuard("owner", onlyLAN)).Parts
	if first, again := rules.Update(guarded), rules.Update(guarded); !first || again {
		t.Errorf("it narrows %t, and again %t", first, again)
	}
}

func TestWhatNobodyListsIsNotOutOfOrderBehindAListenersPassword(t *testing.T) {
	f := fleetWith(fleet.Listener{Protocol: fleet.HTTPS, Middlewares: []routing.Name{{Name: "guard"}}})
	password := routing.BasicAuth{Users: []routing.User{{Name: "ann", Hash: "{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="}}}
	f.Middlewares = []routing.Middleware{{Name: routing.Name{Name: "guard"}, Steps: []routing.Step{password}}}
	route := with(on(routing.HostIs("a.test")), routing.UseTLSOptions{Name: "modern"}, routing.DenyLoop{Header: "X-Traefik-Router", Mark: "a"})
	route.InListedOrder = true
	if !forwards(plannedFor(t, f, &Cache{}, "", exposing("shop", route)), "shop") {
		t.Error("the route is not served")
	}
}

func TestNoRollbackTakesAListenersGuardAway(t *testing.T) {
	f := fleetWith(fleet.Listener{Protocol: fleet.HTTP, Middlewares: []routing.Name{listenerGuard}, MiddlewaresFrom: []catalog.ServiceName{named("*")}})
	shop, guard := exposing("shop", on()), definingGuard("owner", onlyLAN)
	accepted := plannedFor(t, f, &Cache{}, "", shop, definingGuard("owner")).Parts
	plan := plannedFor(t, f, &Cache{}, "", shop, guard)
	for range removed {
		part := plan.Parts[slices.IndexFunc(plan.Parts, func(part Part) bool { return part.Key.kind == listenerPart })]
		plan, _ = PlanFleet(f, []*Exposure{shop, guard}, catalogOf(f, shop, guard), Rollbacks{part.Key: plan.RollBack(part, accepted)}, &Cache{})
		if forwards(plan, "shop") {
			t.Errorf("the listener is open after rollback %d", part.Rollback.level+1)
		}
	}
}
