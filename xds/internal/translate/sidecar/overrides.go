package sidecar

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
	"github.com/muster/muster/xds/internal/translate/rbac"
)

// This file applies the listeners and clusters that a registration has as Envoy's JSON. They were written for Consul's
// server, and so call clusters and route tables by Consul's names.

// consulAppCluster is Consul's name for [appCluster].
const consulAppCluster = "local_app"

// checkListenerJSON returns why a registration's listener cannot be used, if it has one.
func checkListenerJSON(key, text string) error {
	if text == "" {
		return nil
	}
	listener := &listenerv3.Listener{}
	err := translate.DecodeJSON(text, listener, nil)
	if err == nil && (listener.GetAddress() == nil || len(filterchain.ChainsOf(listener)) == 0) {
		err = errors.New("it needs an address and a filter chain")
	}
	return about(key, err)
}

// checkClusterJSON returns why a cluster cannot be built from its registration's JSON, if it has any.
func checkClusterJSON(key string, cluster translate.Cluster) error {
	if cluster.JSON == "" {
		return nil
	}
	_, err := cluster.Encode()
	return about(key, err)
}

func about(key string, err error) error {
	if err != nil {
		return fmt.Errorf("%s is not valid: %w", key, err)
	}
	return nil
}

func inboundCluster(in *merged.Inbound) translate.Cluster {
	cluster := translate.AppCluster(appCluster, in.App, in.Protocol, in.ConnectTimeout)
	cluster.Socket, cluster.JSON = in.AppSocket, in.ClusterJSON
	return cluster
}

// checkInboundJSON returns why a sidecar can have no inbound listener, if its overrides are the reason.
func checkInboundJSON(in *merged.Inbound) error {
	return cmp.Or(checkListenerJSON("envoy_public_listener_json", in.ListenerJSON), checkClusterJSON("envoy_local_cluster_json", inboundCluster(in)))
}

// checkUpstreamJSON is the same for an upstream.
func checkUpstreamJSON(u merged.Upstream) error {
	return cmp.Or(checkListenerJSON("envoy_listener_json", u.ListenerJSON),
		checkClusterJSON("envoy_cluster_json", translate.Cluster{Name: "any", JSON: u.ClusterJSON}))
}

// overrideProblems reports the overrides of a sidecar that cannot be applied.
func overrideProblems(sidecar *merged.Sidecar, c translate.Catalog, report func(cause, fix string)) {
	if sidecar.Inbound != nil {
		if err := checkInboundJSON(sidecar.Inbound); err != nil {
			report(err.Error(), "correct it; until then the sidecar has no inbound listener")
		}
	}
	for _, upstream := range sidecar.Upstreams {
		if err := checkUpstreamJSON(upstream); err != nil {
			report(fmt.Sprintf("upstream %s: %v", upstream.Service, err), "correct it; until then the sidecar lacks that upstream")
		} else if upstream.ClusterJSON != "" && c.Chain(upstream.Service) != nil {
			report(fmt.Sprintf("upstream %s has traffic rules, so its envoy_cluster_json is ignored, as under Consul", upstream.Service),
				"remove the key, or the service's router, splitter and resolver")
		}
	}
}

// overrideListener replaces the plan's listener of some name by one from JSON, if there is any.
func (p *planner) overrideListener(name, text string, upstreams Outbound) {
	if text == "" {
		return
	}
	for i, spec := range p.Specs[resource.Listener] {
		if usual, ok := spec.(Listener); ok && usual.Name == name {
			p.Specs[resource.Listener][i] = listenerFromJSON{usual, text, upstreams}
		}
	}
}

// overrideInbound replaces the inbound listener, if its registration says so.
func (p *planner) overrideInbound(name string, sidecar *merged.Sidecar) {
	in := sidecar.Inbound
	p.overrideListener(name, in.ListenerJSON, OutboundOf(sidecar, &sidecar.Upstreams))
	if in.ListenerJSON != "" && translate.IsHTTP(in.Protocol) && !p.authorities.Plaintext {
		// A chain of that listener may not speak HTTP.
		p.Add(resource.Extension, rbac.NewInbound(sidecar.Identity, in.Callers, false))
	}
}

// listenerFromJSON is the spec of a listener that takes the place of a usual one.
type listenerFromJSON struct {
	usual     Listener
	text      string
	upstreams Outbound
}

// Encode builds the listener. An inbound one gets the usual one's TLS and access rules in each of its chains.
func (l listenerFromJSON) Encode(c translate.Catalog) (*resource.Resource, error) {
	listener, needs := &listenerv3.Listener{}, resource.Needs{}
	if err := translate.DecodeJSON(l.text, listener, l.renamer(c, &needs)); err != nil {
		return nil, err
	}
	listener.Name, needs.Clusters = l.usual.Name, lists.SortedSet(needs.Clusters)
	listener.EnableReusePort = cmp.Or(listener.GetEnableReusePort(), wrapperspb.Bool(false))
	if l.usual.Inbound {
		listener.TrafficDirection = corev3.TrafficDirection_INBOUND
		for _, chain := range filterchain.ChainsOf(listener) {
			if err := l.usual.guard(chain); err != nil {
				return nil, err
			}
		}
	}
	return resource.Encode(l.usual.Name, listener, needs)
}

// renamer turns Consul's names of clusters and route tables into Muster's, and notes in needs which are used.
func (l listenerFromJSON) renamer(c translate.Catalog, needs *resource.Needs) translate.Renamer {
	clusters, tables := map[string]string{consulAppCluster: appCluster}, map[string]string{}
	plan, _ := l.upstreams.Plan(c)
	// Of the variants of a cluster, the first counts.
	for _, cluster := range slices.Backward(plan.Clusters) {
		if cluster.Target.HTTP1 {
			continue
		}
		clusters[c.Authorities().Consul.SNI(mesh.Target{Service: cluster.Target.Service, Subset: cluster.Target.Subset})] = cluster.Name
		if own := (&clusterv3.Cluster{}); cluster.JSON != "" && translate.DecodeJSON(cluster.JSON, own, nil) == nil {
			clusters[own.GetName()] = cluster.Name
		}
	}
	for _, upstream := range *l.upstreams.upstreams {
		name := upstream.Service.Name
		if datacenter := upstream.Service.Datacenter; datacenter != "" {
			name += "?dc=" + datacenter
		}
		tables[name] = UpstreamRoute{Upstream: upstream}.name()
	}
	return func(key, text string) string {
		namesCluster := strings.HasSuffix(key, "cluster") || strings.HasSuffix(key, ".clustername") || key == "clusters.name"
		switch {
		case namesCluster && clusters[text] != "":
			needs.Clusters = append(needs.Clusters, clusters[text])
			return clusters[text]
		case key == "rds.routeconfigname" && tables[text] != "":
			needs.RouteTable = max(needs.RouteTable, tables[text])
			return tables[text]
		}
		return text
	}
}

// guard puts the listener's TLS and access rules before whatever a chain does. Where the chain or the service does not
// speak HTTP, the rules are those for connections.
func (l Listener) guard(chain *listenerv3.FilterChain) error {
	if l.Mutual {
		chain.TransportSocket, chain.TransportSocketConnectTimeout = translate.InboundSocket(l.TLS), durationpb.New(translate.HandshakeTimeout)
	}
	guarded := false
	for _, filter := range chain.GetFilters() {
		manager := &hcmv3.HttpConnectionManager{}
		if l.TCPCluster != "" || filter.GetTypedConfig().UnmarshalTo(manager) != nil {
			continue
		}
		usual := l.connectionManager()
		rules := usual.GetHttpFilters()[:len(usual.GetHttpFilters())-len(filterchain.RoutingFilters)]
		manager.HttpFilters = slices.Concat(rules, manager.GetHttpFilters())
		manager.NormalizePath = cmp.Or(manager.GetNormalizePath(), usual.GetNormalizePath())
		packed, err := envoyconf.Pack(manager)
		if err != nil {
			return err
		}
		filter.ConfigType, guarded = &listenerv3.Filter_TypedConfig{TypedConfig: packed}, true
	}
	if !guarded {
		l.TCPCluster = appCluster
	}
	usual, err := l.filters()
	if err != nil {
		return err
	}
	// The last is the one that forwards.
	chain.Filters = slices.Concat(usual[:len(usual)-1], chain.GetFilters())
	return nil
}

func inboundName(in *merged.Inbound) string { return "inbound:" + in.Bind.String() }
