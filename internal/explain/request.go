package explain

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
)

const (
	noRoute = "no route matches"
	// ownRedirect is the name of the route that a listener's redirect_to_https makes.
	ownRedirect = "~redirect"
)

// entrance is one listener of one fleet.
type entrance struct {
	fleet *Fleet
	Listener
}

func (in *inquiry) explainURL(q Question, text string) error {
	m, err := q.request(text)
	if err != nil {
		return MalformedError{err}
	}
	if len(in.fleets) == 0 {
		return errNoFleet
	}
	request := &Request{URL: m.url(), ClientIP: m.Peer.String(), Arrivals: []Arrival{}}
	subject := "A connection to " + request.URL
	if in.answer.Request = request; m.isHTTP() {
		request.Method, subject = m.Method, m.Method+" "+request.URL
	}
	for _, e := range in.entrances(m) {
		request.Arrivals = append(request.Arrivals, in.arrive(e, m))
	}
	if len(request.Arrivals) == 0 {
		in.explainNoEntrance(subject, m)
		return nil
	}
	slices.SortStableFunc(request.Arrivals, func(a, b Arrival) int { return b.progress() - a.progress() })
	best := request.Arrivals[0]
	in.answer.Flows, in.answer.Summary = best.flows(), subject+" "+best.fate()+"."
	if best.Route == nil && len(best.Losers) > 0 && best.Losers[0].obstacle != "" {
		in.answer.Summary += fmt.Sprintf(" Route %s would, but %s.", best.Losers[0].Route.Name, best.Losers[0].obstacle)
	}
	in.concernHost(m.host())
	if in.fleets[0].Provisional {
		in.note("No gateway is configured, so this is what one with a single HTTP listener would do.")
	}
	if q.ClientIP == "" && in.dependsOnClient {
		in.note("That depends on the client's address, which is taken to be %s. Give the real one to be sure.", m.Peer)
	}
	return nil
}

// concernHost takes in the problems that quote a host, and the others of their subjects.
func (in *inquiry) concernHost(host string) {
	in.host = host
	for _, p := range in.Problems {
		if p.About.Kind != "" && mentions(p, host) {
			in.subjects[p.About] = true
		}
	}
}

// mentions reports whether a problem quotes a host. Tags that are so wrong that they make no route have no other
// trace of their host. Like the page's search box, this looks for the user's own word, and relies on no wording.
func mentions(p catalog.Problem, host string) bool {
	words := strings.FieldsFunc(strings.ToLower(p.Cause), func(r rune) bool { return strings.ContainsRune(" \"'`=,/:()", r) })
	return slices.Contains(words, host)
}

// entrances are the listeners on the URL's port. Without any, a load balancer may be in front, and
// they are those that speak its scheme.
func (in *inquiry) entrances(m *message) (found []entrance) {
	var onPort bool
	for i := range in.fleets {
		f := &in.fleets[i]
		listeners := slices.DeleteFunc(slices.Clone(f.OpenListeners), func(l Listener) bool {
			return l.Address.Port() != cmp.Or(m.port, map[bool]uint16{false: 80, true: 443}[m.isTLS()])
		})
		if m.port != 0 && len(listeners) > 0 && !onPort {
			found, onPort = nil, true
		}
		if len(listeners) == 0 && !onPort {
			listeners = slices.DeleteFunc(slices.Clone(f.OpenListeners), func(l Listener) bool { return !f.suits(l, m) })
		}
		for _, listener := range listeners {
			found = append(found, entrance{f, listener})
		}
	}
	if m.port != 0 && !onPort && len(found) > 0 {
		in.note("No gateway listens on port %d. This is what happens if something forwards that port to one that it has.", m.port)
		in.noteRefusedPort(m.port)
	}
	return found
}

func (f *Fleet) suits(l Listener, m *message) bool {
	if m.isTLS() && !l.OpenedByTags && slices.ContainsFunc(f.PlannedRoutes, func(r *PlannedRoute) bool { return r.Listener == l.Name && r.TLS != routing.IgnoreTLS }) {
		return true
	}
	return !l.OpenedByTags && string(l.Protocol) == m.Scheme && m.isHTTP()
}

func (in *inquiry) noteRefusedPort(port uint16) {
	for _, route := range in.routes() {
		if route.Port == port && !route.Served {
			in.note("Route %s is not served: %s.", route.Name, route.Reason)
			in.concernRoute(route.Route)
		}
	}
}

func (in *inquiry) explainNoEntrance(subject string, m *message) {
	for _, f := range in.fleets {
		in.subjects[problem.Gateway(f.Name)] = true
	}
	if in.answer.Summary = fmt.Sprintf("%s reaches no gateway: none has a listener for %s.", subject, strings.ToUpper(m.Scheme)); m.port != 0 {
		in.answer.Summary = fmt.Sprintf("%s reaches no gateway: none listens on port %d.", subject, m.port)
		in.noteRefusedPort(m.port)
	}
	if m.Scheme == "https" {
		in.note("If a load balancer ends TLS, ask about the http:// URL with the header X-Forwarded-Proto: https.")
	}
}

func (in *inquiry) arrive(e entrance, sent *message) Arrival {
	a := &passage{inquiry: in, entrance: e, Arrival: Arrival{Gateway: e.fleet.Name, Listener: e.Name, Address: e.Address.String()}}
	if e.Patched {
		a.remark("The listener has a patch, which is not taken into account.")
	}
	a.message = sent.clone()
	a.message.asStream = true
	if a.race("tcp"); a.winner == nil {
		if a.Stop = e.refusal(sent); a.Stop == nil {
			a.enterHTTP(sent)
		}
	}
	if a.winner != nil {
		a.follow()
	}
	a.listLosers()
	return a.Arrival
}

// refusal is for a connection that no TCP route takes. It is nil for one that goes on as HTTP.
func (l Listener) refusal(m *message) *Stop {
	switch {
	case l.Protocol == fleet.HTTPS && !l.SpeaksHTTP && m.Scheme == "https":
		return &Stop{Reason: fmt.Sprintf("listener %s has no certificate", l.Name)}
	case !l.SpeaksHTTP:
		return &Stop{Reason: noRoute, unrouted: true}
	case string(l.Protocol) != m.Scheme:
		return &Stop{Reason: fmt.Sprintf("listener %s speaks %s; ask about an %s:// URL", l.Name, strings.ToUpper(string(l.Protocol)), l.Protocol)}
	}
	return nil
}

// passage is the way of a request through one listener.
type passage struct {
	*inquiry
	entrance entrance
	message  *message
	winner   *PlannedRoute
	taken    *Case
	Arrival
}

func (a *passage) remark(format string, args ...any) {
	a.Notes = appendNew(a.Notes, fmt.Sprintf(format, args...))
}

func (a *passage) enterHTTP(sent *message) {
	if a.message, a.Stop = a.entrance.receive(sent); a.Stop != nil {
		return
	}
	if a.message.Path != sent.Path {
		a.remark("Routes see the path as %s.", a.message.Path)
	}
	if a.patterns.holds(routing.HiddenDotSegment(), a.message) {
		a.Stop = &Stop{Status: http.StatusForbidden, Reason: "its path hides a dot segment from the routes, which a service might resolve"}
	} else if a.race("http"); a.winner == nil {
		a.Stop = &Stop{Status: http.StatusNotFound, Reason: noRoute, unrouted: true}
	}
}

// race finds the first of the listener's routes that takes the request, going by the turns of their namespaces.
func (a *passage) race(protocol string) {
	best := 0
	for _, route := range a.entrance.fleet.PlannedRoutes {
		if route.Listener != a.Listener || route.Protocol != protocol || route.TLS != routing.IgnoreTLS && !a.message.isTLS() {
			continue
		}
		turn, tried := a.turnOf(route)
		if !tried || a.winner != nil && turn >= best {
			continue
		}
		if taken := a.caseFor(route.Cases, a.message); taken != nil {
			a.winner, a.taken, best = route, taken, turn
		}
	}
}

// turnOf says when the request tries the routes of a route's namespace, and whether it does at all.
func (a *passage) turnOf(route *PlannedRoute) (turn int, tried bool) {
	if route.Protocol == "tcp" {
		return 0, true
	}
	return a.entrance.Owners.Of(a.message.host()).Turn(route.Namespace)
}

func (a Arrival) flows() bool { return a.Stop == nil || a.Stop.Location != "" }

func (a Arrival) progress() int {
	switch {
	case a.Stop == nil:
		return 4
	case a.flows():
		return 3
	case a.Route != nil:
		return 2
	}
	return min(len(a.Losers), 1)
}

// fate completes a sentence that starts with the request.
func (a Arrival) fate() string {
	switch {
	case a.Stop == nil:
		return fmt.Sprintf("goes to %s, where %s", namesOf(a.Pools), tally(a.Pools...))
	case a.Stop.Location != "":
		return fmt.Sprintf("is redirected to %s (%d)", a.Stop.Location, a.Stop.Status)
	case a.Stop.Status == 0:
		return "is cut off: " + a.Stop.Reason
	}
	return fmt.Sprintf("is answered %d: %s", a.Stop.Status, a.Stop.Reason)
}
