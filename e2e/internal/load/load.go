// Package load keeps requests flowing along several paths, and counts those that fail and the
// connections that are cut. It writes HTTP/1.1 straight to sockets, because net/http's client
// repeats a request when a kept-alive connection turns out to be closed.
package load

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// keptFailures is how many failures a [Tally] describes.
const keptFailures = 8

// Path is one way to a service.
type Path struct {
	// Name is for messages.
	Name     string
	To, Host string
	Backends *Backends
	// Pace is the time between two requests of one client.
	Pace time.Duration
}

// Tally is what a [Flow] counted.
type Tally struct {
	// Requests were sent, and Failed of them were not answered in full, with 200, by a right backend.
	Requests, Failed int
	// Held connections were meant to stay open throughout. Cut counts each time that one did not.
	Held, Cut int
	// Failures describes the first few of both kinds.
	Failures []string
}

// Add adds another tally to this one.
func (t *Tally) Add(other Tally) {
	t.Requests += other.Requests
	t.Failed += other.Failed
	t.Held += other.Held
	t.Cut += other.Cut
	t.Failures = append(t.Failures, other.Failures[:min(len(other.Failures), keptFailures-len(t.Failures))]...)
}

// Flow is the traffic on some paths. Each has a client that opens a connection for every request,
// and one that holds a single connection.
type Flow struct {
	stop    context.CancelFunc
	running sync.WaitGroup
	rounds  []*atomic.Int64

	mu    sync.Mutex
	tally Tally
}

// Start sends requests until Stop is called or the context ends.
func Start(ctx context.Context, paths ...Path) *Flow {
	f := &Flow{tally: Tally{Held: len(paths)}}
	ctx, f.stop = context.WithCancel(ctx)
	for _, path := range paths {
		f.start(ctx, &client{path: path})
		f.start(ctx, &client{path: path, holds: true})
	}
	return f
}

func (f *Flow) start(ctx context.Context, c *client) {
	rounds := new(atomic.Int64)
	f.rounds = append(f.rounds, rounds)
	f.running.Go(func() {
		defer c.hangUp()
		for pace := time.Tick(c.path.Pace); ctx.Err() == nil; <-pace {
			// The end of the flow must not fail the request that is under way.
			f.count(c.send(context.WithoutCancel(ctx)))
			rounds.Add(1)
		}
	})
}

func (f *Flow) count(tally Tally) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tally.Add(tally)
}

// After returns a condition that holds once every client has begun and ended that many more requests.
func (f *Flow) After(requests int) func() error {
	goals := make([]int64, len(f.rounds))
	for i, rounds := range f.rounds {
		goals[i] = rounds.Load() + int64(requests) + 1
	}
	return func() error {
		for i, rounds := range f.rounds {
			if missing := goals[i] - rounds.Load(); missing > 0 {
				return fmt.Errorf("a client has %d requests to go", missing)
			}
		}
		return nil
	}
}

// Stop waits for the requests that are under way, and closes the connections.
func (f *Flow) Stop() Tally {
	f.stop()
	f.running.Wait()
	return f.tally
}
