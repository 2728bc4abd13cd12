package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

const floodedCatalog = `services:
  - {name: well, tags: [muster.protocol=http, muster.host=well], instances: [{address: 127.0.0.1, port: %d}]}
  - {name: h1, tags: [muster.protocol=http, muster.host=h1], instances: [{address: 127.0.0.1, port: %d}]}
  - {name: h2, tags: [muster.protocol=http2, muster.host=h2], instances: [{address: 127.0.0.1, port: %[2]d}]}
  - {name: greedy, tags: [muster.protocol=http, muster.host=greedy, muster.max_requests=100000, muster.max_connections=100000], instances: [{address: 127.0.0.1, port: %[2]d}]}
  - {name: tcp, tags: [muster.tcp_port=%d], instances: [{address: 127.0.0.1, port: %[2]d}]}
  - {name: web, tags: [%[4]s], instances: [{address: 127.0.0.1}]}
`

// floodedProxy is one proxy that leads to a healthy service, well, and to several that hang.
type floodedProxy struct {
	*rig.Envoy
	hung *rig.HungBackend
	// addresses are where the proxy takes requests, by service.
	addresses map[string]string
	readiness string
}

type proxyStarter func(*rig.Server, testing.TB, rig.Limits, ...string) *rig.Envoy

var (
	byMusterRun    proxyStarter = (*rig.Server).RunEnvoyWithin
	byOwnBootstrap proxyStarter = (*rig.Server).RunBootstrapWithin
)

// startFloodedProxy takes "gateway" or "sidecar" for the role.
func startFloodedProxy(t *testing.T, role string, start proxyStarter, limits rig.Limits, args ...string) *floodedProxy {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("Envoy can read its own limits only on Linux")
	}
	p := &floodedProxy{hung: rig.StartHungBackend(t, "hung"), addresses: map[string]string{}, readiness: rig.Local(rig.FreePort(t))}
	gateway, tcpPort := newEdge(t), rig.FreePort(t)
	var upstreams []string
	for _, service := range []string{"well", "h1", "h2", "greedy", "tcp"} {
		port := rig.FreePort(t)
		upstreams = append(upstreams, upstreamTag(service, port))
		if p.addresses[service] = rig.Local(port); role == "gateway" {
			p.addresses[service] = string(gateway)
		}
	}
	identity := "--sidecar-for=web"
	if role == "gateway" {
		identity, p.addresses["tcp"] = "--gateway=edge", rig.Local(tcpPort)
	}
	catalog := fmt.Sprintf(floodedCatalog, rig.StartBackend(t, "well").Port, p.hung.Port, tcpPort, strings.Join(upstreams, ", "))
	server := rig.Serve(t, gateway.flag(), "--file", rig.WriteFile(t, "catalog.yaml", catalog))
	p.Envoy = start(server, t, limits, append(args, identity, "--ready-addr", p.readiness)...)
	p.request("well").AwaitStatus(t, http.StatusOK)
	return p
}

func (p *floodedProxy) request(service string) rig.Request {
	return rig.Request{To: p.addresses[service], Host: service}
}

// expectWell checks the healthy service, with a small request and a large one, and the proxy's own pages.
func (p *floodedProxy) expectWell(t *testing.T) {
	t.Helper()
	upload := p.request("well")
	upload.Method, upload.Body = http.MethodPost, make([]byte, 1<<20)
	p.request("well").Expect(t, http.StatusOK)
	upload.Expect(t, http.StatusOK)
	p.expectReady(t)
}

func (p *floodedProxy) expectReady(t *testing.T) {
	t.Helper()
	rig.Request{To: p.readiness, Path: "/ready"}.Expect(t, http.StatusOK)
	p.Admin(t, "/server_info")
}

// end ends floods, and waits until the proxy has let go of them.
func (p *floodedProxy) end(t *testing.T, floods ...*rig.Flood) {
	t.Helper()
	for _, flood := range floods {
		flood.End()
	}
	rig.Await(t, "the flood to end", func() error {
		if open := p.Sum(t, `^listener\.127[^w]*\.downstream_cx_active$`); open > 0 {
			return fmt.Errorf("%d connections are open", open)
		}
		return nil
	})
}

func expectHeld(t *testing.T, what string, flood *rig.Flood, held, sent int64) {
	t.Helper()
	if flood.Held.Load() != held || flood.Refused.Load() != sent-held {
		t.Errorf("%s: %d of %d are held and %d refused, want %d held and the rest refused", what, flood.Held.Load(), sent, flood.Refused.Load(), held)
	}
}

func TestAHungServiceLeavesDescriptorsForTheRest(t *testing.T) {
	t.Parallel()
	// Only the hard limit counts, as the soft one is raised to it.
	p := startFloodedProxy(t, "gateway", byMusterRun, rig.Limits{Descriptors: 2048, SoftDescriptors: 256})
	if runs := p.Sum(t, `lua\.executions$`); runs > 0 {
		t.Errorf("a small request has run %d scripts", runs)
	}
	flood := p.hung.Flood(t, p.request("h1"), 1228)
	p.expectWell(t)
	expectHeld(t, "h1", flood, 256, 1228)
}

func TestEveryKindOfHungServiceKeepsToItsShare(t *testing.T) {
	t.Parallel()
	const descriptors, requests, connections = 384, 32, 36
	for name, c := range map[string]struct {
		role  string
		start proxyStarter
	}{"gateway from a file": {"gateway", byOwnBootstrap}, "sidecar": {"sidecar", byMusterRun}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startFloodedProxy(t, c.role, c.start, rig.Limits{Descriptors: descriptors})
			socket := p.request("h1")
			socket.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
			// Two services hang at a time. One of them has tags that ask for more than its share.
			greedy := p.hung.Flood(t, p.request("greedy"), descriptors)
			for kind, c := range map[string]struct {
				rig.Request
				held int64
			}{"HTTP/2": {p.request("h2"), requests}, "WebSocket": {socket, requests}, "TCP": {p.request("tcp"), connections}} {
				flood := p.hung.Flood(t, c.Request, descriptors)
				p.expectWell(t)
				expectHeld(t, kind, flood, c.held, descriptors)
				flood.End()
			}
			expectHeld(t, "HTTP/1", greedy, requests, descriptors)
		})
	}
}

func TestThousandsOfSlowRequestsAreAnswered(t *testing.T) {
	t.Parallel()
	const count = 2048
	p := startFloodedProxy(t, "gateway", byMusterRun, rig.Limits{Descriptors: 16_384, MemoryMiB: 256})
	flood := p.hung.Flood(t, p.request("h1"), count+1)
	expectHeld(t, "h1", flood, count, count+1)
	p.expectWell(t)
	p.hung.Release()
	rig.Await(t, "every answer", func() error {
		if answered := flood.Answered.Load(); answered < count {
			return fmt.Errorf("there are %d", answered)
		}
		return nil
	})
}

func TestLargeRequestsToAHungServiceLeaveMemoryForTheRest(t *testing.T) {
	t.Parallel()
	// The service's eighth of the memory is full with the last of those that are held.
	const memoryMiB, held, sent, size = 128, 17, 24, 1<<20 - 4<<10
	chunked := http.Header{"Transfer-Encoding": {"chunked"}}
	for role, start := range map[string]proxyStarter{"gateway": byMusterRun, "sidecar": byOwnBootstrap} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			p := startFloodedProxy(t, role, start, rig.Limits{MemoryMiB: memoryMiB})
			// Each flood finds the share that the one before it has given back.
			for _, c := range []struct {
				kind string
				rig.Request
			}{
				{"chunks", rig.Request{Body: make([]byte, size), Header: chunked}},
				{"bodies", rig.Request{Body: make([]byte, size)}},
				{"headers", rig.Request{Header: http.Header{"Cookie": {strings.Repeat("a", size/3)}}}},
			} {
				c.To, c.Host = p.addresses["h1"], "h1"
				p.awaitRoom(t, c.Request)
				flood := p.hung.Flood(t, c.Request, sent)
				p.expectWell(t)
				expectHeld(t, c.kind, flood, held, sent)
				p.end(t, flood)
			}
			small := rig.Request{To: p.addresses["h2"], Host: "h2", Header: chunked, Body: []byte("a")}
			expectHeld(t, "small bodies in chunks", p.hung.Flood(t, small, 3*held), 3*held, 3*held)
			upload := rig.Request{To: p.addresses["well"], Host: "well", Method: http.MethodPost, Body: make([]byte, size)}
			if failures := failuresOf(upload, 2, held); len(failures) > 0 {
				t.Errorf("uploads that have ended still count: %v", failures)
			}
		})
	}
}

// awaitRoom waits until the proxy takes a large request, which it notices a moment after a flood has ended.
func (p *floodedProxy) awaitRoom(t *testing.T, request rig.Request) {
	t.Helper()
	rig.Await(t, "room for a large request", func() error {
		one := p.hung.Flood(t, request, 1)
		if p.end(t, one); one.Held.Load() == 0 {
			return errors.New("it is refused")
		}
		return nil
	})
}

func TestReadinessAnswersWhileEveryConnectionIsTaken(t *testing.T) {
	t.Parallel()
	const descriptors, connections = 384, 116
	p := startFloodedProxy(t, "gateway", byMusterRun, rig.Limits{Descriptors: descriptors})
	p.end(t)
	for range connections {
		p.request("well").Hold(t).Expect(t, "well")
	}
	if response, err := p.request("well").Try(); err == nil {
		t.Errorf("one connection more is answered with %d", response.Status)
	}
	p.expectReady(t)
}

func TestAProxyShedsLoadWhileItsHeapIsFull(t *testing.T) {
	t.Parallel()
	const memoryMiB = 96
	p := startFloodedProxy(t, "gateway", byMusterRun, rig.Limits{MemoryMiB: memoryMiB})
	// Headers that never end are no request to any service, and count against none.
	unfinished := []byte("GET / HTTP/1.1\r\nCookie: " + strings.Repeat("a", 500<<10))
	var connections []net.Conn
	rig.Await(t, "Envoy to shed load", func() error {
		for range min(8, 2*memoryMiB-len(connections)) {
			connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", p.addresses["well"])
			rig.Check(t, err)
			connections = append(connections, connection)
			_, _ = connection.Write(unfinished) // Envoy may have closed it.
		}
		if p.Sum(t, `^overload\..*\.(shed_load_count|stop_accepting_requests\.active)$`) == 0 {
			return fmt.Errorf("it holds %d connections", len(connections))
		}
		return nil
	})
	p.expectReady(t)
	for _, connection := range connections {
		_ = connection.Close()
	}
	p.request("well").AwaitStatus(t, http.StatusOK)
}
