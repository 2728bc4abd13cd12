package ads

import (
	"testing"
	"testing/synctest"
)

func TestStuckDeliveriesDelayNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared sendPool
		stuck := make(chan struct{})
		defer close(stuck)
		reached := make([]int, 5*batchSize)
		for i := range reached {
			n := &notifier{sendPool: &shared, deliver: func(pending) bool {
				if reached[i]++; i < batchSize && i%3 == 0 {
					<-stuck
				}
				return true
			}}
			n.wake()
		}
		synctest.Wait()
		for i, times := range reached {
			if times != 1 {
				t.Errorf("notifier %d was delivered %d times, want once", i, times)
			}
		}
	})
}
