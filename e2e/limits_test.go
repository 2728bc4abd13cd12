package e2e

import (
	"flag"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

var allLimits = flag.Bool("limits.full", false, "run the trials of limits and growth that take minutes or gigabytes")

// heavy marks a test that only make limits runs. These take turns, so that their memory does not add up.
func heavy(t *testing.T) {
	t.Helper()
	if !*allLimits {
		t.Skip("make limits runs this")
	}
}

const (
	kib = 1 << 10
	mib = 1 << 20
)

// modest is the cap of the quick trials. It has room for the race detector.
var modest = rig.Cap{MiB: 768, CPU: time.Minute}

// limitTrial is one limit of docs/reference/limits.md, as a command meets it.
type limitTrial struct {
	limit int
	// refusal is part of what Muster says past the limit.
	refusal string
	// cap is set for a trial that only make limits runs.
	cap rig.Cap
	// command has an input of exactly that size.
	command func(t *testing.T, size int) rig.Command
}

// tryLimits expects each command to succeed at its limit, and to name the limit at one more.
func tryLimits(t *testing.T, trials map[string]limitTrial) {
	t.Helper()
	for name, trial := range trials {
		t.Run(name, func(t *testing.T) {
			most := modest
			if trial.cap != (rig.Cap{}) {
				heavy(t)
				most = trial.cap
			}
			if output, code := trial.command(t, trial.limit).RunWithin(t, most); code != 0 {
				t.Errorf("at the limit, the exit code is %d:\n%.600s", code, output)
			}
			if output, code := trial.command(t, trial.limit+1).RunWithin(t, most); code == 0 || !strings.Contains(output, trial.refusal) {
				t.Errorf("past the limit, the exit code is %d, and it does not say %q:\n%.600s", code, trial.refusal, output)
			}
		})
	}
}

// besideOthers runs the quick trials in parallel with other tests, unless heavy ones are among them.
func besideOthers(t *testing.T) {
	t.Helper()
	if !*allLimits {
		t.Parallel()
	}
}

// numbered repeats a text, with each # replaced by the number of the repeat.
func numbered(count int, text string) string {
	var all strings.Builder
	for i := range count {
		all.WriteString(strings.ReplaceAll(text, "#", strconv.Itoa(i)))
	}
	return all.String()
}

// filled has as many numbered items between its head and its tail as fit, and then blank lines up to the size.
func filled(size int, head, item, tail string) string {
	var text strings.Builder
	text.WriteString(head)
	for i := 0; ; i++ {
		next := strings.ReplaceAll(item, "#", strconv.Itoa(i))
		if text.Len()+len(next)+len(tail) > size {
			break
		}
		text.WriteString(next)
	}
	text.WriteString(tail)
	return text.String() + strings.Repeat("\n", size-text.Len())
}

// padded lengthens a text to the size.
func padded(text string, size int) string { return text + strings.Repeat("x", size-len(text)) }
