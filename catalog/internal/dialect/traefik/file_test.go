package traefik

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

// filed is a fleet with its files read.
type filed struct {
	*fleet.Fleet
	secrets fleet.Secrets
}

// then reads some documents in the place of the present ones. A ' in them stands for a backtick.
func (f filed) then(t *testing.T, documents ...string) (next filed) {
	t.Helper()
	given := &fleet.Fleet{Name: "edge", Namespaces: []string{"shop", "prod"}, Middlewares: []routing.Middleware{{Name: routing.Name{Name: "own"}}}}
	given.Tags.Traefik.File, given.Tags.ExposeByDefault = "dynamic", true
	for i, text := range documents {
		path := fmt.Sprintf("%d.yml", i+1)
		root, err := yamlfile.ParseTree(path, strings.ReplaceAll(text, "'", "`"))
		if err != nil {
			t.Fatal(err)
		}
		next.secrets.Traefik.Documents = append(next.secrets.Traefik.Documents, fleet.TraefikDocument{Path: path, Root: root})
	}
	var err error
	if next.Fleet, next.secrets, err = AddFiles(given, next.secrets, f.Fleet, f.secrets); err != nil {
		t.Fatal(err)
	}
	return next
}

// outcomes says of each route whether it is refused, or else where it leads.
func (f filed) outcomes(routes []routing.Route) string {
	return strings.Join(lists.Map(routes, func(route routing.Route) string {
		steps, err := routing.Flatten(route.Steps, func(name routing.Name) ([]routing.Step, bool) {
			found := lists.Find(f.Middlewares, func(m routing.Middleware) bool { return m.Name == name })
			return found.Steps, found.Name == name
		})
		if err != nil || len(routing.StepsOf[routing.Refuse](steps)) > 0 {
			return "refused"
		}
		return strings.Join(lists.Map(route.To, func(to routing.Destination) string {
			hosts := lists.Map(to.Servers.List(), func(server routing.Server) string { return server.Host })
			if to.Fallback {
				return fmt.Sprint("or", hosts)
			}
			return fmt.Sprint(to.Backend.Namespace, hosts, to.Weight)
		}), " ")
	}), "; ")
}

func (f filed) expect(t *testing.T, outcomes, problem string) {
	t.Helper()
	if got := f.outcomes(f.Routes); got != outcomes {
		t.Errorf("the routes are %q, want %q", got, outcomes)
	}
	if got := fmt.Sprint(f.Problems); !strings.Contains(got, problem) || problem == "" && len(f.Problems) > 0 {
		t.Errorf("the problems are %s, want %q", got, problem)
	}
}

const twoServices = `http: {services: {a: {loadBalancer: {servers: [{url: "http://a"}]}}, b: {loadBalancer: {servers: [{url: "http://b"}]}}}}`

func TestFiles(t *testing.T) {
	router := func(keys string) string { return `routers: {r: {rule: "Host('r')", ` + keys + `}}` }
	service := func(keys string) string { return router("service: s") + ", services: {s: {" + keys + "}}" }
	guard := func(keys string) string {
		return router("service: a, middlewares: [m]") + ", middlewares: {m: {" + keys + "}}"
	}
	for text, want := range map[string][2]string{
		router("service: a"):                  {"[a] 0", ""},
		router("service: a@nomad"):            {"shop[] 0", ""},
		router("service: a@nomad-prod"):       {"prod[] 0", ""},
		router("service: A"):                  {"[] 0", `define no service "A"`},
		router("priority: 1"):                 {"", "1.yml:1: http.routers.r.service: it is missing"},
		router("service: a@kubernetes"):       {"refused", "provider"},
		router("service: a, midlewares: [m]"): {"refused", "did you mean http.routers.r.middlewares?"},
		router("service: a, parentRefs: [p]"): {"", "leads to no router"},
		"routers: {r: {service: a}}":          {"", "http.routers.r.rule"},

		`routers: {r: {rule: "Host('r')", service: a}, middlewares: [m]}`:                                   {"refused", "no such option"},
		`routers: {r: {rule: "Host('r')", service: a}, R: {rule: "Host('R')", service: b}}`:                 {"[b] 0; [a] 0", ""},
		`routers: {r: {rule: "Host('r')", service: a}, x: {rule: "Hots('r')", service: a, middlewares: m}}`: {"refused", "lead past"},

		guard(""):                                      {"refused", "no type"},
		guard("someAuth: {}"):                          {"refused", "no such option"},
		guard("ipAllowList: {sourceRange: }"):          {"refused", "1.yml:1"},
		guard("ipAllowList: {sourceRange: []}"):        {"refused", "1.yml:1"},
		guard("basicAuth: {usersFile: missing}"):       {"refused", "cannot be used"},
		guard(`stripPrefix: {prefixes: ["", "/a,b"]}`): {"[a] 0", ""},
		guard("compress: {}"):                          {"[a] 0", ""},

		router("service: a, middlewares: [own]") + ", middlewares: {own: {plugin: {x: {}}}}": {"[a] 0", "that one counts"},

		service(""): {"refused", "one type"},
		service("loadBalancer: {servers: [{url: a}]}"):                                 {"refused", "want a URL"},
		service(`loadBalancer: {servers: [{url: "http://a"}, {url: "h2c://b"}]}`):      {"refused", "one version"},
		service("weighted: {services: [{name: s}]}"):                                   {"refused", "leads to itself"},
		service("weighted: {services: [{name: a, weight: 3}, {name: b}]}"):             {"[a] 3 [b] 1", ""},
		service("weighted: {healthCheck: {}, services: [{name: a}, {name: b}]}"):       {"[a b] 0", ""},
		service("weighted: {healthCheck: {}, services: [{name: a}, {name: c@nomad}]}"): {"[a] 1 or[] shop[] 1 or[a]", ""},
		service("failover: {service: a, fallback: b}"):                                 {"[a] 1 or[b]", ""},
		service("failover: {service: a}"):                                              {"refused", "fallback: it is missing"},
		service("mirroring: {service: a, mirrors: [{name: b, percent: 101}]}"):         {"refused", "from 0 to 100"},

		service("weighted: {services: [{name: a}, {name: t}]}}, t: {weighted: {services: [{name: a}, {name: b, weight: 3}]}"):    {"[a] 10000 [a] 2500 [b] 7500", ""},
		service("weighted: {services: [{name: a}, {name: t}]}}, t: {middlewares: [own], weighted: {services: [{name: b}]}"):      {"[a] 1; [b] 1", ""},
		service("failover: {service: a, fallback: t}}, t: {middlewares: [own], weighted: {services: [{name: b}]}"):               {"refused", "differ in their middlewares"},
		service(`loadBalancer: {serversTransport: t, servers: [{url: "https://a"}]}`) + ", serversTransports: {t: {rootCAs: x}}": {"refused", "cannot be used"},
	} {
		t.Run(text, func(t *testing.T) { filed{}.then(t, "http: {"+text+"}", twoServices).expect(t, want[0], want[1]) })
	}
}

func TestRoutersWithParents(t *testing.T) {
	const site = `
http:
  routers:
    p: {rule: "Host('p')", %s}
    c: {rule: "%s", parentRefs: [%s], service: a}
    d: {rule: "Method('GET')", parentRefs: [p@file], priority: 99, service: b}
  middlewares:
    strip: {stripPrefix: {prefixes: [/x]}}
    sso: {forwardAuth: {address: "http://sso", authResponseHeaders: [X-Role]}}
    mark: {headers: {customRequestHeaders: {X-Role: user}}}`
	for _, c := range []struct{ parent, rule, parents, outcomes, problem string }{
		{"", "Path('/c')", "p", "[b] 0; [a] 0; ", ""},
		{"middlewares: [sso]", "Path('/c')", "p", "[b] 0; [a] 0; ", ""},
		{"middlewares: [mark]", "Header('X-Other', '1')", "p", "[b] 0; [a] 0; ", ""},
		{"middlewares: [mark]", "Header('x-role', 'admin')", "p", "refused", "may change"},
		{"middlewares: [sso]", "Header('X-Role', 'admin')", "p", "refused", "may change"},
		{"middlewares: [strip]", "Path('/c')", "p", "refused", "may change"},
		{"middlewares: [m@nomad]", "Path('/c')", "p", "refused", "may change"},
		{"service: a", "Path('/c')", "p", "refused; refused; refused", "either a service or children"},
		{"", "Path('/c')", "p, c", "[b] 0; refused; ", "its own ancestors"},
	} {
		filed{}.then(t, fmt.Sprintf(site, c.parent, c.rule, c.parents), twoServices).expect(t, c.outcomes, c.problem)
	}
}

func TestAnUndefinedTransportIsTheDefaultOne(t *testing.T) {
	given := &fleet.Fleet{Name: "edge"}
	given.Tags.ExposeByDefault, given.Tags.Traefik.DefaultTransport.DialTimeout = true, time.Minute
	f, _, err := AddFiles(given, fleet.Secrets{}, nil, fleet.Secrets{})
	if err != nil {
		t.Fatal(err)
	}
	p, err := New(f)
	if err != nil {
		t.Fatal(err)
	}
	tags := []string{"traefik.http.services.s.loadbalancer.serverstransport=other@file"}
	if got := p.Read(dialect.Subject{Tags: tags}).Memberships[0].Upstream.ConnectTimeout; got != time.Minute {
		t.Errorf("its timeout is %s, want the default transport's", got)
	}
}

func TestTheFirstFileToDefineANameCounts(t *testing.T) {
	const router = `http: {routers: {r: {rule: "Host('r')", service: %s}}}`
	first, second := fmt.Sprintf(router, "a"), fmt.Sprintf(router, "b")
	filed{}.then(t, first, second, twoServices).expect(t, "[a] 0", "2.yml:1: http.routers.r: it is defined at 1.yml:1 too")
	filed{}.then(t, first, "\n"+first, twoServices).expect(t, "[a] 0", "")
}

func TestAnEditThatTraefikWouldRefuseChangesNothing(t *testing.T) {
	const routers = `http: {routers: {r: {rule: "Host('r')", service: %s}, x: {rule: "Host('x')", service: a, unheardOf: 1}}}`
	f := filed{}.then(t, fmt.Sprintf(routers, "a"), twoServices)
	f.expect(t, "[a] 0; refused", "unheardOf")
	for range 2 {
		f = f.then(t, fmt.Sprintf(routers, "b, priority: high"), twoServices)
		f.expect(t, "[a] 0; refused", "last good content")
	}
	// A key that was malformed all along holds back no edit.
	f.then(t, fmt.Sprintf(routers, "b"), twoServices).expect(t, "[b] 0; refused", "unheardOf")
}

func TestTagsNameAFilesDefinitionsAndCannotMakeThem(t *testing.T) {
	f := filed{}.then(t, twoServices, "http: {middlewares: {m: {plugin: {x: {}}}}, serversTransports: {bad: {rootCAs: x}}}")
	p, err := New(f.Fleet)
	if err != nil {
		t.Fatal(err)
	}
	read := func(tags string) dialect.Reading {
		return p.Read(dialect.Subject{Tags: strings.Fields(strings.ReplaceAll(" routers.r.rule=Host(`r`) "+tags, " ", " traefik.http."))})
	}
	for tags, want := range map[string]string{
		"routers.r.service=a@file services.a@file.loadbalancer.server.url=http://mine":           "[a] 0",
		"routers.r.service=a@file routers.r.middlewares=m@file middlewares.m@file.compress=true": "refused",
		"routers.r.service=a@nomad-prod": "[] 0",
	} {
		if got := f.outcomes(read(tags).Routes); got != want {
			t.Errorf("with %s, the route is %q, want %q", tags, got, want)
		}
	}
	if m := read("services.s.loadbalancer.serverstransport=bad@file").Memberships[0]; m.Weight == nil || *m.Weight != 0 {
		t.Errorf("an instance gets traffic over a transport whose authorities are missing: %+v", m)
	}
}

func TestTLSOptionsOfAFile(t *testing.T) {
	f := filed{}.then(t, `
tls:
  options:
    a: {minVersion: VersionTLS13, sniStrict: true, curvePreferences: [CurveP384], alpnProtocols: [h2, acme-tls/1]}
    b: {clientAuth: {caFiles: [missing], clientAuthType: RequestClientCert}}
    c: {clientAuht: {clientAuthType: RequireAnyClientCert}}
    d: {clientAuth: {clientAuthType: RequireAndVerifyClientCert}}`)
	if a := f.TLSOptions[0]; a.Fault != "" || a.MinVersion != tls.VersionTLS13 || !a.StrictSNI || fmt.Sprint(a.Curves, a.ALPN) != "[P-384] [h2]" {
		t.Errorf("the good options are %+v", a)
	}
	for _, options := range f.TLSOptions[1:4] {
		if options.Fault == "" {
			t.Errorf("handshakes are completed with %+v", options)
		}
	}
}

func TestEachPartOfAWeightedServiceKeepsItsRoutersSteps(t *testing.T) {
	f := filed{}.then(t, twoServices, `http: {
  routers: {r: {rule: "Host('r')", service: s, observability: {accessLogs: false}}},
  services: {s: {weighted: {services: [{name: a}, {name: t}]}}, t: {middlewares: [own], weighted: {services: [{name: b}]}}}}`)
	if len(f.Routes) < 2 {
		t.Fatalf("the routes are %v, with the problems %v; want one for each part", f.Routes, f.Problems)
	}
	for _, route := range f.Routes {
		if len(routing.StepsOf[routing.SkipAccessLog](route.Steps)) != 1 {
			t.Errorf("a route has the steps %v, and so is logged", route.Steps)
		}
	}
}
