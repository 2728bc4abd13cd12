package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/assemble"
	"github.com/muster/muster/catalog/internal/dialect/parsers"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/catalog/internal/remote/remotetest"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
)

// The addresses of the engines in a network in memory. Nothing is sent to them.
const (
	localEngine, localSocket = "unix:///run/test.sock", "socket-0.invalid:80"
	engineA, engineB         = "192.0.2.1:2375", "192.0.2.2:2375"
)

// moment is far less than any interval, so what shows within it came from an event.
const moment = 200 * time.Millisecond

// observer is a sink, which assembles what it is told.
type observer struct {
	t     *testing.T
	rules assemble.Rules

	mu       sync.Mutex
	services map[string]catalog.Service
	last     catalog.Update
	failure  error
}

func newObserver(t *testing.T, mode catalog.AddressMode, tags fleet.Tags) *observer {
	t.Helper()
	edge := &fleet.Fleet{Name: "edge", Namespaces: []string{catalog.DefaultNamespace}, Tags: tags}
	edge.Tags.Dialects = []fleet.Dialect{fleet.Traefik}
	dialects, err := parsers.For(edge)
	if err != nil {
		t.Fatal(err)
	}
	return &observer{t: t, services: map[string]catalog.Service{}, rules: assemble.Rules{
		Preference: address.Preference{Mode: mode}, Policy: address.Policy{AllowLoopback: true}, Fleets: []assemble.Fleet{{Fleet: edge, Parsers: dialects}},
	}}
}

func (o *observer) Update(update catalog.Update) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if text, _ := json.Marshal(update); strings.Contains(string(text), secret) {
		o.t.Errorf("an update holds a container's environment or command: %s", text)
	}
	for _, service := range update.Services {
		o.services[service.Name.Name] = service
	}
	for _, name := range update.Removed {
		delete(o.services, name.Name)
	}
	if o.last = update; !update.Failing {
		o.failure = nil
	}
}

func (o *observer) Fail(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.failure = err
}

func (o *observer) assembled() (all []*merged.Service) {
	for _, name := range slices.Sorted(maps.Keys(o.services)) {
		all = append(all, assemble.Service(assemble.Input{Service: new(o.services[name]), Source: sourceName}, o.rules))
	}
	return all
}

// expect compares where each service is dialled, or else each of its backends. It wants a failure or a problem with the
// text, or neither if that is empty.
func (o *observer) expect(dialled, text string) {
	o.t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	var words, causes []string
	add := func(name string, endpoints []merged.Endpoint) {
		var targets []netip.AddrPort
		for _, e := range endpoints {
			targets = append(targets, e.Dial...)
		}
		words = append(words, fmt.Sprint(name, "=", targets))
	}
	problems := slices.Clone(o.last.Problems)
	for _, service := range o.assembled() {
		problems = append(problems, service.Problems...)
		if len(service.Backends) == 0 {
			add(service.Name.Name, service.Endpoints)
		}
		for _, backend := range service.Backends {
			add("@"+backend.Name.Name, backend.Endpoints)
		}
	}
	for _, p := range problems {
		causes = append(causes, p.Severity.String()+": "+p.Cause)
	}
	if o.failure != nil {
		causes = append(causes, "failure: "+o.failure.Error())
	}
	if got := strings.Join(words, " "); got != dialled {
		o.t.Errorf("dialled are %s, want %s", got, dialled)
	}
	if got := strings.Join(causes, "; "); (got == "") != (text == "") || !strings.Contains(got, text) {
		o.t.Errorf("the problems are %q, want %q", got, text)
	}
}

// peerConn is a connection in memory that seems to come from an IP.
type peerConn struct {
	net.Conn
	peer netip.AddrPort
}

func (c peerConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.peer) }

// open returns a source on a network in memory. No variable of the user's affects it.
func open(t *testing.T, network remotetest.Network, options Options, self process) catalog.Source {
	t.Helper()
	options.Address = cmp.Or(options.Address, localEngine)
	opened, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	s := opened.(*source)
	s.self = func() process { return self }
	for _, c := range s.clients {
		c.transport.Base.DialContext = func(ctx context.Context, kind, address string) (net.Conn, error) {
			connection, err := network.Dial(ctx, kind, address)
			if peer, notIP := netip.ParseAddrPort(address); err == nil && notIP == nil {
				return peerConn{connection, peer}, nil
			}
			return connection, err
		}
	}
	return s
}

// watch runs a source until the test ends, and lets its first read finish.
func (o *observer) watch(source catalog.Source) *observer {
	o.t.Cleanup(remote.Start(o.t.Context(), func(ctx context.Context) { source.Watch(ctx, o) }))
	remotetest.Pass(moment)
	return o
}

// follow watches one local engine with default settings.
func follow(t *testing.T, engine *fakeEngine) (*observer, *remotetest.Server) {
	t.Helper()
	network := remotetest.Network{}
	server := network.Serve(t, localSocket, engine)
	return newObserver(t, "", fleet.Tags{}).watch(open(t, network, Options{}, process{})), server
}
