package remote

import (
	"context"
	"errors"
	"strings"
)

// Rotation fails over among a catalog's servers: it stays with one until that fails. It is for one
// goroutine, and a copy goes on from the same server by itself.
type Rotation struct {
	servers *Servers
	current int
}

// Rotation returns one that starts at the server in use.
func (s *Servers) Rotation() Rotation { return Rotation{s, s.inUse()} }

// Advance moves on to the next server.
func (r *Rotation) Advance() { r.current = (r.current + 1) % len(r.servers.all) }

// Try calls attempt for one server after another until it succeeds. The context sends its requests to
// that server. If all fail, their errors are listed in the order of the configuration, so that one
// outage reads as one problem.
func (r *Rotation) Try(ctx context.Context, attempt func(context.Context) error) error {
	causes := make([]string, len(r.servers.all))
	for range causes {
		err := attempt(context.WithValue(ctx, pinKey{}, r.servers.all[r.current]))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil || len(causes) == 1 {
			return err
		}
		causes[r.current] = err.Error()
		r.Advance()
	}
	return errors.New(strings.Join(causes, "; "))
}
