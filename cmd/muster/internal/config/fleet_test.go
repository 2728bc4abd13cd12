package config

import (
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

func TestAGatewayBecomesAFleet(t *testing.T) {
	got, err := invocation{file: `gateways:
- name: edge
  listeners:
  - {name: web, address: ":80", redirect_to_https: true, trusted_hops: 1}
  - {name: secure, address: ":8443", protocol: HTTPS, passthrough: yes, proxy_protocol: true}
  - {name: db, address: ":5432", protocol: tcp}
  tcp_ports: [22, 5000 - 5999]
  dialects: [fabio, Fabio]
  domain: .Example.test
  access_log: {path: access.log}
  tracing: {collector: "otel.test:4317", sample_percent: 0.5}
  patches:
  - {http: web, merge: {a: [1, "2", True, 1s, 0.5], b: null}}
  middlewares: [{name: small, compress: true}]
  routes:
  - {name: shop, service: shop/cart, host: shop.test, priority: -1, middlewares: small}
`}.mustLoad(t, withoutProxy).Gateways[0].Fleet()
	small := routing.Name{Name: "small"}
	folder, _ := os.Getwd()
	want := &fleet.Fleet{
		Name: "edge", Namespaces: []string{"default"},
		Listeners: []fleet.Listener{
			{Name: "web", Address: netip.MustParseAddrPort("0.0.0.0:80"), Protocol: fleet.HTTP, Routes: fleet.AllRoutes, Redirect: fleet.Redirect{
				RedirectScheme: routing.RedirectScheme{Scheme: "https", Port: 8443, Status: routing.RedirectStatus{Get: 301, Other: 308}},
			}, TrustedHops: 1},
			{Name: "secure", Address: netip.MustParseAddrPort("0.0.0.0:8443"), Protocol: fleet.HTTPS, Routes: fleet.AllRoutes, Passthrough: true, ProxyProtocol: true},
			{Name: "db", Address: netip.MustParseAddrPort("0.0.0.0:5432"), Protocol: fleet.TCP, Routes: fleet.NamedRoutes},
		},
		Ports:       []fleet.PortRange{{First: 22, Last: 22}, {First: 5000, Last: 5999}},
		Tags:        fleet.Tags{Dialects: []fleet.Dialect{fleet.Fabio}, Domain: "example.test"},
		AccessLog:   fleet.AccessLog{Format: fleet.TextLog, Path: "access.log"},
		Tracing:     fleet.Tracing{Collector: catalog.Address{Host: "otel.test", Port: 4317}, ServiceName: "edge", SamplePercent: 0.5},
		Patches:     []fleet.Patch{{Kind: fleet.HTTPPatch, Name: "web", Merge: `{"a":[1,"2",true,"1s",0.5],"b":null}`, Origin: "muster.yaml:13: gateways[0].patches[0]"}},
		AuthFiles:   routing.AuthFiles{Folder: folder},
		Middlewares: []routing.Middleware{{Name: small, Steps: []routing.Step{routing.Compress{}}}},
		Routes: []routing.Route{{
			Placement: routing.Placement{Name: "shop", Tags: "muster.yaml:16", Priority: -1},
			Rule:      routing.When(routing.HostIs("shop.test"), routing.PathUnder("/")),
			Steps:     []routing.Step{routing.Use{Middleware: small}},
			To:        []routing.Destination{{Service: catalog.ServiceName{Namespace: "shop", Name: "cart"}}},
		}},
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.AddrPort{}, netip.Addr{}, routing.HTTPOptions{})); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestMistakesInAFleetSayWhereTheyAre(t *testing.T) {
	const route = "routes: [{name: a, service: a, path: /a, "
	for text, want := range map[string]string{
		"dialects: [nginx]":                                  `dialects[0]: "nginx" is not a dialect`,
		"hosts: [{names: a.test}]":                           "hosts[0]: it needs names, and the namespaces",
		"hosts: [{names: a.test, namespaces: shop}]":         `hosts[0].namespaces: "shop" is not among the gateway's namespaces`,
		`hosts: [{names: "a.test:80", namespaces: default}]`: `hosts[0].names[0]: "a.test:80" is not a host`,
		`hosts: [{names: "a.*.test", namespaces: default}]`:  `hosts[0].names[0]: "a.*.test" is not a host`,
		"hosts: [{names: a.test, namespaces: a}, {names: A.test., namespaces: b}]\n  namespaces: [a, b]": "hosts[1].names: a.test is already bound to namespace a",
		"tcp_ports: [9-1]":                                         `tcp_ports[0]: "9-1" is neither a port nor a range`,
		"domain: http://a.test":                                    `domain: "http://a.test" is not a domain`,
		"listeners: [{passthrough: true}]":                         "listeners[0].passthrough: it is for https",
		"listeners: [{redirect_to_https: true}]":                   "listeners[0].redirect_to_https: the fleet has no https listener",
		"listeners: [{protocol: https, redirect_to_https: 443}]":   "listeners[0].redirect_to_https: it is for http",
		"listeners: [{protocol: tcp, trusted_hops: 1}]":            "listeners[0].trusted_hops: a tcp listener",
		"listeners: [{strict: [underscore]}]":                      `listeners[0].strict[0]: "underscore" is not a kind of request to refuse`,
		"listeners: [{upgrades: [H2C]}]":                           "listeners[0].upgrades[0]: h2c cannot be passed on",
		"listeners: [{protocol: tcp, strict: [http10]}]":           "listeners[0].strict: ",
		"listeners: [{middlewares: [a@kubernetes]}]":               `listeners[0].middlewares[0]: "a@kubernetes" is not a middleware`,
		"listeners: [{middlewares: null}]":                         "listeners[0].middlewares: it has no value",
		"listeners: [{closed: false}]":                             "listeners[0].closed: it takes a reason",
		"listeners: [{closed: ''}]":                                "listeners[0].closed: ",
		"listeners: [{trusted_proxies: ['::1'], trusted_hops: 1}]": "listeners[0].trusted_proxies: a listener has either",
		"listeners: [{redirect: {to: nowhere}}]":                   `listeners[0].redirect: "nowhere" is neither a port nor`,
		"listeners: [{tls_options: staff}]":                        "listeners[0].tls_options: a listener of protocol http ends no TLS",
		"listeners: [{protocol: udp, proxy_protocol: true}]":       "listeners[0].proxy_protocol: a udp listener",
		"tls_options: [{name: a, client_auth: require}]":           "tls_options[0]: it verifies clients' certificates",
		"tls_options: [{name: a, client_ca_files: []}]":            "tls_options[0].client_ca_files: it has no value",
		"tls_options: [{name: a, min_version: 1.4}]":               `tls_options[0].min_version: "1.4" is not a version`,
		"tls_options: [{name: a, curves: [P-224]}]":                `tls_options[0].curves[0]: "P-224" is not a curve`,
		"certificates: [{key_file: a}]":                            "certificates[0]: want either",
		"tracing: {service_name: a}":                               "tracing: it needs a collector",
		"tracing: {collector: 'a.test:1', sample_percent: 101}":    "tracing.sample_percent: 101 is not",
		"tracing: {sample_percent: NaN}":                           "tracing.sample_percent: want a number",
		"patches: [{listener: a, route: b, merge: {a: 1}}]":        "patches[0]: want exactly one",
		"patches: [{listener: a, merge: [1]}]":                     "patches[0].merge: want keys and values",
		"patches: [{listener: a, merge: &loop {a: *loop}}]":        "patches[0].merge: it is nested more than",
		"middlewares: [{name: a, middlewares: a}]":                 `middlewares[0].middlewares: middleware "a" uses itself`,
		"middlewares: [{name: a, strip_prefix: true}]":             "middlewares[0].strip_prefix: there is no path",
		"middlewares: [{name: a}, {name: a}]":                      "middlewares[1]: it needs a name of its own",
		"routes: [{name: a, service: a}]":                          "routes[0]: it needs a host",
		"routes: [{name: a, path: /, url: [http://a, https://b]}]": "routes[0].url: the URLs of one route must have the same scheme and path",
		"routes: [{name: a, tcp_port: 1, url: 'http://a'}]":        "routes[0].url: it is for HTTP routes; for TCP, list the server as a service in a catalog file",
		"routes: [{name: a, path: /, url: 'http://u:secret@a'}]":   "routes[0].url[0]: a URL with a user and a password is not supported",
		"routes: [{name: a, path: /}]":                             "routes[0]: it needs either a service, a split or a url",
		"listeners: [{protocol: auto, traefik: {tls: true, tls_options: a}}]\n  traefik: {entrypoint_tls: true}": "listeners[0].traefik: its tls_options cannot hold",

		route + "gateway: b}]":                                     `routes[0]: unknown key "gateway"`,
		route + "listener: b}]":                                    `routes[0].listener: the fleet has no listener "b"`,
		route + "middlewares: b}]":                                 `routes[0].middlewares: middleware "b" is not defined`,
		route + "ip_allow: null}]":                                 "routes[0].ip_allow: it has no value",
		route + "host: []}]":                                       "routes[0].host: it has no value",
		route + "basic_auth: {users: 'a:secret'}}]":                `routes[0].basic_auth.users[0]: the password of user "a"`,
		route + "retry: {attempts: 500}}]":                         "routes[0].retry: the attempts must be",
		route + "tcp_port: 1, forward_auth: {service: accounts}}]": "routes[0].forward_auth: a TCP route cannot",
	} {
		c, err := invocation{file: "gateways:\n- name: edge\n  " + text}.load(t, withoutProxy)
		if err == nil {
			_, err = c.Gateways[0].Fleet()
		}
		if want = "muster.yaml:3: gateways[0]." + want; err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestFlagsAboutTagsApplyToTheFleetsOfFlags(t *testing.T) {
	const flags, file = " --dialect traefik,fabio --domain a.test --expose-by-default --tcp-ports none", "gateways: [{name: inner}]"
	want := gateway("edge", "web", "0.0.0.0:80", true)
	want.Dialects, want.Domain, want.ExposeByDefault, want.TCPPorts = []fleet.Dialect{fleet.Traefik, fleet.Fabio}, "a.test", true, nil
	got := invocation{file: file, flags: "--gateway edge=:80" + flags}.mustLoad(t, Rules)
	if diff := diff([]Gateway{{Name: "inner"}, want}, got.Gateways); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	for in, name := range map[invocation]string{{flags: flags}: "edge", {flags: "--gateway outer" + flags}: "outer"} {
		if c := in.mustLoad(t, Rules|ImplyFleet|Identity); len(c.Gateways) != 1 || !c.Gateways[0].Implied || c.Gateways[0].Domain != "a.test" || c.Proxy.Gateway != name {
			t.Errorf("%+v gives %+v and selects %+v", in, c.Gateways, c.Proxy)
		}
	}
	for in, groups := range map[invocation]Group{{flags: flags}: Rules, {file: file, flags: flags}: Rules | ImplyFleet} {
		if _, err := in.load(t, groups); err == nil || !strings.HasPrefix(err.Error(), "--dialect: it is about the fleets") {
			t.Errorf("%+v: got %v", in, err)
		}
	}
	invocation{flags: "--gateway edge" + flags}.mustLoad(t, Rules|Identity|Bootstrap)
}
