package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// Each of these passes the rules of Envoy's API, and a running Envoy rejects it.
const (
	poisonedPatches = `
      - {route: shop, merge: {request_headers_to_add: [{header: {key: x-who, value: "%NO_SUCH_COMMAND%"}}]}}
      - {http: web, merge: {upgrade_configs: [{upgrade_type: websocket}, {upgrade_type: websocket}]}}
      - {cluster: shop, merge: {lb_policy: CLUSTER_PROVIDED}}
`
	poisonedTag = `muster.host=search.test, "muster.path_regex=^/x{1000}y{600}$"`
	// Muster's bootstrap raises this limit further, so no tag that Muster takes would be rejected.
	smallRegexes = `layered_runtime: {layers: [{name: small, static_layer: {re2.max_program_size.error_level: 1500}}]}`
)

func TestRejectedPatchesAndTagsAreQuarantined(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		gateway := newEdge(t)
		fleet := fmt.Sprintf(`
gateways:
  - name: edge
    default: true
    listeners: [{name: web, address: %q}]
    patches:
      - {http: web, merge: {server_name: patched}}`, gateway)
		// Its regex makes news as likely a suspect as search.
		sound := catalogOf(t, map[string]string{
			"shop": "muster.host=shop.test", "search": "muster.host=search.test", "news": `muster.host=news.test, "muster.path_regex=^/.*$"`,
		})
		catalog, config := rig.WriteFile(t, "catalog.yaml", sound), rig.WriteFile(t, "muster.yaml", fleet)
		server := rig.Serve(t, "--file", catalog, "--config", config)
		runEnvoy := func() *rig.Envoy {
			envoy := server.RunEnvoy(t, protocol, "--gateway", "edge", "--", "--config-yaml", smallRegexes)
			envoy.AllowRejections()
			return envoy
		}
		awaitQuarantine := func() {
			t.Helper()
			rig.Await(t, "four inputs in quarantine", func() error {
				if got := server.Metric(t, "muster_xds_quarantined_inputs"); got != 4 {
					return fmt.Errorf("there are %v, and the problems are %+v", got, server.Status(t).Problems)
				}
				return nil
			})
			server.AwaitProblem(t, "gateway edge", "the patch of route shop is quarantined")
			server.AwaitProblem(t, "gateway edge", "NO_SUCH_COMMAND")
			server.AwaitProblem(t, "gateway edge", "the patch of http web is quarantined")
			server.AwaitProblem(t, "gateway edge", "the patch of cluster shop is quarantined")
			server.AwaitProblem(t, "service search", "RE2 program size")
			gateway.request("later.test", "/").AwaitBackends(t, "news")
		}
		first := runEnvoy()
		shop, search := gateway.request("shop.test", "/"), gateway.request("search.test", "/")
		stopShop, stopSearch := shop.KeepSending(t), search.KeepSending(t)

		rig.Rewrite(t, config, fleet+poisonedPatches)
		rig.Rewrite(t, catalog, strings.NewReplacer("muster.host=search.test", poisonedTag, "news.test", "later.test").Replace(sound))
		awaitQuarantine()
		server.AwaitSynced(t, 1)
		stopShop()
		stopSearch()

		// A new Envoy gets the forms that the first accepted. The two share the port for a while.
		second := runEnvoy()
		server.AwaitSynced(t, 2)
		first.Kill()
		search.AwaitBackends(t, "search")

		// A server that knows no accepted form finds the guilty again, and the innocent do not notice.
		stopShop, stopNews := shop.KeepSending(t), gateway.request("later.test", "/").KeepSending(t)
		server.Stop()
		server.Start(t)
		awaitQuarantine()
		server.AwaitSynced(t, 1)
		stopShop()
		stopNews()

		// So it does with a new Envoy alone.
		second.Kill()
		server.Stop()
		server.Start(t)
		runEnvoy()
		awaitQuarantine()
		if got := shop.Expect(t, http.StatusOK).Header.Get("Server"); got != "patched" {
			t.Errorf("the sound patch does not show: the server is %q", got)
		}
		search.Expect(t, http.StatusNotFound)

		rig.Rewrite(t, config, fleet)
		rig.Rewrite(t, catalog, sound)
		search.AwaitBackends(t, "search")
		server.AwaitNoProblems(t)
	})
}
