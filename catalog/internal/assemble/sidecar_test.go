package assemble

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

func checkListeners(t *testing.T, sidecar merged.Sidecar, want string) {
	t.Helper()
	var got []string
	if in := sidecar.Inbound; in != nil {
		got = append(got, fmt.Sprintf("%s>%s", in.Bind, in.App))
	}
	for _, exposed := range sidecar.Exposed {
		got = append(got, fmt.Sprintf("%s>%s%s", exposed.Bind, exposed.App, exposed.Path))
	}
	for _, upstream := range sidecar.Upstreams {
		got = append(got, fmt.Sprintf("%s>%s", upstream.Bind, upstream.Service))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("listeners are %q, want %q", got, want)
	}
}

// connected is one instance with a Connect proxy in front of it.
func connected() catalog.Service {
	service := serviceOf("a 10.0.0.1 80")
	service.Proxies = []catalog.Proxy{{Instance: instance("a-proxy 10.0.0.1 21000"), For: "a", App: catalog.Address{Port: 80}}}
	return service
}

func TestSidecarFromTags(t *testing.T) {
	const noListener = "no inbound listener"
	for _, test := range []struct{ instance, listeners, traffic, problem string }{
		{"a 10.0.0.1 80", "", "[10.0.0.1:80]", ""},
		{"a 10.0.0.1 80 upstream.db=2 upstream.ops/log=1", "127.0.0.1:1>ops/log 127.0.0.1:2>db", "[10.0.0.1:80]", ""},
		{"a 10.0.0.1 80 upstream.x=1 upstream.y=1", "127.0.0.1:1>x", "[10.0.0.1:80]", "upstream y: port 1 is taken by upstream x"},
		{"a 10.0.0.1 80 sidecar.port=90", "10.0.0.1:90>10.0.0.1:80", "[10.0.0.1:90]", ""},
		{"a 10.0.0.1 80 sidecar.port=80 sidecar.app_address=127.0.0.1", "10.0.0.1:80>127.0.0.1:80", "[10.0.0.1:80]", ""},
		{"a 10.0.0.1 80 sidecar.port=90 sidecar.bind=0.0.0.0 upstream.db=90", "0.0.0.0:90>10.0.0.1:80", "[10.0.0.1:90]", "taken by the inbound listener"},
		{"a v6.test 80 sidecar.port=90", "[::]:90>[fd00::6]:80", "[[fd00::6]:90]", ""},
		{"a 10.0.0.1 80 sidecar.port=80", "", noListener, "port 80 is the application's own"},
		{"a 10.0.0.1 0 sidecar.port=90", "", noListener, "cannot be dialled"},
	} {
		t.Run(test.instance, func(t *testing.T) {
			service := build(serviceOf(test.instance), meshOn)
			checkListeners(t, service.Sidecars[0], test.listeners)
			checkTraffic(t, service, test.traffic)
			checkProblem(t, service, test.problem)
		})
	}
}

func TestTheSameUpstreamsAreJudgedForEachInstance(t *testing.T) {
	const tags = " sidecar.bind=0.0.0.0 sidecar.app_address=127.0.0.1 upstream.db=91 sidecar.port="
	service := build(serviceOf("a 10.0.0.1 80"+tags+"90", "b 10.0.0.2 80"+tags+"91", "c 10.0.0.3 80"+tags+"91", "d 10.0.0.4 91"+tags+"90", "e 10.0.0.5 80"+tags+"92"), meshOn)
	for i, want := range []string{
		"0.0.0.0:90>127.0.0.1:80 127.0.0.1:91>db", "0.0.0.0:91>127.0.0.1:80", "0.0.0.0:91>127.0.0.1:80", "0.0.0.0:90>127.0.0.1:91", "0.0.0.0:92>127.0.0.1:80 127.0.0.1:91>db",
	} {
		checkListeners(t, service.Sidecars[i], want)
	}
	if len(service.Problems) != 3 {
		t.Errorf("problems are %v, want one each for b, c and d", service.Problems)
	}
}

func TestAProxyThatIsListedTwiceIsOneSidecar(t *testing.T) {
	service := connected()
	again := service.Proxies[0]
	again.App.Port = 81
	service.Proxies = append(service.Proxies, again)
	sidecars := build(service, meshOn).Sidecars
	if len(sidecars) != 1 {
		t.Fatalf("there are %d sidecars, want 1", len(sidecars))
	}
	checkListeners(t, sidecars[0], "10.0.0.1:21000>127.0.0.1:81")
}

func TestRegisteredProxy(t *testing.T) {
	const inbound, through, noListener = "10.0.0.1:21000>127.0.0.1:80", "[10.0.0.1:21000] 1", "no inbound listener"
	upstream := func(host string, port uint16) func(*catalog.Proxy) {
		return func(p *catalog.Proxy) {
			p.Upstreams = []catalog.Upstream{{Service: catalog.ServiceName{Name: "db"}, Bind: catalog.Address{Host: host, Port: port}}}
		}
	}
	expose := func(path string) func(*catalog.Proxy) {
		return func(p *catalog.Proxy) {
			p.ExposedPaths = []catalog.ExposedPath{{Path: path, ListenerPort: 91, AppPort: 81}}
		}
	}
	for name, test := range map[string]struct {
		edit                        func(*catalog.Proxy)
		listeners, traffic, problem string
	}{
		"plain":             {func(*catalog.Proxy) {}, inbound, through, ""},
		"sole neighbour":    {func(p *catalog.Proxy) { p.For = "" }, inbound, through, ""},
		"on node's address": {func(p *catalog.Proxy) { p.Address.Host = "" }, "0.0.0.0:21000>127.0.0.1:80", "[10.0.0.100:21000]", ""},
		"on IPv6 node":      {func(p *catalog.Proxy) { p.Address.Host, p.Node.Address = "", "fd00::1" }, "[::]:21000>127.0.0.1:80", "[[fd00::1]:21000]", ""},
		"bind override":     {func(p *catalog.Proxy) { p.Bind = catalog.Address{Host: "0.0.0.0", Port: 9} }, "0.0.0.0:9>127.0.0.1:80", through, ""},
		"bind to a name":    {func(p *catalog.Proxy) { p.Bind.Host = "eth0" }, "", noListener, "is not an IP"},
		"outbound only":     {func(p *catalog.Proxy) { p.App.Port = 0 }, "", noListener, ""},
		"failing":           {func(p *catalog.Proxy) { p.Instance = instance("a-proxy 10.0.0.1 21000 critical") }, inbound, "its sidecar: its health is critical", ""},
		"weighted":          {func(p *catalog.Proxy) { p.Weights = &catalog.Weights{Passing: 7} }, inbound, "[10.0.0.1:21000] 7", ""},
		"upstream":          {upstream("localhost", 1), inbound + " 127.0.0.1:1>db", through, ""},
		"upstream on 0":     {upstream("", 0), inbound, through, "port 0"},
		"upstream on app":   {upstream("0.0.0.0", 80), inbound, through, "the application's own"},
		"exposed path":      {expose("/ok"), inbound + " 10.0.0.1:91>127.0.0.1:81/ok", through, ""},
		"bad exposed path":  {expose("ok"), inbound, through, "must start with /"},
	} {
		t.Run(name, func(t *testing.T) {
			registered := connected()
			test.edit(&registered.Proxies[0])
			service := build(registered, meshOn)
			checkListeners(t, service.Sidecars[0], test.listeners)
			checkTraffic(t, service, test.traffic)
			checkProblem(t, service, test.problem)
		})
	}
}

func TestProxyWithoutItsInstanceKeepsItsSettings(t *testing.T) {
	registered := connected()
	registered.Instances = nil
	p := &registered.Proxies[0]
	p.Protocol, p.ConnectTimeout, p.RequestTimeout, p.IdleTimeout, p.MaxConnections = catalog.GRPC, time.Second, time.Minute, time.Hour, 4
	service := build(registered, meshOn)
	checkTraffic(t, service, "[10.0.0.1:21000]")
	want := merged.Inbound{
		Bind: netip.MustParseAddrPort("10.0.0.1:21000"), App: netip.MustParseAddrPort("127.0.0.1:80"),
		Protocol: catalog.GRPC, ConnectTimeout: time.Second, RequestTimeout: time.Minute, IdleTimeout: time.Hour, MaxConnections: 4, Connect: true,
	}
	if got := service.Sidecars[0]; !reflect.DeepEqual(*got.Inbound, want) || got.ProxyID != "a-proxy" || got.InstanceID != "a" || service.Protocol != catalog.GRPC {
		t.Errorf("sidecar is %+v with %+v, service speaks %q", got, got.Inbound, service.Protocol)
	}
}

func TestMeshedServiceIsDialledOnlyThroughSidecars(t *testing.T) {
	registered := connected()
	registered.Instances = append(registered.Instances, instance("b 10.0.0.2 80"))
	checkTraffic(t, build(registered, meshOn), "[10.0.0.1:21000]", "only through them")
	checkProblem(t, build(registered, meshOn), "only some of its instances have an inbound sidecar")

	service := build(registered, Rules{})
	checkTraffic(t, service, "no authority", "only through them")
	checkProblem(t, build(connected(), Rules{}), "--mesh plaintext")
	if inbound, outboundOnly := service.Sidecars[0], service.Sidecars[1]; inbound.Refusal == "" || outboundOnly.Refusal != "" {
		t.Errorf("refusals are %q and %q, want only the first", inbound.Refusal, outboundOnly.Refusal)
	}
}

func TestAllowListAnywhereClosesTheService(t *testing.T) {
	allow := []string{"muster.allow=web"}
	for name, edit := range map[string]func(*catalog.Service){
		"service":  func(s *catalog.Service) { s.Tags = allow },
		"instance": func(s *catalog.Service) { s.Instances[0].Tags = allow },
		"proxy":    func(s *catalog.Service) { s.Proxies[0].Tags = allow },
	} {
		t.Run(name, func(t *testing.T) {
			registered := connected()
			edit(&registered)
			service := build(registered, meshOn)
			checkTraffic(t, service, "muster.allow")
			checkProblem(t, service, "muster.allow")
			if !service.Sidecars[0].Inbound.Callers.Listed {
				t.Error("the inbound listener lets callers in")
			}
		})
	}
}
