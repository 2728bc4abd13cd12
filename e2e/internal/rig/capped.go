package rig

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
)

// Cap is the most that a process may use. It is enforced only on Linux.
type Cap struct {
	MiB int64
	// CPU is processor time, which a busy machine does not stretch.
	CPU time.Duration
}

// hangAfter ends a capped command that waits for something, and so uses no processor time.
const hangAfter = 10 * time.Minute

// Limit kills the process, and fails the test, as soon as it passes the cap. What it used is logged
// when the test ends.
func (p *Process) Limit(tb testing.TB, most Cap) {
	tb.Helper()
	ctx, stop := context.WithCancel(context.Background())
	var used Cap
	var watching sync.WaitGroup
	watching.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); ; {
			if memory, err := p.Measured().Memory(); err == nil {
				used.MiB = max(used.MiB, memory.Peak>>20)
			}
			if cpu, err := p.Measured().CPU(); err == nil {
				used.CPU = cpu
			}
			if used.MiB > most.MiB || used.CPU > most.CPU {
				tb.Errorf("%s was killed at %s, past its cap of %s", p.name(), used, most)
				p.Kill()
				return
			}
			select {
			case <-p.exited:
				return
			case <-ctx.Done():
				return
			case <-tick:
			}
		}
	})
	tb.Cleanup(func() {
		stop()
		watching.Wait()
		tb.Logf("%s used %s", p.name(), used)
	})
}

func (p *Process) name() string {
	return strings.Join(p.command.Args[1:min(2, len(p.command.Args))], "")
}

func (c Cap) String() string {
	return fmt.Sprintf("%d MiB and %s of CPU", c.MiB, c.CPU.Round(10*time.Millisecond))
}

// RunWithin waits for the command under a cap, and returns its output on both streams and its exit code.
func (c Command) RunWithin(tb testing.TB, most Cap) (output string, code int) {
	tb.Helper()
	p := c.Start(tb)
	p.Limit(tb, most)
	select {
	case <-p.exited:
	case <-time.After(hangAfter):
		tb.Fatalf("%s does not end", c)
	}
	return p.Output(), p.command.ProcessState.ExitCode()
}
