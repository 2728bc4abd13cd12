package traefik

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
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const shaUser = "u:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g="

var exposing = fleet.Tags{ExposeByDefault: true}

// tagged is the service my.api, with a prefix put before each tag that does not start with "-".
func tagged(tags ...string) dialect.Subject {
	subject := dialect.Subject{Service: catalog.ServiceName{Name: "my.api"}}
	for _, tag := range tags {
		tag, asItIs := strings.CutPrefix(ticks(tag), "-")
		if !asItIs {
			tag = "traefik." + tag
		}
		subject.Tags = append(subject.Tags, tag)
	}
	return subject
}

func read(t testing.TB, settings fleet.Tags, subject dialect.Subject) dialect.Reading {
	t.Helper()
	p, err := New(&fleet.Fleet{Tags: settings, Listeners: []fleet.Listener{
		{Name: "websecure", Protocol: fleet.HTTPS, Routes: fleet.AllRoutes}, {Name: "inner", Protocol: fleet.HTTP, Routes: fleet.NamedRoutes},
	}})
	if err != nil {
		t.Fatal(err)
	}
	return p.Read(subject)
}

func named(name string) routing.Name { return routing.Name{Dialect: "traefik", Name: name} }

// outline has a line for each route: its name, its first host and where it leads.
func outline(r dialect.Reading) (lines []string) {
	add := func(p routing.Placement, rule routing.Rule, steps []routing.Step, to []routing.Destination) {
		var line strings.Builder
		line.WriteString(strings.TrimPrefix(p.Name, "traefik."))
		if len(rule[0]) > 0 {
			line.WriteString(" " + rule[0][0].Value)
		}
		for _, d := range to {
			line.WriteString(" > " + d.Backend.Name)
		}
		if isRefused(steps) {
			line.WriteString(" refused")
		}
		lines = append(lines, line.String())
	}
	for _, route := range r.Routes {
		add(route.Placement, route.Rule, route.Steps, route.To)
	}
	for _, route := range r.TCPRoutes {
		add(route.Placement, route.Rule, route.Steps, route.To)
	}
	return lines
}

func isRefused(steps []routing.Step) bool {
	return slices.ContainsFunc(steps, func(step routing.Step) bool {
		_, is := step.(routing.Refuse)
		return is
	})
}

// expectMistake wants exactly one mistake that holds the text, or with no text none.
func expectMistake(t *testing.T, what string, r dialect.Reading, text string) {
	t.Helper()
	if text == "" && len(r.Mistakes) > 0 || text != "" && (len(r.Mistakes) != 1 || !strings.Contains(r.Mistakes[0].Cause+"; "+r.Mistakes[0].Fix, text)) {
		t.Errorf("%s: the mistakes are %q, want %q", what, r.Mistakes, text)
	}
}

func TestAssembly(t *testing.T) {
	const (
		byDefault = "http.routers.my-api my-api > my-api"
		router    = "http.routers.r.rule=Host('a')"
		served    = "http.routers.r a > my-api"
		port      = ".loadbalancer.server.port=1"
	)
	with := func(options fleet.TraefikOptions) fleet.Tags {
		return fleet.Tags{ExposeByDefault: true, Traefik: options}
	}
	constrained := func(constraints ...string) fleet.Tags { return with(fleet.TraefikOptions{Constraints: constraints}) }
	type list = []string
	for name, c := range map[string]struct {
		settings   fleet.Tags
		tags, want list
		mistake    string
	}{
		"untagged":          {fleet.Tags{}, list{"-other=1"}, nil, ""},
		"exposed":           {exposing, nil, list{byDefault}, ""},
		"enabled":           {fleet.Tags{}, list{"enable=false", "ENABLE = true"}, list{byDefault}, ""},
		"disabled":          {exposing, list{"enable=false", router}, nil, ""},
		"not enabled":       {fleet.Tags{}, list{router}, nil, "add traefik.enable=true"},
		"unreadable enable": {exposing, list{"enable=maybe"}, nil, "true or false"},
		"domain":            {fleet.Tags{ExposeByDefault: true, Domain: "d.test"}, nil, list{"http.routers.my-api my-api.d.test > my-api"}, ""},
		"default rule": {with(fleet.TraefikOptions{Prefix: "p", DefaultRule: ticks(`Host('{{ index .Labels "traefik.nomad.canary" }}.{{ .Name | splitList "." | last }}')`)}),
			list{"-p.nomad.canary=false", router}, list{"http.routers.my-api false.api > my-api"}, ""},
		"declared service":     {exposing, list{"http.services.s" + port}, list{"http.routers.my-api my-api > s"}, ""},
		"two services":         {exposing, list{"http.services.s" + port, "http.services.t" + port}, nil, ""},
		"router with no link":  {exposing, list{router, "http.services.s" + port, "http.services.t" + port}, nil, "name one"},
		"service of a catalog": {exposing, list{router, "http.routers.r.service=s@nomad"}, list{"http.routers.r a > s"}, ""},
		"service of a file":    {exposing, list{router, "http.routers.r.service=s@file"}, list{"http.routers.r a refused"}, "provider"},
		"no service":           {exposing, list{router, "http.routers.r.service=noop@internal"}, list{"http.routers.r a"}, ""},
		"bad rule":             {exposing, list{"http.routers.r.rule=Path('x')"}, nil, "left out"},
		"stated syntax":        {exposing, list{"http.routers.r.rule=Host('a','b')", "http.routers.r.ruleSyntax=v3"}, nil, "at most 1"},
		"fleet's syntax":       {with(fleet.TraefikOptions{RuleSyntax: "v3"}), list{"http.routers.r.rule=Host('a','b')"}, nil, "at most 1"},
		"misspelt option":      {exposing, list{router, "http.routers.r.middleware=auth"}, list{served + " refused"}, "did you mean traefik.http.routers.r.middlewares?"},
		"misspelt section":     {exposing, list{"http.router.r.middlewares=auth"}, list{byDefault + " refused"}, "did you mean traefik.http.routers?"},
		"foreign middleware":   {exposing, list{router, "http.routers.r.middlewares=auth@kubernetescrd"}, list{served + " refused"}, "provider"},
		"no value":             {exposing, list{router, "http.routers.r.tls"}, list{served}, "no value"},
		"guard with no value":  {exposing, list{router, "http.routers.r.middlewares auth"}, list{served + " refused"}, "may be an access rule"},
		"misspelt protocol":    {exposing, list{router, "htpp.routers.r.middlewares=auth"}, list{served + " refused"}, "did you mean traefik.http?"},
		"misspelt opt-out":     {exposing, list{"enabled=false"}, list{byDefault + " refused"}, "did you mean traefik.enable?"},
		"misspelt Connect":     {exposing, list{router, "consulcatalog.conect=true"}, list{served + " refused"}, "connect?"},
		"TLS options":          {exposing, list{router, "http.routers.r.tls.options=o@file"}, list{served}, ""},
		"TLS of entry point":   {exposing, list{router, "http.routers.r.entrypoints=websecure"}, list{served}, "set traefik.tls on the listener"},
		"only TCP":             {exposing, list{"tcp.routers.r.rule=HostSNI('*')"}, list{"tcp.routers.r > tcp.my-api"}, ""},
		"TCP with no rule":     {exposing, list{"tcp.routers.r.entrypoints=db"}, nil, "left out"},
		"SNI with no TLS":      {exposing, list{"tcp.routers.r.rule=HostSNI('a')"}, nil, "add tls=true"},
		"only UDP":             {exposing, list{"udp.routers.r.entrypoints=dns"}, list{"udp.routers.r > udp.my-api"}, ""},
		"UDP with a rule":      {exposing, list{"udp.routers.r.rule=HostSNI('*')"}, list{"udp.routers.r > udp.my-api refused"}, "no such option"},
		"too many tags":        {exposing, slices.Repeat(list{router}, maxTags+1), nil, "use fewer"},

		"constraint met":        {constrained(ticks("Tag('a') && !(TagRegex('^b') || Label('k', 'v'))")), list{"-a", "-cb"}, list{byDefault}, ""},
		"constraint failed":     {constrained(ticks("Tag('a') && !LabelRegex('k', '^v')")), list{"-a", "-k=vv"}, nil, ""},
		"v1 constraint met":     {constrained("tag==a*"), list{"tags=ab", router}, list{served}, ""},
		"v1 constraint failed":  {constrained("tag==a*"), list{router}, nil, ""},
		"constraint on v1":      {constrained(ticks("Tag('a')")), list{"frontend.rule=Host:b"}, nil, ""},
		"a constraint for each": {constrained("tag==x", ticks("Tag('a')")), list{"-a", router, "frontend.rule=Host:b"}, list{served}, ""},
	} {
		reading := read(t, c.settings, tagged(c.tags...))
		expectEqual(t, name, outline(reading), c.want)
		expectMistake(t, name, reading, c.mistake)
	}
}

func TestTagsOfTwoVersions(t *testing.T) {
	const (
		router, frontend = "http.routers.r.rule=Host('a') ", "frontend.rule=Host:b "
		guard, oldGuard  = "http.routers.r.middlewares=auth ", "frontend.whiteList.sourceRange=::1 "
	)
	for tags, want := range map[string]struct{ hosts, mistake string }{
		"http.port=80 http.frontend.rule=Host:b":                {"b", ""},
		frontend + "docker.network=apps":                        {"b", "Docker"},
		router + frontend:                                       {"a b", "only one of the two"},
		router + guard + frontend + oldGuard:                    {"a b", "only one of the two"},
		router + "port=80":                                      {"a", "no default route"},
		router + "frontend.passHostHeader=true":                 {"a", "no default route"},
		router + guard + frontend:                               {"a", "this route of Traefik 1 is left out"},
		router + "http.routers.r.entrypoints=inner " + frontend: {"a", "this route of Traefik 1 is left out"},
		router + frontend + oldGuard:                            {"b", "this router is left out"},
		router + frontend + "frontend.entryPoints=inner":        {"b", "this router is left out"},
		router + frontend + "frontend.entryPoints=gone":         {"a b", "only one of the two"},
	} {
		reading := read(t, exposing, tagged(strings.Fields(tags)...))
		var hosts []string
		for _, route := range reading.Routes {
			hosts = append(hosts, route.Rule[0][0].Value)
		}
		expectEqual(t, tags, strings.Join(hosts, " "), want.hosts)
		expectMistake(t, tags, reading, want.mistake)
	}
}

func TestRouters(t *testing.T) {
	reading := read(t, exposing, tagged(
		"http.routers.r.rule=Host('a')", "http.routers.r.entryPoints=web, websecure", "http.routers.r.tls=true",
		"http.routers.r.middlewares=a,b@consulcatalog,c@file",
		"tcp.routers.r.rule=HostSNI('*')", "tcp.routers.r.tls.passthrough=true", "tcp.routers.r.middlewares=a"))
	expectEqual(t, "HTTP", reading.Routes, []routing.Route{{
		Placement: routing.Placement{Name: "traefik.http.routers.r", Tags: "traefik.http.routers.r", Listeners: []string{"web", "websecure"}, Priority: 9, ACME: routing.ACME{Off: true}},
		Rule:      routing.When(routing.HostIs("a")), ByPriorityAlone: true, InListedOrder: true, Transport: routing.TLSOnly,
		Steps: []routing.Step{routing.Use{Middleware: named("a")}, routing.Use{Middleware: named("b")}, routing.Use{Middleware: routing.Name{Name: "c"}}},
		To:    []routing.Destination{{Backend: named("my-api")}},
	}})
	expectEqual(t, "TCP", reading.TCPRoutes, []routing.TCPRoute{{
		Placement: routing.Placement{Name: "traefik.tcp.routers.r", Tags: "traefik.tcp.routers.r", Priority: -1, ACME: routing.ACME{Off: true}},
		Rule:      routing.Always(), TLS: routing.PassTLS,
		Steps: []routing.Step{routing.Use{Middleware: named("tcp.a")}}, To: []routing.Destination{{Backend: named("tcp.my-api")}},
	}})

	atEntryPoint := fleet.Tags{ExposeByDefault: true, Traefik: fleet.TraefikOptions{EntryPointTLS: true}}
	expectEqual(t, "with TLS at the entry point", read(t, atEntryPoint, tagged()).Routes[0].Transport, routing.AnyTransport)
	expectEqual(t, "with tls=false", read(t, exposing, tagged("http.routers.r.tls=false")).Routes[0].Transport, routing.PlainUnlessEntryPoint)

	pool := func(tags ...string) string { return read(t, exposing, tagged(tags...)).Memberships[0].Name.Name }
	if a, b := pool("nomad.canary=true", "-v1"), pool("-v1", "nomad.canary=true"); a != b || a == pool() || a == pool("nomad.canary=true", "-v2") {
		t.Errorf("canaries have the pools %s and %s", a, b)
	}
}

func TestServices(t *testing.T) {
	type (
		membership = dialect.Membership
		upstream   = routing.Upstream
	)
	speaking := func(u upstream, steps ...routing.Step) membership {
		return membership{Backend: routing.Backend{Upstream: u, Steps: steps}}
	}
	port := func(p address.Port) membership { return membership{Address: address.Demand{Port: p}} }
	out := membership{Weight: new(uint32(0))}
	for tags, c := range map[string]struct {
		want    membership
		mistake string
	}{
		"H.server.port=80":                                  {port(address.Port{Number: 80}), ""},
		"H.server.port=index:1":                             {port(address.Port{Label: "index.1"}), ""},
		"H.server.port=name:admin":                          {port(address.Port{Label: "index.1"}), ""},
		"H.server.port=index:2":                             {out, "none of the app's"},
		"H.server.prot=80":                                  {out, "server.port?"},
		"H.server.weight=3 marathon.ipaddressidx=1":         {membership{Weight: new(uint32(3)), IPIndex: 1}, ""},
		"H.server.scheme=h2c H.strategy=p2c":                {speaking(upstream{Protocol: catalog.HTTP2, Balance: routing.LeastRequest}), ""},
		"H.passhostheader=false H.strategy=hrw":             {speaking(upstream{HostIsAddress: true, Balance: routing.ByClientIP}), ""},
		"H.serverstransport=t@file":                         {membership{}, "not defined"},
		"H.server.scheme=https":                             {speaking(upstream{TLS: routing.UpstreamTLS{Enabled: true, OffersHTTP2: true}}), "request's host"},
		"H.middlewares=m":                                   {speaking(upstream{}, refusal("traefik.http.services.s.loadbalancer.middlewares")...), "no such option"},
		"H.server.scheme=https H.serverstransport=lax@file": {speaking(upstream{TLS: routing.UpstreamTLS{Enabled: true, SkipVerify: true, OffersHTTP2: true}}), ""},
		"H.server.scheme=https consulcatalog.connect=true":  {membership{ThroughSidecar: true}, ""},
		"H.server.url=http://b.test":                        {membership{Fixed: catalog.Address{Host: "b.test", Port: 80}}, ""},
		"H.server.url=http://b.test H.server.scheme=http":   {out, "cannot be combined"},
		"H.sticky.cookie.name=c H.sticky.cookie.samesite=lax H.sticky.cookie.maxage=5": {
			speaking(upstream{}, routing.Sticky{Cookie: "c", SameSite: "Lax", MaxAge: 5 * time.Second}), "placed afresh"},
		"H.passivehealthcheck.maxfailedattempts=3": {speaking(upstream{Ejection: routing.Ejection{Consecutive: 3, For: 10 * time.Second}}), ""},
		"H.healthcheck.path=/h H.healthcheck.interval=2 H.healthcheck.port=81 H.healthcheck.headers.K=v H.healthcheck.scheme=https": {membership{
			CheckPort: address.Port{Number: 81},
			Backend: routing.Backend{Upstream: upstream{Check: routing.Check{
				Type: routing.HTTPCheck, Path: "/h", Interval: 2 * time.Second, Timeout: 5 * time.Second,
				Elsewhere: true, TLS: routing.CheckOverTLS, Headers: "K: v\n", AcceptRedirects: true,
			}}}}, ""},
		"H.healthcheck.interval=1ms":                  {membership{}, "at least 100ms"},
		"http.services.s.middlewares=m":               {speaking(upstream{}, routing.Use{Middleware: named("m")}), ""},
		"T.proxyprotocol.version=1 T.server.tls=true": {speaking(upstream{ProxyProtocol: 1, TLS: routing.UpstreamTLS{Enabled: true}}), "tcp.s"},
	} {
		spelt := strings.NewReplacer("H.", "http.services.s.loadbalancer.", "T.", "tcp.services.s.loadbalancer.").Replace(tags)
		subject := tagged(strings.Fields(spelt)...)
		subject.Connect, subject.App = true, &catalog.App{ID: "/my/api", Ports: []catalog.AppPort{{}, {Name: "admin"}}}
		reading := read(t, fleet.Tags{ExposeByDefault: true, Traefik: fleet.TraefikOptions{InsecureTransports: []string{"lax"}}}, subject)
		c.want.Name = reading.Memberships[0].Name
		expectEqual(t, tags, reading.Memberships, []membership{c.want})
		expectMistake(t, tags, reading, c.mistake)
	}
}

func TestMarathonNames(t *testing.T) {
	subject := tagged("marathon.ipaddressidx=0")
	subject.App = &catalog.App{ID: "/shop/web"}
	expectEqual(t, "an app", outline(read(t, exposing, subject)), []string{"http.routers.shop_web shop-web > shop_web"})
}

func middleware(t *testing.T, options string) dialect.Reading {
	t.Helper()
	var tags []string
	for option := range strings.FieldsSeq(options) {
		tags = append(tags, "http.middlewares.m."+option)
	}
	return read(t, exposing, tagged(tags...))
}

// The end-to-end tests compare what most middlewares do with what Traefik does.
func TestMiddlewares(t *testing.T) {
	user, _ := routing.ParseUser(shaUser)
	for options, c := range map[string]struct {
		want    routing.Step
		mistake string
	}{
		"ipwhitelist.sourcerange=10.0.0.0/8 ipwhitelist.ipstrategy.depth=2": {routing.AllowIPs{Ranges: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, Depth: 2}, ""},
		"basicauth.realm=r basicauth.users=" + shaUser + "," + shaUser:      {routing.BasicAuth{Users: []routing.User{user}, Realm: "r"}, ""},
		"ratelimit.average=5": {routing.RateLimit{Requests: 5, Per: time.Second, Burst: 1, PerClient: true, Client: &routing.IPStrategy{}}, "429 at once"},
		"ratelimit.average=5 ratelimit.period=1m ratelimit.sourcecriterion.requestheadername=K": {routing.RateLimit{Requests: 5, Per: time.Minute, Burst: 1, PerHeader: "K"}, "429 at once"},
		"ratelimit.burst=5":    {nil, ""},
		"inflightreq.amount=2": {routing.LimitConcurrency{Max: 2, Status: 429}, "each host"},
		"retry.attempts=3 retry.initialinterval=100ms retry.status=502-503":  {routing.Retry{Attempts: 3, Pause: 100 * time.Millisecond, Statuses: []uint32{502, 503}, IdempotentOnly: true}, ""},
		"buffering.maxrequestbodybytes=10":                                   {routing.LimitBody{Max: 10}, ""},
		"buffering.maxrequestbodybytes=1000000000":                           {routing.LimitBody{Max: 1e9}, "32 MiB"},
		"buffering.memrequestbodybytes=10":                                   {nil, "skipped"},
		"buffering.maxresponsebodybytes=10":                                  {routing.LimitResponse{Max: 10}, ""},
		"contenttype.autodetect=false":                                       {nil, ""},
		"contenttype=true":                                                   {nil, "does not guess"},
		"compress=false":                                                     {nil, ""},
		"compress.encodings=br compress.excludedcontenttypes=Text/Plain;a=b": {routing.Compress{Encodings: []routing.Encoding{"br"}, AnyType: true, Except: []string{"text/plain"}}, ""},
		"headers.sslredirect=true":                                           {routing.RedirectScheme{Scheme: "https", Status: routing.RedirectStatus{Get: 301, Other: 301}}, "Traefik 3 ignores"},
	} {
		reading := middleware(t, options)
		expectEqual(t, options, reading.Middlewares[0].Steps, slices.DeleteFunc([]routing.Step{c.want}, func(s routing.Step) bool { return s == nil }))
		expectMistake(t, options, reading, c.mistake)
	}
}

func TestMiddlewaresThatCannotBeHonouredRefuse(t *testing.T) {
	const auth = "forwardauth.address=http://auth.test "
	for options, mistake := range map[string]string{
		"basicauth.users=u:$apr1$SECRET," + shaUser:                         "htpasswd -nB",
		"digestauth.users=u:other:4bd7ca9d1c370685d55395130e2f1d7e":         "no user is of the realm",
		"basicauth.users:u:SECRET=":                                         "no such option",
		"basicaut.users=u:SECRET":                                           "m.basicauth?",
		"digestauth.users=u:r:SECRET":                                       "htdigest",
		"plugin.p.key=SECRET":                                               "plugins",
		"ipallowlist.sourcerange=10.0.0.0/33":                               "neither an IP",
		"ipallowlist.sourcerange=::1 ipallowlist.ipstrategy.excludedips=lb": "lb",
		"ipallowlist.sourcerange=::1 ipallowlist.ipstrategy.ipv6subnet=64":  "nobody is admitted",
		"ipallowlist.sourcerange=::1 ipallowlist.rejectstatuscode=599":      "not a status",
		"forwardauth.address=http://u:SECRET@auth.test":                     "password",
		auth + "forwardauth.tls.key=SECRET":                                 "certificates",
		auth + "forwardauth.authresponseheadersregex=^X-.{300}":             "instructions",
		"headers.allowedhosts=a/b":                                          "host",
		"errors.status=599-500 errors.service=s":                            "neither a status",
		"retry.attempts=2 retry.disableretryonnetworkerror=true":            "nothing to retry",
		"compress.encodings=lzw":                                            "none of gzip",
		"headers.customrequestheaders.K=SECRET\x00":                         "control character",
		"stripprefix.prefixes=/a\x00":                                       "control character",
		"chain.middlewares=a@kubernetescrd":                                 "provider",
		"redirectscheme.permanent=true":                                     "neither http nor https",
		"addprefix.prefix=/a compress=true":                                 "one type",
	} {
		reading := middleware(t, options)
		if !isRefused(reading.Middlewares[0].Steps) || !strings.Contains(fmt.Sprint(reading.Mistakes), mistake) || strings.Contains(fmt.Sprint(reading), "SECRET") {
			t.Errorf("%s: want a refusal, %q and no secret, got %+v and %q", options, mistake, reading.Middlewares, reading.Mistakes)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for _, options := range []fleet.TraefikOptions{
		{RuleSyntax: "v4"}, {DefaultRule: "{{ nope }}"}, {DefaultRule: "Host({{ .Name }})"}, {DefaultRule: "{{ .ID }}"},
		{Constraints: []string{"Tags(`a`)"}}, {Constraints: []string{"TagRegex(`(`)"}}, {Constraints: []string{"tag=="}},
	} {
		if _, err := New(&fleet.Fleet{Tags: fleet.Tags{Traefik: options}}); err == nil {
			t.Errorf("%+v is accepted", options)
		}
	}
}

func FuzzTags(f *testing.F) {
	for _, seed := range []string{
		"http.routers.r.rule=Host('a') && Path('/{b}')\nhttp.routers.r.middlewares=m,n@file\nhttp.routers.r.tls.options=o\nfrontend.rule=Host:a",
		"tcp.routers.r.rule=HostSNI('a')\ntcp.routers.r.tls=true\ntcp.services.s.loadbalancer.proxyprotocol.version=1\ntcp.middlewares.m.inflightconn.amount=1",
		"http.services.s.loadbalancer.server.url=https://a:1/b\nhttp.services.s.loadbalancer.server.preservepath=true\nhttp.services.s.loadbalancer.sticky.cookie=true",
		"http.services.s.loadbalancer.healthcheck.headers.a=b\nhttp.services.s.loadbalancer.passivehealthcheck.failurewindow=1\nhttp.services.s.middlewares=a",
		"http.middlewares.m.headers.customrequestheaders.a=%b\nhttp.middlewares.n.basicauth.users=" + shaUser + "\nhttp.middlewares.o.retry.status=500-502",
		"http.middlewares.m.forwardauth.address=https://[::1]/a?b\nhttp.middlewares.n.replacepathregex.regex=^/(a)\nhttp.middlewares.o.ratelimit.average=1",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, tags string) {
		reading := read(t, exposing, tagged(strings.Split(tags, "\n")...))
		var errs []error
		for _, r := range reading.Routes {
			errs = append(errs, r.Rule.Validate(), routing.ValidateSteps(r.Steps...), routing.ValidateDestinations(r.To))
		}
		for _, r := range reading.TCPRoutes {
			errs = append(errs, r.Rule.ValidateTCP(), routing.ValidateSteps(r.Steps...), routing.ValidateDestinations(r.To))
		}
		for _, m := range reading.Middlewares {
			errs = append(errs, routing.ValidateSteps(m.Steps...))
		}
		for _, m := range reading.Memberships {
			errs = append(errs, routing.ValidateSteps(m.Steps...), m.Upstream.Validate())
		}
		if slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
			t.Errorf("%q gives %v", tags, errs)
		}
	})
}
