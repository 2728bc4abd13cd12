// Package reports takes in what proxies report of their traffic, and keeps the last minutes of it.
//
// Reports come in three ways, which package report describes: from a relay on its ADS stream (relayed.go), and from an
// Envoy by itself on streams of its own (follower.go), by LRS (load.go) and as logs of failures (logs.go). Each is queued
// with the view that its proxy may have. They are then entered into the tables in batches (enter.go), as far as they
// are about that view. No stream of xDS waits for any of this, and nothing here is an input of the cache.
package reports

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/translate"
)

// The limits on what is kept. What is beyond them is dropped.
const (
	maxQueuedBytes = 32 << 20
	// queuedOverhead is what a report counts as in the queue, beside its bytes.
	queuedOverhead = 1 << 10
	// maxDecodedBytes bounds the reuse of a report's lists, each of which stays as long as the longest that it has held.
	maxDecodedBytes = 1 << 20
	// maxFlows is for one caller, so that it cannot crowd out others.
	maxFlows = 50_000
)

// batchTime is how long a report waits for others. Together they cost one waking of a thread, and find the tables in its caches.
const batchTime = 200 * time.Millisecond

// name is a text that many keys have. The zero value is the empty one.
type name = unique.Handle[string]

func nameOf(text string) (n name) {
	if text != "" {
		n = unique.Make(text)
	}
	return n
}

func textOf(n name) string {
	if n == (name{}) {
		return ""
	}
	return n.Value()
}

type target = unique.Handle[translate.Target]

// store has the tables. It is safe for concurrent use.
type store struct {
	destinationOf func(translate.Target) cache.Destination
	now           func() time.Time
	started       time.Time

	// queueing guards what streams touch, and is only ever held for a moment.
	queueing    sync.Mutex
	reporters   map[*reporter]struct{}
	queue       []submission
	queuedBytes int

	// entering keeps batches in order. It is taken before the other two.
	entering sync.Mutex

	// mu guards the rest, and the state of each reporter.
	mu        sync.Mutex
	callers   map[traffic.Caller]*callerTables
	instances map[instanceKey]*series
	// destinations and routeNames, by the hash of their table, are looked up anew after each sweep.
	destinations map[target]*destination
	routeNames   map[uint64]map[string]name
	swept        step
	// entered counts the reports.
	entered uint64
	// decoded is the report that is being entered, whose lists the next one reuses.
	decoded report.Report
	// decodedBytes is the length of the reports that those lists have held.
	decodedBytes int
}

// callerTables are what the proxies of one caller have reported together.
type callerTables struct {
	flows    map[flowKey]*series
	failures map[traffic.FailureKey]*traffic.Failure
}

type flowKey struct{ route, service name }

type instanceKey struct {
	service name
	address netip.AddrPort
}

func newStore(destinationOf func(translate.Target) cache.Destination, now func() time.Time) *store {
	return &store{
		destinationOf: destinationOf, now: now, started: now(),
		reporters: map[*reporter]struct{}{}, callers: map[traffic.Caller]*callerTables{}, instances: map[instanceKey]*series{},
		destinations: map[target]*destination{}, routeNames: map[uint64]map[string]name{},
	}
}

// list adds a reporter to the open ones, or removes it.
func (s *store) list(r *reporter, isOpen bool) {
	s.queueing.Lock()
	defer s.queueing.Unlock()
	if isOpen {
		s.reporters[r] = struct{}{}
	} else {
		delete(s.reporters, r)
	}
}

func (s *store) openReporters() []*reporter {
	s.queueing.Lock()
	defer s.queueing.Unlock()
	return slices.Collect(maps.Keys(s.reporters))
}

// submission is a report that waits in the queue.
type submission struct {
	from *reporter
	// view is the one that the proxy was authorised for when it reported.
	view    *cache.View
	encoded string
	// decode reads it into a report. It runs under the store's lock.
	decode func(into *report.Report, encoded string) error
}

// submit queues a report, unless the queue is full. It waits for nothing.
func (s *store) submit(next submission) {
	s.queueing.Lock()
	defer s.queueing.Unlock()
	size := len(next.encoded) + queuedOverhead
	if s.queuedBytes+size > maxQueuedBytes {
		return
	}
	s.queue, s.queuedBytes = append(s.queue, next), s.queuedBytes+size
	if len(s.queue) == 1 {
		time.AfterFunc(batchTime, s.enterQueued)
	}
}

// enterQueued enters the reports that are in the queue now.
func (s *store) enterQueued() {
	s.entering.Lock()
	defer s.entering.Unlock()
	s.queueing.Lock()
	batch, size := s.queue, s.queuedBytes
	s.queue = nil
	s.queueing.Unlock()
	for _, next := range batch {
		s.enter(next)
	}
	s.queueing.Lock()
	defer s.queueing.Unlock()
	s.queuedBytes -= size
}

// sweep drops what is too old, once in each step. It is called with mu held.
func (s *store) sweep(now time.Time) {
	current := stepOf(now)
	if current == s.swept {
		return
	}
	s.swept = current
	clear(s.destinations)
	clear(s.routeNames)
	dropExpired(s.instances, current)
	for caller, tables := range s.callers {
		dropExpired(tables.flows, current)
		for key, failure := range tables.failures {
			if now.Sub(failure.Last) > traffic.Retention {
				delete(tables.failures, key)
			}
		}
		if len(tables.flows)+len(tables.failures) == 0 {
			delete(s.callers, caller)
		}
	}
}

func dropExpired[K comparable](table map[K]*series, current step) {
	for key, each := range table {
		if !each.openStep.isKeptAt(current) {
			delete(table, key)
		}
	}
}
