package watch

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/saved"
)

const causeBlind = "it has lost sight of most of its instances: their agents do not answer"

// holdSummary adds up what a feed still serves though its source has removed it or lost sight of it.
type holdSummary struct {
	// removals counts those that are reported, of which the first ends at until and has this kind and cause.
	removals int
	kind     catalog.ProblemKind
	cause    string
	until    time.Time
	// next is when anything ends, reported or not.
	next time.Time
}

// add counts some removals that are held until a time. Those with no cause are not reported, and only set next.
func (s *holdSummary) add(removals int, kind catalog.ProblemKind, cause string, until time.Time) {
	if s.next.IsZero() || until.Before(s.next) {
		s.next = until
	}
	if cause == "" {
		return
	}
	s.removals += removals
	if s.until.IsZero() || until.Before(s.until) || until.Equal(s.until) && cause < s.cause {
		s.kind, s.cause, s.until = kind, cause, until
	}
}

// advice says how to end the holds.
func (s *holdSummary) advice() string {
	if s.kind == catalog.ProblemInstancesUnseen {
		return "bring the agents back, or run muster release if their hosts are dead; " +
			"until " + timestamp(s.until) + " the instances are a last resort"
	}
	return "restore the registrations, or run muster release if they are meant to go; otherwise they go at " + timestamp(s.until)
}

func (f *feed) summarizeHolds() (summary holdSummary) {
	f.brake.addTo(&summary)
	f.intentions.addTo(&summary)
	f.unseen.addTo(&summary)
	return summary
}

// reviewHolds updates the holds and the unseen members for the revisions of one update, before those are applied.
func (f *feed) reviewHolds(revisions []revision, cause string, lostNodes []string, now time.Time) {
	lost := make(map[string]bool, len(lostNodes))
	for _, node := range lostNodes {
		lost[node] = true
	}
	for _, r := range revisions {
		// A member whose time as a last resort is over does not get another by being held.
		f.brake.review(revision{r.name, f.unseen.apply(r.before), r.after}, cause, lost, now)
		f.unseen.review(r, f.brake.holdTime, now)
	}
}

// endHolds ends the holds whose deadlines are due, and returns how many removals that lets through.
func (f *feed) endHolds(due func(until time.Time) bool) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	unseen := f.unseen.expire(due)
	before := f.summarizeHolds()
	f.touch(slices.Concat(unseen, f.brake.endHolds(due))...)
	if len(f.intentions.byDestination) > 0 && due(f.intentions.until) {
		f.intentions.byDestination, f.access = nil, f.reportedAccess
	}
	released := len(unseen) + before.removals - f.summarizeHolds().removals
	f.report()
	f.signal()
	return released
}

// dropUnseen stops using some members of a service as a last resort.
func (f *feed) dropUnseen(name catalog.ServiceName, keys map[memberKey]bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.brake.dropMembers(name, func(m *catalog.Instance) bool { return keys[keyOf(m)] })
	for key := range keys {
		if _, listed := f.unseen.deadlines[name][key]; listed {
			f.unseen.set(name, key, time.Time{})
		}
	}
	f.touch(name)
	f.report()
}

// restoreHolds takes the holds and the unseen members from a saved state. Its services must be in place.
func (f *feed) restoreHolds(source saved.Source) {
	for _, member := range source.Unseen {
		f.unseen.set(member.Service, memberKey{member.Node, member.ID}, member.Until)
	}
	for name, service := range f.services {
		f.unseen.review(revision{name, nil, service}, f.brake.holdTime, time.Now())
	}
	if f.brake.holdTime < 0 {
		return
	}
	for _, hold := range source.Holds {
		f.brake.holds[hold.Service.Name] = append(f.brake.holds[hold.Service.Name], hold)
		f.touch(hold.Service.Name)
	}
	f.intentions = heldIntentions{source.HeldIntentions, source.IntentionsHeldUntil}
}

func (f *feed) saveHolds(source *saved.Source) {
	for _, holds := range f.brake.holds {
		source.Holds = append(source.Holds, holds...)
	}
	source.Unseen = f.unseen.snapshot()
	source.HeldIntentions, source.IntentionsHeldUntil = f.intentions.byDestination, f.intentions.until
}

// Release lets through all that is held back now, and returns a line for people on each such thing.
// It may be called at any time, from any goroutine.
func (w *Watcher) Release() (released []string) {
	for _, f := range w.feeds {
		note := func(done bool, what string) {
			if done {
				released = append(released, "source "+f.source.Name()+": "+what)
			}
		}
		removals := f.endHolds(func(time.Time) bool { return true })
		note(removals > 0, fmt.Sprint("held removals let through: ", removals))
		note(f.trustEmptyAnswer(), "its first answer was empty, and no proxy keeps what it may have lost")
		note(f.accept(), "no proxy waits for it to answer any more")
	}
	released = append(released, w.store.release()...)
	w.signal()
	return released
}

// release gives up the places that services keep in the mesh and among the routes, and returns a line on each.
func (s *store) release() (released []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.proxiesLost {
		released = append(released, "service "+name.String()+": it has no Connect proxy, and is now dialled in plain text")
		s.touchName(name)
	}
	for name := range s.vacant {
		released = append(released, "service "+name.String()+": it has no registration, and its routes are given up")
		s.touchName(name)
	}
	clear(s.proxiesLost)
	clear(s.vacant)
	s.justReleased = true
	slices.Sort(released)
	return released
}
