package consul

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/time/rate"

	"github.com/muster/muster/catalog/internal/remote"
)

var entryKinds = [...]string{
	api.ProxyDefaults, api.ServiceDefaults, api.ServiceRouter, api.ServiceSplitter, api.ServiceResolver, api.IngressGateway, api.TerminatingGateway,
	api.MeshConfig, api.APIGateway, api.ExportedServices, api.SamenessGroup,
}

// absentKindPause is how long it takes to notice that an upgrade has brought a kind.
const absentKindPause = 5 * time.Minute

type entryKey struct{ kind, name string }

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

// of returns an empty entry where there is none.
func (e entries) of(kind, name string) *wireConfigEntry {
	return cmp.Or(e[entryKey{kind, name}], noEntry)
}

func (e entries) global() *wireConfigEntry { return e.of(api.ProxyDefaults, api.ProxyConfigGlobal) }

func (e entries) mesh() *wireConfigEntry { return e.of(api.MeshConfig, api.MeshConfigMesh) }

// defaults finds a service-defaults entry without regard to case, as Consul does.
func (e entries) defaults(name string) *wireConfigEntry {
	return e.of(api.ServiceDefaults, strings.ToLower(name))
}

func (e entries) hasChain(name string) bool {
	return cmp.Or(e[entryKey{api.ServiceRouter, name}], e[entryKey{api.ServiceSplitter, name}], e[entryKey{api.ServiceResolver, name}]) != nil
}

// entryQueries has a blocking query for each kind: Consul has none for all.
type entryQueries struct {
	queries [len(entryKinds)]blockingQuery[[]*wireConfigEntry]
	lists   [len(entryKinds)][]*wireConfigEntry
}

func newEntryQueries() *entryQueries {
	e := &entryQueries{}
	for i, kind := range entryKinds {
		e.queries[i].path = "config/" + kind
	}
	return e
}

func isAbsentKind(err error) bool {
	return err != nil && strings.Contains(err.Error(), "invalid config entry kind")
}

// read reads each list anew, without blocking.
func (e *entryQueries) read(ctx context.Context, c *client) error {
	for i := range e.queries {
		e.queries[i].reset()
		if err := e.queries[i].read(ctx, c); err != nil && !isAbsentKind(err) {
			return err
		}
	}
	return nil
}

func (e *entryQueries) follow(ctx context.Context, c *client, wake chan<- struct{}) {
	var running sync.WaitGroup
	for i := range e.queries {
		running.Go(func() {
			f, pace, retry := &e.queries[i], rate.NewLimiter(rate.Every(minQueryInterval), 2), remote.NewBackOff()
			for pace.Wait(ctx) == nil {
				switch err := f.failure(); {
				case isAbsentKind(err):
					remote.Sleep(ctx, absentKindPause)
				case err != nil:
					remote.Sleep(ctx, retry.NextBackOff())
				default:
					retry.Reset()
				}
				_ = f.read(ctx, c) // The feed keeps the error.
				remote.Signal(wake)
			}
		})
	}
	running.Wait()
}

func (e *entryQueries) reset() {
	for i := range e.queries {
		e.queries[i].reset()
	}
}

// take returns the newest of all lists, if any has been read since the last call.
func (e *entryQueries) take() (all entries, ok bool) {
	for i := range e.queries {
		if list := e.queries[i].take(); list != nil {
			e.lists[i], ok = list.body, true
			// This kind takes a right that Muster has no other use for.
			if list.filtered && entryKinds[i] == api.ExportedServices {
				e.lists[i] = append(e.lists[i], &wireConfigEntry{Name: "default", hidden: true})
			}
			for _, entry := range e.lists[i] {
				if entry != nil {
					entry.Kind = entryKinds[i]
				}
			}
		}
	}
	if !ok {
		return nil, false
	}
	all = entries{}
	for _, list := range e.lists {
		for _, entry := range list {
			if entry != nil {
				all[keyOf(entry)] = entry
			}
		}
	}
	return all, true
}

func (e *entryQueries) failure() error {
	for i := range e.queries {
		if err := e.queries[i].failure(); err != nil && !isAbsentKind(err) {
			return err
		}
	}
	return nil
}
