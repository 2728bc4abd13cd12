package ads

import (
	"context"
	"errors"
)

// interruptibly runs a function that waits for requests, and stops waiting for it when the stream's
// life ends. gRPC ends a stream, and with it that function, only once the handler has returned.
func interruptibly(life context.Context, receive func(done chan<- error)) error {
	done := make(chan error, 1)
	go receive(done)
	select {
	case err := <-done:
		return err
	case <-life.Done():
		if cause := context.Cause(life); !errors.Is(cause, context.Canceled) {
			return cause
		}
		// gRPC has ended the stream itself, and the function is about to learn why.
		return <-done
	}
}
