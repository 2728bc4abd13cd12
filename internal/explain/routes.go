package explain

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// PlannedRoutes lists the routes of the plans as [Facts.Routes] does, but for those that a bad tag has cost. It does not look
// at instances, and so suits a comparison of two plans.
func (f Facts) PlannedRoutes() []Route {
	planned := lists.Filter(f.newExplainer().routes(), func(r *PlannedRoute) bool { return r.dropped == nil })
	return lists.Map(planned, func(r *PlannedRoute) Route { return r.Route })
}

// Routes lists every route: by fleet and listener in the order in which they are tried, and then
// those that are not served.
func (f Facts) Routes() []Route {
	ex := f.newExplainer()
	return lists.Map(lists.Filter(ex.routes(), func(r *PlannedRoute) bool { return !r.isDisabled() }), ex.assessed)
}

// RoutesFor lists the routes that a request for a host would try, by fleet and listener and in order, and then those for that host
// that are not served. The host may be given with a port, or as a URL.
func (f Facts) RoutesFor(host string) []Route {
	if !strings.Contains(host, "://") {
		host = "//" + host
	}
	u, err := url.Parse(strings.TrimSpace(host))
	if err != nil {
		return []Route{}
	}
	ex, name := f.newExplainer(), strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
	isForHost := func(r *PlannedRoute) bool {
		m := &message{Request: routing.Request{Authority: name}, serverName: name, asTCP: r.Protocol != "http"}
		onHost := lists.Filter(r.When, func(c routing.Condition) bool { return c.Subject == routing.Host })
		// A TCP or UDP route that names no host is for a port, and so is about none in particular.
		return ex.matcher(m)(onHost) && (len(onHost) > 0 || r.Protocol == "http" && r.dropped == nil)
	}
	var routes []*PlannedRoute
	for _, fleet := range ex.fleets {
		for _, l := range fleet.OpenListeners {
			routes = append(routes, l.inTurn(name, lists.Filter(fleet.PlannedRoutes, func(r *PlannedRoute) bool {
				return r.Served && r.Listener == l.Name && isForHost(r)
			}))...)
		}
	}
	unserved := lists.Filter(ex.routes(), func(r *PlannedRoute) bool { return !r.Served && isForHost(r) })
	return lists.Map(append(routes, unserved...), ex.assessed)
}

// inTurn orders some routes of the listener by the turns of their namespaces for a host, and leaves out those that have none.
func (l Listener) inTurn(host string, routes []*PlannedRoute) []*PlannedRoute {
	turns := map[*PlannedRoute]int{}
	routes = lists.Filter(routes, func(r *PlannedRoute) bool {
		turn, tried := l.turnOf(r, host)
		turns[r] = turn
		return tried
	})
	slices.SortStableFunc(routes, func(a, b *PlannedRoute) int { return turns[a] - turns[b] })
	return routes
}

// turnOf says when a request for a host tries the routes of a route's namespace, and whether it does at all.
func (l Listener) turnOf(route *PlannedRoute, host string) (turn int, tried bool) {
	if route.Protocol != "http" {
		return 0, true
	}
	return l.Owners.Of(host).Turn(route.Namespace)
}

// assessed returns a route with what its instances mean for it: a Reason if none takes its requests, and a Warning if some fail.
func (ex *explainer) assessed(r *PlannedRoute) Route {
	route := r.Route
	if !route.Served || route.Reason != "" {
		return route
	}
	var all, empty []Pool
	for _, c := range r.Cases {
		for _, to := range c.Auth {
			if pool := ex.observed(to, origin{}); pool.outage() != "" {
				route.Reason = authFailure(pool, pool.outage())
				return route
			}
		}
		for _, to := range c.To {
			if !slices.ContainsFunc(all, func(p Pool) bool { return p.Cluster == to.Cluster }) {
				all = append(all, ex.observed(to, originOf(route)))
			}
		}
	}
	for _, pool := range all {
		if pool.outage() != "" {
			empty = append(empty, pool)
		} else if _, cause := pool.failing(); cause != "" {
			route.Warning = cmp.Or(route.Warning, goesTo(pool, cause))
		}
	}
	switch {
	case len(empty) == 0:
	case len(empty) == len(all):
		route.Reason = goesTo(empty[0], empty[0].outage())
	default:
		route.Warning = "some of its requests fail: " + goesTo(empty[0], empty[0].outage())
	}
	return route
}

func (r *PlannedRoute) isDisabled() bool { return r.dropped != nil && r.dropped.Disabled }

// droppedRoutes describes the routes that a service's tags ask for and do not get, one for each host. It leaves out those that
// are served all the same, by the tags of other instances.
func droppedRoutes(service *merged.Service) (routes []*PlannedRoute) {
	for i := range service.Dropped {
		d := &service.Dropped[i]
		route := PlannedRoute{Namespace: service.Name.Namespace, dropped: d, Route: Route{
			Gateway: d.Gateway, Protocol: "http", Name: strings.TrimSuffix(service.Name.String()+"/"+d.Name, "/"), Match: "(no host)",
			To: []Target{}, Origin: Origin{Service: service.Name.String(), Source: service.Source, Tags: d.Tags}, Reason: d.Cause, Fix: d.Fix,
		}}
		if d.TCP {
			route.Protocol = "tcp"
		}
		if len(d.Hosts) == 0 && !d.Disabled {
			routes = append(routes, &route)
		}
		for _, host := range d.Hosts {
			if hasRoute(service, d, host) {
				continue
			}
			route.Match, route.When = host, routing.Match{routing.HostIs(host)}
			if domain, isWildcard := strings.CutPrefix(host, "*."); isWildcard {
				route.When = routing.Match{routing.HostUnder(domain)}
			}
			routes = append(routes, new(route))
		}
	}
	return routes
}

// hasRoute reports whether a service has a route for a host under the name of one that is dropped.
func hasRoute(service *merged.Service, d *routing.DroppedRoute, host string) bool {
	is := func(name string, rule routing.Rule) bool {
		return name == d.Name && slices.Contains(rule.Hosts(), host)
	}
	if d.TCP {
		return slices.ContainsFunc(service.TCPRoutes, func(r routing.TCPRoute) bool { return is(r.Name, r.Rule) })
	}
	return slices.ContainsFunc(service.Routes, func(r routing.Route) bool { return is(r.Name, r.Rule) })
}

// unservedSentence says why the route that comes nearest to a request with no route does not take it, if that is not for its match.
func (a Arrival) unservedSentence() string {
	if len(a.Losers) == 0 || a.Losers[0].obstacle == "" {
		return ""
	}
	switch nearest := a.Losers[0]; {
	case nearest.Route.Fix == "" && a.Route == nil:
		return fmt.Sprintf(" Route %s would, but %s.", nearest.Route.Name, nearest.obstacle)
	case nearest.Route.Fix == "", a.Route != nil && !nearest.namesHost:
		return ""
	default:
		return fmt.Sprintf(" Route %s may be meant, but %s. (Fix: %s)", nearest.Route.Name, nearest.obstacle, nearest.Route.Fix)
	}
}
