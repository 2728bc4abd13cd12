package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/hashicorp/consul/api"
	"golang.org/x/time/rate"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

// KV follows prefixes of Consul's key-value store.
type KV struct {
	client *client
	prober *prober
}

// NewKV returns a reader whose token needs read access to the prefixes, and to nothing else.
// It reads the files that the options name, and does not contact Consul.
func NewKV(options Options) (*KV, error) {
	c, err := newClient(options)
	if err != nil {
		return nil, fmt.Errorf("consul: %w", err)
	}
	p, err := newProber(c)
	if err != nil {
		return nil, fmt.Errorf("consul: %w", err)
	}
	return &KV{client: c, prober: p}, nil
}

// Location says which Consul is read.
func (kv *KV) Location() catalog.Location { return kv.client.location() }

// WatchPrefix reports all values under the prefix, by their full keys: at once, after each change,
// and again about every 10 s, until ctx ends. The caller must not change them. It holds one blocking
// query, which it opens after the first report. It retries by itself, and reports an error while it
// cannot tell what is there. It also reports one just before values whose missing keys may not be gone.
func (kv *KV) WatchPrefix(ctx context.Context, prefix string, report func(values map[string][]byte, err error)) {
	defer kv.client.closeIdleConnections()
	defer kv.prober.client.closeIdleConnections()
	var last kvState
	load := func(ctx context.Context) (err error) {
		kv.client.token.Reload()
		last.values, last.index, err = kv.read(ctx, prefix, 0)
		return err
	}
	if !persist(ctx, func(ctx context.Context) error { return kv.prober.Attempt(ctx, load) }, func(err error) { report(nil, err) }) {
		return
	}
	if report(last.values, nil); ctx.Err() != nil {
		return
	}

	beats, readings := make(chan struct{}, 1), make(chan kvReading)
	defer kv.prober.start(ctx, beats)()
	var following sync.WaitGroup
	defer following.Wait()
	index := max(last.index, 1)
	following.Go(func() { kv.follow(ctx, prefix, index, readings) })
	for failing := false; ; {
		select {
		case read := <-readings:
			kv.prober.Note(read.err)
			if failing = read.err != nil; failing {
				report(nil, read.err)
				continue
			}
			if last.lostKeysUnwritten(read.values, read.index) {
				report(nil, remote.SuspectError("keys vanished with no rise of its index"))
			}
			// The values count even under an unchanged index, as after a snapshot restore.
			last = read.kvState
			report(last.values, nil)
		case <-beats:
			if confirm, probeErr := kv.prober.Take(); probeErr != nil {
				report(nil, probeErr)
			} else if confirm && !failing {
				report(last.values, nil)
			}
		case <-ctx.Done():
			return
		}
	}
}

type kvReading struct {
	kvState
	err error
}

func (kv *KV) follow(ctx context.Context, prefix string, index uint64, readings chan<- kvReading) {
	pace, retry := rate.NewLimiter(rate.Every(minQueryInterval), 2), remote.NewBackOff()
	for pace.Wait(ctx) == nil {
		values, newIndex, err := kv.readWithCurrentToken(ctx, prefix, index)
		// After a failure Consul may come back with a lower index, on which a query would block unaware.
		if err != nil || newIndex < index {
			index = 0
		} else {
			index = max(newIndex, 1)
		}
		if errors.Is(err, errNewToken) || ctx.Err() != nil {
			continue
		}
		select {
		case readings <- kvReading{kvState{values, newIndex}, err}:
		case <-ctx.Done():
		}
		if err == nil {
			retry.Reset()
		} else {
			remote.Sleep(ctx, retry.NextBackOff())
		}
	}
}

type kvState struct {
	values map[string][]byte
	index  uint64
}

// lostKeysUnwritten goes by the fact that deleting a key raises the index of its prefix. That the index falls
// proves nothing alone: it does when Consul forgets old deletions.
func (s kvState) lostKeysUnwritten(values map[string][]byte, index uint64) bool {
	for key := range s.values {
		if _, kept := values[key]; !kept {
			return index <= s.index
		}
	}
	return false
}

var errNewToken = errors.New("the token has changed")

// readWithCurrentToken gives up when the token changes, since what another token sees changes with
// no change of index.
func (kv *KV) readWithCurrentToken(ctx context.Context, prefix string, index uint64) (map[string][]byte, uint64, error) {
	// On an error the old token stays, and Consul says if it is no good.
	rotated := kv.client.token.Reload()
	if rotated {
		index = 0
	}
	var watching sync.WaitGroup
	reading, stop := context.WithCancel(ctx)
	changed := false
	watching.Go(func() {
		defer stop()
		for !changed && remote.Sleep(reading, remote.TokenInterval) {
			changed = kv.client.token.Reload()
		}
	})
	values, newIndex, err := kv.read(reading, prefix, index)
	stop()
	if watching.Wait(); changed {
		return nil, 0, errNewToken
	}
	return values, newIndex, err
}

// read tells an empty prefix from missing rights. Consul lists nothing in both cases, but refuses
// to read a single key in the second.
func (kv *KV) read(ctx context.Context, prefix string, index uint64) (map[string][]byte, uint64, error) {
	values, newIndex, err := kv.list(ctx, prefix, index)
	if err != nil || len(values) > 0 {
		return values, newIndex, err
	}
	probe, cancel := kv.client.query(ctx, 0)
	defer cancel()
	if _, _, err := kv.client.api.KV().Get(prefix, probe); err != nil {
		return nil, 0, kv.describe(prefix, err)
	}
	// The rights may be newer than the first list.
	return kv.list(ctx, prefix, 0)
}

func (kv *KV) list(ctx context.Context, prefix string, index uint64) (map[string][]byte, uint64, error) {
	query, cancel := kv.client.query(ctx, index)
	defer cancel()
	pairs, meta, err := kv.client.api.KV().List(prefix, query)
	if err != nil {
		return nil, 0, kv.describe(prefix, err)
	}
	values := make(map[string][]byte, len(pairs))
	for _, pair := range pairs {
		if pair == nil {
			return nil, 0, fmt.Errorf("%s listed a null entry under %s", kv.client.servers, prefix)
		}
		values[pair.Key] = pair.Value
	}
	// Consul's own 404 has an index. One without is from something in front of it.
	if len(values) == 0 && meta.LastIndex == 0 {
		return nil, 0, fmt.Errorf("%s listed nothing under %s and gave no index, so it does not answer as Consul does", kv.client.servers, prefix)
	}
	return values, meta.LastIndex, nil
}

func (kv *KV) describe(prefix string, err error) error {
	if status, ok := errors.AsType[api.StatusError](err); ok && status.Code == http.StatusForbidden {
		return fmt.Errorf("%s answered 403: the ACL token is unknown, or lacks read access to key_prefix %q", kv.client.servers, prefix)
	}
	return kv.client.describe(err)
}
