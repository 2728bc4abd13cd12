package watch

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/saved"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
)

// restore takes in a saved state, which may be nil, before the sources start. It ignores the sources
// that are no longer configured.
func (w *Watcher) restore(state *saved.State) {
	if state == nil {
		state = &saved.State{}
	}
	state.Upgrade()
	w.history = merged.NewHistory(state.History, w.keeper.Changed)
	w.store.names.FallBackOn(state.Hosts)
	for name, past := range state.Services {
		w.store.savedPast[name] = &merged.Service{Seniority: past.Seniority, Connect: past.HadProxies}
	}
	for _, f := range w.feeds {
		f.history = w.history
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

// Restored returns the saved content while the source has not replaced it. With it, a feed is a remote.Restorer.
func (f *feed) Restored() ([]*catalog.Service, []catalog.Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.restored {
		return nil, nil
	}
	return slices.Collect(maps.Values(f.services)), f.nodes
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

// foreignContent is what a source's saved state held, when that turned out to be of another catalog.
// It must not be taken for this one's.
type foreignContent struct {
	services nameSet
	// hadMesh says that it came with a Connect mesh, and so with all that is known of Connect proxies.
	hadMesh bool
}

func contentOf(source saved.Source) *foreignContent {
	content := &foreignContent{services: nameSet{}, hadMesh: source.Access != nil}
	for _, service := range source.Services {
		content.services[service.Name] = true
	}
	for _, hold := range source.Holds {
		content.services[hold.Service.Name] = true
	}
	return content
}

// reportForeign raises a problem about a saved state that is not used, until the source answers.
func (f *feed) reportForeign(savedFrom catalog.Location) {
	f.problems.Set(f.foreignKey(), []catalog.Problem{problem.Warning(problem.Source(f.source.Name()), f.source.Name(),
		fmt.Sprintf("its saved state is not used, as that is from %s and the source reads %s", savedFrom, catalog.LocationOf(f.source)),
		"give the servers of each catalog state folders of their own; if the catalog has moved, its first answer ends this")})
}

// foreignKey is the owner of the problem that reportForeign raises.
func (f *feed) foreignKey() string { return f.source.Name() + " saved state" }

// dropForeign gives up the restored content if the first answer shows it to be another catalog's, as
// when a local agent's address now leads to another cluster. Nothing of it is then held.
func (f *feed) dropForeign(first catalog.Update) {
	f.problems.Set(f.foreignKey(), nil)
	restored, _ := f.snapshot()
	before, after := datacenters(restored.Nodes), datacenters(first.Nodes)
	if len(before) == 0 || len(after) == 0 || slices.ContainsFunc(after, func(name string) bool { return slices.Contains(before, name) }) {
		return
	}
	f.mu.Lock()
	f.foreign = contentOf(restored)
	f.mu.Unlock()
	f.history.Forget()
	f.endHolds(func(time.Time) bool { return true })
}

func datacenters(nodes []catalog.Node) (names []string) {
	for _, node := range nodes {
		if node.Datacenter != "" && !slices.Contains(names, node.Datacenter) {
			names = append(names, node.Datacenter)
		}
	}
	return names
}

// takeForeign returns the content that was given up, once, as soon as the store has taken what replaces it.
func (f *feed) takeForeign() (content *foreignContent) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.answerTaken {
		content, f.foreign = f.foreign, nil
	}
	return content
}

// forgetPast keeps another catalog's services from passing on their age, their routes or their
// place in the mesh to services of the same names. content may be nil.
func (s *store) forgetPast(content *foreignContent) {
	if content == nil {
		return
	}
	for name := range content.services {
		s.foreignPast[name], s.dirty[name] = true, true
		delete(s.savedPast, name)
		delete(s.proxiesLost, name)
		delete(s.vacant, name)
	}
	for _, past := range s.savedPast {
		past.Connect = past.Connect && !content.hadMesh
	}
}
