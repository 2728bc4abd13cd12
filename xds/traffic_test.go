package xds

import (
	"testing"
	"testing/synctest"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

func TestNewWeightsEncodeOneRouteTable(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		split := func(name string, weight uint32) *mesh.Chain {
			part := func(subset string) mesh.Resolver {
				return mesh.Resolver{Target: mesh.Target{Service: named(name), Subset: subset}}
			}
			return &mesh.Chain{Direct: part(""), Routes: []mesh.Route{{Rule: routing.Always(), To: []mesh.Split{{Resolver: part("v1"), Weight: weight}, {Resolver: part("v2"), Weight: 1}}}}}
		}
		weigh := func(weight uint32) {
			traffic := &mesh.Traffic{Chains: map[catalog.ServiceName]*mesh.Chain{named("a"): split("a", weight), named("b"): split("b", 1)}}
			f.Apply(withMesh(merged.Change{}, mesh.State{Plaintext: true, Traffic: traffic}))
			synctest.Wait()
		}
		f.put(web("a", "b"), backend("a", 1), backend("b", 2))
		weigh(1)
		e := f.synced(webProxy)
		const encoded = "muster_xds_encoded_resources_total"
		before := f.metric(encoded)
		weigh(9)
		e.settle()
		if count := f.metric(encoded) - before; count != 1 {
			t.Errorf("%d resources were encoded, want 1", count)
		}
		e.expectRendered(f.Server)
	})
}
