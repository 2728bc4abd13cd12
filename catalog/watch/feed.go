package watch

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/saved"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

// feed is the [catalog.Sink] of one source. It keeps the source's latest content, and which services
// the store has yet to take.
type feed struct {
	source   catalog.Source
	signal   func()
	problems *problem.Log[string]
	// history is nil unless the state is saved.
	history *merged.History
	// rescan is nil unless the source reads local files.
	rescan atomic.Pointer[func()]

	mu sync.Mutex
	sourceState
	services    map[catalog.ServiceName]*catalog.Service
	nodes       []catalog.Node
	ownProblems []catalog.Problem
	changed     nameSet
	brake       brake
	intentions  heldIntentions
	unseen      unseenMembers
	// holdTimer wakes the store when the next hold ends.
	holdTimer *time.Timer
	// reportedAccess is what the source last said, and access is that with the held intentions added.
	access, reportedAccess *mesh.Access
	// firstSuspect says why the first answer after a restart is suspect. Only the saved access can show that.
	firstSuspect string
	// Traffic rules move along with the services that they are about: into an update, and out by take.
	nextTraffic, traffic, takenTraffic *mesh.Traffic
}

func newFeed(source catalog.Source, holdTime time.Duration, signal func(), problems *problem.Log[string]) *feed {
	return &feed{
		source:   source,
		signal:   signal,
		problems: problems,
		services: map[catalog.ServiceName]*catalog.Service{},
		changed:  nameSet{},
		brake:    brake{holdTime: holdTime, holds: map[catalog.ServiceName][]saved.Hold{}},
		unseen:   unseenMembers{deadlines: map[catalog.ServiceName]map[memberKey]time.Time{}},
	}
}

// Update applies an update, but for the removals that the brake holds.
func (f *feed) Update(update catalog.Update) {
	if update.Complete && !f.state().ready {
		f.dropForeign(update)
		f.distrustEmptyAnswer(update)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.restored && !update.Complete {
		return
	}
	now, revisions := time.Now(), f.revisions(update)
	cause := cmp.Or(update.Suspect, f.firstSuspect)
	if cause == "" && !update.Orderly {
		cause = massLoss(revisions, f.services)
	}
	f.firstSuspect = ""
	if f.isOutdated(now) || f.restored && f.foreign != nil {
		cause = ""
	}
	f.reviewHolds(revisions, cause, update.LostNodes, now)
	for _, r := range revisions {
		f.touch(r.name)
		if r.after == nil {
			delete(f.services, r.name)
		} else {
			f.services[r.name] = r.after
		}
	}
	if len(update.LostNodes) > 0 {
		f.touch(f.brake.reviewWindow(f.services, now)...)
	}
	f.omitsEmpty = f.omitsEmpty || update.OmitsEmpty
	if update.Complete || update.Nodes != nil {
		f.nodes = update.Nodes
	}
	f.ownProblems, f.traffic = f.withSource(update.Problems), f.nextTraffic
	f.accepted = f.accepted && !f.ready && !update.Complete
	f.ready, f.restored = f.ready || update.Complete, false
	if !update.Failing {
		f.failure, f.updatedAt = nil, now
	}
	f.report()
	f.signal()
}

// touch marks services for the store to take.
func (f *feed) touch(names ...catalog.ServiceName) {
	for _, name := range names {
		f.changed[name] = true
	}
}

// isOutdated reports whether the content is from before a long stop, and was never served. What has
// changed since has not changed in one step.
func (f *feed) isOutdated(now time.Time) bool {
	return f.restored && !f.inUse && now.Sub(f.updatedAt) > cmp.Or(max(f.brake.holdTime, 0), defaultHoldTime)
}

// revisions returns what an update does to each service. It leaves out those that are in fact the same.
func (f *feed) revisions(update catalog.Update) (revisions []revision) {
	after := make(map[catalog.ServiceName]*catalog.Service, len(update.Services))
	if update.Complete {
		for name := range f.services {
			after[name] = nil
		}
	}
	for _, service := range update.Services {
		service.Name, service.Instances = canonical(service.Name), withSharedTags(service.Instances)
		after[service.Name] = &service
	}
	for _, name := range update.Removed {
		after[canonical(name)] = nil
	}
	for name, service := range after {
		if !reflect.DeepEqual(f.services[name], service) {
			revisions = append(revisions, revision{name, f.services[name], service})
		}
	}
	return revisions
}

// withSource returns a copy of some problems, in which those that name no source name this one.
func (f *feed) withSource(problems []catalog.Problem) []catalog.Problem {
	problems = slices.Clone(problems)
	for i := range problems {
		problems[i].Source = cmp.Or(problems[i].Source, f.source.Name())
	}
	return problems
}

// Fail records why the source cannot be read. Its content stays.
func (f *feed) Fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failure = err
	f.report()
	f.signal()
}

// report brings the source's problems up to date, and sets the timer for the next hold that ends.
func (f *feed) report() {
	blindnessChanged := f.unseen.updateBlindness(f.services)
	if blindnessChanged {
		f.touch(slices.Collect(maps.Keys(f.unseen.deadlines))...)
	}
	problems := slices.Clip(f.ownProblems)
	add := func(kind catalog.ProblemKind, cause, fix string, until time.Time) {
		p := problem.Error(problem.Source(f.source.Name()), f.source.Name(), cause, fix)
		p.Kind, p.Until = kind, until.UTC().Truncate(time.Second)
		problems = append(problems, p)
	}
	if cause, meanwhile := f.describeFailure(); cause != "" {
		add(catalog.ProblemSourceUnread, cause, "remove the cause and it is read again by itself; until then "+meanwhile, time.Time{})
	}
	if f.holdTimer != nil {
		f.holdTimer.Stop()
	}
	held := f.summarizeHolds()
	if held.removals > 0 {
		add(held.kind, "removals are held, because "+held.cause, held.advice(), held.until)
	}
	if !held.next.IsZero() {
		f.holdTimer = time.AfterFunc(time.Until(held.next), func() { f.endHolds(isPast) })
	}
	f.problems.Set(f.source.Name(), problems)
}

// take returns the services that changed since the last call, nil for those that are gone, and
// whether the source has lost sight of most of its instances.
func (f *feed) take() (changed serviceMap, blind bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answerTaken = f.ready
	if !f.inUse {
		f.inUse = true
		f.report()
	}
	if !f.hasContent() {
		return nil, false
	}
	f.contentTaken = true
	changed = make(serviceMap, len(f.changed))
	for name := range f.changed {
		changed[name] = f.brake.complete(name, f.unseen.apply(f.services[name]))
	}
	f.changed, f.takenTraffic = nameSet{}, f.traffic
	return changed, f.unseen.blind
}

// withSharedTags returns the instances with one copy of the tags that neighbours have in common, which are
// most of a large catalog. It leaves the given slice as it is, since the source may still read it.
func withSharedTags(instances []catalog.Instance) []catalog.Instance {
	shared := instances
	for i := 1; i < len(instances); i++ {
		tags, earlier := instances[i].Tags, shared[i-1].Tags
		if len(tags) == 0 || !slices.Equal(tags, earlier) || &tags[0] == &earlier[0] {
			continue
		}
		if &shared[0] == &instances[0] {
			shared = slices.Clone(instances)
		}
		shared[i].Tags = earlier
	}
	return shared
}

// canonical fills in a name's default namespace.
func canonical(name catalog.ServiceName) catalog.ServiceName {
	name.Namespace = cmp.Or(name.Namespace, catalog.DefaultNamespace)
	return name
}

func isPast(t time.Time) bool { return !t.After(time.Now()) }

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
