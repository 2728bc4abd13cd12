package endtoend

import (
	"testing"
	"time"

	"github.com/muster/muster/e2e/bench/measure"
	"github.com/muster/muster/e2e/internal/rig"
)

type programs []struct {
	name string
	measure.Process
}

// cpuTimes are by the name of the program.
type cpuTimes map[string]time.Duration

func (p programs) cpu(tb testing.TB) cpuTimes {
	tb.Helper()
	times := cpuTimes{}
	for _, program := range p {
		var err error
		times[program.name], err = program.CPU()
		rig.Check(tb, err)
	}
	return times
}

func (c cpuTimes) since(before cpuTimes) cpuTimes {
	used := cpuTimes{}
	for name := range c {
		used[name] = c[name] - before[name]
	}
	return used
}

// awaitQuiet lets the work that a change leaves behind count towards it, and not delay the next.
func (p programs) awaitQuiet(tb testing.TB) {
	tb.Helper()
	const step, quietSteps, mostSteps, busy = 100 * time.Millisecond, 4, 1200, 10 * time.Millisecond
	for steps, quiet := 0, 0; quiet < quietSteps; steps++ {
		if steps == mostSteps {
			tb.Fatalf("the programs are still busy after %s, so the next sample would not be of one change", mostSteps*step)
		}
		before := p.cpu(tb)
		time.Sleep(step)
		quiet++
		for _, used := range p.cpu(tb).since(before) {
			if used > busy {
				quiet = 0
			}
		}
	}
}
