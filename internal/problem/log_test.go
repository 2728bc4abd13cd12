package problem

import (
	"slices"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/muster/muster/catalog"
)

func TestProblemIsLoggedWhenItAppearsAndWhenItsLastOwnerDropsIt(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	log := NewLog[string](zap.New(core))
	problem := []catalog.Problem{{Subject: "service api", Cause: "port 0"}}
	for i, step := range []struct {
		owner    string
		problems []catalog.Problem
		logged   []string
		current  []catalog.Problem
	}{
		{"a", problem, []string{"problem"}, problem},
		{"a", problem, nil, problem},
		{"b", problem, nil, problem},
		{"a", nil, nil, problem},
		{"b", nil, []string{"problem ended"}, nil},
		{"b", problem, []string{"problem"}, problem},
	} {
		log.Set(step.owner, step.problems)
		var logged []string
		for _, entry := range logs.FilterField(zap.String("cause", "port 0")).All() {
			logged = append(logged, entry.Message)
		}
		logs.TakeAll()
		if !slices.Equal(logged, step.logged) || !slices.Equal(log.All(), step.current) {
			t.Errorf("step %d: logged %q and holds %v, want %q and %v", i, logged, log.All(), step.logged, step.current)
		}
	}
}

func TestAllIsSortedByEveryField(t *testing.T) {
	want := []catalog.Problem{{Fix: "a"}, {Fix: "a", Severity: catalog.SeverityWarning}, {Fix: "b"}, {Fix: "c"}, {Source: "a"}, {Cause: "a"}, {Subject: "a"}}
	log := NewLog[int](zap.NewNop())
	for i, problem := range slices.Backward(want) {
		log.Set(i, []catalog.Problem{problem})
	}
	if got := log.All(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
