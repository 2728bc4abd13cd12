package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

const (
	zipkinJSON = `{"http": {"name": "envoy.tracers.zipkin", "typed_config": {
		"@type": "type.googleapis.com/envoy.config.trace.v3.ZipkinConfig",
		"collector_cluster": "zipkin", "collector_endpoint": "/api/v2/spans", "collector_endpoint_version": "HTTP_JSON"}}}`
	zipkinClusterJSON = `{"name": "zipkin", "load_assignment": {"cluster_name": "zipkin", "endpoints": [{"lb_endpoints": [
		{"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": %d}}}}]}]}}`
	extraListenerJSON = `{"name": "extra", "address": {"socket_address": {"address": "127.0.0.1", "port_value": %d}}, "filter_chains": [{"filters": [
		{"name": "echo", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.network.echo.v3.Echo"}}]}]}`
	extraSinkJSON = `{"name": "envoy.stat_sinks.statsd", "typed_config": {
		"@type": "type.googleapis.com/envoy.config.metrics.v3.StatsdSink", "address": {"socket_address": {"address": "127.0.0.1", "port_value": %d}}}}`
)

func TestBootstrapsWithEveryKeyAreValidAndTrace(t *testing.T) {
	t.Parallel()
	consul, free := rig.StartConsul(t, rig.ConsulOptions{}), func() string { return rig.Local(rig.FreePort(t)) }
	inbound, collector := rig.FreePort(t), rig.StartBackend(t, "zipkin")
	consul.Register(t, withSidecar("web", rig.StartBackend(t, "web-1"), inbound, api.AgentServiceConnectProxyConfig{Config: map[string]any{
		"protocol":                          "http",
		"envoy_prometheus_bind_addr":        free(),
		"envoy_stats_bind_addr":             free(),
		"envoy_statsd_url":                  "udp://" + free(),
		"envoy_dogstatsd_url":               "udp://" + free(),
		"envoy_stats_tags":                  []string{"nomad.job=web", "Canary"},
		"envoy_stats_flush_interval":        "1.5s",
		"envoy_tracing_json":                zipkinJSON,
		"envoy_stats_config_json":           `{"use_all_default_tags": false}`,
		"envoy_extra_static_clusters_json":  fmt.Sprintf(zipkinClusterJSON, collector.Port),
		"envoy_extra_static_listeners_json": fmt.Sprintf(extraListenerJSON, rig.FreePort(t)),
		"envoy_extra_stats_sinks_json":      fmt.Sprintf(extraSinkJSON, rig.FreePort(t)),
	}}))
	server := rig.Serve(t, "--consul", consul.Addr, "--mesh", "plaintext")
	awaitService(t, server, "web")

	for name, c := range map[string]struct {
		args string
		mode os.FileMode
	}{
		"keys.json":    {"--sidecar-for web --ready-addr " + free(), 0o644},
		"raw.json":     {"--sidecar-for web --allow-envoy-json --envoy-admin-addr " + free(), 0o600},
		"raw.yaml":     {"--sidecar-for web --allow-envoy-json --format yaml", 0o600},
		"gateway.yaml": {"--gateway edge --node " + rig.AgentNode + " --format yaml --region eu --ready-addr " + free(), 0o644},
	} {
		path := filepath.Join(t.TempDir(), name)
		args := []string{"bootstrap", "-o", path, "--consul", consul.Addr, "--xds-addr", free() + "," + free()}
		rig.Muster(append(args, strings.Fields(c.args)...)...).Output(t)
		info, err := os.Stat(path)
		if rig.Check(t, err); info.Mode() != c.mode {
			t.Errorf("%s has mode %v, want %v", name, info.Mode(), c.mode)
		}
		expectValidForEnvoy(t, path)
	}

	// A stand-in for docker hands Envoy the mounted file and what follows it, as the image's entry point does.
	script := `docker() { file=${10%%:*}; shift 13; "$ENVOY" --mode validate --config-path "$file" "$@"; }` + "\n" +
		rig.Muster("bootstrap", "--format", "docker", "--sidecar-for", "web", "--consul", consul.Addr, "--xds-addr", free(), "--allow-envoy-json").Output(t)
	rig.Command{Path: "/bin/sh", Args: []string{"-c", script}}.With("ENVOY=" + rig.Program("envoy")).Output(t)

	envoy := server.RunEnvoy(t, rig.Delta, "--sidecar-for", "web", "--consul", consul.Addr, "--allow-envoy-json")
	// It ends before the check for deprecated fields, of which the bootstrap's tracer is one.
	defer envoy.Stop()
	sampled := rig.Request{To: rig.Local(inbound), Header: http.Header{"B3": {"1"}}}
	rig.Await(t, "spans to reach the collector", func() error {
		if sampled.Expect(t, http.StatusOK); envoy.Sum(t, `^cluster\.zipkin\.upstream_rq_total$`) == 0 {
			return errors.New("none was sent")
		}
		return nil
	})
}

func TestReadinessFollowsConfigurationAndDraining(t *testing.T) {
	t.Parallel()
	catalog, address := rig.WriteFile(t, "catalog.yaml", "services: []"), rig.Local(rig.FreePort(t))
	server := rig.Serve(t, "--file", catalog)
	// The first server on its list is down.
	envoy := server.StartEnvoy(t, rig.Delta, "--sidecar-for", "web", "--ready-addr", address, "--xds-addr", rig.Local(rig.FreePort(t)))
	server.AwaitProxies(t, 1, "waiting")
	ready := rig.Request{To: address, Path: "/ready"}
	awaitRefused(t, ready)

	rig.Rewrite(t, catalog, catalogOf(t, map[string]string{"web": ""}))
	ready.AwaitStatus(t, http.StatusOK)
	rig.Request{To: address, Path: "/config_dump"}.Expect(t, http.StatusNotFound)

	rig.Request{To: envoy.AdminAddr, Path: "/healthcheck/fail", Method: http.MethodPost}.Expect(t, http.StatusOK)
	ready.AwaitStatus(t, http.StatusServiceUnavailable)
}

func TestEditsApplyInPlaceButBootstrapKeysNeedARestart(t *testing.T) {
	t.Parallel()
	consul, gateway, app := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t), rig.StartBackend(t, "web-1")
	statsd, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	rig.Check(t, err)
	defer func() { _ = statsd.Close() }()
	inbound, exposed, metrics := rig.FreePort(t), rig.FreePort(t), rig.Local(rig.FreePort(t))
	proxy := api.AgentServiceConnectProxyConfig{Config: map[string]any{
		"envoy_prometheus_bind_addr": metrics,
		"envoy_dogstatsd_url":        "udp://" + statsd.LocalAddr().String(),
		"envoy_stats_tags":           []string{"team=shop"},
		"envoy_stats_flush_interval": "200ms",
	}}
	proxy.Expose.Paths = []api.ExposePath{{Path: "/old", ListenerPort: exposed, LocalPathPort: app.Port}}
	consul.Register(t, withSidecar("web", app, inbound, proxy, "muster.host=old.test"))
	server := rig.Serve(t, "--consul", consul.Addr, "--mesh", "plaintext", gateway.flag())
	sidecar := []string{"--sidecar-for", "web-1", "--consul", consul.Addr}
	envoy := server.RunEnvoy(t, rig.Delta, append(sidecar, noDrainTime...)...)
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	written := filepath.Join(t.TempDir(), "envoy.json")
	rig.Muster(append([]string{"bootstrap", "-o", written, "--xds-addr", server.XDSAddr}, sidecar...)...).Output(t)
	diff := rig.Muster("bootstrap", "--diff", written, "--consul", consul.Addr)

	gateway.request("old.test", "/").AwaitBackends(t, "web-1")
	rig.Request{To: rig.Local(exposed), Path: "/old"}.AwaitBackends(t, "web-1")
	expectAll(t, rig.Request{To: metrics, Path: "/metrics"}.Expect(t, http.StatusOK).Body, `envoy_server_live{team="shop"} 1`)
	packet := make([]byte, 1500)
	rig.Check(t, statsd.SetDeadline(time.Now().Add(time.Minute)))
	size, _, err := statsd.ReadFrom(packet)
	rig.Check(t, err)
	expectAll(t, string(packet[:size]), "team:shop")

	moved := rig.StartBackend(t, "web-1-moved")
	proxy.LocalServicePort = moved.Port
	proxy.Expose.Paths[0].Path = "/new"
	proxy.Config["protocol"], proxy.Config["local_request_timeout_ms"] = "http", 500
	edited := withSidecar("web", app, inbound, proxy, "muster.host=new.test")
	edited.Meta, edited.Connect.SidecarService.Meta = map[string]string{"version": "2"}, map[string]string{"version": "2"}
	consul.Register(t, edited)
	gateway.request("new.test", "/").AwaitBackends(t, "web-1-moved")
	rig.Request{To: rig.Local(exposed), Path: "/new"}.AwaitBackends(t, "web-1")
	rig.Request{To: rig.Local(exposed), Path: "/old"}.Expect(t, http.StatusNotFound)
	server.AwaitSynced(t, 2)
	rig.Request{To: rig.Local(inbound), Path: "/slow?for=1h"}.Expect(t, http.StatusGatewayTimeout)
	awaitRestarts(t, server, map[string][]rig.Change{"web": nil, "edge": nil})
	expectAll(t, diff.Output(t), "No changes")

	elsewhere := rig.Local(rig.FreePort(t))
	proxy.Config["envoy_prometheus_bind_addr"] = elsewhere
	consul.Register(t, edited)
	awaitRestarts(t, server, map[string][]rig.Change{"web": {{Setting: "envoy_prometheus_bind_addr", Old: metrics, New: elsewhere}}, "edge": nil})
	if result := diff.Run(t); result.Code != 1 || result.Stdout != "envoy_prometheus_bind_addr: "+metrics+" -> "+elsewhere+"\n" {
		t.Errorf("--diff gives %+v", result)
	}

	envoy.Stop()
	server.RunEnvoy(t, rig.Delta, sidecar...)
	rig.Request{To: elsewhere, Path: "/metrics"}.AwaitStatus(t, http.StatusOK)
	awaitRestarts(t, server, map[string][]rig.Change{"web": nil, "edge": nil})
}
