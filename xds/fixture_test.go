package xds

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/test/bufconn"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/internal/options/pacing"
)

const stepTimeout = 10 * time.Second

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

var (
	edge      = catalog.ProxyIdentity{Gateway: "edge"}
	webProxy  = catalog.ProxyIdentity{ID: "web-1"}
	edgeFleet = Gateway{Name: "edge", Default: true, Listeners: []GatewayListener{{Name: "http", Address: local(8080)}}}
)

// fixture is a server on an in-memory listener, inside a synctest bubble: once synctest.Wait
// returns, all that will be sent has been sent, and time passes only when the test says so.
type fixture struct {
	*Server
	t        tester
	delta    bool
	listener *bufconn.Listener
	metrics  *prometheus.Registry
	// token and capacity are sent by the clients that connect next.
	token    string
	capacity capacity.Capacity
	// stop starts the shutdown.
	stop func()
}

func inBothVariants(t *testing.T, scenario func(t *testing.T, f *fixture)) {
	t.Helper()
	for _, variant := range []string{"sotw", "delta"} {
		t.Run(variant, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { scenario(t, start(t, variant == "delta")) })
		})
	}
}

func start(t tester, delta bool) *fixture { return startWith(t, delta, Options{}) }

func startWith(t tester, delta bool, own Options) *fixture {
	f := &fixture{t: t, delta: delta, listener: bufconn.Listen(16 << 10), metrics: prometheus.NewRegistry()}
	var err error
	// Tests let hours pass on one stream.
	own.Streams = cmp.Or(own.Streams, pacing.Settings{MaxAge: 1e5 * time.Hour})
	own.Metrics, own.TrustNetwork = f.metrics, true
	f.Server, err = NewServer(own)
	must(t, err)
	f.fixedFleets = fleetsOf(t, edgeFleet)
	ctx, stop := context.WithCancel(context.Background())
	f.stop = stop
	served := make(chan error, 1)
	go func() { served <- f.Serve(ctx, f.listener) }()
	t.Cleanup(func() {
		stop()
		must(t, <-served)
	})
	return f
}

func (f *fixture) dial(ctx context.Context, _ string) (net.Conn, error) {
	return f.listener.DialContext(ctx)
}

// setGateways replaces the fleets: at once, or with the first change if there has been none.
func (f *fixture) setGateways(gateways ...Gateway) {
	f.fixedFleets = fleetsOf(f.t, gateways...)
	if f.cache.IsReady() {
		f.Apply(withFleets(merged.Change{}, fleet.Set{}))
	}
}

func fleetsOf(t tester, gateways ...Gateway) fleet.Set {
	set, err := fixedFleets(gateways)
	must(t, err)
	return set
}

// configured is [edgeFleet] with more than an embedding program can set.
func configured(t tester, edit func(*fleet.Fleet)) Gateway {
	f := fleetsOf(t, edgeFleet).Fleets[0]
	edit(f)
	return options.GatewayOf(f, fleet.Secrets{})
}

// put applies the services as one change.
func (f *fixture) put(services ...*merged.Service) { f.replace("", services...) }

// replace removes one service, if it is named, and puts others in the same change.
func (f *fixture) replace(gone string, services ...*merged.Service) {
	changed := map[catalog.ServiceName]*merged.Service{}
	if gone != "" {
		changed[named(gone)] = nil
	}
	for _, s := range services {
		changed[s.Name] = s
	}
	synctest.Wait()
	f.Apply(merged.NewChange(merged.Contents{Services: changed}))
	synctest.Wait()
}

// either picks what to expect where the variants differ.
func (f *fixture) either(sotw, delta string) string {
	if f.delta {
		return delta
	}
	return sotw
}

// metric adds up the series of one name.
func (f *fixture) metric(name string) (sum int) {
	families, err := f.metrics.Gather()
	must(f.t, err)
	for _, family := range families {
		if family.GetName() != name {
			continue
		}
		for _, m := range family.GetMetric() {
			sum += int(m.GetCounter().GetValue() + m.GetGauge().GetValue())
		}
		return sum
	}
	f.t.Fatalf("there is no metric %s", name)
	return 0
}

// expectState checks the only proxy that is connected.
func (f *fixture) expectState(state, reason string) {
	f.t.Helper()
	synctest.Wait()
	if proxies := f.Proxies(); len(proxies) != 1 || proxies[0].State != state || !strings.Contains(proxies[0].Reason, reason) {
		f.t.Fatalf("proxies are %+v, want one that is %s with reason %q", proxies, state, reason)
	}
}

// expectProblems takes a part of each cause.
func (f *fixture) expectProblems(causes ...string) {
	f.t.Helper()
	synctest.Wait()
	problems := f.Problems()
	if !slices.EqualFunc(problems, causes, func(p catalog.Problem, cause string) bool { return strings.Contains(p.Cause, cause) }) {
		f.t.Fatalf("problems are %+v, want %q", problems, causes)
	}
}

// pass moves the bubble's clock, which takes no real time.
func pass(d time.Duration) {
	synctest.Wait()
	time.Sleep(d)
	synctest.Wait()
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func named(name string) catalog.ServiceName { return catalog.ParseServiceName(name, "") }

func local(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
}

// backend is an HTTP service with an instance on each port.
func backend(name string, ports ...uint16) *merged.Service {
	s := &merged.Service{Name: named(name), Protocol: catalog.HTTP}
	for _, port := range ports {
		s.Endpoints = append(s.Endpoints, merged.Endpoint{Dial: []netip.AddrPort{local(port)}, Weight: 1})
	}
	return s
}

func routed(host string, s *merged.Service) *merged.Service {
	s.Routes = append(s.Routes, routing.Route{Rule: routing.When(routing.HostIs(host))})
	return s
}

func speaking(protocol catalog.Protocol, s *merged.Service) *merged.Service {
	s.Protocol = protocol
	return s
}

// web is the service of [webProxy].
func web(upstreams ...string) *merged.Service {
	return &merged.Service{Name: named("web"), Sidecars: []merged.Sidecar{webSidecar("node1", upstreams...)}}
}

// webSidecar has its upstreams on ports 9001, 9002 and so on.
func webSidecar(node string, upstreams ...string) merged.Sidecar {
	sidecar := merged.Sidecar{SidecarKey: merged.SidecarKey{Service: named("web"), Node: node, ProxyID: "web-1"}, InstanceID: "web-1"}
	for i, upstream := range upstreams {
		sidecar.Upstreams = append(sidecar.Upstreams, merged.Upstream{Service: named(upstream), Bind: local(uint16(9001 + i))})
	}
	return sidecar
}

func withInbound(s *merged.Service) *merged.Service {
	s.Sidecars[0].Inbound = &merged.Inbound{Bind: local(21000), App: local(80)}
	return s
}

func meshed(s *merged.Service) *merged.Service {
	s.Meshed = true
	return s
}
