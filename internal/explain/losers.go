package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/suggest"
)

const (
	maxLosers = 10
)

// rival is a route that has not won, and what the request lacks for it.
type rival struct {
	*PlannedRoute
	misses    []string
	wrongHost bool
	// shared is how much of its path the request has.
	shared int
}

// listLosers names each route once, by the match that came nearest.
func (a *passage) listLosers() {
	rivals := a.rivals()
	slices.SortStableFunc(rivals, func(x, y rival) int { return cmp.Or(len(x.misses)-len(y.misses), y.shared-x.shared) })
	type key struct{ name, protocol, tags string }
	seen := map[key]bool{}
	if a.winner != nil {
		seen[key{a.winner.Name, a.winner.Protocol, a.winner.Origin.Tags}] = true
	}
	for _, r := range rivals {
		id := key{r.Name, r.Protocol, r.Origin.Tags}
		if seen[id] {
			continue
		}
		if seen[id] = true; len(a.Losers) == maxLosers {
			a.MoreLosers++
			continue
		}
		a.Losers = append(a.Losers, a.loser(r))
		if a.heedClient(r.When); !r.Served {
			a.concernRoute(r.Route)
		}
	}
}

// rivals are the listener's routes for the request's host, and then those elsewhere that would take
// it. Where no route names the host, they include those of a host that it may be a misspelling of.
func (a *passage) rivals() (rivals []rival) {
	if a.winner == nil && !a.Stop.unrouted {
		return nil
	}
	var elsewhere, otherHosts []rival
	for _, route := range slices.Concat(a.entrance.fleet.PlannedRoutes, a.unplaced) {
		isStream, isHere := route.Protocol == "tcp", route.Listener == a.Listener
		if route.Name == ownRedirect || !isStream && !a.message.isHTTP() || !isHere && isStream != a.message.asStream {
			continue
		}
		switch r := a.measure(route); {
		case isHere && r.wrongHost:
			otherHosts = append(otherHosts, r)
		case isHere:
			rivals = append(rivals, r)
		case len(r.misses) == 0 && (!isStream || len(route.When) > 0 || route.Port == a.entrance.Address.Port()):
			elsewhere = append(elsewhere, r)
		}
	}
	rivals = append(rivals, elsewhere...)
	if slices.ContainsFunc(rivals, func(r rival) bool { return r.host() != "" }) {
		return rivals
	}
	hosts := make([]string, len(otherHosts))
	for i, r := range otherHosts {
		hosts[i] = r.host()
	}
	meant := misspelt(a.message.host(), hosts)
	return append(rivals, slices.DeleteFunc(otherHosts, func(r rival) bool { return meant == "" || r.host() != meant })...)
}

// misspelt compares only the labels that differ, since all hosts of one domain look alike.
func misspelt(host string, hosts []string) string {
	labels := strings.Split(host, ".")
	for _, other := range hosts {
		own, theirs := labels, strings.Split(other, ".")
		for len(own) > 1 && len(theirs) > 1 && own[len(own)-1] == theirs[len(theirs)-1] {
			own, theirs = own[:len(own)-1], theirs[:len(theirs)-1]
		}
		if suggest.Closest(strings.Join(own, "."), []string{strings.Join(theirs, ".")}) != "" {
			return other
		}
	}
	return ""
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

func (a *passage) measure(route *PlannedRoute) rival {
	r, m := rival{PlannedRoute: route}, *a.message
	if m.asStream = route.Protocol == "tcp"; route.TLS != routing.IgnoreTLS && !m.isTLS() {
		r.misses = []string{"it takes only TLS connections"}
		return r
	}
	for _, c := range route.When {
		if c.IsLiteralPath() {
			for r.shared < min(len(c.Value), len(m.Path)) && c.Value[r.shared] == m.Path[r.shared] {
				r.shared++
			}
		}
		if !a.patterns.holds(c, &m) {
			r.misses, r.wrongHost = appendNew(r.misses, describeMiss(Veiled(routing.Match{c})[0], &m)), r.wrongHost || c.Subject == routing.Host && !c.Not
		}
	}
	return r
}

// loser says why a rival does not get the request.
func (a *passage) loser(r rival) Loser {
	if len(r.misses) > 0 {
		return Loser{Route: r.Route, Why: strings.Join(r.misses, "; ")}
	}
	if obstacle := a.obstacle(r); obstacle != "" {
		return Loser{Route: r.Route, Why: "it matches, but " + obstacle, obstacle: obstacle}
	}
	return Loser{Route: r.Route, Why: a.whyOutranked(r)}
}

// obstacle says what keeps a rival that matches from getting the request, other than a better route.
func (a *passage) obstacle(r rival) string {
	_, tried := a.turnOf(r.PlannedRoute)
	switch {
	case !r.Served:
		return "is not served: " + r.Reason
	case r.Listener != a.Listener:
		return "is on listener " + r.Listener
	case !tried:
		return fmt.Sprintf("the gateway binds %s to %s", a.message.host(), a.entrance.Owners.Of(a.message.host()))
	case a.winner == nil:
		return "the router of its service has no route for the request"
	case a.winner.Name == ownRedirect:
		return "the listener redirects first"
	}
	return ""
}

// whyOutranked says why the winner comes before a rival that matches too.
func (a *passage) whyOutranked(r rival) string {
	turn, _ := a.turnOf(r.PlannedRoute)
	owners := a.entrance.Owners.Of(a.message.host())
	if r.Protocol != a.winner.Protocol {
		return "it matches too, but TCP routes come first"
	}
	if first, _ := a.turnOf(a.winner); first < turn {
		return fmt.Sprintf("it matches too, but %s belongs to %s, and the routes of namespace %s are tried later", a.message.host(), owners, r.Namespace)
	}
	for i, merit := range r.Merits {
		if merit.Score != a.winner.Merits[i].Score {
			return "it matches too, but " + merit.Lack
		}
	}
	return "it matches too and ranks the same, so the text of their conditions decides; a priority would settle it"
}

// describeMiss does not quote the request's headers, which may hold a token.
func describeMiss(c routing.Condition, m *message) string {
	var subject string
	switch c.Subject {
	case routing.Host:
		if subject = "host " + m.host(); m.host() == "" {
			return "the client sends no server name"
		}
	case routing.Path:
		subject = "path " + m.Path
	case routing.Method:
		subject = "method " + m.Method
	case routing.Header:
		if subject = "header " + c.Key; len(m.Header(c.Key)) == 0 {
			return subject + " is missing"
		}
	case routing.Query:
		subject = "query parameter " + c.Key
	case routing.ClientIP:
		subject = "client " + m.Peer.String()
	case routing.ALPN:
		return fmt.Sprintf("the client %s %s by ALPN", map[bool]string{false: "does not offer", true: "offers"}[c.Not], c.Value)
	}
	verbs := map[routing.Test][2]string{
		routing.Is: {"is not", "is"}, routing.StartsWith: {"does not start with", "starts with"}, routing.Under: {"is not under", "is under"},
		routing.EndsWith: {"does not end with", "ends with"}, routing.Matches: {"does not match", "matches"},
		routing.Exists: {"is missing", "is present"}, routing.Within: {"is not within", "is within"},
	}[c.Test]
	value := c.Value + routing.DescribeRanges(c.Ranges)
	if (c.Subject == routing.Header || c.Subject == routing.Query) && c.Test == routing.Is {
		value = fmt.Sprintf("%q", value)
	}
	if c.Not {
		return strings.TrimSpace(subject+" "+verbs[1]+" "+value) + ", which it rules out"
	}
	return strings.TrimSpace(subject + " " + verbs[0] + " " + value)
}
