package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"sync"
	"time"

	"github.com/muster/muster/e2e/bench/measure"
	"github.com/muster/muster/internal/model/traffic"
)

// reportLevels are the runs of the trial of reports. The first is what the others are compared with.
var reportLevels = []traffic.Level{traffic.None, traffic.Full, traffic.Basic}

// reportResult is what a server costs whose sidecars all report at one level.
type reportResult struct {
	// core is the share of one core that it used.
	core    float64
	loaded  measure.Memory
	settled footprint
}

// runReports measures each level in turn, and returns the table.
func (b *bench) runReports(ctx context.Context) (string, error) {
	results := map[traffic.Level][]reportResult{}
	for range b.repeats {
		for _, level := range reportLevels {
			result, err := b.runReporting(ctx, level)
			if err != nil {
				return "", fmt.Errorf("reports at the level %s: %w", level, err)
			}
			results[level] = append(results[level], result)
			log.Printf("%s: %.1f%% of a core, and %.0f MiB", level, 100*result.core, mebibytes(result.settled.Now))
		}
	}
	table := measure.NewTable(fmt.Sprintf("Reports of %d sidecars", b.sidecars), "Level", "CPU, % of a core", "Before a forced GC, MiB",
		"After it, MiB", "Of that, live heap, MiB", "Of that, stacks, MiB", "More than with none, %")
	for _, level := range reportLevels {
		figure := func(pick func(reportResult) float64) string { return measure.Of(results[level], pick).String() }
		var growth measure.Samples
		for i, r := range results[level] {
			growth = append(growth, 100*(float64(r.settled.Now)/float64(results[traffic.None][i].settled.Now)-1))
		}
		table.Add(string(level), figure(func(r reportResult) float64 { return 100 * r.core }),
			figure(func(r reportResult) float64 { return mebibytes(r.loaded.Now) }),
			figure(func(r reportResult) float64 { return mebibytes(r.settled.Now) }),
			figure(func(r reportResult) float64 { return mebibytes(int64(r.settled.Heap)) }),
			figure(func(r reportResult) float64 { return mebibytes(int64(r.settled.Stacks)) }), growth.String())
	}
	return table.String(), nil
}

func (b *bench) runReporting(ctx context.Context, level traffic.Level) (res reportResult, err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &run{
		setup: setup{Design: musterDesign, Delta: true, Workload: b.workload},
		load:  newLoad(b.workload, b.library, b.pool, b.sidecars, b.gateways), fail: fail, hangUp: func() {},
	}
	if b.profiles != "" {
		r.profiles = filepath.Join(b.profiles, "reports-"+string(level))
	}
	if b.tls {
		if r.setup.Certificate, err = newCertificate(); err != nil {
			return res, err
		}
	}
	var reporters []*reporter
	for i, p := range r.load.proxies {
		addExtensions(p.node)
		if i >= b.gateways && level != traffic.None {
			p.reporter = newReporter(b.workload, p, level)
			reporters = append(reporters, p.reporter)
		}
	}
	if r.child, err = startChild(ctx, r.setup); err != nil {
		return res, err
	}
	defer r.stop()
	if res, err = r.performReporting(ctx, reporters, b.reportSteps, b.reportTime); err != nil {
		fail(err)
	}
	return res, context.Cause(ctx)
}

// performReporting fills the server's history, and then measures it for some time. It fails unless the server has counted
// every request of that time.
func (r *run) performReporting(ctx context.Context, reporters []*reporter, steps int, length time.Duration) (res reportResult, err error) {
	if _, err := r.connect(ctx, "connect"); err != nil {
		return res, err
	}
	if err := r.fillHistory(ctx, reporters, steps); err != nil {
		return res, err
	}
	start := time.Now()
	var sent uint64
	spent, err := r.costOf("steady", func() (err error) {
		sent, err = reportFor(ctx, reporters, length)
		return errors.Join(err, r.awaitQuiet(quietAfterConnect))
	})
	if err != nil {
		return res, err
	}
	res.core = spent.cpu.Seconds() / length.Seconds()
	if res.loaded, err = r.child.Memory(); err != nil {
		return res, err
	}
	if res.settled, err = r.child.settledMemory(); err != nil {
		return res, err
	}
	profileErr := r.profile(order{HeapProfile: r.profiles + "-heap.pprof"})
	counted, err := r.awaitCounted(start, sent)
	if err == nil && counted != sent {
		err = fmt.Errorf("the server has counted %d requests, and %d were reported", counted, sent)
	}
	return res, errors.Join(err, profileErr)
}

// fillHistory has every sidecar report a whole step at a time, with the server's clock set forward after each. It leaves
// a gap after the last, so that a later window has none of them.
func (r *run) fillHistory(ctx context.Context, reporters []*reporter, steps int) error {
	// A server takes one report a second of each.
	for ticks := time.Tick(time.Second); steps > 0 && len(reporters) > 0; steps-- {
		start := time.Now()
		var sent uint64
		for _, each := range reporters {
			requests, err := each.send(ctx, period{span: traffic.Step, isPast: true})
			if err != nil {
				return err
			}
			sent += requests
		}
		if _, err := r.awaitCounted(start, sent); err != nil {
			return err
		}
		if _, err := r.child.tell(order{Skip: traffic.Step}); err != nil {
			return err
		}
		<-ticks
	}
	_, err := r.child.tell(order{Skip: 5 * time.Second})
	return err
}

// awaitCounted waits a while for the server to count so many requests since some time, and returns how many it has.
func (r *run) awaitCounted(since time.Time, want uint64) (uint64, error) {
	for end := time.Now().Add(30 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		counted, err := r.child.tell(order{CountRequests: time.Since(since) + time.Second})
		if err != nil || counted.Requests >= want || time.Now().After(end) {
			return counted.Requests, err
		}
	}
}

// reportFor has every sidecar report for some time. It returns how many requests they have told of.
func reportFor(ctx context.Context, reporters []*reporter, length time.Duration) (total uint64, err error) {
	end := time.Now().Add(length)
	var running sync.WaitGroup
	var mu sync.Mutex
	for _, each := range reporters {
		running.Go(func() {
			sent, sendErr := each.sendUntil(ctx, end)
			mu.Lock()
			defer mu.Unlock()
			total, err = total+sent, errors.Join(err, sendErr)
		})
	}
	running.Wait()
	time.Sleep(time.Until(end))
	return total, err
}
