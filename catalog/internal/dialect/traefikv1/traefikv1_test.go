package traefikv1

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/dialecttest"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const digest = "W6ph5Mm5Pz8GgiULbPgzG37mj9g="

func testFleet() *fleet.Fleet {
	return &fleet.Fleet{
		Tags: fleet.Tags{Domain: "d.test", ExposeByDefault: true},
		Listeners: []fleet.Listener{
			{Name: "http", Protocol: fleet.HTTP, Routes: fleet.AllRoutes, Address: netip.MustParseAddrPort("127.0.0.1:80")},
			{Name: "https", Protocol: fleet.HTTPS, Routes: fleet.AllRoutes, Address: netip.MustParseAddrPort("127.0.0.1:8443")},
			{Name: "inner", Protocol: fleet.HTTP, Routes: fleet.NamedRoutes, Address: netip.MustParseAddrPort("127.0.0.1:81")},
		},
	}
}

// app takes one label on each line, in which "." at the start stands for "traefik.".
func app(labels string) dialect.Subject {
	subject := consul(labels)
	subject.Service.Name = "shop-web"
	subject.App = &catalog.App{ID: "/shop/web", Ports: []catalog.AppPort{{}, {Name: "admin"}, {UDP: true}}}
	return subject
}

func consul(tags string) dialect.Subject {
	return dialect.Subject{Service: catalog.ServiceName{Name: "api"}, Tags: SplitList(strings.ReplaceAll("\n"+tags, "\n.", "\ntraefik."), "\n")}
}

func read(t *testing.T, f *fleet.Fleet, subject dialect.Subject) dialect.Reading {
	t.Helper()
	parser, err := New(f)
	if err != nil {
		t.Fatal(err)
	}
	return parser.Read(subject)
}

func TestARouteIsNotShownWithTheValueOfAHeader(t *testing.T) {
	for rule, want := range map[string]string{"Host:a": "Host:a", "Host:a;Headers:X-Key,hunter2": "…", "Query:token=hunter2": "…"} {
		routes := read(t, testFleet(), consul(".frontend.rule="+rule)).Routes
		if len(routes) != 1 || routes[0].Tags != "traefik.frontend.rule="+want {
			t.Errorf("%s gives %+v", rule, routes)
		}
	}
}

func TestClaims(t *testing.T) {
	for tags, want := range map[string]struct{ ofConsul, ofApp bool }{
		"":                                   {false, true},
		".enable=true":                       {false, true},
		".frontend.rule=Host:a":              {true, true},
		".frontend.typo=1":                   {true, true},
		".frontends.a.rule=Host:a":           {true, true},
		".admin.portIndex=1":                 {true, true},
		".http.port=80":                      {true, true},
		".http.routers.a.rule=x":             {false, false},
		".HTTP.routers.a.rule=x":             {false, false},
		".marathon.ipaddressidx=1":           {false, false},
		".tcp.routers.a.rule=x\n.port=80":    {true, true},
		".http.services.a.loadbalancer.port": {false, false},
		"other.frontend.rule=Host:a":         {false, true},
	} {
		if ofConsul, ofApp := Claims(consul(tags), ""), Claims(app(tags), "traefik"); ofConsul != want.ofConsul || ofApp != want.ofApp {
			t.Errorf("%q: got %t and %t, want %+v", tags, ofConsul, ofApp, want)
		}
	}
}

func TestWhichRoutesAServiceGets(t *testing.T) {
	closed := func(f *fleet.Tags) { f.ExposeByDefault = false }
	constrained := func(f *fleet.Tags) { f.Traefik.Constraints = []string{"tag==pub*", "tag != *.old", "Tag(`v2`)"} }
	compatible := func(f *fleet.Tags) { f.Traefik.MarathonLBCompatibility = true }
	worker := app("")
	worker.App.Ports = nil
	const own = "Host:shop-web.d.test>app.shop-web"
	for name, test := range map[string]struct {
		subject       dialect.Subject
		change        func(*fleet.Tags)
		want, mistake string
	}{
		"default":              {subject: app(""), want: own},
		"worker":               {subject: worker},
		"no domain":            {app(""), func(f *fleet.Tags) { f.Domain = "" }, "Host:shop-web>app.shop-web", ""},
		"own domain":           {subject: app(".domain=e.test"), want: "Host:shop-web.e.test>app.shop-web"},
		"groups":               {app(""), func(f *fleet.Tags) { f.Traefik.GroupsAsSubdomains = true }, "Host:web.shop.d.test>app.shop-web", ""},
		"prefix":               {app(".enable=false\nedge.backend=b"), func(f *fleet.Tags) { f.Traefik.Prefix = "edge" }, "Host:shop-web.d.test>b", ""},
		"opted out":            {subject: app(".enable=false\n.nonsense=1")},
		"closed":               {app(".tags=a"), closed, "", ""},
		"opted in":             {app(".enable=true"), closed, own, ""},
		"forgot to opt in":     {app(".frontend.rule=Host:a"), closed, "", "add traefik.enable=true"},
		"unclear":              {app(".enable=yes"), closed, "", "neither true nor false"},
		"unclear, and exposed": {subject: app(".enable=no"), mistake: "neither true nor false"},
		"whole path":           {subject: app(".frontend.rule=Path:/a"), want: "Path:/a>app.shop-web", mistake: "slash at the end"},
		"constraints hold":     {app(".tags=x, public"), constrained, own, ""},
		"tag is missing":       {app("HAPROXY_GROUP=public"), constrained, "", ""},
		"tag is unwanted":      {app(".tags=public,a.old"), constrained, "", ""},
		"group as tag":         {app("HAPROXY_GROUP=public"), func(f *fleet.Tags) { constrained(f); compatible(f) }, own, ""},
		"vhost unheeded":       {subject: app("HAPROXY_0_VHOST=v.test"), want: own},
		"vhost":                {app("HAPROXY_0_VHOST=v.test,w.test"), compatible, "Host:v.test,w.test>app.shop-web", ""},
		"rule over vhost":      {app("HAPROXY_0_VHOST=v.test\n.frontend.rule=Path:/"), compatible, "Path:/>app.shop-web", ""},
		"another's pool":       {subject: app(".backend=/shop/cart"), want: "Host:shop-web.d.test>app.shop-cart"},
		"bad rule":             {subject: app(".frontend.rule=Hots:a"), mistake: `"Hots"`},
		"case of a label":      {subject: app(".frontend.Rule=Path:/"), want: own, mistake: "did you mean frontend.rule?"},
		"case of a tag":        {subject: consul(".frontend.Rule=Path:/"), want: "Path:/>api"},
		"later tags":           {subject: consul(".tags=a\n.http.services.a.loadbalancer.server.port=1"), want: "Host:api.d.test>api"},
		"variables":            {subject: consul(".frontend.rule=Host:x.{{ .ServiceName }}.{{.Domain}}"), want: "Host:x.api.d.test>api"},
		"frontends":            {subject: consul(".frontends.b.rule=PathPrefix:/b\n.frontends.c.passHostHeader=false"), want: "Host:api.d.test>api PathPrefix:/b>api Host:api-c.d.test>api.c"},
		"segments": {
			subject: app(".a.portIndex=1\n.b.frontend.rule=PathPrefix:/b\n.b.backend=pool\n.weight=x"), mistake: "traefik.weight",
			want: "Host:a.shop-web.d.test>app.shop-web-service-a PathPrefix:/b>pool",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := testFleet()
			if test.change != nil {
				test.change(&f.Tags)
			}
			reading := read(t, f, test.subject)
			var got []string
			for _, route := range reading.Routes {
				_, rule, _ := strings.Cut(route.Tags, "=")
				got = append(got, rule+">"+route.To[0].Backend.Name)
			}
			dialecttest.ExpectEqual(t, test.want, strings.Join(got, " "))
			dialecttest.ExpectMistake(t, reading, test.mistake)
		})
	}
}

func TestBadConstraintsAreRefused(t *testing.T) {
	for _, entry := range []string{"tag==", "tag==a,tag==b", "tag!=a && tag!=b", `tag!="a"`} {
		if _, err := New(&fleet.Fleet{Tags: fleet.Tags{Traefik: fleet.TraefikOptions{Constraints: []string{entry}}}}); err == nil {
			t.Errorf("%q was accepted", entry)
		}
	}
}

func TestPlacement(t *testing.T) {
	routes := read(t, testFleet(), app(".a.frontend.priority=7\n.frontend.priority=0\n.b.port=1\n.frontend.entryPoints=http, inner\n.frontend.rule=Path:/abc")).Routes
	listeners, tags := []string{"http", "inner"}, "traefik.frontend.rule=Path:/abc"
	dialecttest.ExpectEqual(t, routing.Placement{Name: "segment.a@traefik-v1", Tags: tags, Listeners: listeners, Priority: 7}, routes[0].Placement)
	dialecttest.ExpectEqual(t, routing.Placement{Name: "segment.b@traefik-v1", Tags: tags, Listeners: listeners, Priority: 9}, routes[1].Placement)
}

func TestMembership(t *testing.T) {
	type member = dialect.Membership
	same := func(*member) {}
	out := func(m *member) { m.Weight, m.Address = new(uint32(0)), address.Demand{} }
	outOnItsPort := func(m *member) { m.Weight = new(uint32(0)) }
	steps := func(steps ...routing.Step) func(*member) { return func(m *member) { m.Steps = steps } }
	ejection := func(percent uint32, networkOnly bool) func(*member) {
		return func(m *member) {
			m.Upstream.Ejection = routing.Ejection{Percent: percent, NetworkOnly: networkOnly, For: 10 * time.Second}
		}
	}
	const check, sticky, breaker = "\n.backend.healthcheck.", "\n.backend.loadbalancer.stickiness", ".backend.circuitbreaker.expression="
	for _, test := range []struct {
		labels  string
		want    func(*member)
		mistake string
	}{
		{".portIndex=1", func(m *member) { m.Address.Port.Label = "index.1" }, ""},
		{".portName=admin", func(m *member) { m.Address.Port.Label = "admin" }, ""},
		{".port=80\n.portIndex=1", func(m *member) { m.Address.Port = address.Port{Number: 80} }, ""},
		{".port=0", out, "from 1 to 65535"},
		{".portIndex=2", out, "UDP"},
		{".portIndex=3", out, "from 0 to 2"},
		{".ipAddressIdx=1", func(m *member) { m.IPIndex = 1 }, ""},
		{".ipAddressIdx=-1", outOnItsPort, "ipAddressIdx"},
		{".protocol=https", func(m *member) { m.Upstream.TLS.Enabled = true }, "request's host"},
		{".protocol=h2c", func(m *member) { m.Upstream.Protocol = catalog.HTTP2 }, ""},
		{".protocol=htps", outOnItsPort, "none of"},
		{".weight=0", func(m *member) { m.Weight = new(uint32(1)) }, ""},
		{".weight=5", func(m *member) { m.Weight = new(uint32(5)) }, ""},
		{".frontend.passHostHeader=false", func(m *member) { m.Upstream.HostIsAddress = true }, ""},
		{".backend.loadbalancer.method=wrr", same, ""},
		{".backend.loadbalancer.method=drr", func(m *member) { m.Upstream.Balance = routing.LeastRequest }, "approximated"},
		{".backend.loadbalancer.sticky=true", steps(routing.Sticky{Cookie: "_TRAEFIK_BACKEND"}), "placed afresh"},
		{sticky + "=true" + sticky + ".cookieName=a b" + sticky + ".secure=true" + sticky + ".sameSite=lax", steps(routing.Sticky{Cookie: "a_b", Secure: true, SameSite: "Lax"}), "placed afresh"},
		{".backend.maxconn.amount=3\n.backend.maxconn.extractorfunc=request.host", steps(routing.LimitConcurrency{Max: 3}), "503"},
		{".backend.maxconn.amount=3\n.backend.maxconn.extractorfunc=client.ip", steps(routing.LimitConcurrency{Max: 3}), "together"},
		{breaker + "NetworkErrorRatio() > 0.5", ejection(50, true), "approximated"},
		{breaker + "LatencyAtQuantileMS(50.0) > 50 || ResponseCodeRatio(500, 600, 0, 600) > 0.25", ejection(25, false), "approximated"},
		{breaker + "NetworkErrorRatio() > 1", same, ""},
		{breaker + "LatencyAtQuantileMS(50.0) > 50", same, "ignored"},
		{check + "interval=1s", same, "without a path"},
		{check + "path=/a b", same, "there is no check"},
		{check + "path=/ok" + check + "interval=1s" + check + "port=81" + check + "scheme=https" + check + "hostname=h" + check + "headers=A:b", func(m *member) {
			m.CheckPort.Number = 81
			m.Upstream.Check = routing.Check{
				Type: routing.HTTPCheck, Path: "/ok", Interval: time.Second, Timeout: 5 * time.Second,
				Elsewhere: true, TLS: routing.CheckOverTLS, Host: "h", Headers: "A: b\n", AcceptRedirects: true,
			}
		}, ""},
		{".backend.buffering.maxResponseBodyBytes=1", same, "not supported"},
	} {
		t.Run(test.labels, func(t *testing.T) {
			want := member{Address: address.Demand{Port: address.Port{Label: "index.0"}}}
			want.Name = routing.Name{Dialect: "traefik-v1", Name: "app.shop-web"}
			test.want(&want)
			reading := read(t, testFleet(), app(test.labels))
			dialecttest.ExpectEqual(t, []member{want}, reading.Memberships)
			dialecttest.ExpectMistake(t, reading, test.mistake)
		})
	}
}

func TestSteps(t *testing.T) {
	temporary, permanent := routing.RedirectStatus{Get: 302, Other: 307}, routing.RedirectStatus{Get: 301, Other: 308}
	ranges := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	users := []routing.User{{Name: "ann", Hash: "{SHA}" + digest}}
	response := func(name, value string) routing.Step {
		return routing.SetHeader{OnResponse: true, Name: name, Value: routing.Text(value)}
	}
	for _, test := range []struct {
		labels  string
		want    routing.Step
		mistake string
	}{
		{"redirect.entryPoint=https", routing.RedirectScheme{Scheme: "https", Port: 8443, Status: temporary}, ""},
		{"redirect.entryPoint=inner", routing.RedirectScheme{Scheme: "http", Port: 81, Status: temporary}, `"http" are not redirected`},
		{"redirect.regex=a\nredirect.replacement=b\nredirect.permanent=true", routing.RedirectRegex{Regex: "a", Replacement: "b", Status: permanent}, ""},
		{"redirect.regex=a", nil, "needs both"},
		{"headers.SSLRedirect=true", routing.RedirectScheme{Scheme: "https", Status: routing.RedirectStatus{Get: 301, Other: 301}}, ""},
		{"headers.customRequestHeaders=Host: a.test", routing.RewriteHost{Host: "a.test"}, ""},
		{"headers.customRequestHeaders=A:||oops", routing.SetHeader{Name: "A"}, "entry 2"},
		{"headers.customResponseHeaders=A:b:c||Content-Length:1", response("A", "b:c"), "Content-Length"},
		{"headers.STSSeconds=9\nheaders.STSPreload=true", response("Strict-Transport-Security", "max-age=9; preload"), ""},
		{"headers.frameDeny=true", response("X-Frame-Options", "DENY"), ""},
		{"whitelistSourceRange=10.0.0.0/8", routing.AllowIPs{Ranges: ranges}, ""},
		{"whiteList.sourceRange=10.0.0.0/8\nwhiteList.useXForwardedFor=true", routing.AllowIPs{Ranges: ranges, Depth: routing.TrustedDepth}, "trusted_hops"},
		{"auth.digest.usersFile=/users", routing.BasicAuth{Realm: "traefik", Digest: true, UsersFile: "/users"}, ""},
		{"auth.basic=ann:{SHA}" + digest, routing.BasicAuth{Realm: "traefik", Users: users}, ""},
		{"auth.basic.users=ann:{SHA}" + digest + "\nauth.basic.removeHeader=true\nauth.headerField=U", routing.BasicAuth{Realm: "traefik", Users: users, RemoveHeader: true, UserHeader: "U"}, ""},
		{"auth.forward.address=https://a.test/b?c\nauth.forward.tls.insecureSkipVerify=true\nauth.forward.trustForwardHeader=true", routing.ForwardAuth{
			To:   routing.Destination{Backend: routing.Name{Dialect: "traefik-v1", Name: "auth.https.a.test:443.unverified"}},
			Host: "a.test", Path: "/b?c", TrustForwarded: true,
		}, ""},
		{"passTLSCert=false", nil, ""},
		{"rateLimit.extractorFunc=client.ip", nil, "no limit without both"},
		{"rateLimit.extractorFunc=request.header.K\nrateLimit.rateSet.a.period=10\nrateLimit.rateSet.a.average=2\nrateLimit.rateSet.a.burst=3",
			routing.RateLimit{Requests: 2, Per: 10 * time.Second, Burst: 3, PerHeader: "K"}, "429 at once"},
	} {
		t.Run(test.labels, func(t *testing.T) {
			reading := read(t, testFleet(), app(strings.ReplaceAll("\n"+test.labels, "\n", "\n.frontend.")))
			var want []routing.Step
			if test.want != nil {
				want = append(want, test.want)
			}
			dialecttest.ExpectEqual(t, want, reading.Routes[0].Steps)
			dialecttest.ExpectMistake(t, reading, test.mistake)
		})
	}
}

func TestAccessRulesThatCannotBeHonouredRefuse(t *testing.T) {
	for _, label := range []string{
		"auth.basic.users=ann:$apr1$secret", "auth.basic.users=secret", "auth.basic.users=", "auth.basic.removeHeader=true",
		"auth.digest.users=ann:realm:secret", "auth.forward.address=http://ann:secret@a.test", "auth.forward.address=a.test", "auth.forward.tls.key=secret",
		"whiteList.sourceRange=10.0.0.0/33", "whiteList.sourceRange", "whitelist.sourcerange=10.0.0.0/8", "atuh.basic.users=ann:secret",
		"headers.allowedHosts=a.test", "redirect.entryPoint=nowhere", "headers.SSLRedirect=yes", "entrypoints=inner",
		"redirect.replacement={{.Request.Host}}\n.frontend.redirect.regex=a", "headers.customRequestHeaders=X-User:secret\x01",
		"rateLimit.extractorFunc=client.port\n.frontend.rateLimit.rateSet.a.burst=1",
	} {
		t.Run(label, func(t *testing.T) {
			reading := read(t, testFleet(), app(".a.port=1\n.frontend."+label))
			key, _, _ := strings.Cut("traefik.frontend."+label, "=")
			dialecttest.ExpectEqual(t, []routing.Step{routing.Refuse{Reason: fmt.Sprintf("tag %q cannot be honoured", key)}}, reading.Routes[0].Steps)
			if dialecttest.ExpectMistake(t, reading, key); strings.Contains(fmt.Sprint(reading), "secret") {
				t.Errorf("a secret shows in %v", reading)
			}
		})
	}
}

func TestStepsAreInTraefiksOrder(t *testing.T) {
	reading := read(t, testFleet(), app(".frontend.rule=PathPrefixStrip:/a\n.frontend.auth.forward.address=http://a.test\n"+
		".frontend.passTLSCert=true\n.backend.buffering.maxRequestBodyBytes=1"))
	var kinds []string
	for _, step := range reading.Routes[0].Steps {
		kinds = append(kinds, strings.TrimPrefix(fmt.Sprintf("%T", step), "routing."))
	}
	dialecttest.ExpectEqual(t, []string{"StripPrefix", "SetHeader", "ForwardAuth", "LimitBody"}, slices.Compact(kinds))
	dialecttest.ExpectMistake(t, reading, "admits clients without a certificate")
}

func TestAGuardedFrontendThatIsLeftOutClosesTheOthers(t *testing.T) {
	routes := read(t, testFleet(), app(".a.port=1\n.b.frontend.rule=Pth:/admin\n.b.frontend.whiteList.sourceRange=::1")).Routes
	if len(routes) != 1 || len(routing.StepsOf[routing.Refuse](routes[0].Steps)) == 0 {
		t.Errorf("/admin is reached through %+v", routes)
	}
}

func TestTooManySegmentsAreRefused(t *testing.T) {
	var labels strings.Builder
	for i := range maxFrontends + 1 {
		fmt.Fprintf(&labels, ".s%d.port=1\n", i)
	}
	reading := read(t, testFleet(), app(labels.String()))
	dialecttest.ExpectEqual(t, nil, reading.Routes)
	dialecttest.ExpectMistake(t, reading, "more than 64 segments")
}

func FuzzRead(f *testing.F) {
	for _, name := range names {
		f.Add("."+name+"=1\n.backend.healthcheck.path=/\n.backend.loadbalancer.stickiness=true", true)
	}
	for _, test := range ruleTests {
		f.Add(".a.frontend.rule="+test.text+"\n.frontends.b.auth.forward.address=https://[::1]:1/a", false)
	}
	f.Fuzz(func(t *testing.T, labels string, ofMarathon bool) {
		subject := consul(labels)
		if ofMarathon {
			subject = app(labels)
		}
		reading, seen := read(t, testFleet(), subject), map[string]bool{}
		var errs []error
		for _, route := range reading.Routes {
			errs = append(errs, route.Rule.Validate(), routing.ValidateSteps(route.Steps...), routing.ValidateDestinations(route.To))
			if seen[route.Name] {
				t.Errorf("two routes are named %q", route.Name)
			}
			seen[route.Name] = true
		}
		for _, m := range reading.Memberships {
			errs = append(errs, m.Upstream.Validate(), routing.ValidateSteps(m.Steps...))
		}
		dialecttest.ExpectEqual(t, make([]error, len(errs)), errs)
	})
}
