package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/muster/muster/e2e/internal/load"
	"github.com/muster/muster/e2e/internal/rig"
)

var (
	chaosFull  = flag.Bool("chaos.full", false, "run the chaos test at its full size")
	chaosSeed  = flag.Uint64("chaos.seed", 1, "the seed of the chaos test; 0 draws one")
	chaosOnly  = flag.String("chaos.only", "", "run only the chaos scenarios whose names match this regular expression")
	chaosChurn = flag.Duration("chaos.churn", 0, "how long the chaos test's churn lasts; 0 leaves it out")
)

// chaosSize is all that the short form and the full one differ in.
type chaosSize struct {
	// rounds is how often each fault happens.
	rounds int
	// Each client sends a request every pace, or every fastPace on a path that is being changed, and
	// dwell of them in each state of a fault.
	pace, fastPace time.Duration
	dwell          int
	// These are numbers of route moves, of allocations in the deployment, and of kills during saves.
	moves, allocations, kills int
	// consulClients is the number of client agents, where a stage has any. Nomad has one for each allocation.
	consulClients int
}

func chaosScale() chaosSize {
	if *chaosFull {
		return chaosSize{rounds: 3, pace: 100 * time.Millisecond, fastPace: 10 * time.Millisecond, dwell: 20, moves: 200, allocations: 3, kills: 100, consulClients: 10}
	}
	return chaosSize{rounds: 1, pace: 250 * time.Millisecond, fastPace: 25 * time.Millisecond, dwell: 1, moves: 10, allocations: 2, kills: 3, consulClients: 3}
}

// chaosScenario is one fault.
type chaosScenario struct {
	name string
	// play causes the fault, proves that it was noticed, and mends it. It returns the tally of any
	// traffic that it has added.
	play func(*chaosStage) load.Tally
	// once is for a scenario that repeats its fault itself.
	once bool
	// control marks the one that must fail requests and cut connections. It comes last on its stage.
	control bool
}

// chaosLane is the scenarios that share a stage, one after another. There are several lanes, so that
// their waits overlap.
type chaosLane struct {
	name string
	// agents has the stage's services registered with client agents of Consul.
	agents, nomad bool
	scenarios     []chaosScenario
}

func chaosLanes() []chaosLane {
	lanes := []chaosLane{
		{name: "replicas", scenarios: []chaosScenario{
			{name: "one replica killed", play: (*chaosStage).killOneReplica},
			{name: "both replicas and Consul killed", play: (*chaosStage).killEverything},
			{name: "every replica moved", play: (*chaosStage).moveReplicas},
			{name: "patches that Envoy rejects", play: (*chaosStage).patchBadly},
			{name: "two services hang under a flood", play: (*chaosStage).hangServices},
			{name: "control: empty Consul, no brake", play: (*chaosStage).emptyConsulWithNoBrake, control: true},
		}},
		{name: "consul", scenarios: []chaosScenario{
			{name: "Consul back but empty", play: (*chaosStage).emptyConsul},
			{name: "Consul never answers", play: (*chaosStage).freezeConsul},
			{name: "token loses its rights", play: (*chaosStage).narrowToken},
			{name: fmt.Sprint(chaosScale().moves, " route moves"), play: (*chaosStage).moveRoute, once: true},
		}},
		{name: "agents", agents: true, nomad: true, scenarios: []chaosScenario{
			{name: "Consul's clients paused", play: (*chaosStage).pauseConsulClients},
			{name: "Consul's clients leave", play: (*chaosStage).restartConsulClients},
			{name: "Nomad's clients paused", play: (*chaosStage).pauseNomadClients},
		}},
		{name: "restarts", agents: true, scenarios: []chaosScenario{
			{name: "restart during a hold", play: (*chaosStage).restartDuringHold},
			{name: "restart during a hold, state gone", play: (*chaosStage).replaceDuringHold},
		}},
		{name: "nomad", nomad: true, scenarios: []chaosScenario{
			{name: "rolling Nomad deployment", play: (*chaosStage).rollDeployment},
		}},
	}
	if *chaosChurn > 0 {
		lanes = append(lanes, chaosLane{name: "churn", scenarios: []chaosScenario{{name: "churn", play: (*chaosStage).churn, once: true}}})
	}
	return lanes
}

// TestChaos is described in docs/internals/reliability.md.
func TestChaos(t *testing.T) {
	t.Parallel()
	only, err := regexp.Compile(*chaosOnly)
	rig.Check(t, err)
	report := &chaosReport{seed: cmp.Or(*chaosSeed, rand.Uint64N(1e9)+1)}
	fmt.Println("chaos: seed", report.seed)
	t.Cleanup(report.print)
	for _, lane := range chaosLanes() {
		lane.scenarios = slices.DeleteFunc(lane.scenarios, func(s chaosScenario) bool { return !only.MatchString(s.name) })
		if len(lane.scenarios) == 0 {
			continue
		}
		rows := report.addRows(lane.scenarios)
		t.Run(lane.name, func(t *testing.T) {
			t.Parallel()
			stage := newChaosStage(t, report, lane)
			for _, i := range lane.order(stage.random) {
				stage.run(lane.scenarios[i], rows[i])
			}
		})
	}
	if only.MatchString("saves") {
		t.Run("saves", func(t *testing.T) {
			t.Parallel()
			report.note(killDuringSaves(t, report.random("saves")))
		})
	}
}

// order lists the scenarios' indexes, each as often as it is played.
func (l chaosLane) order(random *rand.Rand) []int {
	var faults, controls []int
	for i, scenario := range l.scenarios {
		switch {
		case scenario.control:
			controls = append(controls, i)
		case scenario.once:
			faults = append(faults, i)
		default:
			faults = append(faults, slices.Repeat([]int{i}, chaosScale().rounds)...)
		}
	}
	random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return append(faults, controls...)
}

// startFlow starts traffic on paths that work, and returns once each held connection is open.
func (s *chaosStage) startFlow(paths ...load.Path) *load.Flow {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), *chaosChurn+15*time.Minute)
	s.t.Cleanup(cancel)
	flow := load.Start(ctx, paths...)
	rig.Await(s.t, "the first requests", flow.After(0))
	return flow
}

func (s *chaosStage) run(scenario chaosScenario, row *chaosRow) {
	began := time.Now()
	s.t.Log(began.Format(time.TimeOnly), scenario.name)
	s.flow = s.startFlow(s.paths(s.proxies()...)...)
	var tally load.Tally
	row.unfinished = true
	// A wait that fails ends the test, and what was counted until then is the best clue.
	defer func() {
		tally.Add(s.flow.Stop())
		row.Add(tally)
		row.rounds, row.took = row.rounds+1, row.took+time.Since(began)
		if harmless := tally.Failed+tally.Cut == 0; scenario.control && (tally.Failed == 0 || tally.Cut == 0) || !scenario.control && !harmless {
			s.t.Errorf("%s: %d of %d requests failed, and %d connections were cut\n%s", scenario.name, tally.Failed, tally.Requests, tally.Cut, strings.Join(tally.Failures, "\n"))
		}
	}()
	tally = scenario.play(s)
	s.awaitCalm()
	s.dwell()
	row.unfinished = false
}

func awaitPaths(t *testing.T, paths []load.Path) {
	t.Helper()
	for _, path := range paths {
		rig.Request{To: path.To, Host: path.Host}.AwaitStatus(t, http.StatusOK)
	}
}

type chaosRow struct {
	load.Tally
	name       string
	rounds     int
	took       time.Duration
	unfinished bool
}

type chaosReport struct {
	seed uint64
	rows []*chaosRow

	mu    sync.Mutex
	notes []string
}

// random gives each part a stream of its own, so that its choices do not depend on the others' speed.
func (r *chaosReport) random(part string) *rand.Rand {
	hash := fnv.New64()
	_, _ = hash.Write([]byte(part))
	return rand.New(rand.NewPCG(r.seed, hash.Sum64()))
}

func (r *chaosReport) addRows(scenarios []chaosScenario) (rows []*chaosRow) {
	for _, scenario := range scenarios {
		rows = append(rows, &chaosRow{name: scenario.name, unfinished: true})
	}
	r.rows = append(r.rows, rows...)
	return rows
}

func (r *chaosReport) note(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notes = append(r.notes, text)
}

// print writes Markdown, for docs/internals/reliability.md.
func (r *chaosReport) print() {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 1, ' ', 0)
	_, _ = fmt.Fprint(table, "\n| Scenario\t| Rounds\t| Seconds\t| Requests\t| Failed\t| Open connections\t| Cut\t|\n", strings.Repeat("| ---\t", 7), "|\n")
	for _, row := range r.rows {
		if row.unfinished {
			row.name += " (UNFINISHED)"
		}
		_, _ = fmt.Fprintf(table, "| %s\t| %d\t| %.0f\t| %d\t| %d\t| %d\t| %d\t|\n", row.name, row.rounds, row.took.Seconds(), row.Requests, row.Failed, row.Held, row.Cut)
	}
	_ = table.Flush()
	fmt.Println()
	for _, note := range append(r.notes, fmt.Sprintf("Seed: %d.", r.seed)) {
		fmt.Println("-", note)
	}
}
