package consul

import (
	"testing"

	"github.com/hashicorp/consul/api"
)

func TestOnlyANewAgentOnIPv6DefaultsToItsLoopback(t *testing.T) {
	for _, test := range []struct{ address, version, want string }{
		{"fd00::1", "1.22.0", "::1"},
		{"fd00::1", "2.0.1+ent", "::1"},
		{"fd00::1", "1.21.5", ""},
		{"fd00::1", "", ""},
		{"10.0.0.1", "1.22.0", ""},
		{"::ffff:10.0.0.1", "1.22.0", ""},
	} {
		entry := &wireEntry{
			Node: wireNode{Address: test.address, Meta: map[string]string{"consul-version": test.version}},
			Service: wireService{Kind: kindConnectProxy, Proxy: &wireProxy{Upstreams: []wireUpstream{
				{Upstream: api.Upstream{DestinationName: "api"}}, {Upstream: api.Upstream{DestinationName: "db", LocalBindAddress: "127.0.0.2"}},
			}}},
		}
		proxy := centralConfig{}.mapService(serviceName("web"), []*wireEntry{entry}).Proxies[0]
		got := [...]string{proxy.App.Host, proxy.Upstreams[0].Bind.Host, proxy.Upstreams[1].Bind.Host}
		if want := [...]string{test.want, test.want, "127.0.0.2"}; got != want {
			t.Errorf("%s on %s: got %q, want %q", test.version, test.address, got, want)
		}
	}
}
