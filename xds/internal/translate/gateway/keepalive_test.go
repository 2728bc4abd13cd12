package gateway

import (
	"net/netip"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
)

// A running Envoy rejects new socket options on a port that it cannot bind twice, so an upgrade would close that port.
func TestOnlyAPortThatCanBeBoundTwiceGetsKeepalive(t *testing.T) {
	for name, c := range map[string]struct {
		openedByTags bool
		patch, idle  string
		keepalive    uint32
	}{
		"a configured port":         {idle: "0s", keepalive: 60},
		"a port that a tag opens":   {openedByTags: true, idle: "604800s"},
		"a patch against reuse":     {patch: `{"enable_reuse_port":false}`, idle: "0s"},
		"a patch with its own time": {patch: `{"tcp_keepalive":{"keepalive_time":5}}`, idle: "0s", keepalive: 5},
	} {
		t.Run(name, func(t *testing.T) {
			listener := &listenerv3.Listener{}
			expectEncoded(t, listeners.Spec{
				Listener:     fleet.Listener{Name: "db", Protocol: fleet.TCP, Address: netip.MustParseAddrPort("127.0.0.1:5432")},
				TCPRoutes:    []listeners.TCPRoute{{Name: "db", To: []translate.WeightedCluster{{Cluster: translate.Cluster{Name: "db"}}}}},
				OpenedByTags: c.openedByTags, Patch: c.patch,
			}, listener, `"idleTimeout":"`+c.idle+`"`)
			if got := listener.GetTcpKeepalive(); got.GetKeepaliveTime().GetValue() != c.keepalive || (got == nil) != (c.keepalive == 0) {
				t.Errorf("keepalive is %v, want it after %d s", got, c.keepalive)
			}
		})
	}
}
