package traefik

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/traefikv1"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// A service may have the tags of two versions, of which its Traefik read only one. This file keeps
// those that were left behind from opening a route.

// hasFrontend reports whether any of the keys of Traefik 1 describes a route.
func hasFrontend(keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(strings.ToLower(key), ".frontend") })
}

// defaultIsV1s reports whether a frontend of Traefik 1 may have the default rule, given the later
// version's tags and the keys of Traefik 1. The version that says more of routes has the default.
func (p *parser) defaultIsV1s(later, keys []string) bool {
	for _, tag := range later {
		if !p.isLater(tag) {
			continue
		}
		first, rest, _ := strings.Cut(strings.ToLower(strings.TrimPrefix(strings.TrimSpace(tag), p.prefix+".")), ".")
		isDefinition := strings.HasPrefix(rest, "services.") || strings.HasPrefix(rest, "middlewares.")
		isRouter := slices.Contains([]string{"http", "tcp", "udp"}, first) && !isDefinition
		// Traefik 1 has labels for Docker too.
		if isRouter || first != "docker" && !hasFrontend(keys) {
			return false
		}
	}
	return true
}

const otherVersionFix = "remove the tags of the version that you do not run"

// addV1 adds what the labels of Traefik 1 ask for to what the later version's tags do. A route of
// either version is left out if it may lead past what the other asks for.
func (p *parser) addV1(reading *dialect.Reading, subject dialect.Subject, hasDefault bool) {
	old := p.v1.Read(subject)
	var frontends []routing.Route
	for _, route := range old.Routes {
		switch router := stricterRouter(reading, route); {
		case !hasDefault && traefikv1.HasDefaultRule(route):
			reading.Warn(keyOf(route), errors.New("the labels of Traefik 1 give no default route beside the tags of Traefik 2 or 3"),
				"remove them, or ask for the route with "+p.prefix+".frontend.rule")
		case router != "":
			reading.Report(keyOf(route), fmt.Errorf("this route of Traefik 1 is left out, since it may lead past the access rules or entry points of %.200s", router), otherVersionFix)
			reading.Drop(routing.DroppedRoute{Name: route.Name, Tags: keyOf(route), Hosts: route.Rule.Hosts()})
		default:
			frontends = append(frontends, route)
		}
	}
	p.dropLaxerRouters(reading, old.Routes)
	if len(frontends) == 0 && len(old.Routes) > 0 {
		return
	}
	if len(reading.Routes)+len(reading.TCPRoutes) > 0 {
		for _, route := range frontends {
			reading.Warn(keyOf(route), errors.New("this route of Traefik 1 is served beside the routers of Traefik 2 or 3, and your Traefik had only one of the two"), otherVersionFix)
		}
	}
	reading.Routes = append(reading.Routes, frontends...)
	reading.Memberships = append(reading.Memberships, old.Memberships...)
	reading.Mistakes = append(reading.Mistakes, old.Mistakes...)
	reading.Dropped = append(reading.Dropped, old.Dropped...)
}

func keyOf(frontend routing.Route) string {
	key, _, _ := strings.Cut(frontend.Tags, "=")
	return key
}

// isGuarded reports whether a router, or the services beside it, keep some clients away.
func isGuarded(reading *dialect.Reading, rule routing.Rule, steps []routing.Step) bool {
	return reading.MayGuard(steps) ||
		slices.ContainsFunc(slices.Concat(rule...), func(c routing.Condition) bool { return c.Subject == routing.ClientIP }) ||
		slices.ContainsFunc(reading.Memberships, func(m dialect.Membership) bool { return reading.MayGuard(m.Steps) })
}

// stricterRouter names a router that keeps away some traffic which a frontend would take, if there is one.
func stricterRouter(reading *dialect.Reading, frontend routing.Route) string {
	isOpen := !reading.MayGuard(frontend.Steps)
	stricter := func(router routing.Placement, rule routing.Rule, steps []routing.Step) bool {
		return isOpen && isGuarded(reading, rule, steps) || !within(frontend.Listeners, router.Listeners)
	}
	for _, router := range reading.Routes {
		if stricter(router.Placement, router.Rule, router.Steps) {
			return router.Tags
		}
	}
	for _, router := range reading.TCPRoutes {
		if stricter(router.Placement, router.Rule, router.Steps) {
			return router.Tags
		}
	}
	return ""
}

// dropLaxerRouters leaves out the routers that would take traffic which a frontend keeps away. Entry
// points count only if the gateway has them, since their names often change with the version.
func (p *parser) dropLaxerRouters(reading *dialect.Reading, frontends []routing.Route) {
	isLaxer := func(router routing.Placement, rule routing.Rule, steps []routing.Step) bool {
		isOpen := !isGuarded(reading, rule, steps)
		i := slices.IndexFunc(frontends, func(frontend routing.Route) bool {
			return isOpen && reading.MayGuard(frontend.Steps) || p.areInner(frontend.Listeners) && !within(router.Listeners, frontend.Listeners)
		})
		if i >= 0 {
			reading.Report(router.Tags, fmt.Errorf("this router is left out, since it may lead past the access rules or entry points of %.200s", keyOf(frontends[i])), otherVersionFix)
		}
		return i >= 0
	}
	reading.Routes = slices.DeleteFunc(reading.Routes, func(r routing.Route) bool { return isLaxer(r.Placement, r.Rule, r.Steps) })
	reading.TCPRoutes = slices.DeleteFunc(reading.TCPRoutes, func(r routing.TCPRoute) bool { return isLaxer(r.Placement, r.Rule, r.Steps) })
}

// areInner reports whether there are names, and each is of a listener that takes only the routes which name it.
func (p *parser) areInner(names []string) bool {
	isOther := func(name string) bool {
		return !slices.ContainsFunc(p.listeners, func(l fleet.Listener) bool { return l.Name == name && l.Routes != fleet.AllRoutes })
	}
	return len(names) > 0 && !slices.ContainsFunc(names, isOther)
}

// within reports whether a route's listeners are among another's. None stands for the default ones.
func within(listeners, others []string) bool {
	isOther := func(name string) bool { return !slices.Contains(others, name) }
	return len(others) == 0 || len(listeners) > 0 && !slices.ContainsFunc(listeners, isOther)
}
