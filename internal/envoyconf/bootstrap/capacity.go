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
	script := envoyconf.Enabled("envoy.filters.http.lua", &luav3.Lua{DefaultSourceCode: envoyconf.Inline(capacity.ReportScript())})
	// The script is only loaded. If it ran on the xDS stream, which outlives Lua's state, Envoy would crash as it exits.
	script.Disabled = true
	header := envoyconf.Adding(capacity.Header, "%ENVIRONMENT("+capacity.Variable+")%", corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD)
	report := &mutationv3.HeaderMutation{Mutations: &mutationv3.Mutations{RequestMutations: []*mutationrulesv3.HeaderMutation{header}}}
	return []*hcmv3.HttpFilter{
		script,
		envoyconf.Enabled("envoy.filters.http.header_mutation", report),
		envoyconf.Enabled("envoy.filters.http.upstream_codec", &codecv3.UpstreamCodec{}),
	}
}
