// Package dns01 meets DNS-01 challenges: it puts a TXT record into a zone by one of a few providers, waits until the zone's
// name servers have it, and removes it again. The providers take the variables of lego, which Traefik uses.
package dns01

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/wakeup"
)

// callTimeout bounds one call of a provider.
const callTimeout = 2 * time.Minute

// Challenge is one name to prove.
type Challenge struct {
	// Domain has no wildcard.
	Domain                  string
	Token, KeyAuthorization string
	// Value is the text of the TXT record.
	Value string
	// Validate has the CA look for the record, and returns once it has.
	Validate func()
	// Fail is called in its place if the record cannot be added.
	Fail func(error)
}

// txtRecord is where a challenge's record goes. Its names end in a dot.
type txtRecord struct {
	Challenge
	name, zone string
}

// Solver meets the challenges of one order.
type Solver struct {
	provider provider
	env      *environment
	options  config.DNSChallenge
	lookup   lookup
	logger   *zap.Logger
	// patience is how long the name servers may take to have a record, and pause the time between two records of one name.
	patience, pause time.Duration
}

// New returns a solver. It reads the provider's variables and files, and contacts nobody.
func New(options config.DNSChallenge, logger *zap.Logger) (*Solver, error) {
	i := slices.IndexFunc(kinds, func(k kind) bool { return slices.Contains(k.names, options.Provider) })
	if i < 0 {
		return nil, fmt.Errorf("DNS provider %.40q is not built in: want one of %q, where exec runs a program of yours", options.Provider, Providers())
	}
	env := &environment{prefixes: kinds[i].prefixes}
	s := &Solver{provider: kinds[i].open(env, options), env: env, options: options, lookup: newLookup(options.Resolvers), logger: logger}
	s.patience, s.pause = env.seconds("PROPAGATION_TIMEOUT", kinds[i].patience), env.seconds("SEQUENCE_INTERVAL", time.Minute)
	if env.err != nil {
		return nil, fmt.Errorf("DNS provider %s: %w", options.Provider, env.err)
	}
	return s, nil
}

// onlyRecord is held while a provider with room for one record has it.
var onlyRecord = semaphore.NewWeighted(1)

// Solve adds the challenges' records, has each validated, and removes them. It fails only if ctx ends.
func (s *Solver) Solve(ctx context.Context, challenges []Challenge) error {
	if s.provider.room == oneInAll {
		if err := onlyRecord.Acquire(ctx, 1); err != nil {
			return err
		}
		defer onlyRecord.Release(1)
	}
	for {
		var now, later []Challenge
		for _, c := range challenges {
			clashes := func(other Challenge) bool {
				return s.provider.room == oneInAll || s.provider.room == onePerName && other.Domain == c.Domain
			}
			if slices.ContainsFunc(now, clashes) {
				later = append(later, c)
			} else {
				now = append(now, c)
			}
		}
		if err := s.solveTogether(ctx, now); err != nil || len(later) == 0 {
			return err
		}
		// The CA may have the last value in its cache.
		if !wakeup.Sleep(ctx, s.pause) {
			return ctx.Err()
		}
		challenges = later
	}
}

func (s *Solver) solveTogether(ctx context.Context, challenges []Challenge) error {
	var tried, added []txtRecord
	// A record is removed even if adding it failed, since one that a killed replica left may be the cause.
	defer func() {
		for _, record := range tried {
			if err := s.call(context.WithoutCancel(ctx), s.provider.remove, record); err != nil {
				s.logger.Warn("a challenge's TXT record was not removed", zap.String("name", record.name), zap.Error(err))
			}
		}
	}()
	for _, c := range challenges {
		record, err := s.locate(ctx, c)
		if err == nil {
			tried = append(tried, record)
			err = s.call(ctx, s.provider.add, record)
		}
		if err != nil {
			c.Fail(fmt.Errorf("adding its TXT record: %w", err))
		} else {
			added = append(added, record)
		}
	}
	if len(added) == 0 {
		return ctx.Err()
	}
	wakeup.Sleep(ctx, s.options.Delay)
	var validating sync.WaitGroup
	for _, record := range added {
		validating.Go(func() {
			s.awaitPropagation(ctx, record)
			record.Validate()
		})
	}
	validating.Wait()
	return ctx.Err()
}

// locate finds the name and the zone of a challenge's record.
func (s *Solver) locate(ctx context.Context, c Challenge) (record txtRecord, err error) {
	record = txtRecord{Challenge: c, name: "_acme-challenge." + c.Domain + "."}
	if s.env.followsAliases() {
		record.name = s.lookup.canonicalName(ctx, record.name)
	}
	if s.provider.findZone != nil {
		record.zone, err = s.provider.findZone(ctx, s.lookup, record.name)
	}
	return record, err
}

// awaitPropagation waits until the zone's name servers have a record. After its patience the CA is asked all the same, since it
// may see servers that this machine cannot.
func (s *Solver) awaitPropagation(ctx context.Context, record txtRecord) {
	if s.options.SkipCheck {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	err := s.lookup.checkPropagation(ctx, record)
	for err != nil && wakeup.Sleep(ctx, 2*time.Second) {
		err = s.lookup.checkPropagation(ctx, record)
	}
	if err != nil {
		s.logger.Warn("a challenge's TXT record was not seen in time", zap.String("name", record.name), zap.Error(err))
	}
}

// call runs one function of the provider, and keeps its credentials out of the error. Some of the providers' libraries ignore
// their context, or panic on an answer that they do not expect.
func (s *Solver) call(ctx context.Context, change func(context.Context, txtRecord) error, record txtRecord) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- fmt.Errorf("the provider's client failed: %v", cause)
			}
		}()
		done <- change(ctx, record)
	}()
	select {
	case err := <-done:
		return s.env.redact(err)
	case <-ctx.Done():
		return ctx.Err()
	}
}
