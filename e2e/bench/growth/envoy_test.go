package growth

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/muster/muster/e2e/bench/measure"
	"github.com/muster/muster/e2e/internal/rig"
)

// loading has times in seconds, and memory in MiB.
type loading struct{ time, cpu, memory float64 }

func BenchmarkEnvoyLoads(b *testing.B) {
	table := measure.NewTable("Real Envoy, from its start until the first and the last route answer: median (range)",
		"Catalog", "Clusters", "Routes", "Time, s", "CPU, s", "Memory, MiB")
	for _, s := range shapes() {
		var runs []loading
		for range *repeats {
			b.Run(s.name, func(b *testing.B) { runs = append(runs, loadEnvoy(b, s.size)) })
		}
		table.Add(s.name, fmt.Sprint(s.Services), fmt.Sprint(s.Services*s.Routes),
			measure.Of(runs, func(l loading) float64 { return l.time }).String(),
			measure.Of(runs, func(l loading) float64 { return l.cpu }).String(),
			measure.Of(runs, func(l loading) float64 { return l.memory }).String())
	}
	fmt.Printf("\n%s", table)
}

func loadEnvoy(tb testing.TB, s size) loading {
	tb.Helper()
	port := rig.FreePort(tb)
	for i := range s.Instances {
		rig.StartBackendAt(tb, "app", instanceIP(i), port)
	}
	server := startServer(tb, source{s, port})
	// This keeps the server's own start-up out of Envoy's time.
	connectGateway(tb, server.XDSAddr, s.Services)
	start := time.Now()
	envoy := (&rig.Server{XDSAddr: server.XDSAddr}).RunEnvoy(tb, rig.Delta, "--gateway", fleet)
	for _, name := range []string{host(0, 0), host(s.Services-1, s.Routes-1)} {
		rig.Request{To: server.GatewayAddr, Host: name}.AwaitStatus(tb, http.StatusOK)
	}
	took := time.Since(start)
	cpu, err := envoy.Measured(tb).CPU()
	rig.Check(tb, err)
	memory, err := envoy.Measured(tb).Memory()
	rig.Check(tb, err)
	return loading{took.Seconds(), cpu.Seconds(), float64(memory.Now) / measure.MiB}
}
