package consul

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

// entryKinds are the kinds of configuration entry that are followed. Some are read only to report that they are not
// supported.
var entryKinds = [...]string{
	api.ProxyDefaults, api.ServiceDefaults, api.ServiceRouter, api.ServiceSplitter, api.ServiceResolver,
	api.IngressGateway, api.TerminatingGateway, api.MeshConfig, api.APIGateway, api.ExportedServices, api.SamenessGroup,
}

// unknownKindPause is how long it takes to notice that an upgrade has brought a kind.
const unknownKindPause = 5 * time.Minute

// entryKey identifies a configuration entry.
type entryKey struct{ kind, name string }

// keyOf returns the key of an entry, with its name as Consul looks it up.
func keyOf(entry *wireConfigEntry) entryKey {
	switch entry.Kind {
	case api.ServiceDefaults:
		return entryKey{entry.Kind, strings.ToLower(entry.Name)}
	case api.MeshConfig:
		// Consul lists it without a name.
		return entryKey{entry.Kind, api.MeshConfigMesh}
	}
	return entryKey{entry.Kind, entry.Name}
}

// needsServiceRead reports whether it takes service:read on an entry's name to see it.
func (k entryKey) needsServiceRead() bool {
	return !slices.Contains([]string{api.ProxyDefaults, api.MeshConfig, api.ExportedServices, api.SamenessGroup}, k.kind)
}

// entries are the configuration entries of every kind. They are immutable.
type entries map[entryKey]*wireConfigEntry

var noEntry = &wireConfigEntry{}

// of returns the entry of a kind and name, or an empty one.
func (e entries) of(kind, name string) *wireConfigEntry {
	return cmp.Or(e[entryKey{kind, name}], noEntry)
}

func (e entries) global() *wireConfigEntry { return e.of(api.ProxyDefaults, api.ProxyConfigGlobal) }

func (e entries) mesh() *wireConfigEntry { return e.of(api.MeshConfig, api.MeshConfigMesh) }

// defaults finds a service-defaults entry without regard to case, as Consul does.
func (e entries) defaults(name string) *wireConfigEntry {
	return e.of(api.ServiceDefaults, strings.ToLower(name))
}

// hasChain reports whether a service has a router, a splitter or a resolver.
func (e entries) hasChain(name string) bool {
	return e.of(api.ServiceRouter, name) != noEntry || e.of(api.ServiceSplitter, name) != noEntry ||
		e.of(api.ServiceResolver, name) != noEntry
}

// entryQueries has a blocking query for each kind of entry, as Consul has none for all.
type entryQueries struct {
	queryGroup
	byKind [len(entryKinds)]blockingQuery[[]*wireConfigEntry]
	// lists are the last answers that were taken.
	lists [len(entryKinds)][]*wireConfigEntry
}

func newEntryQueries(c *client, wake chan<- struct{}) *entryQueries {
	e := &entryQueries{queryGroup: queryGroup{client: c, wake: wake, stop: func() {}}}
	for i, kind := range entryKinds {
		e.byKind[i].path, e.all = "config/"+kind, append(e.all, &e.byKind[i])
	}
	return e
}

// read reads each list anew, without blocking.
func (e *entryQueries) read(ctx context.Context) error {
	for i := range e.byKind {
		e.byKind[i].reset()
		if err := e.byKind[i].read(ctx, e.client); err != nil {
			return err
		}
	}
	return nil
}

// take returns all entries, or nil if no list has been read since the last call.
func (e *entryQueries) take() (all entries) {
	for i, kind := range entryKinds {
		answer := e.byKind[i].take()
		if answer == nil {
			continue
		}
		all, e.lists[i] = entries{}, withoutNulls(answer.body)
		// This kind takes a right that Muster has no other use for.
		if answer.filtered && kind == api.ExportedServices {
			e.lists[i] = append(e.lists[i], &wireConfigEntry{Name: "default", hidden: true})
		}
		for _, entry := range e.lists[i] {
			entry.Kind = kind
		}
	}
	if all != nil {
		for _, entry := range slices.Concat(e.lists[:]...) {
			all[keyOf(entry)] = entry
		}
	}
	return all
}
