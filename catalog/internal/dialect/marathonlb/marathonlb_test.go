package marathonlb

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const (
	digest = "W6ph5Mm5Pz8GgiULbPgzG37mj9g="
	crypt  = "$6$salt$hidden"
)

var (
	onePort  = []catalog.AppPort{{ServicePort: 10000}}
	twoPorts = []catalog.AppPort{{ServicePort: 10000}, {ServicePort: 10001}}
)

func newParser(tb testing.TB, options fleet.MarathonLBOptions) dialect.Parser {
	tb.Helper()
	p, err := New(&fleet.Fleet{Name: "edge", Ports: []fleet.PortRange{{First: 9091, Last: 9091}}, Tags: fleet.Tags{MarathonLB: options}})
	if err != nil {
		tb.Fatal(err)
	}
	return p
}

// subject is the app /shop/web. Its labels are joined by | and lack their prefix.
func subject(labels string, ports []catalog.AppPort) dialect.Subject {
	s := dialect.Subject{Service: catalog.ServiceName{Name: "shop-web"}, App: &catalog.App{ID: "/shop/web", Ports: ports}}
	for label := range strings.FieldsFuncSeq(labels, func(r rune) bool { return r == '|' }) {
		s.Tags = append(s.Tags, prefix+label)
	}
	return s
}

func read(t *testing.T, labels string, ports []catalog.AppPort) dialect.Reading {
	t.Helper()
	return newParser(t, fleet.MarathonLBOptions{}).Read(subject("GROUP=external|"+labels, ports))
}

// outline writes each route as its kind, its own port or else its matches, and its steps' types.
func outline(r dialect.Reading) string {
	var lines []string
	add := func(kind string, at routing.Placement, rule routing.Rule, steps []routing.Step) {
		words := []string{kind}
		if at.Bind.IsValid() {
			words = append(words, at.Bind.String())
		}
		if at.Port != 0 {
			words = append(words, fmt.Sprint(at.Port))
		}
		for _, match := range rule {
			var text strings.Builder
			for _, c := range match {
				text.WriteString(c.Value + map[bool]string{true: "(i)"}[c.IgnoreCase])
			}
			words = append(words, text.String())
		}
		if at.Priority != 0 {
			words = append(words, fmt.Sprint("#", at.Priority))
		}
		for _, step := range steps {
			if header, ok := step.(routing.SetHeader); !ok || header.Name != "X-Forwarded-Port" {
				words = append(words, strings.TrimPrefix(fmt.Sprintf("%T", step), "routing."))
			}
		}
		lines = append(lines, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	for _, route := range r.Routes {
		add(map[routing.Transport]string{routing.AnyTransport: "http", routing.TLSOnly: "https"}[route.Transport], route.Placement, route.Rule, route.Steps)
	}
	for _, route := range r.TCPRoutes {
		add(map[routing.TLSMode]string{routing.IgnoreTLS: "tcp", routing.TerminateTLS: "tls"}[route.TLS], route.Placement, route.Rule, route.Steps)
	}
	return strings.Join(lines, "; ")
}

// expect wants one mistake with the given text, or with none given, no mistake.
func expect(t *testing.T, r dialect.Reading, routes, mistake string) {
	t.Helper()
	if got := outline(r); got != routes {
		t.Errorf("the routes are %q, want %q", got, routes)
	}
	if len(r.Mistakes) != min(len(mistake), 1) || mistake != "" && !strings.Contains(fmt.Sprint(r.Mistakes[0]), mistake) {
		t.Errorf("the mistakes are %q, want %q", r.Mistakes, mistake)
	}
	if all := fmt.Sprint(r); strings.Contains(all, "hidden") {
		t.Errorf("a secret shows in %s", all)
	}
	validate(t, r)
}

func TestGroupsAndStrictMode(t *testing.T) {
	every, strict := fleet.MarathonLBOptions{Groups: []string{"*"}}, fleet.MarathonLBOptions{StrictMode: true}
	for _, c := range []struct {
		options      fleet.MarathonLBOptions
		labels, want string
	}{
		{labels: ""},
		{labels: "0_VHOST=a.test"},
		{labels: "GROUP=internal|0_NONSENSE=1|7_VHOST=a.test"},
		{labels: "GROUP=*"},
		{labels: "GROUP=edge|HTTP=true", want: "tcp 10000; tcp 10001"},
		{labels: "GROUP=internal, external", want: "tcp 10000; tcp 10001"},
		{labels: "GROUP=external|0_GROUP=internal", want: "tcp 10001"},
		{labels: "1_GROUP=a,external", want: "tcp 10001"},
		{labels: "GROUP=external|0_ENABLED=false|0_NONSENSE=1|1_ENABLED=YES", want: "tcp 10001"},
		{options: fleet.MarathonLBOptions{Groups: []string{"internal"}}, labels: "GROUP=external|1_GROUP=internal", want: "tcp 10001"},
		{options: every, want: "tcp 10000; tcp 10001"},
		{options: every, labels: "GROUP=internal|1_ENABLED=1", want: "tcp 10000"},
		{options: strict, labels: "GROUP=external"},
		{options: strict, labels: "GROUP=external|0_ENABLED=t|1_ENABLED=y", want: "tcp 10000; tcp 10001"},
	} {
		t.Run(c.labels, func(t *testing.T) { expect(t, newParser(t, c.options).Read(subject(c.labels, twoPorts)), c.want, "") })
	}
}

var labelCases = []struct{ labels, want, mistake string }{
	{"0_VHOST=A.test, b.test:8080,a.test.,", "http a.test b.test; http 10000", ""},
	{"0_VHOST=*.test,b.test", "http b.test; http 10000", `"*.test" is not a host`},
	{"0_VHOST=a.test,b.test|0_PATH=/x /y", "http a.test/x a.test/y b.test/x b.test/y #1; http 10000", ""},
	{"0_VHOST=a.test|0_PATH=-i /x|0_BACKEND_WEIGHT=-3", "http a.test/x(i) #-3; http 10000", ""},
	{"0_VHOST=a.test|0_PATH=/x|0_BACKEND_WEIGHT=0", "http a.test/x #1; http 10000", ""},
	{"0_VHOST=a.test|0_BACKEND_WEIGHT=99999999999", "http a.test; http 10000", "HAPROXY_0_BACKEND_WEIGHT"},
	{"0_VHOST=a.test|0_PATH=-f /etc/paths", "http 10000", "HAPROXY_0_PATH"},
	{"0_VHOST=a.test|0_PATH=-i", "http 10000", "it has no path"},
	{"0_MODE=http|0_PATH=/x", "http 10000", "it needs a virtual host"},
	{"0_MODE=HTTP|0_REDIRECT_TO_HTTPS=true", "http 10000", "it needs a virtual host"},
	{"0_MODE=tcp|0_VHOST=a.test", "tcp 10000", "it needs HTTP mode"},
	{"0_MODE=health", "tcp 10000", "is not a mode"},
	{"0_STICKY=true|0_USE_HSTS=false", "tcp 10000", "HAPROXY_0_STICKY"},

	{"0_PORT=8080|0_BIND_ADDR=127.0.0.2", "tcp 127.0.0.2 8080", ""},
	{"0_BIND_ADDR=0.0.0.0", "tcp 10000", ""},
	{"0_BIND_ADDR=*", "tcp 10000", ""},
	{"0_BIND_ADDR=localhost", "", "stays closed"},
	{"0_PORT=65616", "", "stays closed"},
	{"0_SSL_CERT=/etc/hidden.pem", "tls 10000", "the fleet's certificates"},
	{"0_SSL_CERT=/etc/hidden.pem|0_VHOST=a.test", "http a.test; https 10000", "the fleet's certificates"},
	{"0_VHOST=a.test|0_FRONTEND_HEAD=|0_FRONTEND_BACKEND_GLUE=", "http a.test", ""},

	{"0_VHOST=a.test|0_STICKY=true|0_USE_HSTS=true", "http a.test SetHeader Sticky; http 10000 SetHeader Sticky", "placed afresh"},
	{"0_VHOST=a.test|0_HTTP_BACKEND_PROXYPASS_PATH=/x|0_HTTP_BACKEND_REVPROXY_PATH=/x/", "http a.test StripRegex PrefixLocation; http 10000 StripRegex PrefixLocation RewriteHost", ""},
	{"0_MODE=http|0_HTTP_BACKEND_PROXYPASS_PATH=x|0_HTTP_BACKEND_REVPROXY_PATH=/", "http 10000", "does not start with /"},
	{"0_VHOST=a.test|0_HTTP_BACKEND_REDIR=/x|0_BACKEND_NETWORK_ALLOWED_ACL=::1", "http a.test/ AllowIPs Redirect; http a.test AllowIPs; http 10000 AllowIPs", ""},
	{"0_VHOST=a.test|0_HTTP_BACKEND_REDIR=/x|0_PATH=/x", "http a.test/x #1; http 10000", "it redirects only /"},

	{"0_BACKEND_NETWORK_ALLOWED_ACL=10.0.0.0/8 192.0.2.1", "tcp 10000 AllowIPs", ""},
	{"0_BACKEND_NETWORK_ALLOWED_ACL=10.0.0.0/8,192.0.2.1", "tcp 10000 Refuse", "refuses everybody"},
	{"0_VHOST=a.test|0_REDIRECT_TO_HTTPS=y|0_AUTH=r:ann:{SHA}" + digest, "http a.test RedirectScheme BasicAuth; http 10000 BasicAuth", "on the service port too"},
	{"0_VHOST=a.test|0_REDIRECT_TO_HTTPS=y|0_AUTH=r:ann:" + crypt, "http a.test Refuse; http 10000 Refuse", "htpasswd -nB"},
	{"0_MODE=http|0_AUTH=ann:" + crypt + "::", "http 10000 Refuse", "three parts"},
	{"0_MODE=http|0_AUTH=ann:" + crypt + ":", "http 10000 Refuse", "HAPROXY_0_AUTH"},
	{"0_AUTH=r:ann:{SHA}" + digest, "tcp 10000 Refuse", "TCP mode"},

	{"0_BACKEND_NETWORK_ALLOWED_ALC=10.0.0.0/8", "tcp 10000 Refuse", "write HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL"},
	{"AUTH=r:ann:" + crypt, "tcp 10000 Refuse", "none of the app's ports"},
	{"1_BACKEND_NETWORK_ALLOWED_ACL=::1", "tcp 10000 Refuse", "none of the app's ports"},
	{"0_BIND_ADR=127.0.0.1", "tcp 10000 Refuse", "write HAPROXY_0_BIND_ADDR"},
	{"0_VHOSTS=a.test", "tcp 10000", "write HAPROXY_0_VHOST"},
	{"VHOST=a.test", "tcp 10000", "for a whole app"},
	{"1_VHOST=a.test", "tcp 10000", "no port with index 1"},
	{"0_BALANCE=leastconn", "tcp 10000", "less busy of two"},
	{"0_BALANCE=uri", "tcp 10000", "until then it is roundrobin"},
	{"0_BACKEND_HEALTHCHECK_PORT_INDEX=1", "tcp 10000", "not the index"},
	{"0_BACKEND_HEALTHCHECK_PORT_INDEX=0", "tcp 10000", "no health check"},
}

func TestLabels(t *testing.T) {
	for _, c := range labelCases {
		t.Run(c.labels, func(t *testing.T) { expect(t, read(t, c.labels, onePort), c.want, c.mistake) })
	}
}

func TestRawTextRefusesOnlyWhereItGuards(t *testing.T) {
	for label, guards := range map[string]bool{
		"BACKEND_HEAD=backend {backend}\n  balance source\n  stick on src\n  timeout server 5m":          false,
		"BACKEND_HTTP_OPTIONS=  rspadd X-Frame-Options:\\ DENY\n  rspadd X-XSS-Protection:\\ mode=block": false,
		"BACKEND_HTTP_OPTIONS=http-request add-header X-Forwarded-Proto https if { ssl_fc }":             false,
		"BACKEND_SERVER_OPTIONS=server {serverName} {host_ipv4}:{port} ssl verify none":                  false,
		"FRONTEND_HEAD=frontend {backend}\n  bind {bindAddr}:{servicePort}\n  # http-request deny":       false,
		"BIND_OPTIONS=ciphers AES128+EECDH no-sslv3":                                                     false,

		"BIND_OPTIONS=ca-file /etc/ca.pem verify required":                                        true,
		"FRONTEND_HEAD=frontend {backend}\n  bind 127.0.0.1:{servicePort}":                        true,
		"BACKEND_HEAD=backend {backend}\r\n  http-request deny if { path_beg /admin }":            true,
		"BACKEND_HTTP_OPTIONS=http-request del-header X-User":                                     true,
		"BACKEND_HTTP_OPTIONS=http-request redirect location /login if !{ req.cook(s) -m found }": true,
		"HTTP_FRONTEND_ACL=":                                                     true,
		"FRONTEND_BACKEND_GLUE=use_backend {backend}":                            false,
		"FRONTEND_BACKEND_GLUE=use_backend maintenance":                          true,
		"BACKEND_SERVER_OPTIONS=server {serverName} {host_ipv4}:{port} disabled": true,
		"BACKEND_HEAD=tcp-request content reject":                                true,
		"BACKEND_HTTP_OPTIONS=acl office src 10.0.0.0/8":                         true,
		"HTTP_FRONTEND_ACL=use_backend {backend} if { hdr(x-key) hidden }":       true,
		"USERLIST_HEAD=userlist u\n  user ann insecure-password hidden":          true,
	} {
		t.Run(label, func(t *testing.T) {
			expect(t, read(t, "0_"+label, onePort), "tcp 10000"+map[bool]string{true: " Refuse"}[guards], "raw HAProxy text")
		})
	}
}

func TestOptionsAfterACertificateRefuse(t *testing.T) {
	if got := outline(read(t, "0_SSL_CERT=/etc/a.pem ca-file /etc/ca.pem verify required", onePort)); got != "tls 10000 Refuse" {
		t.Errorf("the routes are %q", got)
	}
}

func TestPortsAndChecksDecideTheMode(t *testing.T) {
	checked := func(protocol string) catalog.AppPort {
		return catalog.AppPort{ServicePort: 10001, Check: catalog.AppCheck{Protocol: protocol}}
	}
	for _, c := range []struct {
		labels        string
		second        catalog.AppPort
		want, mistake string
	}{
		{"", checked("HTTP"), "http 10001; tcp 10000", ""},
		{"1_MODE=tcp", checked("HTTP"), "tcp 10000; tcp 10001", ""},
		{"", checked("MESOS_HTTP"), "tcp 10000; tcp 10001", ""},
		{"0_BACKEND_HEALTHCHECK_PORT_INDEX=1", checked("MESOS_HTTP"), "http 10000; tcp 10001", ""},
		{"", catalog.AppPort{ServicePort: 53, UDP: true}, "tcp 10000", ""},
		{"1_PORT=53", catalog.AppPort{UDP: true}, "tcp 10000", "UDP"},
		{"", catalog.AppPort{}, "tcp 10000", "no service port"},
		{"1_VHOST=a.test", catalog.AppPort{}, "http a.test; tcp 10000", ""},
	} {
		t.Run(fmt.Sprint(c.labels, c.second), func(t *testing.T) {
			expect(t, read(t, c.labels, []catalog.AppPort{onePort[0], c.second}), c.want, c.mistake)
		})
	}
}

func TestBackends(t *testing.T) {
	ports := []catalog.AppPort{onePort[0], {ServicePort: 10001, Check: catalog.AppCheck{Protocol: "MESOS_HTTPS", Path: "up", Interval: time.Second}}}
	for labels, want := range map[string]routing.Upstream{
		"0_BALANCE=roundrobin": {},
		"0_BALANCE=static-rr":  {},
		"0_BALANCE=leastconn":  {Balance: routing.LeastRequest},
		"0_BALANCE=random":     {Balance: routing.Random},
		"0_BALANCE=source":     {Balance: routing.ByClientIP},
		"0_BACKEND_HEALTHCHECK_PORT_INDEX=1": {Check: routing.Check{
			Type: routing.HTTPCheck, Path: "/up", Interval: time.Second, Timeout: 20 * time.Second, Elsewhere: true, TLS: routing.CheckOverTLS, AcceptRedirects: true,
		}},
		"0_BACKEND_HEALTHCHECK_PORT_INDEX=1|0_MODE=tcp": {Check: routing.Check{Type: routing.TCPCheck, Interval: time.Second, Timeout: 20 * time.Second, Elsewhere: true}},
	} {
		r := read(t, labels, ports)
		m := r.Memberships[0]
		if m.Upstream != want || m.Address.Port.Label != "index.0" || (m.CheckPort.Label == "index.1") != want.Check.Elsewhere || (len(r.Mistakes) > 0) != (want.Balance == routing.LeastRequest) {
			t.Errorf("%s: got %+v and %q, want %+v", labels, m, r.Mistakes, want)
		}
	}
}

func TestADeploymentGroupIsOnePoolBehindEqualRoutes(t *testing.T) {
	colour := func(name string, servicePort uint16) dialect.Reading {
		s := subject("GROUP=external|DEPLOYMENT_GROUP=shop|DEPLOYMENT_ALT_PORT=10001|DEPLOYMENT_TARGET_INSTANCES=2|DEPLOYMENT_STARTED_AT=2020-01-01|"+
			"APP_ID=/shop|0_VHOST=a.test|0_PORT=10000|DEPLOYMENT_COLOUR="+name, []catalog.AppPort{{ServicePort: servicePort}})
		s.App.ID = "/shop-" + name
		return newParser(t, fleet.MarathonLBOptions{AppIDPort: 9091}).Read(s)
	}
	blue := colour("blue", 10000)
	expect(t, blue, "http a.test; http 10000; http 9091 (?i)^/shop$", "not drained")
	if diff := gocmp.Diff(blue, colour("green", 10001), cmpopts.EquateComparable(netip.Addr{})); diff != "" {
		t.Error(diff)
	}
}

func TestTheAppIDLeadsToTheLowestHTTPPort(t *testing.T) {
	ports := []catalog.AppPort{{ServicePort: 1}, {ServicePort: 3}, {ServicePort: 2}}
	r := newParser(t, fleet.MarathonLBOptions{AppIDPort: 9091}).Read(subject("GROUP=edge|1_MODE=http|2_MODE=http|2_BACKEND_NETWORK_ALLOWED_ACL=::1", ports))
	expect(t, r, "http 3; http 2 AllowIPs; http 9091 (?i)^/shop/web$ AllowIPs; tcp 1", "")
	if got := r.Routes[2].To[0].Backend.Name; got != "shop/web:2" {
		t.Errorf("it leads to %s", got)
	}
}

func TestOtherSubjects(t *testing.T) {
	p := newParser(t, fleet.MarathonLBOptions{Groups: []string{"*"}})
	service := subject("", onePort).Service
	expect(t, p.Read(dialect.Subject{Service: service}), "", "")

	r := p.Read(dialect.Subject{Service: service, Tags: []string{"HAPROXY_0_VHOST=a.test", "HAPROXY_0_PORT=10000"}})
	if expect(t, r, "http a.test; http 10000", ""); r.Memberships[0].Address.Port.IsSet() {
		t.Errorf("a service outside Marathon is dialled at %+v", r.Memberships[0].Address)
	}
}

func TestLimits(t *testing.T) {
	list := func(format string, count int) (text string) {
		for i := range count {
			text += fmt.Sprintf(format, i)
		}
		return text
	}
	expect(t, read(t, "0_AUTH="+strings.Repeat("hidden", maxLabelLength), onePort), "", "longer than")
	expect(t, read(t, list("%d_STICKY=true|", maxLabels), onePort), "", "more than 1024")
	expect(t, read(t, "", make([]catalog.AppPort, maxPorts+1)), "", "more than 256 ports")
	expect(t, read(t, "0_VHOST="+list("h%d.test,", 257), onePort), "http 10000", "more than 256 hosts")
	expect(t, read(t, "0_VHOST="+list("h%d.test,", 16)+"|0_PATH="+list("/%d ", 17), onePort), "http 10000", "more than 256 alternatives")
}

func TestBadOptions(t *testing.T) {
	for _, options := range []fleet.MarathonLBOptions{{Groups: []string{"a,b"}}, {Groups: []string{""}}, {AppIDPort: 9091}} {
		if _, err := New(&fleet.Fleet{Tags: fleet.Tags{MarathonLB: options}}); err == nil {
			t.Errorf("%+v is accepted", options)
		}
	}
}

func validate(t *testing.T, r dialect.Reading) {
	t.Helper()
	var names []string
	check := func(name string, to []routing.Destination, errs ...error) {
		if err := cmp.Or(errs...); err != nil || slices.Contains(names, name) {
			t.Errorf("route %s is there twice, or not valid: %v", name, err)
		}
		names = append(names, name)
		for _, d := range to {
			if !slices.ContainsFunc(r.Memberships, func(m dialect.Membership) bool { return m.Name == d.Backend && m.Upstream.Validate() == nil }) {
				t.Errorf("route %s has no valid backend", name)
			}
		}
	}
	for _, route := range r.Routes {
		_, err := routing.Unfold(route.Rule[0], route.Steps)
		check(route.Name, route.To, route.Rule.Validate(), routing.ValidateSteps(route.Steps...), err)
	}
	for _, route := range r.TCPRoutes {
		check(route.Name, route.To, route.Rule.ValidateTCP(), routing.ValidateSteps(route.Steps...))
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range labelCases {
		f.Add(c.labels, "/up")
	}
	f.Add("DEPLOYMENT_GROUP=é|0_BACKEND_HEALTHCHECK_PORT_INDEX=1|0_BACKEND_HEAD=http-request deny", "/a b")
	p := newParser(f, fleet.MarathonLBOptions{Groups: []string{"*"}, AppIDPort: 9091})
	f.Fuzz(func(t *testing.T, labels, checkPath string) {
		r := p.Read(subject(labels, []catalog.AppPort{onePort[0], {Check: catalog.AppCheck{Protocol: "HTTP", Path: checkPath}}, {UDP: true}}))
		validate(t, r)
		if !slices.ContainsFunc(strings.Split(labels, "|"), func(l string) bool { return strings.HasPrefix(l, "0_AUTH=") }) {
			return
		}
		for _, route := range r.Routes {
			if strings.HasPrefix(route.Name, "0-") && !routing.Guards(route.Steps, nil) {
				t.Errorf("route %s is open", route.Name)
			}
		}
	})
}
