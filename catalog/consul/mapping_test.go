package consul

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/muster/muster/catalog"
)

// mapped takes the entries of one name's health answer through the store.
func mapped(t *testing.T, name, entries string) []catalog.Service {
	t.Helper()
	var decoded []*wireEntry
	if err := json.Unmarshal([]byte("["+entries+"]"), &decoded); err != nil {
		t.Fatal(err)
	}
	m := newStore()
	m.replace(name, healthAnswer{entries: decoded})
	return m.takeUpdate().Services
}

// checkProblem wants one problem that holds the text, or none if the text is empty.
func checkProblem(t *testing.T, service catalog.Service, want string) {
	t.Helper()
	if len(service.Problems) != min(len(want), 1) || !strings.Contains(fmt.Sprint(service.Problems), want) {
		t.Errorf("problems are %v, want %q", service.Problems, want)
	}
}

func TestInstanceMapping(t *testing.T) {
	for _, test := range []struct {
		fields  string
		want    catalog.Instance
		problem string
	}{
		{`"ID":"a1","Tags":["x"],"CreateIndex":7`, catalog.Instance{ID: "a1", Tags: []string{"x"}, Sequence: 7}, ""},
		{`"Address":"fd00::5","Port":80`, catalog.Instance{Address: catalog.Address{Host: "fd00::5", Port: 80}}, ""},
		{`"Port":65616`, catalog.Instance{}, "port 65616 is out of range"},
		{`"TaggedAddresses":{"wan":{"Address":"a.test","Port":1}}`, catalog.Instance{TaggedAddresses: map[string]catalog.Address{"wan": {Host: "a.test", Port: 1}}}, ""},
		{`"Weights":{"Passing":1,"Warning":1}`, catalog.Instance{}, ""},
		{`"Weights":{"Passing":0,"Warning":0}`, catalog.Instance{}, ""},
		{`"Weights":{"Passing":1,"Warning":0}`, catalog.Instance{Weights: &catalog.Weights{Passing: 1}}, ""},
		{`"Weights":{"Passing":70000,"Warning":2}`, catalog.Instance{Weights: &catalog.Weights{Passing: 65535, Warning: 2}}, ""},
	} {
		t.Run(test.fields, func(t *testing.T) {
			const node = `"Node":{"Node":"n1","Address":"10.0.0.1","TaggedAddresses":{"wan":"192.0.2.1"},"Meta":{"k":"v"}}`
			service := mapped(t, "api", `{`+node+`,"Service":{"Service":"api",`+test.fields+`}}`)[0]
			test.want.Node = catalog.Node{Name: "n1", Address: "10.0.0.1", TaggedAddresses: map[string]string{"wan": "192.0.2.1"}, Meta: map[string]string{"k": "v"}}
			test.want.NoPassingCheck = true
			if diff := cmp.Diff([]catalog.Instance{test.want}, service.Instances); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			checkProblem(t, service, test.problem)
		})
	}
}

func TestCheckMapping(t *testing.T) {
	for check, want := range map[wireCheck]string{
		{CheckID: "c", ServiceID: "a", Status: "passing"}:                       ``,
		{CheckID: "c", Name: "http", ServiceID: "a", Status: "warning"}:         `warning: check "http" is warning`,
		{CheckID: "c", ServiceID: "a", Status: "unknown"}:                       `critical: check "c" is critical`,
		{CheckID: "serfHealth", Status: "critical"}:                             `critical: node check "serfHealth" is critical (unseen)`,
		{CheckID: "disk", Status: "critical"}:                                   `critical: node check "disk" is critical`,
		{CheckID: "_node_maintenance", Status: "critical"}:                      `maintenance: its node is in maintenance`,
		{CheckID: "_service_maintenance:a", ServiceID: "a", Status: "critical"}: `maintenance: it is in maintenance`,
	} {
		var got strings.Builder
		for _, condition := range mapChecks([]wireCheck{check}) {
			fmt.Fprintf(&got, "%s: %s", condition.Health, condition.Reason)
			if condition.Unseen {
				got.WriteString(" (unseen)")
			}
		}
		if got.String() != want {
			t.Errorf("%+v: got %s, want %s", check, &got, want)
		}
	}
}

func TestOnlyTheServicesOwnChecksCountAsPassing(t *testing.T) {
	for checks, want := range map[string]bool{
		``: true,
		`{"CheckID":"serfHealth","Status":"passing"}`:                               true,
		`{"ServiceID":"a","Status":"warning"}`:                                      true,
		`{"ServiceID":"a","Status":"warning"},{"ServiceID":"a","Status":"passing"}`: false,
	} {
		service := mapped(t, "api", `{"Service":{"Service":"api","ID":"a"},"Checks":[`+checks+`]}`)[0]
		if got := service.Instances[0].NoPassingCheck; got != want {
			t.Errorf("checks [%s]: NoPassingCheck is %t, want %t", checks, got, want)
		}
	}
}

func TestConsulsOwnGatewaysAreNotServices(t *testing.T) {
	if got := mapped(t, "gw", `{"Service":{"Service":"gw","Kind":"egress-gateway"}}`); len(got) > 0 {
		t.Errorf("got %+v, want nothing", got)
	}
	m := newStore()
	m.replace("gw", healthAnswer{entries: []*wireEntry{{Service: wireService{Service: "gw", Kind: "egress-gateway"}}}})
	checkProblem(t, catalog.Service{Problems: m.takeUpdate().Problems}, "egress-gateway")
	m.replace("gw", healthAnswer{})
	checkProblem(t, catalog.Service{Problems: m.takeUpdate().Problems}, "")
}

func TestProxyMapping(t *testing.T) {
	type proxy = catalog.Proxy
	upstream := func(fields string) string { return `"Upstreams":[{"DestinationName":"db",` + fields + `}]` }
	refusing := func(setting string) proxy {
		return proxy{InboundRefusal: setting + " is not supported, and may be an access rule"}
	}
	toDB := func(u catalog.Upstream) proxy {
		u.Service = serviceName("db")
		return proxy{Upstreams: []catalog.Upstream{u}}
	}
	for _, test := range []struct {
		fields  string
		want    proxy
		problem string
	}{
		{`"DestinationServiceID":"a1","LocalServiceAddress":"::1","LocalServicePort":80`, proxy{For: "a1", App: catalog.Address{Host: "::1", Port: 80}}, ""},
		{`"Config":{"protocol":"HTTP2","bind_address":"::","bind_port":"90"}`, proxy{Protocol: catalog.HTTP2, Bind: catalog.Address{Host: "::", Port: 90}}, ""},
		{`"Config":{"local_connect_timeout_ms":1e3,"local_request_timeout_ms":60000.0}`, proxy{ConnectTimeout: time.Second, RequestTimeout: time.Minute}, ""},
		{`"Config":{"local_idle_timeout_ms":1,"max_inbound_connections":2,"bind_port":null}`, proxy{IdleTimeout: time.Millisecond, MaxConnections: 2}, ""},
		{`"Config":{"Protocol":"http","max_request_headers_kb":96,"BalanceInboundConnections":"exact_balance"}`, proxy{Protocol: catalog.HTTP, MaxRequestHeadersKB: 96, ExactBalance: true}, ""},
		{`"Config":{"max_request_headers_kb":9000}`, proxy{}, "from 0 to 8192"},
		{`"Config":{"protocol":"udp"}`, proxy{}, "is not a protocol"},
		{`"Config":{"protocol":7}`, proxy{}, "protocol is 7: want a string"},
		{`"Config":{"bind_port":65536}`, proxy{}, "want a whole number from 0 to 65535"},
		{`"Config":{"local_idle_timeout_ms":"5s"}`, proxy{}, "want a whole number"},
		{`"Config":{"envoy_public_listener_json":"{}"}`, proxy{Overrides: &catalog.EnvoyOverrides{PublicListenerJSON: "{}"}}, ""},
		{`"Config":{"envoy_local_cluster_json":[7]}`, proxy{Overrides: &catalog.EnvoyOverrides{LocalClusterJSON: "[7]"}}, ""},
		{`"Config":{"muster_stats_names":"istio"}`, proxy{}, "want consul or muster"},
		{
			`"Config":{"envoy_statsd_url":"udp://10.0.0.1:8125","envoy_stats_tags":["a=b"],"envoy_tracing_json":"{}"}`,
			proxy{BootstrapKeys: catalog.BootstrapKeys{StatsdURL: "udp://10.0.0.1:8125", StatsTags: []string{"a=b"}, TracingJSON: "{}"}}, "",
		},
		{`"Config":{"envoy_stats_tags":"a=b"}`, proxy{BootstrapKeys: catalog.BootstrapKeys{StatsTags: []string{"a=b"}}}, ""},
		{`"Config":{"envoy_bootstrap_json_tpl":"{}"}`, proxy{}, "envoy_bootstrap_json_tpl is not supported"},
		{`"Mode":"transparent"`, proxy{Transparent: &catalog.Transparent{}}, ""},
		{`"Mode":"opaque"`, proxy{}, "opaque proxy mode is not supported"},
		{`"MutualTLSMode":"permissive"`, proxy{}, "no effect outside transparent mode"},
		{`"EnvoyExtensions":[{"Name":"builtin/ext-authz"}]`, refusing("Envoy extension builtin/ext-authz"), "builtin/ext-authz is not supported"},
		{`"AccessLogs":{"Enabled":true}`, proxy{AccessLogs: &catalog.AccessLogs{}}, ""},
		{`"AccessLogs":{"Enabled":true,"Type":"file","Path":"/log"}`, proxy{Overrides: &catalog.EnvoyOverrides{AccessLogs: &catalog.AccessLogs{Path: "/log"}}}, ""},
		{`"AccessLogs":{"Enabled":true,"JSONFormat":"{"}`, proxy{AccessLogs: &catalog.AccessLogs{}}, "not a JSON object"},
		{`"LocalServiceSocketPath":"/app.sock"`, proxy{AppSocket: "/app.sock"}, ""},
		{
			`"Expose":{"Paths":[{"Path":"/ok","ListenerPort":1,"LocalPathPort":2,"Protocol":"http2"}]}`,
			proxy{ExposedPaths: []catalog.ExposedPath{{Path: "/ok", ListenerPort: 1, AppPort: 2, Protocol: catalog.HTTP2}}}, "",
		},

		{upstream(`"LocalBindAddress":"::1","LocalBindPort":1,"Config":null`), toDB(catalog.Upstream{Bind: catalog.Address{Host: "::1", Port: 1}}), ""},
		{upstream(`"Datacenter":"DC1","DestinationType":"service","DestinationNamespace":"default"`), toDB(catalog.Upstream{}), ""},
		{upstream(`"Config":{"protocol":"grpc","connect_timeout_ms":1000}`), toDB(catalog.Upstream{Protocol: catalog.GRPC, ConnectTimeout: time.Second}), ""},
		{upstream(`"Config":{"limits":{"max_connections":1,"max_pending_requests":2}}`), toDB(catalog.Upstream{Limits: catalog.Limits{Connections: 1, PendingRequests: 2}}), ""},
		{upstream(`"Config":{"limits":[{"max_concurrent_requests":"3"}]}`), toDB(catalog.Upstream{Limits: catalog.Limits{Requests: 3}}), ""},
		{upstream(`"Config":{"ConnectTimeoutMs":1,"LIMITS":{"MaxConnections":2}}`), toDB(catalog.Upstream{ConnectTimeout: time.Millisecond, Limits: catalog.Limits{Connections: 2}}), ""},
		{upstream(`"Config":{"limits":{"max_connections":0}}`), toDB(catalog.Upstream{ZeroLimits: catalog.ZeroLimits{Connections: true}}), ""},
		{upstream(`"Config":{"limits":{"max_conections":1}}`), toDB(catalog.Upstream{}), "max_conections is not a key"},
		{
			upstream(`"Config":{"passive_health_check":[{"interval":"2s","MaxFailures":3,"base_ejection_time":1e9,"enforcing_consecutive_5xx":0}]}`),
			toDB(catalog.Upstream{PassiveHealthCheck: catalog.PassiveHealthCheck{Interval: 2 * time.Second, MaxFailures: 3, BaseEjectionTime: time.Second, NeverEnforced: true}}), "",
		},
		{upstream(`"Config":{"passive_health_check":{"interval":"soon"}}`), toDB(catalog.Upstream{}), "want a duration"},
		{upstream(`"Config":{"envoy_listener_json":"{}"}`), toDB(catalog.Upstream{ListenerJSON: "{}"}), ""},
		{upstream(`"Config":{"limits":3}`), toDB(catalog.Upstream{}), "want one block"},
		{upstream(`"CentrallyConfigured":true`), proxy{}, ""},
		{upstream(`"Datacenter":"DC2"`), proxy{Upstreams: []catalog.Upstream{{Service: serviceIn("db", "dc2", "dc1")}}}, ""},
		{upstream(`"Datacenter":"dc2","MeshGateway":{"Mode":"local"}`), proxy{Upstreams: []catalog.Upstream{{Service: serviceIn("db", "dc2", "dc1"), MeshGateway: "local"}}}, ""},
		{upstream(`"DestinationType":"prepared_query"`), proxy{}, "prepared_query"},
		{upstream(`"DestinationPeer":"p"`), proxy{}, "peering"},
		{upstream(`"DestinationPartition":"p"`), proxy{}, "Enterprise"},
		{upstream(`"DestinationPort":"admin"`), proxy{}, "a named port"},
		{upstream(`"LocalBindSocketPath":"/db.sock","LocalBindSocketMode":"0600"`), toDB(catalog.Upstream{Socket: catalog.Socket{Path: "/db.sock", Mode: 0o600}}), ""},
		{upstream(`"LocalBindSocketPath":"/db.sock","LocalBindSocketMode":"660"`), proxy{}, "want permissions"},
	} {
		t.Run(test.fields, func(t *testing.T) {
			const head = `{"Node":{"Datacenter":"dc1"},"Service":{"Service":"api-proxy","Kind":"connect-proxy","Proxy":{"DestinationServiceName":"api",`
			service := mapped(t, "api-proxy", head+test.fields+`}}}`)[0]
			test.want.Node.Datacenter = "dc1"
			want := catalog.Service{Name: serviceName("api"), Proxies: []proxy{test.want}}
			if diff := cmp.Diff(want, service, cmpopts.IgnoreFields(want, "Problems")); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			checkProblem(t, service, test.problem)
		})
	}
}
