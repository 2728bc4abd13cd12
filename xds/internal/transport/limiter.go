package transport

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/peer"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/options/pacing"
)

const (
	// MaxConnectionStreams is the limit for one connection. It is as many as Envoy puts on one, if it is a load balancer in between.
	MaxConnectionStreams = 1024
	// maxQueueTime is how long a stream may wait for its turn. Beyond that, it had better try another replica.
	maxQueueTime = 10 * time.Second
)

// streamLimiter bounds how many streams are open, and how fast they start. It comes after
// authentication, so that clients with no credential cannot use up the turns of proxies.
type streamLimiter struct {
	settings pacing.Settings
	turns    *rate.Limiter

	mu   sync.Mutex
	open uint32
	// byConnection counts by Peer, of which gRPC makes one for each connection. The addresses of Unix sockets are all alike.
	byConnection map[*peer.Peer]int
}

func newStreamLimiter(settings pacing.Settings) *streamLimiter {
	turns := rate.NewLimiter(rate.Limit(settings.Rate), int(settings.Rate))
	return &streamLimiter{settings: settings, turns: turns, byConnection: map[*peer.Peer]int{}}
}

// acquire waits for a stream's turn. If it succeeds, the caller must call release.
func (l *streamLimiter) acquire(ctx context.Context, connection *peer.Peer) error {
	turn, err := l.reserve(connection)
	if err != nil {
		return err
	}
	select {
	case <-time.After(turn.Delay()):
		return nil
	case <-ctx.Done():
		turn.Cancel()
		l.release(connection)
		return context.Cause(ctx)
	}
}

func (l *streamLimiter) reserve(connection *peer.Peer) (*rate.Reservation, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.byConnection[connection] >= MaxConnectionStreams:
		return nil, auth.LimitExceeded("its connection has reached the limit of %d streams", MaxConnectionStreams)
	case l.open >= l.settings.MaxStreams:
		return nil, auth.LimitExceeded("the server has reached its limit of %d streams (--max-streams)", l.settings.MaxStreams)
	}
	turn := l.turns.Reserve()
	if turn.Delay() > maxQueueTime {
		turn.Cancel()
		return nil, auth.LimitExceeded("streams arrive faster than the limit of %d a second (--stream-rate)", l.settings.Rate)
	}
	l.open++
	l.byConnection[connection]++
	return turn, nil
}

func (l *streamLimiter) release(connection *peer.Peer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open--
	l.byConnection[connection]--
	if l.byConnection[connection] == 0 {
		delete(l.byConnection, connection)
	}
}
