// Package envoyconf has the pieces of Envoy configuration that xDS, the filters and the bootstrap share,
// and the JSON in which it is shown.
package envoyconf

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	upstreamhttpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/model/routing"
)

// Message is an Envoy message with the rules that its schema states.
type Message interface {
	proto.Message
	ValidateAll() error
}

// Pack validates a message and encodes it so that equal messages give equal bytes. Validation does
// not look inside an Any, and anypb.New leaves the order of maps to chance, so every level of
// nesting goes through here.
func Pack(message Message) (*anypb.Any, error) {
	if err := message.ValidateAll(); err != nil {
		return nil, err
	}
	packed := &anypb.Any{}
	if err := anypb.MarshalFrom(packed, message, proto.MarshalOptions{Deterministic: true}); err != nil {
		return nil, err
	}
	return packed, nil
}

// MustPack is Pack for a message that holds nothing from outside the program.
func MustPack(message Message) *anypb.Any {
	packed, err := Pack(message)
	if err != nil {
		panic(fmt.Sprintf("envoyconf: %v", err))
	}
	return packed
}

// IPAddress is [SocketAddress] for an IP.
func IPAddress(address netip.AddrPort) *corev3.Address {
	return SocketAddress(address.Addr().String(), address.Port())
}

// SocketAddress is a TCP address.
func SocketAddress(host string, port uint16) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address:       host,
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(port)},
	}}}
}

// PipeAddress returns the address of a Unix socket. A listener gives it the permissions in mode, unless that is 0.
func PipeAddress(path string, mode uint32) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: path, Mode: mode}}}
}

// Endpoint is one member of a cluster.
func Endpoint(address *corev3.Address) *endpointv3.LbEndpoint {
	return &endpointv3.LbEndpoint{HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: address}}}
}

// FixedAssignment is the members of a cluster that lists them itself.
func FixedAssignment(cluster string, addresses ...*corev3.Address) *endpointv3.ClusterLoadAssignment {
	locality := &endpointv3.LocalityLbEndpoints{}
	for _, address := range addresses {
		locality.LbEndpoints = append(locality.LbEndpoints, Endpoint(address))
	}
	return &endpointv3.ClusterLoadAssignment{ClusterName: cluster, Endpoints: []*endpointv3.LocalityLbEndpoints{locality}}
}

// HTTP2Upstream is the protocol options of a cluster that speaks HTTP/2. The last of any filters must be the codec.
func HTTP2Upstream(options *corev3.Http2ProtocolOptions, filters ...*hcmv3.HttpFilter) map[string]*anypb.Any {
	protocol := &upstreamhttpv3.HttpProtocolOptions{
		HttpFilters: filters,
		UpstreamProtocolOptions: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_{
			ExplicitHttpConfig: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig{
				ProtocolConfig: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: options},
			},
		},
	}
	return map[string]*anypb.Any{string(proto.MessageName(protocol)): MustPack(protocol)}
}

// ADS is the config source for resources that come over the aggregated stream.
func ADS() *corev3.ConfigSource {
	return &corev3.ConfigSource{
		ResourceApiVersion:    corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
	}
}

// RegexRuntime raises Envoy's limit on a regular expression, which even a short one can pass.
func RegexRuntime() *bootstrapv3.LayeredRuntime {
	limits := &structpb.Struct{Fields: map[string]*structpb.Value{
		"re2.max_program_size.error_level": structpb.NewNumberValue(routing.EnvoyRegexLimit),
	}}
	return &bootstrapv3.LayeredRuntime{Layers: []*bootstrapv3.RuntimeLayer{
		{Name: "muster", LayerSpecifier: &bootstrapv3.RuntimeLayer_StaticLayer{StaticLayer: limits}},
		// Envoy has this one unless layers are given.
		{Name: "admin", LayerSpecifier: &bootstrapv3.RuntimeLayer_AdminLayer_{AdminLayer: &bootstrapv3.RuntimeLayer_AdminLayer{}}},
	}}
}

// ECDS is the source of a filter's configuration of some type. It has no default, so a listener does not start without its rules.
func ECDS(config proto.Message) *corev3.ExtensionConfigSource {
	typeURL := "type.googleapis.com/" + string(proto.MessageName(config))
	return &corev3.ExtensionConfigSource{ConfigSource: PatientADS(), TypeUrls: []string{typeURL}}
}

// PatientADS is [ADS] with no time limit, for what a listener must not start without.
func PatientADS() *corev3.ConfigSource {
	source := ADS()
	source.InitialFetchTimeout = durationpb.New(0)
	return source
}

// Enabled is an HTTP filter that runs for every route.
func Enabled(name string, config Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: MustPack(config)}}
}

// Discovered is an HTTP filter whose configuration, of the given type, comes by ECDS.
func Discovered(name string, config Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_ConfigDiscovery{ConfigDiscovery: ECDS(config)}}
}

// Script is the configuration of a Lua filter. It keeps the request's route: another one, chosen after a header has
// changed, would skip its own checks.
func Script(source string) *luav3.Lua {
	return &luav3.Lua{DefaultSourceCode: Inline(source), ClearRouteCache: wrapperspb.Bool(false)}
}

// Inline is a data source that holds its text itself.
func Inline(text string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: text}}
}

// JSON writes a message with the field names of Envoy's docs, and with stable white space.
func JSON(message proto.Message) (json.RawMessage, error) {
	compact, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	return Indent(compact)
}

// Indent gives a JSON document the white space of [JSON].
func Indent(document []byte) (json.RawMessage, error) {
	var indented bytes.Buffer
	err := json.Indent(&indented, document, "", "  ")
	return append(indented.Bytes(), '\n'), err
}
