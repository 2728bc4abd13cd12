package verifier

import (
	"context"
	"errors"
	"sync"
)

// asker is on whose behalf a password is checked: a client of a route of a service.
type asker struct{ service, route, client string }

// The numbers of checks that may wait or run.
const (
	mostOfClient  = 32
	mostOfRoute   = 256
	mostOfService = 1024
)

var errQueueFull = errors.New("too many checks are waiting")

// queue shares a few workers fairly. Services take turns at the workers, the routes of each at its turn, and the clients of
// each route at the route's. A flood therefore delays others by one check at a time, and only its own checks are refused.
type queue struct {
	workers chan struct{}

	mu sync.Mutex
	// lines are by a client, a route with no client, or a service alone. One that is empty is deleted.
	lines map[asker]*line
}

// line is the checks of one client, route or service. The one that has filled turn may go on, and Go serves those that wait in order.
type line struct {
	turn   chan struct{}
	length int
}

func newQueue(workers int) *queue {
	return &queue{workers: make(chan struct{}, workers), lines: map[asker]*line{}}
}

// run does some work when its turn comes. It fails if too much is waiting already, or if ctx ends first.
func (q *queue) run(ctx context.Context, who asker, work func()) error {
	// The marks keep the three apart, whatever names are empty.
	keys := [...]asker{{who.service, "/" + who.route, "/" + who.client}, {who.service, "/" + who.route, ""}, {who.service, "", ""}}
	turns, err := q.join(keys)
	defer q.leave(keys)
	if err != nil {
		return err
	}
	for _, turn := range append(turns, q.workers) {
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	work()
	return nil
}

// join counts a check in its lines, even if it fails.
func (q *queue) join(keys [3]asker) (turns []chan struct{}, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i, most := range [...]int{mostOfClient, mostOfRoute, mostOfService} {
		if q.lines[keys[i]] == nil {
			q.lines[keys[i]] = &line{turn: make(chan struct{}, 1)}
		}
		l := q.lines[keys[i]]
		l.length++
		if l.length > most {
			err = errQueueFull
		}
		turns = append(turns, l.turn)
	}
	return turns, err
}

func (q *queue) leave(keys [3]asker) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		q.lines[key].length--
		if q.lines[key].length == 0 {
			delete(q.lines, key)
		}
	}
}
