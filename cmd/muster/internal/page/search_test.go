package page

import (
	"slices"
	"testing"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/xds"
)

type fields []string

func (f fields) words() []string { return f }

func TestExactMatchesComeFirst(t *testing.T) {
	rows := []fields{{"a", "node10"}, {"b", "other"}, {"c", "node1.dc1"}, {"d", "NODE1"}, {"node1"}, {"e", "node10 node1"}}
	got := lists.Map(search(rows, " Node1 "), func(f fields) string { return f[0] })
	if want := []string{"node1", "d", "c", "e", "a"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAProxyThatNeedsARestartIsFoundByThatWord(t *testing.T) {
	p := (&fixture{status: admin.Status{Proxies: []admin.Proxy{
		{ProxyStatus: xds.ProxyStatus{ID: "outdated", State: "synced"}, NeedsRestart: true},
		{ProxyStatus: xds.ProxyStatus{ID: "crossing", State: "synced", Kind: "mesh-gateway"}},
	}}}).page()
	expect(t, p, "?view=proxies&q=restart", "outdated", "!crossing")
	expect(t, p, "?view=proxies&q=mesh+gateway", "crossing<small>mesh gateway", "!outdated")
}
