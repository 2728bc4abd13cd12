package bootstrap

import (
	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	codecv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/upstream_codec/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/capacity"
)

// capacityFilters are upstream filters for the servers' cluster, with which Envoy reports how many
// descriptors and how much memory it has. The server sizes each service's circuit breakers by that.
func capacityFilters() []*hcmv3.HttpFilter {
	script := &luav3.Lua{DefaultSourceCode: &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: capacity.ReportScript()}}}
	header := &corev3.HeaderValueOption{Header: &corev3.HeaderValue{Key: capacity.Header, Value: "%ENVIRONMENT(" + capacity.Variable + ")%"}}
	report := &mutationv3.HeaderMutation{Mutations: &mutationv3.Mutations{
		RequestMutations: []*mutationrulesv3.HeaderMutation{{Action: &mutationrulesv3.HeaderMutation_Append{Append: header}}},
	}}
	return []*hcmv3.HttpFilter{
		// The script is only loaded. If it ran on the xDS stream, which outlives Lua's state, Envoy would crash as it exits.
		{Name: "envoy.filters.http.lua", Disabled: true, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: envoyconf.MustPack(script)}},
		{Name: "envoy.filters.http.header_mutation", ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: envoyconf.MustPack(report)}},
		{Name: "envoy.filters.http.upstream_codec", ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: envoyconf.MustPack(&codecv3.UpstreamCodec{})}},
	}
}
