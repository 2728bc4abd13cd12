package consul

import (
	"encoding/json"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/muster/muster/catalog"
)

func TestSettingsOfAGateway(t *testing.T) {
	const kind = catalog.MeshGateway
	wan := map[string]catalog.Address{"wan": {Host: "0.0.0.0", Port: 8443}}
	for _, c := range []struct {
		fields  string
		want    catalog.Gateway
		problem string
	}{
		{`"Port": 1`, catalog.Gateway{Kind: kind}, ""},
		{
			`"Proxy": {"Config": {"envoy_mesh_gateway_no_default_bind": "true", "envoy_gateway_bind_tagged_addresses": 1, "connect_timeout_ms": 700, "protocol": "http"}}`,
			catalog.Gateway{Kind: kind, NoDefaultBind: true, BindTaggedAddresses: true, ConnectTimeout: 700 * time.Millisecond}, "",
		},
		// These are as Nomad registers them, and as HCL is decoded.
		{`"Proxy": {"Config": {"envoy_gateway_bind_addresses": {"wan": {"Address": "0.0.0.0", "Port": 8443}}}}`, catalog.Gateway{Kind: kind, BindAddresses: wan}, ""},
		{`"Proxy": {"Config": {"envoy_gateway_bind_addresses": [{"wan": [{"address": "0.0.0.0", "port": 8443}]}]}}`, catalog.Gateway{Kind: kind, BindAddresses: wan}, ""},
		{`"Proxy": {"Config": {"envoy_gateway_remote_tcp_keepalive_time": 9}}`, catalog.Gateway{Kind: kind}, ""},
		{
			`"Proxy": {"Config": {"envoy_gateway_remote_tcp_keepalive_time": 9, "envoy_gateway_remote_tcp_enable_keepalive": true}}`,
			catalog.Gateway{Kind: kind, Keepalive: catalog.Keepalive{IdleSeconds: 9}}, "",
		},
		{`"Proxy": {"Config": {"envoy_gateway_no_default_bind": "perhaps"}}`, catalog.Gateway{Kind: kind}, "want true or false"},
		{`"Proxy": {"EnvoyExtensions": [{"Name": "builtin/lua", "Arguments": {"ProxyType": "mesh-gateway"}}]}`, catalog.Gateway{Kind: kind}, "may be an access rule"},
		{`"Meta": {"consul-wan-federation": "1"}`, catalog.Gateway{Kind: kind}, "federation of Consul's servers"},
	} {
		entry := &wireEntry{}
		if err := json.Unmarshal([]byte(`{"Service": {"Kind": "mesh-gateway", "Service": "gw", `+c.fields+`}}`), entry); err != nil {
			t.Fatal(err)
		}
		service := centralConfig{}.mapService(serviceName("gw"), []*wireEntry{entry})
		proxy := service.Proxies[0]
		if diff := gocmp.Diff(c.want, *proxy.Gateway); diff != "" || (proxy.InboundRefusal != "") != (c.problem == "may be an access rule") {
			t.Errorf("%s: the refusal is %q (-want +got):\n%s", c.fields, proxy.InboundRefusal, diff)
		}
		checkProblem(t, service, c.problem)
	}
}
