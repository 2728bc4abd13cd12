package e2e

import (
	"crypto/tls"
	"net/http"
	"testing"

	"github.com/muster/muster/e2e/internal/parity"
	"github.com/muster/muster/e2e/internal/rig"
)

const apiGatewayServices = `
- {Kind: api-gateway, Name: edge, Port: 7000}
- {Name: web, Port: 8001, Tags: [muster.host=tagged.test], Connect: {SidecarService: {Port: 21001}}}
- {Name: api, Port: 8002, Connect: {SidecarService: {Port: 21002}}}
- {Name: db, Port: 8003, Connect: {SidecarService: {Port: 21003}}}`

// apiGatewayEntries has each rule that is there for its place in the order set the header X-Rule.
const apiGatewayEntries = `
- {Kind: proxy-defaults, Name: global, Config: {protocol: http}}
- {Kind: service-defaults, Name: db, Protocol: tcp}
- {Kind: service-resolver, Name: alias, Redirect: {Service: api}}
- {Kind: service-resolver, Name: web, RequestTimeout: 50ms}
- {Kind: service-splitter, Name: both, Splits: [{Weight: 50, Service: web}, {Weight: 50, Service: api}]}
- {Kind: service-intentions, Name: "*", Sources: [{Name: edge, Action: allow}]}
- {Kind: inline-certificate, Name: shop, Certificate: "${CERT}", PrivateKey: "${KEY}"}
- {Kind: inline-certificate, Name: blog, Certificate: "${BLOG_CERT}", PrivateKey: "${BLOG_KEY}"}
- Kind: api-gateway
  Name: edge
  Listeners:
    - {Name: http, Port: 7001, Protocol: http}
    - {Name: named, Port: 7002, Protocol: http, Hostname: "*.shop.test"}
    - {Name: one, Port: 7003, Protocol: http, TLS: {Certificates: [{Name: shop}], MinVersion: TLSv1_3}}
    - {Name: two, Port: 7004, Protocol: http, TLS: {Certificates: [{Name: shop}, {Name: blog}]}}
    - {Name: tcp, Port: 7005, Protocol: tcp}
    - {Name: tls, Port: 7006, Protocol: tcp, TLS: {Certificates: [{Name: shop}, {Name: blog}]}}
    - {Name: idle, Port: 7007, Protocol: http}
    - {Name: leaf, Port: 7008, Protocol: http, TLS: {MinVersion: TLSv1_3}}
    - {Name: routed, Port: 7009, Protocol: http}
- Kind: http-route
  Name: order
  Parents: [{Name: edge, SectionName: http}]
  Hostnames: [order.test]
  Rules:
    - {Services: [{Name: web}], Filters: {Headers: [{Set: {X-Rule: all}}]}}
    - {Matches: [{Path: {Match: prefix, Value: /a}}], Services: [{Name: web}], Filters: {Headers: [{Set: {X-Rule: short}}]}}
    - {Matches: [{Path: {Match: prefix, Value: /a/b}}], Services: [{Name: web}], Filters: {Headers: [{Set: {X-Rule: long}}]}}
    - {Matches: [{Path: {Match: exact, Value: /a/b}}], Services: [{Name: web}], Filters: {Headers: [{Set: {X-Rule: exact}}]}}
    - {Matches: [{Path: {Match: regex, Value: "/a/[0-9]+"}}], Services: [{Name: web}], Filters: {Headers: [{Set: {X-Rule: regex}}]}}
    - {Matches: [{Path: {Match: exact, Value: /a/1}}], Services: [{Name: web}], Filters: {Headers: [{Set: {X-Rule: one}}]}}
    - {Matches: [{Path: {Match: prefix, Value: /a}, Method: POST}], Services: [{Name: web}], Filters: {Headers: [{Set: {X-Rule: post}}]}}
    - {Matches: [{Path: {Match: prefix, Value: /m}, Method: put}], Services: [{Name: web}], Filters: {Headers: [{Set: {X-Rule: put}}]}}
    - Matches:
        - {Path: {Match: prefix, Value: /a}, Query: [{Match: exact, Name: q, Value: "1"}]}
        - {Query: [{Match: present, Name: p}, {Match: regex, Name: r, Value: "[a-c]+"}]}
      Services: [{Name: web}]
      Filters: {Headers: [{Set: {X-Rule: query}}]}
    - Matches:
        - {Path: {Match: prefix, Value: /a}, Headers: [{Match: exact, Name: X-A, Value: one}]}
        - {Headers: [{Match: prefix, Name: X-B, Value: pre.}, {Match: suffix, Name: X-B, Value: .post}]}
        - {Headers: [{Match: regex, Name: X-C, Value: "v[0-9]"}]}
        - {Headers: [{Match: present, Name: X-D, Value: unused}]}
      Services: [{Name: web}]
      Filters: {Headers: [{Set: {X-Rule: header}}]}
- Kind: http-route
  Name: joined
  Parents: [{Name: edge, SectionName: http}]
  Hostnames: [order.test, "port.test:9999"]
  Rules: [{Matches: [{Path: {Match: prefix, Value: /a/b/c}}], Services: [{Name: api}]}]
- Kind: http-route
  Name: anywhere
  Parents:
    - {Name: edge, SectionName: http}
    - {Name: edge, SectionName: named}
    - {Name: edge, SectionName: one}
    - {Name: edge, SectionName: two}
    - {Name: edge, SectionName: leaf}
  Rules: [{Matches: [{Path: {Match: prefix, Value: /any}}], Services: [{Name: web}]}]
- Kind: http-route
  Name: narrowed
  Parents: [{Name: edge, SectionName: named}]
  Hostnames: [a.shop.test, shop.test, other.test]
  Rules: [{Matches: [{Path: {Match: prefix, Value: /narrow}}], Services: [{Name: api}]}]
- Kind: http-route
  Name: filters
  Parents: [{Name: edge, SectionName: http}]
  Hostnames: [filters.test]
  Rules:
    - {Matches: [{Path: {Match: prefix, Value: /old}}], Services: [{Name: web}], Filters: {URLRewrite: {Path: /new}}}
    - {Matches: [{Path: {Match: prefix, Value: /strip/}}], Services: [{Name: web}], Filters: {URLRewrite: {Path: /}}}
    - {Matches: [{Path: {Match: exact, Value: /exact}}], Services: [{Name: web}], Filters: {URLRewrite: {Path: /whole}}}
    - {Matches: [{Path: {Match: regex, Value: "/re/.*"}}], Services: [{Name: web}], Filters: {URLRewrite: {Path: /matched}}}
    - Matches: [{Path: {Match: prefix, Value: /own}}]
      Filters: {URLRewrite: {Path: /rule}, Headers: [{Set: {X-Set: rule, X-Kept: rule}, Add: {X-Added: first}}, {Add: {X-Added: second}, Remove: [X-Secret]}]}
      Services: [{Name: web, Filters: {URLRewrite: {Path: /service}, Headers: [{Set: {X-Set: service}}]}}]
    - Matches: [{Path: {Match: prefix, Value: /split}}]
      Filters: {URLRewrite: {Path: /rule}, Headers: [{Set: {X-Set: rule}}]}
      Services:
        - {Name: web, Weight: 1, Filters: {URLRewrite: {Path: /service}, Headers: [{Set: {X-Set: web, X-Kept: web}}]}}
        - {Name: api, Weight: 1}
    - {Matches: [{Path: {Match: prefix, Value: /heavy}}], Services: [{Name: web, Weight: 1}, {Name: api, Weight: 10000000}]}
    - {Matches: [{Path: {Match: prefix, Value: /alias}}], Services: [{Name: alias}]}
    - {Matches: [{Path: {Match: prefix, Value: /slow}}], Services: [{Name: web}]}
    - {Matches: [{Path: {Match: prefix, Value: /both}}], Services: [{Name: both}]}
    - {Matches: [{Path: {Match: prefix, Value: /nothing}}], Services: [{Name: nothing}]}
- {Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /routed}}, Destination: {Service: web}}]}
- {Kind: http-route, Name: routed, Parents: [{Name: edge, SectionName: routed}], Rules: [{Services: [{Name: api}]}]}
- {Kind: http-route, Name: mismatched, Parents: [{Name: edge, SectionName: idle}], Rules: [{Services: [{Name: db}]}]}
- {Kind: http-route, Name: elsewhere, Parents: [{Name: other}], Hostnames: [elsewhere.test], Rules: [{Services: [{Name: web}]}]}
- {Kind: tcp-route, Name: db, Parents: [{Name: edge}], Services: [{Name: db}]}`

func TestParityAPIGateway(t *testing.T) {
	const leaf = "/ns/default/dc/dc1/svc/edge"
	blog := rig.NewCertificates(t, "*.blog.test")
	rule := func(name, want string, request rig.Request) parity.Probe {
		return parity.Probe{Name: name, Request: request, Saw: []string{"X-Rule"}, Want: "200 web " + request.Path + " saw:X-Rule=" + want}
	}
	order := func(path string, headers ...string) rig.Request { return toHost(7001, "order.test", path, headers...) }
	filters := func(path string, headers ...string) rig.Request {
		return toHost(7001, "filters.test", path, headers...)
	}
	method := func(method, path string) rig.Request {
		return rig.Request{To: rig.Local(7001), Host: "order.test", Method: method, Path: path}
	}
	parity.Run(t, parity.Case{
		ACL: true, Services: apiGatewayServices, Entries: apiGatewayEntries, CertNames: []string{"shop.test"},
		Variables: map[string]string{"BLOG_CERT": rig.ReadFile(t, blog.CertFile), "BLOG_KEY": rig.ReadFile(t, blog.KeyFile)},
		Proxies: []parity.Proxy{
			{ID: "edge", Gateway: "api"}, {ID: "web-sidecar-proxy", Far: true}, {ID: "api-sidecar-proxy", Far: true}, {ID: "db-sidecar-proxy", Far: true},
		},
		Probes: []parity.Probe{
			rule("a rule with no match", "all", order("/x")),
			rule("a prefix that ignores segments", "short", order("/apiary")),
			rule("a longer prefix", "long", order("/a/b/x")),
			rule("an earlier prefix before an exact path", "long", order("/a/b")),
			rule("a longer regular expression before an exact path", "regex", order("/a/1")),
			rule("a regular expression is for the whole path", "short", order("/a/1x")),
			rule("a method gives no precedence", "short", method(http.MethodPost, "/a")),
			rule("a method", "put", method(http.MethodPut, "/m")),
			rule("another method", "all", method(http.MethodGet, "/m")),
			rule("a parameter before none", "query", order("/a?q=1")),
			rule("another value of it", "short", order("/a?q=2")),
			rule("two parameters", "query", order("/x?p&r=abc")),
			rule("one of two parameters", "all", order("/x?p&r=abcd")),
			rule("a header before a parameter", "header", order("/a?q=1", "X-A", "one")),
			rule("a longer path before a header", "long", order("/a/b", "X-A", "one")),
			rule("a header's prefix and suffix", "header", order("/x", "X-B", "pre.x.post")),
			rule("only its prefix", "all", order("/x", "X-B", "pre.xpost")),
			rule("a header's regular expression", "header", order("/x", "X-C", "v1")),
			rule("a part of a header", "all", order("/x", "X-C", "v12")),
			rule("a header that is present", "header", order("/x", "X-D", "any")),
			rule("a path as it was sent", "all", order("//a/b")),
			{Name: "the rules of two routes on one host", Request: order("/a/b/c"), Want: "200 api"},
			{Name: "a host with the listener's port", Request: toHost(7001, "order.test:7001", "/a/b/c"), Want: "200 api"},
			{Name: "an exact host does not fall through to any host", Request: toHost(7001, "filters.test", "/any"), Want: "404"},
			{Name: "a host with another port is any host", Request: toHost(7001, "filters.test:80", "/any"), Want: "200 web"},
			{Name: "a host that is listed with a port", Request: toHost(7001, "port.test:9999", "/a/b/c"), Want: "200 api"},
			{Name: "any host", Request: toHost(7001, "other.test", "/any"), Want: "200 web"},
			{Name: "no rule", Request: toHost(7001, "other.test", "/"), Want: "404"},
			{Name: "another gateway's route", Request: toHost(7001, "elsewhere.test", "/"), Want: "404"},
			{Name: "a host from a service's tags", Request: toHost(7001, "tagged.test", "/"), Want: "404"},
			{Name: "a listener's host for a route with none", Request: toHost(7002, "b.shop.test", "/any"), Want: "200 web"},
			{Name: "a route's host within the listener's", Request: toHost(7002, "a.shop.test", "/narrow"), Want: "200 api"},
			{Name: "an exact host does not fall through to a wildcard", Request: toHost(7002, "a.shop.test", "/any"), Want: "404"},
			{Name: "the domain of the listener's wildcard", Request: toHost(7002, "shop.test", "/narrow"), Want: "200 api"},
			{Name: "a route's host outside the listener's", Request: toHost(7002, "other.test", "/narrow"), Want: "404"},
			{Name: "a rewritten prefix", Request: filters("/older/x?y=1"), Want: "200 web /newer/x?y=1"},
			{Name: "a stripped prefix", Request: filters("/strip/x"), Want: "200 web /x"},
			{Name: "a rewritten exact path", Request: filters("/exact?y=1"), Want: "200 web /whole?y=1"},
			{Name: "a rewritten regular expression", Request: filters("/re/x?y=1"), Want: "200 web /matched?y=1"},
			{
				Name: "one service's filters over the rule's", Request: filters("/own/x", "X-Secret", "1", "X-Added", "client"),
				Saw: []string{"X-Set", "X-Kept", "X-Added", "X-Secret"}, Want: "200 web /service/x",
			},
			{Name: "the rule's filters over several services'", Request: filters("/split/x"), Saw: []string{"X-Set", "X-Kept"}, Times: 24, Want: "200 api /rule/x saw:X-Set=rule saw:X-Kept= | 200 web"},
			{Name: "weights", Request: filters("/heavy"), Times: 12, Want: "200 api /heavy"},
			{Name: "a redirect", Request: filters("/alias"), Want: "200 api"},
			{Name: "no timeout from a resolver", Request: filters("/slow?for=200ms"), Want: "200 web"},
			{Name: "a splitter", Request: filters("/both"), Times: 24, Want: "200 api /both | 200 web"},
			{Name: "a service with no instance", Request: filters("/nothing"), Want: "503"},
			{
				Name: "a service's router", Request: toHost(7009, "", "/routed"), Want: "200 api",
				Differs: &parity.Difference{Muster: "200 web /routed", Documented: "Consul 1.16 passes over the router"},
			},
			{Name: "a certificate", Request: toHost(7003, "shop.test", "/any"), TLS: true, Saw: []string{"X-Forwarded-Proto"}, Want: "200 web"},
			{Name: "the only certificate for any name", Observe: overTLS(toHost(7003, "other.test", "/any"), "", 0), Want: "200 web as shop.test"},
			{Name: "the protocol of HTTPS", Observe: negotiated(7003), Want: "ALPN http/1.1"},
			{
				Name: "a version below the minimum, with a certificate", Observe: overTLS(toHost(7003, "shop.test", "/any"), "", tls.VersionTLS12), Want: "200 web",
				Differs: &parity.Difference{Muster: "refused", Documented: "Consul 1.16 ignores them on a listener that has certificates"},
			},
			{Name: "one of two certificates", Observe: overTLS(toHost(7004, "shop.test", "/any"), "", 0), Want: "200 web as shop.test"},
			{Name: "the other, by its wildcard", Observe: overTLS(toHost(7004, "a.blog.test", "/any"), "", 0), Want: "200 web as *.blog.test"},
			{Name: "the leaf for neither", Observe: overTLS(toHost(7004, "other.test", "/any"), "", 0), Want: "200 web as " + leaf},
			{Name: "the leaf for no name", Observe: overTLS(toHost(7004, "", "/any"), "", 0), Want: "200 web as " + leaf},
			{Name: "the leaf for TLS with no certificate", Observe: overTLS(toHost(7008, "", "/any"), "", 0), Want: "200 web as " + leaf},
			{Name: "a version below the minimum, with the leaf", Observe: overTLS(toHost(7008, "", "/any"), "", tls.VersionTLS12), Want: "refused"},
			{Name: "TCP, on any address", Request: rig.Request{To: "127.0.0.9:7005"}, Want: "200 db"},
			{Name: "TCP over TLS", Observe: overTLS(local(7006), "a.blog.test", 0), Want: "200 db as *.blog.test"},
			{Name: "a listener whose only route Consul has refused", Request: local(7007), Want: "refused"},
		},
		Problems: []string{"Consul says of http-route mismatched", "is followed, which it is not under Consul 1.16", "the URLRewrite of service web", "are applied"},
	})
}
