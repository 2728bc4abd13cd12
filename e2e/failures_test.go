package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

func TestASidecarListensInTheFamilyOfItsInstance(t *testing.T) {
	t.Parallel()
	gateway, app, inbound := newEdge(t), rig.StartBackendAt(t, "api-1", "::1", rig.FreePort(t)), rig.FreePort(t)
	const text = `services: [{name: api, tags: [muster.host=api.test, muster.sidecar.port=%d], instances: [{id: api-1, address: "::1", port: %d}]}]`
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(text, inbound, app.Port)), "--mesh", "plaintext", gateway.flag())
	sidecar := server.RunEnvoy(t, rig.Delta, "--sidecar-for", "api")
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("api.test", "/").AwaitBackends(t, "api-1")
	if sidecar.Sum(t, `^cluster\.~app\.upstream_cx_total$`) == 0 {
		t.Error("the instance was reached past its sidecar")
	}
}

func TestTagsThatEnvoyWouldRefuseCostOnlyTheirOwnRouteWarmOrCold(t *testing.T) {
	t.Parallel()
	gateway, catalog := newEdge(t), rig.WriteFile(t, "catalog.yaml", "services: []")
	server := rig.Serve(t, "--file", catalog, gateway.flag())
	envoy := server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	rig.Rewrite(t, catalog, catalogOf(t, map[string]string{
		"lower":     "muster.host=a.test, muster.path=/lower",
		"upper":     "muster.host=A.test, muster.path=/upper",
		"quoted":    `'muster.host="a.test'`,
		"ghostly":   `muster.host=a.test, muster.path=/ghostly, "muster.split=ghostly:9,absent:1"`,
		"lookahead": `muster.host=a.test, "muster.path_regex=^/(?=a)"`,
		"huge":      `muster.host=a.test, "muster.path_regex=(.{30}){30}"`,
		"renaming":  "muster.host=a.test, muster.path=/renaming, muster.request_headers.set.Host=inner.test",
	}))
	expectContained := func() rig.Versions {
		t.Helper()
		for subject, cause := range map[string]string{"quoted": "is not a host", "ghostly": "absent", "lookahead": "error parsing", "huge": "too large", "renaming": "cannot be set"} {
			server.AwaitProblem(t, "service "+subject, cause)
		}
		for _, name := range []string{"lower", "upper"} {
			gateway.request("a.test", "/"+name).AwaitBackends(t, name)
		}
		return server.AwaitSynced(t, 1)[0].Versions
	}
	warm := expectContained()

	envoy.Stop()
	server.Kill()
	server.Start(t)
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	if cold := expectContained(); cold != warm {
		t.Errorf("after a cold start the versions are %+v, and were %+v", cold, warm)
	}
}

// updatedCatalog lists everything in reverse if it is told to.
type updatedCatalog struct {
	instances, tags, others []string
	reversed                bool
}

func (c updatedCatalog) String() string {
	list := func(items []string) string {
		if items = slices.Clone(items); c.reversed {
			slices.Reverse(items)
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	return "services: " + list(append([]string{"{name: api, tags: " + list(c.tags) + ", instances: " + list(c.instances) + "}"}, c.others...))
}

func TestUpdatesCutNoConnectionAndLeaveNothingWarming(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		gateway, port := newEdge(t), rig.FreePort(t)
		instance := func(id, backend string) string {
			return fmt.Sprintf("{id: %s, address: 127.0.0.1, port: %d}", id, rig.StartBackend(t, backend).Port)
		}
		content := updatedCatalog{
			instances: []string{instance("api-1", "api"), instance("api-2", "api")},
			tags:      []string{"muster.host=api.test", "muster.route.b.host=b.test", fmt.Sprint("muster.tcp_port=", port)},
			others:    []string{"{name: empty, tags: [muster.host=empty.test]}"},
		}
		fleet := func(timeout string, hops int) string {
			return fmt.Sprintf(`gateways: [{name: edge, default: true, tcp_ports: [%d], listeners: [{name: web, address: %q, trusted_hops: %d}],
  patches: [{cluster: api, merge: {connect_timeout: %[4]s}}, {cluster: api~tcp, merge: {connect_timeout: %[4]s}}]}]`, port, gateway, hops, timeout)
		}
		catalog, config := rig.WriteFile(t, "catalog.yaml", content.String()), rig.WriteFile(t, "muster.yaml", fleet("20s", 0))
		server := rig.Serve(t, "--file", catalog, "--config", config)
		envoy := server.RunEnvoy(t, protocol, append([]string{"--gateway", "edge"}, noDrainTime...)...)
		gateway.request("empty.test", "/").Expect(t, http.StatusServiceUnavailable)
		held, request := rig.Hold(t, rig.Local(port)), gateway.request("api.test", "/")
		held.Expect(t, "api")
		stopLoad := request.KeepSending(t)
		awaitApplied := func(counter string) {
			t.Helper()
			rig.Await(t, counter, func() error {
				if envoy.Sum(t, counter) == 0 || envoy.Sum(t, `(clusters|listeners)_warming$|warming_clusters$`) > 0 {
					return fmt.Errorf("the statistics are %v", envoy.Stats(t, counter+`|warming`))
				}
				return nil
			})
			server.AwaitSynced(t, 1)
			held.Expect(t, "api")
		}

		// The same in another order, beside a service that is none of this proxy's business.
		const pushes = `(cds|lds|rds\.web|^cluster\.api)\.update_success$`
		server.AwaitSynced(t, 1)
		before := envoy.Stats(t, pushes)
		content.reversed, content.others = true, append(content.others, "{name: unrelated, instances: ["+instance("u", "unrelated")+"]}")
		rig.Rewrite(t, catalog, content.String())
		awaitService(t, server, "unrelated")
		server.AwaitSynced(t, 1)
		if after := envoy.Stats(t, pushes); len(after) != 4 || !maps.Equal(before, after) {
			t.Errorf("with nothing changed, the pushes went from %v to %v", before, after)
		}

		// A changed cluster warms until it is sent its endpoints again.
		rig.Rewrite(t, config, fleet("30s", 0))
		awaitApplied(`^cluster_manager\.cluster_modified$`)
		stopLoad()

		// With no drain time, this cuts the HTTP connections and must spare the other listener's.
		rig.Rewrite(t, config, fleet("30s", 1))
		awaitApplied(`^listener_manager\.listener_modified$`)
		request.AwaitBackends(t, "api")
	})
}
