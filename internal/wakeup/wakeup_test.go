package wakeup

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		if short, long := Sleep(ctx, time.Second), Sleep(ctx, time.Hour); !short || long || time.Since(start) != time.Minute {
			t.Errorf("got %t and %t after %s", short, long, time.Since(start))
		}
	})
}
