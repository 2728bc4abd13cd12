package watch

import (
	"testing"
	"time"

	"github.com/muster/muster/internal/model/merged"
)

var firstIsEmpty = merged.StaleSources{"s0": merged.Empty}

func (h *harness) answer(text string, want merged.StaleSources) {
	h.t.Helper()
	h.sinks[0].Update(complete(text))
	h.pass(time.Second)
	h.expectStale(want)
}

func TestAnEmptyFirstAnswerIsStaleForOneHoldTime(t *testing.T) {
	runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
		h.answer("consul=10.0.0.9", firstIsEmpty)
		h.expectProblems()
		h.restart(time.Minute)
		h.answer("", firstIsEmpty)
		h.restart(time.Minute)
		h.answer("a=10.0.0.1", firstIsEmpty)
		h.pass(defaultHoldTime - 2*time.Minute)
		h.expectStale(nil)
	})
}

func TestAnEmptyFirstAnswerIsBelievedIfTheSourceIsKnownToBeEmpty(t *testing.T) {
	runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
		h.answer("", firstIsEmpty)
		h.Release()
		h.answer("", nil)
		h.restart(time.Minute)
		h.answer("", nil)
		h.restart(time.Hour)
		h.answer("", firstIsEmpty)
	})
	runWith(t, Options{HoldTime: -1}, 1, func(h *harness) { h.answer("", nil) })
}

func TestVersionsAreSavedUntilTheirContentIsLost(t *testing.T) {
	runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
		h.answer("a=10.0.0.1", nil)
		merged.ContentsOf(<-h.changes).History.Record(7, merged.Versions{Routes: 1})
		for _, step := range []struct {
			answer       string
			staleSources merged.StaleSources
			versions     int
		}{{"a=10.0.0.2", nil, 1}, {"", firstIsEmpty, 0}} {
			h.restart(time.Second)
			h.answer(step.answer, step.staleSources)
			if got := merged.ContentsOf(<-h.changes).History.Of(7); len(got) != step.versions {
				t.Errorf("after the answer %q, the versions are %v", step.answer, got)
			}
		}
	})
}
