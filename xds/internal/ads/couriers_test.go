package ads

import (
	"testing"
	"testing/synctest"
)

func TestStuckDeliveriesDelayNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared couriers
		stuck := make(chan struct{})
		defer close(stuck)
		reached := make([]int, 5*roundLength)
		for i := range reached {
			in := &inbox{couriers: &shared, deliver: func(word) bool {
				if reached[i]++; i < roundLength && i%3 == 0 {
					<-stuck
				}
				return true
			}}
			in.wake()
		}
		synctest.Wait()
		for i, times := range reached {
			if times != 1 {
				t.Errorf("inbox %d was delivered %d times, want once", i, times)
			}
		}
	})
}
