package watch

import (
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/saved"
	"github.com/muster/muster/internal/model/merged"
)

// restore takes in a saved state, which may be nil, before the sources start. It ignores the sources
// that are no longer configured.
func (w *Watcher) restore(state *saved.State) {
	if state == nil {
		state = &saved.State{}
	}
	state.Upgrade()
	w.history = merged.NewHistory(state.History, w.keeper.Changed)
	for _, f := range w.feeds {
		f.history = w.history
	}
	w.store.names.FallBackOn(state.Hosts)
	for name, past := range state.Services {
		w.store.savedPast[name] = &merged.Service{Seniority: past.Seniority, Connect: past.HadProxies}
	}
	for _, f := range w.feeds {
		i := slices.IndexFunc(state.Sources, func(s saved.Source) bool { return s.Name == f.source.Name() })
		if i < 0 {
			continue
		}
		if source := state.Sources[i]; source.Location.Differs(catalog.LocationOf(f.source)) {
			f.reportForeign(source.Location)
			w.history.Forget()
			w.store.forgetPast(contentOf(source))
		} else {
			f.restore(source)
		}
	}
}

func (f *feed) restore(source saved.Source) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, service := range source.Services {
		f.services[service.Name], f.changed[service.Name] = service, true
	}
	f.restoreHolds(source)
	f.restored, f.updatedAt, f.nodes, f.emptyUntil = true, source.ConfirmedAt, source.Nodes, source.EmptyUntil
	f.reportedAccess, f.access = source.Access, f.intentions.complete(source.Access)
	f.nextTraffic, f.traffic = source.Traffic, source.Traffic
	f.report()
}

// snapshot returns the state to save. It only gathers pointers to immutable values, so it delays no change.
// It returns nil before the first change, when the file may know more than the watcher does.
func (w *Watcher) snapshot() *saved.State {
	// Taken first, it is no newer than the content.
	history := w.history.Save()
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.started {
		return nil
	}
	state := &saved.State{Hosts: s.names.Answers(), History: history}
	state.Services = make(map[catalog.ServiceName]saved.Past, len(s.published))
	for name, service := range s.published {
		state.Services[name] = saved.Past{Seniority: service.Seniority, HadProxies: service.Connect || s.proxiesLost[name]}
	}
	for _, f := range w.feeds {
		if source, ok := f.snapshot(); ok {
			state.Sources = append(state.Sources, source)
		}
	}
	return state
}

func (f *feed) snapshot() (source saved.Source, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	source = saved.Source{
		Name: f.source.Name(), Location: catalog.LocationOf(f.source), ConfirmedAt: f.updatedAt, EmptyUntil: f.emptyUntil,
		Services: slices.Collect(maps.Values(f.services)), Nodes: f.nodes, Access: f.reportedAccess, Traffic: f.traffic,
	}
	f.saveHolds(&source)
	return source, f.hasContent()
}
