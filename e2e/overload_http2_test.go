package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

// A load balancer sends the requests of all its clients over a few HTTP/2 connections.
func TestUploadsToAHungServiceLeaveASharedConnectionOpenForTheRest(t *testing.T) {
	t.Parallel()
	const uploads = 24
	// The kernel takes its connections, and nothing reads them.
	hung, err := new(net.ListenConfig).Listen(t.Context(), "tcp", rig.Local(rig.FreePort(t)))
	rig.Check(t, err)
	defer func() { _ = hung.Close() }()
	gateway := newEdge(t)
	server := rig.Serve(t, gateway.flag(), "--file", rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(`services:
  - {name: well, tags: [muster.host=well], instances: [{address: 127.0.0.1, port: %d}]}
  - {name: hung, tags: [muster.host=hung], instances: [{address: 127.0.0.1, port: %d}]}
`, rig.StartBackend(t, "well").Port, rig.Port(hung.Addr().String()))))
	envoy := server.RunEnvoy(t, rig.Delta, "--gateway", "edge")

	transport := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	var sending sync.WaitGroup
	defer sending.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	body := make([]byte, 64<<20)
	upload := func(host string, size int) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+string(gateway), bytes.NewReader(body[:size]))
		if err != nil {
			return err
		}
		request.Host = host
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK {
			err = fmt.Errorf("%s answered %d", host, response.StatusCode)
		}
		_ = response.Body.Close()
		return err
	}
	rig.Await(t, "the healthy service", func() error { return upload("well", 1) })
	for range uploads {
		sending.Go(func() { _ = upload("hung", len(body)) }) // It ends with the test.
	}
	awaitStalled(t, envoy, `^http\.web\.downstream`, uploads)
	rig.Check(t, upload("well", 1<<20))
}

func TestClientsThatDoNotReadLeaveAnHTTP2ServiceOpenForTheRest(t *testing.T) {
	t.Parallel()
	const downloads = 40
	body := make([]byte, 64<<20)
	backend := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(body[:map[string]int{"/": 1 << 20, "/large": len(body)}[r.URL.Path]])
	}))
	backend.Config.Protocols = new(http.Protocols)
	backend.Config.Protocols.SetUnencryptedHTTP2(true)
	backend.Start()
	t.Cleanup(backend.Close)
	gateway := newEdge(t)
	server := rig.Serve(t, gateway.flag(), "--file", rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(`services:
  - {name: files, tags: [muster.protocol=http2, muster.host=files], instances: [{address: 127.0.0.1, port: %d}]}
`, rig.Port(backend.Listener.Addr().String()))))
	envoy := server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("files", "/").AwaitStatus(t, http.StatusOK)
	for range downloads {
		connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", string(gateway))
		rig.Check(t, err)
		t.Cleanup(func() { _ = connection.Close() })
		_, err = io.WriteString(connection, "GET /large HTTP/1.1\r\nHost: files\r\n\r\n")
		rig.Check(t, err)
	}
	awaitStalled(t, envoy, `^cluster\..*files.*\.upstream`, downloads)
	gateway.request("files", "/").Expect(t, http.StatusOK)
}

func TestAPatchWidensTheWindowTowardsAnHTTP2Service(t *testing.T) {
	t.Parallel()
	catalog := rig.WriteFile(t, "catalog.yaml", "services: [{name: far, tags: [muster.protocol=http2, muster.host=far], instances: [{address: 127.0.0.1, port: 9}]}]")
	config := rig.WriteFile(t, "muster.yaml", `gateways:
  - name: edge
    default: true
    listeners: [{name: web, address: "127.0.0.1:8080"}]
    patches:
      - cluster: far
        merge:
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config: {http2_protocol_options: {initial_stream_window_size: 4000000}}
`)
	rig.Muster("check", "--config", config, "--file", catalog).Output(t)
	rendered := rig.Muster("render", "--config", config, "--file", catalog, "--gateway", "edge").Output(t)
	if patched := strings.Count(rendered, `"initial_stream_window_size": 4000000`); patched != 1 {
		t.Errorf("%d clusters have the window, want all but the one for upgrades", patched)
	}
}

// awaitStalled waits until Envoy has stopped reading so many streams, on the side whose statistics start as given.
func awaitStalled(t *testing.T, envoy *rig.Envoy, side string, streams uint64) {
	t.Helper()
	rig.Await(t, "the streams to stall", func() error {
		paused := envoy.Sum(t, side+`_flow_control_paused_reading_total$`)
		if resumed := envoy.Sum(t, side+`_flow_control_resumed_reading_total$`); paused < resumed+streams {
			return fmt.Errorf("%d were paused, and %d resumed", paused, resumed)
		}
		return nil
	})
}
