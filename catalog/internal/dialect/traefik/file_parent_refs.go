package traefik

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// This file joins the routers that have parentRefs with their parents, since Envoy routes a request only once.

// maxLayeredRoutes limits the routes that one router makes with its descendants.
const maxLayeredRoutes = 1024

// noChild is a parent's answer to the requests that none of its children takes.
var noChild = routing.Respond{Status: http.StatusNotFound}

// readParents returns the names of each router's children.
func readParents(s section) map[string][]string {
	children := map[string][]string{}
	for _, o := range s.routers {
		for _, reference := range o.at("parentrefs").list() {
			parent := strings.TrimSuffix(reference, "@"+fileProvider)
			children[parent] = lists.AppendNew(children[parent], o.name)
		}
		if hasParents(o) {
			for _, name := range []string{"entrypoints", "tls"} {
				o.at(name).reject("only a router with no parents can have it, so this one is refused", "move it to the parent")
			}
		}
	}
	return children
}

func hasParents(router *option) bool { return len(router.at("parentrefs").list()) > 0 }

// serviceOfRouter is [section.service] for a router, which may have children in the place of one.
func (s section) serviceOfRouter(router *option) (_ fleet.TraefikService, served bool) {
	if !s.in.fromFile() || s.name != "http" || len(s.in.file.children[router.name]) == 0 {
		return s.service(router.at("service"))
	}
	router.at("service").reject("a router has either a service or children, so this one is refused", "give the service to a child")
	return fleet.TraefikService{Steps: []routing.Step{noChild}}, true
}

// layers is the state of one call of [instance.joinLayers].
type layers struct {
	section
	middlewares []routing.Middleware
	// own has the routes of each router by itself, and options its option.
	own     map[string][]routing.Route
	options map[string]*option
	reached map[string]bool
}

// joinLayers replaces the routes of parents and children, which have each been read by themselves. Given are the fleet's middlewares.
func (in *instance) joinLayers(s section, given []routing.Middleware) {
	if len(in.file.children) == 0 {
		return
	}
	l := layers{s, slices.Concat(given, in.out.Middlewares), map[string][]routing.Route{}, map[string]*option{}, map[string]bool{}}
	for _, route := range in.out.Routes {
		name := strings.TrimSuffix(route.Name, "@"+routing.TraefikFile)
		l.own[name] = append(l.own[name], route)
	}
	for _, o := range s.routers {
		l.options[o.name] = o
	}
	in.out.Routes = nil
	for _, o := range s.routers {
		if !hasParents(o) {
			routes := lists.FlatMap(l.own[o.name], func(root routing.Route) []routing.Route { return l.below(root, []string{o.name}) })
			for i := 0; i < len(routes) && len(routes) > 1; i++ {
				routes[i].Precedence = len(routes) - i
			}
			in.out.Routes = append(in.out.Routes, routes...)
		}
	}
	for _, o := range s.routers {
		if routes, served := l.own[o.name]; served && hasParents(o) && !l.reached[o.name] {
			o.at("parentrefs").report(errors.New("it leads to no router that is served, so this one is left out"), "correct the name, or that router")
			// Its parent may have had access rules.
			in.file.lost = append(in.file.lost, routes...)
		}
	}
}

// below returns the routes of a router's descendants in order, and last its own. The path has its name, after its ancestors'.
func (l layers) below(parent routing.Route, path []string) (routes []routing.Route) {
	name := path[len(path)-1]
	children := lists.Filter(l.in.file.children[name], func(child string) bool { _, served := l.own[child]; return served })
	slices.SortStableFunc(children, func(a, b string) int { return cmp.Compare(l.own[b][0].Priority, l.own[a][0].Priority) })
	for _, child := range children {
		l.reached[child] = true
	}
	for _, child := range children {
		err := routing.Ensure(!slices.Contains(path, child), "it is among its own ancestors")
		for _, own := range l.own[child] {
			joined, joinErr := l.join(parent, own)
			if err = cmp.Or(err, joinErr); err == nil {
				routes = append(routes, l.below(joined, append(slices.Clip(path), child))...)
				err = routing.Ensure(len(routes) < maxLayeredRoutes, "there are more than %d ways through these routers", maxLayeredRoutes)
			}
		}
		if err != nil {
			o := l.options[child].at("parentrefs")
			o.report(fmt.Errorf("router %.80q is refused, with all its children: %w", name, err), "give each a router with no parents")
			parent.Steps = o.refusal(o.key)
			return []routing.Route{parent}
		}
	}
	return append(routes, parent)
}

// join returns the route of the requests that a parent gives to a child.
func (l layers) join(parent, child routing.Route) (joined routing.Route, err error) {
	before := lists.Filter(parent.Steps, func(step routing.Step) bool { _, isAnswer := step.(routing.Respond); return !isAnswer })
	joined = parent
	joined.Name, joined.Tags, joined.Steps, joined.To = child.Name, child.Tags, slices.Concat(before, child.Steps), child.To
	// An entry point's middlewares come first.
	for _, listener := range l.in.listeners {
		if len(parent.Listeners) == 0 || slices.Contains(parent.Listeners, listener.Name) {
			before = append(before, lists.Map(listener.Middlewares, func(name routing.Name) routing.Step { return routing.Use{Middleware: name} })...)
		}
	}
	for _, condition := range slices.Concat(child.Rule...) {
		if slices.ContainsFunc(before, func(step routing.Step) bool { return l.mayChange(step, condition) }) {
			return joined, errors.New("this child's rule tests what an earlier middleware may change, and Envoy chooses a route before it runs any")
		}
	}
	if joined.Rule, err = parent.Rule.And(child.Rule); err != nil {
		return joined, err
	}
	return joined, l.validate(joined.Rule)
}

// mayChange reports whether a step may change what a condition tests. A middleware from tags may be anything.
func (l layers) mayChange(step routing.Step, c routing.Condition) bool {
	if c.Subject == routing.Header && c.Key == "cookie" && strings.HasPrefix(c.Value, cookieStart) {
		return false // It only keeps a client on a part of a service.
	}
	switch s := step.(type) {
	case routing.Use:
		steps, err := routing.Flatten([]routing.Step{s}, func(name routing.Name) ([]routing.Step, bool) {
			found := lists.Find(l.middlewares, func(m routing.Middleware) bool { return m.Name == name })
			return found.Steps, found.Name == name
		})
		return err != nil && !slices.Contains([]routing.Subject{routing.Method, routing.ClientIP, routing.Draw}, c.Subject) ||
			slices.ContainsFunc(steps, func(inner routing.Step) bool { return l.mayChange(inner, c) })
	case routing.StripPrefix, routing.StripRegex, routing.AddPrefix, routing.ReplacePath, routing.ReplaceRegex:
		return c.Subject == routing.Path || c.Subject == routing.Header
	case routing.RewriteHost:
		return c.Subject == routing.Host || c.Subject == routing.Header
	case routing.SetHeader:
		return c.Subject == routing.Header && !s.OnResponse && strings.EqualFold(s.Name, c.Key)
	case routing.AllowIPs, routing.RateLimit, routing.LimitConcurrency, routing.LimitBody, routing.Compress, routing.CORS, routing.ErrorPage,
		routing.RedirectScheme, routing.RedirectRegex, routing.Retry, routing.Refuse, routing.UseTLSOptions:
		return false
	}
	return c.Subject == routing.Header
}
