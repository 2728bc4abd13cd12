package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/xds"
)

// token is what proxies present over TLS.
const token = "token-of-the-bench"

// No proxy opens this port.
var fleets = []xds.Gateway{{Name: fleetName, Default: true, Listeners: []xds.GatewayListener{{Name: "http", Address: netip.MustParseAddrPort("127.0.0.1:8000")}}}}

// source feeds a workload to a watcher.
type source struct {
	workload workload
	past     []move
	// sink is set before the server is ready.
	sink catalog.Sink
}

func (*source) Name() string { return "bench" }

func (s *source) Watch(ctx context.Context, sink catalog.Sink) {
	ports := map[int]uint16{}
	for _, m := range s.past {
		ports[m.Service] = m.Port
	}
	services := make([]catalog.Service, s.workload.Services)
	for service := range services {
		services[service] = s.workload.registration(move{service, cmp.Or(ports[service], instancePort)})
	}
	s.sink = sink
	sink.Update(catalog.Update{Complete: true, Services: services})
	<-ctx.Done()
}

// skipped is the time by which the clock for reports is ahead.
var skipped atomic.Int64

// musterServer is the whole product from the source onwards, with its defaults.
type musterServer struct {
	source *source
	server *xds.Server
}

func newMuster(ctx context.Context, s setup, secure *tls.Config) (*musterServer, error) {
	source := &source{workload: s.Workload, past: s.Past}
	watcher, err := watch.New(watch.Options{Sources: []catalog.Source{source}})
	if err != nil {
		return nil, err
	}
	options := xds.Options{Gateways: fleets, Metrics: prometheus.NewRegistry()}
	if secure != nil {
		options.TLS, options.Auth = secure, admitAll(source)
	}
	traffic.Now = func() time.Time { return time.Now().Add(time.Duration(skipped.Load())) }
	server, err := xds.NewServer(options)
	if err != nil {
		return nil, err
	}
	go watcher.Run(ctx, server.Apply)
	<-server.Ready()
	return &musterServer{source, server}, nil
}

// admitAll lets the token be any proxy of the workload.
func admitAll(source *source) *xds.Auth {
	credential := xds.Credential{Token: token, Gateways: []string{fleetName}, Source: source.Name()}
	for service := range source.workload.Services {
		credential.Services = append(credential.Services, serviceName(service))
	}
	return &xds.Auth{Credentials: []xds.Credential{credential}}
}

func (m *musterServer) serve(ctx context.Context, listener net.Listener) error {
	return m.server.Serve(ctx, listener)
}

func (m *musterServer) apply(_ context.Context, change move) error {
	m.source.sink.Update(catalog.Update{Services: []catalog.Service{m.source.workload.registration(change)}})
	return nil
}

// requestsOf returns how many requests have been reported in the last span of time.
func (m *musterServer) requestsOf(span time.Duration) uint64 {
	return traffic.SnapshotOf(m.server, traffic.Query{Window: span, Totals: true}).Total(func(traffic.Flow) bool { return true }).Requests
}
