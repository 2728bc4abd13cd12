package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/muster/muster/e2e/bench/measure"
)

// results has each trial's runs, in the order of the repeats.
type results map[trial][]result

// figure is one number from a run.
type figure func(result) float64

// ratio divides run by run, since those of one repeat met the same machine.
func (all results) ratio(over, under trial, f figure) (ratios measure.Samples) {
	for i := range min(len(all[over]), len(all[under])) {
		ratios = append(ratios, f(all[over][i])/f(all[under][i]))
	}
	return ratios
}

func (s series) perMove(total float64) float64 { return total / float64(len(s.latencies)) }

func (s series) cpuPerMove() float64 { return s.perMove(measure.Milliseconds(s.cpu)) }

func mebibytes(bytes int64) float64 { return float64(bytes) / measure.MiB }

func (s settings) kibibytesPerProxy(t trial, bytes int64) float64 {
	return float64(bytes) / measure.KiB / float64(t.sidecars+s.gateways)
}

var labels = map[design]string{
	musterDesign: "Muster", floorDesign: "Floor", linearDesign: "LinearCache", carefulDesign: "Snapshots, careful", fullDesign: "Snapshots, full rebuild",
}

type column struct {
	title string
	of    func(trial, result) float64
}

func summary(s settings, machine string, all results) string {
	var text strings.Builder
	fmt.Fprintf(&text, "## Serving\n\n%d services of %d instances, %d upstreams for each sidecar, and %d gateways. Median (range) of %d runs.\n%s.\n\n",
		s.workload.Services, s.workload.Instances, s.workload.Upstreams, s.gateways, s.repeats, machine)
	section := func(title string, columns ...column) { text.WriteString(s.table(title, all, columns).String()) }
	section("A change to an ordinary service", seriesColumns(func(r result) series { return r.ordinary })...)
	section("A change to the shared service", seriesColumns(func(r result) series { return r.shared })...)
	section("Resident memory",
		column{"No proxies, MiB", func(_ trial, r result) float64 { return mebibytes(r.empty.Now) }},
		column{"Peak, MiB", func(_ trial, r result) float64 { return mebibytes(r.loaded.Peak) }},
		column{"After the changes, MiB", func(_ trial, r result) float64 { return mebibytes(r.loaded.Now) }},
		column{"After a forced GC, MiB", func(_ trial, r result) float64 { return mebibytes(r.settled.Now) }},
		column{"Of that, live heap, MiB", func(_ trial, r result) float64 { return mebibytes(int64(r.settled.Heap)) }},
		column{"Of that, stacks, MiB", func(_ trial, r result) float64 { return mebibytes(int64(r.settled.Stacks)) }},
		column{"Per proxy after the changes, KiB", func(t trial, r result) float64 { return s.kibibytesPerProxy(t, r.loaded.Now-r.empty.Now) }},
		column{"Per proxy after a forced GC, KiB", func(t trial, r result) float64 { return s.kibibytesPerProxy(t, r.settled.Now-r.empty.Now) }})
	restarted := func(f figure) func(trial, result) float64 {
		return func(t trial, r result) float64 {
			if !s.stepsOf(t).restart {
				return math.NaN()
			}
			return f(r)
		}
	}
	section("Connecting every proxy",
		column{"CPU, s", func(_ trial, r result) float64 { return r.connect.cpu.Seconds() }},
		column{"CPU after a restart, s", restarted(func(r result) float64 { return r.reconnect.cpu.Seconds() })},
		column{"Clusters, listeners and routes resent", restarted(func(r result) float64 { return float64(r.resent) })})
	text.WriteString(s.ratios(all).String())
	return text.String()
}

func seriesColumns(pick func(result) series) []column {
	of := func(f func(series) float64) func(trial, result) float64 {
		return func(_ trial, r result) float64 { return f(pick(r)) }
	}
	return []column{
		{"Changes", of(func(s series) float64 { return float64(len(s.latencies)) })},
		{"CPU, ms", of(series.cpuPerMove)},
		{"Allocated, KiB", of(func(s series) float64 { return s.perMove(float64(s.allocated) / measure.KiB) })},
		{"Resources sent", of(func(s series) float64 { return s.perMove(float64(s.resources)) })},
		{"Last ACK p50, ms", of(func(s series) float64 { return s.latencies.Median() })},
		{"Last ACK p99, ms", of(func(s series) float64 { return s.latencies.Percentile(99) })},
	}
}

func (s settings) table(title string, all results, columns []column) *measure.Table {
	head := []string{"Server", "Protocol", "Sidecars"}
	for _, c := range columns {
		head = append(head, c.title)
	}
	table := measure.NewTable(title, head...)
	for _, t := range s.trials() {
		row := []string{labels[t.design], t.variant(), fmt.Sprint(t.sidecars)}
		if t.tls {
			row[1] += ", TLS"
		}
		for _, c := range columns {
			row = append(row, measure.Of(all[t], func(r result) float64 { return c.of(t, r) }).String())
		}
		table.Add(row...)
	}
	return table
}

// ratios compares Muster with the baselines, in a column for each protocol.
func (s settings) ratios(all results) *measure.Table {
	var (
		ordinaryCPU figure = func(r result) float64 { return r.ordinary.cpuPerMove() }
		sharedCPU   figure = func(r result) float64 { return r.shared.cpuPerMove() }
		ordinaryP50 figure = func(r result) float64 { return r.ordinary.latencies.Median() }
		sharedP50   figure = func(r result) float64 { return r.shared.latencies.Median() }
		sharedP99   figure = func(r result) float64 { return r.shared.latencies.Percentile(99) }
	)
	head := []string{"Ratio"}
	for _, variant := range s.variants {
		head = append(head, trial{delta: variant == "delta"}.variant())
	}
	table := measure.NewTable("Ratios", head...)
	add := func(title string, over, under design, sidecars int, f figure) {
		row := []string{title}
		for _, variant := range s.variants {
			of := func(d design) trial { return trial{design: d, delta: variant == "delta", sidecars: sidecars} }
			row = append(row, all.ratio(of(over), of(under), f).String())
		}
		table.Add(row...)
	}
	add("Ordinary change, CPU: full rebuild over Muster", fullDesign, musterDesign, s.sidecars, ordinaryCPU)
	add("Ordinary change, CPU: careful snapshots over Muster", carefulDesign, musterDesign, s.sidecars, ordinaryCPU)
	add("Ordinary change, CPU: LinearCache over Muster", linearDesign, musterDesign, s.sidecars, ordinaryCPU)
	add("Shared change, CPU: Muster over the floor", musterDesign, floorDesign, s.sidecars, sharedCPU)
	add("Ordinary change, p50: full rebuild over Muster", fullDesign, musterDesign, s.sidecars, ordinaryP50)
	add("Shared change, p50: full rebuild over Muster", fullDesign, musterDesign, s.sidecars, sharedP50)
	if s.manySidecars > s.sidecars {
		title := fmt.Sprintf("Shared change, p99, %d sidecars: Muster over the floor", s.manySidecars)
		add(title, musterDesign, floorDesign, s.manySidecars, sharedP99)
	}
	return table
}
