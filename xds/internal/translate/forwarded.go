package translate

import (
	"slices"

	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	earlymutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/early_header_mutation/header_mutation/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// forwardedPort is the port that the client asked for: that of the Host header, or else the scheme's.
var forwardedPort = cel(`request.host.matches(':[0-9]+$') ? re.extract(request.host, ':([0-9]+)$', r'\1') : ` +
	`request.headers['x-forwarded-proto'] in ['https', 'wss'] ? '443' : '80'`)

// setForwardedHeaders has a gateway say where a request came from, in place of what an untrusted
// client claims. That is done before routing, so that no route or filter sees a forged value.
func (l GatewayListener) setForwardedHeaders(manager *hcmv3.HttpConnectionManager) {
	scheme := "http"
	if l.Protocol == fleet.HTTPS {
		scheme = "https"
	}
	mutations := []*mutationrulesv3.HeaderMutation{removingLookalikes(vouchedByGateways)}
	if l.KeepsSentFor {
		mutations = append(mutations, adding(sentForHeader, "%REQ(x-forwarded-for)%", corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD))
	}
	if l.TrustedHops == 0 {
		for _, name := range routing.ForwardedHeaders {
			mutations = append(mutations, &mutationrulesv3.HeaderMutation{Action: &mutationrulesv3.HeaderMutation_Remove{Remove: name}})
		}
	}
	// This early, the client's address is still the peer's.
	peer := facts[routing.ClientAddress]
	mutations = append(mutations,
		adding("x-forwarded-for", peer, corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD),
		adding("x-real-ip", peer, corev3.HeaderValueOption_ADD_IF_ABSENT),
		adding("x-forwarded-proto", scheme, corev3.HeaderValueOption_ADD_IF_ABSENT),
		adding("x-forwarded-host", facts[routing.RequestHost], corev3.HeaderValueOption_ADD_IF_ABSENT),
		adding("x-forwarded-port", forwardedPort, corev3.HeaderValueOption_ADD_IF_ABSENT),
		adding("x-forwarded-server", "%HOSTNAME%", corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD))
	manager.EarlyHeaderMutationExtensions = earlyMutations(mutations...)
	// Envoy's own entry in X-Forwarded-For would name its host for a peer on loopback.
	manager.UseRemoteAddress, manager.SkipXffAppend = wrapperspb.Bool(true), true
	manager.PreserveExternalRequestId = true
	if l.TrustedHops > 0 {
		// The peer's entry is there by the time that Envoy counts.
		manager.XffNumTrustedHops = l.TrustedHops + 1
		manager.HttpFilters = slices.Concat([]*hcmv3.HttpFilter{realIPFilter}, manager.GetHttpFilters())
	}
}

// realIPFilter names the client that the trusted hops give. Many load balancers pass on a client's own X-Real-Ip.
var realIPFilter = enabled("real_ip", &mutationv3.HeaderMutation{Mutations: &mutationv3.Mutations{RequestMutations: []*mutationrulesv3.HeaderMutation{
	adding("x-real-ip", facts[routing.ClientAddress], corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD),
}}})

func adding(name, format string, how corev3.HeaderValueOption_HeaderAppendAction) *mutationrulesv3.HeaderMutation {
	option := &corev3.HeaderValueOption{Header: &corev3.HeaderValue{Key: name, Value: format}, AppendAction: how}
	return &mutationrulesv3.HeaderMutation{Action: &mutationrulesv3.HeaderMutation_Append{Append: option}}
}

func earlyMutations(mutations ...*mutationrulesv3.HeaderMutation) []*corev3.TypedExtensionConfig {
	return []*corev3.TypedExtensionConfig{{Name: "forwarded", TypedConfig: envoyconf.MustPack(&earlymutationv3.HeaderMutation{Mutations: mutations})}}
}
