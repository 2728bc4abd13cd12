package ads

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/quarantine"
	"github.com/muster/muster/xds/internal/resource"
)

// session is the protocol state of one stream. It does no I/O and reads no clock.
type session struct {
	cache    *cache.Cache
	notifier *notifier
	delta    bool
	subs     [resource.TypeCount]subscription
	// responses numbers the responses of all types. It starts at random, so that a nonce from an
	// earlier stream is not taken for one of ours.
	responses uint64
	// outbox has the responses that advance is about to return.
	outbox []response

	authorization authorization
	// client is whom the view is for, and viewWatch has its newest one. That is nil until a gRPC library names its listeners.
	client    cache.Client
	viewWatch *cache.Watch[cache.View]
	// view is the one that the client has been brought to, or is being brought to.
	view *cache.View
	// secretsView is the view that its secrets and access rules are from, which may be newer.
	secretsView *cache.View
	transition
	resumeGuard
	staleTimeout
	rebinding rebinding
	occupied  occupiedPorts
	// voter is nil until an Envoy has a view. votesFor is its service, if it is a sidecar.
	voter    quarantine.Voter
	votesFor catalog.ServiceName
	// statedPlace is where the client says that it is.
	statedPlace resource.Place
	// changedEndpoints are the assignments that may differ from what the client was sent.
	changedEndpoints []*entry
	// nameBytesAtMost is never less than the bytes of the names kept. It is made exact only when it passes the limit.
	nameBytesAtMost int
	// steady says that nothing but endpoints can be due, until the view changes.
	steady bool
}

func newSession(c *cache.Cache, n *notifier, node *corev3.Node, size capacity.Capacity, delta bool) *session {
	s := &session{
		cache:       c,
		notifier:    n,
		delta:       delta,
		client:      clientOf(node),
		statedPlace: resource.Place{Node: nodeid.Identity(node).Node, Zone: node.GetLocality().GetZone()},
		responses:   uint64(rand.Uint32()), //nolint:gosec // Not a secret.
	}
	for kind := range resource.TypeCount {
		s.subs[kind] = subscription{kind: kind, lastSent: s.responses, lastAnswered: s.responses}
	}
	// A gRPC client's view follows from the listeners that it names. On a reconnect it may ask
	// for its clusters first, and must not be told that it has none.
	if !s.client.Kind().Proxyless {
		s.follow(s.client.Sized(size))
	}
	return s
}

// follow subscribes to the view of a client, in place of any other.
func (s *session) follow(client cache.Client) {
	if s.viewWatch != nil && client == s.client {
		return
	}
	previous := s.viewWatch
	s.client, s.viewWatch = client, s.cache.WatchView(client, s.notifier.viewChanged)
	if previous != nil {
		previous.Close()
	}
}

func (s *session) close() {
	s.recordSent()
	s.leaveVoters()
	if s.viewWatch != nil {
		s.viewWatch.Close()
	}
	for _, e := range s.subs[resource.Endpoints].entries() {
		e.unwatch()
	}
}

// noView stands for the view of a gRPC library that has not named its listeners yet.
var noView = &cache.View{}

// cachedView returns the cache's newest view for the client, which may be an error, or one that the client may not have.
func (s *session) cachedView() *cache.View {
	if s.viewWatch == nil {
		return noView
	}
	return s.viewWatch.Value()
}

// latestView returns the newest view that the client may have, or nil. It stays at the last good one when the
// registration goes, as a deregistered sidecar is often still finishing its work.
func (s *session) latestView() *cache.View {
	if s.viewWatch == nil {
		return nil
	}
	if exact := s.viewWatch.Value().Exact; exact != nil {
		s.follow(*exact)
	}
	if view := s.viewWatch.Value(); view.Err == nil && s.authorization.covers(view) {
		return view
	}
	// The view that it is being brought to may have older access rules than it has been sent.
	return cmp.Or(s.secretsView, s.view)
}

// receive takes in a request. It reports whether to call advance, and whether this was a new NACK.
func (s *session) receive(kind resource.Type, r *request) (work, rejected bool) {
	sub := &s.subs[kind]
	first := !sub.requested
	rejected = sub.reply(r, s.sendsCompleteSets(kind))
	if kind == resource.Listener && first {
		s.occupied.restore(r)
	} else if kind == resource.Listener && rejected {
		s.occupied.addFromNACK(sub, nack.New(r.errorDetail.GetMessage()))
	}
	if s.delta {
		sub.changeNames(r.subscribe, r.unsubscribe)
	} else if !r.repeats {
		sub.setNames(r.names)
	}
	if first {
		sub.requested, sub.resumedVersion = true, r.version
		sub.resume(r.initialVersions)
		sub.noteInitialVersion(r)
		s.reviewed = nil
		if r.version != "" || len(r.initialVersions) > 0 {
			s.carriesTraffic, s.resumed = true, !s.client.Kind().Proxyless
		}
	} else if sub.presumed {
		sub.resume(r.initialVersions)
		sub.presumed, sub.dirty = false, true
	}
	if rejected && kind == resource.Cluster {
		// Envoy delays its reply until warming is over, and what it refused will never warm.
		s.warming = nil
	}
	if kind == resource.Listener && s.client.Kind().Proxyless {
		s.steady = false
		s.follow(s.client.WithListeners(s.authorization.listeners(slices.Collect(maps.Keys(sub.entries())))))
		return true, rejected
	}
	rebinds := kind == resource.Listener && (sub.nackMessage.FailedToBind() || s.rebinding != rebinding{})
	// An overtaken request gets no answer: the reply that follows it repeats its names.
	needsAnswer := sub.dirty && (s.delta || !sub.overtaken(r))
	work = first || s.waiting() || sub.resendSingly || rebinds || needsAnswer
	s.steady = s.steady && !work && !sub.dirty
	return work, rejected
}

// sendsCompleteSets reports whether each response of a type must carry all its resources, and not only those that changed.
func (s *session) sendsCompleteSets(kind resource.Type) bool { return !s.delta && kind.IsRoot() }

// respond puts changes in the outbox, and returns the resources that are new to the client.
func (s *session) respond(sub *subscription, changes []change) []*resource.Resource {
	if len(changes) == 0 && !sub.mustRespond {
		return nil
	}
	s.responses++
	lastSent := sub.lastSent
	r := sub.commit(changes, s.responses)
	updated := r.resources
	if s.sendsCompleteSets(sub.kind) {
		r.resources = sub.sentSet()
	} else if !s.delta && len(updated) == 0 {
		// State of the World has no way to take back a route table, so there is nothing to say.
		sub.lastSent = lastSent
		sub.clearNACKIfResolved()
		return nil
	}
	sub.sentVersion = r.version
	if sub.kind == resource.Listener && !s.delta {
		r.version = s.occupied.appendTo(r.version)
	}
	s.outbox = append(s.outbox, r)
	return updated
}

// advance returns the responses that are due, and when to be called again at the latest, if ever.
func (s *session) advance(changedEndpoints []*entry, now time.Time) (due []response, deadline time.Time) {
	s.queueEndpoints(changedEndpoints...)
	s.retryBinds(now)
	s.converge(now)
	s.steady = s.view != nil && !s.waiting() && !s.retiring && !s.keepsRouting
	return s.takeOutbox(), earlier(s.deadline, s.rebinding.due)
}

// isSteady reports whether only endpoints can be due. It looks at the view, since a new one may be in place before the
// notifier is told.
func (s *session) isSteady() bool { return s.steady && s.viewWatch.Value() == s.view }

// advanceEndpoints is all that advance would do for a steady session, and leaves its deadline as it is.
func (s *session) advanceEndpoints(changed []*entry) (due []response) {
	s.queueEndpoints(changed...)
	s.pushEndpoints(neverWait)
	return s.takeOutbox()
}

func (s *session) takeOutbox() (due []response) {
	s.resendRejected()
	due, s.outbox = s.outbox, nil
	return due
}

// earlier returns the earlier of two times, and takes the zero time as never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
