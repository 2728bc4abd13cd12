package watch

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/saved"
	"github.com/muster/muster/internal/problem"
)

// This file keeps the saved state of one catalog from being taken for that of another.

// foreignContent is what a source's saved state held, when that turned out to be of another catalog.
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
