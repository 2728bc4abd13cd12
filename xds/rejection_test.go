package xds

import (
	"testing"
	"time"

	"github.com/muster/muster/catalog"
)

func TestARejectionIsReportedAndNothingIsResent(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		f.put(web("api"), backend("api", 1))
		c := f.connect(webProxy)
		c.subscribe(cds)
		c.subscribe(eds, "api")
		c.subscribe(lds)
		c.subscribe(rds, firstUpstream)
		c.expect("clusters +api", "endpoints +api", "listeners +"+firstUpstream, "routes +"+firstUpstream)
		for range 2 {
			c.nack(cds, "no")
			c.nack(eds, "no")
			c.nack(lds, "no")
			c.nack(rds, "bad domain")
		}
		pass(time.Hour)
		f.put(backend("unrelated", 2))
		c.expect()
		f.expectState("rejected", "routes: bad domain")
		f.expectProblems("bad domain")
		if got := f.metric("muster_xds_rejections_total"); got != 4 {
			t.Errorf("counted %d rejections, want 4", got)
		}
	})
}

func TestWhatWasRejectedAlongsideIsSentAgainAlone(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api", "db"), backend("api", 1), backend("db", 2))
		p := f.picky(webProxy, eds, "api")
		p.settle()
		p.expectRunning(eds, "db")
		f.expectState("rejected", "api")

		f.put(backend("db", 3))
		p.expect("endpoints +db")
		p.ack(eds)
		f.expectState("rejected", "api")

		f.put(backend("api", 4))
		p.expect("endpoints +api")
		p.ack(eds)
		f.expectState("synced", "")
		f.expectProblems()
	})
}

func TestAChangeToOneRejectedAssignmentSendsTheOtherAgain(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api", "db"), backend("api", 1), backend("db", 1))
		e := f.synced(webProxy)
		for _, name := range []string{"api", "db"} {
			f.put(backend(name, 2))
			e.expect("endpoints +" + name)
			e.nack(eds, "no")
		}
		f.put(backend("api", 3))
		e.expect("endpoints +api", "endpoints +db")
	})
}

func TestARejectedRouteKeepsItsOldCluster(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		c := moveRoute(f)
		f.synced(edge) // It accepts, so there is no quarantine.
		c.warm("new", "old")
		c.expect("routes +http")
		c.nack(rds, "no")
		pass(time.Hour)
		c.expect("endpoints +old")
		c.expectPorts("old", 3)
		c.ack(eds)

		f.put(routed("other.test", backend("new", 2)))
		c.expect("routes +http")
		c.ack(rds)
		c.expect("clusters -old", "endpoints +old")
	})
}

func TestARejectedClusterHoldsUpNoRoute(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		c := moveRoute(f)
		f.synced(edge) // It accepts, so there is no quarantine.
		c.nack(cds, "no")
		c.expect("routes +http")
	})
}

func TestARejectionEndsWithTheRejectedTable(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web("api", "db"), backend("api", 1), backend("db", 2))
		e := f.synced(webProxy)
		f.put(web("api", "api"))
		e.expect("routes +" + secondUpstream)
		e.nack(rds, "no")
		f.expectState("rejected", "no")

		f.put(web("api"))
		e.settle()
		f.expectState("synced", "")
		e.expectRendered(f.Server)
	})
}

func TestAListenerThatCouldNotBindIsTriedAgain(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(web(), speaking(catalog.TCP, backend("db", 1)))
		e := f.synced(webProxy)
		f.put(web("db"))
		e.expect("clusters +db")
		e.warm("db")
		e.expect("listeners +upstream:127.0.0.1:9001")

		again := f.either("listeners", "listeners +upstream:127.0.0.1:9001")
		for _, pause := range []int{1, 2, 4, 8, 16, 30, 30} {
			e.nack(lds, "cannot bind '127.0.0.1:9001': Address already in use")
			pass(time.Duration(pause)*time.Second - time.Millisecond)
			e.expect()
			pass(time.Millisecond)
			e.expect(again)
		}
		e.ack(lds)
		pass(time.Hour)
		e.expect()
		f.expectState("synced", "")
	})
}
