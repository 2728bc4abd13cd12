package listeners

import (
	"slices"

	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// forwardedPort is the port that the client asked for: that of the Host header, or else the scheme's.
var forwardedPort = envoyconf.CEL(`request.host.matches(':[0-9]+$') ? re.extract(request.host, ':([0-9]+)$', r'\1') : ` +
	`request.headers['x-forwarded-proto'] in ['https', 'wss'] ? '443' : '80'`)

// setForwardedHeaders has a gateway say where a request came from, in place of what an untrusted
// client claims. That is done before routing, so that no route or filter sees a forged value.
func (l Spec) setForwardedHeaders(manager *hcmv3.HttpConnectionManager) {
	scheme := "http"
	if l.Protocol == fleet.HTTPS {
		scheme = "https"
	}
	mutations := []*mutationrulesv3.HeaderMutation{filters.RemovingLookalikes(filters.AlwaysTrusted)}
	if l.KeepsSentFor {
		mutations = append(mutations, envoyconf.Adding(filters.SentForHeader, "%REQ(x-forwarded-for)%", corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD))
	}
	if l.TrustedHops == 0 {
		for _, name := range routing.ForwardedHeaders {
			mutations = append(mutations, &mutationrulesv3.HeaderMutation{Action: &mutationrulesv3.HeaderMutation_Remove{Remove: name}})
		}
	}
	// This early, the client's address is still the peer's.
	peer := envoyconf.Facts[routing.ClientAddress]
	mutations = append(mutations,
		envoyconf.Adding("x-forwarded-for", peer, corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD),
		envoyconf.Adding("x-real-ip", peer, corev3.HeaderValueOption_ADD_IF_ABSENT),
		envoyconf.Adding("x-forwarded-proto", scheme, corev3.HeaderValueOption_ADD_IF_ABSENT),
		envoyconf.Adding("x-forwarded-host", envoyconf.Facts[routing.RequestHost], corev3.HeaderValueOption_ADD_IF_ABSENT),
		envoyconf.Adding("x-forwarded-port", forwardedPort, corev3.HeaderValueOption_ADD_IF_ABSENT),
		envoyconf.Adding("x-forwarded-server", "%HOSTNAME%", corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD))
	manager.EarlyHeaderMutationExtensions = filterchain.EarlyMutations(mutations...)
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
var realIPFilter = envoyconf.Enabled("real_ip", &mutationv3.HeaderMutation{Mutations: &mutationv3.Mutations{RequestMutations: []*mutationrulesv3.HeaderMutation{
	envoyconf.Adding("x-real-ip", envoyconf.Facts[routing.ClientAddress], corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD),
}}})
