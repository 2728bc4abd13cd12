package assemble

import (
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

// sidecarOf assembles one Connect proxy, and returns it with the causes of the service's problems.
func sidecarOf(t *testing.T, allowJSON bool, edit func(*catalog.Proxy)) (_ merged.Sidecar, causes string) {
	t.Helper()
	proxy := catalog.Proxy{Instance: catalog.Instance{ID: "proxy", Address: catalog.Address{Host: "10.0.0.1", Port: 21000}}, App: catalog.Address{Port: 80}}
	edit(&proxy)
	registered := &catalog.Service{Name: catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: "web"}, Proxies: []catalog.Proxy{proxy}}
	service := Service(Input{Service: registered, Source: "consul", HasIntentions: true, ConsulCA: true}, Rules{AllowEnvoyJSON: allowJSON})
	for _, problem := range service.Problems {
		causes += problem.Cause + "\n"
	}
	return service.Sidecars[0], causes
}

func TestEnvoyJSONNeedsTheOperatorsLeave(t *testing.T) {
	own, central := catalog.AccessLogs{Path: "/own"}, catalog.AccessLogs{Path: "/central"}
	upstream := func(u catalog.Upstream) func(*catalog.Proxy) {
		u.Service.Name, u.Bind.Port = "db", 9000
		return func(p *catalog.Proxy) { p.Upstreams = []catalog.Upstream{u} }
	}
	override := func(o catalog.EnvoyOverrides) func(*catalog.Proxy) {
		return func(p *catalog.Proxy) { p.Overrides, p.AccessLogs = &o, &central }
	}
	admitsCallers := func(s merged.Sidecar) bool {
		return s.Inbound.Callers.ByIntentions || s.Inbound.ListenerJSON+s.Inbound.ClusterJSON != ""
	}
	hasUpstream := func(s merged.Sidecar) bool { return len(s.Upstreams) > 0 }
	for key, test := range map[string]struct {
		edit    func(*catalog.Proxy)
		applied func(merged.Sidecar) bool
	}{
		"envoy_public_listener_json":  {override(catalog.EnvoyOverrides{PublicListenerJSON: "{}"}), admitsCallers},
		"envoy_local_cluster_json":    {override(catalog.EnvoyOverrides{LocalClusterJSON: "{}"}), admitsCallers},
		"envoy_listener_json":         {upstream(catalog.Upstream{ListenerJSON: "{}"}), hasUpstream},
		"envoy_cluster_json":          {upstream(catalog.Upstream{ClusterJSON: "{}"}), hasUpstream},
		"envoy_listener_tracing_json": {override(catalog.EnvoyOverrides{ListenerTracingJSON: "{}"}), func(s merged.Sidecar) bool { return s.Observability.TracingJSON != "" }},
		"access_logs":                 {override(catalog.EnvoyOverrides{AccessLogs: &own}), func(s merged.Sidecar) bool { return s.Observability.AccessLogs != central }},
	} {
		for _, allowed := range []bool{false, true} {
			sidecar, causes := sidecarOf(t, allowed, test.edit)
			if test.applied(sidecar) != allowed || strings.Contains(causes, key) == allowed {
				t.Errorf("%s, allowed: %t: the sidecar is %+v, with %q", key, allowed, sidecar, causes)
			}
		}
	}
}

func TestSocketsPassThePolicy(t *testing.T) {
	allowed := []string{"/alloc/tmp/db.sock", "alloc/db.sock", "/run/muster/db.sock", "/run/api.sock"}
	for _, path := range append([]string{
		"/var/run/docker.sock", "/run//containerd/./containerd.sock", "/tmp/muster-123/admin.sock", "/tmp/muster-envoy-1f.sock", "secrets/api.sock",
		"/run/systemd/private", "/var/run/dbus/system_bus_socket", "/run/snapd.socket", "/usr/lib/systemd/system/ssh.socket",
		"/proc/1/root/x.sock", "/tmp/../proc/x", "@envoy", "/a\nb", "/" + strings.Repeat("a", 107),
	}, allowed...) {
		want := slices.Contains(allowed, path)
		callee, causes := sidecarOf(t, true, func(p *catalog.Proxy) { p.AppSocket = path })
		if (callee.Inbound != nil) != want || strings.Contains(causes, "the inbound listener: ") == want {
			t.Errorf("an application on %q has the listener %+v, with %q", path, callee.Inbound, causes)
		}
		twice := []catalog.Upstream{{Service: catalog.ServiceName{Name: "a"}, Socket: catalog.Socket{Path: path}}, {Service: catalog.ServiceName{Name: "b"}, Socket: catalog.Socket{Path: path}}}
		caller, causes := sidecarOf(t, true, func(p *catalog.Proxy) { p.Upstreams = twice })
		if (len(caller.Upstreams) == 1) != want || strings.Contains(causes, "is taken by upstream a") != want {
			t.Errorf("two upstreams on %q are %+v, with %q", path, caller.Upstreams, causes)
		}
	}
}

func TestAnUpstreamReplacesOnlyWhatIsNamedAsASocket(t *testing.T) {
	sockets := []string{"/tmp/redis_5678.sock", "/tmp/socket_service_1", "/run/app/db-socket", "/run/app/socket", "/run/postgresql/.s.PGSQL.5432", "db.uds"}
	files := []string{"/alloc/data/orders.db", "secrets/token", "/srv/socket.js", "/srv/db.sock/data", "/home/app/.ssh/authorized_keys", "/srv/socks"}
	for _, path := range slices.Concat(sockets, files) {
		for _, allowed := range []bool{false, true} {
			caller, causes := sidecarOf(t, allowed, func(p *catalog.Proxy) {
				p.Upstreams = []catalog.Upstream{{Service: catalog.ServiceName{Name: "db"}, Socket: catalog.Socket{Path: path}}}
			})
			if want := allowed || slices.Contains(sockets, path); (len(caller.Upstreams) == 1) != want || strings.Contains(causes, "would delete") == want {
				t.Errorf("%s, allowed: %t: the upstreams are %+v, with %q", path, allowed, caller.Upstreams, causes)
			}
		}
	}
	caller, causes := sidecarOf(t, false, func(p *catalog.Proxy) {
		p.AppSocket, p.Upstreams = "/run/app.sock", []catalog.Upstream{{Service: catalog.ServiceName{Name: "db"}, Socket: catalog.Socket{Path: "/run//app.sock"}}}
	})
	if len(caller.Upstreams) > 0 || !strings.Contains(causes, "the application's own") {
		t.Errorf("another spelling of the application's socket gives %+v, with %q", caller.Upstreams, causes)
	}
}
