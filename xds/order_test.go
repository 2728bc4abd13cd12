package xds

import (
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
)

// moveRoute moves a gateway's route from service old to service new, while old moves to port 3.
// It returns once the gateway has been sent the new cluster.
func moveRoute(f *fixture) *client {
	f.t.Helper()
	f.put(routed("api.test", backend("old", 1)))
	c := f.synced(edge).client
	f.put(backend("old", 3), routed("api.test", backend("new", 2)))
	c.expect("clusters +new")
	return c
}

// warm subscribes to a new cluster's endpoints beside others, and acknowledges them.
func (c *client) warm(cluster string, others ...string) {
	c.t.Helper()
	c.subscribe(eds, append(others, cluster)...)
	c.expect("endpoints +" + cluster)
	c.ack(eds, cds)
}

func TestMakeBeforeBreak(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		c := moveRoute(f)
		c.ack(cds)
		c.subscribe(eds, "new", "old")
		c.expect("endpoints +new")
		f.expectState("syncing", "")
		c.ack(eds)
		c.expect("routes +http")
		c.expectPorts("old", 1)
		c.ack(rds)
		c.expect("clusters -old", "endpoints +old")
		c.expectPorts("old")
	})
}

func TestEachWaitIsBounded(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		c := moveRoute(f)
		for _, step := range [][]string{{"routes +http"}, {"clusters -old", "endpoints +old"}} {
			pass(stepTimeout - time.Nanosecond)
			c.expect()
			pass(time.Nanosecond)
			c.expect(step...)
		}
	})
}

func TestAClusterOutlivesTheListenerThatWaitsForRoutes(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("db"), speaking(catalog.TCP, backend("db", 1)), backend("api", 2))
		c := f.synced(webProxy)
		f.put(web("api"))
		c.expect("clusters +api")
		c.warm("api", "db")
		c.expect("listeners +" + firstUpstream)
		c.ack(lds)
		c.expect()
		c.subscribe(rds, firstUpstream)
		c.expect("routes +" + firstUpstream)
		c.ack(rds)
		c.expect("clusters -db", "endpoints +db")
	})
}

func TestEndpointsFollowAChangedCluster(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api", "db"), backend("api", 1), backend("db", 2))
		c := f.synced(webProxy)
		f.put(speaking(catalog.GRPC, backend("api", 1)))
		c.expect("clusters +api", "endpoints +api")
	})
}

func TestEndpointsDoNotWaitForAStep(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api"), backend("api", 1))
		c := f.synced(webProxy)
		f.put(web("api", "db"))
		c.expect("clusters +db")
		f.put(backend("api", 2))
		c.expect("endpoints +api")
	})
}

func TestANewerChangeDoesNotStarveARoute(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		c := moveRoute(f)
		f.put(routed("later.test", backend("later", 4)))
		c.expect()
		c.warm("new", "old")
		c.expect("routes +http")
		c.ack(rds)
		c.expect("clusters -old", "clusters +later", "endpoints +old")
	})
}

func TestAClusterThatGoesWhileWarmingStillGetsEndpoints(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(routed("api.test", backend("api", 1)))
		e := f.synced(edge)
		e.hangUp()
		f.put(routed("brief.test", backend("brief", 2)))
		e.open(f)
		e.subscribe(cds)
		e.subscribe(eds, "api")
		e.expect("clusters +brief", "endpoints +api")
		f.replace("brief")
		e.subscribe(eds, "api", "brief")
		e.subscribe(lds)
		for u, ok := e.next(); u.kind != eds; u, ok = e.next() {
			if !ok {
				f.t.Fatalf("the cluster was left warming")
			}
		}
		e.expectPorts("brief")
	})
}

func TestARouteWaitsForTheFirstChecksOfItsCluster(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put()
		e := f.synced(edge)
		checked := routed("api.test", backend("api", 1))
		checked.Check = routing.Check{Type: routing.TCPCheck, Interval: time.Second, Timeout: time.Second}
		f.put(checked)
		e.expect("clusters +api")
		e.subscribe(eds, "api")
		e.expect("endpoints +api")
		e.ack(eds)
		e.expect()
		e.ack(cds)
		e.expect("routes +http")
	})
}

func TestAnEnvoyThatStillWaitsForItsClustersIsNotSynced(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(routed("api.test", backend("api", 1)))
		e := f.connect(edge)
		e.subscribe(cds)
		e.expect("clusters +api")
		e.warm("api")
		f.expectState("syncing", "")
	})
}
