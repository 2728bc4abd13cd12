// Package watch runs sources and publishes one merged catalog.
//
// Nothing is published until every source has been read completely, and a source that fails
// later keeps its last state. A lone change is published at once; changes that follow it closely
// are merged, and wait no longer than 20 ms.
package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dns"
	"github.com/muster/muster/internal/merged"
	"github.com/muster/muster/internal/problemlog"
)

const (
	burstWindow       = 20 * time.Millisecond
	defaultDNSRefresh = 30 * time.Second
)

// Change is one step of the merged catalog, to be passed to an xds.Server.
type Change = merged.Change

// Options configure a [Watcher]. Only Sources is required.
type Options struct {
	// Sources are in order of precedence: the first to have a service's name owns it,
	// unless a pool has that name.
	Sources []catalog.Source
	Rules   Rules
	// DNSRefresh is how often host names are looked up again. The default is 30 s.
	DNSRefresh time.Duration
	Logger     *zap.Logger
}

// Watcher merges its sources. It runs once, by Run or by Read.
type Watcher struct {
	options Options
	lookup  dns.LookupFunc
	feeds   []*feed
	rules   atomic.Pointer[rulebook]
	// wake holds a token while there is news that has not been published.
	wake            chan struct{}
	serviceProblems *problemlog.Log[catalog.ServiceName]
	poolProblems    *problemlog.Log[catalog.ServiceName]
	sourceProblems  *problemlog.Log[string]
}

// New checks the options and returns a watcher that has not started.
func New(options Options) (*Watcher, error) {
	if len(options.Sources) == 0 {
		return nil, errors.New("there is no source to watch")
	}
	logger := cmp.Or(options.Logger, zap.NewNop())
	w := &Watcher{
		options:         options,
		lookup:          net.DefaultResolver.LookupNetIP,
		wake:            make(chan struct{}, 1),
		serviceProblems: problemlog.New[catalog.ServiceName](logger),
		poolProblems:    problemlog.New[catalog.ServiceName](logger),
		sourceProblems:  problemlog.New[string](logger),
	}
	names := map[string]bool{}
	for _, source := range options.Sources {
		if names[source.Name()] {
			return nil, fmt.Errorf("two sources are named %q", source.Name())
		}
		names[source.Name()] = true
		w.feeds = append(w.feeds, newFeed(source, w.signal, w.sourceProblems))
	}
	if err := w.SetRules(options.Rules); err != nil {
		return nil, err
	}
	return w, nil
}

// SetRules replaces the rules, or returns an error and keeps the old ones. What they alter is
// published as one change. It may be called at any time, from any goroutine.
func (w *Watcher) SetRules(rules Rules) error {
	sources := make([]string, len(w.feeds))
	for i, f := range w.feeds {
		sources[i] = f.source.Name()
	}
	book, err := rules.compile(sources)
	if err != nil {
		return err
	}
	w.rules.Store(book)
	w.signal()
	return nil
}

// Run follows the sources until ctx ends, and calls publish with each change, one at a time.
func (w *Watcher) Run(ctx context.Context, publish func(Change)) {
	var sources sync.WaitGroup
	defer sources.Wait()
	for _, f := range w.feeds {
		sources.Go(func() { f.source.Watch(ctx, f) })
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

func (w *Watcher) merge(ctx context.Context, publish func(Change)) {
	store := newStore(w)
	defer store.names.Wait()
	for ctx.Err() == nil {
		select {
		case <-w.wake:
		case <-ctx.Done():
			return
		}
		windowEnd := time.Now().Add(burstWindow)
		change, ok := store.advance(ctx)
		if !ok {
			continue
		}
		publish(change)
		select {
		case <-time.After(time.Until(windowEnd)):
		case <-ctx.Done():
		}
	}
}

func (w *Watcher) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Problems lists what is wrong with the sources and their registrations now.
func (w *Watcher) Problems() []catalog.Problem {
	return append(append(w.sourceProblems.All(), w.poolProblems.All()...), w.serviceProblems.All()...)
}

// Sources reports on each source, in order.
func (w *Watcher) Sources() []SourceStatus {
	statuses := make([]SourceStatus, len(w.feeds))
	for i, f := range w.feeds {
		statuses[i] = f.status()
	}
	return statuses
}

// Nodes returns the nodes of the named source, with their meta. The caller must not change them.
func (w *Watcher) Nodes(source string) []catalog.Node {
	for _, f := range w.feeds {
		if f.source.Name() == source {
			return f.listNodes()
		}
	}
	return nil
}
