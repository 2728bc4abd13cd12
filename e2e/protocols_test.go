package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/muster/muster/e2e/internal/rig"
)

// mesh is a service with two instances behind inbound sidecars, and the two ways to reach it.
type mesh struct {
	backends [2]*rig.Backend
	sidecars [2]*rig.Envoy
	// entrances are a gateway and a caller's sidecar.
	entrances [2]string
}

const meshCatalog = `
services:
  - name: api
    tags: [muster.protocol=%s, %s]
    instances:
      - {id: api-1, address: 127.0.0.1, port: %d, tags: [muster.sidecar.port=%d]}
      - {id: api-2, address: 127.0.0.1, port: %d, tags: [muster.sidecar.port=%d]}
  - name: web
    tags: [muster.upstream.api=%d]
    instances: [{id: web-1, address: 127.0.0.1}]
`

func startMesh(t *testing.T, xds rig.Protocol, protocol string) *mesh {
	t.Helper()
	gateway, upstreamPort := newEdge(t), rig.FreePort(t)
	m := &mesh{
		backends:  [2]*rig.Backend{rig.StartBackend(t, "api-1"), rig.StartBackend(t, "api-2")},
		entrances: [2]string{string(gateway), rig.Local(upstreamPort)},
	}
	route := "muster.path=/"
	if protocol == "tcp" {
		m.entrances[0] = rig.Local(rig.FreePort(t))
		route = "muster.tcp_port=" + strconv.Itoa(rig.Port(m.entrances[0]))
	}
	catalog := fmt.Sprintf(meshCatalog, protocol, route, m.backends[0].Port, rig.FreePort(t), m.backends[1].Port, rig.FreePort(t), upstreamPort)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), "--mesh", "plaintext", gateway.flag())
	m.sidecars = [2]*rig.Envoy{server.RunEnvoy(t, xds, "--sidecar-for", "api-1"), server.RunEnvoy(t, xds, "--sidecar-for", "api-2")}
	server.RunEnvoy(t, xds, "--sidecar-for", "web-1")
	server.RunEnvoy(t, xds, "--gateway", "edge")
	for _, entrance := range m.entrances {
		rig.Request{To: entrance}.AwaitBackends(t, "api-1", "api-2")
	}
	for _, sidecar := range m.sidecars {
		if sidecar.Sum(t, `~app\.upstream_cx_total`) == 0 {
			t.Fatal("an instance was reached, but not through its sidecar")
		}
	}
	return m
}

func TestProtocolsPassThroughTheMesh(t *testing.T) {
	t.Parallel()
	for protocol, can := range map[string]struct {
		// A client's HTTP/2 reaches the application as this.
		arrivesAs       string
		websocket, grpc bool
	}{
		"tcp":   {arrivesAs: "HTTP/2.0", websocket: true, grpc: true},
		"http":  {arrivesAs: "HTTP/1.1", websocket: true},
		"http2": {arrivesAs: "HTTP/2.0", websocket: true, grpc: true},
		"grpc":  {arrivesAs: "HTTP/2.0", grpc: true},
	} {
		t.Run(protocol, func(t *testing.T) {
			inBothProtocols(t, func(t *testing.T, xds rig.Protocol) {
				for _, entrance := range startMesh(t, xds, protocol).entrances {
					response := rig.Request{To: entrance, HTTP2: true}.Expect(t, http.StatusOK)
					if got := response.Header.Get(rig.ProtocolHeader); got != can.arrivesAs {
						t.Errorf("the application was spoken to in %s, want %s", got, can.arrivesAs)
					}
					if can.websocket {
						expectWebSocketEcho(t, entrance, entrance)
					}
					if can.grpc {
						_, err := callBackend(t.Context(), dialGRPC(t, entrance))
						rig.Check(t, err)
					}
				}
			})
		})
	}
}

func expectWebSocketEcho(t *testing.T, address, host string) {
	t.Helper()
	socket, _, err := websocket.Dial(t.Context(), "ws://"+address+"/socket", &websocket.DialOptions{Host: host}) //nolint:bodyclose // The socket owns the body.
	rig.Check(t, err)
	defer func() { _ = socket.CloseNow() }()
	rig.Check(t, socket.Write(t.Context(), websocket.MessageText, []byte("hello")))
	if _, echo, err := socket.Read(t.Context()); err != nil || string(echo) != "hello" {
		t.Errorf("the echo is %q, error %v", echo, err)
	}
}

func dialGRPC(t *testing.T, target string, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	connection, err := grpc.NewClient(target, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())...)
	rig.Check(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}

// callBackend makes one gRPC call, and returns the name of the backend that answered.
func callBackend(ctx context.Context, connection *grpc.ClientConn) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var header metadata.MD
	if _, err := healthv1.NewHealthClient(connection).Check(ctx, &healthv1.HealthCheckRequest{}, grpc.Header(&header)); err != nil {
		return "", err
	}
	return header.Get(rig.BackendHeader)[0], nil
}

func TestSlowRequestOutlivesEnvoysDefaultTimeout(t *testing.T) {
	t.Parallel()
	var requests sync.WaitGroup
	for _, entrance := range startMesh(t, rig.Delta, "http").entrances {
		requests.Go(func() {
			if response, err := (rig.Request{To: entrance, Path: "/slow?for=16s"}).Try(); err != nil || response.Status != http.StatusOK {
				t.Errorf("status %d, error %v", response.Status, err)
			}
		})
	}
	requests.Wait()
}

// The catalog goes on listing the dead instance throughout, as it does until a check notices.
func TestFailedConnectIsRetriedOnAnotherInstance(t *testing.T) {
	t.Parallel()
	for name, scenario := range map[string]struct {
		protocol string
		crash    func(*mesh)
	}{
		"http dead application": {"http", func(m *mesh) { m.backends[0].Stop() }},
		"http dead sidecar":     {"http", func(m *mesh) { m.sidecars[0].Stop() }},
		"tcp dead sidecar":      {"tcp", func(m *mesh) { m.sidecars[0].Stop() }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := startMesh(t, rig.Delta, scenario.protocol)
			scenario.crash(m)
			for _, entrance := range m.entrances {
				upload := rig.Request{To: entrance, Method: http.MethodPost, Body: make([]byte, 500_000)}
				for range 10 {
					response := upload.Expect(t, http.StatusOK)
					if size := response.Header.Get(rig.SizeHeader); response.Backend() != "api-2" || size != "500000" {
						t.Fatalf("%s received %s bytes", response.Backend(), size)
					}
				}
			}
		})
	}
}

func TestTCPAvoidsADeadInstanceWhateverItsWeight(t *testing.T) {
	t.Parallel()
	port, gateway, gatewayPort := rig.FreePort(t), newEdge(t), rig.FreePort(t)
	catalog := fmt.Sprintf(`
services:
  - name: db
    tags: [muster.tcp_port=%d]
    instances:
      - {id: dead, address: 127.0.0.1, port: %d, tags: [muster.weight=50]}
      - {id: alive, address: 127.0.0.1, port: %d}
  - {name: web, tags: [%s], instances: [{address: 127.0.0.1}]}
`, gatewayPort, rig.FreePort(t), rig.StartBackend(t, "alive").Port, upstreamTag("db", port))
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--sidecar-for", "web")
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	for _, entrance := range []int{port, gatewayPort} {
		_, err := local(entrance).Spread(40)
		rig.Check(t, err)
	}
}
