package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/model/traffic"
)

// reportingGateway is a fleet of one Envoy, named for the level at which it reports.
type reportingGateway struct {
	level                    traffic.Level
	http, https, strict, tcp string
	deadTCP, token           string
}

func newReportingGateway(t *testing.T, level traffic.Level) reportingGateway {
	t.Helper()
	port := func() string { return rig.Local(rig.FreePort(t)) }
	return reportingGateway{level, port(), port(), port(), port(), port(), rig.WriteFile(t, "token", "the-token-of-the-fleet-named-"+string(level))}
}

func (g reportingGateway) config(certificate *rig.Certificates) string {
	return fmt.Sprintf(`
  - name: %[1]s
    default: true
    credentials: {tokens: [%[1]s]}
    certificates: [{cert_file: %s, key_file: %s}]
    tls_options: [{name: strict, strict_sni: true}]
    listeners:
      - {name: http, address: %q}
      - {name: https, address: %q, protocol: https}
      - {name: strict, address: %q, protocol: https, tls_options: strict, routes: none}
      - {name: tcp, address: %q, protocol: tcp}
      - {name: dead, address: %q, protocol: tcp}`,
		g.level, certificate.CertFile, certificate.KeyFile, g.http, g.https, g.strict, g.tcp, g.deadTCP)
}

// start starts the gateway by muster run, or else Envoy from what muster bootstrap prints.
func (g reportingGateway) start(t *testing.T, server *rig.Server) *rig.Envoy {
	t.Helper()
	identity := []string{"--gateway", string(g.level), "--token-file", g.token}
	if g.level == traffic.Full {
		return server.RunEnvoy(t, rig.Delta, identity...)
	}
	admin := rig.Local(rig.FreePort(t))
	printed := rig.Muster(slices.Concat([]string{"bootstrap", "--xds-addr", server.XDSAddr, "--envoy-admin-addr", admin}, identity)...).Output(t)
	args := []string{"-c", rig.WriteFile(t, "bootstrap.json", printed), "--concurrency", "2", "--disable-hot-restart", "-l", "warn"}
	envoy := rig.Command{Path: rig.Program("envoy"), Args: args}.StartEnvoyAt(t, admin)
	envoy.AwaitReady(t)
	return envoy
}

// awaitTraffic waits until what proxies have reported passes a check, and returns it with its JSON.
func awaitTraffic(t *testing.T, server *rig.Server, check func(traffic.Snapshot) error) (snapshot traffic.Snapshot, text string) {
	t.Helper()
	rig.Await(t, "the reports", func() error {
		text = rig.Request{To: server.AdminAddr, Path: "/api/v1/traffic?window=15m"}.Expect(t, http.StatusOK).Body
		snapshot = rig.Decode[traffic.Snapshot](t, text)
		return check(snapshot)
	})
	return snapshot, text
}

// awaitFullReports waits until each caller has reported calls with their latency, and proxies their verdicts on instances.
func awaitFullReports(t *testing.T, server *rig.Server, callers ...string) {
	t.Helper()
	awaitTraffic(t, server, func(s traffic.Snapshot) error {
		for _, caller := range callers {
			if s.Total(func(f traffic.Flow) bool { return f.Caller.Name == caller }).Latency.Count() == 0 {
				return fmt.Errorf("%s has reported no latency; the proxies are %+v", caller, s.Proxies)
			}
		}
		if !slices.ContainsFunc(s.Instances, func(i traffic.Instance) bool { return i.Requests > 0 && i.Verdicts.InUse > 0 }) {
			return fmt.Errorf("the instances are %+v", s.Instances)
		}
		return nil
	})
}

// failedRequests is some requests that are sent, and what must be reported of them.
type failedRequests struct {
	service string
	status  int
	cause   traffic.Cause
	// counted says that they count as the service's requests.
	counted bool
}

const timesSent = 7

var reportedOutcomes = []failedRequests{
	{"ok", http.StatusOK, "", true},
	{"late", http.StatusOK, "", true},
	{"half", http.StatusOK, "", true},
	{"missing", http.StatusNotFound, "", true},
	{"broken", http.StatusInternalServerError, traffic.UpstreamError, true},
	{"refusing", http.StatusServiceUnavailable, traffic.ConnectRefused, true},
	{"slow", http.StatusGatewayTimeout, traffic.Timeout, true},
	{"sick", http.StatusServiceUnavailable, traffic.NoInstance, true},
	{"private", http.StatusForbidden, traffic.Denied, false},
	{"guarded", http.StatusServiceUnavailable, traffic.AuthUnavailable, true},
	{"nowhere", http.StatusNotFound, traffic.NoRoute, false},
}

func (g reportingGateway) send(t *testing.T, certificate *rig.Certificates) {
	t.Helper()
	var refusals sync.WaitGroup
	defer refusals.Wait()
	for range timesSent {
		for _, outcome := range reportedOutcomes {
			path := "/" + outcome.service + "/reset/9f86d081884c7d659a2feaa0?for=1m&key=hunter2"
			if outcome.service == "slow" {
				path = "/slow?for=1m&key=hunter2"
			}
			header := http.Header{"Authorization": {"Bearer hunter2"}, "Referer": {"http://a.test/?hunter2"}}
			rig.Request{To: g.http, Host: outcome.service + ".test", Path: path, Header: header}.Expect(t, outcome.status)
		}
		rig.Request{To: g.tcp}.Expect(t, http.StatusOK)
		for _, refused := range []rig.Request{
			{To: g.deadTCP},
			{To: g.https, Host: "other.test", TLS: rig.Trusting(t, certificate)},
			{To: g.strict, Host: "other.test", TLS: &tls.Config{InsecureSkipVerify: true}},
		} {
			// Envoy tries a dead instance for two seconds.
			refusals.Go(func() {
				if _, err := refused.Try(); err == nil {
					t.Errorf("%s has answered", refused.To)
				}
			})
		}
	}
}

// check compares what the gateway has reported with what send has sent.
func (g reportingGateway) check(s traffic.Snapshot) (err error) {
	expect := func(what string, got, want uint64) {
		if got != want {
			err = errors.Join(err, fmt.Errorf("%s: %s: %d, not %d", g.level, what, got, want))
		}
	}
	flow := func(service string) traffic.Series {
		return s.Total(func(f traffic.Flow) bool { return f.Caller.Name == string(g.level) && f.Service == service })
	}
	failures := func(listener, host string, cause traffic.Cause) (count uint64) {
		for _, f := range s.Failures {
			if f.Caller.Name == string(g.level) && f.Listener == listener && f.Samples[0].Host == host && (cause == "" || f.Cause == cause) {
				count += f.Count
			}
		}
		return count
	}
	timesIf := func(applies bool) uint64 { return map[bool]uint64{true: timesSent}[applies] }
	for _, o := range reportedOutcomes {
		expect(fmt.Sprintf("failures of %s for %q", o.service, o.cause), failures("http", o.service+".test", o.cause), timesIf(o.cause != ""))
		if o.counted {
			expect("requests of "+o.service, flow(o.service).Requests, timesSent)
			expect("errors of "+o.service, flow(o.service).Errors, timesIf(o.status >= http.StatusInternalServerError))
			expect("failed connects of "+o.service, flow(o.service).ConnectFailures, timesIf(o.cause == traffic.ConnectRefused))
			expect("latencies of "+o.service, flow(o.service).Latency.Count(), timesIf(g.level == traffic.Full))
		}
	}
	expect("connections", flow("stream").Requests, timesSent)
	expect("failed connections", flow("stream").Errors, 0)
	expect("connections to a dead instance", flow("dead").Requests, timesSent)
	expect("failed connects to it", flow("dead").ConnectFailures, timesSent)
	expect("its failures", failures("dead", "", traffic.ConnectRefused), timesSent)
	expect("handshakes that the client ended", failures("https", "other.test", traffic.MissingCertificate), timesSent)
	expect("handshakes under strict_sni", failures("strict", "other.test", traffic.MissingCertificate), timesSent)
	return err
}

func TestReportsCountWhatWasSentAndNameEachCause(t *testing.T) {
	t.Parallel()
	answering := func(status int) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	good, sick, dead := rig.StartBackend(t, "good").Address, rig.StartBackend(t, "sick"), rig.Local(rig.FreePort(t))
	broken := answering(http.StatusInternalServerError)
	sick.SetHealthy(false)
	service := func(name, tags string, addresses ...string) string {
		var instances []string
		for i, address := range addresses {
			instances = append(instances, fmt.Sprintf("{id: %s-%d, address: 127.0.0.1, port: %d}", name, i, rig.Port(address)))
		}
		if !strings.Contains(tags, "tcp_listener") && name != "auth" {
			tags += " muster.host=" + name + ".test"
		}
		return fmt.Sprintf("  - {name: %s, tags: [%s], instances: [%s]}\n", name, strings.Join(strings.Fields(tags), ","), strings.Join(instances, ","))
	}
	services := "services:\n" + service("ok", "", good) + service("half", "", good, dead) + service("missing", "", answering(http.StatusNotFound)) +
		service("broken", "", broken) + service("refusing", "", dead) + service("slow", "muster.timeout=50ms", good) +
		service("sick", "muster.check.path=/health", sick.Address) + service("private", "muster.ip_allow=192.0.2.0/24", good) +
		service("auth", "muster.routed_by=guarded", dead) + service("guarded", "muster.forward_auth.service=auth", good) +
		service("stream", "muster.tcp_listener=tcp", good) + service("dead", "muster.tcp_listener=dead", dead)
	catalog, certificate := rig.WriteFile(t, "catalog.yaml", services), rig.NewCertificates(t, "ok.test")
	gateways := []reportingGateway{newReportingGateway(t, traffic.Full), newReportingGateway(t, traffic.Basic)}
	config := fmt.Sprintf("auth: {methods: [token], tokens: [{name: full, file: %s}, {name: basic, file: %s}]}\ngateways:", gateways[0].token, gateways[1].token) +
		gateways[0].config(certificate) + gateways[1].config(certificate)
	server := rig.Serve(t, "--config", rig.WriteFile(t, "muster.yaml", config), "--file", catalog)
	envoys := []*rig.Envoy{gateways[0].start(t, server), gateways[1].start(t, server)}
	// The first requests to a new cluster count too.
	rig.Rewrite(t, catalog, services+service("late", "", good))
	for i, g := range gateways {
		rig.Await(t, "the new route", func() error {
			if !strings.Contains(envoys[i].Admin(t, "/config_dump?resource=dynamic_route_configs&name_regex=http"), "late.test") {
				return errors.New("it has not arrived")
			}
			return nil
		})
		g.send(t, certificate)
	}

	snapshot, text := awaitTraffic(t, server, func(s traffic.Snapshot) (err error) {
		for name, want := range map[[2]string]traffic.Counts{
			{"ok", good}: {Requests: 2 * timesSent}, {"late", good}: {Requests: 2 * timesSent}, {"half", good}: {Requests: 2 * timesSent},
			{"stream", good}: {Requests: 2 * timesSent}, {"broken", broken}: {Requests: 2 * timesSent, Errors: 2 * timesSent},
			{"slow", good}: {Requests: 2 * timesSent, Errors: 2 * timesSent},
		} {
			got, _ := s.Instance(name[0], name[1])
			if got.Latency = (traffic.Histogram{}); got.Counts != want {
				err = errors.Join(err, fmt.Errorf("the instance of %s has %+v, not %+v", name[0], got.Counts, want))
			}
		}
		return errors.Join(err, gateways[0].check(s), gateways[1].check(s))
	})
	if strings.Contains(text, "hunter2") || strings.Contains(text, "9f86d081") || !strings.Contains(text, `"/broken/reset/..."`) {
		t.Errorf("the paths are not as they should be in %s", text)
	}
	for name, want := range map[[2]string]traffic.Verdicts{{"ok", good}: {InUse: 1}, {"sick", sick.Address}: {FailsCheck: 1}, {"half", dead}: {Ejected: 1}} {
		if got, _ := snapshot.Instance(name[0], name[1]); got.Verdicts != want {
			t.Errorf("the verdicts on the instance of %s are %+v, not %+v", name[0], got.Verdicts, want)
		}
	}
	for _, name := range []string{"half", "refusing", "dead"} {
		if got, _ := snapshot.Instance(name, dead); got.Requests == 0 || got.ConnectFailures != got.Requests || got.Errors != got.Requests {
			t.Errorf("the dead instance of %s has %+v", name, got.Counts)
		}
	}
	if got, _ := snapshot.Instance("ok", good); got.Latency.Count() != timesSent {
		t.Errorf("the instance has the latencies %v", got.Latency)
	}
	routes := snapshot.Routes()
	if i := slices.IndexFunc(routes, func(f traffic.Flow) bool { return strings.Contains(f.Route, "private") }); i < 0 || routes[i].Requests != timesSent {
		t.Errorf("the route that denies its requests is not counted among %+v", routes)
	}
	for _, proxy := range snapshot.Proxies {
		if !proxy.Reporting || proxy.Elsewhere || proxy.Caller != (traffic.Caller{Kind: "gateway", Name: string(proxy.Level)}) {
			t.Errorf("a proxy is %+v", proxy)
		}
	}
}

// Only the sidecar that is called knows why it turns a caller away, and that its own application is down.
func TestSidecarsReportTheirCallsAndWhomTheyDeny(t *testing.T) {
	t.Parallel()
	ca, app := newBuiltInCA(t), rig.StartBackend(t, "app")
	ports := map[string]int{"api": rig.FreePort(t), "vault": rig.FreePort(t), "db": rig.FreePort(t)}
	var services, upstreams []string
	for name, tags := range map[string]string{"api": "muster.protocol=http, muster.allow=web", "vault": "muster.protocol=http, muster.allow=api", "db": "muster.allow=api"} {
		services = append(services, fmt.Sprintf("  - {name: %[1]s, tags: [muster.sidecar.port=%d, %s], instances: [{id: %[1]s-1, address: 127.0.0.1, port: %[4]d}]}\n",
			name, rig.FreePort(t), tags, app.Port))
		upstreams = append(upstreams, upstreamTag(name, ports[name]))
	}
	catalog := "services:\n" + strings.Join(services, "") +
		fmt.Sprintf("  - {name: web, tags: [%s], instances: [{id: web-1, address: 127.0.0.1, port: %d}]}\n", strings.Join(upstreams, ","), app.Port)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), ca.flag())
	for _, name := range []string{"api", "vault", "db", "web"} {
		server.RunEnvoy(t, rig.StateOfTheWorld, "--sidecar-for", name)
	}
	for range timesSent {
		local(ports["api"]).Expect(t, http.StatusOK)
		local(ports["vault"]).Expect(t, http.StatusForbidden)
		if _, err := local(ports["db"]).Try(); err == nil {
			t.Fatal("db has answered")
		}
	}
	awaitTraffic(t, server, func(s traffic.Snapshot) error {
		var got []string
		for _, f := range s.Edges() {
			got = append(got, fmt.Sprint(f.Caller.Name, " calls ", f.Service, ": ", f.Requests, " ", f.Errors))
		}
		for _, f := range s.Failures {
			got = append(got, fmt.Sprint(f.Service, " ", f.Cause, " ", f.Samples[0].Peer, ": ", f.Count, " ", f.Inbound))
		}
		slices.Sort(got)
		want := []string{"db denied web: 7 true", "vault denied web: 7 true", "web calls api: 7 0", "web calls db: 7 0", "web calls vault: 7 0"}
		if !slices.Equal(got, want) {
			return fmt.Errorf("they say %q", got)
		}
		return nil
	})
}
