package remote

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster/muster/internal/wakeup"
)

const (
	// ConfirmInterval is how often a source that is well says so.
	ConfirmInterval = 10 * time.Second
	// ProbeTimeout outlasts the 7 s for which Consul holds a request during an election.
	ProbeTimeout = 8 * time.Second
	// patience is how long a server that answers probes may fail reads. It is long because Consul goes
	// on counting the blocking queries that each move cancels.
	patience = 30 * time.Second
)

// Prober asks the server in use a cheap question, and moves to another if it has to. Other requests
// cannot tell whether a server is well: many block for minutes, or fail for reasons of their own.
type Prober struct {
	servers *Servers
	// probe succeeds only if the catalog has a leader.
	probe func(context.Context) error
	// early brings the next probe forward.
	early chan struct{}

	mu sync.Mutex
	// confirmDue says that the source should tell its sink that all is well.
	confirmDue bool
	// failure is why no server answers probes, and failingSince is when the source's own reads began to fail.
	failure      error
	failingSince time.Time
}

// NewProber returns one that has yet to run.
func NewProber(servers *Servers, probe func(context.Context) error) *Prober {
	return &Prober{servers: servers, probe: probe, early: make(chan struct{}, 1)}
}

// Attempt makes a first read, from a server that answers if there is a choice.
func (p *Prober) Attempt(ctx context.Context, read func(context.Context) error) error {
	if len(p.servers.all) > 1 {
		if err := p.search(ctx); err != nil {
			return err
		}
		p.record(nil, false)
	}
	err := read(ctx)
	p.Note(err)
	return err
}

// ReadUntilGood is [Retry] for a first read, each time by [Prober.Attempt].
func (p *Prober) ReadUntilGood(ctx context.Context, read func(context.Context) error, fail func(error)) bool {
	return Retry(ctx, func(ctx context.Context) error { return p.Attempt(ctx, read) }, fail)
}

// Run probes until ctx ends, and signals news after each probe.
func (p *Prober) Run(ctx context.Context, news chan<- struct{}) {
	pace, retry := rate.NewLimiter(rate.Every(time.Second), 4), NewBackOff()
	for pause := ConfirmInterval; ; {
		due := wakeup.Await(ctx, p.early, pause)
		if pace.Wait(ctx) != nil {
			return
		}
		err := p.search(ctx)
		if ctx.Err() != nil {
			return
		}
		p.record(err, due)
		wakeup.Signal(news)
		if err == nil {
			pause = ConfirmInterval
			retry.Reset()
		} else {
			pause = retry.NextBackOff()
		}
	}
}

// record takes the outcome of a search. A confirmation is due after a full interval, and after a recovery.
func (p *Prober) record(failure error, due bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.confirmDue = failure == nil && (due || p.confirmDue || p.failure != nil)
	p.failure = failure
}

// Note takes the state of the source's own reads. A change of it brings the next probe forward.
func (p *Prober) Note(failure error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if (failure == nil) == p.failingSince.IsZero() {
		return
	}
	p.failingSince = time.Time{}
	if failure != nil {
		p.failingSince = time.Now()
	}
	wakeup.Signal(p.early)
}

// Take says whether it is time to confirm that all is well, or else why no server answers.
func (p *Prober) Take() (confirm bool, failure error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	confirm, p.confirmDue = p.confirmDue, false
	return confirm, p.failure
}

// Failure returns why no server answers, if none does.
func (p *Prober) Failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

// search puts the first server that answers into use. It starts with the present one, unless reads
// from that have been failing for too long.
func (p *Prober) search(ctx context.Context) error {
	rotation := p.servers.Rotation()
	before := rotation.current
	whyLeave := fmt.Errorf("reads from %s keep failing", p.servers)
	overdue := p.takeOverdue()
	if overdue {
		rotation.Advance()
	}
	err := rotation.Try(ctx, func(ctx context.Context) error {
		hung, err := p.ask(ctx)
		if rotation.current != before || ctx.Err() != nil {
			return err
		}
		whyLeave = err
		if hung {
			// Whoever is cut off learns why without waiting for the other servers.
			p.record(err, false)
			p.servers.moveTo(before, err)
		}
		return err
	})
	if err == nil && rotation.current != before {
		p.servers.moveTo(rotation.current, whyLeave)
	}
	return err
}

// ask sends one probe, within [ProbeTimeout].
func (p *Prober) ask(ctx context.Context) (hung bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, ProbeTimeout)
	defer cancel()
	err = p.probe(ctx)
	if err != nil && ctx.Err() != nil {
		return true, fmt.Errorf("cannot read %s: no answer in %s", p.servers.Label(ctx), ProbeTimeout)
	}
	return false, err
}

// takeOverdue reports whether reads have been failing for longer than patience, and then starts that wait anew.
func (p *Prober) takeOverdue() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failingSince.IsZero() || time.Since(p.failingSince) < patience {
		return false
	}
	p.failingSince = time.Now()
	return true
}
