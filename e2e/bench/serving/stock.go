package main

import (
	"context"
	"maps"
	"net"
	"strconv"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	cachev3 "github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	sotwv3 "github.com/envoyproxy/go-control-plane/pkg/server/sotw/v3"
	serverv3 "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"

	"github.com/muster/muster/internal/options/xdsgrpc"
)

// stock is what the three uses of go-control-plane have in common. They are given finished messages,
// each shared by all who need it, and so pay nothing for reading a catalog or translating it.
type stock struct {
	library  *library
	messages []types.Resource
	// snapshots has one for each role, however many proxies have that.
	snapshots cachev3.SnapshotCache
	served    cachev3.Cache
	version   int
}

type byRole struct{}

func (byRole) ID(node *corev3.Node) string { return node.GetCluster() }

func newStock(l *library) (*stock, error) {
	s := &stock{library: l, snapshots: cachev3.NewSnapshotCache(true, byRole{}, nil)}
	s.served = s.snapshots
	for _, r := range l.Resources {
		message, err := r.decode()
		if err != nil {
			return nil, err
		}
		s.messages = append(s.messages, message)
	}
	return s, nil
}

func (s *stock) serve(ctx context.Context, listener net.Listener) error {
	server := grpc.NewServer(xdsgrpc.Tuning(listener)...)
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, serverv3.NewServer(ctx, s.served, nil, sotwv3.WithOrderedADS()))
	return server.Serve(listener)
}

// setAll gives every role a new snapshot of the given kinds.
func (s *stock) setAll(ctx context.Context, include func(kind) bool) error {
	s.version++
	for r, indexes := range s.library.Roles {
		byType := map[string][]types.Resource{}
		for _, index := range indexes {
			if k := s.library.Resources[index].Kind; include(k) {
				byType[typeURLs[k]] = append(byType[typeURLs[k]], s.messages[index])
			}
		}
		snapshot, err := cachev3.NewSnapshot(strconv.Itoa(s.version), byType)
		if err != nil {
			return err
		}
		if err := s.snapshots.SetSnapshot(ctx, role(r).String(), snapshot); err != nil {
			return err
		}
	}
	return nil
}

func everyKind(kind) bool { return true }

// fullRebuild is the pattern of the library's example: one version, and all snapshots anew.
type fullRebuild struct{ *stock }

func newFullRebuild(ctx context.Context, s *stock) (server, error) {
	return fullRebuild{s}, s.setAll(ctx, everyKind)
}

func (f fullRebuild) apply(ctx context.Context, m move) (err error) {
	for _, index := range f.library.Assignments[m.Service] {
		if f.messages[index], err = f.library.moved(index, m); err != nil {
			return err
		}
	}
	return f.setAll(ctx, everyKind)
}

// careful touches only the snapshots that a move concerns, and only their endpoints. It hashes the
// changed assignment once, and keeps all other hashes.
type careful struct {
	*stock
	holders map[int][]role
}

func newCareful(ctx context.Context, s *stock) (server, error) {
	return careful{s, s.library.holders()}, s.setAll(ctx, everyKind)
}

func (c careful) apply(ctx context.Context, m move) error {
	for _, index := range c.library.Assignments[m.Service] {
		assignment, err := c.library.moved(index, m)
		if err != nil {
			return err
		}
		body, err := cachev3.MarshalResource(assignment)
		if err != nil {
			return err
		}
		c.version++
		name, hash := assignment.GetClusterName(), cachev3.HashResource(body)
		for _, r := range c.holders[index] {
			previous, err := c.snapshots.GetSnapshot(r.String())
			if err != nil {
				return err
			}
			next := *previous.(*cachev3.Snapshot)
			items := maps.Clone(next.Resources[types.Endpoint].Items)
			items[name] = types.ResourceWithTTL{Resource: assignment}
			next.Resources[types.Endpoint] = cachev3.Resources{Version: strconv.Itoa(c.version), Items: items}
			// Only Delta has these.
			if next.VersionMap != nil {
				hashes := maps.Clone(next.VersionMap[typeURLs[endpoints]])
				hashes[name] = hash
				next.VersionMap = maps.Clone(next.VersionMap)
				next.VersionMap[typeURLs[endpoints]] = hashes
			}
			if err := c.snapshots.SetSnapshot(ctx, r.String(), &next); err != nil {
				return err
			}
		}
	}
	return nil
}

// linear serves endpoints from a LinearCache. The other kinds differ by proxy, and stay in snapshots.
type linear struct {
	*stock
	assignments *cachev3.LinearCache
}

func newLinear(ctx context.Context, s *stock) (server, error) {
	initial := map[string]types.Resource{}
	for index, r := range s.library.Resources {
		if r.Kind == endpoints {
			initial[r.Name] = s.messages[index]
		}
	}
	assignments := cachev3.NewLinearCache(typeURLs[endpoints], cachev3.WithInitialResources(initial))
	s.served = &cachev3.MuxCache{
		Classify:      (*cachev3.Request).GetTypeUrl,
		ClassifyDelta: (*cachev3.DeltaRequest).GetTypeUrl,
		Caches: map[string]cachev3.Cache{
			typeURLs[clusters]: s.snapshots, typeURLs[endpoints]: assignments, typeURLs[listeners]: s.snapshots, typeURLs[routes]: s.snapshots,
		},
	}
	return linear{s, assignments}, s.setAll(ctx, func(k kind) bool { return k != endpoints })
}

func (l linear) apply(_ context.Context, m move) error {
	for _, index := range l.library.Assignments[m.Service] {
		assignment, err := l.library.moved(index, m)
		if err != nil {
			return err
		}
		if err := l.assignments.UpdateResource(assignment.GetClusterName(), assignment); err != nil {
			return err
		}
	}
	return nil
}
