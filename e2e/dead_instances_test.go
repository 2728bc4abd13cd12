package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// startEntrances returns the ways to a service with instances on these ports: a gateway and a
// sidecar over HTTP, and the same two over TCP. The catalog calls every instance healthy.
func startEntrances(t *testing.T, ports []int) (overHTTP, overTCP []string) {
	t.Helper()
	gateway, httpPort, tcpPort, gatewayTCPPort := newEdge(t), rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)
	var instances []string
	for _, port := range ports {
		instances = append(instances, fmt.Sprintf("{id: i%d, address: 127.0.0.1, port: %[1]d}", port))
	}
	server := rig.Serve(t, gateway.flag(), "--file", rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(`services:
  - {name: api, tags: [muster.protocol=http, muster.path=/], instances: [%[1]s]}
  - {name: db, tags: [muster.tcp_port=%d], instances: [%[1]s]}
  - {name: web, tags: [%[3]s, %s], instances: [{address: 127.0.0.1}]}
`, strings.Join(instances, ", "), gatewayTCPPort, upstreamTag("api", httpPort), upstreamTag("db", tcpPort))))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	server.RunEnvoy(t, rig.Delta, "--sidecar-for", "web")
	return []string{string(gateway), rig.Local(httpPort)}, []string{rig.Local(gatewayTCPPort), rig.Local(tcpPort)}
}

// failuresOf sends a request from several clients at once, and counts what is not a 200.
func failuresOf(request rig.Request, clients, each int) map[string]int {
	var mu sync.Mutex
	var all sync.WaitGroup
	failures := map[string]int{}
	for range clients {
		all.Go(func() {
			for range each {
				if response, err := request.Try(); err != nil || response.Status != http.StatusOK {
					mu.Lock()
					failures[fmt.Sprint(response.Status, " ", response.Body, " ", err)]++
					mu.Unlock()
				}
			}
		})
	}
	all.Wait()
	return failures
}

func TestDeadInstancesCostNoRequestWhileOneIsAlive(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ dead, alive, clients int }{{10, 10, 4}, {9, 1, 4}, {24, 12, 1}} {
		t.Run(fmt.Sprintf("%d dead and %d alive", c.dead, c.alive), func(t *testing.T) {
			t.Parallel()
			// The dead ones are neighbours in the order of addresses, as those of one rack are.
			var ports []int
			for range c.dead {
				ports = append(ports, rig.FreePort(t))
			}
			for range c.alive {
				ports = append(ports, rig.StartBackend(t, "alive").Port)
			}
			overHTTP, overTCP := startEntrances(t, ports)
			for i, entrance := range append(overHTTP, overTCP...) {
				if failures := failuresOf(rig.Request{To: entrance, Method: http.MethodPost, Body: []byte("a")}, c.clients, 50); len(failures) > 0 {
					t.Errorf("at entrance %d: %v", i, failures)
				}
			}
		})
	}
}

func TestLargeUploadsAvoidAnInstanceThatIsKnownToBeDead(t *testing.T) {
	t.Parallel()
	overHTTP, _ := startEntrances(t, []int{rig.FreePort(t), rig.StartBackend(t, "alive").Port})
	m := startMesh(t, rig.Delta, "http")
	m.backends[0].Stop()
	for i, entrance := range append(overHTTP, m.entrances[:]...) {
		// These are small enough to be sent again, and find the dead instance.
		_, err := rig.Request{To: entrance}.Spread(20)
		rig.Check(t, err)
		if failures := failuresOf(rig.Request{To: entrance, Method: http.MethodPost, Body: make([]byte, 2<<20)}, 2, 10); len(failures) > 0 {
			t.Errorf("at entrance %d: %v", i, failures)
		}
	}
}

func TestTheOnlyInstanceIsUsedAsSoonAsItIsBack(t *testing.T) {
	t.Parallel()
	port := rig.FreePort(t)
	overHTTP, overTCP := startEntrances(t, []int{port})
	for _, entrance := range append(overHTTP, overTCP...) {
		if response, _ := (rig.Request{To: entrance}).Try(); response.Status == http.StatusOK {
			t.Fatal("a dead instance has answered")
		}
	}
	rig.StartBackendAt(t, "back", "127.0.0.1", port)
	for _, entrance := range append(overHTTP, overTCP...) {
		rig.Request{To: entrance}.Expect(t, http.StatusOK)
	}
}

// startClosingService answers the first request of each connection, and closes it on reading the
// second, as a server does whose idle timeout has just run out. It counts the POSTs that it reads.
func startClosingService(t *testing.T) (port int, posts *atomic.Int64) {
	t.Helper()
	port, posts = rig.FreePort(t), new(atomic.Int64)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", rig.Local(port))
	rig.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	serve := func(conn net.Conn) {
		defer func() { _ = conn.Close() }()
		reader := bufio.NewReader(conn)
		for _, answer := range []string{"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", ""} {
			request, err := http.ReadRequest(reader)
			if err != nil {
				return
			}
			if request.Method == http.MethodPost {
				posts.Add(1)
			}
			_, _ = io.Copy(io.Discard, request.Body)
			_, _ = io.WriteString(conn, answer)
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	return port, posts
}

func TestOnlyAnIdempotentRequestIsResentWhenAPooledConnectionCloses(t *testing.T) {
	t.Parallel()
	port, posts := startClosingService(t)
	w := startMusterWays(t, port)
	for name, way := range w.byName() {
		for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodDelete} {
			if failures := failuresOf(rig.Request{To: way, Method: method, Body: []byte("a")}, 1, 20); len(failures) > 0 {
				t.Errorf("%s by the %s: %v", method, name, failures)
			}
		}
		posts.Store(0)
		// A client cannot ask for more.
		asking := http.Header{"X-Envoy-Retry-On": {"reset,5xx"}}
		if failures := failuresOf(rig.Request{To: way, Method: http.MethodPost, Header: asking}, 1, 20); posts.Load() != 20 || len(failures) == 0 {
			t.Errorf("20 POSTs by the %s arrived %d times, and failed as %v", name, posts.Load(), failures)
		}
	}
}

func TestAConnectInstanceIsEjectedAfterFiveErrorsInARow(t *testing.T) {
	t.Parallel()
	consul, upstreamPort := rig.StartConsul(t, rig.ConsulOptions{}), rig.FreePort(t)
	failing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	t.Cleanup(failing.Close)
	setEntry(t, consul, &api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "api", Protocol: "http"})
	for _, b := range []*rig.Backend{{Name: "api-1", IP: "127.0.0.1", Port: rig.Port(failing.Listener.Addr().String())}, rig.StartBackend(t, "api-2"), rig.StartBackend(t, "api-3")} {
		consul.Register(t, withSidecar("api", b, rig.FreePort(t), calling()))
	}
	consul.Register(t, withSidecar("web", rig.StartBackend(t, "web-1"), rig.FreePort(t), calling(upstream("api", upstreamPort))))
	server := rig.Serve(t, "--consul", consul.Addr, "--default-policy", "allow")
	for _, instance := range []string{"api-1", "api-2", "api-3", "web-1"} {
		server.RunEnvoy(t, rig.Delta, "--sidecar-for", instance)
	}
	server.AwaitSynced(t, 4)
	// Envoy ejects on its main thread, so one more request may be on its way by then.
	if failures := failuresOf(local(upstreamPort), 1, 60); len(failures) != 1 || failures["500  <nil>"] < 5 || failures["500  <nil>"] > 7 {
		t.Errorf("the failures are %v, want five of 500", failures)
	}
}
