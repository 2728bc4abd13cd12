// Package measure is what the parts of the benchmark share: the cost of a process, statistics over
// repeats, and Markdown tables.
package measure

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Process is the ID of a running process. It can be measured only on Linux.
type Process int

// CPU is the user and system time of all its threads so far. Unlike /proc, which counts in steps
// of 10 ms, the process's CPU clock can tell what one small change costs.
func (p Process) CPU() (time.Duration, error) {
	// This is the ID that clock_getcpuclockid(3) gives.
	clock := int32(^p<<3 | 2)
	var used unix.Timespec
	if err := unix.ClockGettime(clock, &used); err != nil {
		return 0, fmt.Errorf("reading the CPU clock of process %d: %w", p, err)
	}
	return time.Duration(used.Nano()), nil
}

// Memory is a process's resident set, in bytes.
type Memory struct{ Now, Peak int64 }

// Memory reads the resident set.
func (p Process) Memory() (Memory, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p))
	if err != nil {
		return Memory{}, err
	}
	var m Memory
	for field, into := range map[string]*int64{"VmRSS:": &m.Now, "VmHWM:": &m.Peak} {
		_, rest, _ := strings.Cut(string(status), field)
		if _, err := fmt.Sscan(rest, into); err != nil {
			return Memory{}, fmt.Errorf("reading %s of process %d: %w", field, p, err)
		}
		*into *= KiB
	}
	return m, nil
}

// Machine describes the hardware and its load, to be printed with the results.
func Machine() string {
	model, load := "unknown CPU", "unknown"
	if info, err := os.ReadFile("/proc/cpuinfo"); err == nil {
		for line := range strings.Lines(string(info)) {
			if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
				model = strings.TrimSpace(value)
			}
		}
	}
	if averages, err := os.ReadFile("/proc/loadavg"); err == nil {
		load, _, _ = strings.Cut(string(averages), " ")
	}
	return fmt.Sprintf("%s, %d cores, %s/%s, %s, load average %s", model, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version(), load)
}
