package explain

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const (
	noRoute = "no route matches"
	// listenerRedirect is the name of the route that a listener's redirect_to_https makes.
	listenerRedirect = "~redirect"
	// challengeRoute is the name of the routes that answer ACME's challenges.
	challengeRoute = "~acme"
	// listenerMisdirected is that of the routes for the hosts that its TCP routes have.
	listenerMisdirected = "~misdirected"
)

// fleetListener is one listener of one fleet.
type fleetListener struct {
	fleet *Fleet
	Listener
}

// explainURL answers what becomes of a request or a connection at each listener that it may arrive at.
func (ex *explainer) explainURL(q Question, m *message) error {
	if len(ex.fleets) == 0 {
		return errNoFleet
	}
	request := &Request{URL: m.url(), ClientIP: m.Peer.String(), Arrivals: []Arrival{}}
	subject := "A connection to " + request.URL
	ex.answer.Request = request
	if m.isHTTP() {
		request.Method, subject = m.Method, m.Method+" "+request.URL
	}
	for _, e := range ex.listenersFor(m) {
		request.Arrivals = append(request.Arrivals, ex.arrive(e, m))
	}
	if len(request.Arrivals) == 0 {
		ex.explainNoListener(subject, m)
		ex.noteCertificate(m, "")
		return nil
	}
	slices.SortStableFunc(request.Arrivals, func(a, b Arrival) int { return b.progress() - a.progress() })
	ex.summarizeRequest(subject, m, request.Arrivals)
	if ex.fleets[0].Provisional {
		ex.note("No gateway is configured, so this is what one with a single HTTP listener would do.")
	}
	if q.ClientIP == "" && ex.dependsOnClient {
		ex.note("That depends on the client's address, which is taken to be %s. Give the real one to be sure.", m.Peer)
	}
	return nil
}

// listenersFor returns the listeners on the URL's port. Without any, a load balancer may be in front, and they are those
// that speak its scheme.
func (ex *explainer) listenersFor(m *message) (found []fleetListener) {
	port, onPort := m.port, false
	if port == 0 && m.isTLS() {
		port = 443
	}
	for i := range ex.fleets {
		f := &ex.fleets[i]
		listeners := lists.Filter(f.OpenListeners, func(l Listener) bool {
			return l.Address.Port() == cmp.Or(port, 80) && (l.Protocol == fleet.UDP) == (m.Scheme == "udp")
		})
		if m.port != 0 && len(listeners) > 0 && !onPort {
			found, onPort = nil, true
		}
		if len(listeners) == 0 && !onPort {
			listeners = slices.DeleteFunc(slices.Clone(f.OpenListeners), func(l Listener) bool { return !f.suits(l, m) })
		}
		for _, listener := range listeners {
			found = append(found, fleetListener{f, listener})
		}
	}
	if m.port != 0 && !onPort && len(found) > 0 {
		ex.note("No gateway listens on port %d. This is what happens if something forwards that port to one that it has.", m.port)
		ex.noteRefusedPort(m.port)
	}
	return found
}

// suits reports whether a request could come to one of the fleet's own listeners, whatever its port.
func (f *Fleet) suits(l Listener, m *message) bool {
	takesTLS := func(r *PlannedRoute) bool { return r.Listener == l.Name && r.TLS != routing.IgnoreTLS }
	return !l.OpenedByTags && (l.speaks(m) || m.isTLS() && slices.ContainsFunc(f.PlannedRoutes, takesTLS))
}

// speaks reports whether the listener is for HTTP requests of a message's scheme.
func (l Listener) speaks(m *message) bool {
	return m.Scheme == "http" && l.ServesPlainHTTP() || m.Scheme == "https" && l.ServesTLS()
}

// noteRefusedPort notes the routes that ask for a port, and are not served. A registered gateway has no such routes, so its problems stand in.
func (ex *explainer) noteRefusedPort(port uint16) {
	for _, f := range ex.fleets {
		if f.Registered != "" {
			ex.involveFleet(&f)
		}
	}
	for _, route := range ex.routes() {
		if route.Port == port && !route.Served {
			ex.note("Route %s is not served: %s.", route.Name, route.Reason)
			ex.involveRoute(route.Route)
		}
	}
}

func (ex *explainer) explainNoListener(subject string, m *message) {
	for _, f := range ex.fleets {
		ex.involveFleet(&f)
	}
	ex.answer.State = StateFailing
	ex.answer.Summary = fmt.Sprintf("%s reaches no gateway: none has a listener for %s.", subject, strings.ToUpper(m.Scheme))
	if m.port != 0 {
		ex.answer.Summary = fmt.Sprintf("%s reaches no gateway: none listens on port %d.", subject, m.port)
		ex.noteRefusedPort(m.port)
	}
	if f, l, found := ex.uncertifiedListener(m); found {
		ex.answer.Summary = fmt.Sprintf("%s reaches no gateway: listener %s of gateway %s has no certificate, and so is not open.", subject, l, f)
	} else if m.Scheme == "https" {
		ex.note("If a load balancer ends TLS, ask about the http:// URL with the header X-Forwarded-Proto: https.")
	}
}

// uncertifiedListener finds a configured listener for HTTPS that a request is for, on a fleet that has no certificate.
func (ex *explainer) uncertifiedListener(m *message) (gateway, listener string, found bool) {
	for _, f := range ex.fleets {
		for _, l := range f.Listeners {
			if m.isTLS() && l.Protocol == fleet.HTTPS && len(f.Certificates) == 0 && (m.port == 0 || m.port == l.Address.Port()) {
				return f.Name, l.Name, true
			}
		}
	}
	return "", "", false
}

// arrive follows a request through one listener: to a TCP route, or else to an HTTP route.
func (ex *explainer) arrive(e fleetListener, sent *message) Arrival {
	t := &trace{explainer: ex, at: e, Arrival: Arrival{Gateway: e.fleet.Name, Listener: e.Name, Address: e.Address.String()}}
	if e.Patched {
		t.noteArrival("The listener has a patch, which is not taken into account.")
	}
	t.message = sent.clone()
	t.message.asTCP = true
	t.selectRoute(sent.transport())
	if t.winner == nil {
		t.Stop = t.enterHTTP(sent)
	}
	if t.winner != nil {
		t.noteHandshake(t.winner.Handshake)
		t.follow()
	}
	endsTLS := t.winner == nil && t.Stop.Status != 0 || t.winner != nil && (t.winner.Protocol == "http" || t.winner.TLS == routing.TerminateTLS)
	t.lacksCertificate = endsTLS && sent.serverName != "" && !e.HasCertificateFor(sent.serverName)
	t.addFailures(sent)
	t.listLosers()
	return t.Arrival
}

// refusal says why a connection that no TCP route takes is closed. It is nil for one that goes on as HTTP.
func (l Listener) refusal(m *message) *Stop {
	switch {
	case l.ServesTLS() && !l.HasCertificate && m.Scheme == "https":
		return &Stop{Reason: fmt.Sprintf("listener %s has no certificate", l.Name)}
	case !l.SpeaksHTTP, l.Protocol == fleet.Auto && !m.isHTTP():
		return &Stop{Reason: noRoute, unrouted: true}
	case !l.speaks(m):
		speaks := strings.ToUpper(string(l.Protocol))
		return &Stop{Reason: fmt.Sprintf("listener %s speaks %s; ask about an %s:// URL", l.Name, speaks, l.Protocol)}
	}
	return nil
}

// trace is the state of following a request through one listener.
type trace struct {
	*explainer
	at      fleetListener
	message *message
	winner  *PlannedRoute
	// taken is the case of the winner that the request meets.
	taken *Case
	Arrival
}

func (t *trace) noteArrival(format string, args ...any) {
	t.Notes = lists.AppendNew(t.Notes, fmt.Sprintf(format, args...))
}

// enterHTTP reads a connection as HTTP, and selects its route. It says why if the request gets none.
func (t *trace) enterHTTP(sent *message) *Stop {
	if stop := t.at.refusal(sent); stop != nil {
		return stop
	}
	t.message = sent.clone()
	handshake := t.at.Handshake(sent.isTLS(), sent.serverName)
	if handshake.Refused {
		return &Stop{Reason: fmt.Sprintf("no certificate has its server name, and the TLS options %q are strict about that", handshake.Options)}
	}
	t.noteHandshake(handshake)
	t.message.handshake = handshake.Label
	t.dependsOnClient = t.dependsOnClient || len(t.at.TrustedProxies) > 0 && slices.ContainsFunc(routing.ForwardedHeaders, t.message.has)
	if stop := t.at.receive(t.message); stop != nil {
		return stop
	}
	if t.message.Path != sent.Path {
		t.noteArrival("Routes see the path as %s.", t.message.Path)
	}
	if !t.at.KeepsSpelling && t.holds(routing.HiddenDotSegment(), t.message) {
		return &Stop{Status: http.StatusForbidden, Reason: "its path hides a dot segment from the routes, which a service might resolve"}
	}
	// The peer's own entry has been added.
	if m := t.message; m.ProxiesByRange && strings.Count(m.Headers["x-forwarded-for"][0], ",") > routing.MaxForwardedFor {
		return &Stop{Status: http.StatusForbidden, Reason: "its X-Forwarded-For has more entries than Envoy reads"}
	}
	t.selectRoute("http")
	if t.winner == nil {
		return &Stop{Status: http.StatusNotFound, Reason: noRoute, unrouted: true}
	}
	return nil
}

// selectRoute finds the first of the listener's routes that takes the request, going by the turns of their namespaces.
func (t *trace) selectRoute(protocol string) {
	best := 0
	for _, route := range t.at.fleet.PlannedRoutes {
		if route.Listener != t.Listener || route.Protocol != protocol || !route.suits(t.message) {
			continue
		}
		turn, tried := t.turnOf(route)
		if !tried || t.winner != nil && turn >= best {
			continue
		}
		if taken := t.caseFor(route.Cases, t.message); taken != nil {
			t.winner, t.taken, best = route, taken, turn
		}
	}
}

// suits reports whether a route is for connections that begin TLS, or for those that do not, as a message's does.
func (r *PlannedRoute) suits(m *message) bool {
	if r.Protocol == "http" {
		return !r.Served || r.OverTLS == m.isTLS()
	}
	return r.TLS == routing.IgnoreTLS && !r.PlainOnly || m.isTLS() != r.PlainOnly
}

func (t *trace) turnOf(route *PlannedRoute) (turn int, tried bool) {
	return t.at.turnOf(route, t.message.host())
}
