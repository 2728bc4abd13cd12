package envoyconf

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// ECDS has no default, so a listener does not start without its rules.
func ECDS(config proto.Message) *corev3.ExtensionConfigSource {
	return &corev3.ExtensionConfigSource{ConfigSource: PatientADS(), TypeUrls: []string{"type.googleapis.com/" + string(proto.MessageName(config))}}
}

// Script keeps the route: another one, chosen after a header has changed, would skip its own checks.
func Script(source string) *luav3.Lua {
	return &luav3.Lua{DefaultSourceCode: Inline(source), ClearRouteCache: wrapperspb.Bool(false)}
}

func Inline(text string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: text}}
}

func Enabled(name string, config Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: MustPack(config)}}
}

// Discovered is a filter whose configuration, of the given type, comes by ECDS.
func Discovered(name string, config Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_ConfigDiscovery{ConfigDiscovery: ECDS(config)}}
}

// PatientADS is for what a listener must not start without.
func PatientADS() *corev3.ConfigSource {
	source := ADS()
	source.InitialFetchTimeout = durationpb.New(0)
	return source
}
