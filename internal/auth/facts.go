package auth

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
)

const (
	askTimeout = 3 * time.Second
	// memory is how long after its last use a fact can still admit a client during an outage.
	memory = time.Hour

	firstAsksPerSecond = 200
	rechecksPerSecond  = 100
	laneWidth          = 2
)

var errBusy = errors.New("too many are waiting to be checked")

// question is about a token, a token's right, or an allocation.
type question struct {
	token      Digest
	resource   Resource
	allocation string
}

// askFunc gives a [Refusal] for a no. Any other error is an outage.
type askFunc func(context.Context) (answer string, err error)

// fact is a question to which a catalog has said yes, or which is being put for the first time.
type fact struct {
	question
	ask askFunc

	// These are guarded by the mutex of the facts.
	answer        string
	checked, used time.Time
	refuted       error
	asking        *attempt
	// holders is true for those that need it checked again, and false for those whose later fact implies it.
	holders map[*Principal]bool
}

type attempt struct {
	done chan struct{}
	err  error
}

// lane bounds the load on a catalog.
type lane struct {
	rate  *rate.Limiter
	slots chan struct{}
}

func newLane(perSecond int) lane {
	return lane{rate.NewLimiter(rate.Limit(perSecond), perSecond), make(chan struct{}, laneWidth)}
}

func (l lane) ask(ctx context.Context, ask askFunc) (string, error) {
	queued, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if l.rate.Wait(queued) != nil {
		return "", errBusy
	}
	select {
	case l.slots <- struct{}{}:
		defer func() { <-l.slots }()
	case <-queued.Done():
		return "", errBusy
	}
	ctx, cancel = context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return ask(ctx)
}

// facts are what one catalog has vouched for. Streams share them, and only a yes takes up room.
type facts struct {
	interval time.Duration
	// Anyone can fill the first lane, which must not put off a revocation.
	first, again lane
	// changed is called when a fact comes or goes.
	changed func()

	mu    sync.Mutex
	known map[question]*fact
	// failing says that the last question in the second lane got no answer.
	failing bool
}

func newFacts(options Options) *facts {
	return &facts{interval: options.Interval, changed: options.Changed, first: newLane(firstAsksPerSecond), again: newLane(rechecksPerSecond), known: map[question]*fact{}}
}

// hold makes a pass depend on a fact, and asks the catalog unless it has said so recently.
func (fs *facts) hold(ctx context.Context, p *Principal, q question, ask askFunc) (answer string, err error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := fs.known[q]
	if f == nil {
		f = &fact{question: q, holders: map[*Principal]bool{}}
		fs.known[q] = f
	}
	// One that was recalled has only the token's digest until now.
	if f.ask == nil {
		f.ask = ask
	}
	if f.used = time.Now(); len(f.holders) == 0 && time.Since(f.checked) >= fs.interval {
		// Others may come to wait for the same answer.
		a := fs.start(context.WithoutCancel(ctx), f)
		fs.mu.Unlock()
		select {
		case <-a.done:
			err = a.err
		case <-ctx.Done():
			err = ctx.Err()
		}
		fs.mu.Lock()
	}
	switch remembered := !f.checked.IsZero() && fs.failing; {
	case f.refuted != nil:
		return "", f.refuted
	case err != nil && !remembered:
		return "", unverifiable(err)
	case p.closed:
		return "", context.Canceled
	}
	// Only a pass's first fact, that its token exists, outlives a change of its proxy.
	if len(p.facts) > 1 {
		delete(p.facts[1].holders, p)
		p.facts = p.facts[:1]
	}
	for _, implied := range p.facts {
		implied.holders[p] = false
	}
	f.holders[p], p.facts = true, append(p.facts, f)
	return f.answer, nil
}

func (fs *facts) release(p *Principal) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range p.facts {
		delete(f.holders, p)
		f.used = time.Now()
	}
	p.facts, p.closed = nil, true
}

// start puts a question, unless that is under way. It is called with the lock held.
func (fs *facts) start(ctx context.Context, f *fact) *attempt {
	if f.asking != nil {
		return f.asking
	}
	a, isNew, l := &attempt{done: make(chan struct{})}, f.checked.IsZero(), fs.again
	if f.asking = a; isNew {
		l = fs.first
	}
	go func() {
		defer close(a.done)
		answer, err := l.ask(ctx, f.ask)
		fs.mu.Lock()
		defer fs.mu.Unlock()
		f.asking, a.err = nil, err
		_, refused := errors.AsType[*Refusal](err)
		if !isNew && !errors.Is(err, errBusy) {
			fs.failing = err != nil && !refused
		}
		switch {
		case err == nil:
			if f.answer, f.checked = answer, time.Now(); isNew {
				fs.changed()
			}
		case refused || isNew:
			if !refused {
				err = unverifiable(err)
			}
			fs.refuteLocked(f, err)
		}
	}()
	return a
}

func (fs *facts) refute(q question, cause error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.known[q]; f != nil {
		fs.refuteLocked(f, cause)
	}
}

func (fs *facts) refuteLocked(f *fact, cause error) {
	if f.refuted = cause; fs.known[f.question] == f {
		delete(fs.known, f.question)
	}
	if !f.checked.IsZero() {
		fs.changed()
	}
	for p := range f.holders {
		p.end(cause)
	}
}

// run checks again what streams depend on. A round that takes longer than the interval delays the next.
func (fs *facts) run(ctx context.Context) {
	rounds := time.NewTicker(fs.interval)
	defer rounds.Stop()
	for {
		select {
		case <-rounds.C:
		case <-ctx.Done():
			return
		}
		var round errgroup.Group
		round.SetLimit(laneWidth)
		for _, f := range fs.due() {
			round.Go(func() error {
				fs.mu.Lock()
				a := fs.start(ctx, f)
				fs.mu.Unlock()
				<-a.done
				return nil
			})
		}
		_ = round.Wait() // The outcomes are in the facts.
	}
}

// due also forgets what has not been used for long.
func (fs *facts) due() (due []*fact) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for q, f := range fs.known {
		if slices.Contains(slices.Collect(maps.Values(f.holders)), true) {
			due = append(due, f)
		} else if len(f.holders) == 0 && time.Since(f.used) > memory {
			delete(fs.known, q)
		}
	}
	slices.SortFunc(due, func(a, b *fact) int { return a.checked.Compare(b.checked) })
	return due
}
