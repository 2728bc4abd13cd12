package assemble

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/model/merged"
)

// This file has what a registration may ask for only by the operator's leave: Envoy configuration, and paths of Unix sockets.

const optIn = "give muster serve --allow-envoy-json, or remove it; until then "

func overridesOf(proxy *catalog.Proxy) catalog.EnvoyOverrides {
	return *cmp.Or(proxy.Overrides, &catalog.EnvoyOverrides{})
}

// inboundRefusal says why every caller of a proxy is denied, if that is so.
func (a *assembly) inboundRefusal(proxy *catalog.Proxy) string {
	if proxy == nil {
		return ""
	}
	return cmp.Or(proxy.InboundRefusal, a.unappliedInboundJSON(proxy))
}

// unappliedInboundJSON says which of a proxy's overrides for inbound calls is left out, if any is.
func (a *assembly) unappliedInboundJSON(proxy *catalog.Proxy) string {
	const cause = " is not applied, and may be an access rule"
	switch overrides := overridesOf(proxy); {
	case a.AllowEnvoyJSON:
	case overrides.PublicListenerJSON != "":
		return "envoy_public_listener_json" + cause
	case overrides.LocalClusterJSON != "":
		return "envoy_local_cluster_json" + cause
	}
	return ""
}

// overrideInbound gives the inbound listener its proxy's Envoy configuration, or reports that it may not.
func (d *sidecarDraft) overrideInbound(proxy *catalog.Proxy) {
	if cause := d.unappliedInboundJSON(proxy); cause != "" {
		d.instanceProblem(d.member.Instance, cause, optIn+"every call to the sidecar is denied")
		return
	}
	overrides := overridesOf(proxy)
	d.sidecar.Inbound.ListenerJSON, d.sidecar.Inbound.ClusterJSON = overrides.PublicListenerJSON, overrides.LocalClusterJSON
}

// mayOverride reports whether an upstream has no Envoy configuration that is not allowed. To send its traffic past a rule in
// there would be worse than to send none.
func (d *sidecarDraft) mayOverride(upstream catalog.Upstream) bool {
	if d.AllowEnvoyJSON || upstream.ListenerJSON+upstream.ClusterJSON == "" {
		return true
	}
	key := "envoy_listener_json"
	if upstream.ListenerJSON == "" {
		key = "envoy_cluster_json"
	}
	d.instanceProblem(d.member.Instance, fmt.Sprintf("upstream %s has %s, which is not applied", upstream.Service, key), optIn+"the sidecar lacks that upstream")
	return false
}

// observability returns what a proxy's registration asks of its logs, traces and statistics, or nil.
func (d *sidecarDraft) observability(proxy *catalog.Proxy) *merged.Observability {
	logs, overrides := proxy.AccessLogs, overridesOf(proxy)
	result := merged.Observability{ConsulStats: proxy.BootstrapKeys.StatsNames == catalog.ConsulStatsNames}
	warn := func(cause, meanwhile string) {
		d.reportOn(d.member.Instance, catalog.Problem{Cause: cause, Fix: optIn + meanwhile, Severity: catalog.SeverityWarning})
	}
	if d.AllowEnvoyJSON {
		logs, result.TracingJSON = cmp.Or(overrides.AccessLogs, logs), overrides.ListenerTracingJSON
	} else {
		if overrides.AccessLogs != nil {
			warn("the file or the format of the registration's own access_logs is not applied", "those of proxy-defaults are used, or else the defaults")
			logs = cmp.Or(logs, &catalog.AccessLogs{})
		}
		if overrides.ListenerTracingJSON != "" {
			warn("envoy_listener_tracing_json is not applied", "it is ignored")
		}
	}
	if logs != nil {
		result.Logged, result.AccessLogs = true, *logs
	}
	if result == (merged.Observability{}) {
		return nil
	}
	return &result
}

// appSocket reports whether the sidecar may dial its application on a Unix socket.
func (d *sidecarDraft) appSocket(owner, name string) bool {
	err := d.Policy.CheckSocket(name)
	if err != nil {
		d.refuse(owner, err.Error())
	}
	return err == nil
}

// bindSocket reports whether an upstream may listen on a Unix socket.
func (d *sidecarDraft) bindSocket(owner, name string) bool {
	taken := slices.IndexFunc(d.sidecar.Upstreams, func(other merged.Upstream) bool { return path.Clean(other.Socket.Path) == path.Clean(name) })
	switch err := d.Policy.CheckSocket(name); {
	case err != nil:
		d.refuse(owner, err.Error())
	case !address.IsSocketName(name) && !d.AllowEnvoyJSON:
		d.refuse(owner, fmt.Sprintf("Envoy would delete any file at %s, so its name must end in .sock unless muster serve has --allow-envoy-json", name))
	case d.member.proxy != nil && path.Clean(d.member.proxy.AppSocket) == path.Clean(name):
		d.refuse(owner, fmt.Sprintf("socket %s is the application's own", name))
	case taken >= 0:
		d.refuse(owner, fmt.Sprintf("socket %s is taken by upstream %s", name, d.sidecar.Upstreams[taken].Service))
	default:
		return true
	}
	return false
}
