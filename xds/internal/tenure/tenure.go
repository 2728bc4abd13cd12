// Package tenure ends the streams of a gRPC server, which never end by themselves: each when it is
// old, so that replicas even out, and all, one after another, when the server stops.
package tenure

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

	"github.com/muster/muster/internal/options/pacing"
)

const (
	// shedInterval is the pause between streams, unless there are too many for that.
	shedInterval = 5 * time.Millisecond
	// flushTime lets the last streams be told why they end.
	flushTime = 100 * time.Millisecond
)

var (
	errStopping = status.Error(codes.Unavailable, "this server is shutting down")
	errOld      = errors.New("the stream has reached its age")
)

// Tenure watches over one gRPC server, whose handlers must return when their contexts end.
type Tenure struct {
	settings pacing.Settings

	mu       sync.Mutex
	open     map[*stream]struct{}
	stopping bool
}

type stream struct {
	grpc.ServerStream
	life context.Context //nolint:containedctx // It is the stream's lifetime.
	end  context.CancelCauseFunc
}

func (s *stream) Context() context.Context { return s.life }

// Unwrap undoes what [Tenure.Intercept] does to a stream, which is only to change its context.
func Unwrap(outer grpc.ServerStream) grpc.ServerStream {
	if s, ok := outer.(*stream); ok {
		return s.ServerStream
	}
	return outer
}

// New takes settings that have their defaults filled in.
func New(settings pacing.Settings) *Tenure {
	return &Tenure{settings: settings, open: map[*stream]struct{}{}}
}

// ConnectionAge is when gRPC is to send GOAWAY. With gRPC's own jitter of a tenth, that is before any
// stream on the connection is old, so the next one has a new connection and can reach another replica.
func (t *Tenure) ConnectionAge() time.Duration { return t.settings.MaxAge / 5 * 2 }

// Intercept is the server's stream interceptor.
func (t *Tenure) Intercept(service any, inner grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	life, end := context.WithCancelCause(inner.Context())
	defer end(nil)
	s := &stream{inner, life, end}
	if !t.enter(s) {
		return errStopping
	}
	defer t.leave(s)
	age := t.settings.MaxAge - rand.N(t.settings.MaxAge/2+1) //nolint:gosec // Not a secret.
	defer time.AfterFunc(age, func() { end(errOld) }).Stop()

	err := handler(service, s)
	switch cause := context.Cause(life); {
	case errors.Is(cause, errOld):
		// An error would be logged by the client, and held against this replica.
		return nil
	case errors.Is(cause, errStopping):
		return cause
	}
	return err
}

func (t *Tenure) enter(s *stream) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.stopping {
		t.open[s] = struct{}{}
	}
	return !t.stopping
}

func (t *Tenure) leave(s *stream) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.open, s)
}

// Stop refuses new connections and streams, sheds the open ones, and stops the server.
func (t *Tenure) Stop(server *grpc.Server) {
	t.mu.Lock()
	t.stopping = true
	streams := slices.Collect(maps.Keys(t.open))
	t.mu.Unlock()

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
	start, interval := time.Now(), min(shedInterval, t.settings.ShutdownTime/time.Duration(len(streams)+1))
	for i, s := range streams {
		awaitClosed(start.Add(time.Duration(i) * interval))
		s.end(errStopping)
	}
	awaitClosed(time.Now().Add(flushTime))
	server.Stop()
	<-closed
}
