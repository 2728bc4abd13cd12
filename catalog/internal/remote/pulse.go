package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// ConfirmInterval is how often a source that is well says so.
	ConfirmInterval = 10 * time.Second
	// ProbeTimeout outlasts the 7 s for which Consul holds a request during an election.
	ProbeTimeout = 8 * time.Second
	// patience is for a server that answers probes and fails reads. It is long because Consul goes
	// on counting the blocking queries that each move cancels.
	patience = 30 * time.Second
)

// Pulse asks the server in use a cheap question, and moves to another if it has to. Other requests
// cannot tell that: many block for minutes, or fail for reasons of their own.
type Pulse struct {
	servers *Servers
	// probe succeeds only if the catalog has a leader.
	probe func(context.Context) error
	early chan struct{}

	mu           sync.Mutex
	beat         bool
	failure      error
	failingSince time.Time
}

// NewPulse returns one that has yet to run.
func NewPulse(servers *Servers, probe func(context.Context) error) *Pulse {
	return &Pulse{servers: servers, probe: probe, early: make(chan struct{}, 1)}
}

// Attempt makes a first read, from a server that answers if there is a choice.
func (p *Pulse) Attempt(ctx context.Context, read func(context.Context) error) error {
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

// Run probes until ctx ends, and signals news after each probe.
func (p *Pulse) Run(ctx context.Context, news chan<- struct{}) {
	pace, retry := rate.NewLimiter(rate.Every(time.Second), 4), NewBackOff()
	for pause := ConfirmInterval; ; {
		due := false
		select {
		case <-time.After(pause):
			due = true
		case <-p.early:
		case <-ctx.Done():
		}
		if pace.Wait(ctx) != nil {
			return
		}
		err := p.search(ctx)
		if ctx.Err() != nil {
			return
		}
		p.record(err, due)
		Signal(news)
		if pause = retry.NextBackOff(); err == nil {
			pause = ConfirmInterval
			retry.Reset()
		}
	}
}

func (p *Pulse) record(failure error, due bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beat, p.failure = failure == nil && (due || p.beat || p.failure != nil), failure
}

// Note takes the state of the source's own reads. A change of it brings the next probe forward.
func (p *Pulse) Note(failure error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if (failure == nil) == p.failingSince.IsZero() {
		return
	}
	if p.failingSince = (time.Time{}); failure != nil {
		p.failingSince = time.Now()
	}
	Signal(p.early)
}

// Take says whether it is time to confirm that all is well, or else why no server answers.
func (p *Pulse) Take() (beat bool, failure error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	beat, p.beat = p.beat, false
	return beat, p.failure
}

// Failure is why no server answers, if none does.
func (p *Pulse) Failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

// search settles on the first server that answers. If none does, it lists their errors in the order
// of the configuration, so that one outage reads as one problem.
func (p *Pulse) search(ctx context.Context) error {
	all := p.servers.all
	current, _ := p.servers.inUse()
	first := current
	if p.outOfPatience() {
		first++
	}
	causes := make([]error, len(all))
	for step := range all {
		i := (first + step) % len(all)
		hung, err := p.ask(ctx, all[i])
		switch causes[i] = err; {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil && i != current:
			p.servers.moveTo(i, cmp.Or(causes[current], fmt.Errorf("reads from %s keep failing", all[current].label)))
			return nil
		case err == nil:
			return nil
		case hung && i == current:
			// Whoever is cut off learns why without waiting for the other servers.
			p.record(err, false)
			p.servers.moveTo(current, err)
		}
	}
	if len(causes) == 1 {
		return causes[0]
	}
	return errors.New(strings.ReplaceAll(errors.Join(causes...).Error(), "\n", "; "))
}

func (p *Pulse) ask(ctx context.Context, whom *server) (hung bool, err error) {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, pinKey{}, whom), ProbeTimeout)
	defer cancel()
	if err = p.probe(ctx); err != nil && ctx.Err() != nil {
		return true, fmt.Errorf("cannot read %s: no answer in %s", whom.label, ProbeTimeout)
	}
	return false, err
}

// outOfPatience starts the wait anew when it reports true.
func (p *Pulse) outOfPatience() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failingSince.IsZero() || time.Since(p.failingSince) < patience {
		return false
	}
	p.failingSince = time.Now()
	return true
}
