// Package filterchain builds the parts of a listener that every kind of Envoy has: the HTTP
// connection manager, the TCP proxy and the matchers that choose among filters.
package filterchain

import (
	"net/http"
	"net/netip"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	earlymutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/early_header_mutation/header_mutation/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

var routerFilter = envoyconf.Enabled("envoy.filters.http.router", &routerv3.Router{SuppressEnvoyHeaders: true})

// RoutingFilters end the HTTP filters of every Envoy's listener.
var RoutingFilters = []*hcmv3.HttpFilter{overflowFilter, sizeFilter, largeRequestFilter, routerFilter}

// RoutedManager is all that a gRPC client takes. It uses the route table of the listener's name.
func RoutedManager(listener string) *hcmv3.HttpConnectionManager {
	return &hcmv3.HttpConnectionManager{
		StatPrefix:     StatPrefix(listener),
		RouteSpecifier: &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: listener, ConfigSource: envoyconf.ADS()}},
		HttpFilters:    []*hcmv3.HttpFilter{routerFilter},
	}
}

// ConnectionManager is what the listeners of gateways and sidecars have in common.
func ConnectionManager(listener string, address netip.AddrPort, options routing.HTTPOptions) *hcmv3.HttpConnectionManager {
	manager := RoutedManager(listener)
	// A listener that gave up waiting for its routes would answer everything with 404.
	manager.GetRds().ConfigSource = envoyconf.PatientADS()
	manager.LocalReplyConfig = &hcmv3.LocalReplyConfig{Mappers: []*hcmv3.ResponseMapper{answerServerOptions, markOverflow}}
	setProtocolOptions(manager, options, address)
	return manager
}

// answerServerOptions answers "OPTIONS *" as Go's servers do. Envoy cannot route it, and would answer 404.
var answerServerOptions = &hcmv3.ResponseMapper{
	Filter: &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_AndFilter{AndFilter: &accesslogv3.AndFilter{
		Filters: []*accesslogv3.AccessLogFilter{requestHas(":method", http.MethodOptions), requestHas(":path", "*")},
	}}},
	StatusCode: wrapperspb.UInt32(http.StatusOK),
}

func requestHas(header, value string) *accesslogv3.AccessLogFilter {
	matcher := &routev3.HeaderMatcher{Name: header, HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{StringMatch: envoyconf.Exactly(value)}}
	return &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_HeaderFilter{HeaderFilter: &accesslogv3.HeaderFilter{Header: matcher}}}
}

func EarlyMutations(mutations ...*mutationrulesv3.HeaderMutation) []*corev3.TypedExtensionConfig {
	return []*corev3.TypedExtensionConfig{{Name: "forwarded", TypedConfig: envoyconf.MustPack(&earlymutationv3.HeaderMutation{Mutations: mutations})}}
}

// MarkLocalReplies sets a header to "true" on the answers of Envoy's own that have a response flag.
func MarkLocalReplies(flag, header string) *hcmv3.ResponseMapper {
	return &hcmv3.ResponseMapper{
		Filter: &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_ResponseFlagFilter{
			ResponseFlagFilter: &accesslogv3.ResponseFlagFilter{Flags: []string{flag}},
		}},
		HeadersToAdd: []*corev3.HeaderValueOption{{Header: &corev3.HeaderValue{Key: header, Value: "true"}}},
	}
}
