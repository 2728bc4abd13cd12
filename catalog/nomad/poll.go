package nomad

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/wakeup"
)

const (
	defaultChecksPerSecond = 100
	pollRound              = 250 * time.Millisecond
	pollTimeout            = 5 * time.Second
	// longestPollInterval bounds how far behind Nomad's own verdict Muster is, while the budget lasts.
	longestPollInterval = 5 * time.Second
	// startupPeriod is how long an allocation that has not passed yet is asked first, and often.
	startupPeriod   = 5 * time.Minute
	startupInterval = 2 * pollRound
	// unreachablePause keeps a client that does not answer from using up the connections.
	unreachablePause = 10 * time.Second
)

// pollAnswer is one allocation's check results, sorted.
type pollAnswer struct {
	results []wireCheckResult
	err     error
}

// passes reports whether there are results, and all are successes.
func (a pollAnswer) passes() bool {
	return len(a.results) > 0 && !slices.ContainsFunc(a.results, func(r wireCheckResult) bool { return r.Status != "success" })
}

// pollTarget is an allocation whose checks are followed.
type pollTarget struct {
	id, namespace, nodeID string
	interval              time.Duration
	due                   time.Time
	// startingUntil is zero once the allocation has passed its checks.
	startingUntil time.Time
	asking        bool
}

// poller asks clients for check results, which raise no event and cannot be watched.
type poller struct {
	client   *client
	round    time.Duration
	perRound int

	mu      sync.Mutex
	targets map[string]*pollTarget
	// pausedUntil is by node ID.
	pausedUntil map[string]time.Time
	answers     map[string]pollAnswer
}

func newPoller(c *client, perSecond uint16) *poller {
	budget := int(cmp.Or(perSecond, defaultChecksPerSecond))
	// A round has room for two, so that neither newcomers nor the others starve.
	perRound := max(2, budget/int(time.Second/pollRound))
	return &poller{
		round:       time.Duration(perRound) * time.Second / time.Duration(budget),
		client:      c,
		perRound:    perRound,
		targets:     map[string]*pollTarget{},
		pausedUntil: map[string]time.Time{},
		answers:     map[string]pollAnswer{},
	}
}

// track starts or stops following an allocation, which is nil if it is gone.
func (p *poller) track(id string, a *allocation) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if a == nil || !a.needsPolling() {
		delete(p.targets, id)
		return
	}
	if p.targets[id] == nil {
		p.targets[id] = &pollTarget{id: id, namespace: a.Namespace, nodeID: a.NodeID, startingUntil: time.Now().Add(startupPeriod)}
	}
	// Whatever changed in the allocation may have changed its results.
	p.targets[id].interval, p.targets[id].due = min(a.group.checkInterval(), longestPollInterval), time.Time{}
}

// take returns the answers since the last call, by allocation ID.
func (p *poller) take() map[string]pollAnswer {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := p.answers
	p.answers = map[string]pollAnswer{}
	return taken
}

// askAll asks every target once, with no budget: the first read needs the health of every instance.
func (p *poller) askAll(ctx context.Context) {
	p.mu.Lock()
	all := slices.Collect(maps.Values(p.targets))
	p.mu.Unlock()
	// Each failure is recorded for its own allocation, so none ends the rest.
	_, _ = remote.ReadAll(ctx, parallelPolls, all, func(ctx context.Context, target *pollTarget) (struct{}, error) {
		p.record(target, p.ask(ctx, target))
		return struct{}{}, nil
	})
}

// run asks within the budget until ctx ends, and signals wake after each answer.
func (p *poller) run(ctx context.Context, wake chan<- struct{}) {
	queue := make(chan *pollTarget, p.perRound)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer close(queue)
	for range parallelPolls {
		workers.Go(func() {
			for target := range queue {
				p.record(target, p.ask(ctx, target))
				wakeup.Signal(wake)
			}
		})
	}
	for rounds := time.Tick(p.round); ; {
		select {
		case now := <-rounds:
			for _, target := range p.choose(now, cap(queue)-len(queue)) {
				queue <- target
			}
		case <-ctx.Done():
			return
		}
	}
}

// choose picks the targets of one round. Starting allocations come first, but leave the others half of it if they need that.
func (p *poller) choose(now time.Time, room int) []*pollTarget {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.pausedUntil, func(_ string, until time.Time) bool { return now.After(until) })
	var starting, others []*pollTarget
	for _, target := range p.targets {
		switch {
		case target.asking || now.Before(target.due):
		case now.Before(target.startingUntil):
			starting = append(starting, target)
		default:
			others = append(others, target)
		}
	}
	longestWaiting := func(targets []*pollTarget, count int) []*pollTarget {
		slices.SortFunc(targets, func(a, b *pollTarget) int { return a.due.Compare(b.due) })
		return targets[:min(count, len(targets))]
	}
	chosen := longestWaiting(starting, room-min(len(others), room/2))
	chosen = append(chosen, longestWaiting(others, room-len(chosen))...)
	for _, target := range chosen {
		target.asking = true
	}
	return chosen
}

// ask reads an allocation's results, unless its node has just failed to answer.
func (p *poller) ask(ctx context.Context, target *pollTarget) pollAnswer {
	p.mu.Lock()
	paused := time.Now().Before(p.pausedUntil[target.nodeID])
	p.mu.Unlock()
	if paused {
		return pollAnswer{err: context.DeadlineExceeded}
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	checks := request{path: "/v1/client/allocation/" + url.PathEscape(target.id) + "/checks", namespace: target.namespace}
	byID, _, err := get[map[string]wireCheckResult](ctx, p.client, checks)
	if err != nil && ctx.Err() != nil {
		p.mu.Lock()
		p.pausedUntil[target.nodeID] = time.Now().Add(unreachablePause)
		p.mu.Unlock()
	}
	answer := pollAnswer{err: err}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		answer.results = append(answer.results, byID[id])
	}
	return answer
}

// record keeps an answer, and sets the time of the next question.
func (p *poller) record(target *pollTarget, answer pollAnswer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if answer.passes() {
		target.startingUntil = time.Time{}
	}
	now, pause := time.Now(), target.interval
	if answer.err == nil && now.Before(target.startingUntil) {
		pause = startupInterval
	}
	target.asking, target.due = false, now.Add(pause)
	// A failure must not take the place of results that have yet to be collected.
	if _, uncollected := p.answers[target.id]; p.targets[target.id] == target && (answer.err == nil || !uncollected) {
		p.answers[target.id] = answer
	}
}
