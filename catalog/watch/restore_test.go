package watch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/saved"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
)

func TestASourceThatIsDownAtTheStartHoldsBackNoOtherForLong(t *testing.T) {
	run(t, 2, func(h *harness) {
		h.sinks[0].Update(partial("early=10.0.0.9"))
		h.sinks[0].Fail(errDown)
		h.sinks[1].Update(complete("b=10.0.0.2"))
		h.expect(defaultSourceWait, "b=10.0.0.2")
		h.expectStale(merged.StaleSources{"s0": merged.Unread})
		h.expectProblems("new proxies are served without it")

		h.sinks[0].Update(complete("a=10.0.0.1"))
		h.expect(time.Second, "a=10.0.0.1")
		h.expectStale(nil)
	})
}

func TestASlowSourceIsAwaitedLongerAndReleaseEndsTheWait(t *testing.T) {
	run(t, 2, func(h *harness) {
		h.sinks[1].Update(complete("b=10.0.0.2"))
		h.expect(slowReadWait)
		h.expect(defaultSourceWait, "b=10.0.0.2")
		h.expectProblems("it has not answered yet")
		h.Release()
		h.expect(time.Second)
		h.expectStale(nil)
	})
}

func TestReleaseEndsTheWaitOfOneOutage(t *testing.T) {
	run(t, 1, func(h *harness) {
		for range 2 {
			h.sinks[0].Update(complete("a=10.0.0.1"))
			if got := h.Release(); got != nil {
				t.Errorf("released %q with no stale source", got)
			}
			h.sinks[0].Fail(errDown)
			h.pass(time.Second)
			h.expectStale(merged.StaleSources{"s0": merged.Failing})
			h.Release()
			h.sinks[0].Fail(errDown)
			h.pass(time.Second)
			h.expectStale(nil)
		}
	})
}

func TestNothingIsServedWhileNoSourceHasContent(t *testing.T) {
	runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
		h.sinks[0].Fail(errDown)
		h.Release()
		h.expect(time.Hour)
		h.restart(time.Second)
		h.sinks[0].Fail(errDown)
		h.expect(time.Hour)
	})
}

func TestSavedStateIsServedThroughAnOutageAndSaysItsAge(t *testing.T) {
	runWith(t, Options{StateDir: t.TempDir()}, 2, func(h *harness) {
		h.setIP("db.test", "10.0.0.1")
		h.meshSink(0).UpdateAccess(&mesh.Access{Known: true, Default: mesh.Allow})
		h.sinks[0].Update(complete("a=db.test"))
		h.sinks[1].Update(complete("b=10.0.0.2"))
		h.published()
		h.setIP("db.test", "")
		// Being saved again makes it neither younger nor smaller.
		for _, age := range []float64{3601, 7201} {
			h.restart(time.Hour)
			h.sinks[1].Update(complete("b=10.0.0.3"))
			h.sinks[0].Fail(errDown)
			h.pass(0)
			first := <-h.changes
			if got := describe(first); got != "a=10.0.0.1 b=10.0.0.3" || merged.ContentsOf(first).Mesh.DefaultPolicy() != mesh.Allow {
				t.Errorf("published %q with %+v", got, merged.ContentsOf(first).Mesh)
			}
			if got := h.Sources()[0]; got.Ready || !got.Restored || got.AgeSeconds != age {
				t.Errorf("the status is %+v, want an age of %v", got, age)
			}
			h.expectStale(merged.StaleSources{"s0": merged.Restored})
			h.expectProblems("its saved state of 2000-01-01T00:00:00Z is served", "the last answer stays in use")
		}

		h.sinks[0].Update(complete("c=10.0.0.4"))
		h.expect(time.Second, "-a c=10.0.0.4")
		h.expectStale(nil)
		h.expectProblems()
	})
}

func TestSavedStateGivesWayToASourceThatAnswers(t *testing.T) {
	runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
		h.publish(registeredAt(5))
		h.restart(time.Second)
		h.expect(restoreWait - time.Second)
		if a, _ := h.publish(registeredAt(9)); a.Endpoints[0].Address.Port != 89 || a.Seniority.Sequence != 5 {
			t.Errorf("want the new port and the old seniority, got %+v", a)
		}
		h.restart(time.Second)
		h.expect(restoreWait, "a=10.0.0.1")
	})
}

func TestTheBrakeHoldsAgainstSavedStateThatIsRecentOrInUse(t *testing.T) {
	for _, c := range []struct {
		stopped, outage time.Duration
		held            int
	}{{time.Minute, 0, 12}, {time.Hour, time.Minute, 12}, {time.Hour, 0, 0}} {
		runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
			h.publish(complete(fleetOf(0, 4, 4, 4)))
			h.restart(c.stopped)
			h.pass(c.outage)
			h.sinks[0].Update(complete(""))
			if got := h.Sources()[0].Held; got != c.held {
				t.Errorf("%+v: %d are held", c, got)
			}
		})
	}
}

func TestASuspectFirstAccessHoldsSavedIntentionsAndInstancesUnlessTheyAreOutdated(t *testing.T) {
	for stopped, held := range map[time.Duration]int{time.Minute: 2, time.Hour: 0} {
		runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
			h.meshSink(0).UpdateAccess(&mesh.Access{Known: true, Index: 7, Intentions: map[string][]mesh.Intention{"a": {{Source: "b"}}}})
			h.publish(complete("a=10.0.0.1 b=10.0.0.2"))
			h.restart(stopped)
			if last := h.feeds[0].LastAccess(); (last != nil && last.Index == 7) != (held > 0) {
				t.Errorf("the source is told of %+v", last)
			}
			h.meshSink(0).UpdateAccess(&mesh.Access{Known: true, Suspect: "its index has fallen"})
			h.sinks[0].Update(complete("b=10.0.0.2"))
			// The suspicion is spent.
			h.sinks[0].Update(partial("-b"))
			if got := h.Sources()[0].Held; got != held {
				t.Errorf("after a stop of %v, %d are held, want %d", stopped, got, held)
			}
		})
	}
}

func TestABrokenStateIsReportedAndNotServed(t *testing.T) {
	folder := t.TempDir()
	runWith(t, Options{StateDir: folder}, 1, func(h *harness) {
		h.publish(complete("a=10.0.0.1"))
		h.stop()
		h.pass(time.Second)
		if err := os.Truncate(saved.In(folder).Path, 200); err != nil {
			t.Fatal(err)
		}
		h.restart(0)
		h.expect(time.Hour)
		h.expectProblems("it is truncated")
		h.sinks[0].Update(complete("b=10.0.0.2"))
		h.expect(time.Second, "b=10.0.0.2")
	})
}

func TestAFolderThatCannotBeWrittenStopsNothing(t *testing.T) {
	runWith(t, Options{StateDir: filepath.Join(os.DevNull, "state")}, 1, func(h *harness) {
		h.sinks[0].Update(complete("a=10.0.0.1"))
		h.expect(time.Second, "a=10.0.0.1")
		h.expectProblems("it cannot be written")
	})
}

// Release 217d54d saved a held instance with a mark that had no kind. Here the source plants that mark.
func TestAMarkThatWasSavedAsTextIsNotAddedAgain(t *testing.T) {
	const text = "it has left its catalog, and its removal is held"
	runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
		update := complete(fleetOf(0, 4, 4, 4))
		update.Services[0].Instances[0].Conditions = []catalog.Condition{{Health: catalog.Passing, Reason: text}}
		h.publish(update)
		h.publish(complete(""))
		h.restart(time.Second)
		h.pass(restoreWait + time.Second)
		if reason := h.published()["a"].Endpoints[0].Reason; strings.Count(reason, text) != 1 {
			t.Errorf("the reason is %q", reason)
		}
	})
}
