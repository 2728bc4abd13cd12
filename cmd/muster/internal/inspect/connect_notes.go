package inspect

import (
	"cmp"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

// ConnectNotes lists the ways in which Muster serves Consul's proxies otherwise than Consul does, though no setting asks for it.
// It is empty for a catalog with no such proxy.
func (in *Inspector) ConnectNotes() (notes []catalog.Problem) {
	for sidecar := range in.sidecars() {
		isRegistered := sidecar.Gateway != nil || sidecar.ProxyID != sidecar.InstanceID
		if sidecar.Identity.Authority != mesh.Consul || !isRegistered {
			continue
		}
		note := func(cause, fix string) {
			problem.AddOnce(&notes, problem.Warning(catalog.Subject{Kind: "Connect proxies"}, sidecar.Source, cause, fix))
		}
		note("a request has no timeout unless a rule gives one, where Consul's proxies cut it after 15 s",
			"set RequestTimeout or local_request_timeout_ms where a caller relies on that")
		note("failed connects are retried, as is an idempotent request whose connection closes, and more forms of HTTP pass than under Consul",
			"see reference/http.md in the manual; --http-strict refuses what you name")
		if sidecar.Transparent != nil {
			note("a virtual IP also works for a listed upstream, for the caller's own service and on a Destination's port, a Destination's "+
				"Host may have its port, and a virtual IP that was assigned by hand is seen only for a service with traffic rules",
				"see reference/transparent.md in the manual")
		}
		if sidecar.GatewayKind() == catalog.TerminatingGateway {
			note("Muster resolves a terminating gateway's host names itself, callers send every subset to the gateway but no service whose "+
				"instances all have sidecars, and a named service keeps its TLS beside a wildcard",
				"see reference/consul-gateways.md in the manual")
		}
		if !cmp.Or(sidecar.Observability, &merged.Observability{}).ConsulStats {
			note("statistics have Muster's names, which Consul's tags and the dashboards for them do not fit",
				`set muster_stats_names = "consul" in the Config of proxy-defaults, or change the dashboards`)
		}
	}
	return notes
}
