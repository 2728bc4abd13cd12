package page

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
)

// route is one match of a route, on one listener. Its load is that of all the route's matches and listeners.
type route struct {
	explain.Route
	reported
	// Failures links to its failed requests, if it has any.
	Failures string
}

// RoutesOf adds to some routes what has been reported of them. It lists a route once for a listener that has it both
// with TLS and without.
func (snap *snapshot) RoutesOf(all []explain.Route) (routes []route) {
	type rowKey struct {
		routeKey
		listener, match string
		origin          explain.Origin
	}
	listed := make(map[rowKey]bool, len(all))
	for _, planned := range all {
		r, id := route{Route: planned}, rowKey{routeKey{planned.Gateway, planned.Name}, planned.Listener, planned.Match, planned.Origin}
		if listed[id] {
			continue
		}
		if r.Served {
			r.reported = snap.byRoute[id.routeKey]
		}
		if r.Served && snap.failedRoutes[id.routeKey] {
			r.Failures = link("failures", "gateway", r.Gateway, "route", r.Name)
			r.refused = r.refused || slices.ContainsFunc(r.destinations(), func(name string) bool { return snap.byName[name] != nil && snap.byName[name].refused })
		}
		listed[id], routes = true, append(routes, r)
	}
	return routes
}

func (r route) State() state {
	switch seen := r.state(); {
	case !r.Served:
		return state{bad, "not served", r.Reason}
	case r.Reason != "" && seen.Tone == bad:
		return state{bad, seen.Label, r.Reason}
	case r.Reason != "":
		return state{bad, "not forwarding", r.Reason}
	case r.Warning != "" && seen.Tone != bad:
		return state{warn, "degraded", r.Warning}
	case seen.Tone == idle:
		return state{Tone: idle, Label: "served"}
	default:
		return state{seen.Tone, seen.Label, r.Warning}
	}
}

// Key tells the row from all others.
func (r route) Key() string { return key(r.Gateway, r.Listener, r.Name, r.Match, r.Origin) }

// destinations returns the services that the route leads to, sorted.
func (r route) destinations() []string {
	return lists.SortedSet(lists.FlatMap(r.To, func(target explain.Target) []string { return target.Services }))
}

func (r route) words() []string {
	s := r.State()
	words := []string{
		r.Match, s.Label, s.Detail, r.Name, r.Protocol, r.Gateway, r.Listener, r.Origin.Service, r.Origin.Tags, originOf(r.Origin),
		when(r.Priority != 0, "priority "+strconv.FormatInt(r.Priority, 10)), when(r.Failures != "", "failed requests"),
	}
	for _, target := range r.To {
		words = append(words, target.Name, when(target.Weight != 0, "weight "+strconv.Itoa(int(target.Weight))))
	}
	return append(words, r.destinations()...)
}

// originOf says where the tags of a route are.
func originOf(origin explain.Origin) string {
	return when(origin.Service != "", "on "+origin.Service+", ") + "from " + origin.Source
}

// hostInQuery matches a URL, or a name that has a dot or a port. Its first group is the host.
var hostInQuery = regexp.MustCompile(`^(?:\w+://)?((?:[\w-]+\.)+[\w-]*|[\w-]+:\d+|localhost)(?::\d+)?(?:[/?]\S*)?$`)

// routeSearch is the routes that a query finds.
type routeSearch struct {
	// Host is set if the query is a host that has routes. Tried are then those, in the order in which gateways try them.
	Host  string
	Tried listing[route]
	// Others are the rest of those that have the query's words.
	Others listing[route]
}

// findRoutes returns the routes for the host that the query may be, and the others that have its words.
func (v *visit) findRoutes() (host string, tried, others []route, err error) {
	others = search(v.routes, v.Param("q"))
	match := hostInQuery.FindStringSubmatch(strings.TrimSpace(v.Param("q")))
	if match == nil {
		return "", nil, others, nil
	}
	planned, err := v.page.inspector.RoutesFor(v.ctx, match[1])
	if len(planned) == 0 {
		if errors.Is(err, admin.ErrNotReady) {
			err = nil
		}
		return "", nil, others, err
	}
	tried = v.RoutesOf(planned)
	listed := map[string]bool{}
	for _, r := range tried {
		listed[r.Key()] = true
	}
	return match[1], tried, lists.Filter(others, func(r route) bool { return !listed[r.Key()] }), nil
}

// Routes returns a page of the routes that the visit asks for.
func (v *visit) Routes() (routeSearch, error) {
	host, tried, others, err := v.findRoutes()
	return routeSearch{host, paged(v, tried), paged(v, others)}, err
}

// FoundRoutes returns an excerpt of the same.
func (v *visit) FoundRoutes() (routeSearch, error) {
	host, tried, others, err := v.findRoutes()
	rest := link("routes", "q", v.Param("q"))
	return routeSearch{host, excerpt(tried, rest), excerpt(others, rest)}, err
}

// Link explains a request for the route. It is empty if the route matches on more than a host and a path.
func (r route) Link() string {
	if !r.Served || r.Protocol != "http" || strings.ContainsAny(r.Match, "* ") {
		return ""
	}
	return link("explain", "q", r.Match, "gateway", r.Gateway, "listener", r.Listener)
}

// completeURL gives the question of a [route.Link] the scheme and the port of its listener.
func (v *visit) completeURL() {
	if v.Param("listener") == "" || !v.Ready {
		return
	}
	host, path, _ := strings.Cut(v.Param("q"), "/")
	for _, f := range v.page.inspector.Survey().Fleets() {
		for _, listener := range f.OpenListeners {
			if f.Name == v.Param("gateway") && listener.Name == v.Param("listener") {
				scheme := fleet.HTTP
				if listener.ServesTLS() && (!listener.ServesPlainHTTP() || takesTLS(f, listener.Name, v.Param("q"))) {
					scheme = fleet.HTTPS
				}
				v.query.Set("q", fmt.Sprintf("%s://%s:%d/%s", scheme, host, listener.Address.Port(), path))
			}
		}
	}
}

// takesTLS reports whether a listener has a route with some match for requests over TLS.
func takesTLS(f explain.Fleet, listener, match string) bool {
	return slices.ContainsFunc(f.PlannedRoutes, func(r *explain.PlannedRoute) bool { return r.Listener == listener && r.Match == match && r.OverTLS })
}
