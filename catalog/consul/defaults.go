package consul

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
)

// withDefaults fills in what a proxy's registration leaves open, from service-defaults and then
// proxy-defaults. An agent may have done so already, but nothing does for the catalog API.
func (e entries) withDefaults(proxy wireProxy) *wireProxy {
	global, own := e.global(), e.of(api.ServiceDefaults, proxy.DestinationServiceName)
	config := wireConfig{}
	maps.Copy(config, global.Config)
	if own.Protocol != "" {
		config["protocol"], _ = json.Marshal(own.Protocol) // A string always encodes.
	}
	for key, number := range map[string]int{
		"max_inbound_connections":  own.MaxInboundConnections,
		"local_connect_timeout_ms": own.LocalConnectTimeoutMs,
		"local_request_timeout_ms": own.LocalRequestTimeoutMs,
	} {
		if number != 0 {
			config[key] = json.RawMessage(strconv.Itoa(number))
		}
	}
	maps.Copy(config, proxy.Config)
	proxy.Config, proxy.Mode = config, cmp.Or(proxy.Mode, own.Mode, global.Mode)
	proxy.Expose.Checks = proxy.Expose.Checks || own.Expose.Checks || global.Expose.Checks
	for _, paths := range [][]wireExposedPath{own.Expose.Paths, global.Expose.Paths} {
		if len(proxy.Expose.Paths) == 0 {
			proxy.Expose.Paths = paths
		}
	}
	proxy.Upstreams = slices.Clone(proxy.Upstreams)
	for i := range proxy.Upstreams {
		u := &proxy.Upstreams[i]
		u.MeshGateway = cmp.Or(u.MeshGateway, proxy.MeshGateway, own.upstream(u.DestinationName).MeshGateway,
			e.of(api.ServiceDefaults, u.DestinationName).MeshGateway, own.MeshGateway, global.MeshGateway)
	}
	return &proxy
}

// upstream is what a caller's service-defaults say of one destination.
func (d *wireDefaults) upstream(name string) wireUpstreamDefaults {
	all := d.UpstreamConfig.Defaults
	for _, own := range d.UpstreamConfig.Overrides {
		if own.Name == name && own.Peer == "" {
			all.Protocol, all.ConnectTimeoutMs = cmp.Or(own.Protocol, all.Protocol), cmp.Or(own.ConnectTimeoutMs, all.ConnectTimeoutMs)
			all.Limits, all.MeshGateway = own.Limits.or(all.Limits), cmp.Or(own.MeshGateway, all.MeshGateway)
		}
	}
	return all
}

// withUpstreamDefaults fills in what a mapped upstream leaves open.
func (r *registration) withUpstreamDefaults(u catalog.Upstream) catalog.Upstream {
	defaults := r.entries.of(api.ServiceDefaults, r.service.Name.Name).upstream(u.Service.Name)
	limits := defaults.Limits.limits()
	u.Protocol = cmp.Or(u.Protocol, r.config("service-defaults of upstream "+u.Service.Name, nil).protocol(defaults.Protocol))
	u.ConnectTimeout = cmp.Or(u.ConnectTimeout, time.Duration(clampCount(defaults.ConnectTimeoutMs))*time.Millisecond)
	u.Limits = catalog.Limits{
		Connections:     cmp.Or(u.Limits.Connections, limits.Connections),
		PendingRequests: cmp.Or(u.Limits.PendingRequests, limits.PendingRequests),
		Requests:        cmp.Or(u.Limits.Requests, limits.Requests),
	}
	return u
}

func (l wireLimits) or(other wireLimits) wireLimits {
	return wireLimits{
		cmp.Or(l.MaxConnections, other.MaxConnections), cmp.Or(l.MaxPendingRequests, other.MaxPendingRequests), cmp.Or(l.MaxConcurrentRequests, other.MaxConcurrentRequests),
	}
}

func (l wireLimits) limits() catalog.Limits {
	return catalog.Limits{Connections: clampCount(l.MaxConnections), PendingRequests: clampCount(l.MaxPendingRequests), Requests: clampCount(l.MaxConcurrentRequests)}
}

func clampCount(count int) uint32 { return uint32(min(max(count, 0), math.MaxInt32)) } //nolint:gosec // It is clamped.

// protocol is what the entries say that a service speaks.
func (e entries) protocol(name string) (protocol string) {
	_ = json.Unmarshal(e.global().Config["protocol"], &protocol) // Each proxy reports a bad value.
	return cmp.Or(e.of(api.ServiceDefaults, name).Protocol, protocol)
}

// findings collects the problems of one entry or chain.
type findings struct {
	subject  string
	problems *[]catalog.Problem
}

func (f findings) problem(cause, fix string) {
	if problem := (catalog.Problem{Subject: f.subject, Cause: cause, Fix: fix}); !slices.Contains(*f.problems, problem) {
		*f.problems = append(*f.problems, problem)
	}
}

func (f findings) ignored(present bool, field string) {
	if present {
		f.problem(field+" is not supported", "remove it; it is ignored")
	}
}

// unapplied lists what the entries ask for and Muster does not do, their chains aside.
func (e entries) unapplied() (problems []catalog.Problem) {
	for key, entry := range e {
		f := findings{key.kind + " " + key.name, &problems}
		f.ignored(entry.MutualTLSMode == "permissive", "MutualTLSMode permissive")
		f.ignored(entry.Destination != nil, "Destination, which needs a terminating gateway,")
		f.ignored(entry.ExternalSNI != "", "ExternalSNI")
		f.ignored(entry.RateLimits != nil, "RateLimits")
		f.ignored(len(entry.EnvoyExtensions) > 0, "EnvoyExtensions")
		f.ignored(entry.AccessLogs.Enabled, "AccessLogs")
		f.ignored(cmp.Or(entry.PrioritizeByLocality.Mode, "none") != "none", "PrioritizeByLocality")
		for _, upstream := range append(slices.Clip(entry.UpstreamConfig.Overrides), entry.UpstreamConfig.Defaults) {
			f.ignored(upstream.PassiveHealthCheck != nil, "PassiveHealthCheck")
			f.ignored(upstream.EnvoyListenerJSON+upstream.EnvoyClusterJSON != "", "raw Envoy JSON for an upstream")
		}
		for _, split := range entry.Splits {
			f.ignored(split.RequestHeaders != nil || split.ResponseHeaders != nil, "changing the headers of one split")
		}
		for _, linked := range entry.Services {
			f.problem("service "+linked.Name+" needs a terminating gateway, which is not supported", "give it a sidecar, or keep its callers on Consul's own xDS")
		}
	}
	return problems
}
