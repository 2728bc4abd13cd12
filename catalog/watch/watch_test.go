package watch

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

var errDown = errors.New("it is down")

func TestTheFirstChangeWaitsForEverySource(t *testing.T) {
	run(t, 2, func(h *harness) {
		h.sinks[0].Update(complete("a=10.0.0.1"))
		h.sinks[1].Update(partial("early=10.0.0.9"))
		h.sinks[1].Fail(errDown)
		h.expect(defaultSourceWait - time.Second)
		h.expectProblems("nothing is served")

		h.sinks[1].Update(complete("b=10.0.0.2"))
		h.expect(0, "a=10.0.0.1 b=10.0.0.2")
		h.expectProblems()
	})
}

func TestEmptyCatalogIsPublished(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.sinks[0].Update(complete(""))
		h.expect(0, "")
	})
}

func TestLoneChangeGoesOutAtOnceAndAlone(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.sinks[0].Update(complete("a=10.0.0.1 b=10.0.0.2 c=10.0.0.3"))
		h.expect(time.Second, "a=10.0.0.1 b=10.0.0.2 c=10.0.0.3")
		for _, step := range []struct {
			update catalog.Update
			want   string
		}{
			{complete("a=10.0.0.9 b=10.0.0.2 c=10.0.0.3"), "a=10.0.0.9"},
			{partial("-b -unknown"), "-b"},
			{complete("a=10.0.0.9"), "-c"},
		} {
			h.sinks[0].Update(step.update)
			h.expect(0, step.want)
			h.expect(time.Second)
		}
	})
}

func TestChangesThatAmountToNothingAreNotPublished(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.sinks[0].Update(complete("a=10.0.0.1"))
		h.expect(0, "a=10.0.0.1")
		h.sinks[0].Update(partial("a=10.0.0.9 b=10.0.0.2"))
		h.sinks[0].Update(partial("a=10.0.0.1 -b"))
		h.expect(time.Second)

		retagged := complete("a=10.0.0.1")
		retagged.Services[0].Tags = []string{"another-tool"}
		h.sinks[0].Update(retagged)
		h.expect(time.Second)
	})
}

func TestEndlessBurstIsPublishedOncePerWindow(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.sinks[0].Update(complete(""))
		h.expect(0, "")
		for window := range 5 {
			h.sinks[0].Update(partial("a=10.0.9.9"))
			h.expect(burstWindow / 2)
			latest := fmt.Sprint("a=10.0.0.", window)
			h.sinks[0].Update(partial(latest))
			h.expect(burstWindow/2, latest)
		}
	})
}

func TestFailingSourceKeepsItsStateAndHoldsUpNoOther(t *testing.T) {
	run(t, 2, func(h *harness) {
		h.sinks[0].Update(complete("a=10.0.0.1"))
		h.sinks[1].Update(complete(""))
		h.expect(time.Second, "a=10.0.0.1")

		h.sinks[0].Fail(errDown)
		h.sinks[1].Update(partial("b=10.0.0.2"))
		h.expect(time.Hour, "b=10.0.0.2")
		h.expectProblems("source s0 s0 it is down")
		h.expectStale(merged.StaleSources{"s0": merged.Failing})
		got := h.Sources()[0]
		if want := (SourceStatus{Name: "s0", Ready: true, Error: "it is down", Services: 1, Instances: 1, UpdatedAt: got.UpdatedAt, AgeSeconds: 3601}); got != want {
			t.Errorf("status is %+v, want %+v", got, want)
		}

		h.sinks[0].Update(catalog.Update{Problems: []catalog.Problem{{Subject: "file x", Cause: "broken"}}})
		h.expect(time.Second)
		h.expectProblems("file x s0 broken")
		h.expectStale(nil)
	})
}

func TestFirstSourceOwnsAName(t *testing.T) {
	run(t, 2, func(h *harness) {
		h.sinks[1].Update(complete("a=10.0.0.2"))
		h.sinks[0].Update(complete("a=10.0.0.1"))
		h.expect(time.Second, "a=10.0.0.1")
		h.expectProblems("service a s1 source s0 has a service of this name too")

		h.sinks[0].Update(partial("-a"))
		h.expect(time.Second, "a=10.0.0.2")
		h.expectProblems()
	})
}

func TestHostNameIsRefreshedAndKeepsItsLastAnswer(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.setIP("db.test", "10.0.0.1")
		h.sinks[0].Update(complete("a=db.test b=db.test c=10.0.0.3"))
		h.expect(time.Second, "a=10.0.0.1 b=10.0.0.1 c=10.0.0.3")
		h.sinks[0].Update(partial("-b"))
		h.expect(time.Second, "-b")

		h.setIP("db.test", "10.0.0.2")
		h.expect(defaultDNSRefresh, "a=10.0.0.2")

		h.setIP("db.test", "")
		h.expect(10*defaultDNSRefresh, "a=10.0.0.2")
		h.expectProblems("the last answer stays in use")

		h.sinks[0].Update(partial("-a"))
		h.expect(time.Second, "-a")
		h.expectProblems()
		before := h.lookupCount()
		h.pass(time.Hour)
		if extra := h.lookupCount() - before; extra > 0 {
			t.Errorf("a name that nobody uses was looked up %d more times", extra)
		}
	})
}

func TestFirstChangeWaitsForDNSButNotForEver(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.sinks[0].Update(complete("a=silent.test b=10.0.0.2"))
		h.expect(time.Second)
		h.expect(time.Minute, "a= b=10.0.0.2")
		h.expectProblems("did not answer in time")
	})
}

func TestMoveToAHostNameNeitherEmptiesAServiceNorDelaysOthers(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.sinks[0].Update(complete("a=10.0.0.1 c=10.0.0.3"))
		h.expect(time.Second, "a=10.0.0.1 c=10.0.0.3")
		h.setIP("db.test", "10.0.0.9")
		h.sinks[0].Update(partial("a=db.test"))
		h.expect(time.Second, "a=10.0.0.9")

		h.sinks[0].Update(partial("c=silent.test b=10.0.0.2"))
		h.expect(0, "b=10.0.0.2")
		h.expect(time.Minute, "c=")
	})
}

func TestRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good := fakeSource{"good", func(sink catalog.Sink) { sink.Update(complete("a=db.test")) }}
		bad := fakeSource{"bad", func(sink catalog.Sink) { sink.Fail(errDown) }}
		if change, err := newWatcher(t, good).Read(t.Context()); err != nil || describe(change) != "a=10.0.0.53" {
			t.Errorf("got %q and %v, want the resolved service", describe(change), err)
		}
		if _, err := newWatcher(t, good, bad).Read(t.Context()); !errors.Is(err, errDown) || !strings.HasPrefix(err.Error(), "source bad:") {
			t.Errorf("got %v, want the failure of source bad", err)
		}
	})
}

func TestNewRefusesBadSources(t *testing.T) {
	for want, sources := range map[string][]catalog.Source{
		"there is no source to watch": nil,
		`two sources are named "a"`:   {fakeSource{name: "a"}, fakeSource{name: "a"}},
	} {
		if _, err := New(Options{Sources: sources}); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAProblemOfAServiceIsAboutItWhateverItsSubjectSays(t *testing.T) {
	run(t, 1, func(h *harness) {
		update := complete("a=10.0.0.1")
		update.Services[0].Problems = []catalog.Problem{{Subject: "row 7", Cause: "it is odd"}}
		h.sinks[0].Update(update)
		h.pass(time.Second)
		want := catalog.Subject{Kind: catalog.SubjectService, Name: "a", Part: "row 7"}
		if got := h.Problems(); len(got) != 1 || got[0].About != want || got[0].Subject != "row 7" {
			t.Errorf("the problems are %+v, want one about %+v", got, want)
		}
	})
}

func TestAHoldHasAKindAndADeadline(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.sinks[0].Update(complete(fleetOf(0, 4, 3, 3)))
		h.sinks[0].Update(complete(""))
		h.pass(time.Second)
		got, until := h.Problems(), h.Sources()[0].HeldUntil.Truncate(time.Second)
		if len(got) != 1 || got[0].Kind != catalog.ProblemRemovalsHeld || until.IsZero() || !got[0].Until.Equal(until) {
			t.Errorf("the problems are %+v, want a hold until %s", got, until)
		}
	})
}
