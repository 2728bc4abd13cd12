// Package render writes one proxy's resources for people, and as a configuration that needs no server.
package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/xds"
)

// Document is a proxy's resources as JSON.
type Document struct {
	Clusters  []json.RawMessage `json:"clusters"`
	Endpoints []json.RawMessage `json:"endpoints"`
	Listeners []json.RawMessage `json:"listeners"`
	Routes    []json.RawMessage `json:"routes"`
	// Secrets name their files in place of their content.
	Secrets    []json.RawMessage `json:"secrets,omitempty"`
	Extensions []json.RawMessage `json:"extensions,omitempty"`
}

// NewDocument encodes resources.
func NewDocument(r *xds.Resources) (*Document, error) {
	var d Document
	return &d, errors.Join(
		encode(r.Clusters, &d.Clusters), encode(r.Endpoints, &d.Endpoints), encode(r.Listeners, &d.Listeners),
		encode(r.Routes, &d.Routes), encode(r.Secrets, &d.Secrets), encode(r.Extensions, &d.Extensions))
}

func encode[M proto.Message](messages []M, into *[]json.RawMessage) (err error) {
	*into = make([]json.RawMessage, len(messages))
	for i, message := range messages {
		if (*into)[i], err = envoyconf.JSON(message); err != nil {
			return err
		}
	}
	return nil
}

func decode[M any, P interface {
	*M
	proto.Message
}](documents []json.RawMessage, into *[]P) error {
	for _, document := range documents {
		message := P(new(M))
		if err := protojson.Unmarshal(document, message); err != nil {
			return err
		}
		*into = append(*into, message)
	}
	return nil
}

// Static folds endpoints into their clusters, and route tables and filters into their listeners.
// Secrets are read from their files.
func (d *Document) Static() (*bootstrapv3.Bootstrap, error) {
	var r xds.Resources
	err := errors.Join(
		decode(d.Clusters, &r.Clusters), decode(d.Endpoints, &r.Endpoints), decode(d.Listeners, &r.Listeners),
		decode(d.Routes, &r.Routes), decode(d.Secrets, &r.Secrets), decode(d.Extensions, &r.Extensions))
	if err != nil {
		return nil, err
	}
	clusters := map[string]*clusterv3.Cluster{}
	for _, cluster := range r.Clusters {
		clusters[cluster.GetName()] = cluster
	}
	for _, assignment := range r.Endpoints {
		if cluster := clusters[assignment.GetClusterName()]; cluster != nil {
			cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STATIC}
			cluster.EdsClusterConfig, cluster.LoadAssignment = nil, assignment
		}
	}
	tables := map[string]*routev3.RouteConfiguration{}
	for _, table := range r.Routes {
		tables[table.GetName()] = table
	}
	for _, listener := range r.Listeners {
		for _, chain := range listener.GetFilterChains() {
			for _, filter := range chain.GetFilters() {
				if err := inlineDiscovered(filter, tables, r.Extensions); err != nil {
					return nil, fmt.Errorf("listener %s: %w", listener.GetName(), err)
				}
			}
		}
	}
	config := &bootstrapv3.Bootstrap{
		StaticResources: &bootstrapv3.Bootstrap_StaticResources{Clusters: r.Clusters, Listeners: r.Listeners, Secrets: r.Secrets},
		LayeredRuntime:  envoyconf.RegexRuntime(),
	}
	return config, protorange.Range(config.ProtoReflect(), func(at protopath.Values) error { return makeStatic(at, r.Secrets) })
}

// makeStatic rewrites one message of the configuration, if it would not do in a file.
func makeStatic(at protopath.Values, secrets []*tlsv3.Secret) error {
	reflected, isMessage := at.Index(-1).Value.Interface().(protoreflect.Message)
	if !isMessage {
		return nil
	}
	switch message := reflected.Interface().(type) {
	case *tlsv3.SdsSecretConfig:
		if !slices.ContainsFunc(secrets, func(s *tlsv3.Secret) bool { return s.GetName() == message.GetName() }) {
			return errors.New("this proxy is in the mesh, whose certificates only a running server hands out: " +
				"leave out --static, or add --mesh plaintext")
		}
		message.SdsConfig = nil
	case *corev3.Http2ProtocolOptions:
		// Envoy 1.37 lacks this field. It passes over that in xDS, but refuses a file that has it.
		message.MaxHeaderFieldSizeKb = nil
	}
	return nil
}

func inlineDiscovered(filter *listenerv3.Filter, tables map[string]*routev3.RouteConfiguration, extensions []*corev3.TypedExtensionConfig) error {
	var manager hcmv3.HttpConnectionManager
	if !filter.GetTypedConfig().MessageIs(&manager) {
		return nil
	}
	if err := filter.GetTypedConfig().UnmarshalTo(&manager); err != nil {
		return err
	}
	manager.RouteSpecifier = &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: tables[manager.GetRds().GetRouteConfigName()]}
	for _, httpFilter := range manager.GetHttpFilters() {
		for _, extension := range extensions {
			if httpFilter.GetConfigDiscovery() != nil && extension.GetName() == httpFilter.GetName() {
				httpFilter.ConfigType = &hcmv3.HttpFilter_TypedConfig{TypedConfig: extension.GetTypedConfig()}
			}
		}
	}
	packed, err := envoyconf.Pack(&manager)
	filter.ConfigType = &listenerv3.Filter_TypedConfig{TypedConfig: packed}
	return err
}
