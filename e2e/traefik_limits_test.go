package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// These are the options of Traefik's whose effect depends on what came before a request.
func TestTraefikRetriesCapsAndRecovery(t *testing.T) {
	t.Parallel()
	var isWell atomic.Bool
	var attempts atomic.Int32
	held, release := make(chan struct{}), make(chan struct{})
	backend := backendOf(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch r.URL.Path {
		case "/health":
			if !isWell.Load() {
				w.WriteHeader(http.StatusInternalServerError)
			}
		case "/hold":
			close(held)
			<-release
		case "/drop":
			attempts.Add(1)
			panic(http.ErrAbortHandler)
		case "/fail":
			attempts.Add(1)
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	defer close(release)
	var catalog strings.Builder
	catalog.WriteString("services:\n")
	for name, options := range map[string][]string{
		"capped":   {"M.inflightreq.amount=1"},
		"any":      {"M.retry.attempts=3", "M.retry.status=500"},
		"statuses": {"M.retry.attempts=3", "M.retry.status=500", "M.retry.disableretryonnetworkerror=true"},
		"buffered": {"M.buffering.retryexpression=IsNetworkError() && Attempts() <= 3"},
		"checked":  {"M.addprefix.prefix=/a", "S.healthcheck.path=/health", "S.healthcheck.interval=1h", "S.healthcheck.unhealthyinterval=100ms"},
	} {
		long := strings.NewReplacer("M.", "traefik.http.middlewares."+name+".", "S.", "traefik.http.services."+name+".loadbalancer.")
		fmt.Fprintf(&catalog, "- {name: %[1]s, tags: [traefik.http.routers.%[1]s.middlewares=%[1]s, '%[2]s'], instances: [{address: 127.0.0.1, port: %[3]d}]}\n",
			name, long.Replace(strings.Join(options, "', '")), backend.Port)
	}
	gateway := newEdge(t)
	server := rig.Serve(t, gateway.flag(), "--dialect", "traefik", "--expose-by-default", "--file", rig.WriteFile(t, "catalog.yaml", catalog.String()))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")

	for url, want := range map[string]int32{
		"any/fail": 3, "any/drop": 3, "POST any/fail": 1, "statuses/fail": 3, "statuses/drop": 1, "POST buffered/drop": 4, "buffered/fail": 1,
	} {
		_, err := exchange{to: string(gateway), url: url}.request().Try()
		rig.Check(t, err)
		if got := attempts.Swap(0); got != want {
			t.Errorf("%s is sent %d times, want %d", url, got, want)
		}
	}

	go func() { _, _ = gateway.request("capped", "/hold").TryWithin(t.Context()) }()
	<-held
	gateway.request("capped", "/").Expect(t, http.StatusTooManyRequests)

	gateway.request("checked", "/").Expect(t, http.StatusServiceUnavailable)
	isWell.Store(true)
	gateway.request("checked", "/").AwaitStatus(t, http.StatusOK)
}
