package rig

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/muster/muster/e2e/bench/measure"
)

// Measured is the process, for reading its CPU time and memory.
func (p *Process) Measured() measure.Process { return measure.Process(p.command.Process.Pid) }

// Measured is Envoy itself, and not the muster run that started it. It needs Linux.
func (e *Envoy) Measured(tb testing.TB) (child measure.Process) {
	tb.Helper()
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", e.Process.Measured()))
	Check(tb, err)
	for _, children := range threads {
		if _, err := fmt.Sscan(ReadFile(tb, children), &child); err == nil {
			return child
		}
	}
	tb.Fatal("muster run has no child")
	return 0
}
