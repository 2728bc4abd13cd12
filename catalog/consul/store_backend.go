package consul

import (
	"context"
	"errors"
	"sync"

	"github.com/hashicorp/consul/api"

	shared "github.com/muster/muster/internal/store"
)

const storeHint = " (the ACL token is unknown, or lacks write access to the store's keys or to sessions)"

// storeBackend keeps the replicas' store in Consul's KV store.
type storeBackend struct {
	client *client

	mu sync.Mutex
	// lists has the last answer for each prefix, so that values are sent only after a change.
	lists map[string]keyListing
}

type keyListing struct {
	index   uint64
	entries []shared.Entry
}

// StoreBackend implements [shared.Provider].
func (s source) StoreBackend() shared.Backend {
	return &storeBackend{client: s.client, lists: map[string]keyListing{}}
}

// do makes some requests, to an agent that answers if there is a choice. The API client's errors are described.
func (b *storeBackend) do(ctx context.Context, requests func(*api.QueryOptions, *api.WriteOptions) error) error {
	c := b.client
	c.token.Reload()
	return c.prober.Attempt(ctx, func(ctx context.Context) error {
		read := &api.QueryOptions{Datacenter: c.datacenter, Token: c.token.Value(), RequireConsistent: true}
		write := &api.WriteOptions{Datacenter: c.datacenter, Token: c.token.Value()}
		if err := requests(read.WithContext(ctx), write.WithContext(ctx)); err != nil {
			return c.describe(ctx, err, storeHint)
		}
		return nil
	})
}

func entryOf(pair *api.KVPair) shared.Entry {
	return shared.Entry{Key: pair.Key, Value: string(pair.Value), Version: pair.ModifyIndex}
}

func (b *storeBackend) Get(ctx context.Context, key string) (entry shared.Entry, _ error) {
	err := b.do(ctx, func(read *api.QueryOptions, _ *api.WriteOptions) error {
		pair, _, err := b.client.api.KV().Get(key, read)
		if pair != nil {
			entry = entryOf(pair)
		}
		return err
	})
	return entry, err
}

func (b *storeBackend) List(ctx context.Context, prefix string) ([]shared.Entry, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.do(ctx, func(read *api.QueryOptions, _ *api.WriteOptions) error {
		keys, meta, err := b.client.api.KV().Keys(prefix, "", read)
		if last := b.lists[prefix]; err != nil || meta.LastIndex == last.index && len(keys) == len(last.entries) {
			return err
		}
		pairs, meta, err := b.client.api.KV().List(prefix, read)
		if err != nil {
			return err
		}
		next := keyListing{index: meta.LastIndex}
		for _, pair := range pairs {
			next.entries = append(next.entries, entryOf(pair))
		}
		b.lists[prefix] = next
		return nil
	})
	return b.lists[prefix].entries, err
}

func (b *storeBackend) Swap(ctx context.Context, entry shared.Entry) error {
	var swapped bool
	err := b.do(ctx, func(_ *api.QueryOptions, write *api.WriteOptions) (err error) {
		swap := b.client.api.KV().CAS
		if entry.Value == "" {
			swap = b.client.api.KV().DeleteCAS
		}
		swapped, _, err = swap(&api.KVPair{Key: entry.Key, Value: []byte(entry.Value), ModifyIndex: entry.Version}, write)
		return err
	})
	if err == nil && !swapped {
		return shared.ErrConflict
	}
	return err
}

func (b *storeBackend) Acquire(ctx context.Context, key string) (shared.Lease, error) {
	lease, acquired := sessionLease{backend: b}, false
	err := b.do(ctx, func(read *api.QueryOptions, write *api.WriteOptions) error {
		// Looking first spares Consul two writes for each try of a replica that waits.
		pair, _, err := b.client.api.KV().Get(key, read)
		if err != nil || pair != nil && pair.Session != "" {
			return err
		}
		// With no checks, the session outlives the agent that made it. A lock delay of 0 would mean 15 s.
		session := &api.SessionEntry{Name: "muster", TTL: shared.LeaseTime.String(), LockDelay: 1, Behavior: api.SessionBehaviorDelete}
		if lease.id, _, err = b.client.api.Session().CreateNoChecks(session, write); err != nil {
			return err
		}
		acquired, _, err = b.client.api.KV().Acquire(&api.KVPair{Key: key, Session: lease.id}, write)
		return err
	})
	if err == nil && !acquired {
		err = shared.ErrLocked // A session that got nothing runs out by itself.
	}
	return lease, err
}

// sessionLease is a session that has a lock.
type sessionLease struct {
	backend *storeBackend
	id      string
}

func (l sessionLease) Renew(ctx context.Context) error {
	return l.backend.do(ctx, func(_ *api.QueryOptions, write *api.WriteOptions) error {
		session, _, err := l.backend.client.api.Session().Renew(l.id, write)
		if err == nil && session == nil {
			return errors.New("the session has ended")
		}
		return err
	})
}

func (l sessionLease) Release(ctx context.Context) error {
	return l.backend.do(ctx, func(_ *api.QueryOptions, write *api.WriteOptions) error {
		_, err := l.backend.client.api.Session().Destroy(l.id, write)
		return err
	})
}
