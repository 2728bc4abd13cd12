package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/muster/muster/e2e/bench/measure"
)

const (
	trialTimeout = 10 * time.Minute
	// A pause of this length also keeps Muster's watcher from merging one move with the next.
	quietAfterMove = 25 * time.Millisecond
	// A server that sends nothing on a reconnect gives no other sign of being done.
	quietAfterConnect = 250 * time.Millisecond
)

// trial is one server under one load.
type trial struct {
	design   design
	delta    bool
	tls      bool
	sidecars int
}

func (t trial) variant() string {
	if t.delta {
		return "Delta"
	}
	return "SotW"
}

func (t trial) String() string {
	name := fmt.Sprintf("%s-%s-%d", t.design, t.variant(), t.sidecars)
	if t.tls {
		name += "-tls"
	}
	return name
}

// steps are what is done in a trial after the proxies have connected.
type steps struct {
	ordinaryMoves, sharedMoves int
	restart                    bool
}

// result is that of one run of a trial.
type result struct {
	connect, reconnect cost
	ordinary, shared   series
	// empty is before the first proxy, loaded after the last move, and settled after a forced collection.
	empty, settled footprint
	loaded         measure.Memory
	// resent counts clusters, listeners and route tables.
	resent int64
}

type cost struct {
	cpu       time.Duration
	allocated uint64
	// resources is how many were sent.
	resources int64
}

// series is the cost of several moves, and for each the milliseconds to the last ACK.
type series struct {
	cost
	latencies measure.Samples
}

// run is a trial in progress.
type run struct {
	setup setup
	child *child
	load  *load
	// profiles is the start of each profile's path, or empty.
	profiles string
	fail     func(error)
	hangUp   func()
}

func (b *bench) run(ctx context.Context, t trial, s steps) (res result, err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &run{
		setup: setup{Design: t.design, Delta: t.delta, Workload: b.workload, LibraryFile: b.libraryFile},
		load:  newLoad(b.workload, b.library, b.pool, t.sidecars, b.gateways),
		fail:  fail, hangUp: func() {},
	}
	if b.profiles != "" {
		r.profiles = filepath.Join(b.profiles, t.String())
	}
	if t.tls {
		if r.setup.Certificate, err = newCertificate(); err != nil {
			return res, err
		}
	}
	if r.child, err = startChild(ctx, r.setup); err != nil {
		return res, err
	}
	defer r.stop()
	if res, err = r.perform(ctx, s); err != nil {
		// The cause is the first failure, of which err may be only a consequence.
		fail(err)
	}
	return res, context.Cause(ctx)
}

func (r *run) perform(ctx context.Context, s steps) (res result, err error) {
	if res.empty, err = r.child.settledMemory(); err != nil {
		return res, err
	}
	if res.connect, err = r.connect(ctx, "connect"); err != nil {
		return res, err
	}
	ordinary := r.setup.Workload.Services - 1
	if res.ordinary, err = r.moves(ctx, "ordinary", s.ordinaryMoves, func(i int) int { return 1 + i%ordinary }); err != nil {
		return res, err
	}
	if res.shared, err = r.moves(ctx, "shared", s.sharedMoves, func(int) int { return sharedService }); err != nil {
		return res, err
	}
	if res.loaded, err = r.child.Memory(); err != nil {
		return res, err
	}
	if res.settled, err = r.child.settledMemory(); err != nil {
		return res, err
	}
	if err := errors.Join(r.profile(order{HeapProfile: r.profiles + "-heap.pprof"}), r.load.verify()); err != nil || !s.restart {
		return res, err
	}

	r.stop()
	restarted, err := startChild(ctx, r.setup)
	if err != nil {
		return res, err
	}
	r.child = restarted
	before := r.load.configReceived()
	if res.reconnect, err = r.connect(ctx, "reconnect"); err != nil {
		return res, err
	}
	res.resent = r.load.configReceived() - before
	return res, r.load.verify()
}

func (r *run) stop() {
	r.hangUp()
	r.child.stop()
}

func (r *run) connect(ctx context.Context, phase string) (cost, error) {
	return r.costOf(phase, func() (err error) {
		if r.hangUp, err = r.load.connect(ctx, r.child.address, r.setup, r.fail); err != nil {
			return err
		}
		return r.awaitQuiet(quietAfterConnect)
	})
}

// moves makes one at a time, and lets the server finish each.
func (r *run) moves(ctx context.Context, phase string, count int, service func(i int) int) (s series, err error) {
	s.cost, err = r.costOf(phase, func() error {
		for i := range count {
			m := move{service(i), uint16(instancePort + 1 + len(r.setup.Past))}
			r.setup.Past = append(r.setup.Past, m)
			done, err := r.load.expect(m)
			if err != nil {
				return err
			}
			start := time.Now()
			if _, err := r.child.tell(order{Move: &m}); err != nil {
				return err
			}
			select {
			case end := <-done:
				s.latencies = append(s.latencies, measure.Milliseconds(end.Sub(start)))
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			if err := r.awaitQuiet(quietAfterMove); err != nil {
				return err
			}
		}
		return nil
	})
	return s, err
}

func (r *run) costOf(phase string, work func() error) (cost, error) {
	if err := r.profile(order{StartCPUProfile: r.profiles + "-" + phase + "-cpu.pprof"}); err != nil {
		return cost{}, err
	}
	before, err := r.spent()
	if err != nil {
		return cost{}, err
	}
	if err := work(); err != nil {
		return cost{}, err
	}
	after, err := r.spent()
	return cost{after.cpu - before.cpu, after.allocated - before.allocated, after.resources - before.resources}, errors.Join(err, r.profile(order{StopCPUProfile: true}))
}

func (r *run) spent() (c cost, err error) {
	used, err := r.child.tell(order{})
	if err != nil {
		return c, err
	}
	c.allocated, c.resources = used.Allocated, r.load.allReceived()
	c.cpu, err = r.child.CPU()
	return c, err
}

func (r *run) profile(o order) (err error) {
	if r.profiles != "" {
		_, err = r.child.tell(o)
	}
	return err
}

// awaitQuiet returns after a period in which nothing arrived and the server was all but idle. It fails
// if the server ends, as it does with the trial's time.
func (r *run) awaitQuiet(period time.Duration) error {
	for {
		received := r.load.allReceived()
		before, err := r.child.CPU()
		if err != nil {
			return err
		}
		time.Sleep(period)
		after, err := r.child.CPU()
		if err != nil || after-before < period/10 && r.load.allReceived() == received {
			return err
		}
	}
}
