package auth

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

const (
	lookupTimeout = 3 * time.Second
	// gracePeriod is how long after its last use a check can still admit a client during an outage.
	gracePeriod = time.Hour

	firstLookupsPerSecond = 200
	rechecksPerSecond     = 100
	maxConcurrentLookups  = 2
)

var errBusy = errors.New("too many are waiting to be checked")

// checkKey says what a catalog is asked about: a token, a token's right, or an allocation.
type checkKey struct {
	token      Digest
	resource   Resource
	allocation string
}

// lookupFunc asks a catalog. It returns a [Refusal] for a no, and any other error for an outage.
type lookupFunc func(context.Context) (answer string, err error)

// check is a question to which a catalog has said yes, or which is being asked for the first time.
type check struct {
	checkKey
	lookup lookupFunc

	// The rest is guarded by the mutex of the checkCache.

	// answer is a token's accessor, or empty.
	answer string
	// checked is when the catalog last said yes, or zero. used is when a principal last needed it.
	checked, used time.Time
	revoked       error
	// inFlight is closed when the lookup that is under way ends, and is nil if there is none. lastErr is from the latest.
	inFlight chan struct{}
	lastErr  error
	// dependents are the principals that end if it is revoked. The value is true for those that need it checked again, and
	// false for those whose later check implies it.
	dependents map[*Principal]bool
}

// lookupLimiter bounds the rate and the concurrency of lookups, and so the load on a catalog.
type lookupLimiter struct {
	rate  *rate.Limiter
	slots *semaphore.Weighted
}

func newLookupLimiter(perSecond int) lookupLimiter {
	return lookupLimiter{rate.NewLimiter(rate.Limit(perSecond), perSecond), semaphore.NewWeighted(maxConcurrentLookups)}
}

func (l lookupLimiter) lookup(ctx context.Context, lookup lookupFunc) (string, error) {
	queued, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if err := l.rate.Wait(queued); err != nil {
		return "", errBusy
	}
	if err := l.slots.Acquire(queued, 1); err != nil {
		return "", errBusy
	}
	defer l.slots.Release(1)
	ctx, cancel = context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return lookup(ctx)
}

// checkCache has what one catalog has confirmed. Streams share it, and only a yes takes up room.
type checkCache struct {
	interval time.Duration
	// first and recheck are apart, as anyone can fill the first, which must not delay a revocation.
	first, recheck lookupLimiter
	// changed is called when a check comes or goes.
	changed func()

	mu    sync.Mutex
	known map[checkKey]*check
	// failing says that the last recheck got no answer.
	failing bool
}

func newCheckCache(options Options) *checkCache {
	return &checkCache{
		interval: options.Interval, changed: options.Changed, known: map[checkKey]*check{},
		first: newLookupLimiter(firstLookupsPerSecond), recheck: newLookupLimiter(rechecksPerSecond),
	}
}

// require makes a principal depend on a check, and asks the catalog unless it has said yes recently. During an outage,
// an earlier yes still counts.
func (cc *checkCache) require(ctx context.Context, p *Principal, key checkKey, lookup lookupFunc) (answer string, err error) {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	c := cc.known[key]
	if c == nil {
		c = &check{checkKey: key, dependents: map[*Principal]bool{}}
		cc.known[key] = c
	}
	// One that was restored has only the token's digest until now.
	if c.lookup == nil {
		c.lookup = lookup
	}
	c.used = time.Now()
	if len(c.dependents) == 0 && time.Since(c.checked) >= cc.interval {
		// Others may come to wait for the same answer.
		done := cc.start(context.WithoutCancel(ctx), c)
		cc.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
		cc.mu.Lock()
		err = cmp.Or(ctx.Err(), c.lastErr)
	}
	switch remembered := !c.checked.IsZero() && cc.failing; {
	case c.revoked != nil:
		return "", c.revoked
	case err != nil && !remembered:
		return "", unverifiable(err)
	case p.closed:
		return "", context.Canceled
	}
	// Only a principal's first check, that its token exists, outlives a change of its proxy.
	if len(p.checks) > 1 {
		delete(p.checks[1].dependents, p)
		p.checks = p.checks[:1]
	}
	for _, implied := range p.checks {
		implied.dependents[p] = false
	}
	c.dependents[p], p.checks = true, append(p.checks, c)
	return c.answer, nil
}

// isFailing reports whether the last recheck got no answer.
func (cc *checkCache) isFailing() bool {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	return cc.failing
}

// release ends all of a principal's dependencies.
func (cc *checkCache) release(p *Principal) {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	for _, c := range p.checks {
		delete(c.dependents, p)
		c.used = time.Now()
	}
	p.checks, p.closed = nil, true
}

// start begins a lookup, unless one is under way. It is called with the lock held.
func (cc *checkCache) start(ctx context.Context, c *check) (done <-chan struct{}) {
	if c.inFlight != nil {
		return c.inFlight
	}
	c.inFlight = make(chan struct{})
	isNew, limiter := c.checked.IsZero(), cc.recheck
	if isNew {
		limiter = cc.first
	}
	go func() {
		answer, err := limiter.lookup(ctx, c.lookup)
		cc.mu.Lock()
		defer cc.mu.Unlock()
		close(c.inFlight)
		c.inFlight, c.lastErr = nil, err
		_, refused := errors.AsType[*Refusal](err)
		if !isNew && !errors.Is(err, errBusy) {
			cc.failing = err != nil && !refused
		}
		switch {
		case err == nil:
			c.answer, c.checked = answer, time.Now()
			if isNew {
				cc.changed()
			}
		case refused:
			cc.revokeLocked(c, err)
		case isNew:
			cc.revokeLocked(c, unverifiable(err))
		}
	}()
	return c.inFlight
}

// revoke forgets a check, and ends the principals that depend on it.
func (cc *checkCache) revoke(key checkKey, cause error) {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	if c := cc.known[key]; c != nil {
		cc.revokeLocked(c, cause)
	}
}

func (cc *checkCache) revokeLocked(c *check, cause error) {
	c.revoked = cause
	if cc.known[c.checkKey] == c {
		delete(cc.known, c.checkKey)
	}
	if !c.checked.IsZero() {
		cc.changed()
	}
	for p := range c.dependents {
		p.cancel(cause)
	}
}

// run repeats the checks that principals depend on. A round that takes longer than the interval delays the next.
func (cc *checkCache) run(ctx context.Context) {
	rounds := time.NewTicker(cc.interval)
	defer rounds.Stop()
	for {
		select {
		case <-rounds.C:
		case <-ctx.Done():
			return
		}
		var round errgroup.Group
		round.SetLimit(maxConcurrentLookups)
		for _, c := range cc.due() {
			round.Go(func() error {
				cc.mu.Lock()
				done := cc.start(ctx, c)
				cc.mu.Unlock()
				<-done
				return nil
			})
		}
		_ = round.Wait() // The outcomes are in the checks.
	}
}

// due returns the checks to repeat, the oldest first. It also forgets those that have not been used for long.
func (cc *checkCache) due() (due []*check) {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	for key, c := range cc.known {
		if slices.Contains(slices.Collect(maps.Values(c.dependents)), true) {
			due = append(due, c)
		} else if len(c.dependents) == 0 && time.Since(c.used) > gracePeriod {
			delete(cc.known, key)
		}
	}
	slices.SortFunc(due, func(a, b *check) int { return a.checked.Compare(b.checked) })
	return due
}
