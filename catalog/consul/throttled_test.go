package consul

import (
	"fmt"
	"net/http"
	"testing"
	"time"
)

func TestAThrottledReaderBacksOffAndStarvesNoService(t *testing.T) {
	t.Parallel()
	const services, refusals = 250, 5
	consul := newFake(t)
	registerAll := func(port int) {
		for i := range services {
			consul.register(fmt.Sprint("s", i), "n1", port, "passing")
		}
	}
	registerAll(1)
	o := follow(t, consul, Options{})
	o.awaitBlockingQueries()

	start := time.Now()
	consul.edit(func() { consul.failing["health/service/"] = http.StatusTooManyRequests })
	registerAll(2)
	for range refusals {
		o.awaitFailure("answered 429")
		consul.edit(func() { o.failure = nil })
	}
	// The four pauses start at 0.1 s and grow, and jitter takes at most half of each.
	if took := time.Since(start); took < 200*time.Millisecond {
		t.Errorf("it was refused %d times within %s", refusals, took)
	}

	consul.edit(func() { clear(consul.failing) })
	o.await("every service to be read again", func() bool {
		moved := 0
		for _, service := range o.services {
			if service.Instances[0].Address.Port == 2 {
				moved++
			}
		}
		return moved == services
	})
}
