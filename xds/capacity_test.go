package xds

import (
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// sized connects an honest proxy that reports so many descriptors, and lets it settle.
func (f *fixture) sized(identity catalog.ProxyIdentity, descriptors uint64) *picky {
	f.capacity = capacity.Capacity{Descriptors: descriptors}
	p := f.honest(identity)
	p.settle()
	return p
}

// expectLimits checks the clusters' limits on requests, of which it takes the sum.
func (p *picky) expectLimits(want uint32) {
	p.t.Helper()
	var sum uint32
	for _, body := range p.running[cds] {
		var cluster clusterv3.Cluster
		must(p.t, proto.Unmarshal([]byte(body), &cluster))
		sum += cluster.GetCircuitBreakers().GetThresholds()[0].GetMaxRequests().GetValue()
	}
	if sum != want {
		p.t.Fatalf("%d clusters take %d requests, want %d", len(p.running[cds]), sum, want)
	}
}

func TestGatewaysOfAnotherSizeShareAllButTheirClusters(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		f.put(site("a", "v1"), site("b", "v1"))
		f.sized(edge, 0).expectLimits(2 * capacity.DefaultRequests)
		before := f.metric("muster_xds_encoded_resources_total")
		f.sized(edge, 2048).expectLimits(2 * 256)
		f.sized(edge, 2100).expectLimits(2 * 256)
		if encoded := f.metric("muster_xds_encoded_resources_total") - before; encoded != 2 {
			t.Errorf("%d more resources were encoded, want the two clusters", encoded)
		}
	})
}

func TestManyClustersGiveAServiceNoMoreThanTwoShares(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		s, p := backend("a", 1), f.sized(edge, 2048)
		for i, want := range []uint32{256, 2 * 256, 3 * 128, 4 * 128, 5 * 64} {
			changed := *s
			s = routed(string(rune('a'+i))+".test", &changed)
			s.Routes[i].To = []routing.Destination{{Upstream: routing.Upstream{ConnectTimeout: time.Duration(i+1) * time.Second}}}
			f.put(s)
			p.settle()
			p.expectLimits(want)
		}
	})
}

func TestOnlyASidecarsOwnServiceMayRaiseItsLimits(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		for stated, onGateway := range map[uint32]uint32{255: 255, 257: 256} {
			limits := catalog.Limits{Requests: stated}
			called, caller := routed("a.test", backend("a", 1)), web("a")
			called.Routes[0].To, caller.Sidecars[0].Upstreams[0].Limits = []routing.Destination{{Upstream: routing.Upstream{Limits: limits}}}, limits
			f.put(called, caller)
			f.sized(edge, 2048).expectLimits(onGateway)
			f.sized(catalog.ProxyIdentity{SidecarFor: "web"}, 2048).expectLimits(stated)
		}
	})
}

func TestProxiesOfDifferentSizesVoteTogether(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		callers := web()
		callers.Sidecars = []merged.Sidecar{webSidecar("a", "api"), webSidecar("b", "api")}
		f.put(callers, checked("/api-v1", site("api", "v1")))
		on := func(node string) catalog.ProxyIdentity { return catalog.ProxyIdentity{ID: "web-1", Node: node} }
		proxies := []*picky{f.sized(edge, 2048), f.sized(edge, 8192), f.sized(on("a"), 2048), f.sized(on("b"), 8192)}
		f.put(checked("/api-"+poison, site("api", "v1")))
		settle(proxies...)
		f.expectQuarantined("service api…quarantined", "service api…quarantined")
	})
}
