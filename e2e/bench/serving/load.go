package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

const (
	// arriving proxies are connecting at any one time, which no listener's backlog is too short for.
	arriving     = 128
	clientWindow = 16 << 20
)

// load is the proxies of one run, and what they should hold.
type load struct {
	pool    *pool
	library *library
	holders map[int][]role
	members map[role]int
	proxies []*proxy
	// current is the library's resources after the moves so far.
	current []*resource

	received [kinds]atomic.Int64
	round    atomic.Pointer[round]
}

// round is one move on its way.
type round struct {
	awaited []*resource
	missing atomic.Int64
	// done gets the time at which the last ACK was sent.
	done chan time.Time
}

func newLoad(w workload, l *library, known *pool, sidecars, gateways int) *load {
	load := &load{pool: known, library: l, holders: l.holders(), members: map[role]int{}, current: slices.Clone(l.Resources)}
	for i := range gateways + sidecars {
		r := w.gatewayRole()
		if i >= gateways {
			r = role((i - gateways) % w.Services)
		}
		load.proxies = append(load.proxies, &proxy{role: r, node: w.node(r, load.members[r])})
		load.members[r]++
	}
	return load
}

// connect gives each proxy a connection of its own, and returns once all lack nothing. Until hangUp,
// which is always to be called, a stream that ends is reported to fail.
func (l *load) connect(ctx context.Context, address string, s setup, fail func(error)) (hangUp func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	hangUp = func() {
		cancel()
		following.Wait()
	}
	transport := insecure.NewCredentials()
	if s.Certificate != nil {
		config, err := s.Certificate.forClient()
		if err != nil {
			return hangUp, err
		}
		transport, ctx = credentials.NewTLS(config), metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	var ready sync.WaitGroup
	turns := make(chan struct{}, arriving)
	for _, p := range l.proxies {
		turns <- struct{}{}
		ready.Add(1)
		arrived := sync.OnceFunc(func() {
			<-turns
			ready.Done()
		})
		following.Go(func() {
			defer arrived()
			if err := l.run(ctx, p, address, transport, s.Delta, arrived); ctx.Err() == nil {
				fail(fmt.Errorf("proxy %s: %w", p.node.GetId(), err))
			}
		})
	}
	ready.Wait()
	return hangUp, context.Cause(ctx)
}

func (l *load) run(ctx context.Context, p *proxy, address string, transport credentials.TransportCredentials, delta bool, ready func()) error {
	dial := func() (*grpc.ClientConn, error) {
		return grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(transport), grpc.WithNoProxy(),
			grpc.WithStaticStreamWindowSize(clientWindow), grpc.WithStaticConnWindowSize(clientWindow),
			grpc.WithDisableRetry(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	}
	connection, err := dial()
	if err != nil {
		return err
	}
	defer connection.Close() //nolint:errcheck // It fails only if it is closed already.
	w, err := openStream(ctx, discoveryv3.NewAggregatedDiscoveryServiceClient(connection), p.node, delta)
	if err != nil {
		return err
	}
	if p.reporter == nil {
		return p.follow(w, l, ready)
	}
	// The trial of reports speaks only Delta.
	ads := w.(*deltaStream).inner
	openReports := sync.OnceValue(func() error { return p.reporter.open(ctx, connection, ads, dial) })
	var reportsErr error
	err = p.follow(w, l, func() {
		if reportsErr = openReports(); reportsErr != nil {
			_ = connection.Close() // That ends the stream.
		} else {
			ready()
		}
	})
	return cmp.Or(reportsErr, err)
}

// expect begins a round. Some proxy must hold the service's endpoints.
func (l *load) expect(m move) (done <-chan time.Time, err error) {
	r := &round{done: make(chan time.Time, 1)}
	for _, index := range l.library.Assignments[m.Service] {
		assignment, err := l.library.moved(index, m)
		if err != nil {
			return nil, err
		}
		if l.current[index], err = l.pool.ofMessage(endpoints, assignment); err != nil {
			return nil, err
		}
		r.awaited = append(r.awaited, l.current[index])
		for _, holder := range l.holders[index] {
			r.missing.Add(int64(l.members[holder]))
		}
	}
	if r.missing.Load() == 0 {
		return nil, fmt.Errorf("no proxy holds %s", serviceName(m.Service))
	}
	l.round.Store(r)
	return r.done, nil
}

func (l *load) acknowledged(fresh []*resource) {
	r := l.round.Load()
	for _, each := range fresh {
		if r != nil && slices.Contains(r.awaited, each) && r.missing.Add(-1) == 0 {
			r.done <- time.Now()
		}
	}
}

// configReceived counts the clusters, listeners and route tables that have arrived so far.
func (l *load) configReceived() int64 {
	return l.received[clusters].Load() + l.received[listeners].Load() + l.received[routes].Load()
}

func (l *load) allReceived() int64 { return l.configReceived() + l.received[endpoints].Load() }

func (l *load) verify() error {
	for _, p := range l.proxies {
		var want []*resource
		for _, index := range l.library.Roles[p.role] {
			want = append(want, l.current[index])
		}
		if err := p.verify(want); err != nil {
			return err
		}
	}
	return nil
}
