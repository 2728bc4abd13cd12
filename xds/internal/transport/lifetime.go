package transport

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/options/pacing"
)

const (
	// drainInterval is the pause between two streams' ends at a stop, unless there are too many for that.
	drainInterval = 5 * time.Millisecond
	// flushTime lets the last streams be told why they end.
	flushTime = 100 * time.Millisecond
)

var (
	errStopping = status.Error(codes.Unavailable, "this server is shutting down")
	errMaxAge   = errors.New("the stream has reached its age")
)

// streamLifetimes ends the streams of one gRPC server, which never end by themselves: each when it
// is old, so that replicas even out, and all, one after another, when the server stops.
type streamLifetimes struct {
	settings pacing.Settings

	mu       sync.Mutex
	open     map[*stream]context.CancelCauseFunc
	stopping bool
}

// connectionAge is when gRPC is to send GOAWAY. With gRPC's own jitter of a tenth, that is before any
// stream on the connection is old, so the next one has a new connection and can reach another replica.
func (l *streamLifetimes) connectionAge() time.Duration { return l.settings.MaxAge / 5 * 2 }

// intercept gives a stream a context that ends at a random age, or when the server stops.
func (l *streamLifetimes) intercept(service any, inner grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, cancel := context.WithCancelCause(inner.Context())
	defer cancel(nil)
	s := &stream{inner, ctx}
	if err := l.add(s, cancel); err != nil {
		return err
	}
	defer l.remove(s)
	age := l.settings.MaxAge - rand.N(l.settings.MaxAge/2+1) //nolint:gosec // Not a secret.
	defer time.AfterFunc(age, func() { cancel(errMaxAge) }).Stop()

	err := handler(service, s)
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errMaxAge):
		// The client would log an error, and count it against this replica.
		return nil
	case errors.Is(cause, errStopping):
		return cause
	}
	return err
}

func (l *streamLifetimes) add(s *stream, cancel context.CancelCauseFunc) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopping {
		return errStopping
	}
	l.open[s] = cancel
	return nil
}

func (l *streamLifetimes) remove(s *stream) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, s)
}

// stop refuses new connections and streams, ends the open ones one by one, and stops the server.
func (l *streamLifetimes) stop(server *grpc.Server) {
	l.mu.Lock()
	l.stopping = true
	cancels := slices.Collect(maps.Values(l.open))
	l.mu.Unlock()

	closed := make(chan struct{})
	go func() {
		defer close(closed)
		server.GracefulStop()
	}()
	awaitClosed := func(until time.Time) {
		select {
		case <-closed:
		case <-time.After(time.Until(until)):
		}
	}
	start, interval := time.Now(), min(drainInterval, l.settings.ShutdownTime/time.Duration(len(cancels)+1))
	for i, cancel := range cancels {
		awaitClosed(start.Add(time.Duration(i) * interval))
		cancel(errStopping)
	}
	awaitClosed(time.Now().Add(flushTime))
	server.Stop()
	<-closed
}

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
