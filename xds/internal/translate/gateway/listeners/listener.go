// Package listeners encodes the listeners of a gateway.
package listeners

import (
	"errors"
	"net/netip"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	proxyprotocolv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/proxy_protocol/v3"
	tlsinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	networkrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// Spec is the spec of a gateway's listener. Each certificate and each TCP route has a filter chain of its own, since Envoy drains
// only the chains that change.
type Spec struct {
	fleet.Listener
	OpenedByTags bool
	// BindsOnce is as in [resource.Needs].
	BindsOnce bool
	// KeepsSentFor keeps X-Forwarded-For as it came, for address lists of [routing.EveryDepth].
	KeepsSentFor bool
	// Certificates are for HTTPS, and for the TCP routes that are strict about server names. The first is the default.
	Certificates []fleet.CertificateUse
	// Handshake has the TLS options of the server names that are not among Hosts.
	Handshake Handshake
	// Hosts are the domains with handshakes of their own, and the narrowest comes first.
	Hosts []HostHandshake
	// ServerMaySpeakFirst keeps a listener of [fleet.Auto] from waiting to see whether the client begins TLS.
	ServerMaySpeakFirst bool
	// TLS is what an ingress-gateway entry asks of the port.
	TLS mesh.TLSParameters
	// Registered is nil for a listener of a fleet.
	Registered *Registered
	// TCPRoutes are tried in order, and before HTTPS.
	TCPRoutes        []TCPRoute
	AccessLog        fleet.AccessLog
	Tracing          fleet.Tracing
	Patch, HTTPPatch string
}

// TCPRoute is one alternative of a TCP route. Those of one name share a filter chain.
type TCPRoute struct {
	Name         string
	Match        routing.Match
	TLS          routing.TLSMode
	Certificates []string
	// Handshake is for a route that ends TLS.
	Handshake Handshake
	// PlainOnly leaves TLS connections to the listener's other routes, and Except those for some domains.
	PlainOnly    bool
	Except       []string
	AddressLists []routing.AllowIPs
	// To is empty for a route that is refused.
	To []translate.WeightedCluster
}

// SpeaksHTTP reports whether the listener has a filter chain for HTTP or HTTPS.
func (l Spec) SpeaksHTTP() bool {
	return l.ServesPlainHTTP() || l.speaksHTTPS()
}

func (l Spec) speaksHTTPS() bool { return l.ServesTLS() && len(l.Certificates) > 0 }

// SeveralChains reports whether the listener speaks HTTP in more than one filter chain.
func (l Spec) SeveralChains() bool {
	return len(l.TrustedProxies) > 0 || l.speaksHTTPS() && (len(l.Certificates) > 1 || len(l.Hosts) > 0 || l.ServesPlainHTTP())
}

// SameChain reports whether two alternatives differ only in their matches, and so can share a filter chain.
func (r TCPRoute) SameChain(other TCPRoute) bool {
	r.Match, other.Match = nil, nil
	return translate.DeepEqual(r, other)
}

// Encode builds the listener.
func (l Spec) Encode() (*resource.Resource, error) {
	if l.Protocol == fleet.UDP {
		return l.encodeUDP()
	}
	listener := &listenerv3.Listener{
		Name:                          l.Name,
		Address:                       l.socketAddress(),
		PerConnectionBufferLimitBytes: wrapperspb.UInt32(translate.ConnectionBuffer),
		FilterChainMatcher:            l.chainMatcher(),
	}
	// Only the ports that the operator chose may be shared with a second Envoy on the host.
	if l.OpenedByTags {
		listener.EnableReusePort = wrapperspb.Bool(false)
	}
	if l.Registered != nil {
		listener.AdditionalAddresses = l.Registered.additionalAddresses(l.Address.Port())
	}
	l.addListenerFilters(listener)
	needs := resource.Needs{BindsOnce: l.BindsOnce}
	if err := errors.Join(l.addHTTPChains(listener, &needs), l.addTCPChains(listener, &needs)); err != nil {
		return nil, err
	}
	if l.IsStrict() {
		listener.FilterChains = append(listener.FilterChains, &listenerv3.FilterChain{Name: filterchain.Closed})
	}
	if err := translate.ApplyPatch(listener, l.Patch); err != nil {
		return nil, err
	}
	// Envoy changes a listener's socket options by binding a second socket. Without SO_REUSEPORT it
	// cannot, and rejects the listener. So such a port must have the same options in every release.
	if reuse := listener.GetEnableReusePort(); (reuse == nil || reuse.GetValue()) && listener.GetTcpKeepalive() == nil {
		listener.TcpKeepalive = translate.TCPKeepalive()
	}
	slices.Sort(needs.Clusters)
	return resource.Encode(l.Name, listener, needs)
}

func (l Spec) socketAddress() *corev3.Address {
	if !l.DualStack {
		return envoyconf.IPAddress(l.Address)
	}
	address := envoyconf.IPAddress(netip.AddrPortFrom(netip.IPv6Unspecified(), l.Address.Port()))
	address.GetSocketAddress().Ipv4Compat = true
	return address
}

func (l Spec) addListenerFilters(listener *listenerv3.Listener) {
	add := func(name string, config envoyconf.Message) {
		listener.ListenerFilters = append(listener.ListenerFilters, &listenerv3.ListenerFilter{
			Name: "envoy.filters.listener." + name, ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: envoyconf.MustPack(config)},
		})
	}
	if l.ProxyProtocol || len(l.ProxyProtocolFrom) > 0 {
		add("proxy_protocol", &proxyprotocolv3.ProxyProtocol{AllowRequestsWithoutProxyProtocol: !l.ProxyProtocol})
	}
	// The inspector waits for the client to speak first, which a client of MySQL or SMTP never does.
	if l.ServesTLS() && !l.ServerMaySpeakFirst || slices.ContainsFunc(l.TCPRoutes, TCPRoute.NeedsClientHello) {
		add("tls_inspector", &tlsinspectorv3.TlsInspector{})
	}
}

// NeedsClientHello reports whether the route can be chosen only after the client has begun TLS.
func (r TCPRoute) NeedsClientHello() bool {
	return r.TLS != routing.IgnoreTLS || slices.ContainsFunc(r.Match, func(c routing.Condition) bool { return c.Subject != routing.ClientIP })
}

func (l Spec) addTCPChains(listener *listenerv3.Listener, needs *resource.Needs) error {
	added := map[string]bool{}
	for _, tcp := range l.TCPRoutes {
		if added[tcp.Name] {
			continue
		}
		added[tcp.Name] = true
		var network filterchain.NetworkFilters
		// A chain with no filters closes its connections.
		if len(tcp.To) > 0 {
			l.addProxyHeaderCheck(&network)
			if len(tcp.AddressLists) > 0 {
				network.Add("rbac", &networkrbacv3.RBAC{StatPrefix: filterchain.StatPrefix(l.Name), Rules: filters.AddressRules(tcp.AddressLists, false)})
			}
			network.Add("tcp_proxy", l.tcpProxy(tcp.To))
		}
		if network.Err != nil {
			return network.Err
		}
		chain := &listenerv3.FilterChain{Name: tcp.Name, Filters: network.Filters}
		if len(tcp.Certificates) > 0 {
			l.endTLS(chain, tcp.Certificates, tcp.Handshake)
		}
		listener.FilterChains = append(listener.FilterChains, chain)
		for _, weighted := range tcp.To {
			needs.Clusters = append(needs.Clusters, weighted.Cluster.Name)
		}
	}
	return nil
}

func (l Spec) tcpProxy(to []translate.WeightedCluster) *tcpproxyv3.TcpProxy {
	proxy := filterchain.RetryingTCPProxy(l.Name, to[0].Cluster.Name)
	proxy.IdleTimeout, proxy.AccessLog = durationpb.New(0), filterchain.AccessLog(l.AccessLog, filterchain.TCPLogFields)
	switch {
	case l.Timeouts.Idle != 0 && l.Protocol == fleet.TCP:
		proxy.IdleTimeout = durationpb.New(l.Timeouts.Idle)
	case l.HTTP.Refuses(routing.StrictIdle):
		proxy.IdleTimeout = durationpb.New(idleConnection)
	case l.OpenedByTags:
		proxy.IdleTimeout = durationpb.New(idleWithoutKeepalive)
	}
	if to[0].Cluster.Balance == routing.ByClientIP {
		proxy.HashPolicy = []*typev3.HashPolicy{{PolicySpecifier: &typev3.HashPolicy_SourceIp_{SourceIp: &typev3.HashPolicy_SourceIp{}}}}
	}
	if len(to) > 1 {
		weighted := &tcpproxyv3.TcpProxy_WeightedCluster{}
		for _, each := range to {
			weighted.Clusters = append(weighted.Clusters, &tcpproxyv3.TcpProxy_WeightedCluster_ClusterWeight{
				Name: each.Cluster.Name, Weight: each.Weight,
			})
		}
		proxy.ClusterSpecifier = &tcpproxyv3.TcpProxy_WeightedClusters{WeightedClusters: weighted}
	}
	return proxy
}
