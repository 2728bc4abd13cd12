package listeners

import (
	"fmt"

	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	customheaderv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/original_ip_detection/custom_header/v3"
	xffv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/original_ip_detection/xff/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// trustRanges has the connections of trusted proxies take their client from X-Forwarded-For: it is the last entry that is no
// trusted proxy. Where Envoy cannot read that entry it would take the proxy for the client, which address lists often admit.
func (l Spec) trustRanges(manager *hcmv3.HttpConnectionManager) {
	byRange := &xffv3.XffConfig{
		XffTrustedCidrs: &xffv3.XffTrustedCidrs{Cidrs: envoyconf.CIDRRanges(l.TrustedProxies)}, SkipXffAppend: wrapperspb.Bool(true),
	}
	manager.UseRemoteAddress = wrapperspb.Bool(false)
	manager.OriginalIpDetectionExtensions = []*corev3.TypedExtensionConfig{
		{Name: "xff", TypedConfig: envoyconf.MustPack(byRange)},
		{Name: "unknown_client", TypedConfig: envoyconf.MustPack(&customheaderv3.CustomHeaderConfig{HeaderName: unknownClientHeader})},
	}
	prependFilter(manager, removeUnknownClient)
	prependFilter(manager, longForwardedForFilter)
}

// unknownClientHeader has [routing.UnknownClient] until the client has been found, as Envoy can take an address only from a header.
const unknownClientHeader = "x-muster-unknown-client"

var (
	addUnknownClient    = envoyconf.Adding(unknownClientHeader, routing.UnknownClient.String(), corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)
	removeUnknownClient = envoyconf.Enabled("unknown_client", envoyconf.RequestMutations(
		&mutationrulesv3.HeaderMutation{Action: &mutationrulesv3.HeaderMutation_Remove{Remove: unknownClientHeader}}))
)

// longForwardedForFilter refuses a request that came with more than [routing.MaxForwardedFor] entries. A client could otherwise
// hide from a deny list by sending that many. The peer's entry has been added, and \C is any byte.
var longForwardedForFilter = envoyconf.Enabled("long_forwarded_for", &httprbacv3.RBAC{Rules: &rbacv3.RBAC{
	Action: rbacv3.RBAC_DENY,
	Policies: map[string]*rbacv3.Policy{"long_forwarded_for": {
		Permissions: []*rbacv3.Permission{{Rule: &rbacv3.Permission_Header{Header: &routev3.HeaderMatcher{
			Name: "x-forwarded-for",
			HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{
				StringMatch: envoyconf.Matching(fmt.Sprintf(`(?:\C*,){%d}\C*`, routing.MaxForwardedFor+1)),
			},
		}}}},
		Principals: []*rbacv3.Principal{{Identifier: &rbacv3.Principal_Any{Any: true}}},
	}},
}})

// edgeHeaders are those that Envoy takes from no client only where it uses the peer's address, which it cannot do beside
// trusted ranges. A proxy that is not Envoy passes them on as the client sent them.
var edgeHeaders = []string{
	"x-envoy-external-address", "x-envoy-decorator-operation", "x-envoy-downstream-service-cluster", "x-envoy-downstream-service-node",
	"x-envoy-original-path", "x-envoy-original-host",
}
