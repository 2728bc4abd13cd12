package xds

import (
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

// dialAPI asks as gRPC does, for each name once the one before it has led there.
func dialAPI(f *fixture) *client {
	f.t.Helper()
	c := f.connectNode(&corev3.Node{UserAgentName: "gRPC Go"})
	c.subscribe(lds, "api:80")
	c.subscribe(rds, "api:80")
	c.subscribe(cds, "api")
	c.subscribe(eds, "api")
	c.expect("listeners +api:80", "routes +api:80", "clusters +api", "endpoints +api")
	c.ack(lds, rds, cds, eds)
	return c
}

func TestAGRPCClientFollowsTheServicesThatItNames(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		f.put(backend("api", 1))
		c := dialAPI(f)
		c.expectPorts("api", 1)
		if kind := f.Proxies()[0].Kind; kind != "grpc" {
			t.Errorf("its kind is %q", kind)
		}
		c.subscribe(lds, "api:80", "shop/db")
		c.expect(f.either("listeners", "listeners -shop/db"))
		f.put(backend("shop/db", 2))
		c.expect("listeners +shop/db")
	})
}

func TestAGRPCClientKeepsItsClusterUntilItHasTheNext(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.Apply(unencrypted(merged.Change{}))
		f.put(backend("api", 1))
		c := dialAPI(f)
		f.put(meshed(backend("api", 2)))
		c.expect("routes +api:80")
		c.ack(rds)
		c.subscribe(cds, "api", "api~mesh")
		c.expect("clusters +api~mesh")
		c.subscribe(eds, "api", "api~mesh")
		c.expect("endpoints +api~mesh")
		c.ack(eds)
		c.expect("clusters -api", "endpoints +api")
	})
}

func TestAClusterThatAGRPCClientDropsHoldsUpNothing(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(backend("api", 1), backend("db", 2))
		c := dialAPI(f)
		c.subscribe(eds)
		f.put(speaking(catalog.GRPC, backend("api", 1)))
		c.expect("clusters +api")
		c.subscribe(cds)
		c.subscribe(lds, "api:80", "db")
		c.expect("listeners +db")
	})
}

func TestAGRPCClientMayAskForClustersFirst(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(backend("api", 1))
		c := f.connectNode(&corev3.Node{UserAgentName: "gRPC Go"})
		c.subscribe(cds, "api")
		c.expect()
		c.subscribe(lds, "api")
		c.expect("clusters +api", "listeners +api")
	})
}
