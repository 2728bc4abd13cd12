package growth

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"testing"
	"time"

	"github.com/muster/muster/e2e/bench/measure"
	"github.com/muster/muster/e2e/internal/rig"
)

const (
	factor       = 10
	routeChanges = 5
	// changePause keeps a change from being merged with the one before.
	changePause = 25 * time.Millisecond
)

var (
	services = flag.Int("services", 1000, "services in the smallest catalog")
	repeats  = flag.Int("repeats", 3, "runs of each size")
	changes  = flag.Int("changes", 100, "endpoint changes in each run")
	profiles = flag.String("profiles", "", "a folder for CPU profiles of the server, which then costs more")
)

func TestMain(m *testing.M) {
	if encoded := os.Getenv(planVariable); encoded != "" {
		log.Fatal(serve(context.Background(), encoded))
	}
	// The rig builds Muster and installs the other programs, which a plain go test has no use for.
	if flag.Parse(); flag.Lookup("test.bench").Value.String() != "" {
		os.Exit(rig.Main(m))
	}
}

type shape struct {
	name string
	size
}

// shapes begin with the one that the others are compared with.
func shapes() []shape {
	return []shape{
		{"Base", size{*services, 10, 1}},
		{"10x services", size{factor * *services, 10, 1}},
		{"10x instances", size{*services, factor * 10, 1}},
		{"10x routes", size{*services, 10, factor}},
	}
}

// run has times in milliseconds, and memory in MiB.
type run struct{ startUp, memory, endpointCPU, routeCPU float64 }

func startUp(r run) float64     { return r.startUp }
func memory(r run) float64      { return r.memory }
func endpointCPU(r run) float64 { return r.endpointCPU }
func routeCPU(r run) float64    { return r.routeCPU }

func BenchmarkGrowth(b *testing.B) {
	machine, runs := measure.Machine(), map[shape][]run{}
	for range *repeats {
		for _, s := range shapes() {
			b.Run(s.name, func(b *testing.B) { runs[s] = append(runs[s], measureOnce(b, s.size)) })
		}
	}
	table := measure.NewTable("One gateway that has everything: median (range)",
		"Catalog", "Services", "Instances", "Routes", "Start-up, ms", "Settled memory, MiB", "Endpoint change, CPU ms", "Route change, CPU ms")
	ratios := measure.NewTable("Times the base", "Catalog", "Start-up", "Memory", "Endpoint change")
	base := shapes()[0]
	for _, s := range shapes() {
		of := func(pick func(run) float64) measure.Samples { return measure.Of(runs[s], pick) }
		growthOf := func(pick func(run) float64) measure.Samples {
			return measure.Samples{of(pick).Median() / measure.Of(runs[base], pick).Median()}
		}
		table.Add(s.name, fmt.Sprint(s.Services), fmt.Sprint(s.Services*s.Instances), fmt.Sprint(s.Services*s.Routes),
			of(startUp).String(), of(memory).String(), of(endpointCPU).String(), of(routeCPU).String())
		if s != base {
			ratios.Add(s.name, growthOf(startUp).String(), growthOf(memory).String(), growthOf(endpointCPU).String())
		}
	}
	fmt.Printf("\n## Growth\n\n%s.\n\n%s%s", machine, table, ratios)
}

// measureOnce counts start-up from the start of the process until the gateway has everything.
func measureOnce(tb testing.TB, s size) (r run) {
	tb.Helper()
	start := time.Now()
	server := startServer(tb, source{s, rig.FreePort(tb)})
	gateway := connectGateway(tb, server.XDSAddr, s.Services)
	r.startUp = measure.Milliseconds(time.Since(start))
	server.endPhase(tb, "start")
	r.memory = float64(server.settledMemory(tb)) / measure.MiB
	server.endPhase(tb, "settle")
	cpuForEach := func(what string, count int, order os.Signal, sent string) float64 {
		defer server.endPhase(tb, what)
		before, err := server.Measured().CPU()
		rig.Check(tb, err)
		for range count {
			server.Signal(tb, order)
			gateway.accept(tb, sent, 1)
			time.Sleep(changePause)
		}
		after, err := server.Measured().CPU()
		rig.Check(tb, err)
		return measure.Milliseconds(after-before) / float64(count)
	}
	r.endpointCPU = cpuForEach("endpoint", *changes, changeEndpoint, endpointsType)
	r.routeCPU = cpuForEach("route", routeChanges, changeRoute, routesType)
	return r
}
