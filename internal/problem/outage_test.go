package problem

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/muster/muster/catalog"
)

func TestAnOutageBeginsAndEndsOnceWhateverItsErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, entries := observer.New(zap.DebugLevel)
		log := NewOutageLog[string](zap.New(core))
		fail := func(causes ...string) {
			for _, cause := range causes {
				log.Set("consul", []catalog.Problem{{Subject: "source consul", Cause: cause}})
			}
		}
		fail("EOF", "refused", "EOF", "refused")
		if problems := log.All(); len(problems) != 1 || problems[0].Cause != "refused" {
			t.Errorf("the problems are %v, want the latest cause", problems)
		}
		<-time.After(rewordInterval)
		fail("denied", "refused", "denied")
		<-time.After(rewordInterval)
		fail("denied")
		log.Set("consul", nil)
		fail("EOF")

		var got []string
		for _, entry := range entries.All() {
			got = append(got, fmt.Sprint(entry.Message, ": ", entry.ContextMap()["cause"]))
		}
		if want := []string{"problem: EOF", "problem changed: denied", "problem ended: denied", "problem: EOF"}; !slices.Equal(got, want) {
			t.Errorf("logged %q, want %q", got, want)
		}
	})
}

func TestAnOutageDoesNotEndWhenItsDeadlineMoves(t *testing.T) {
	core, entries := observer.New(zap.DebugLevel)
	log := NewOutageLog[string](zap.New(core))
	set := func(kind catalog.ProblemKind, until time.Time) {
		log.Set("consul", []catalog.Problem{{Subject: "source consul", Kind: kind, Until: until, Fix: "they go at " + until.String()}})
	}
	set(catalog.ProblemRemovalsHeld, time.Unix(100, 0))
	set(catalog.ProblemRemovalsHeld, time.Unix(107, 0))
	if entries.Len() != 1 {
		t.Errorf("logged %v, want only the beginning", entries.All())
	}
	set(catalog.ProblemInstancesUnseen, time.Unix(107, 0))
	if entries.Len() != 3 {
		t.Errorf("logged %v, want one outage to end and another kind to begin", entries.All())
	}
}
