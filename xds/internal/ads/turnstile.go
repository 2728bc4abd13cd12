package ads

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/peer"

	"github.com/muster/muster/internal/options/pacing"
)

// longestQueue is how long a stream may wait for its turn. Beyond it, another replica is the better bet.
const longestQueue = 10 * time.Second

// turnstile bounds how many streams there are, and how fast they come. It stands behind
// authentication, so that strangers cannot use up the turns of proxies.
type turnstile struct {
	settings pacing.Settings
	turns    *rate.Limiter

	mu   sync.Mutex
	open uint32
	// gRPC makes one Peer for each connection, whereas the addresses of Unix sockets are all alike.
	byConnection map[*peer.Peer]int
}

func newTurnstile(settings pacing.Settings) *turnstile {
	return &turnstile{settings: settings, turns: rate.NewLimiter(rate.Limit(settings.Rate), int(settings.Rate)), byConnection: map[*peer.Peer]int{}}
}

// enter waits for a stream's turn. Unless it fails, leave is to be called.
func (t *turnstile) enter(ctx context.Context, connection *peer.Peer) error {
	turn, err := t.reserve(connection)
	if err != nil {
		return err
	}
	select {
	case <-time.After(turn.Delay()):
		return nil
	case <-ctx.Done():
		turn.Cancel()
		t.leave(connection)
		return context.Cause(ctx)
	}
}

func (t *turnstile) reserve(connection *peer.Peer) (*rate.Reservation, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.byConnection[connection] >= MaxConnectionStreams:
		return nil, overLimit("its connection has reached the limit of %d streams", MaxConnectionStreams)
	case t.open >= t.settings.MaxStreams:
		return nil, overLimit("the server has reached its limit of %d streams (--max-streams)", t.settings.MaxStreams)
	}
	turn := t.turns.Reserve()
	if turn.Delay() > longestQueue {
		turn.Cancel()
		return nil, overLimit("streams arrive faster than the limit of %d a second (--stream-rate)", t.settings.Rate)
	}
	t.open++
	t.byConnection[connection]++
	return turn, nil
}

func (t *turnstile) leave(connection *peer.Peer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open--
	if t.byConnection[connection]--; t.byConnection[connection] == 0 {
		delete(t.byConnection, connection)
	}
}
