package cli

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/bootstrap"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/xds"
)

func TestDescribeProxies(t *testing.T) {
	const want = `PROXY      NODE   KIND     FOR   ADDRESS      VERSION  PROTOCOL  STATE
edge       -      gateway  edge  192.0.2.1:1  1.40.0   delta     synced
web\x1b[H  node1  sidecar  web   192.0.2.2:2  -        sotw      rejected, needs restart

web\x1b[H on node1 needs restart
  image: a\nb -> c
  envoy_stats_tags: (unset) -> d
  how: somehow
`
	got := describeProxies([]admin.Proxy{
		{ProxyStatus: xds.ProxyStatus{ID: "edge", Kind: "gateway", Gateway: "edge", Address: "192.0.2.1:1", ClientVersion: "1.40.0", Protocol: "delta", State: "synced"}},
		{
			ProxyStatus: xds.ProxyStatus{ID: "web\x1b[H", Node: "node1", Kind: "sidecar", Service: "web", Address: "192.0.2.2:2", Protocol: "sotw", State: "rejected"},
			Restart:     &admin.Restart{Changes: []bootstrap.Change{{Setting: "image", Old: "a\nb", New: "c"}, {Setting: "envoy_stats_tags", New: "d"}}, How: "somehow"},
		},
	})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
