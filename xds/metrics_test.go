package xds

import (
	"testing"
	"testing/synctest"
	"time"
)

func (f *fixture) expectTimed(count uint64, total time.Duration) {
	f.t.Helper()
	synctest.Wait()
	families, err := f.metrics.Gather()
	must(f.t, err)
	for _, family := range families {
		if family.GetName() != "muster_xds_change_to_ack_seconds" {
			continue
		}
		if got := family.GetMetric()[0].GetHistogram(); got.GetSampleCount() != count || got.GetSampleSum() != total.Seconds() {
			f.t.Fatalf("%d changes took %v s, want %d and %s", got.GetSampleCount(), got.GetSampleSum(), count, total)
		}
		return
	}
	f.t.Fatalf("there is no histogram")
}

func TestAChangeIsTimedToItsAcknowledgement(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(routed("api.test", backend("api", 1)))
		c := f.synced(edge).client
		f.expectTimed(0, 0)

		pass(time.Minute)
		f.put(routed("api.test", backend("api", 2)))
		c.expect("endpoints +api")
		pass(2 * time.Second)
		f.expectTimed(0, 0)
		c.ack(eds)
		f.expectTimed(1, 2*time.Second)

		f.put(routed("api.test", backend("api", 3)))
		c.expect("endpoints +api")
		c.nack(eds, "no")
		pass(time.Minute)
		f.put(routed("api.test", backend("api", 4)), backend("unrelated", 1))
		c.expect("endpoints +api")
		pass(time.Second)
		c.ack(eds)
		f.expectTimed(2, 3*time.Second)
	})
}

func TestAChangeOfSeveralStepsIsTimedToItsLast(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		c := moveRoute(f)
		pass(time.Second)
		c.warm("new", "old")
		c.expect("routes +http")
		pass(time.Second)
		c.ack(rds)
		c.expect("clusters -old", "endpoints +old")
		c.ack(cds)
		pass(time.Second)
		f.expectTimed(0, 0)
		c.ack(eds)
		f.expectTimed(1, 3*time.Second)
	})
}
