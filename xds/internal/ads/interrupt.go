package ads

import (
	"context"
	"errors"
)

// interruptible stops waiting for a request when the stream's life ends. gRPC ends a stream only
// once its handler has returned.
type interruptible struct {
	wire
	life     context.Context //nolint:containedctx // It is the stream's lifetime.
	requests chan request
	// failure is set before requests is closed.
	failure error
}

func (w *interruptible) receive() (request, error) {
	if w.requests == nil {
		w.requests = make(chan request)
		go w.read()
	}
	select {
	case r, open := <-w.requests:
		if open {
			return r, nil
		}
	case <-w.life.Done():
		if cause := context.Cause(w.life); !errors.Is(cause, context.Canceled) {
			return request{}, cause
		}
		// gRPC has ended the stream itself, and the reader is about to learn why.
		for range w.requests { //nolint:revive // It is too late for them.
		}
	}
	return request{}, w.failure
}

func (w *interruptible) read() {
	defer close(w.requests)
	for {
		r, err := w.wire.receive()
		if err != nil {
			w.failure = receiveError(err)
			return
		}
		select {
		case w.requests <- r:
		case <-w.life.Done():
			w.failure = context.Cause(w.life)
			return
		}
	}
}

func (w *interruptible) send(r response) error {
	if err := w.life.Err(); err != nil {
		return err
	}
	return w.wire.send(r)
}
