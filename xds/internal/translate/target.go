package translate

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// Target is what a cluster leads to. The cluster and its endpoints are named after it.
type Target struct {
	// Service has only its namespace where the target is a backend, as one fleet reads it.
	Service catalog.ServiceName
	Backend routing.Name
	Fleet   string
	// Subset is one that Consul's traffic rules define, or empty.
	Subset string
	// PlainFailover adds the service's failover targets outside the mesh. Through it, they always count.
	PlainFailover bool
	// WithHostnames means that each endpoint carries its address as a host name, for routes that send it as the Host header.
	WithHostnames bool
	// TCP means for a gateway's TCP routes, and with UDP for its UDP routes.
	TCP, UDP bool
	// Canary means the pool of the canaries.
	Canary bool
	// Mesh means through the service's inbound sidecars.
	Mesh bool
	// Terminated means from a terminating gateway to the instances of a linked service.
	Terminated bool
	// Proxyless asks for the endpoints in the form that gRPC clients need. It is not in the name,
	// since no client gets both forms.
	Proxyless bool
	// HTTP1 means for the upgrades to a service that otherwise gets HTTP/2.
	HTTP1 bool
	// Prefer replaces the service's own preference. It is set from the cluster's settings, and so is part of Variant.
	Prefer routing.Preference
	// Via means through mesh gateways. With no service's name, the target is those of a datacenter.
	Via       catalog.MeshGatewayMode
	Selection Selection
	// Aggregate is set for a cluster that leads to one for each of its targets, and is a hash of those. See [Catalog.Complete].
	Aggregate string
	// SNI is the whole name of a mesh gateway's cluster, which Envoy finds by the server name of a connection.
	SNI string
	// Variant tells apart clusters of one proxy that differ only in their settings. Each has
	// endpoints under its own name, as Envoy stalls on a second cluster that shares them.
	Variant string
}

// consulsClusters are the names of the static clusters in the bootstraps that Consul writes. Envoy would keep those, and send
// them the traffic of a service of that name.
var consulsClusters = []string{"local_agent", "self_admin", "prometheus_backend", "consul_telemetry_collector_loopback"}

// Name returns the name of the target's cluster, which is distinct among one client's targets. Its form is
// [NAMESPACE/]NAME[@DIALECT][~dc-DC][~subset-SUBSET][~failover][~canary][~mesh|~linked][~via-MODE][~or-HASH]
// [~seen|~unseen][~tcp|~udp][~VARIANT][~http1].
func (t Target) Name() string {
	if t.SNI != "" {
		return t.SNI
	}
	name := escape(t.Service.Name)
	if slices.Contains(consulsClusters, name) {
		name = strings.ReplaceAll(name, "_", "+5F")
	}
	if t.IsBackend() {
		name = escape(t.Backend.Name) + "@" + escape(t.Backend.Dialect)
	}
	if name == "" {
		name = "~nowhere"
	} else if t.Service.Namespace != catalog.DefaultNamespace {
		name = escape(t.Service.Namespace) + "/" + name
	}
	add := func(applies bool, suffix string) {
		if applies {
			name += suffix
		}
	}
	add(t.Service.Datacenter != "", "~dc-"+escape(t.Service.Datacenter))
	add(t.Subset != "", "~subset-"+escape(t.Subset))
	add(t.PlainFailover, "~failover")
	add(t.Canary, "~canary")
	add(t.Mesh, "~mesh")
	add(t.Terminated, TerminatedSuffix)
	add(t.Via != "", "~via-"+string(t.Via))
	add(t.Aggregate != "", "~or-"+t.Aggregate)
	add(t.Selection == UnlessAllUnseen, "~seen")
	add(t.Selection == IfAllUnseen, "~unseen")
	add(t.TCP && !t.UDP, "~tcp")
	add(t.UDP, "~udp")
	add(t.Variant != "", "~"+t.Variant)
	add(t.HTTP1, http1Suffix)
	return name
}

// TerminatedSuffix ends the name of a terminating gateway's cluster.
const TerminatedSuffix = "~linked"

const http1Suffix = "~http1"

// KeyServerCluster returns the name of the cluster that leads to the keys of one of Consul's JWT providers. The name changes with the
// server and its authorities, so that an Envoy which rejects the new cluster, or does not have it yet, takes no keys from the old one.
func KeyServerCluster(provider string, s mesh.KeyServer) string {
	return "~jwks~" + escape(provider) + "~" + hashOf(fmt.Sprintf("%q %t %q %q %q", s.Address, s.TLS, s.CA, s.CAFile, s.CAVariable))
}

// ProviderVersion returns a text that changes with a JWT provider, which may be nil.
func ProviderVersion(name string, p *mesh.JWTProvider) string {
	return name + "~" + hashOf(fmt.Sprintf("%+v", p))
}

// IsBackend reports whether the target is a pool that another tool's tags define.
func (t Target) IsBackend() bool { return t.Backend != routing.Name{} }

// String returns the name of the service or the backend, as people write it.
func (t Target) String() string {
	if t.IsBackend() {
		t.Service.Name = t.Backend.String()
	}
	return t.Service.String()
}

// escape writes each unusual byte as +XX. That keeps users' text from being read as one of our separators, or as the dots and
// colons that divide the names of Envoy's statistics.
func escape(text string) string {
	if !strings.ContainsFunc(text, needsEscape) {
		return text
	}
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if needsEscape(rune(b)) {
			fmt.Fprintf(&escaped, "+%02X", b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}

func needsEscape(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

// IsHTTP reports whether a protocol is any version of HTTP, gRPC included.
func IsHTTP(protocol catalog.Protocol) bool {
	return protocol == catalog.HTTP || isHTTP2(protocol)
}

func isHTTP2(protocol catalog.Protocol) bool {
	return protocol == catalog.HTTP2 || protocol == catalog.GRPC
}

// VariantOf returns the part of a cluster's name that stands for its settings, or "" for the defaults.
// It is a hash of their content, so that no cluster is renamed when another goes.
//
// A renamed cluster drains, so the text that is hashed must stay the same from release to release.
// Append a new field to it only where that field is set.
func VariantOf(u routing.Upstream) string {
	if u == (routing.Upstream{}) {
		return ""
	}
	var text strings.Builder
	write := func(format string, fields ...any) { fmt.Fprintf(&text, format, fields...) }
	write("{%s {%t %t %s} ", u.Protocol, u.TLS.Enabled, u.TLS.SkipVerify, u.TLS.ServerName)
	write("%t %d %d %s ", u.HostIsAddress, u.ProxyProtocol, u.Balance, u.ConnectTimeout)
	write("{%d %d %d} ", u.Limits.Connections, u.Limits.PendingRequests, u.Limits.Requests)
	write("{%d %d %t %s} ", u.Ejection.Consecutive, u.Ejection.Percent, u.Ejection.NetworkOnly, u.Ejection.For)
	c := u.Check
	write("{%s %s %s %s %t %d ", c.Type, c.Path, c.Interval, c.Timeout, c.Elsewhere, c.TLS)
	write("%s %s %s %d %t}}", c.Host, c.Method, c.Headers, c.Status, c.AcceptRedirects)
	if t := u.TLS; t != (routing.UpstreamTLS{Enabled: t.Enabled, SkipVerify: t.SkipVerify, ServerName: t.ServerName}) {
		write(" tls{%q %q %q %d %d %t}", t.CA, t.Certificate, t.PeerURI, t.MinVersion, t.MaxVersion, t.OffersHTTP2)
	}
	if u.IdleTimeout != 0 {
		write(" idle{%s}", u.IdleTimeout)
	}
	if c.UnhealthyInterval != 0 || c.Send != "" || c.Expect != "" {
		write(" check{%s %q %q}", c.UnhealthyInterval, c.Send, c.Expect)
	}
	if u.TLS.CipherSuites != "" {
		write(" suites{%s}", u.TLS.CipherSuites)
	}
	if u.HeaderTimeout != 0 {
		write(" headers{%s}", u.HeaderTimeout)
	}
	if u.Copies != (routing.Copies{}) {
		write(" copies{%t %d}", u.Copies.WithoutBody, u.Copies.MaxBody)
	}
	if u.Prefer != "" {
		write(" prefer{%s}", u.Prefer)
	}
	return hashOf(text.String())
}

// hashOf returns a short hash of some text, for a part of a name.
func hashOf(text string) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(text))
	return fmt.Sprintf("%012x", hash.Sum64()>>16)
}
