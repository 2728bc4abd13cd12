package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/suggest"
)

const maxLosers = 10

// candidate is a route that has not won, and what the request lacks for it.
type candidate struct {
	*PlannedRoute
	misses    []string
	wrongHost bool
	// commonPrefix is the length of the beginning that its path and the request's have in common.
	commonPrefix int
}

// vagueness is 1 for a dropped route of which not even a host is known, and otherwise 0.
func (r candidate) vagueness() int {
	if r.dropped != nil && len(r.When) == 0 {
		return 1
	}
	return 0
}

// listLosers lists the routes that do not get the request. It names each once, by the match that came nearest.
func (t *trace) listLosers() {
	candidates := t.candidates()
	slices.SortStableFunc(candidates, func(x, y candidate) int {
		return cmp.Or(len(x.misses)-len(y.misses), x.vagueness()-y.vagueness(), y.commonPrefix-x.commonPrefix)
	})
	type key struct{ name, protocol, tags string }
	seen := map[key]bool{}
	if t.winner != nil {
		seen[key{t.winner.Name, t.winner.Protocol, t.winner.Origin.Tags}] = true
	}
	for _, r := range candidates {
		id := key{r.Name, r.Protocol, r.Origin.Tags}
		if seen[id] {
			continue
		}
		seen[id] = true
		if len(t.Losers) == maxLosers {
			t.MoreLosers++
			continue
		}
		t.Losers = append(t.Losers, t.loser(r))
		t.noteClientCondition(r.When)
		if !r.Served || r.Reason != "" && len(r.misses) == 0 {
			t.involveRoute(r.Route)
		}
	}
}

// candidates are the listener's routes for the request's host, and then those elsewhere that would take
// it. Where no route names the host, they include those of a host that it may be a misspelling of.
func (t *trace) candidates() (candidates []candidate) {
	if t.winner == nil && !t.Stop.unrouted {
		return nil
	}
	var elsewhere, otherHosts []candidate
	for _, route := range slices.Concat(t.at.fleet.PlannedRoutes, t.unplaced) {
		isTCP, isHere := route.Protocol != "http", route.Listener == t.Listener
		// An HTTP route needs an HTTP request, and a route on another listener counts only if it is of the request's protocol.
		if route.Name == listenerRedirect || !isTCP && !t.message.isHTTP() || !isHere && isTCP != t.message.asTCP {
			continue
		}
		if (route.Protocol == "udp") != (t.message.Scheme == "udp") || route.Gateway != "" && route.Gateway != t.Gateway {
			continue
		}
		// A dropped route that names no host could be meant by any request, so it is offered only to one that has no route.
		if route.dropped != nil && len(route.When) == 0 && t.winner != nil {
			continue
		}
		switch r := t.compare(route); {
		case isHere && r.wrongHost:
			otherHosts = append(otherHosts, r)
		case isHere:
			candidates = append(candidates, r)
		// A TCP route with no condition matches anything, so it is listed only if it is for this port.
		case len(r.misses) == 0 && (!isTCP || len(route.When) > 0 || route.Port == t.at.Address.Port()):
			elsewhere = append(elsewhere, r)
		}
	}
	candidates = append(candidates, elsewhere...)
	if slices.ContainsFunc(candidates, func(r candidate) bool { return r.host() != "" }) {
		return candidates
	}
	i := slices.IndexFunc(otherHosts, func(r candidate) bool { return isMisspelling(t.message.host(), r.host()) })
	if i < 0 {
		return candidates
	}
	meant := otherHosts[i].host()
	return append(candidates, slices.DeleteFunc(otherHosts, func(r candidate) bool { return r.host() != meant })...)
}

// isMisspelling reports whether a host may be meant for another. It compares only the labels that differ, since all
// hosts of one domain look alike.
func isMisspelling(host, other string) bool {
	own, theirs := strings.Split(host, "."), strings.Split(other, ".")
	for len(own) > 1 && len(theirs) > 1 && own[len(own)-1] == theirs[len(theirs)-1] {
		own, theirs = own[:len(own)-1], theirs[:len(theirs)-1]
	}
	return suggest.Closest(strings.Join(own, "."), []string{strings.Join(theirs, ".")}) != ""
}

// host is the one that a route names, if it does.
func (r *PlannedRoute) host() string {
	for _, c := range r.When {
		if c.Subject == routing.Host && !c.Not && c.Test != routing.Matches {
			return c.Value
		}
	}
	return ""
}

// compare finds what the request lacks for a route.
func (t *trace) compare(route *PlannedRoute) candidate {
	r, m := candidate{PlannedRoute: route}, *t.message
	m.asTCP = route.Protocol != "http"
	wrongSide := !route.suits(&m) && (m.asTCP || route.Listener == t.Listener)
	if wrongSide && m.isTLS() {
		r.misses = []string{"it takes no TLS connections"}
	} else if wrongSide {
		r.misses = []string{"it takes only TLS connections"}
	}
	if wrongSide && m.asTCP {
		return r
	}
	for _, c := range route.When {
		if c.IsLiteralPath() {
			for r.commonPrefix < min(len(c.Value), len(m.Path)) && c.Value[r.commonPrefix] == m.Path[r.commonPrefix] {
				r.commonPrefix++
			}
		}
		if !t.holds(c, &m) {
			r.misses = lists.AppendNew(r.misses, describeMiss(Redacted(routing.Match{c})[0], &m))
			r.wrongHost = r.wrongHost || c.Subject == routing.Host && !c.Not
		}
	}
	return r
}

// loser says why a candidate does not get the request.
func (t *trace) loser(r candidate) Loser {
	if len(r.misses) > 0 {
		return Loser{Route: r.Route, Why: strings.Join(r.misses, "; ")}
	}
	if obstacle := t.obstacle(r); obstacle != "" {
		return Loser{Route: r.Route, Why: "it matches, but " + obstacle, obstacle: obstacle, namesHost: r.host() != ""}
	}
	return Loser{Route: r.Route, Why: t.whyOutranked(r)}
}

// obstacle says what keeps a candidate that matches from getting the request, other than a better route.
func (t *trace) obstacle(r candidate) string {
	_, tried := t.turnOf(r.PlannedRoute)
	switch {
	case !r.Served:
		return "is not served: " + r.Reason
	case r.Listener != t.Listener:
		return "is on listener " + r.Listener
	case !tried:
		return fmt.Sprintf("the gateway binds %s to %s", t.message.host(), t.at.Owners.Of(t.message.host()))
	case t.winner == nil:
		return "the router of its service has no route for the request"
	case t.winner.Name == listenerRedirect:
		return "the listener redirects first"
	case t.winner.Name == challengeRoute:
		return "the gateway answers its own ACME challenges first"
	}
	return ""
}

// whyOutranked says why the winner comes before a candidate that matches too.
func (t *trace) whyOutranked(r candidate) string {
	turn, _ := t.turnOf(r.PlannedRoute)
	host := t.message.host()
	if r.Protocol != t.winner.Protocol {
		return "it matches too, but TCP routes come first"
	}
	if first, _ := t.turnOf(t.winner); first < turn {
		return fmt.Sprintf("it matches too, but %s belongs to %s, and the routes of namespace %s are tried later",
			host, t.at.Owners.Of(host), r.Namespace)
	}
	for i, key := range r.Rank {
		if key.Score != t.winner.Rank[i].Score {
			return "it matches too, but " + key.IfLower
		}
	}
	return "it matches too and ranks the same, so the text of their conditions decides; a priority would settle it"
}

// describeMiss says how a request fails a condition. It does not quote the request's headers, which may hold a token.
func describeMiss(c routing.Condition, m *message) string {
	var subject string
	switch c.Subject {
	case routing.Host:
		subject = "host " + m.host()
		if m.host() == "" {
			return "the client sends no server name"
		}
	case routing.Path:
		subject = "path " + m.Path
	case routing.Method:
		subject = "method " + m.Method
	case routing.Header:
		subject = "header " + c.Key
		if len(m.Header(c.Key)) == 0 {
			return subject + " is missing"
		}
	case routing.Query:
		subject = "query parameter " + c.Key
	case routing.ClientIP:
		subject = "client " + m.Peer.String()
	case routing.ALPN:
		if c.Not {
			return "the client offers " + c.Value + " by ALPN"
		}
		return "the client does not offer " + c.Value + " by ALPN"
	}
	value := c.Value + routing.DescribeRanges(c.Ranges)
	if (c.Subject == routing.Header || c.Subject == routing.Query) && c.Test == routing.Is {
		value = fmt.Sprintf("%q", value)
	}
	if c.Not {
		return strings.TrimSpace(subject+" "+verbs[c.Test].met+" "+value) + ", which it rules out"
	}
	return strings.TrimSpace(subject + " " + verbs[c.Test].missed + " " + value)
}

// verbs say that a test is missed, or that it is met.
var verbs = map[routing.Test]struct{ missed, met string }{
	routing.Is: {"is not", "is"}, routing.StartsWith: {"does not start with", "starts with"}, routing.Under: {"is not under", "is under"},
	routing.EndsWith: {"does not end with", "ends with"}, routing.Matches: {"does not match", "matches"},
	routing.Exists: {"is missing", "is present"}, routing.Within: {"is not within", "is within"},
}
