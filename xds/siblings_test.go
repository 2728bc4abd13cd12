package xds

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/testutil/seeded"
	"github.com/muster/muster/xds/internal/cache"
)

var siblingNodes = []string{"a", "b", "c"}

// drawSibling often gives equal upstreams.
var drawSibling = rapid.Custom(func(t *rapid.T) merged.Sidecar {
	s := webSidecar(rapid.SampledFrom(siblingNodes).Draw(t, "node"), rapid.SliceOfN(rapid.SampledFrom([]string{"api", "db"}), 0, 2).Draw(t, "upstreams")...)
	if rapid.Bool().Draw(t, "traced") {
		s.BootstrapKeys = &catalog.BootstrapKeys{TracingJSON: "{}"}
	}
	if rapid.Bool().Draw(t, "has an authority") {
		s.Identity = mesh.Identity{Authority: mesh.BuiltIn, Service: named("web")}
	}
	return s
})

func TestASidecarGetsTheSameWhateverItsSiblingsAreOrWere(t *testing.T) {
	catalogOf := func(sidecars ...merged.Sidecar) merged.Change {
		return merged.NewChange(merged.Contents{Services: map[catalog.ServiceName]*merged.Service{
			named("web"): {Name: named("web"), Sidecars: sidecars}, named("api"): backend("api", 1), named("db"): meshed(backend("db", 2)),
		}})
	}
	clientOn := func(node string) cache.Client { return cache.Proxy(catalog.ProxyIdentity{ID: "web-1", Node: node}) }
	seeded.CheckFewer(t, 30, func(t *rapid.T) {
		together, err := NewServer(Options{})
		must(t, err)
		for _, node := range siblingNodes {
			defer together.cache.WatchView(clientOn(node), func(time.Time) {}).Close()
		}
		for _, sidecars := range rapid.SliceOfN(rapid.SliceOfNDistinct(drawSibling, 0, 3, func(s merged.Sidecar) string { return s.Node }), 1, 5).Draw(t, "versions") {
			together.Apply(catalogOf(sidecars...))
			for _, node := range siblingNodes {
				own := slices.DeleteFunc(slices.Clone(sidecars), func(s merged.Sidecar) bool { return s.Node != node })
				alone, err := NewServer(Options{})
				must(t, err)
				alone.Apply(catalogOf(own...))
				want, wantErr := alone.cache.Snapshot(clientOn(node))
				got, err := together.cache.Snapshot(clientOn(node))
				if diff := cmp.Diff(want, got); diff != "" || fmt.Sprint(err) != fmt.Sprint(wantErr) {
					t.Fatalf("on %s: error %v, want %v; resources (-alone +together):\n%s", node, err, wantErr, diff)
				}
			}
		}
	})
}
