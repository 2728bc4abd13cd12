package nomad

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/wakeup"
)

// streamSilence is more than two of Nomad's heartbeats, which come every 30 s.
const streamSilence = 75 * time.Second

var errSilent = errors.New("it sent no heartbeat")

// events follows the event streams, and gathers the reads that they call for.
type events struct {
	client   *client
	wake     chan<- struct{}
	maxFrame int64
	stop     func()

	mu     sync.Mutex
	unread readSet
	// gap says that events may have been missed since the last take.
	gap bool
	// failures has, by namespace, why a stream is down.
	failures map[string]error
}

func newEvents(c *client, wake chan<- struct{}) *events {
	return &events{client: c, wake: wake, maxFrame: remote.MaxAnswer, unread: readSet{}, failures: map[string]error{}}
}

// start opens the streams, which stay open until stop is called.
func (e *events) start(ctx context.Context) {
	e.stop = remote.StartEach(ctx, e.client.scopes(), e.follow)
}

// follow keeps the stream of one namespace open until ctx ends.
func (e *events) follow(ctx context.Context, namespace string) {
	for retry := remote.NewBackOff(); ctx.Err() == nil; {
		opened := time.Now()
		err := e.read(ctx, namespace)
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errNewNamespace) {
			continue
		}
		// While there is no stream, the read that follows each attempt stands in for it.
		e.noteGap(namespace, fmt.Errorf("event stream: %w", err))
		if time.Since(opened) > retry.MaxInterval {
			retry.Reset()
		}
		wakeup.Sleep(ctx, retry.NextBackOff())
	}
}

// read opens a stream, and notes its frames until it fails, falls silent or lacks a namespace.
func (e *events) read(ctx context.Context, namespace string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(streamSilence, func() { cancel(errSilent) })
	defer silence.Stop()
	if namespace == allNamespaces {
		known := e.client.readNamespaces(ctx)
		defer remote.Start(ctx, func(ctx context.Context) {
			e.client.awaitNewNamespace(ctx, known)
			cancel(errNewNamespace)
		})()
	}
	body, err := e.client.openEvents(ctx, namespace)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	e.noteGap(namespace, nil)
	limited := &io.LimitedReader{R: body}
	for frames := json.NewDecoder(limited); ; silence.Reset(streamSilence) {
		var frame wireFrame
		limited.N = e.maxFrame
		if err := frames.Decode(&frame); err != nil {
			if limited.N == 0 {
				err = remote.TooLarge("a frame", e.maxFrame)
			}
			err = cmp.Or(context.Cause(ctx), err)
			if errors.Is(err, errNewNamespace) {
				return err
			}
			return e.client.describe(ctx, err)
		}
		e.note(frame)
	}
}

// noteGap records that a stream has opened or failed, either of which calls for a comparison of the lists.
func (e *events) noteGap(namespace string, failure error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.gap, e.failures[namespace] = true, failure
	wakeup.Signal(e.wake)
}

// note adds a pending read for what each event of a frame is about.
func (e *events) note(frame wireFrame) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, event := range frame.Events {
		switch about := event.Payload; {
		case about.Service != nil && e.client.wants(about.Service.Namespace):
			e.unread.add(serviceRef(about.Service.Namespace, about.Service.ServiceName), frame.Index)
		case about.Allocation != nil && e.client.wants(about.Allocation.Namespace):
			a := about.Allocation
			e.unread.add(ref{kindAllocation, a.Namespace, a.ID, groupKey{a.EvalID, a.TaskGroup}}, frame.Index)
		case about.Evaluation != nil && e.client.wants(about.Evaluation.Namespace):
			// Every change of a job is evaluated, and unlike the job's own event this one is small.
			e.unread.add(jobRef(about.Evaluation.Namespace, about.Evaluation.JobID), 0)
		case about.Node != nil:
			// Most of these are about the node's allocations, and leave its own index behind the frame's.
			e.unread.add(nodeRef(about.Node.ID), about.Node.ModifyIndex)
		}
	}
	if len(e.unread) > 0 {
		wakeup.Signal(e.wake)
	}
}

// take returns the reads that events have called for since the last call, and whether any may have been missed.
func (e *events) take() (pending readSet, gap bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	pending, gap = e.unread, e.gap
	e.unread, e.gap = readSet{}, false
	return pending, gap
}

func (e *events) failure() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, namespace := range e.client.scopes() {
		err = cmp.Or(err, e.failures[namespace])
	}
	return err
}
