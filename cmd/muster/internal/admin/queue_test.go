package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// countingInspector takes a second for each list of endpoints, and gives its number as the only ID.
type countingInspector struct {
	Inspector
	lists atomic.Int32
}

func (c *countingInspector) Endpoints(context.Context, string) ([]Endpoint, error) {
	number := c.lists.Add(1)
	time.Sleep(time.Second)
	return []Endpoint{{ID: fmt.Sprint("list ", number)}}, nil
}

func (*countingInspector) Status(context.Context) (Status, error) { return Status{}, nil }

// poller is a client of the API. One that stalls reads nothing, until the server's deadline.
type poller struct {
	*httptest.ResponseRecorder
	stalls   bool
	deadline time.Time
	done     chan struct{}
}

func (p *poller) SetWriteDeadline(deadline time.Time) error {
	p.deadline = deadline
	return nil
}

func (p *poller) Write(data []byte) (int, error) {
	if p.stalls {
		time.Sleep(time.Until(p.deadline))
		return 0, os.ErrDeadlineExceeded
	}
	return p.ResponseRecorder.Write(data)
}

func poll(ctx context.Context, handler http.Handler, target string, stalls bool) *poller {
	p := &poller{ResponseRecorder: httptest.NewRecorder(), stalls: stalls, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		handler.ServeHTTP(p, httptest.NewRequestWithContext(ctx, http.MethodGet, target, nil))
	}()
	synctest.Wait()
	return p
}

func (p *poller) expect(t *testing.T, want string) {
	t.Helper()
	if <-p.done; !strings.Contains(p.Body.String(), want) {
		t.Errorf("got %.100s, want %s", p.Body, want)
	}
}

func polled(t *testing.T, scenario func(*testing.T, *countingInspector, http.Handler)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		inspector := &countingInspector{}
		scenario(t, inspector, handlerWith(Options{Inspector: inspector}))
	})
}

func TestPollersShareAnAnswerThatIsNoOlderThanTheirRequests(t *testing.T) {
	polled(t, func(t *testing.T, inspector *countingInspector, handler http.Handler) {
		first := poll(t.Context(), handler, endpointsPath, false)
		var later []*poller
		for range 40 {
			later = append(later, poll(t.Context(), handler, endpointsPath, false))
		}
		first.expect(t, `"list 1"`)
		for _, p := range later {
			p.expect(t, `"list 2"`)
		}
		if lists := inspector.lists.Load(); lists != 2 {
			t.Errorf("%d lists were made for 41 pollers, want 2", lists)
		}
	})
}

func TestClientsThatDoNotReadHoldFewAnswersAndNotForLong(t *testing.T) {
	polled(t, func(t *testing.T, inspector *countingInspector, handler http.Handler) {
		var last *poller
		for i := range 6 {
			last = poll(t.Context(), handler, fmt.Sprint(endpointsPath, "?service=", i), i < 5)
		}
		time.Sleep(10 * time.Second)
		if lists := inspector.lists.Load(); lists != 4 {
			t.Errorf("%d answers are in memory, want 4", lists)
		}
		asked := time.Now()
		if poll(t.Context(), handler, statusPath, false).expect(t, "sources"); time.Since(asked) > 0 {
			t.Error("another path had to wait")
		}
		last.expect(t, `"list 6"`)
		time.Sleep(time.Minute)
	})
}

func TestAClientThatLeavesCostsNothingAndFailsNoOther(t *testing.T) {
	polled(t, func(t *testing.T, _ *countingInspector, handler http.Handler) {
		ctx, leave := context.WithCancel(t.Context())
		poll(ctx, handler, endpointsPath, false)
		poll(ctx, handler, endpointsPath+"?service=alone", false)
		poll(ctx, handler, endpointsPath+"?service=both", false)
		staying := poll(t.Context(), handler, endpointsPath+"?service=both", false)
		leave()
		staying.expect(t, `"list 2"`)
		for i := range 10 {
			poll(t.Context(), handler, endpointsPath, false).expect(t, fmt.Sprintf(`"list %d"`, i+3))
		}
	})
}
