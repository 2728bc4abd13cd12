package load

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/muster/muster/e2e/internal/rig"
)

// serve answers as the backend "right", but for what the fault does to the second request.
func serve(t *testing.T, fault func(http.ResponseWriter)) (path Path, requests *atomic.Int64) {
	t.Helper()
	requests = new(atomic.Int64)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		w.Header().Set(rig.BackendHeader, "right")
		w.Header().Set(rig.SizeHeader, strconv.FormatInt(size, 10))
		if requests.Add(1) == 2 {
			fault(w)
		}
	}))
	t.Cleanup(server.Close)
	return Path{To: server.Listener.Addr().String(), Host: "a.test", Backends: From("right", "retired"), Pace: time.Millisecond}, requests
}

func TestEachFaultIsCountedOnceAndNeverRetried(t *testing.T) {
	set := func(name, value string) func(http.ResponseWriter) {
		return func(w http.ResponseWriter) { w.Header().Set(name, value) }
	}
	for name, c := range map[string]struct {
		fault       func(http.ResponseWriter)
		failed, cut int
	}{
		"none":              {func(http.ResponseWriter) {}, 0, 0},
		"an error":          {func(w http.ResponseWriter) { w.WriteHeader(http.StatusServiceUnavailable) }, 1, 0},
		"a stranger":        {set(rig.BackendHeader, "wrong"), 1, 0},
		"a retired backend": {set(rig.BackendHeader, "retired"), 1, 0},
		"a lost body":       {set(rig.SizeHeader, "0"), 1, 0},
		"half an answer":    {set("Content-Length", "9"), 1, 1},
		"no answer":         {func(http.ResponseWriter) { panic(http.ErrAbortHandler) }, 1, 1},
		"a drain":           {set("Connection", "close"), 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			path, requests := serve(t, c.fault)
			path.Backends.Retire("retired")
			holder := client{path: path, holds: true}
			defer holder.hangUp()
			var got Tally
			for range 4 {
				got.Add(holder.send(t.Context()))
			}
			if diff := cmp.Diff(Tally{Requests: 4, Failed: c.failed, Cut: c.cut}, got, cmpopts.IgnoreFields(got, "Failures")); diff != "" || requests.Load() != 4 {
				t.Errorf("the server had %d requests, and the tally differs (-want +got):\n%s%v", requests.Load(), diff, got.Failures)
			}
		})
	}
}

func TestAFlowCountsEveryRequestOfBothClients(t *testing.T) {
	path, requests := serve(t, func(w http.ResponseWriter) { w.WriteHeader(http.StatusNotFound) })
	flow := Start(t.Context(), path)
	rig.Await(t, "requests", flow.After(3))
	if got := flow.Stop(); got.Requests < 6 || int64(got.Requests) != requests.Load() || got.Failed != 1 || got.Held != 1 || got.Cut != 0 {
		t.Errorf("the server had %d requests, and the tally is %+v", requests.Load(), got)
	}
}
