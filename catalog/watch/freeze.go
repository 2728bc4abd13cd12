package watch

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/freeze"
	"github.com/muster/muster/catalog/internal/saved"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/problem"
)

// During a freeze the store keeps the registrations that it began with, and assembles each service that has changed
// twice: from those, and from the live ones. Package freeze makes one of the two. Only registrations are saved, so a restart, or
// another release, comes to the same result.

// lateFreeze is how long after a freeze has begun a replica may take it up, without a warning that it may hold other routes.
const lateFreeze = 10 * time.Second

// frozenCatalog is the store's state during a freeze.
type frozenCatalog struct {
	saved.Frozen
	unsaved bool
	// waiting has the changes of services that wait, and trafficWaiting those of Consul's traffic rules.
	waiting        map[catalog.ServiceName][]override.Waiting
	trafficWaiting []override.Waiting
	// servedTraffic is what was last made of liveTraffic.
	liveTraffic, servedTraffic *mesh.Traffic
}

func (f *frozenCatalog) allWaiting() []override.Waiting {
	all := append([]override.Waiting{}, f.trafficWaiting...)
	for _, changes := range f.waiting {
		all = append(all, changes...)
	}
	return all
}

// followFreeze begins or ends a freeze as the rules say, and freezes each source that has come to have content.
func (s *store) followFreeze() {
	wanted := s.rules.overrides.Frozen()
	if s.frozen != nil && (wanted == nil || wanted.ID != s.frozen.ID) {
		s.thaw()
	}
	if wanted == nil {
		return
	}
	if s.frozen == nil {
		s.frozen = &frozenCatalog{Frozen: s.loadFrozen(wanted), waiting: map[catalog.ServiceName][]override.Waiting{}}
		s.touchFrozen()
	}
	for rank, f := range s.watcher.feeds {
		if name := f.source.Name(); s.frozen.Sources[name] == nil && f.hasBeenTaken() {
			_, traffic := f.latestMesh()
			s.frozen.Sources[name], s.frozen.unsaved = &saved.FrozenSource{Services: maps.Clone(s.registered[rank]), Traffic: traffic}, true
		}
	}
}

// hasBeenTaken reports whether the store has had any content of the source.
func (f *feed) hasBeenTaken() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.contentTaken
}

func (s *store) thaw() {
	s.touchAll()
	s.touchFrozen()
	s.frozen = nil
	s.reportOnFreeze("late", "", "")
	s.reportOnFreeze("file", "", "")
	if folder := s.watcher.options.StateDir; folder != "" {
		if err := os.Remove(saved.FrozenIn(folder).Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.reportOnFreeze("file", "its saved state cannot be deleted: "+err.Error(), "delete that file; it is not used again")
		}
	}
}

// touchFrozen marks the services that were registered when the freeze began, and are no longer.
func (s *store) touchFrozen() {
	for rank, services := range s.viewOf(s.frozen.servicesOf).registered {
		for name := range services {
			s.touch(registration{rank, name})
		}
	}
}

// loadFrozen returns the saved state of a freeze, or else an empty one.
func (s *store) loadFrozen(o *override.Override) saved.Frozen {
	frozen, why := saved.Frozen{ID: o.ID, TakenAt: time.Now(), Vacant: maps.Clone(s.vacant)}, "it had no saved state of it"
	if folder := s.watcher.options.StateDir; folder != "" {
		found, err := saved.FrozenIn(folder).Load()
		if err != nil {
			why = "its saved state could not be used, as " + err.Error()
		} else if found != nil && found.ID == o.ID {
			frozen = *found
		}
	}
	if frozen.Sources == nil {
		frozen.Sources = map[string]*saved.FrozenSource{}
	}
	if late := frozen.TakenAt.Sub(o.Since); late > lateFreeze {
		s.reportOnFreeze("late", fmt.Sprintf("this server holds what it saw %s after the freeze began, since %s", override.Span(late), why),
			"compare the replicas with muster status; to hold the same on all, undo the freeze and repeat it")
	}
	return frozen
}

// saveFrozen writes the frozen registrations if they have changed. It waits for the disk, so that none is served that a restart would not find.
func (s *store) saveFrozen() {
	folder := s.watcher.options.StateDir
	if s.frozen == nil || !s.frozen.unsaved || folder == "" {
		return
	}
	s.frozen.unsaved = false
	if _, err := saved.FrozenIn(folder).Save(&s.frozen.Frozen); err != nil {
		s.reportOnFreeze("file", "its state cannot be saved: "+err.Error(), "make room or correct the folder; until the next freeze, a restart holds what it then finds")
	}
}

// reportOnFreeze sets one of the warnings about a freeze. With no cause it ends it.
func (s *store) reportOnFreeze(key, cause, fix string) {
	var problems []catalog.Problem
	if cause != "" {
		problems = append(problems, problem.Warning(catalog.Subject{Kind: "freeze"}, "overrides", cause, fix))
	}
	s.watcher.sourceProblems.Set("freeze "+key, problems)
}

// servicesOf returns the frozen registrations of a source.
func (f *frozenCatalog) servicesOf(source string) serviceMap {
	if frozen := f.Sources[source]; frozen != nil {
		return frozen.Services
	}
	return nil
}

// viewOf returns a store that assembles other registrations than the live ones, and is good for nothing else.
func (s *store) viewOf(servicesOf func(source string) serviceMap) *store {
	return &store{
		watcher: s.watcher, rules: s.rules, blind: s.blind, proxiesLost: s.proxiesLost, mesh: s.mesh, consulRank: s.consulRank,
		registered: lists.Map(s.watcher.sourceNames, servicesOf),
	}
}

// assembleServed is assembleInMesh, with the frozen routes during a freeze.
func (s *store) assembleServed(name catalog.ServiceName, resolve resolver) (service *merged.Service, hadProxies bool) {
	if s.frozen == nil {
		return s.assembleInMesh(name, resolve)
	}
	s.freezeReturned(name)
	frozen := s.viewOf(s.frozen.servicesOf).assemble(name, resolve)
	s.frozenService = frozen
	live, hadProxies := s.assembleInMesh(name, resolve)
	s.frozenService = nil

	earlier := lists.Map(s.frozen.Narrowed[name], func(r saved.Registrations) *merged.Service {
		return s.viewOf(func(source string) serviceMap { return r[source] }).assemble(name, resolve)
	})
	service, outcome, kept := freeze.WithNarrowings(frozen, earlier, live, freeze.Service)
	s.recordNarrowings(name, kept, outcome.Narrowed)
	delete(s.frozen.waiting, name)
	if live != nil && live.BalancingWaits {
		outcome.Waiting = append(outcome.Waiting, "muster.canary.percent or muster.prefer is changed")
	}
	for _, change := range outcome.Waiting {
		s.frozen.waiting[name] = append(s.frozen.waiting[name], freeze.WaitingOf(name, change))
	}
	return service, hadProxies
}

// registrationsOf lists where the parts of a service may be registered.
func (s *store) registrationsOf(name catalog.ServiceName) (parts []registration) {
	if pool := s.rules.pools[name]; pool != nil {
		return lists.Map(pool.members, func(m poolMember) registration { return m.registration })
	}
	for rank := range s.registered {
		if at := (registration{rank, name}); s.rules.poolOf[at] == nil {
			parts = append(parts, at)
		}
	}
	return parts
}

// freezeReturned freezes a service that was down when the freeze began, as it comes back. Its routes are not new ones.
func (s *store) freezeReturned(name catalog.ServiceName) {
	if !s.frozen.Vacant[name] {
		return
	}
	for _, at := range s.registrationsOf(name) {
		if source, live := s.frozen.Sources[s.watcher.sourceNames[at.rank]], s.registered[at.rank][at.name]; source != nil && live != nil {
			source.Services = withEntry(source.Services, at.name, live)
			delete(s.frozen.Vacant, name)
			s.frozen.unsaved = true
		}
	}
}

// recordNarrowings keeps some of a service's earlier registrations that narrowed access, and the live ones if those do.
func (s *store) recordNarrowings(name catalog.ServiceName, kept []int, liveNarrows bool) {
	before := s.frozen.Narrowed[name]
	after := lists.Map(kept, func(i int) saved.Registrations { return before[i] })
	if liveNarrows {
		live := saved.Registrations{}
		for _, at := range s.registrationsOf(name) {
			if source, service := s.watcher.sourceNames[at.rank], s.registered[at.rank][at.name]; service != nil {
				live[source] = withEntry(live[source], at.name, service)
			}
		}
		after = append(after, live)
	}
	// A change of health is not worth a wait for the disk.
	if !slices.EqualFunc(before, after, sameTags) {
		s.frozen.Narrowed, s.frozen.unsaved = withEntry(s.frozen.Narrowed, name, after), true
	}
}

func sameTags(a, b saved.Registrations) bool {
	return maps.EqualFunc(a, b, func(a, b serviceMap) bool {
		return maps.EqualFunc(a, b, func(a, b *catalog.Service) bool {
			return slices.Equal(a.Tags, b.Tags) && slices.EqualFunc(a.Instances, b.Instances, func(x, y catalog.Instance) bool { return slices.Equal(x.Tags, y.Tags) })
		})
	})
}

// withEntry sets an entry of a map, which may be nil, and returns the map.
func withEntry[V any](all map[catalog.ServiceName]V, name catalog.ServiceName, value V) map[catalog.ServiceName]V {
	if all == nil {
		all = map[catalog.ServiceName]V{}
	}
	all[name] = value
	return all
}

// servedTraffic returns a source's traffic rules, with the frozen routing during a freeze.
func (s *store) servedTraffic(source string, live *mesh.Traffic) *mesh.Traffic {
	f := s.frozen
	if f == nil || f.Sources[source] == nil {
		return live
	}
	if f.servedTraffic == nil || f.liveTraffic != live {
		f.liveTraffic = live
		f.servedTraffic, f.trafficWaiting = freeze.Traffic(f.Sources[source].Traffic, live)
	}
	return f.servedTraffic
}
