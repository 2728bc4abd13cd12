// Package observability applies Consul's settings for access logs, tracing and the names of statistics. It edits resources that a
// planner has made, so that the settings hold for every kind of registered proxy.
package observability

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// Listener is the spec of a planned listener with a proxy's settings.
type Listener struct {
	Planned  *resource.Resource
	Settings merged.Observability
	// StatPrefixes are those to replace.
	StatPrefixes Renames
}

// Renames is a comparable map: each old name and its new one, all separated by line breaks.
type Renames string

// NewRenames returns the comparable form of a map.
func NewRenames(names map[string]string) Renames {
	var lines []string
	for _, old := range slices.Sorted(maps.Keys(names)) {
		lines = append(lines, old, strings.ReplaceAll(names[old], "\n", "_"))
	}
	return Renames(strings.Join(lines, "\n"))
}

func (r Renames) asMap() map[string]string {
	names := map[string]string{}
	for pair := range slices.Chunk(strings.Split(string(r), "\n"), 2) {
		names[pair[0]] = pair[len(pair)-1]
	}
	return names
}

// Encode builds the listener.
func (l Listener) Encode(translate.Catalog) (*resource.Resource, error) {
	listener := &listenerv3.Listener{}
	if err := proto.Unmarshal(l.Planned.Body, listener); err != nil {
		return nil, err
	}
	if l.Settings.Logged && !l.Settings.AccessLogs.NoListenerLogs {
		listener.AccessLog = append(listener.AccessLog, accessLogs(l.Settings, unmatchedConnections)...)
		unmatchClosed(listener)
	}
	var err error
	prefixes := l.StatPrefixes.asMap()
	for _, chain := range filterchain.ChainsOf(listener) {
		for _, filter := range chain.GetFilters() {
			err = errors.Join(err, l.edit(filter, prefixes))
		}
	}
	if err != nil {
		return nil, err
	}
	return resource.Encode(l.Planned.Name, listener, l.Planned.Needs)
}

// unmatchClosed renames the chain that closes connections, so that a listener's matcher finds none for them. Envoy closes them all
// the same, and only then flags them for the listener's log. The chain stays, as a listener must have one.
func unmatchClosed(listener *listenerv3.Listener) {
	for _, chain := range listener.GetFilterChains() {
		if chain.GetName() == filterchain.Closed && listener.GetDefaultFilterChain() == nil {
			chain.Name += "~unused"
		}
	}
}

// edit applies the settings to a filter, if it is one that forwards.
func (l Listener) edit(filter *listenerv3.Filter, prefixes map[string]string) error {
	var edited envoyconf.Message
	switch manager, proxy := (&hcmv3.HttpConnectionManager{}), (&tcpproxyv3.TcpProxy{}); {
	case filter.GetTypedConfig().UnmarshalTo(manager) == nil:
		manager.StatPrefix = cmp.Or(prefixes[manager.GetStatPrefix()], manager.GetStatPrefix())
		manager.AccessLog = append(manager.AccessLog, accessLogs(l.Settings, nil)...)
		// One that is not valid is reported, and the listener is served without it.
		if tracing, err := tracingOf(l.Settings); tracing != nil && err == nil {
			manager.Tracing = tracing
		}
		edited = manager
	case filter.GetTypedConfig().UnmarshalTo(proxy) == nil:
		proxy.StatPrefix = cmp.Or(prefixes[proxy.GetStatPrefix()], proxy.GetStatPrefix())
		proxy.AccessLog = append(proxy.AccessLog, accessLogs(l.Settings, nil)...)
		edited = proxy
	default:
		return nil
	}
	packed, err := envoyconf.Pack(edited)
	filter.ConfigType = &listenerv3.Filter_TypedConfig{TypedConfig: packed}
	return err
}

// tracingOf returns the tracing of a proxy's HTTP listeners, or nil if its registration has none.
func tracingOf(settings merged.Observability) (tracing *hcmv3.HttpConnectionManager_Tracing, err error) {
	if settings.TracingJSON != "" {
		tracing = &hcmv3.HttpConnectionManager_Tracing{}
		err = translate.DecodeJSON(settings.TracingJSON, tracing, nil)
	}
	return tracing, err
}

// Problems lists the settings of a service's proxies that cannot be applied.
func Problems(service *merged.Service) (problems []catalog.Problem) {
	for i := range service.Sidecars {
		if _, err := tracingOf(*cmp.Or(service.Sidecars[i].Observability, &merged.Observability{})); err != nil {
			problem.AddOnce(&problems, problem.Warning(problem.Service(service.Name), service.Source,
				fmt.Sprintf("envoy_listener_tracing_json is not valid: %v", err), "correct it; until then it is ignored"))
		}
	}
	return problems
}

// Cluster is the spec of a planned cluster whose statistics have another name than it has.
type Cluster struct {
	Planned  *resource.Resource
	StatName string
}

// Encode builds the cluster.
func (c Cluster) Encode(translate.Catalog) (*resource.Resource, error) {
	cluster := &clusterv3.Cluster{}
	if err := proto.Unmarshal(c.Planned.Body, cluster); err != nil {
		return nil, err
	}
	cluster.AltStatName = cmp.Or(cluster.GetAltStatName(), c.StatName)
	return resource.EncodeCluster(cluster, c.Planned.Needs)
}

// ConsulStatName returns the name that Consul gives the cluster of a target, or "" if Consul has no such cluster. What tells
// Muster's further clusters for a service apart goes where Consul has the hash of a customised one.
func ConsulStatName(target translate.Target, consul mesh.Trust) string {
	if target.IsBackend() || target.Service.Name == "" || consul.Domain == "" {
		return ""
	}
	name := consul.SNI(mesh.Target{Service: target.Service, Subset: target.Subset})
	switch {
	case target.HTTP1:
		return "http1~" + name
	case target.Variant != "" && target.Variant != "virtual":
		return target.Variant + "~" + name
	}
	return name
}
