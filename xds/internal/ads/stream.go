package ads

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/transport"
)

// stream joins a session to a gRPC stream. One goroutine receives, and the send pool sends.
type stream struct {
	server *Server
	// wire is gRPC's own stream. Each wrapper would be one more read of cold memory in every push.
	wire     grpc.ServerStream
	decoder  decoder
	peer     Peer
	notifier notifier
	// reporter is nil unless the proxy has been asked for reports.
	reporter Reporter
	// principal is nil on a server that trusts every client.
	principal *auth.Principal
	// authorizing is held while a sidecar is authorised, which may ask a catalog. It is taken before mu.
	authorizing sync.Mutex
	ctx         context.Context //nolint:containedctx // It is the stream's lifetime.
	// cancel ends the stream early, from any goroutine. The cause must be a gRPC status, which the client is told.
	cancel context.CancelCauseFunc

	// mu guards the rest. It is never held while sending.
	mu sync.Mutex
	// session is nil before the catalog is ready and after the stream has ended.
	session *session
	// timer wakes the notifier at the session's next deadline.
	timer *time.Timer
	// retry is set while refused rights are due to be asked for again.
	retry    *time.Timer
	leaves   leafLeases
	ackTimer ackTimer
}

// read waits for the next request, and leaves it in the decoder.
func (st *stream) read() error {
	// The wait may be long, and the last request large.
	st.decoder.request = request{}
	return transport.ReceiveError(st.wire.RecvMsg(&st.decoder))
}

// receiveAll handles requests, starting with the one in the decoder if isRead is set. It reports their end on done,
// with nil if the client has only closed its side.
func (st *stream) receiveAll(isRead bool, done chan<- error) {
	for r := &st.decoder.request; ; isRead = false {
		var err error
		if !isRead {
			err = st.read()
		}
		if err == nil {
			err = st.receive(r)
		}
		switch {
		case errors.Is(err, io.EOF):
			done <- nil
		case err != nil:
			done <- err
		case r.repeats, r.report != "":
			continue
		default:
			// Anything but an ACK may have doubled this goroutine's stack, which it would keep, so a new one takes over.
			go st.receiveAll(false, done)
		}
		return
	}
}

// receive passes one request to the session, and wakes the notifier if there may be something to send.
func (st *stream) receive(r *request) error {
	if r.report != "" {
		st.submitReport(r.report)
		return nil
	}
	kind, served := resource.TypeOf(r.typeURL)
	if !served {
		typeURL := transport.Clip(r.typeURL, maxFieldLength)
		st.server.logger.Debug("request for a type that is not served", st.peer.field(), zap.String("type", typeURL))
		return nil
	}
	if err := checkRequest(kind, r); err != nil {
		return err
	}
	st.mu.Lock()
	if st.ctx.Err() != nil {
		// The handler may have closed the session.
		st.mu.Unlock()
		return context.Cause(st.ctx)
	}
	previous := st.session.subs[kind].nackMessage
	work, rejected := st.session.receive(kind, r)
	rejection := st.session.subs[kind].nackMessage
	st.ackTimer.replied(st.session, rejected, st.server.metrics.ChangeToACK)
	err := st.session.checkNames(kind, r)
	if kind != resource.Endpoints {
		st.session.vote()
		st.session.compact()
	}
	st.mu.Unlock()
	if err != nil {
		return err
	}
	if rejected {
		st.server.metrics.Rejections.WithLabelValues(kind.String()).Inc()
	}
	if rejected && rejection != previous {
		st.server.logger.Warn("proxy rejected an update", st.peer.field(), zap.Stringer("type", kind), zap.String("cause", string(rejection)))
	}
	if work {
		st.notifier.wake()
	}
	return nil
}

// deliver sends the responses that are due after what is pending. It reports false if the stream has ended.
func (st *stream) deliver(p pending) bool {
	due, ok := st.advanceEndpoints(p)
	if !ok {
		if err := st.authorizeSidecar(); err != nil {
			return false
		}
		due, ok = st.advance(p)
	}
	for i := range due {
		// Counting first means that whoever has a response can also see it counted.
		st.server.responses[due[i].kind].Inc()
		if st.ctx.Err() != nil {
			return false
		}
		due[i].delta = st.decoder.delta
		// A failed send ends the gRPC stream, which the receiving side then notices.
		if err := st.wire.SendMsg(&due[i]); err != nil {
			return false
		}
	}
	return ok
}

// advanceEndpoints is the fast path for a change of endpoints alone, as most are. For any other it does nothing, and
// reports false.
func (st *stream) advanceEndpoints(p pending) (due []response, ok bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if p.beyondEndpoints || st.session == nil || !st.session.isSteady() {
		return nil, false
	}
	due = st.session.advanceEndpoints(p.changedEndpoints)
	st.ackTimer.advanced(st.session, p.since, len(due) > 0)
	return due, true
}

// advance returns the responses that are due, and sets the timer for the next step. It reports false if the stream has ended.
func (st *stream) advance(p pending) (due []response, open bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.session == nil {
		return nil, false
	}
	now := time.Now()
	due, deadline := st.session.advance(p.changedEndpoints, now)
	st.ackTimer.advanced(st.session, p.since, len(due) > 0)
	// The last step may turn out to have nothing to send.
	st.ackTimer.replied(st.session, false, st.server.metrics.ChangeToACK)
	st.session.vote()
	st.session.compact()
	end := st.session.staleDeadline(now)
	if !end.IsZero() && !now.Before(end) && len(due) == 0 {
		st.cancel(errLagging)
		return nil, false
	}
	if view := st.session.secretsView; view != nil && !st.session.authorization.keyless {
		st.leaves.set(st.server.leaves, view.Identities)
	}
	st.stopTimer()
	deadline = earlier(deadline, end)
	if !deadline.IsZero() {
		st.timer = time.AfterFunc(time.Until(deadline), st.notifier.wake)
	}
	return due, true
}

func (st *stream) stopTimer() {
	if st.timer != nil {
		st.timer.Stop()
		st.timer = nil
	}
}

func (st *stream) close() {
	st.withSession(func(s *session) {
		st.stopTimer()
		if st.retry != nil {
			st.retry.Stop()
		}
		s.close()
		st.leaves.set(st.server.leaves, nil)
		st.session = nil
	})
}

// withSession calls use with the stream's lock held, unless the stream has no session.
func (st *stream) withSession(use func(*session)) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.session != nil {
		use(st.session)
	}
}
