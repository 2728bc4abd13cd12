package xds

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// restart brings an Envoy over to a new server, which shares nothing with the old.
func restart(f *fixture, e *envoyModel, services ...*merged.Service) *fixture {
	next := start(f.t, f.delta)
	next.put(services...)
	e.reconnect(next)
	return next
}

func TestARestartChangesNoVersion(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		f.put(routed("api.test", backend("api", 1)))
		e := f.synced(edge)
		before := f.Proxies()[0].Versions

		f = restart(f, e, routed("api.test", backend("api", 1)))
		// A cluster may have been warming when the stream broke, so endpoints always go again.
		if f.delta {
			e.expect("clusters", "endpoints +api", "listeners")
		} else {
			e.expect("endpoints +api", "routes +http")
		}
		if after := f.Proxies()[0].Versions; after != before || after.Routes == "" {
			t.Errorf("versions went from %+v to %+v", before, after)
		}
	})
}

func TestAReconnectMakesBeforeItBreaks(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(routed("api.test", speaking(catalog.GRPC, backend("old", 1))))
		e := f.synced(edge)
		restart(f, e, routed("api.test", backend("new", 2)))
		// In State of the World the old cluster is a placeholder, which must get no endpoints.
		e.expect(f.either("clusters +new +old", "clusters +new"))
		e.warm("new", "old")
		if f.delta {
			e.expect("listeners", "routes +http")
			e.ack(lds)
		} else {
			e.expect("routes +http")
		}
		e.expectPorts("old", 1)
		e.ack(rds)
		e.expect("clusters -old", "endpoints +old")
	})
}

func TestAPlaceholderDelaysARouteNoLongerThanItsChecksCanTake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, false)
		f.put(routed("api.test", backend("old", 1)))
		e := f.synced(edge)
		checked := routed("api.test", backend("new", 2))
		checked.Check = routing.Check{Type: routing.TCPCheck, Interval: time.Minute, Timeout: 2 * time.Second}
		restart(f, e, checked)
		e.expect("clusters +new +old")
		pass(5 * time.Second)
		e.subscribe(eds, "new", "old")
		e.expect("endpoints +new")
		e.ack(eds)
		pass(checked.Check.Timeout)
		e.expect()
		pass(time.Second)
		e.expect("routes +http")
	})
}

func TestARouteRejectedOnReconnectKeepsItsOldCluster(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		f.put(routed("api.test", backend("old", 1)))
		e := f.synced(edge)
		// With a second proxy that accepts the route, there is no quarantine.
		restart(f, e, routed("api.test", backend("new", 2))).synced(edge)
		for e.types[rds].nonce == "" {
			if u, ok := e.next(); !ok {
				t.Fatal("the routes never came")
			} else if u.kind == cds {
				e.warm("new", "old")
			}
		}
		e.nack(rds, "no")
		pass(time.Hour)
		e.expect()
	})
}

func TestAReconnectThatNeverAsksForEndpoints(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(withInbound(web()))
		e := f.synced(webProxy)
		moved := withInbound(web())
		moved.Sidecars[0].Inbound.App = local(81)
		f = restart(f, e, moved)
		pass(time.Second)
		e.settle()
		e.expectRendered(f.Server)
	})
}

func TestAReconnectWhileWarming(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(routed("api.test", backend("old", 1)))
		e := f.synced(edge)
		f.put(routed("gone.test", backend("gone", 2)))
		e.step()

		// It asks for the endpoints of two deleted services, one of them in use, and not for clusters.
		f = restart(f, e, routed("api.test", backend("new", 3)))
		for e.types[rds].nonce == "" && e.step() {
			e.expectPorts("old", 1)
		}
		e.settle()
		e.expectRendered(f.Server)
		f.expectState("synced", "")
	})
}
