package consul

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster/muster/catalog/internal/remote"
)

// feedPace keeps a blocking query that returns at once from spinning.
const feedPace = 25 * time.Millisecond

// feed is one blocking query. Only its newest answer is kept.
type feed[T any] struct {
	path string

	mu    sync.Mutex
	index uint64
	// seen is the index of the last answer. Unlike index, it outlasts an outage and a new token.
	seen   uint64
	unread *feedAnswer[T]
	err    error
}

type feedAnswer[T any] struct {
	body     T
	filtered bool
	// fell says that the index has fallen since the last answer that was taken. A feed's index is
	// that of a whole table, which only rises while the cluster keeps its history.
	fell bool
}

// feeds together wake on every change, but none says which service was edited in place.
type feeds struct {
	names  feed[map[string][]string]
	checks feed[[]wireCheck]
	nodes  feed[[]wireNode]
	news   chan struct{}
	stop   func()
}

func newFeeds() *feeds {
	f := &feeds{news: make(chan struct{}, 1), stop: func() {}}
	f.names.path, f.checks.path, f.nodes.path = "catalog/services", "health/state/any", "catalog/nodes"
	return f
}

// start opens the blocking queries, which go on from their last index until stop is called.
func (f *feeds) start(ctx context.Context, c *client) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { f.names.follow(ctx, c, f.news) })
	running.Go(func() { f.checks.follow(ctx, c, f.news) })
	running.Go(func() { f.nodes.follow(ctx, c, f.news) })
	f.stop = func() {
		cancel()
		running.Wait()
	}
}

// restart reads everything anew, since what another token sees changes with no change of index.
func (f *feeds) restart(ctx context.Context, c *client) {
	f.stop()
	f.names.reset()
	f.checks.reset()
	f.nodes.reset()
	f.start(ctx, c)
}

// forgetIndexes lets one fall count once, though each feed sees it in its own time.
func (f *feeds) forgetIndexes() {
	f.names.forgetIndex()
	f.checks.forgetIndex()
	f.nodes.forgetIndex()
}

func (f *feeds) failure() error {
	return cmp.Or(f.names.failure(), f.checks.failure(), f.nodes.failure())
}

func (f *feed[T]) follow(ctx context.Context, c *client, news chan<- struct{}) {
	pace := rate.NewLimiter(rate.Every(feedPace), 2)
	retry := remote.NewBackOff()
	for pace.Wait(ctx) == nil {
		err := f.read(ctx, c)
		remote.Signal(news)
		if err == nil {
			retry.Reset()
		} else if !remote.Sleep(ctx, retry.NextBackOff()) {
			return
		}
	}
}

func (f *feed[T]) read(ctx context.Context, c *client) error {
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
	f.unread, f.index, f.seen = &feedAnswer[T]{body, said.filtered, fell}, max(said.index, 1), said.index
	if said.index < previous {
		f.index = 0
	}
	return nil
}

// take returns nil if there has been no answer since the last call.
func (f *feed[T]) take() (answer *feedAnswer[T]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	answer, f.unread = f.unread, nil
	return answer
}

func (f *feed[T]) blockedAt() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.index
}

func (f *feed[T]) lastSeen() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.seen
}

func (f *feed[T]) forgetIndex() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seen = 0
}

func (f *feed[T]) reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.index, f.unread = 0, nil
}

func (f *feed[T]) failure() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}
