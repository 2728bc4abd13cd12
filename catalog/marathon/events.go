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
)

const (
	// idleTimeout is six of the keepalives that Marathon sends.
	idleTimeout = time.Minute
	// steadyStream is how long a stream must last for its end not to count as a failure.
	steadyStream = 10 * time.Second
	// maxEventSize leaves room for servers before 1.5, which put every app into a deployment event.
	maxEventSize = 64 << 20
)

var wantedEvents = []string{
	"status_update_event", "instance_changed_event", "health_status_changed_event", "instance_health_changed_event",
	"api_post_event", "app_terminated_event", "deployment_success", "deployment_failed", "deployment_step_success",
}

var eventsQuery = url.Values{"event_type": wantedEvents, "plan-format": {"light"}}

// stream follows the event stream. It never waits for a read, since Marathon drops a slow reader.
type stream struct {
	client   *client
	rotation rotation
	// news holds a token whenever there is a reason to read again.
	news chan struct{}
	// alive holds one whenever anything has come, a keepalive too. Only a leader keeps a stream open.
	alive chan struct{}
	// failure is why no member gives a stream, or nil.
	failure atomic.Pointer[string]
}

func newStream(c *client) *stream {
	return &stream{client: c, rotation: rotation{members: c.members}, news: make(chan struct{}, 1), alive: make(chan struct{}, 1)}
}

func (s *stream) run(ctx context.Context) {
	retry := remote.NewBackOff()
	for {
		var lasted time.Duration
		err := s.rotation.try(ctx, func(from member) (err error) {
			lasted, err = s.listen(ctx, from)
			return err
		})
		if err == nil {
			s.rotation.advance()
		} else if s.failure.Swap(new(err.Error())) == nil {
			remote.Signal(s.news)
		}
		if lasted >= steadyStream {
			retry.Reset()
		}
		if !remote.Sleep(ctx, retry.NextBackOff()) {
			return
		}
	}
}

// listen returns when the stream ends, and fails only if it could not be opened.
func (s *stream) listen(ctx context.Context, from member) (lasted time.Duration, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body, err := s.client.get(ctx, from, "v2/events", eventsQuery, "text/event-stream")
	if err != nil {
		return 0, err
	}
	defer func() { _ = body.Close() }()
	opened, idle := time.Now(), time.AfterFunc(idleTimeout, cancel)
	defer idle.Stop()

	// Nothing that happened before this moment is replayed.
	s.failure.Store(nil)
	remote.Signal(s.news)
	readEvents(watchedReader{body, idle, s.alive}, func() { remote.Signal(s.news) })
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

// eventType also reads the frames of the earliest servers, which have no event line.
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

// watchedReader resets a timer on raw bytes, since the parser hides keepalives.
type watchedReader struct {
	reader io.Reader
	idle   *time.Timer
	alive  chan<- struct{}
}

func (w watchedReader) Read(into []byte) (int, error) {
	n, err := w.reader.Read(into)
	if n > 0 {
		w.idle.Reset(idleTimeout)
		remote.Signal(w.alive)
	}
	return n, err
}
