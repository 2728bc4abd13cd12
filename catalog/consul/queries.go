package consul

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster/muster/catalog/internal/remote"
)

// minQueryInterval keeps a blocking query that returns at once from spinning.
const minQueryInterval = 25 * time.Millisecond

// blockingQuery is one blocking query. Only its newest answer is kept.
type blockingQuery[T any] struct {
	path string

	mu    sync.Mutex
	index uint64
	// seen is the index of the last answer. Unlike index, it outlasts an outage and a new token.
	seen   uint64
	unread *queryAnswer[T]
	err    error
}

type queryAnswer[T any] struct {
	body     T
	filtered bool
	// fell says that the index has fallen since the last answer that was taken. A feed's index is
	// that of a whole table, which only rises while the cluster keeps its history.
	fell bool
}

// catalogQueries together wake on every change, but none says which service was edited in place.
type catalogQueries struct {
	names  blockingQuery[map[string][]string]
	checks blockingQuery[[]wireCheck]
	nodes  blockingQuery[[]wireNode]
	wake   chan struct{}
	stop   func()
}

func newCatalogQueries() *catalogQueries {
	f := &catalogQueries{wake: make(chan struct{}, 1), stop: func() {}}
	f.names.path, f.checks.path, f.nodes.path = "catalog/services", "health/state/any", "catalog/nodes"
	return f
}

// start opens the blocking queries, which go on from their last index until stop is called.
func (f *catalogQueries) start(ctx context.Context, c *client) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { f.names.follow(ctx, c, f.wake) })
	running.Go(func() { f.checks.follow(ctx, c, f.wake) })
	running.Go(func() { f.nodes.follow(ctx, c, f.wake) })
	f.stop = func() {
		cancel()
		running.Wait()
	}
}

// restart reads everything anew, since what another token sees changes with no change of index.
func (f *catalogQueries) restart(ctx context.Context, c *client) {
	f.stop()
	f.names.reset()
	f.checks.reset()
	f.nodes.reset()
	f.start(ctx, c)
}

// forgetIndexes lets one fall count once, though each feed sees it in its own time.
func (f *catalogQueries) forgetIndexes() {
	f.names.forgetIndex()
	f.checks.forgetIndex()
	f.nodes.forgetIndex()
}

func (f *catalogQueries) failure() error {
	return cmp.Or(f.names.failure(), f.checks.failure(), f.nodes.failure())
}

func (f *blockingQuery[T]) follow(ctx context.Context, c *client, wake chan<- struct{}) {
	pace := rate.NewLimiter(rate.Every(minQueryInterval), 2)
	retry := remote.NewBackOff()
	for pace.Wait(ctx) == nil {
		err := f.read(ctx, c)
		remote.Signal(wake)
		if err == nil {
			retry.Reset()
		} else if !remote.Sleep(ctx, retry.NextBackOff()) {
			return
		}
	}
}

func (f *blockingQuery[T]) read(ctx context.Context, c *client) error {
	f.mu.Lock()
	previous := f.index
	f.mu.Unlock()
	body, said, err := getStamped[T](ctx, c, f.path, previous)
	if ctx.Err() != nil {
		return ctx.Err()
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err = err; err != nil {
		// Consul may come back with a lower index, on which a query would block unaware.
		f.index = 0
		return err
	}
	// The body counts even under an unchanged index, as after a snapshot restore.
	fell := said.index < f.seen || f.unread != nil && f.unread.fell
	f.unread, f.index, f.seen = &queryAnswer[T]{body, said.filtered, fell}, max(said.index, 1), said.index
	if said.index < previous {
		f.index = 0
	}
	return nil
}

// take returns nil if there has been no answer since the last call.
func (f *blockingQuery[T]) take() (answer *queryAnswer[T]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	answer, f.unread = f.unread, nil
	return answer
}

func (f *blockingQuery[T]) blockedAt() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.index
}

func (f *blockingQuery[T]) lastSeen() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.seen
}

func (f *blockingQuery[T]) forgetIndex() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seen = 0
}

func (f *blockingQuery[T]) reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.index, f.unread = 0, nil
}

func (f *blockingQuery[T]) failure() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}
