// Package watch runs sources and publishes one merged catalog.
//
// The first change waits until some source has content. It waits [Options.SourceWait] for another
// that fails, a minute longer for one that is only slow, and 3 s at most for one with saved content.
// A source that fails later keeps its last state.
//
// A lone change is published at once. Those that follow it closely are merged, and wait no longer than 20 ms.
package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dns"
	"github.com/muster/muster/catalog/internal/saved"
	"github.com/muster/muster/internal/files/statefile"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/wakeup"
)

const (
	// burstWindow is the least time between two changes.
	burstWindow       = 20 * time.Millisecond
	defaultDNSRefresh = 30 * time.Second
)

// Change is one step of the merged catalog, with the fleets and the CA that go with it. It is opaque,
// and is to be passed to an xds.Server.
type Change = merged.Change

// Options configure a [Watcher]. Only Sources is required.
type Options struct {
	// Sources are in order of precedence: the first to have a service's name owns it,
	// unless a pool has that name.
	Sources []catalog.Source
	Rules   Rules
	// ReloadRules is for a program that takes its rules from a file. It is called before a change of the rules or
	// of a catalog file is published, and may call SetRules but no other method. Files that are saved together
	// then make one change.
	ReloadRules func()
	// DNSRefresh is how often host names are looked up again. The default is 30 s.
	DNSRefresh time.Duration
	// StateDir is where Run saves the catalog, and finds it for a source that is down at the start.
	StateDir string
	// SourceWait is how long the first change waits for a source that fails and has no saved
	// content, provided that another has some. The default is 10 s.
	SourceWait time.Duration
	// HoldTime is how long a mass removal is held back. The default is 15 minutes; negative is never.
	HoldTime time.Duration
	Logger   *zap.Logger
}

// Watcher merges its sources. It runs once, by Run or by Read.
type Watcher struct {
	options Options
	lookup  dns.LookupFunc
	// feeds and sourceNames are in the order of the sources.
	feeds       []*feed
	sourceNames []string
	store       *store
	// keeper saves the catalog. It is idle without a StateDir.
	keeper *statefile.Keeper[saved.State]
	// history is nil without a StateDir.
	history *merged.History
	rules   atomic.Pointer[compiledRules]
	// wake has a token while there is news that has not been published.
	wake            chan struct{}
	serviceProblems *problem.Log[catalog.ServiceName]
	poolProblems    *problem.Log[catalog.ServiceName]
	sourceProblems  *problem.Log[string]
}

// New checks the options and returns a watcher that has not started.
func New(options Options) (*Watcher, error) {
	if len(options.Sources) == 0 {
		return nil, errors.New("there is no source to watch")
	}
	logger := cmp.Or(options.Logger, zap.NewNop())
	options.SourceWait = cmp.Or(options.SourceWait, defaultSourceWait)
	w := &Watcher{
		keeper:          statefile.NewKeeper(saved.In(options.StateDir), logger),
		options:         options,
		lookup:          net.DefaultResolver.LookupNetIP,
		wake:            make(chan struct{}, 1),
		serviceProblems: problem.NewLog[catalog.ServiceName](logger),
		poolProblems:    problem.NewLog[catalog.ServiceName](logger),
		sourceProblems:  problem.NewOutageLog[string](logger),
	}
	for _, source := range options.Sources {
		if source == nil {
			return nil, errors.New("a source is nil")
		}
		if slices.Contains(w.sourceNames, source.Name()) {
			return nil, fmt.Errorf("two sources are named %q", source.Name())
		}
		w.sourceNames = append(w.sourceNames, source.Name())
		w.feeds = append(w.feeds, newFeed(source, cmp.Or(options.HoldTime, defaultHoldTime), w.signal, w.sourceProblems))
	}
	w.store = newStore(w)
	if err := w.SetRules(options.Rules); err != nil {
		return nil, err
	}
	return w, nil
}

// SetRules replaces the rules, or returns an error and keeps the old ones. What they alter is
// published as one change. It may be called at any time, from any goroutine.
func (w *Watcher) SetRules(rules Rules) error {
	compiled, err := rules.compile(w.sourceNames, w.rules.Load())
	if err != nil {
		return err
	}
	w.rules.Store(compiled)
	w.signal()
	return nil
}

// Run follows the sources until ctx ends, and calls publish with each change, one at a time.
func (w *Watcher) Run(ctx context.Context, publish func(Change)) {
	var running sync.WaitGroup
	defer running.Wait()
	if w.options.StateDir != "" {
		w.restore(w.keeper.Load())
		running.Go(func() { w.keeper.Run(ctx, w.snapshot) })
	}
	for _, f := range w.feeds {
		running.Go(func() { f.source.Watch(ctx, f) })
	}
	w.merge(ctx, publish)
}

// Read reads each source once and returns the whole catalog. It fails if any source does.
func (w *Watcher) Read(ctx context.Context) (Change, error) {
	failures := make([]error, len(w.feeds))
	var sources sync.WaitGroup
	for i, f := range w.feeds {
		sources.Go(func() { failures[i] = f.readOnce(ctx) })
	}
	sources.Wait()
	if err := errors.Join(failures...); err != nil {
		return Change{}, err
	}

	var whole Change
	merging, stop := context.WithCancel(ctx)
	defer stop()
	w.merge(merging, func(change Change) {
		whole = change
		stop()
	})
	return whole, ctx.Err()
}

// merge publishes a change whenever there is news, until ctx ends.
func (w *Watcher) merge(ctx context.Context, publish func(Change)) {
	defer w.store.names.Wait()
	start := time.Now()
	// At these times mayStart can come to be true with no news.
	for _, wait := range []time.Duration{restoreWait, w.options.SourceWait, w.options.SourceWait + slowReadWait} {
		time.AfterFunc(wait, w.signal)
	}
	for begun := false; ctx.Err() == nil; {
		select {
		case <-w.wake:
		case <-ctx.Done():
			return
		}
		begun = begun || w.mayStart(time.Since(start))
		if !begun {
			continue
		}
		windowEnd := time.Now().Add(burstWindow)
		change, ok := w.store.nextChange(ctx)
		if !ok {
			continue
		}
		publish(merged.NewChange(change))
		w.keeper.Changed()
		wakeup.Sleep(ctx, time.Until(windowEnd))
	}
}

func (w *Watcher) signal() { wakeup.Signal(w.wake) }

// Problems lists what is wrong with the sources and their registrations now.
func (w *Watcher) Problems() []catalog.Problem {
	return slices.Concat(w.keeper.Problems(), w.sourceProblems.All(), w.poolProblems.All(), w.serviceProblems.All())
}

// Sources reports on each source, in order.
func (w *Watcher) Sources() []SourceStatus {
	return lists.Map(w.feeds, (*feed).status)
}

// nodes is the [merged.NodeLister] of the watcher's changes.
func (w *Watcher) nodes(source string) []catalog.Node {
	rank := slices.Index(w.sourceNames, source)
	if rank < 0 {
		return nil
	}
	f := w.feeds[rank]
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.nodes
}

// readOnce runs the source until its first complete read or failure.
func (f *feed) readOnce(ctx context.Context) error {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	f.source.Watch(reading, &onceSink{feed: f, stop: stop})

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ready {
		return nil
	}
	cause := cmp.Or(f.failure, ctx.Err(), errors.New("it stopped without a complete read"))
	return fmt.Errorf("source %s: %w", f.source.Name(), cause)
}

// onceSink is a sink that stops its source at the first complete read or failure.
type onceSink struct {
	*feed
	stop context.CancelFunc
}

func (s *onceSink) Update(update catalog.Update) {
	s.feed.Update(update)
	if update.Complete {
		s.stop()
	}
}

func (s *onceSink) Fail(err error) {
	s.feed.Fail(err)
	s.stop()
}
