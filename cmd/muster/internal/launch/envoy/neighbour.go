package envoy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/cmd/muster/internal/launch/relay"
	"github.com/muster/muster/cmd/muster/internal/launch/reporter"
)

// Neighbour is an Envoy that another task of the allocation runs.
type Neighbour struct {
	// AdminAddress is that of its admin interface, as its bootstrap has it.
	AdminAddress string
	Logger       *zap.Logger
}

// Serve relays the Envoy's xDS streams from a Unix socket. When ctx ends, it drains the Envoy for up to drainTime, or until
// forceStop ends, and then has it exit.
func (n Neighbour) Serve(ctx, forceStop context.Context, r *relay.Relay, socket string, drainTime time.Duration) error {
	listener, err := listenPrivately(ctx, socket)
	if err != nil {
		return fmt.Errorf("xDS relay: %w", err)
	}
	r.Reporter = reporter.New(adminInterface(n.AdminAddress).call, n.Logger)
	// The relay lasts through the drain. If it fails, Envoy goes on with what it has until the task is restarted.
	relaying, stop := context.WithCancel(context.WithoutCancel(ctx))
	group, relaying := errgroup.WithContext(relaying)
	group.Go(func() error { return r.Serve(relaying, listener) })
	select {
	case <-relaying.Done():
	case <-ctx.Done():
		if drainTime > 0 {
			drain(forceStop, adminInterface(n.AdminAddress), drainTime, n.Logger)
		}
		n.Quit(relaying)
	}
	stop()
	return group.Wait()
}

// Quit has the Envoy exit at once.
func (n Neighbour) Quit(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, exitTimeout)
	defer cancel()
	if _, err := adminInterface(n.AdminAddress).call(ctx, http.MethodPost, "/quitquitquit"); err != nil {
		n.Logger.Warn("cannot stop Envoy", zap.Error(err))
	}
}

// listenPrivately listens on a Unix socket that only this user can open, in place of one that a killed process left.
func listenPrivately(ctx context.Context, socket string) (net.Listener, error) {
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(socket) // If it stays, listening says so.
	}
	defer syscall.Umask(syscall.Umask(0o177))
	return new(net.ListenConfig).Listen(ctx, "unix", socket)
}

// reportInterval is how often a wait says that it goes on.
const reportInterval = 5 * time.Second

// AwaitReady returns once the Envoy has its configuration and listens. It logs what it waits for, and fails after the
// timeout. The advice says where to learn why a running Envoy has no configuration.
func (n Neighbour) AwaitReady(ctx context.Context, timeout time.Duration, advice string) error {
	start, polls, reports := time.Now(), time.Tick(pollInterval), time.Tick(reportInterval)
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	n.Logger.Info("waiting for Envoy to be ready", zap.Stringer("timeout", timeout))
	for reason := "Envoy does not answer"; ; {
		_, err := adminInterface(n.AdminAddress).call(bounded, http.MethodGet, "/ready")
		switch _, unreachable := errors.AsType[*net.OpError](err); {
		case err == nil:
			n.Logger.Info("Envoy is ready", zap.Stringer("after", time.Since(start).Round(time.Millisecond)))
			return nil
		case bounded.Err() != nil:
		case unreachable:
			reason = "Envoy has not started: " + err.Error()
		default:
			reason = "Envoy has no configuration from an xDS server; " + advice
		}
		select {
		case <-polls:
		case <-reports:
			n.Logger.Warn("still waiting", zap.String("reason", reason))
		case <-bounded.Done():
			return fmt.Errorf("not ready after %s: %s", time.Since(start).Round(time.Second), reason)
		}
	}
}
