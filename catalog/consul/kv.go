package consul

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

// KV follows prefixes of Consul's key-value store.
type KV struct{ client *client }

// NewKV returns a reader whose token needs read access to the prefixes, and to nothing else.
// It reads the files that the options name, and does not contact Consul.
func NewKV(options Options) (*KV, error) {
	c, err := newClient(options)
	if err != nil {
		return nil, fmt.Errorf("consul: %w", err)
	}
	return &KV{c}, nil
}

// Location says which Consul is read.
func (kv *KV) Location() catalog.Location { return kv.client.location() }

// WatchPrefix reports all values under the prefix, by their full keys: at once, after each change,
// and again about every 10 s, until ctx ends. The caller must not change them. It has one blocking
// query, which it opens after the first report. It retries by itself, and reports an error while it
// cannot tell what is there. It also reports one just before values whose missing keys may not be gone.
func (kv *KV) WatchPrefix(ctx context.Context, prefix string, report func(values map[string][]byte, err error)) {
	defer kv.client.servers.CloseIdleConnections()
	var last kvState
	load := func(ctx context.Context) (err error) {
		kv.client.token.Reload()
		last, err = kv.read(ctx, prefix, 0)
		return err
	}
	if !kv.client.prober.ReadUntilGood(ctx, load, func(err error) { report(nil, err) }) {
		return
	}
	report(last.values, nil)

	probed, readings := make(chan struct{}, 1), make(chan kvReading)
	defer kv.client.prober.start(ctx, probed)()
	stop := kv.follow(ctx, prefix, max(last.index, 1), readings)
	defer func() { stop() }()
	tokenChecks := time.Tick(remote.TokenInterval)
	for failing := false; ; {
		select {
		case <-tokenChecks:
			rotated := kv.client.token.Reload()
			if rotated {
				// What another token sees changes with no change of index.
				stop()
				stop = kv.follow(ctx, prefix, 0, readings)
			}
		case read := <-readings:
			kv.client.prober.Note(read.err)
			failing = read.err != nil
			if failing {
				report(nil, read.err)
				continue
			}
			if last.lostKeysUnwritten(read.kvState) {
				report(nil, remote.SuspectError("keys vanished with no rise of its index"))
			}
			// The values count even under an unchanged index, as after a snapshot restore.
			last = read.kvState
			report(last.values, nil)
		case <-probed:
			confirm, probeErr := kv.client.prober.Take()
			if probeErr != nil {
				report(nil, probeErr)
			} else if confirm && !failing {
				report(last.values, nil)
			}
		case <-ctx.Done():
			return
		}
	}
}

// kvReading is the outcome of one read.
type kvReading struct {
	kvState
	err error
}

// follow repeats the blocking query until stop is called, and sends each answer or error to readings.
func (kv *KV) follow(ctx context.Context, prefix string, index uint64, readings chan<- kvReading) (stop func()) {
	return remote.Start(ctx, func(ctx context.Context) {
		repeat(ctx, func() error {
			state, err := kv.read(ctx, prefix, index)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			index = nextIndex(index, state.index, err)
			select {
			case readings <- kvReading{state, err}:
			case <-ctx.Done():
			}
			return err
		})
	})
}

// kvState is the values under a prefix, by their full keys, and the index of that list.
type kvState struct {
	values map[string][]byte
	index  uint64
}

// lostKeysUnwritten reports whether next lacks a key although its index has not risen, as a deletion would make it. That the
// index falls proves nothing alone: it does when Consul forgets old deletions.
func (s kvState) lostKeysUnwritten(next kvState) bool {
	for key := range s.values {
		if _, kept := next.values[key]; !kept {
			return next.index <= s.index
		}
	}
	return false
}

// read lists a prefix, and tells an empty one from missing rights. Consul lists nothing in both cases, but refuses
// to read a single key in the second.
func (kv *KV) read(ctx context.Context, prefix string, index uint64) (kvState, error) {
	state, err := kv.list(ctx, prefix, index)
	if err != nil || len(state.values) > 0 {
		return state, err
	}
	_, _, err = call(ctx, kv.client, 0, "", func(options *api.QueryOptions) (*api.KVPair, *api.QueryMeta, error) {
		return kv.client.api.KV().Get(prefix, options)
	})
	if err != nil {
		return kvState{}, kv.describe(prefix, err)
	}
	// The rights may be newer than the first list.
	return kv.list(ctx, prefix, 0)
}

func (kv *KV) list(ctx context.Context, prefix string, index uint64) (kvState, error) {
	pairs, meta, err := call(ctx, kv.client, index, "", func(options *api.QueryOptions) (api.KVPairs, *api.QueryMeta, error) {
		return kv.client.api.KV().List(prefix, options)
	})
	switch {
	case err != nil:
		return kvState{}, kv.describe(prefix, err)
	case slices.Contains(pairs, nil):
		return kvState{}, fmt.Errorf("%s listed a null entry under %s", kv.client.servers, prefix)
	case len(pairs) == 0 && meta.LastIndex == 0:
		// Consul's own 404 has an index. One without is from something in front of it.
		return kvState{}, fmt.Errorf("%s listed nothing under %s and gave no index, so it does not answer as Consul does", kv.client.servers, prefix)
	}
	values := make(map[string][]byte, len(pairs))
	for _, pair := range pairs {
		values[pair.Key] = pair.Value
	}
	return kvState{values, meta.LastIndex}, nil
}

// describe names the missing right in a 403.
func (kv *KV) describe(prefix string, err error) error {
	if remote.StatusOf(err) == http.StatusForbidden {
		return fmt.Errorf("%s answered 403: the ACL token is unknown, or lacks read access to key_prefix %q", kv.client.servers, prefix)
	}
	return err
}
