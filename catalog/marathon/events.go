package marathon

import (
	"context"
	"encoding/json"
	"io"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tmaxmax/go-sse"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/wakeup"
)

const (
	// idleTimeout is the silence after which a stream is opened again: six of Marathon's keepalives.
	idleTimeout = time.Minute
	// steadyStream is how long a stream must last for its end not to count as a failure.
	steadyStream = 10 * time.Second
	// maxEventSize bounds one event. It leaves room for servers before 1.5, which put every app into a deployment event.
	maxEventSize = 64 << 20
)

var wantedEvents = []string{
	"status_update_event", "instance_changed_event", "health_status_changed_event", "instance_health_changed_event",
	"api_post_event", "app_terminated_event", "deployment_success", "deployment_failed", "deployment_step_success",
}

var eventsQuery = url.Values{"event_type": wantedEvents, "plan-format": {"light"}}

// stream follows the event stream. It never waits for a read, since Marathon drops a slow reader.
type stream struct {
	client *client
	// changed is signalled whenever there is a reason to read again.
	changed chan struct{}
	// alive is signalled whenever anything has come, a keepalive too. Only a leader keeps a stream open.
	alive chan struct{}
	// failure is why no member gives a stream, or nil.
	failure atomic.Pointer[string]
}

// run keeps a stream open until ctx ends, and moves to the next member each time that one ends.
func (s *stream) run(ctx context.Context, members remote.Rotation) {
	for retry := remote.NewBackOff(); ctx.Err() == nil; {
		var lasted time.Duration
		err := members.Try(ctx, func(ctx context.Context) (err error) {
			lasted, err = s.listen(ctx)
			return err
		})
		if err == nil {
			members.Advance()
		} else {
			// The first failure calls for a read, which reports it.
			earlier := s.failure.Swap(new(err.Error()))
			if earlier == nil {
				wakeup.Signal(s.changed)
			}
		}
		if lasted >= steadyStream {
			retry.Reset()
		}
		wakeup.Sleep(ctx, retry.NextBackOff())
	}
}

// listen reads one stream until it ends, and fails only if it could not be opened.
func (s *stream) listen(ctx context.Context) (lasted time.Duration, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body, err := s.client.get(remote.Endless(ctx), "/v2/events", eventsQuery, "text/event-stream")
	if err != nil {
		return 0, err
	}
	defer func() { _ = body.Close() }()
	opened, idle := time.Now(), time.AfterFunc(idleTimeout, cancel)
	defer idle.Stop()

	// Nothing that happened before this moment is replayed.
	s.failure.Store(nil)
	wakeup.Signal(s.changed)
	readEvents(watchedReader{body, idle, s.alive}, func() { wakeup.Signal(s.changed) })
	return time.Since(opened), nil
}

// readEvents calls changed for each event that calls for a read, until the stream ends in any way.
func readEvents(from io.Reader, changed func()) {
	for event, err := range sse.Read(from, &sse.ReadConfig{MaxEventSize: maxEventSize}) {
		// Servers before 1.3.7 ignore the filter.
		if err == nil && slices.Contains(wantedEvents, eventType(event)) {
			changed()
		}
	}
}

// eventType returns an event's type. The earliest servers have no event line, and give it only in the data.
func eventType(event sse.Event) string {
	if event.Type != "" {
		return event.Type
	}
	var data struct {
		EventType string `json:"eventType"`
	}
	_ = json.Unmarshal([]byte(event.Data), &data) // A malformed event has no type, and polling covers it.
	return data.EventType
}

// watchedReader notes each arrival of raw bytes, since the parser hides keepalives.
type watchedReader struct {
	reader io.Reader
	idle   *time.Timer
	alive  chan<- struct{}
}

func (w watchedReader) Read(into []byte) (int, error) {
	n, err := w.reader.Read(into)
	if n > 0 {
		w.idle.Reset(idleTimeout)
		wakeup.Signal(w.alive)
	}
	return n, err
}
