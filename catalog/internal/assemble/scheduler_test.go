package assemble

import (
	"fmt"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
)

func TestCanaryJoinsTheMainPoolOnlyIfItAsks(t *testing.T) {
	for _, test := range []struct {
		tags, traffic string
		shares        bool
	}{
		{"", "canary with no route", false},
		{"host=next.test", "[10.0.0.2:80] 1", false},
		{"host=api.test gateway=staging", "[10.0.0.2:80] 1", false},
		{"host=api.test path=/beta", "[10.0.0.2:80] 1", false},
		{"host=api.test", "[10.0.0.2:80] 1", true},
		{"tcp_port=5432", "[10.0.0.2:80] 1", true},
		{"weight=3", "[10.0.0.2:80] 3", true},
		{"weight=3 host=next.test protocol=grpc", "[10.0.0.2:80] 3", true},
	} {
		t.Run(test.tags, func(t *testing.T) {
			service := build(serviceOf("a 10.0.0.1 80 host=api.test tcp_port=5432 protocol=http", "b 10.0.0.2 80 canary=true "+test.tags), Rules{})
			checkTraffic(t, service, "[10.0.0.1:80] 1", test.traffic)
			checkProblem(t, service, "")
			if canary := service.Endpoints[1]; !canary.Canary || canary.Shares != test.shares {
				t.Errorf("got %+v", canary)
			}
			if main := service.Routes[0]; main.Canary || main.Rule[0].String() != "api.test/" || service.Protocol != catalog.HTTP {
				t.Errorf("the canary changed the service: it speaks %s, with route %+v", service.Protocol, main)
			}
		})
	}
}

func TestProtocolIsThatOfTheInstancesThatGetTraffic(t *testing.T) {
	for instances, want := range map[string]catalog.Protocol{
		"a 10.0.0.1 80 protocol=http2; b 10.0.0.2 80; c 10.0.0.3 80":                                  "",
		"a 10.0.0.1 80 protocol=http2 critical; b 10.0.0.2 80 protocol=http2 critical; c 10.0.0.3 80": "",
		"a 10.0.0.1 80 protocol=http2 critical":                                                       catalog.HTTP2,
	} {
		if got := build(serviceOf(strings.Split(instances, ";")...), Rules{}).Protocol; got != want {
			t.Errorf("%s: got %q, want %q", instances, got, want)
		}
	}
}

func TestUnregisteredInstanceKeepsItsSidecarAndItsRoute(t *testing.T) {
	expected := instance("a 10.0.0.1 0 host=old.test upstream.db=5432")
	expected.Unregistered = true
	alone := buildOne(expected, Rules{})
	checkTraffic(t, alone, "not registered")
	checkProblem(t, alone, "")
	if len(alone.Routes) != 1 || len(alone.Sidecars[0].Upstreams) != 1 {
		t.Errorf("got %+v", alone)
	}

	replaced := build(catalog.Service{Instances: []catalog.Instance{expected, instance("b 10.0.0.2 80 host=new.test")}}, Rules{})
	if checkProblem(t, replaced, ""); replaced.Routes[0].Rule[0].String() != "new.test/" {
		t.Errorf("beside a registered instance, the routes are %+v", replaced.Routes)
	}
}

func TestASidecarThatIsDownTakesOutOnlyAnInstanceBehindIt(t *testing.T) {
	for tag, traffic := range map[string]string{"sidecar.port=21000": "it crashed", "upstream.db=5432": "[10.0.0.1:80]"} {
		i := instance("a 10.0.0.1 80 " + tag)
		i.Conditions = []catalog.Condition{{Health: catalog.Critical, Reason: "it crashed", OfSidecar: true}}
		checkTraffic(t, buildOne(i, meshOn), traffic)
	}
}

func TestSidecarInAPrivateNetworkBindsThere(t *testing.T) {
	for _, test := range []struct{ tags, traffic, inbound string }{
		{"sidecar.port=admin", "[172.17.0.2:9000]", "0.0.0.0:9000 127.0.0.1:80"},
		{"sidecar.port=21000", "[172.17.0.2:21000]", "0.0.0.0:21000 127.0.0.1:80"},
		{"sidecar.port=admin address_mode=host", "[10.9.0.100:24001]", "0.0.0.0:9000 127.0.0.1:80"},
		{"sidecar.port=24001 address_mode=host", "[10.9.0.100:24001]", "0.0.0.0:9000 127.0.0.1:80"},
		{"sidecar.port=21000 port=inside", "[172.17.0.2:21000]", "0.0.0.0:21000 127.0.0.1:9001"},
		{"sidecar.port=21000 address_mode=host", "the host maps no port 21000", ""},
	} {
		i := contained(test.tags)
		i.PrivatePort = 80
		service, inbound := buildOne(i, meshOn), ""
		if in := service.Sidecars[0].Inbound; in != nil {
			inbound = fmt.Sprint(in.Bind, in.App)
		}
		if checkTraffic(t, service, test.traffic); inbound != test.inbound {
			t.Errorf("%s: inbound is %q, want %q", test.tags, inbound, test.inbound)
		}
	}
}

func TestStatsdAddressPassesThePolicy(t *testing.T) {
	registered := connected()
	registered.Proxies[0].BootstrapKeys = catalog.BootstrapKeys{StatsdURL: "udp://169.254.0.9:8125", DogStatsdURL: "udp://127.0.0.1:8125"}
	service := build(registered, meshOn)
	checkProblem(t, service, "statsd address refused")
	if keys := service.Sidecars[0].BootstrapKeys; keys.StatsdURL != "" || keys.DogStatsdURL == "" {
		t.Errorf("got %+v", keys)
	}
}
