package consul

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/wakeup"
)

// minQueryInterval keeps a blocking query that returns at once from spinning.
const minQueryInterval = 25 * time.Millisecond

// repeat calls read until ctx ends, and backs off after each error.
func repeat(ctx context.Context, read func() error) {
	pace, retry := rate.NewLimiter(rate.Every(minQueryInterval), 2), remote.NewBackOff()
	for pace.Wait(ctx) == nil {
		if err := read(); err != nil {
			wakeup.Sleep(ctx, retry.NextBackOff())
		} else {
			retry.Reset()
		}
	}
}

// nextIndex returns the index for a query to block on, after a read. It is 0, which does not block, if the answer is older
// than previous, which a caller that deals with a fall itself leaves at 0. It is also 0 after an error: Consul may come back
// with a lower index, and rights that come back do not raise it.
func nextIndex(previous, answered uint64, err error) uint64 {
	if err != nil || answered < previous {
		return 0
	}
	return max(answered, 1)
}

// blockingQuery follows one endpoint, and keeps only its newest answer.
type blockingQuery[T any] struct {
	path string
	// index is what the next request blocks on. seen is that of the last answer, and outlasts an outage and a new token.
	index, seen atomic.Uint64
	// unknownKind says that the endpoint lists a kind of entry that this Consul does not have, which is no failure.
	// Only the goroutine that makes the requests uses it.
	unknownKind bool

	mu     sync.Mutex
	unread *queryAnswer[T]
	err    error
}

// queryAnswer is one answer to a blocking query.
type queryAnswer[T any] struct {
	body T
	// filtered says that ACLs have hidden a part of it.
	filtered bool
	// fell says that the index has fallen since the last answer that was taken. The index is that of
	// a whole table, which only rises while the cluster keeps its history.
	fell bool
}

// follow reads until ctx ends, and signals wake after each answer or error.
func (q *blockingQuery[T]) follow(ctx context.Context, c *client, wake chan<- struct{}) {
	repeat(ctx, func() error {
		if q.unknownKind {
			wakeup.Sleep(ctx, unknownKindPause)
		}
		defer wakeup.Signal(wake)
		return q.read(ctx, c)
	})
}

// read makes one request, and keeps its answer or its error.
func (q *blockingQuery[T]) read(ctx context.Context, c *client) error {
	previous := q.index.Load()
	body, meta, err := get[T](ctx, c, q.path, previous)
	if ctx.Err() != nil {
		return ctx.Err()
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.index.Store(nextIndex(previous, meta.LastIndex, err))
	q.err, q.unknownKind = err, errors.Is(err, errUnknownKind)
	switch {
	case q.unknownKind:
		q.err = nil
	case err == nil:
		// The body counts even under an unchanged index, as after a snapshot restore.
		seen := q.seen.Swap(meta.LastIndex)
		fell := meta.LastIndex < seen || q.unread != nil && q.unread.fell
		q.unread = &queryAnswer[T]{body, meta.ResultsFilteredByACLs, fell}
	}
	return q.err
}

// take returns the newest answer, or nil if there has been none since the last call.
func (q *blockingQuery[T]) take() (answer *queryAnswer[T]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	answer, q.unread = q.unread, nil
	return answer
}

// reset drops any answer, and has the next request return at once.
func (q *blockingQuery[T]) reset() {
	q.index.Store(0)
	q.take()
}

func (q *blockingQuery[T]) failure() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.err
}

// query is a [blockingQuery] with any type of answer.
type query interface {
	follow(ctx context.Context, c *client, wake chan<- struct{})
	read(ctx context.Context, c *client) error
	reset()
	failure() error
}

// queryGroup is several blocking queries that start and stop together.
type queryGroup struct {
	client *client
	wake   chan<- struct{}
	all    []query
	stop   func()
}

// read reads everything anew, without blocking. The queries must not be open.
func (g *queryGroup) read(ctx context.Context) error {
	for _, q := range g.all {
		q.reset()
		if err := q.read(ctx, g.client); err != nil {
			return err
		}
	}
	return nil
}

// start opens the queries, which go on from their last index until stop is called.
func (g *queryGroup) start(ctx context.Context) {
	g.stop = remote.StartEach(ctx, g.all, func(ctx context.Context, q query) { q.follow(ctx, g.client, g.wake) })
}

// restart reads everything anew, since what another token sees changes with no change of index.
func (g *queryGroup) restart(ctx context.Context) {
	g.stop()
	for _, q := range g.all {
		q.reset()
	}
	g.start(ctx)
}

// failure returns the error of the first query whose last request failed.
func (g *queryGroup) failure() (err error) {
	for _, q := range g.all {
		err = cmp.Or(err, q.failure())
	}
	return err
}

// catalogQueries are the three that together wake on every change. None says which service was edited in place.
type catalogQueries struct {
	queryGroup
	names  blockingQuery[map[string][]string]
	checks blockingQuery[[]wireCheck]
	nodes  blockingQuery[[]wireNode]
}

func newCatalogQueries(c *client, wake chan<- struct{}) *catalogQueries {
	q := &catalogQueries{}
	q.names.path, q.checks.path, q.nodes.path = servicesPath, "health/state/any", nodesPath
	q.queryGroup = queryGroup{client: c, wake: wake, all: []query{&q.names, &q.checks, &q.nodes}}
	return q
}

// forgetIndexes makes one fall of the index count once, though each query sees it in its own time.
func (q *catalogQueries) forgetIndexes() {
	q.names.seen.Store(0)
	q.checks.seen.Store(0)
	q.nodes.seen.Store(0)
}

// unknownKindPause is how long it takes to notice that an upgrade has brought a kind.
const unknownKindPause = 5 * time.Minute
