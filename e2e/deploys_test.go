package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// slowApp answers /held only when it is told to, and all else at once.
type slowApp struct {
	port             int
	arrived, release chan struct{}
}

func startSlowApp(t *testing.T, name string) *slowApp {
	t.Helper()
	app := &slowApp{arrived: make(chan struct{}, 1), release: make(chan struct{}, 1)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(rig.BackendHeader, name)
		if r.URL.Path == "/held" {
			app.arrived <- struct{}{}
			select {
			case <-app.release:
			case <-t.Context().Done():
			}
		}
	}))
	t.Cleanup(server.Close)
	app.port = rig.Port(server.Listener.Addr().String())
	return app
}

// hold returns once the application has the request. The function lets it answer, and says what failed.
func (a *slowApp) hold(t *testing.T, request rig.Request) (finish func() error) {
	t.Helper()
	request.Path = "/held"
	ended := make(chan error, 1)
	go func() {
		response, err := request.Try()
		if err == nil && response.Status != http.StatusOK {
			err = fmt.Errorf("the slow request got %d: %s", response.Status, response.Body)
		}
		ended <- err
	}()
	select {
	case <-a.arrived:
	case err := <-ended:
		t.Fatalf("the slow request did not reach its instance: %v", err)
	}
	return func() error {
		a.release <- struct{}{}
		return <-ended
	}
}

func TestAnInstanceLeavesAtOnceAndFinishesWhatItHolds(t *testing.T) {
	t.Parallel()
	gateway, port, old := newEdge(t), rig.FreePort(t), startSlowApp(t, "old")
	// It passes its check to the end, and a second check would come only after the test.
	with := func(instance int) string {
		const text = `services: [{name: api, tags: [muster.host=api.test, muster.tcp_port=%d, muster.check.path=/health, muster.check.interval=1h, muster.check.timeout=5s],
  instances: [{id: api-%[2]d, address: 127.0.0.1, port: %[2]d}]}]`
		return fmt.Sprintf(text, port, instance)
	}
	catalog := rig.WriteFile(t, "catalog.yaml", with(old.port))
	rig.Serve(t, "--file", catalog, gateway.flag()).RunEnvoy(t, rig.Delta, append([]string{"--gateway", "edge"}, noDrainTime...)...)
	request := gateway.request("api.test", "/")
	finish, connection := old.hold(t, request), rig.Hold(t, rig.Local(port))
	connection.Expect(t, "old")

	rig.Rewrite(t, catalog, with(rig.StartBackend(t, "new").Port))
	request.AwaitBackends(t, "new")
	local(port).AwaitBackends(t, "new")
	connection.Expect(t, "old")
	rig.Check(t, finish())
}

const drainedCatalog = `
services:
  - name: api
    tags: [muster.host=api.test, muster.protocol=http, muster.allow=edge]
    instances:
      - {id: api-1, address: 127.0.0.1, port: %d, tags: [muster.sidecar.port=%d, muster.upstream.db=%d]}
      - {id: api-2, address: 127.0.0.1, port: %d, tags: [muster.sidecar.port=%d]}
  - name: db
    tags: [muster.tcp_port=%d]
    instances: [{id: db-1, address: 127.0.0.1, port: %d}]
`

func TestRunDrainsEnvoyWhenItIsToldToStop(t *testing.T) {
	t.Parallel()
	gateway, first, second := newEdge(t), startSlowApp(t, "api-1"), startSlowApp(t, "api-2")
	inbound, upstream, tcpPort := rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)
	catalog := fmt.Sprintf(drainedCatalog, first.port, inbound, upstream, second.port, rig.FreePort(t), tcpPort, rig.StartBackend(t, "db-1").Port)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), gateway.flag(), newBuiltInCA(t).flag(), "--insecure")
	ready := rig.Request{To: rig.Local(rig.FreePort(t)), Path: "/ready"}
	// This one has the default admin socket.
	patient := rig.Muster("run", "--envoy", rig.Program("envoy"), "--xds-addr", server.XDSAddr, "--sidecar-for", "api-1", "--ready-addr", ready.To, "--drain-time", "1h").Start(t)
	front := server.RunEnvoy(t, rig.Delta, "--gateway", "edge", "--drain-time", "1h")
	ready.AwaitStatus(t, http.StatusOK)
	request := gateway.request("api.test", "/")
	request.AwaitStatus(t, http.StatusOK)
	finish := first.hold(t, request)
	hasty := server.RunEnvoy(t, rig.Delta, "--sidecar-for", "api-2", "--drain-time", "200ms")
	request.AwaitBackends(t, "api-1", "api-2")

	// A sidecar sheds its callers although its instance stays registered, and ends with its last request.
	stopLoad := request.KeepSending(t)
	patient.Signal(t, syscall.SIGTERM)
	ready.AwaitStatus(t, http.StatusServiceUnavailable)
	rig.AwaitClosed(t, rig.Local(inbound))
	request.AwaitBackends(t, "api-2")
	local(upstream).AwaitBackends(t, "db-1")
	rig.Check(t, finish())
	if code := patient.Wait(t); code != 0 {
		t.Errorf("after a drain, the exit code is %d", code)
	}
	stopLoad()

	// A gateway goes on accepting, tells its clients to close, and waits for a TCP connection.
	keptAlive, connection := request.Hold(t), rig.Hold(t, rig.Local(tcpPort))
	keptAlive.Expect(t, "api-2")
	connection.Expect(t, "db-1")
	front.Signal(t, syscall.SIGTERM)
	rig.Request{To: front.AdminAddr, Path: "/ready"}.AwaitStatus(t, http.StatusServiceUnavailable)
	if !keptAlive.Expect(t, "api-2").Close {
		t.Error("a keep-alive client is not told to close")
	}

	finish = second.hold(t, request)
	hasty.Signal(t, syscall.SIGTERM)
	if code := hasty.Wait(t); code != 0 || finish() == nil {
		t.Errorf("at the bound, the exit code is %d or the request outlives its proxy", code)
	}

	connection.Expect(t, "db-1")
	front.Signal(t, syscall.SIGINT)
	if code := front.Wait(t); code != 0 {
		t.Errorf("after a second signal, the exit code is %d", code)
	}
	rig.AwaitClosed(t, string(gateway))
}
