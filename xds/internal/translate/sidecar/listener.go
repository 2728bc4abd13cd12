package sidecar

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	connectionlimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/connection_limit/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	networkrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
	"github.com/muster/muster/xds/internal/translate/rbac"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// Listener is the spec of a sidecar's listener.
type Listener struct {
	Name string
	// Inbound says that it serves peers, and not the sidecar's own application.
	Inbound bool
	Bind    netip.AddrPort
	// Socket takes the place of Bind, if it has a path.
	Socket catalog.Socket
	// TCPCluster makes it a TCP proxy. Without one it speaks HTTP, with the route table of its own
	// name, so that nothing about its destinations is in the listener and can drain it.
	TCPCluster     string
	IdleTimeout    time.Duration
	MaxConnections uint32
	Options        routing.HTTPOptions
	// MaxRequestHeadersKB replaces the default limit, unless it is 0.
	MaxRequestHeadersKB uint32
	ExactBalance        bool
	// OneAttempt keeps a TCP proxy from trying again, where there is no other instance.
	OneAttempt bool
	// Redirected is as in [merged.Inbound]. PlainPort, unless it is 0, is where it takes connections from outside the mesh.
	Redirected bool
	PlainPort  uint16
	// Private admits only connections from Envoy's own host, and from Agent if that is valid.
	Private bool
	Agent   netip.Addr
	// DenyAll stands in for an allow list, where there is no mTLS to tell callers apart.
	DenyAll bool
	// Mutual means mTLS, and the rules of an [rbac.Inbound]. The three settings that follow count only with it.
	Mutual bool
	TLS    mesh.TLSParameters
	HTTP   mesh.InboundHTTP
	// Scope is that of its rules, as in [rbac.Scoped].
	Scope string
	// VerifiesTokens adds the filter of [rbac.Tokens]. It is there before an intention asks for a token, which then drains nothing.
	VerifiesTokens bool
	// ForwardsChain tells the application the caller's whole certificate after what earlier hops have said, and not just its name.
	ForwardsChain bool
	// Traced turns on the tracer of the proxy's bootstrap, if it has one.
	Traced    bool
	AccessLog fleet.AccessLog
	// UpstreamScheme gives requests the scheme of the connection that they leave by, and not that of the one that they came by.
	UpstreamScheme bool
}

// Encode builds the listener.
func (l Listener) Encode(translate.Catalog) (*resource.Resource, error) {
	needs := resource.Needs{RouteTable: l.Name}
	if l.TCPCluster != "" {
		needs = resource.Needs{Clusters: []string{l.TCPCluster}}
	}
	filters, err := l.filters()
	if err != nil {
		return nil, err
	}
	listener := &listenerv3.Listener{
		Name:                          l.Name,
		Address:                       envoyconf.IPAddress(l.Bind),
		FilterChains:                  l.chains(filters),
		PerConnectionBufferLimitBytes: wrapperspb.UInt32(translate.ConnectionBuffer),
		// By default a second Envoy on the host could bind the same port, and take half of its traffic.
		EnableReusePort: wrapperspb.Bool(false),
	}
	if l.Socket.Path != "" {
		listener.Address = envoyconf.PipeAddress(l.Socket.Path, l.Socket.Mode)
	}
	if l.ExactBalance {
		exact := &listenerv3.Listener_ConnectionBalanceConfig_ExactBalance{}
		listener.ConnectionBalanceConfig = &listenerv3.Listener_ConnectionBalanceConfig{
			BalanceType: &listenerv3.Listener_ConnectionBalanceConfig_ExactBalance_{ExactBalance: exact},
		}
	}
	if l.Mutual {
		chain := listener.GetFilterChains()[0]
		chain.TransportSocket, chain.TransportSocketConnectTimeout = translate.InboundSocket(l.TLS), durationpb.New(translate.HandshakeTimeout)
	}
	if l.Inbound {
		// By its direction, muster run closes this port first when it drains.
		listener.TcpKeepalive, listener.TrafficDirection = translate.TCPKeepalive(), corev3.TrafficDirection_INBOUND
	}
	if l.Redirected {
		if err := l.acceptRedirected(listener); err != nil {
			return nil, err
		}
	}
	// Spans are a server's unless the listener says otherwise.
	if l.Traced && !l.Inbound {
		listener.TrafficDirection = corev3.TrafficDirection_OUTBOUND
	}
	return resource.Encode(l.Name, listener, needs)
}

// AsChain returns the listener as a filter chain of another, under its own name, and adds to that one's needs. It has no socket.
func (l Listener) AsChain(needs *resource.Needs) (*listenerv3.FilterChain, error) {
	if l.TCPCluster != "" {
		needs.Clusters = append(needs.Clusters, l.TCPCluster)
	} else {
		needs.ChainTables = append(needs.ChainTables, l.Name)
	}
	filters, err := l.filters()
	return &listenerv3.FilterChain{Name: l.Name, Filters: filters}, err
}

// chains returns one filter chain for each kind of client that is admitted.
func (l Listener) chains(filters []*listenerv3.Filter) []*listenerv3.FilterChain {
	if !l.Private {
		return []*listenerv3.FilterChain{{Filters: filters}}
	}
	chains := []*listenerv3.FilterChain{
		{Filters: filters, FilterChainMatch: &listenerv3.FilterChainMatch{SourceType: listenerv3.FilterChainMatch_SAME_IP_OR_LOOPBACK}},
	}
	if l.Agent.IsValid() {
		agent := envoyconf.CIDRRanges([]netip.Prefix{netip.PrefixFrom(l.Agent, l.Agent.BitLen())})
		chains = append(chains, &listenerv3.FilterChain{
			Filters: filters, FilterChainMatch: &listenerv3.FilterChainMatch{SourcePrefixRanges: agent},
		})
	}
	return chains
}

func (l Listener) filters() ([]*listenerv3.Filter, error) {
	var chain filterchain.NetworkFilters
	if l.DenyAll {
		chain.Add("rbac", &networkrbacv3.RBAC{StatPrefix: filterchain.StatPrefix(l.Name), Rules: &rbacv3.RBAC{Action: rbacv3.RBAC_ALLOW}})
	}
	if l.Mutual && l.TCPCluster != "" {
		chain.Filters = append(chain.Filters, &listenerv3.Filter{
			Name: rbac.Scoped(rbac.TCPFilterName, l.Scope), ConfigType: &listenerv3.Filter_ConfigDiscovery{ConfigDiscovery: envoyconf.ECDS(&networkrbacv3.RBAC{})},
		})
	}
	if l.MaxConnections > 0 {
		chain.Add("connection_limit", &connectionlimitv3.ConnectionLimit{
			StatPrefix: filterchain.StatPrefix(l.Name), MaxConnections: wrapperspb.UInt64(uint64(l.MaxConnections)),
		})
	}
	if l.TCPCluster != "" {
		chain.Add("tcp_proxy", l.tcpProxy())
	} else {
		chain.Add("http_connection_manager", l.connectionManager())
	}
	return chain.Filters, chain.Err
}

func (l Listener) tcpProxy() *tcpproxyv3.TcpProxy {
	proxy := filterchain.RetryingTCPProxy(l.Name, l.TCPCluster)
	// Zero turns off Envoy's hour, which would cut the idle connections of a database pool.
	proxy.IdleTimeout = durationpb.New(l.IdleTimeout)
	proxy.AccessLog = filterchain.AccessLog(l.AccessLog, filterchain.TCPLogFields, l.logFields())
	if l.Inbound || l.OneAttempt {
		proxy.MaxConnectAttempts, proxy.BackoffOptions = nil, nil
	}
	return proxy
}

// logFields returns the keys that a sidecar's JSON log has beside a gateway's.
func (l Listener) logFields() map[string]string {
	if l.Inbound {
		return map[string]string{"direction": "inbound", "caller": "%DOWNSTREAM_PEER_URI_SAN%"}
	}
	return map[string]string{"direction": "outbound"}
}

// setClientCert sets what an inbound listener tells its application in x-forwarded-client-cert.
func (l Listener) setClientCert(manager *hcmv3.HttpConnectionManager) {
	switch {
	case l.HTTP.SanitizeClientCert:
		manager.ForwardClientCertDetails = hcmv3.HttpConnectionManager_SANITIZE
	case l.ForwardsChain:
		manager.ForwardClientCertDetails = hcmv3.HttpConnectionManager_APPEND_FORWARD
		manager.SetCurrentClientCertDetails = &hcmv3.HttpConnectionManager_SetCurrentClientCertDetails{
			Subject: wrapperspb.Bool(true), Cert: true, Chain: true, Dns: true, Uri: true,
		}
	default:
		manager.ForwardClientCertDetails = hcmv3.HttpConnectionManager_SANITIZE_SET
		manager.SetCurrentClientCertDetails = &hcmv3.HttpConnectionManager_SetCurrentClientCertDetails{Uri: true}
	}
}

// normalizeRequests applies Consul's mesh entry, except where the listener's own options already reject more.
func normalizeRequests(manager *hcmv3.HttpConnectionManager, settings mesh.InboundHTTP) {
	// A rule on a path must see the path that the application will.
	manager.NormalizePath = wrapperspb.Bool(!settings.SkipPathNormalization)
	manager.MergeSlashes = settings.MergeSlashes
	slashes, chosen := hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction_value[settings.EscapedSlashesAction]
	if chosen && manager.GetPathWithEscapedSlashesAction() != hcmv3.HttpConnectionManager_REJECT_REQUEST {
		manager.PathWithEscapedSlashesAction = hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction(slashes)
	}
	underscores, chosen := corev3.HttpProtocolOptions_HeadersWithUnderscoresAction_value[settings.UnderscoresAction]
	common := manager.GetCommonHttpProtocolOptions()
	if chosen && common.GetHeadersWithUnderscoresAction() != corev3.HttpProtocolOptions_REJECT_REQUEST {
		common.HeadersWithUnderscoresAction = corev3.HttpProtocolOptions_HeadersWithUnderscoresAction(underscores)
	}
}

// socketHost is the Host of an HTTP/1.0 request that has none, and comes by a Unix socket.
var socketHost = netip.MustParseAddrPort("127.0.0.1:80")

func (l Listener) connectionManager() *hcmv3.HttpConnectionManager {
	manager := filterchain.ConnectionManager(l.Name, cmp.Or(l.Bind, socketHost), l.Options)
	manager.Http2ProtocolOptions.AllowConnect = true
	manager.Http2ProtocolOptions.InitialStreamWindowSize = wrapperspb.UInt32(translate.StreamWindow)
	manager.HttpFilters = filterchain.RoutingFilters
	manager.AccessLog = filterchain.AccessLog(l.AccessLog, filterchain.TCPLogFields, filterchain.HTTPLogFields, l.logFields())
	if l.UpstreamScheme {
		manager.SchemeHeaderTransformation = &corev3.SchemeHeaderTransformation{MatchUpstream: true}
	}
	if l.IdleTimeout != 0 {
		manager.StreamIdleTimeout = durationpb.New(l.IdleTimeout)
	}
	if l.Inbound {
		manager.LocalReplyConfig.Mappers = append(manager.LocalReplyConfig.Mappers, failedConnect)
	}
	if l.Mutual {
		normalizeRequests(manager, l.HTTP)
		l.setClientCert(manager)
		manager.EarlyHeaderMutationExtensions = filterchain.EarlyMutations(filters.RemovingLookalikes([]string{filters.ClientCertHeader}))
		manager.HttpFilters = append([]*hcmv3.HttpFilter{
			envoyconf.Discovered(rbac.Scoped(rbac.TestedHeadersName, l.Scope), &mutationv3.HeaderMutation{}),
			envoyconf.Discovered(rbac.Scoped(rbac.HTTPFilterName, l.Scope), &httprbacv3.RBAC{}),
		}, filterchain.RoutingFilters...)
		if l.VerifiesTokens {
			manager.HttpFilters = slices.Insert(manager.HttpFilters, 1, envoyconf.Discovered(rbac.Scoped(rbac.TokensName, l.Scope), &jwtv3.JwtAuthentication{}))
		}
	}
	if l.Traced {
		// As under Consul, the application decides what is sampled.
		manager.Tracing = &hcmv3.HttpConnectionManager_Tracing{RandomSampling: &typev3.Percent{}}
	}
	if l.MaxRequestHeadersKB > 0 {
		manager.MaxRequestHeadersKb = wrapperspb.UInt32(l.MaxRequestHeadersKB)
	}
	filterchain.SetDependentOptions(manager)
	return manager
}

// failedConnect marks the answer for Envoy's response flag UF, a failure to connect, so that the caller's proxy retries it.
var failedConnect = filterchain.MarkLocalReplies("UF", routetable.ConnectFailedHeader)
