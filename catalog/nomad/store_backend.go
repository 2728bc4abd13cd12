package nomad

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"sync"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/catalog/internal/remote"
	shared "github.com/muster/muster/internal/store"
)

// valueItem is the one item of each of the store's variables.
const valueItem = "value"

// storeBackend keeps the replicas' store in Nomad's variables.
type storeBackend struct {
	client    *client
	prober    *remote.Prober
	namespace string

	mu sync.Mutex
	// lists has the last entries of each prefix by key, since a list has no values.
	lists map[string]map[string]shared.Entry
}

// StoreBackend implements [shared.Provider]. The variables are in NOMAD_NAMESPACE, which in a task is that of its job.
func (s source) StoreBackend() shared.Backend {
	namespace := cmp.Or(os.Getenv("NOMAD_NAMESPACE"), api.DefaultNamespace)
	if namespace == allNamespaces {
		namespace = api.DefaultNamespace
	}
	return &storeBackend{
		client: s.client, prober: remote.NewProber(s.client.servers, s.client.probe), namespace: namespace,
		lists: map[string]map[string]shared.Entry{},
	}
}

// do makes some requests, to an agent that answers if there is a choice. The API client's errors are described.
func (b *storeBackend) do(ctx context.Context, requests func(*api.QueryOptions, *api.WriteOptions) error) error {
	c := b.client
	c.token.Reload()
	return b.prober.Attempt(ctx, func(ctx context.Context) error {
		write := &api.WriteOptions{Namespace: b.namespace, AuthToken: c.token.Value()}
		err := requests(c.options(ctx, request{namespace: b.namespace}), write.WithContext(ctx))
		if _, conflict := errors.AsType[api.ErrCASConflict](err); conflict {
			return shared.ErrConflict
		} else if err == nil {
			return nil
		}
		err = c.describe(ctx, err)
		if status, ok := errors.AsType[remote.StatusError](err); ok && status.Code == http.StatusForbidden {
			status.Hint = " (the ACL token is unknown, or may not read, list, write and destroy the store's variables)"
			return status
		}
		return err
	})
}

func (b *storeBackend) read(key string, options *api.QueryOptions) (shared.Entry, error) {
	variable, _, err := b.client.variables.Peek(key, options)
	if variable == nil {
		return shared.Entry{}, err
	}
	return shared.Entry{Key: key, Value: variable.Items[valueItem], Version: variable.ModifyIndex}, err
}

func (b *storeBackend) Get(ctx context.Context, key string) (entry shared.Entry, _ error) {
	err := b.do(ctx, func(read *api.QueryOptions, _ *api.WriteOptions) (err error) {
		entry, err = b.read(key, read)
		return err
	})
	return entry, err
}

func (b *storeBackend) List(ctx context.Context, prefix string) (entries []shared.Entry, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.do(ctx, func(read *api.QueryOptions, _ *api.WriteOptions) error {
		listed, _, err := b.client.variables.PrefixList(prefix, new(*read))
		if err != nil {
			return err
		}
		next := map[string]shared.Entry{}
		for _, variable := range listed {
			entry := b.lists[prefix][variable.Path]
			if entry.Version != variable.ModifyIndex {
				if entry, err = b.read(variable.Path, read); err != nil {
					return err
				}
			}
			if entry.Version != 0 {
				next[entry.Key], entries = entry, append(entries, entry)
			}
		}
		b.lists[prefix] = next
		return nil
	})
	return entries, err
}

func (b *storeBackend) Swap(ctx context.Context, entry shared.Entry) error {
	return b.do(ctx, func(_ *api.QueryOptions, write *api.WriteOptions) (err error) {
		if entry.Value == "" {
			_, err = b.client.variables.CheckedDelete(entry.Key, entry.Version, write)
			return err
		}
		variable := &api.Variable{Path: entry.Key, ModifyIndex: entry.Version, Items: api.VariableItems{valueItem: entry.Value}}
		_, _, err = b.client.variables.CheckedUpdate(variable, write)
		return err
	})
}

func (b *storeBackend) Acquire(ctx context.Context, key string) (shared.Lease, error) {
	lease := variableLease{backend: b, key: key}
	err := b.do(ctx, func(_ *api.QueryOptions, write *api.WriteOptions) error {
		// A lock delay of 0 would mean 15 s.
		wanted := &api.Variable{Path: key, Lock: &api.VariableLock{TTL: shared.LeaseTime.String(), LockDelay: "1ms"}}
		locked, _, err := b.client.variables.AcquireLock(wanted, write)
		if err == nil {
			lease.id = locked.LockID()
		}
		return err
	})
	if remote.StatusOf(err) == http.StatusConflict {
		err = shared.ErrLocked
	}
	return lease, err
}

// variableLease is the lock on a variable.
type variableLease struct {
	backend *storeBackend
	key, id string
}

func (l variableLease) variable() *api.Variable {
	return &api.Variable{Path: l.key, Lock: &api.VariableLock{ID: l.id}}
}

func (l variableLease) Renew(ctx context.Context) error {
	return l.backend.do(ctx, func(_ *api.QueryOptions, write *api.WriteOptions) error {
		_, _, err := l.backend.client.variables.RenewLock(l.variable(), write)
		return err
	})
}

func (l variableLease) Release(ctx context.Context) error {
	return l.backend.do(ctx, func(_ *api.QueryOptions, write *api.WriteOptions) error {
		_, _, err := l.backend.client.variables.ReleaseLock(l.variable(), write)
		return err
	})
}
