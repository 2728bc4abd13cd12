package cli

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/xds"
)

func TestDescribeProxies(t *testing.T) {
	const want = `PROXY      NODE   KIND     FOR   ADDRESS      VERSION  PROTOCOL  STATE
web\x1b[H  node1  sidecar  web   192.0.2.2:2  -        sotw      rejected, needs restart
dé         -      sidecar  -     192.0.2.3:3  1.39.1   delta     waiting
edge       -      gateway  edge  192.0.2.1:1  1.40.0   delta     synced
3 connected: 1 synced, 1 waiting, 1 rejected; 1 to restart. Envoy 1.39.1 (1), 1.40.0 (1).

web\x1b[H on node1 needs restart
  image: a\nb -> c
  envoy_stats_tags: (unset) -> d
  how: somehow

dé is waiting: it is not registered
`
	proxies := []admin.Proxy{
		{ProxyStatus: xds.ProxyStatus{ID: "dé", Kind: "sidecar", Address: "192.0.2.3:3", ClientVersion: "1.39.1", Protocol: "delta", State: "waiting", Reason: "it is not registered"}},
		{ProxyStatus: xds.ProxyStatus{ID: "edge", Kind: "gateway", Gateway: "edge", Address: "192.0.2.1:1", ClientVersion: "1.40.0", Protocol: "delta", State: "synced"}},
		{
			ProxyStatus: xds.ProxyStatus{ID: "web\x1b[H", Node: "node1", Kind: "sidecar", Service: "web", Address: "192.0.2.2:2", Protocol: "sotw", State: "rejected"},
			Restart:     &admin.Restart{Changes: []bootstrap.Change{{Setting: "image", Old: "a\nb", New: "c"}, {Setting: "envoy_stats_tags", New: "d"}}, How: "somehow"},
		},
	}
	if diff := cmp.Diff(want, terminal{}.proxies(proxies)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	coloured := terminal{coloured: true}.proxies(proxies)
	if diff := cmp.Diff(want, anyColour.ReplaceAllString(coloured, "")); diff != "" {
		t.Errorf("colour changes the layout (-want +got):\n%s", diff)
	}
	for _, state := range []colour{red + "rejected, needs restart", yellow + "waiting", green + "synced"} {
		if !strings.Contains(coloured, " "+ownEscape+string(state)+ownEscape+"[0m\n") {
			t.Errorf("%q lacks %q", coloured, state)
		}
	}

	if short := (terminal{maxProxies: 1}).proxies(proxies); !strings.Contains(short, "needs restart\n(and 2 more)\n3 connected") {
		t.Errorf("with room for one:\n%s", short)
	}
}

func TestAScreenCountsWrappedLinesAndNotColours(t *testing.T) {
	screen := terminal{rows: 6, columns: 4, coloured: true}
	fits := screen.paint(red, "1234") + "\n\n12345\n"
	if got := screen.fit(fits, "(more without --watch)"); got != fits {
		t.Errorf("got %q", got)
	}
	if got := screen.fit(fits+"x\n", "(more without --watch)"); got != fits+"(more without --watch)\n" {
		t.Errorf("got %q", got)
	}
}
