// Package journal remembers the latest changes to the merged catalog, in words for people.
package journal

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
)

// maxEntries is how many entries are kept.
const maxEntries = 1000

// Entry is what one change did to one service, or to the server as a whole.
type Entry struct {
	Time time.Time
	// Service is empty for the server as a whole.
	Service string
	Source  string
	Lines   []string
}

// Journal keeps the latest entries. It is safe for concurrent use, and its zero value is empty.
type Journal struct {
	mu       sync.Mutex
	services map[catalog.ServiceName]*merged.Service
	mesh     mesh.State
	// entries has the oldest first.
	entries []Entry
}

// Record adds the entries for one change. The first change is the whole catalog, and makes a single entry.
func (j *Journal) Record(change merged.Change) {
	j.mu.Lock()
	defer j.mu.Unlock()
	first, now, changed := j.services == nil, time.Now(), merged.ContentsOf(change).Services
	if first {
		j.services = map[catalog.ServiceName]*merged.Service{}
	}
	for _, name := range slices.SortedFunc(maps.Keys(changed), merged.CompareNames) {
		before, after := j.services[name], changed[name]
		if after == nil || after.Departed || after.Alias {
			after = nil
			delete(j.services, name)
		} else {
			j.services[name] = after
		}
		if latest := cmp.Or(after, before); latest != nil && !first {
			j.add(Entry{now, name.String(), latest.Source, describe(before, after)})
		}
	}
	if state := merged.ContentsOf(change).Mesh; state != nil {
		if !first {
			j.add(Entry{Time: now, Source: state.Source, Lines: describeMesh(j.mesh, *state)})
		}
		j.mesh = *state
	}
	if first {
		j.add(Entry{Time: now, Lines: []string{fmt.Sprintf("started to serve; services: %d", len(j.services))}})
	}
}

// Note adds an entry about the server as a whole.
func (j *Journal) Note(source, line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.add(Entry{Time: time.Now(), Source: source, Lines: []string{line}})
}

func (j *Journal) add(entry Entry) {
	if len(entry.Lines) > 0 {
		j.entries = append(j.entries[max(0, len(j.entries)+1-maxEntries):], entry)
	}
}

// Entries returns the entries, the newest first.
func (j *Journal) Entries() []Entry {
	j.mu.Lock()
	entries := slices.Clone(j.entries)
	j.mu.Unlock()
	slices.Reverse(entries)
	return entries
}
