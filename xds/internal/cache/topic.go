package cache

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/muster/muster/xds/internal/memo"
)

// Wake is called when a watched value has changed, with the time at which the change entered the cache.
type Wake func(changed time.Time)

// Watch is one subscription to a value. Reading it takes no lock.
type Watch[T any] struct {
	topic *topic[T]
	wake  Wake
	// place is where it stands among its topic's watches.
	place int
}

// Value returns the newest good value, or nil if there has never been one.
func (w *Watch[T]) Value() *T { return w.topic.value.Load() }

// Close ends the subscription, and is called only once. There is no call of its wake function after Close returns.
func (w *Watch[T]) Close() {
	w.topic.cache.mu.Lock()
	defer w.topic.cache.mu.Unlock()
	w.leave()
}

// leave is Close with the cache's lock held.
func (w *Watch[T]) leave() {
	t := w.topic
	last := len(t.watches) - 1
	t.watches[w.place], t.watches[last].place = t.watches[last], w.place
	t.watches = slices.Delete(t.watches, last, last+1)
	if last == 0 {
		t.close()
	}
}

// topic is one watched result of the graph, and who subscribes to it.
type topic[T any] struct {
	cache *Cache
	value atomic.Pointer[T]
	// watches are mostly in the order in which they came, as their streams are in memory, which makes a push to all cheaper.
	watches []*Watch[T]
	close   func()
}

func (t *topic[T]) wakeAll(changed time.Time) {
	for _, w := range t.watches {
		w.wake(changed)
	}
	t.cache.metrics.Wakeups.Add(float64(len(t.watches)))
}

// topics publishes one table of the graph.
type topics[K comparable, V, T any] struct {
	cache *Cache
	table *memo.Func[K, V]
	// publishable is nil for a result that must not replace the last good one.
	publishable func(K, V) *T
	open        map[K]*topic[T]
	// closed, if it is set, is told when a key loses its last watch.
	closed func(K)
}

// watch subscribes to a key. It is called with the cache's lock held.
func (ts *topics[K, V, T]) watch(key K, wake Wake) *Watch[T] {
	t := ts.open[key]
	if t == nil {
		t = &topic[T]{cache: ts.cache, close: func() {
			delete(ts.open, key)
			ts.table.Unwatch(key)
			if ts.closed != nil {
				ts.closed(key)
			}
		}}
		t.value.Store(ts.publishable(key, ts.table.Watch(key, func(result V) {
			if value := ts.publishable(key, result); value != nil {
				t.value.Store(value)
				ts.cache.toWake = append(ts.cache.toWake, t)
			}
		})))
		ts.open[key] = t
	}
	w := &Watch[T]{topic: t, wake: wake, place: len(t.watches)}
	t.watches = append(t.watches, w)
	return w
}
