package xds

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
)

const (
	firstUpstream  = "upstream:127.0.0.1:9001"
	secondUpstream = "upstream:127.0.0.1:9002"
)

func TestNothingIsSentBeforeTheFirstChange(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		c := f.connect(edge)
		c.subscribe(cds)
		pass(time.Minute)
		c.expectEnd(codes.Unavailable)
		c.open(f)
		c.subscribe(cds)
		pass(time.Second)
		c.expect()
		f.expectState("waiting", "have not been read")
		if _, err := f.Render(edge); err == nil {
			t.Error("Render succeeded before the first change")
		}

		f.put(routed("api.test", backend("api", 1)))
		c.expect("clusters +api")
	})
}

func TestAnEmptyWildcardIsAnsweredOnce(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web())
		c := f.connect(webProxy)
		c.subscribe(cds)
		c.subscribe(lds, "*")
		c.expect("clusters", "listeners")
		f.expectState("syncing", "")
		c.ack(cds, lds)
		pass(time.Hour)
		c.expect()
		f.expectState("synced", "")
	})
}

func TestEndpointsAndRoutesHaveNoWildcard(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api"), backend("api", 1))
		c := f.connect(webProxy)
		c.subscribe(eds)
		c.subscribe(rds, "*")
		c.expect()
	})
}

func TestEveryRequestedNameIsAnswered(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api"), backend("api", 1))
		c := f.connect(webProxy)
		c.subscribe(cds, "db")
		c.subscribe(eds, "api", "db")
		c.subscribe(rds, secondUpstream)
		c.expect(f.either("clusters", "clusters -db"), "endpoints +api +db", "routes "+f.either("+", "-")+secondUpstream)
		c.expectPorts("db")
		c.ack(cds, eds, rds)
		c.expect()

		// The names are remembered for when they come to exist.
		f.put(web("api", "db"), backend("db", 2))
		c.expect("clusters +db", "endpoints +db")
		c.expectPorts("db", 2)
		c.ack(cds, eds)
		c.expect("routes +" + secondUpstream)
	})
}

func TestEndpointsOfAStaticClusterAreAnswered(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(withInbound(web()))
		c := f.synced(webProxy)
		c.subscribe(eds, "~app")
		c.expect("endpoints +~app")
	})
}

func TestUnsubscribingEndsUpdates(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api", "db"), backend("api", 1), backend("db", 2))
		c := f.synced(webProxy)
		c.subscribe(eds, "api")
		f.put(backend("api", 3), backend("db", 4))
		c.expect("endpoints +api")
		c.ack(eds)

		c.subscribe(eds)
		f.put(backend("api", 5))
		c.expect()
		f.put(backend("api", 3))
		c.subscribe(eds, "api")
		c.expect("endpoints +api")
	})
}

func TestLeavingTheWildcardKeepsOnlyNames(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api", "db"), backend("api"), backend("db"))
		c := f.connect(webProxy)
		c.subscribe(cds, "*")
		c.expect("clusters +api +db")
		c.subscribe(cds, "api")
		c.expect(f.either("clusters -db", "clusters +api"))
		f.put(speaking("grpc", backend("api")), speaking("grpc", backend("db")))
		c.expect("clusters +api")

		// Once a name has been given, an empty list no longer means everything.
		c.subscribe(cds)
		f.put(backend("api"))
		c.expect()
	})
}

func TestDroppingANameUnderTheWildcard(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api"))
		c := f.connect(webProxy)
		c.subscribe(cds, "*", "api", "db")
		c.expect(f.either("clusters +api", "clusters +api -db"))
		c.subscribe(cds, "*")
		if f.delta {
			c.expect("clusters +api -db")
		}
		c.expect()
	})
}

func TestSubscribingAgainToAHeldName(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api"), backend("api", 1))
		c := f.synced(webProxy)
		c.types[eds].names = nil
		c.subscribe(eds, "api")
		// In State of the World this is no more than an ACK.
		if f.delta {
			c.expect("endpoints +api")
		}
		c.expect()
	})
}

func TestAStaleNonce(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api", "db"), backend("api", 1), backend("db", 2))
		c := f.connect(webProxy)
		c.subscribe(eds, "api")
		c.expect("endpoints +api")
		stale := c.types[eds].nonce
		f.put(backend("api", 3))
		c.expect("endpoints +api")

		// Delta says a name only once; State of the World repeats it with the next reply.
		c.request(eds, []string{"api", "db"}, stale, nil)
		if !f.delta {
			c.expect()
			c.ack(eds)
		}
		c.expect("endpoints +db")
	})
}

func TestANonceFromAnotherStreamMeansNothing(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api"))
		c := f.connect(webProxy)
		c.types[cds].nonce = "1"
		c.nack(cds, "left over")
		c.expect("clusters +api")
		f.expectState("syncing", "")
	})
}

func TestAnUnknownTypeLeavesTheStreamOpen(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		const secrets = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"
		f.put(web("api"))
		c := f.connect(webProxy)
		if f.delta {
			c.send(&discoveryv3.DeltaDiscoveryRequest{Node: c.node, TypeUrl: secrets})
		} else {
			c.send(&discoveryv3.DiscoveryRequest{Node: c.node, TypeUrl: secrets})
		}
		c.subscribe(cds)
		c.expect("clusters +api")
	})
}
