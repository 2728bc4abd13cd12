package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"
	"golang.org/x/time/rate"

	"github.com/muster/muster/catalog/internal/remote"
)

// KV follows prefixes of Consul's key-value store.
type KV struct {
	client *client
	store  *api.KV
}

// NewKV returns a reader whose token needs read access to the prefixes, and to nothing else.
// It reads the files that the options name, and does not contact Consul.
func NewKV(options Options) (*KV, error) {
	c, err := newClient(options)
	if err != nil {
		return nil, fmt.Errorf("consul: %w", err)
	}
	// The raw client cannot list keys, so a second one shares its connections.
	config := &api.Config{Address: strings.TrimRight(c.address, "/"), HttpClient: c.http}
	if options.CAFile+options.CertFile+options.KeyFile+options.TLSServerName != "" && !strings.Contains(c.address, "://") {
		config.Scheme = "https"
	}
	consul, err := api.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("consul: %w", err)
	}
	c.http = config.HttpClient
	return &KV{client: c, store: consul.KV()}, nil
}

// WatchPrefix reports all values under the prefix, by their full keys: at once, and then after each
// change until ctx ends. It holds one blocking query, which it opens after the first report. It
// retries by itself, and reports an error while it cannot tell what is there.
func (kv *KV) WatchPrefix(ctx context.Context, prefix string, report func(values map[string][]byte, err error)) {
	defer kv.client.closeIdleConnections()
	pace, retry := rate.NewLimiter(rate.Every(feedPace), 2), remote.NewBackOff()
	for index := uint64(0); pace.Wait(ctx) == nil; {
		values, newIndex, err := kv.readWithCurrentToken(ctx, prefix, index)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errNewToken):
			index = 0
		case err != nil:
			// Consul may come back with a lower index, on which a query would block unaware.
			index = 0
			report(nil, err)
			remote.Sleep(ctx, retry.NextBackOff())
		default:
			// The values count even under an unchanged index, as after a snapshot restore.
			report(values, nil)
			retry.Reset()
			if newIndex < index {
				index = 0
			} else {
				index = max(newIndex, 1)
			}
		}
	}
}

var errNewToken = errors.New("the token has changed")

// readWithCurrentToken gives up when the token changes, since what another token sees changes with
// no change of index.
func (kv *KV) readWithCurrentToken(ctx context.Context, prefix string, index uint64) (map[string][]byte, uint64, error) {
	// On an error the old token stays, and Consul says if it is no good.
	if changed, _ := kv.client.reloadToken(); changed {
		index = 0
	}
	var watching sync.WaitGroup
	reading, stop := context.WithCancel(ctx)
	changed := false
	watching.Go(func() {
		defer stop()
		for !changed && remote.Sleep(reading, remote.TokenInterval) {
			changed, _ = kv.client.reloadToken()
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
	probing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, _, err := kv.store.Get(prefix, kv.query(probing)); err != nil {
		return nil, 0, kv.explain(prefix, err)
	}
	// The rights may be newer than the first list.
	return kv.list(ctx, prefix, 0)
}

func (kv *KV) list(ctx context.Context, prefix string, index uint64) (map[string][]byte, uint64, error) {
	timeout := requestTimeout
	if index > 0 {
		// Consul adds up to a sixteenth as jitter.
		timeout += blockingWait + blockingWait/16
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	query := kv.query(ctx)
	if index > 0 {
		query.WaitIndex, query.WaitTime = index, blockingWait
	}
	pairs, meta, err := kv.store.List(prefix, query)
	if err != nil {
		return nil, 0, kv.explain(prefix, err)
	}
	values := make(map[string][]byte, len(pairs))
	for _, pair := range pairs {
		if pair == nil {
			return nil, 0, fmt.Errorf("%s listed a null entry under %s", kv.client.address, prefix)
		}
		values[pair.Key] = pair.Value
	}
	// Consul's own 404 has an index. One without is from something in front of it.
	if len(values) == 0 && meta.LastIndex == 0 {
		return nil, 0, fmt.Errorf("%s listed nothing under %s and gave no index, so it does not answer as Consul does", kv.client.address, prefix)
	}
	return values, meta.LastIndex, nil
}

func (kv *KV) query(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{Datacenter: kv.client.datacenter, Token: *kv.client.token.Load()}).WithContext(ctx)
}

func (kv *KV) explain(prefix string, err error) error {
	if status, ok := errors.AsType[api.StatusError](err); ok && status.Code == http.StatusForbidden {
		return fmt.Errorf("%s answered 403: the ACL token is unknown, or lacks read access to key_prefix %q", kv.client.address, prefix)
	}
	return kv.client.explain(err)
}
