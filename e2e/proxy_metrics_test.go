package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

const meteredCatalog = `
services:
  - name: shop.api
    tags: [muster.protocol=http, "muster.host=a.test,b.test", muster.route.v2.host=v2.test, muster.route.v2.balance=random]
    instances: [{id: api-1, address: 127.0.0.1, port: %d}]
  - name: web
    tags: [muster.upstream.shop.api=%d]
    instances: [{id: web-1, node: east, address: 127.0.0.1, port: 9}]
`

const scrapeConfig = `
global: {scrape_interval: 250ms}
scrape_configs:
  - {job_name: muster, static_configs: [{targets: [%[1]q]}]}
  - {job_name: envoy, http_sd_configs: [{url: "http://%[1]s/api/v1/metrics-targets"}]}
`

// A real Prometheus finds the proxies, has their counts under the names of services and routes, and answers every query of the dashboard.
func TestPrometheusFindsProxiesAndFillsTheDashboard(t *testing.T) {
	t.Parallel()
	api, gateway, upstream := rig.StartBackend(t, "api-1"), newEdge(t), rig.FreePort(t)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(meteredCatalog, api.Port, upstream)), gateway.flag())
	metrics := rig.FreePort(t)
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge", "--metrics-addr", rig.Local(metrics))
	server.RunEnvoy(t, rig.Delta, "--sidecar-for", "web-1", "--metrics-addr", rig.Local(rig.FreePort(t)))
	server.AwaitSynced(t, 2)
	prometheus := rig.StartPrometheus(t, fmt.Sprintf(scrapeConfig, server.AdminAddr))
	for _, host := range []string{"a.test", "b.test", "v2.test"} {
		gateway.request(host, "/").Expect(t, http.StatusOK)
	}
	local(upstream).Expect(t, http.StatusOK)
	rig.Request{To: rig.Local(metrics), Path: "/config_dump"}.Expect(t, http.StatusNotFound)

	for query, want := range map[string]string{
		`sum(envoy_cluster_upstream_rq_total{muster_upstream="shop+2Eapi", muster_gateway="edge", muster_kind="gateway"})`: "3",
		`sum(envoy_cluster_upstream_rq_total{muster_upstream="shop+2Eapi", muster_service="web", muster_node="east"})`:     "1",
		`sum(envoy_vhost_route_upstream_rq_total{envoy_route="shop_api"})`:                                                 "2",
		`count(envoy_vhost_route_upstream_rq_total)`:                                                                       "2",
	} {
		rig.Await(t, query, func() error {
			if got := prometheus.Query(t, query); len(got) != 1 || got[0].Sample[1] != want {
				return fmt.Errorf("it gives %v, want %s", got, want)
			}
			return nil
		})
	}

	api.SetHealthy(false)
	type target struct{ Expr string }
	dashboard := rig.Decode[struct{ Panels []struct{ Targets []target } }](t, rig.ReadFile(t, rig.Source("examples/grafana/muster.json")))
	variables, queries := strings.NewReplacer("$service", ".+", "$route", ".+", "$__rate_interval", "1m"), 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries++
			rig.Await(t, target.Expr, func() error {
				gateway.request("a.test", "/health").Expect(t, http.StatusServiceUnavailable)
				if len(prometheus.Query(t, variables.Replace(target.Expr))) == 0 {
					return errNoSeries
				}
				return nil
			})
		}
	}
	if queries == 0 {
		t.Error("the dashboard has no query")
	}
}

var errNoSeries = errors.New("it gives no series")
