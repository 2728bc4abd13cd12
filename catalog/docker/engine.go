package docker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/wakeup"
)

const (
	parallelInspects = 8
	// streamlessPoll is the time between full reads while the engine gives no event stream.
	streamlessPoll = 2 * time.Second
	// unreadablePoll is that time while a container cannot be inspected. No event says when it can be again.
	unreadablePoll = 10 * time.Second
)

// engine follows one engine's containers. One goroutine makes the reads, and another follows the events.
type engine struct {
	source    *source
	client    *client
	publisher *publisher
	// wake is signalled when changed or wantsFullRead is set, and recovered when a failure ends.
	wake, recovered chan struct{}

	mu sync.Mutex
	inventory
	// unreadable has the containers whose last inspection failed, by ID.
	unreadable map[string]inspection
	// changed has the IDs of the containers that events have named since they were last inspected.
	changed       map[string]bool
	wantsFullRead bool
	// overtaken has the IDs of the containers that have ended or paused since the present inspections began.
	overtaken map[string]bool
	// failing says that the last read failed. streamFailure is why there is no event stream, or nil.
	failing       bool
	streamFailure error
}

// inspection is the outcome of inspecting one container. It has neither a container nor an error if that is gone.
type inspection struct {
	id, name  string
	container *wireContainer
	err       error
}

func newEngine(s *source, c *client, p *publisher) *engine {
	return &engine{
		source: s, client: c, publisher: p, wake: make(chan struct{}, 1), recovered: make(chan struct{}, 1),
		changed: map[string]bool{}, overtaken: map[string]bool{}, unreadable: map[string]inspection{},
		inventory: inventory{containers: map[string]*wireContainer{}, stopSignals: map[string]stopSignal{}},
	}
}

// run opens the event stream once the first read has succeeded, and then reads whenever that is due.
func (e *engine) run(ctx context.Context) {
	defer e.client.server.CloseIdleConnections()
	if !remote.Retry(ctx, e.readAll, e.fail) {
		return
	}
	stop := remote.Start(ctx, e.followEvents)
	defer stop()
	for e.followChanges(ctx) {
		remote.Retry(ctx, e.readAll, e.fail)
	}
}

// followChanges inspects the containers that events name, until a full read is due. Since the stream has no keepalive,
// it also pings the engine. It reports false if ctx has ended.
func (e *engine) followChanges(ctx context.Context) bool {
	poll, confirm := time.After(e.pollInterval()), time.Tick(remote.ConfirmInterval)
	for well := true; well; {
		select {
		case <-e.wake:
			well = e.readChanged(ctx)
		case <-confirm:
			_, err := e.client.ping(ctx)
			if well = err == nil; well {
				e.apply(nil)
			}
		case <-poll:
			well = false
		case <-ctx.Done():
			return false
		}
	}
	return ctx.Err() == nil
}

func (e *engine) pollInterval() time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.streamFailure != nil {
		return min(e.source.options.PollInterval, streamlessPoll)
	}
	if len(e.unreadable) > 0 {
		return min(e.source.options.PollInterval, unreadablePoll)
	}
	return e.source.options.PollInterval
}

// readChanged inspects the containers that events have named. It reports false if a full read is needed.
func (e *engine) readChanged(ctx context.Context) bool {
	e.mu.Lock()
	var wanted []inspection
	for id := range e.changed {
		wanted = append(wanted, inspection{id: id})
	}
	clear(e.changed)
	wantsFullRead := e.wantsFullRead
	e.mu.Unlock()
	if wantsFullRead {
		return false
	}
	found := e.inspect(ctx, wanted)
	if slices.ContainsFunc(found, func(i inspection) bool { return e.isOnUnknownNetwork(i.container) }) {
		return false
	}
	e.apply(slices.DeleteFunc(slices.Clone(found), inspection.failed))
	// The full read tells the failure of one container from that of the engine.
	return !slices.ContainsFunc(found, inspection.failed)
}

func (i inspection) failed() bool { return i.err != nil }

// inspect fills in the outcomes for some containers. One failure does not stop the rest.
func (e *engine) inspect(ctx context.Context, wanted []inspection) []inspection {
	e.mu.Lock()
	clear(e.overtaken)
	e.mu.Unlock()
	found, _ := remote.ReadAll(ctx, parallelInspects, wanted, func(ctx context.Context, i inspection) (inspection, error) {
		i.container, i.err = e.client.inspect(ctx, i.id)
		return i, nil
	})
	return found
}

// readAll negotiates the API version, and reads the networks and every container.
func (e *engine) readAll(ctx context.Context) error {
	e.mu.Lock()
	e.wantsFullRead = false
	e.mu.Unlock()
	peer, err := e.client.ping(ctx)
	if err != nil {
		return err
	}
	wanted, err := e.listContainers(ctx)
	if err != nil {
		return err
	}
	networks, err := e.readNetworks(ctx)
	if err != nil {
		return err
	}
	found := e.inspect(ctx, wanted)
	if len(found) > 0 && lists.Every(found, inspection.failed) {
		return found[0].err
	}
	if slices.ContainsFunc(found, inspection.failed) {
		// The engine may have gone down during the read.
		if _, err := e.client.ping(ctx); err != nil {
			return err
		}
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	earlier := e.containers
	e.containers, e.unreadable = make(map[string]*wireContainer, len(found)), map[string]inspection{}
	for _, i := range found {
		if i.failed() {
			e.unreadable[i.id] = i
		}
		if i.failed() || e.overtaken[i.id] {
			i.container = earlier[i.id]
		}
		e.record(i)
	}
	if e.failing {
		e.failing, e.streamFailure = false, nil
		wakeup.Signal(e.recovered)
	}
	e.peer, e.self, e.networks = peer, e.source.self(), networks
	e.publish()
	return nil
}

// listContainers returns the containers to inspect.
func (e *engine) listContainers(ctx context.Context) (wanted []inspection, err error) {
	summaries, err := e.client.listContainers(ctx)
	if err != nil {
		return nil, err
	}
	for _, summary := range summaries {
		if !idForm.MatchString(summary.ID) {
			return nil, errors.New(e.client.server.String() + " lists a container without a valid ID")
		}
		if matters(summary.State, summary.Labels) {
			wanted = append(wanted, inspection{id: summary.ID, name: summary.name()})
		}
	}
	return wanted, nil
}

// readNetworks returns the networks by name. It returns nil if a socket proxy refuses the request, as most do by default.
func (e *engine) readNetworks(ctx context.Context) (map[string]wireNetwork, error) {
	listed, err := e.client.listNetworks(ctx)
	if slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed}, remote.StatusOf(err)) {
		return nil, nil
	}
	networks := make(map[string]wireNetwork, len(listed))
	for _, network := range listed {
		networks[network.Name] = network
	}
	return networks, err
}

// apply takes some successful inspections, and publishes the result.
func (e *engine) apply(found []inspection) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, i := range found {
		delete(e.unreadable, i.id)
		if !e.overtaken[i.id] {
			e.record(i)
		}
	}
	e.publish()
}

// record keeps or forgets one container. The caller holds the lock.
func (e *engine) record(i inspection) {
	if c := i.container; c != nil && matters(c.State.Status, c.Config.Labels) {
		e.containers[i.id] = c
	} else {
		delete(e.containers, i.id)
	}
}

func (e *engine) fail(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.failing = true
	e.publisher.fail(e.client.name, err)
}

// publish hands the engine's present content to the publisher. The caller holds the lock.
func (e *engine) publish() {
	maps.DeleteFunc(e.stopSignals, func(id string, s stopSignal) bool { return !s.holdsFor(e.containers[id]) })
	m := newMapper(&e.inventory, e.client, e.source.options.Network)
	r := report{node: m.node, instances: m.instances(), failing: e.failing}
	about := engineSubject(e.client.name)
	for _, id := range slices.Sorted(maps.Keys(e.unreadable)) {
		i := e.unreadable[id]
		if e.containers[id] == nil {
			r.unknown = append(r.unknown, i.name)
		}
		r.problems = append(r.problems, problem.Error(about, sourceName, fmt.Sprintf("container %s cannot be inspected: %v", i.name, i.err),
			"restart or remove the container; until then its last known state stays in use"))
	}
	if e.streamFailure != nil {
		r.problems = append(r.problems, problem.Warning(about, sourceName, "it gives no event stream: "+e.streamFailure.Error(),
			fmt.Sprintf("let /events be reached; until then changes show within %s, and containers are not drained as they stop", min(e.source.options.PollInterval, streamlessPoll))))
	}
	e.publisher.replace(r)
}
