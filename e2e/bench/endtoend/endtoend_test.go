package endtoend

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/muster/muster/e2e/bench/measure"
	"github.com/muster/muster/e2e/internal/rig"
)

// pollInterval is Traefik's default.
const pollInterval = 15 * time.Second

var (
	services = flag.Int("services", 1000, "routed services in the catalog")
	samples  = flag.Int("samples", 11, "changes of each kind")
	window   = flag.Duration("window", pollInterval, "how long requests are counted, while idle and again under churn")
	protocol = flag.String("protocol", string(rig.Delta), "Envoy's variant of xDS: delta or sotw")
	profile  = flag.String("profile", "", "a file for a CPU profile of Muster's first window of changes, which then cost more")
)

func TestMain(m *testing.M) {
	// The rig builds Muster and installs the other programs, which a plain go test has no use for.
	if flag.Parse(); flag.Lookup("test.bench").Value.String() != "" {
		os.Exit(rig.Main(m))
	}
}

func BenchmarkConsul(b *testing.B) { compare(b, startConsul) }

func BenchmarkNomad(b *testing.B) { compare(b, startNomad) }

// compare runs one contender at a time. Each is timed with nothing between it and the catalog, and
// then started again behind taps, for what only those can see.
func compare(b *testing.B, start func(tb testing.TB, port int) catalog) {
	machine := measure.Machine()
	s := &stage{first: rig.StartBackend(b, "first"), second: rig.StartBackend(b, "second"), next: service(*services)}
	s.catalog = start(b, s.first.Port)
	r := report{catalog: s.name()}
	for _, c := range []contender{muster, fastestTraefik, defaultTraefik} {
		got := result{contender: c}
		s.run(b, c.name+"/direct", func(b *testing.B) {
			if c.polls {
				got.changes = s.timePolling(b, c)
			} else {
				got.changes = s.start(b, c, nil).timeChanges(b)
			}
		})
		s.run(b, c.name+"/tapped", func(b *testing.B) {
			t := s.start(b, c, &taps{})
			got.idle = t.watchLoad(b, func(int) {})
			if c.name == muster.name {
				got.tapped = t.timeChanges(b)
			}
			got.churn = t.churn(b)
		})
		r.results = append(r.results, got)
	}
	fmt.Printf("\n## End to end on %s\n\n%d services; %s.\n\n%s", s.name(), *services, machine, r)
}
