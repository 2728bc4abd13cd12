package demo

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/muster/muster/internal/wakeup"
)

// sendVisitors sends a light load through the gateway until ctx ends, so that the page and muster top have something to
// show. It rises and falls between about 5 and 15 requests a second.
func (b *backends) sendVisitors(ctx context.Context) {
	const meanRate, swing, period = 10, 5, 3 * time.Minute
	var requests sync.WaitGroup
	defer requests.Wait()
	for start, n := time.Now(), 0; ; n++ {
		rate := meanRate + swing*math.Sin(2*math.Pi*float64(time.Since(start))/float64(period))
		if !wakeup.Sleep(ctx, time.Duration(float64(time.Second)/rate)) {
			return
		}
		host := "web.test"
		if n%4 == 0 {
			host = "api.test"
		}
		requests.Go(func() { _, _, _ = get(ctx, b.gateway, host) }) // The proxies report what becomes of it.
	}
}

// apiInstance returns an instance of the sample API, which takes a few milliseconds and fails a share of its requests.
//
//nolint:gosec // Nothing depends on these numbers being hard to guess.
func apiInstance(name string, failingShare float64) http.HandlerFunc {
	const meanWork = 6 * time.Millisecond
	return func(w http.ResponseWriter, r *http.Request) {
		wakeup.Sleep(r.Context(), time.Duration(rand.ExpFloat64()*float64(meanWork)))
		if rand.Float64() < failingShare {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, _ = w.Write([]byte(name + "\n"))
	}
}
