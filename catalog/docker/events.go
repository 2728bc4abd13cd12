package docker

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/wakeup"
)

const (
	// steadyStream is how long a stream must last for the next one to be opened at once.
	steadyStream = 10 * time.Second
	// maxEventSize bounds one event, which has all of its container's labels.
	maxEventSize = 16 << 20
)

// eventsPath filters only by type, since Docker and Podman have different names for some actions.
var eventsPath = "/events?" + url.Values{"filters": {`{"type":["container","network"]}`}}.Encode()

// actions are the events after which a container is inspected. "died" and "remove" are Podman's.
var actions = []string{
	"create", "start", "restart", "kill", "die", "died", "stop", "pause", "unpause", "rename", "destroy", "remove",
	"health_status", "connect", "disconnect",
}

// stateAfter has the events after which a container cannot answer.
var stateAfter = map[string]state{"die": exited, "pause": paused}

// followEvents keeps the event stream open until ctx ends.
func (e *engine) followEvents(ctx context.Context) {
	for retry := remote.NewBackOff(); ctx.Err() == nil; {
		opened := time.Now()
		e.readEvents(ctx)
		if time.Since(opened) >= steadyStream {
			retry.Reset()
		}
		wakeup.Await(ctx, e.recovered, retry.NextBackOff())
	}
}

// readEvents reads one stream until it ends. It never waits for a request, since an engine drops what a slow reader misses.
func (e *engine) readEvents(ctx context.Context) {
	body, err := e.client.get(remote.Endless(ctx), eventsPath)
	e.noteStream(err)
	if err != nil {
		return
	}
	defer func() { _ = body.Close() }()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxEventSize)
	for lines.Scan() {
		var event wireEvent
		// The next full read covers a malformed event.
		if err := json.Unmarshal(lines.Bytes(), &event); err == nil {
			e.noteEvent(event)
		}
	}
}

// noteStream takes the outcome of opening a stream. A new stream calls for a full read, since nothing is replayed, and so
// does the first failure, which may be that of the whole engine.
func (e *engine) noteStream(failure error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if failure == nil || e.streamFailure == nil {
		e.wantsFullRead = true
		wakeup.Signal(e.wake)
	}
	e.streamFailure = failure
}

// noteEvent has the event's container inspected. One that is stopping, paused or dead loses its traffic first, since an
// inspection can be slow, and another container may soon have its IP.
func (e *engine) noteEvent(event wireEvent) {
	id := event.Actor.ID
	if event.Type == "network" {
		// Docker's actor is the network, and Podman's the container.
		id = cmp.Or(event.Actor.Attributes.Container, id)
	}
	// Docker appends the verdict to health_status.
	action, _, _ := strings.Cut(event.Action, ":")
	if !slices.Contains(actions, action) || !idForm.MatchString(id) {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if stateAfter[action] != "" {
		e.overtaken[id] = true
	}
	switch container := e.containers[id]; {
	case container == nil:
	case action == "kill" && container.isStoppedBy(event.Actor.Attributes.Signal):
		e.stopSignals[id] = newStopSignal(container, time.Unix(0, event.TimeNano))
		e.publish()
		return
	case stateAfter[action] != "":
		changed := *container
		changed.State.Status = stateAfter[action]
		e.record(inspection{id: id, container: &changed})
		e.publish()
	}
	e.changed[id] = true
	wakeup.Signal(e.wake)
}
