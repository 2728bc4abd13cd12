package reports

import (
	"context"
	"io"
	"slices"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/xds/internal/ads"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/transport"
)

// viewTimeout is how long a stream may wait for the catalog and for its proxy's registration. Envoy then opens another.
const viewTimeout = time.Minute

// follower follows the view of an Envoy that reports on a stream of its own. Its ADS stream may be at another replica, so
// it is identified and authorised here again, by the same rules.
type follower struct {
	cache *cache.Cache
	peer  ads.Peer
	// principal is nil where nothing more is to be authorised: no credential is asked for, or the node has settled it.
	principal  *auth.Principal
	authorized auth.Proxy
	client     cache.Client
	watch      *cache.Watch[cache.View]
	// changed has a value when update is due.
	changed chan struct{}
	// view is the newest that the proxy may have.
	view atomic.Pointer[cache.View]
}

// follow returns once a node has a view that it is authorised for. Its error is io.EOF if none came in time.
func follow(ctx context.Context, c *cache.Cache, node *corev3.Node) (f *follower, err error) {
	f = &follower{cache: c, changed: make(chan struct{}, 1)}
	if f.peer, f.client, err = ads.Identify(ctx, node); err != nil {
		return nil, err
	}
	if f.peer.Kind.Proxyless {
		return nil, status.Error(codes.InvalidArgument, "only Envoy reports")
	}
	principal := transport.PrincipalOf(ctx)
	switch {
	case principal == nil:
	case f.peer.Kind.AuthorizeAs != nil:
		_, err = principal.Authorize(f.peer.Kind.AuthorizeAs(f.peer.Identity))
	case principal.Method() != auth.None:
		f.principal = principal
	}
	if err != nil {
		return nil, err
	}
	// Building a view takes a large stack, which this goroutine would keep for the life of the stream.
	done := make(chan error)
	go func() { done <- f.awaitView(ctx) }()
	if err := <-done; err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *follower) awaitView(ctx context.Context) error {
	timeout := time.After(viewTimeout)
	for event := f.cache.Ready(); f.view.Load() == nil; event = f.changed {
		wait := func() error {
			select {
			case <-event:
				return nil
			case <-timeout:
				return io.EOF
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		var err error
		if f.principal == nil {
			err = wait()
		} else {
			// Otherwise it would take a place of the streams of xDS that wait with the same credential.
			err = f.principal.WhileQueued(wait)
		}
		if err == nil {
			err = f.update()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// update takes on the cache's newest view, if that is no error and the proxy may have it.
func (f *follower) update() error {
	view := f.watchOf(f.client)
	if f.principal != nil && len(view.ConflictingOwners) > 0 {
		proved := []auth.Proxy{f.authorized}
		if !slices.Contains(view.ConflictingOwners, f.authorized) {
			proved = slices.DeleteFunc(slices.Clone(view.ConflictingOwners), func(owner auth.Proxy) bool { return !f.principal.CanAuthorize(owner) })
		}
		if len(proved) == 1 {
			view = f.watchOf(f.client.Of(proved[0]))
		}
	}
	if view.Exact != nil {
		view = f.watchOf(*view.Exact)
	}
	if view.Err != nil {
		return nil //nolint:nilerr // The proxy keeps its last view too.
	}
	if f.principal != nil && (f.view.Load() == nil || view.Owner != f.authorized) {
		if _, err := f.principal.Authorize(view.Owner); err != nil {
			return err
		}
		f.authorized = view.Owner
	}
	f.view.Store(view)
	return nil
}

// watchOf subscribes to the view of a client, in place of any other, and returns its newest value.
func (f *follower) watchOf(client cache.Client) *cache.View {
	if f.watch == nil || client != f.client {
		next := f.cache.WatchView(client, func(time.Time) {
			select {
			case f.changed <- struct{}{}:
			default:
			}
		})
		f.close()
		f.client, f.watch = client, next
	}
	return f.watch.Value()
}

func (f *follower) close() {
	if f.watch != nil {
		f.watch.Close()
	}
}
