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
	for rank, services := range s.frozenView(func(source *saved.FrozenSource) serviceMap { return source.Services }).registered {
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

// frozenView returns a store that assembles some of the frozen registrations, and is good for nothing else.
func (s *store) frozenView(registrations func(*saved.FrozenSource) serviceMap) *store {
	view := &store{watcher: s.watcher, rules: s.rules, blind: s.blind, proxiesLost: s.proxiesLost, mesh: s.mesh, consulRank: s.consulRank}
	view.registered = lists.Map(s.watcher.sourceNames, func(name string) serviceMap {
		if source := s.frozen.Sources[name]; source != nil {
			return registrations(source)
		}
		return nil
	})
	return view
}

// assembleServed is assembleInMesh, with the frozen routes during a freeze.
func (s *store) assembleServed(name catalog.ServiceName, resolve resolver) (service *merged.Service, hadProxies bool) {
	if s.frozen == nil {
		return s.assembleInMesh(name, resolve)
	}
	s.freezeReturned(name)
	frozen := s.frozenView(func(source *saved.FrozenSource) serviceMap { return source.Services }).assemble(name, resolve)
	s.frozenService = frozen
	live, hadProxies := s.assembleInMesh(name, resolve)
	s.frozenService = nil

	service, outcome := freeze.Service(frozen, live)
	if outcome.Lacks {
		if narrowed := s.frozenView(func(source *saved.FrozenSource) serviceMap { return source.Narrowed }).assemble(name, resolve); narrowed != nil {
			base, _ := freeze.Service(frozen, narrowed)
			service, outcome = freeze.Service(base, live)
		}
	} else {
		s.recordNarrowing(name, outcome.Narrowed)
	}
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

// withEntry sets an entry of a map, which may be nil, and returns the map. A nil service deletes the entry.
func withEntry(services serviceMap, name catalog.ServiceName, service *catalog.Service) serviceMap {
	switch {
	case service == nil:
		delete(services, name)
	case services == nil:
		return serviceMap{name: service}
	default:
		services[name] = service
	}
	return services
}

// recordNarrowing keeps the live registrations of a service if they narrow access, and otherwise forgets any that did.
func (s *store) recordNarrowing(name catalog.ServiceName, narrowed bool) {
	for _, at := range s.registrationsOf(name) {
		source, live := s.frozen.Sources[s.watcher.sourceNames[at.rank]], s.registered[at.rank][at.name]
		if !narrowed {
			live = nil
		}
		if source != nil && !sameTags(source.Narrowed[at.name], live) {
			source.Narrowed, s.frozen.unsaved = withEntry(source.Narrowed, at.name, live), true
		}
	}
}

// sameTags reports whether two registrations, which may be nil, have the same tags on the same number of instances.
func sameTags(a, b *catalog.Service) bool {
	if a == nil || b == nil {
		return a == b
	}
	return slices.Equal(a.Tags, b.Tags) && slices.EqualFunc(a.Instances, b.Instances, func(x, y catalog.Instance) bool { return slices.Equal(x.Tags, y.Tags) })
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
