package marathon

import (
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/catalog/internal/remote/remotetest"
)

// followScripted follows a Marathon with no apps, whose stream has keepalives while alive holds.
func followScripted(t *testing.T, alive func() bool) (*observer, *remotetest.Server) {
	t.Helper()
	network := remotetest.Network{}
	server := network.Serve(t, "a:1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v2/apps" {
			_, _ = w.Write([]byte(`{"apps": []}`))
			return
		}
		for ticks := time.Tick(10 * time.Second); ; {
			_ = http.NewResponseController(w).Flush()
			select {
			case <-ticks:
				if alive() {
					_, _ = w.Write([]byte("\r\n"))
				}
			case <-r.Context().Done():
				return
			}
		}
	}))
	opened, err := New(Options{URLs: []string{"a:1"}, PollInterval: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	opened.(source).client.transport.Base.DialContext = network.Dial
	o := &observer{t: t}
	go opened.Watch(t.Context(), o)
	pass(moment)
	return o, server
}

func TestKeepalivesConfirmAndTheirAbsenceCallsForARead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, reports := time.Now(), make(chan struct{}, 100)
		o, server := followScripted(t, func() bool { return time.Since(start) <= time.Minute })
		o.mu.Lock()
		o.onReport = func() { reports <- struct{}{} }
		o.mu.Unlock()
		server.TakeRequests()
		if pass(time.Minute); len(reports) != 6 || server.TakeRequests() != 0 {
			t.Errorf("an idle minute had %d reports, want 6 and no request", len(reports))
		}
		server.SetFault(remotetest.Refuse(http.StatusServiceUnavailable, "30"))
		pass(streamSilence + 20*time.Second)
		o.expect("", "Retry-After", "")
		if requests := server.TakeRequests(); requests != 1 {
			t.Errorf("got %d requests, want only the one that was asked to pause", requests)
		}
	})
}

func TestAnAnswerPastTheLimitIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, server := followScripted(t, func() bool { return false })
		server.SetFault(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(remote.MaxAnswer+1))
		})
		pass(streamSilence)
		o.expect("", "the answer is larger than the limit", "")
	})
}
