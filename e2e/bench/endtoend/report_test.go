package endtoend

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/e2e/bench/measure"
)

type result struct {
	contender
	changes, tapped []change
	idle, churn     load
}

// report has the results of muster and of fastestTraefik first.
type report struct {
	catalog string
	results []result
}

// clock is a way to read one sample.
type clock struct {
	name string
	read func(change) time.Duration
}

var (
	fromCall         = clock{"From the call", func(c change) time.Duration { return c.served.Sub(c.called) }}
	fromRegistration = clock{"From Nomad's registration", func(c change) time.Duration { return c.served.Sub(c.registered) }}
	toRegistration   = clock{"Scheduler: call to registration", func(c change) time.Duration { return c.registered.Sub(c.called) }}
	toRunning        = clock{"Scheduler: call to `running`", func(c change) time.Duration { return c.running.Sub(c.called) }}
)

func (c clock) of(changes []change, k kind) measure.Samples {
	ofKind := slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return c.kind != k })
	return measure.Of(ofKind, func(sample change) float64 { return measure.Milliseconds(c.read(sample)) })
}

func (r report) String() string {
	compared, shown := []clock{fromCall}, []clock{fromCall}
	if r.catalog == "Nomad" {
		compared, shown = []clock{fromCall, fromRegistration}, []clock{fromCall, fromRegistration, toRegistration, toRunning}
	}
	parts := []clock{
		fromCall,
		{r.catalog + ", until it tells", func(c change) time.Duration { return c.parts.catalog }},
		{"Reading " + r.catalog, func(c change) time.Duration { return c.parts.reads }},
		{"Muster", func(c change) time.Duration { return c.parts.muster }},
		{"Envoy", func(c change) time.Duration { return c.parts.envoy }},
	}
	var cpu []clock
	for _, name := range r.programs() {
		cpu = append(cpu, clock{name, func(c change) time.Duration { return c.cpu[name] }})
	}
	return fmt.Sprintf("%s%s%s%s%s",
		byChange("Time to the first 200, in ms: median (range)", r.results, shown),
		byChange("Where Muster's time goes, behind the taps, in ms", []result{{contender: muster, changes: r.results[0].tapped}}, parts),
		byChange("CPU for one change, in ms", r.results[:2], cpu),
		r.loads(), r.speedups(compared),
	)
}

func (r report) programs() []string { return []string{r.catalog, "Muster", "Envoy", "Traefik"} }

func byChange(title string, results []result, clocks []clock) *measure.Table {
	columns := []string{"Change", "Gateway"}
	for _, c := range clocks {
		columns = append(columns, c.name)
	}
	table := measure.NewTable(title, columns...)
	for _, k := range kinds {
		for _, got := range results {
			row := []string{string(k), got.name}
			for _, c := range clocks {
				samples := c.of(got.changes, k)
				if !slices.ContainsFunc(samples, func(ms float64) bool { return ms != 0 }) {
					samples = nil
				}
				row = append(row, samples.String())
			}
			table.Add(row...)
		}
	}
	return table
}

func (r report) loads() *measure.Table {
	title := fmt.Sprintf("Requests to %s, and CPU in ms, for each second; churn is a change every %v", r.catalog, churnInterval)
	table := measure.NewTable(title, append([]string{"State", "Gateway", "Requests"}, r.programs()...)...)
	add := func(state, gateway string, l load) {
		row := []string{state, gateway, measure.Number(float64(l.requests) / l.lasted.Seconds())}
		for _, name := range r.programs() {
			var rate measure.Samples
			if used, ran := l.cpu[name]; ran {
				rate = append(rate, measure.Milliseconds(used)/l.lasted.Seconds())
			}
			row = append(row, rate.String())
		}
		table.Add(row...)
	}
	for _, got := range r.results {
		add("Idle", got.name, got.idle)
	}
	for _, got := range r.results {
		add("Churn", got.name, got.churn)
	}
	return table
}

// speedups divides the median time of Traefik at its fastest by Muster's.
func (r report) speedups(clocks []clock) *measure.Table {
	table := measure.NewTable("Times lower than Traefik at its fastest", "Change", "Clock", "Ratio")
	for _, c := range clocks {
		for _, k := range kinds {
			ratio := c.of(r.results[1].changes, k).Median() / c.of(r.results[0].changes, k).Median()
			table.Add(string(k), c.name, measure.Samples{ratio}.String())
		}
	}
	return table
}
