package override

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/muster/muster/internal/testutil/seeded"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func drainOf(node string) Override { return Override{Target: Target{Kind: Drain, Node: node}} }

func TestReplicasComeToTheSameLogInAnyOrder(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		logs, replicas := make([]Log, 3), rapid.IntRange(0, 2)
		for step := range rapid.IntRange(1, 20).Draw(t, "steps") {
			i, now := replicas.Draw(t, "replica"), noon.Add(time.Duration(step)*time.Second)
			if rapid.Bool().Draw(t, "sync") {
				logs[i] = logs[i].Merge(logs[replicas.Draw(t, "with")])
				continue
			}
			o := drainOf(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "node"))
			logs[i] = logs[i].With(Record{Override: o, Undone: rapid.Bool().Draw(t, "undo")}, now)
		}
		if one, other := logs[0].Merge(logs[1]).Merge(logs[2]), logs[2].Merge(logs[0].Merge(logs[1])); !one.Equal(other) {
			t.Fatalf("%v differs from %v", one, other)
		}
	})
}

func TestAnUndoHoldsAgainstASlowClockAndAnOldCopy(t *testing.T) {
	kept := Log{}.With(Record{Override: drainOf("kept")}, noon.Add(-time.Hour))
	old := kept.With(Record{Override: drainOf("a")}, noon)
	undone := old.With(Record{Override: drainOf("a"), Undone: true}, noon.Add(-time.Minute))
	pruned, dropped := undone.WithoutOldestEnded(noon)
	if !dropped || len(pruned.Records) != 1 {
		t.Fatalf("the undone record was not dropped: %v", pruned)
	}
	for _, log := range []Log{undone, pruned} {
		if got := old.Merge(log).Active(noon); !slices.Equal(got, []Override{drainOf("kept")}) {
			t.Errorf("%v are in force after a merge with %v", got, log)
		}
	}
}

func TestDescribe(t *testing.T) {
	o := drainOf("a")
	o.Since, o.Until, o.Reason = noon.Add(-250*time.Second), noon.Add(2*time.Hour), "disk"
	if got := o.Describe(noon); got != "drained 4m ago, for 2h more: disk" {
		t.Error(got)
	}
	for d, want := range map[time.Duration]string{-1: "0s", 59 * time.Second: "59s", 10 * time.Minute: "10m", 200 * time.Minute: "3h20m", 100 * time.Hour: "4d"} {
		if got := Span(d); got != want {
			t.Errorf("%s is written %s, want %s", d, got, want)
		}
	}
}
