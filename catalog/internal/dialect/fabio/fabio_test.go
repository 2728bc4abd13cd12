package fabio

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/dialecttest"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// read takes one tag on each line, without the prefix.
func read(t *testing.T, tags string) dialect.Reading {
	t.Helper()
	parser, err := New(&fleet.Fleet{})
	if err != nil {
		t.Fatal(err)
	}
	return parser.Read(dialect.Subject{Datacenter: "DC1", Tags: strings.Split(strings.ReplaceAll("other\n"+tags, "\n", "\nurlprefix-"), "\n")})
}

func TestSources(t *testing.T) {
	root, host := routing.PathStartsWith("/"), routing.HostIs("a.test")
	for source, want := range map[string]struct {
		backend   string
		when      routing.Match
		transport routing.Transport
	}{
		"/Api":             {backend: "/Api", when: routing.Match{routing.PathStartsWith("/Api")}},
		"A.test":           {backend: "a.test/", when: routing.Match{host, root}},
		"a.test/":          {backend: "a.test/", when: routing.Match{host, root}},
		"a.test:80/":       {"a.test:80/", routing.Match{host, root}, routing.PlainOnly},
		"*:443/":           {"*:443/", routing.Match{routing.HostMatches(anyHost), routing.HostMatches(anyHost), root}, routing.TLSOnly},
		"a.test:81/":       {backend: "a.test:81/", when: routing.Match{host, routing.HeaderMatches("host", ":81$"), root}},
		"[::1]/":           {backend: "[::1]/", when: routing.Match{routing.HostIs("::1"), root}},
		"*.a.test/":        {backend: "*.a.test/", when: routing.Match{routing.HostUnder("a.test"), root}},
		"{a,b}?[!0-9].*/":  {backend: "{a,b}?[!0-9].*/", when: routing.Match{routing.HostMatches(`^(?:a|b).[^0-9]\..*$`), root}},
		"$DC.test/${DC}$X": {backend: "dc1.test/DC1", when: routing.Match{routing.HostIs("dc1.test"), routing.PathStartsWith("/DC1")}},
	} {
		t.Run(source, func(t *testing.T) {
			reading := read(t, source)
			dialecttest.ExpectMistake(t, reading, "")
			dialecttest.ExpectEqual(t, routing.Rule{want.when}, reading.Routes[0].Rule)
			dialecttest.ExpectEqual(t, want.transport, reading.Routes[0].Transport)
			dialecttest.ExpectEqual(t, []routing.Destination{{Backend: routing.Name{Dialect: "fabio", Name: want.backend}}}, reading.Routes[0].To)
		})
	}
}

func TestTCPSources(t *testing.T) {
	for tag, want := range map[string]routing.TCPRoute{
		":1234 proto=tcp":          {Placement: routing.Placement{Port: 1234}, Rule: routing.Always()},
		":5432":                    {Placement: routing.Placement{Port: 5432}, Rule: routing.Always()},
		"127.0.0.2:5432 proto=tcp": {Placement: routing.Placement{Port: 5432, Bind: netip.MustParseAddr("127.0.0.2")}, Rule: routing.Always()},
		"a.test/ proto=tcp":        {Rule: routing.When(routing.HostIs("a.test")), TLS: routing.PassTLS},
	} {
		t.Run(tag, func(t *testing.T) {
			reading := read(t, tag+" pxyproto=true")
			backend := reading.Memberships[0].Backend
			want.Name, want.Tags, want.To = backend.Name.String(), "urlprefix-"+tag+" pxyproto=true", []routing.Destination{{Backend: backend.Name}}
			dialecttest.ExpectEqual(t, []routing.TCPRoute{want}, reading.TCPRoutes)
			dialecttest.ExpectEqual(t, routing.Upstream{ProxyProtocol: 1}, backend.Upstream)
			dialecttest.ExpectMistake(t, reading, "")
		})
	}
}

func TestAnOpenTCPRouteNeverLeadsToAGuardedInstance(t *testing.T) {
	if open, guarded := read(t, ":1").Memberships[0].Name, read(t, ":1 allow=ip:10.0.0.1").Memberships[0].Name; open == guarded {
		t.Errorf("both are in %s", open)
	}
}

func TestOptions(t *testing.T) {
	ranges := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::1/128")}
	for options, want := range map[string]struct {
		upstream         routing.Upstream
		guards, rewrites []routing.Step
		fraction         float64
		mistake          string
	}{
		"proto=https":                       {upstream: routing.Upstream{TLS: routing.UpstreamTLS{Enabled: true}}, mistake: "request's host"},
		"proto=grpcs grpcservername=b.test": {upstream: routing.Upstream{Protocol: catalog.GRPC, TLS: routing.UpstreamTLS{Enabled: true, ServerName: "b.test"}}},
		"proto=grpc":                        {upstream: routing.Upstream{Protocol: catalog.GRPC}},
		"proto=grpcs tlsskipverify=true":    {upstream: routing.Upstream{Protocol: catalog.GRPC, TLS: routing.UpstreamTLS{Enabled: true, SkipVerify: true}}},
		"proto=https host=b.test:1":         {upstream: routing.Upstream{TLS: routing.UpstreamTLS{Enabled: true, ServerName: "b.test"}}, rewrites: []routing.Step{routing.RewriteHost{Host: "b.test:1"}}},
		"host=dst":                          {upstream: routing.Upstream{HostIsAddress: true}},
		"prepend=b  strip=/a":               {rewrites: []routing.Step{routing.StripPrefix{Prefixes: []string{"/a"}, KeepIn: "X-Forwarded-Prefix"}, routing.AddPrefix{Prefix: "/b"}}},
		"weight=0.2":                        {fraction: 0.2},
		"weight=-1":                         {},
		"auth=staff":                        {guards: []routing.Step{routing.Use{Middleware: routing.Name{Name: "staff"}}}},
		"deny=ip:10.0.0.0/8,IP:fd00::1":     {guards: []routing.Step{routing.AllowIPs{Ranges: ranges, Deny: true}, routing.AllowIPs{Ranges: ranges, Deny: true, Depth: routing.EveryDepth}}},
		"weight=NaN":                        {mistake: "not a share"},
		"strip=a":                           {mistake: "does not start with /"},
		"stirp=/a":                          {mistake: "did you mean strip?"},
		"proto=udp":                         {mistake: "none of"},
		"pxyproto=true":                     {mistake: "proto=tcp only"},
		"register=alias":                    {mistake: "not supported"},
	} {
		t.Run(options, func(t *testing.T) {
			reading := read(t, "/a "+options)
			backend := routing.Backend{Name: routing.Name{Dialect: "fabio", Name: "/a"}, Upstream: want.upstream, Steps: slices.Concat(want.guards, want.rewrites)}
			dialecttest.ExpectEqual(t, []dialect.Membership{{Backend: backend, Fraction: want.fraction, NeedsPassingCheck: true}}, reading.Memberships)
			dialecttest.ExpectMistake(t, reading, want.mistake)
		})
	}
}

func TestAccessRulesThatCannotBeHonouredRefuse(t *testing.T) {
	for _, tag := range []string{
		"/ allow=ip:10.0.0.1 deny=ip:10.0.0.2", "/ allow=10.0.0.1", "/ deny=ip:nowhere", "/ allow=", "/ alow=ip:10.0.0.1", "/ deny=ip:10.0.0.1 ip:10.0.0.2",
		"/ whitelist=10.0.0.1", "/ host=a/b", "/ redirect=200,/b auth=staff",
		"/ auth=", ":1 auth=staff", "/ redirect=301,/b Allow=ip:10.0.0.1", "/" + strings.Repeat(" a", maxOptions+1), "/ " + strings.Repeat("a", maxOptionsLength+1),
	} {
		reading := read(t, tag)
		steps := fmt.Sprintf("%#v", reading)
		if dialecttest.ExpectMistake(t, reading, "admits nobody"); !strings.Contains(steps, "Steps:[]routing.Step{routing.Refuse{") {
			t.Errorf("%.60s is served: %.500s", tag, steps)
		}
	}
}

func TestTagsThatMakeNoRoute(t *testing.T) {
	var many []string
	for i := range maxSources + 1 {
		many = append(many, fmt.Sprint("/", i))
	}
	for tag, want := range map[string]string{
		"":                                     "no source",
		"$DC.test":                             "not a host",
		":65536":                               "not a port",
		":80/a":                                "needs a host",
		"{a,{b}}/":                             "not a glob",
		"/a proto=tcp":                         "proto=tcp takes",
		"a.test:1 proto=tcp":                   "proto=tcp takes",
		"/ redirect=200,/b":                    "300 to 399",
		"/ redirect=https://ann:secret@b.test": `"urlprefix-/ redirect=https://b.test"`,
		strings.Repeat("/", maxSourceLength+1): "longer than 1024 bytes",
		strings.Join(many, "\n"):               "more than 256 sources",
	} {
		reading := read(t, tag)
		dialecttest.ExpectMistake(t, reading, want)
		dialecttest.ExpectEqual(t, dialect.Reading{Mistakes: reading.Mistakes, Dropped: reading.Dropped}, reading)
	}
}

func TestAGuardedTagThatMakesNoRouteClosesTheOthers(t *testing.T) {
	reading := read(t, "/\n:80/admin auth=staff")
	if !routing.Guards(reading.Routes[0].Steps, nil) || *reading.Memberships[0].Weight != 0 {
		t.Errorf("/admin is reached through %+v", reading)
	}
}

func TestOfTwoTagsWithOneSourceTheGuardedOneCounts(t *testing.T) {
	reading := read(t, "a.test auth=staff\nA.test/\na.test auth=staff")
	dialecttest.ExpectEqual(t, "urlprefix-a.test auth=staff", reading.Routes[0].Tags)
	dialecttest.ExpectMistake(t, reading, "same source")
}

func TestPrefix(t *testing.T) {
	parser, err := New(&fleet.Fleet{Tags: fleet.Tags{ExposeByDefault: true, Fabio: fleet.FabioOptions{Prefix: "edge-"}}})
	if err != nil {
		t.Fatal(err)
	}
	if routes := parser.Read(dialect.Subject{Tags: []string{"urlprefix-/a", " edge-/b"}}).Routes; len(routes) != 1 || routes[0].Tags != "edge-/b" {
		t.Errorf("got %+v, want the route of edge-/b alone", routes)
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		"a.test:80/x strip=/x prepend=/y host=b.test:1 proto=https weight=0.5", "{a,b}[!c]*.$DC/ auth=a allow=ip:::1", ":1 proto=tcp deny=ip:10.0.0.0/8\n[::1]:2 proto=tcp",
		"*.a.test/ proto=tcp pxyproto=true", "/a redirect=301,https://$host/b/$path?c strip=/a", "*:80/ redirect=308,https://$host$path",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, tags string) {
		reading := read(t, tags)
		var errs []error
		for _, route := range reading.Routes {
			errs = append(errs, route.Rule.Validate(), routing.ValidateSteps(route.Steps...))
		}
		for _, route := range reading.TCPRoutes {
			errs = append(errs, route.Rule.ValidateTCP(), routing.ValidateSteps(route.Steps...))
		}
		for _, m := range reading.Memberships {
			errs = append(errs, m.Upstream.Validate(), routing.ValidateSteps(m.Steps...))
		}
		dialecttest.ExpectEqual(t, make([]error, len(errs)), errs)
	})
}

// A backend's name is part of its cluster's, and a new cluster drains the old one's connections.
func TestTheNamesOfGuardedTCPBackendsStay(t *testing.T) {
	for tag, want := range map[string]string{
		":5432 allow=ip:10.0.0.0/8":             ":5432+19cd23a4",
		":5432 deny=ip:10.0.0.0/8,ip:192.0.2.1": ":5432+4f8b34c3",
	} {
		dialecttest.ExpectEqual(t, want, read(t, tag).Memberships[0].Name.Name)
	}
}
