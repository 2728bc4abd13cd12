package inspect

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

// proxyTraits is what decides which differences from Consul a registered proxy meets.
type proxyTraits struct {
	// gateway is empty for a sidecar.
	gateway                                catalog.GatewayKind
	transparent, logged, consulStats, jwts bool
}

// differenceList is one of the manual's lists of differences from Consul. A test holds the two to each other, item by item.
type differenceList struct {
	subject catalog.SubjectKind
	// section is the page in docs/reference, and the heading's anchor.
	section string
	met     func(proxyTraits) bool
	items   []difference
}

// difference is an item of a list. Its met, unless that is nil, narrows the list's.
type difference struct {
	cause string
	met   func(proxyTraits) bool
}

func isGateway(kinds ...catalog.GatewayKind) func(proxyTraits) bool {
	return func(p proxyTraits) bool { return slices.Contains(kinds, p.gateway) }
}

func isSidecar(p proxyTraits) bool { return p.gateway == "" }

var differenceLists = []differenceList{
	{"Connect proxies", "consul-connect.md#differences-from-consuls-own-server", func(proxyTraits) bool { return true }, []difference{
		{cause: "a request has no timeout unless a rule gives one, where Consul's proxies cut it after 15 s"},
		{cause: "failed connects are retried, as is an idempotent request whose connection closes, and more forms of HTTP pass"},
		{cause: "two failures to connect eject an instance of a TCP service, where Consul's proxies wait for five"},
		{"a permission on a path refuses a request if any reading of its path is denied, as with dot segments or doubled slashes", isSidecar},
		{"a gRPC application is told its caller in x-forwarded-client-cert", isSidecar},
		{cause: "most of Envoy's variables in a header's value are sent as they are written"},
		{
			`statistics have Muster's names, unless muster_stats_names is "consul", so the dashboards for Consul's tags do not fit`,
			func(p proxyTraits) bool { return !p.consulStats },
		},
		{"even with Consul's names for statistics, gateways' listeners and failover keep Muster's", func(p proxyTraits) bool { return p.consulStats }},
		{"the access log leaves out requests to Envoy's admin interface", func(p proxyTraits) bool { return p.logged }},
	}},
	{"JWTs in intentions", "consul-connect.md#how-jwts-differ-from-consuls", func(p proxyTraits) bool { return p.jwts }, []difference{
		{cause: "Muster asks for the token whatever the default policy, and a deny holds with or without the token"},
		{cause: "a key server's certificate is always verified, with its name"},
		{cause: "Local.JWKS must have public keys, of which those for RSA have 2,048 bits or more"},
		{cause: "ClockSkewSeconds, CacheConfig and CacheDuration are applied as they are written, so by default a token expires 30 s sooner"},
		{"a terminating gateway verifies tokens as a sidecar does", isGateway(catalog.TerminatingGateway)},
	}},
	{"transparent sidecars", "transparent.md#differences-from-consul", func(p proxyTraits) bool { return p.transparent }, []difference{
		{cause: "a virtual IP also works for a service that is a listed upstream, and for the caller's own service"},
		{cause: "a virtual IP works on the port of a Destination too"},
		{cause: "an HTTP Destination also matches a Host header that has its port"},
		{cause: "a service that only a gateway's wildcard links has no virtual IP unless it has traffic rules"},
		{cause: "a virtual IP that was assigned by hand is seen only for a service that has traffic rules"},
	}},
	{"mesh gateways", "consul-gateways.md#how-mesh-gateways-differ-from-consuls", isGateway(catalog.MeshGateway), []difference{
		{cause: "they carry no traffic of Consul's own servers"},
		{cause: "they carry none of peers or of other partitions"},
		{cause: "a token that may read only some services is refused"},
		{cause: "a server name with no subset leads to all of a service's instances, and not to its default subset"},
		{cause: "Muster resolves a gateway's host name itself, so envoy_dns_discovery_type has no effect"},
	}},
	{"terminating gateways", "consul-gateways.md#how-these-differ-from-consuls", isGateway(catalog.TerminatingGateway), []difference{
		{cause: "Muster resolves host names itself, and gives the gateway every IP"},
		{cause: "a caller sends a subset's traffic to every gateway of the service"},
		{cause: "Muster's sidecars use no gateway for a service whose instances all have sidecars"},
		{cause: "a service that the entry names keeps its own TLS settings beside a wildcard"},
	}},
	{"ingress and API gateways", "ingress-gateways.md#differences-from-consul", isGateway(catalog.IngressGateway, catalog.APIGateway), []difference{
		{"where a rule of an http-route leads to one service, its service-router is followed", isGateway(catalog.APIGateway)},
		{"an API gateway's listener has its TLS versions and cipher suites applied", isGateway(catalog.APIGateway)},
		{cause: "a listener with a rule that refuses normalises paths and merges slashes, for all its routes"},
		{"where a service has its own TLS.SDS, a request reaches any host of the port, whichever certificate its connection has", isGateway(catalog.IngressGateway)},
	}},
}

// ConnectNotes lists the ways in which Muster serves the catalog's registered proxies otherwise than Consul does.
func (in *Inspector) ConnectNotes() []catalog.Problem {
	var source string
	var proxies []proxyTraits
	jwts := in.catalog.HasJWTProviders()
	for sidecar := range in.sidecars() {
		if sidecar.Gateway == nil && (sidecar.Identity.Authority != mesh.Consul || sidecar.ProxyID == sidecar.InstanceID) {
			continue
		}
		asked := cmp.Or(sidecar.Observability, &merged.Observability{})
		traits := proxyTraits{
			gateway: sidecar.GatewayKind(), transparent: sidecar.Transparent != nil, logged: asked.Logged, consulStats: asked.ConsulStats, jwts: jwts,
		}
		if !slices.Contains(proxies, traits) {
			source, proxies = sidecar.Source, append(proxies, traits)
		}
	}
	return differencesMet(source, proxies)
}

func differencesMet(source string, proxies []proxyTraits) (notes []catalog.Problem) {
	for _, list := range differenceLists {
		for _, item := range list.items {
			if slices.ContainsFunc(proxies, func(p proxyTraits) bool { return list.met(p) && (item.met == nil || item.met(p)) }) {
				notes = append(notes, problem.Warning(catalog.Subject{Kind: list.subject}, source, item.cause,
					"see that nothing relies on Consul's way; the manual has more in reference/"+list.section))
			}
		}
	}
	return notes
}
