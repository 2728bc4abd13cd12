package listeners

import (
	"slices"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	udpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/udp/udp_proxy/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// largestDatagram is the most that Envoy can be told to read at once. By default it drops what has more than 1,500 bytes.
const largestDatagram = 65535

// noCluster is a name that no cluster has. Envoy drops the datagrams that are sent there.
const noCluster = "~refused"

// encodeUDP builds a UDP listener. Each client's address and port is a session, which stays with one instance.
func (l Spec) encodeUDP() (*resource.Resource, error) {
	var needs resource.Needs
	var choices []*filterchain.Choice
	otherwise := toCluster(noCluster)
	for _, route := range l.TCPRoutes {
		if len(route.To) > 0 {
			needs.Clusters = append(needs.Clusters, route.To[0].Cluster.Name)
		}
		test := route.predicate()
		if test == nil {
			otherwise = route.udpOutcome()
			break
		}
		choices = append(choices, &filterchain.Choice{Predicate: test, OnMatch: route.udpOutcome()})
	}
	socket := &corev3.UdpSocketConfig{MaxRxDatagramSize: wrapperspb.UInt64(largestDatagram), PreferGro: wrapperspb.Bool(false)}
	proxy := &udpproxyv3.UdpProxyConfig{
		StatPrefix: filterchain.StatPrefix(l.Name), UpstreamSocketConfig: socket, AccessLog: filterchain.AccessLog(l.AccessLog, filterchain.TCPLogFields),
		RouteSpecifier: &udpproxyv3.UdpProxyConfig_Matcher{Matcher: filterchain.FirstOf(choices, otherwise)},
		HashPolicies:   []*udpproxyv3.UdpProxyConfig_HashPolicy{{PolicySpecifier: &udpproxyv3.UdpProxyConfig_HashPolicy_SourceIp{SourceIp: true}}},
	}
	if l.Timeouts.Idle != 0 {
		proxy.IdleTimeout = durationpb.New(l.Timeouts.Idle)
	}
	packed, err := envoyconf.Pack(proxy)
	if err != nil {
		return nil, err
	}
	listener := &listenerv3.Listener{
		Name: l.Name, Address: l.socketAddress(), UdpListenerConfig: &listenerv3.UdpListenerConfig{DownstreamSocketConfig: socket},
		ListenerFilters: []*listenerv3.ListenerFilter{
			{Name: "envoy.filters.udp_listener.udp_proxy", ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: packed}},
		},
	}
	listener.GetAddress().GetSocketAddress().Protocol = corev3.SocketAddress_UDP
	if err := translate.ApplyPatch(listener, l.Patch); err != nil {
		return nil, err
	}
	slices.Sort(needs.Clusters)
	return resource.Encode(l.Name, listener, needs)
}

// udpOutcome sends the datagrams that a route's address lists admit to its cluster.
func (r TCPRoute) udpOutcome() *filterchain.Outcome {
	if len(r.To) == 0 {
		return toCluster(noCluster)
	}
	var refusals []*filterchain.Choice
	for _, list := range r.AddressLists {
		if refused := list.Refused(); len(refused) > 0 {
			refusals = append(refusals, &filterchain.Choice{Predicate: connectionTest(routing.ClientWithin(refused...)), OnMatch: toCluster(noCluster)})
		}
	}
	return firstOf(refusals, toCluster(r.To[0].Cluster.Name))
}

func toCluster(name string) *filterchain.Outcome {
	route := &xdscorev3.TypedExtensionConfig{Name: "route", TypedConfig: envoyconf.MustPack(&udpproxyv3.Route{Cluster: name})}
	return &filterchain.Outcome{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Action{Action: route}}
}
