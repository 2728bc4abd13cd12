package transport

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/auth"
)

// stream is a gRPC stream with a context that the server can end.
type stream struct {
	grpc.ServerStream
	ctx context.Context //nolint:containedctx // It is the stream's lifetime.
}

func (s *stream) Context() context.Context { return s.ctx }

func (s *stream) unwrap() grpc.ServerStream { return s.ServerStream }

// interruptibleStream stops sending and receiving when its context ends, so that a handler which
// waits for a silent client is cut off too.
type interruptibleStream struct{ stream }

func (s *interruptibleStream) RecvMsg(message any) error {
	return Interruptibly(s.ctx, func(done chan<- error) { done <- ReceiveError(s.ServerStream.RecvMsg(message)) })
}

func (s *interruptibleStream) SendMsg(message any) error {
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	return Interruptibly(s.ctx, func(done chan<- error) { done <- s.ServerStream.SendMsg(message) })
}

// Unwrap returns gRPC's own stream, for a service that cannot afford a goroutine for each message.
// The service must then use [Interruptibly] and [ReceiveError] itself, with the outer stream's context.
func Unwrap(outer grpc.ServerStream) grpc.ServerStream {
	if s, ok := outer.(interface{ unwrap() grpc.ServerStream }); ok {
		return s.unwrap()
	}
	return outer
}

// Interruptibly runs a function that blocks on a gRPC stream, and waits for its result or for ctx to end.
// The function runs in its own goroutine, as gRPC unblocks it only once the handler has returned.
func Interruptibly(ctx context.Context, run func(done chan<- error)) error {
	done := make(chan error, 1)
	go run(done)
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
			return cause
		}
		// gRPC has ended the stream itself, and the function is about to learn why.
		return <-done
	}
}

// ReceiveError turns gRPC's error for an oversized request into a refusal. Other errors pass through.
func ReceiveError(err error) error {
	if status.Code(err) == codes.ResourceExhausted {
		return auth.LimitExceeded("a request is larger than the limit of %d MiB", maxRequestSize>>20)
	}
	return err
}
