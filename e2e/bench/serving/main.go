// Command serving measures what it costs to serve many proxies: Muster, three uses of
// go-control-plane's caches, and bare gRPC. docs/internals/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/e2e/bench/measure"
	"github.com/muster/muster/internal/model/traffic"
)

// settings are the flags.
type settings struct {
	workload                         workload
	sidecars, manySidecars, gateways int
	repeats, moves                   int
	designs, variants                []string
	tls                              bool
	profiles                         string
	// reportTime, if it is set, has the trial of reports run in place of the others.
	reportTime  time.Duration
	reportSteps int
}

// bench is the settings, and what all trials share.
type bench struct {
	settings
	pool        *pool
	library     *library
	libraryFile string
}

func main() {
	log.SetFlags(0)
	var err error
	if os.Getenv(serverVariable) != "" {
		err = runServer(context.Background())
	} else {
		// The load shares its cores with the server, so it should pause as seldom as it can.
		debug.SetGCPercent(300)
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		err = runBench(ctx, os.Args[1:], os.Stdout)
		stop()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func parseFlags(arguments []string) (s settings, err error) {
	flags := flag.NewFlagSet("serving", flag.ExitOnError)
	flags.IntVar(&s.workload.Services, "services", 1000, "services in the catalog")
	flags.IntVar(&s.workload.Instances, "instances", 10, "instances of each service")
	flags.IntVar(&s.workload.Upstreams, "upstreams", 20, "upstreams of each sidecar, one of them shared by all")
	flags.IntVar(&s.sidecars, "sidecars", 2000, "sidecars")
	flags.IntVar(&s.manySidecars, "many-sidecars", 10_000, "sidecars of the large trials, or 0 for none")
	flags.IntVar(&s.gateways, "gateways", 20, "gateways, each with every service")
	flags.IntVar(&s.repeats, "repeats", 3, "runs of each trial")
	flags.IntVar(&s.moves, "changes", 60, "changes to ordinary services in a run; there are fewer to the shared one, and for slow servers")
	flags.BoolVar(&s.tls, "tls", true, "also run Muster and the floor with TLS")
	flags.StringVar(&s.profiles, "profiles", "", "a `folder` for CPU and heap profiles of the servers; taking them adds to the figures")
	flags.DurationVar(&s.reportTime, "reports", 0, "measure only what reports of traffic cost Muster, for this `time` at each level")
	flags.IntVar(&s.reportSteps, "report-steps", int(traffic.Retention/traffic.Step), "steps of history that are filled before that")
	servers := flags.String("servers", "muster,floor,linear,careful,full", "the servers to run")
	variants := flags.String("variants", "sotw,delta", "the variants of the protocol to run")
	if err := flags.Parse(arguments); err != nil {
		return s, err
	}
	s.designs, s.variants = strings.Split(*servers, ","), strings.Split(*variants, ",")
	switch {
	case slices.ContainsFunc(s.designs, func(name string) bool { return !slices.Contains(designs, design(name)) }):
		return s, fmt.Errorf("-servers is %q: want some of %v", *servers, designs)
	case slices.ContainsFunc(s.variants, func(name string) bool { return name != "sotw" && name != "delta" }):
		return s, fmt.Errorf("-variants is %q: want sotw, delta or both", *variants)
	case min(s.sidecars, s.gateways, s.repeats, s.moves) < 1 || s.moves > 10_000:
		return s, errors.New("-sidecars, -gateways, -repeats and -changes must be at least 1, and -changes at most 10000")
	}
	return s, s.workload.check(max(s.sidecars, s.manySidecars))
}

func runBench(ctx context.Context, arguments []string, out io.Writer) error {
	s, err := parseFlags(arguments)
	if err != nil {
		return err
	}
	machine := measure.Machine()
	folder, err := os.MkdirTemp("", "muster-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder) //nolint:errcheck // It is a temporary folder.
	b := &bench{settings: s, pool: newPool(), libraryFile: filepath.Join(folder, "library")}
	if b.library, err = render(ctx, s.workload, b.pool); err != nil {
		return err
	}
	if err := errors.Join(b.library.save(b.libraryFile), os.MkdirAll(filepath.Clean(s.profiles), 0o750)); err != nil {
		return err
	}
	if s.reportTime > 0 {
		table, err := b.runReports(ctx)
		_, writeErr := io.WriteString(out, table+machine+".\n")
		return errors.Join(err, writeErr)
	}
	all, err := b.runAll(ctx)
	// The runs before a failure or an interrupt still count.
	_, writeErr := io.WriteString(out, summary(s, machine, all))
	return errors.Join(err, writeErr)
}

// runAll lets the servers take turns, so that a slow spell of the machine does not fall on one alone.
func (b *bench) runAll(ctx context.Context) (results, error) {
	all := results{}
	for repeat := range b.repeats {
		for _, t := range b.trials() {
			runtime.GC()
			start := time.Now()
			r, err := b.run(ctx, t, b.stepsOf(t))
			if err != nil {
				return all, fmt.Errorf("run %d of %s: %w", repeat+1, t, err)
			}
			all[t] = append(all[t], r)
			log.Printf("run %d of %d: %s took %.1f s", repeat+1, b.repeats, t, time.Since(start).Seconds())
		}
	}
	return all, nil
}

func (s settings) trials() (trials []trial) {
	add := func(sidecars int, tls bool, of ...design) {
		for _, variant := range s.variants {
			for _, d := range of {
				if slices.Contains(s.designs, string(d)) {
					trials = append(trials, trial{design: d, delta: variant == "delta", tls: tls, sidecars: sidecars})
				}
			}
		}
	}
	add(s.sidecars, false, designs...)
	if s.tls {
		add(s.sidecars, true, musterDesign, floorDesign)
	}
	if s.manySidecars > s.sidecars {
		add(s.manySidecars, false, musterDesign, floorDesign)
	}
	return trials
}

// stepsOf makes fewer moves where each takes long.
func (s settings) stepsOf(t trial) steps {
	share := func(ordinary, shared int) steps {
		return steps{ordinaryMoves: max(s.moves/ordinary, 1), sharedMoves: max(s.moves/shared, 1)}
	}
	switch {
	case t.tls:
		return share(6, 20)
	case t.sidecars > s.sidecars:
		return share(2, 2)
	case t.design == fullDesign:
		return share(20, 30)
	case t.design == carefulDesign:
		return share(5, 20)
	case t.design == linearDesign:
		return share(2, 12)
	}
	full := share(1, 1)
	full.restart = t.design == musterDesign
	return full
}
