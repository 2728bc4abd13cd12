package gateway

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// definitions are the things that one service's route may name in another of its namespace.
type definitions struct {
	middlewares map[scopedName][]definition[[]routing.Step]
	backends    map[scopedName][]definition[merged.Backend]
	exposures   map[catalog.ServiceName]*Exposure
	// fleetMiddlewares are the operator's, which any route may name.
	fleetMiddlewares map[routing.Name][]routing.Step
}

// scopedName is the name of a middleware or a backend, which is known within one namespace.
type scopedName struct {
	namespace string
	name      routing.Name
}

// scope returns a name that a route uses, with the namespace in which it is looked for.
func scope(e *Exposure, name routing.Name) scopedName {
	return scopedName{cmp.Or(name.Namespace, e.Service.Namespace), routing.Name{Dialect: name.Dialect, Name: name.Name}}
}

// definition is what one service says a middleware or a backend is.
type definition[T any] struct {
	owner *Exposure
	value T
}

// collectDefinitions indexes the middlewares and backends that are defined for the fleet.
func (p *planner) collectDefinitions(exposures []*Exposure) {
	p.definitions = definitions{
		middlewares: map[scopedName][]definition[[]routing.Step]{},
		backends:    map[scopedName][]definition[merged.Backend]{},
		exposures:   make(map[catalog.ServiceName]*Exposure, len(exposures)),

		fleetMiddlewares: make(map[routing.Name][]routing.Step, len(p.fleet.Middlewares)),
	}
	for _, m := range p.fleet.Middlewares {
		p.fleetMiddlewares[m.Name] = m.Steps
	}
	for _, e := range exposures {
		p.exposures[e.Service] = e
		for _, m := range e.Middlewares {
			if key := (scopedName{e.Service.Namespace, m.Name}); m.Fleet == p.fleet.Name {
				p.middlewares[key] = append(p.middlewares[key], definition[[]routing.Step]{e, m.Steps})
			}
		}
		for _, b := range e.Backends {
			if key := (scopedName{e.Service.Namespace, b.Name}); b.Fleet == p.fleet.Name {
				p.backends[key] = append(p.backends[key], definition[merged.Backend]{e, b})
			}
		}
	}
}

// middlewaresOf returns the lookup of middlewares for a service's routes. It prefers the service's own definition to its
// neighbours', so that none of them can change what its routes do.
func (p *planner) middlewaresOf(e *Exposure) func(routing.Name) ([]routing.Step, bool) {
	return func(name routing.Name) ([]routing.Step, bool) {
		if steps, found := p.fleetMiddlewares[name]; found {
			return steps, true
		}
		all := p.middlewares[scope(e, name)]
		if own := lists.Filter(all, func(d definition[[]routing.Step]) bool { return d.owner == e }); len(own) > 0 && name.Namespace == "" {
			all = own
		}
		steps, found := oldestOf(p, all, "middleware "+name.Name, guards)
		return routing.InNamespace(steps, name.Namespace), found
	}
}

// oldestOf returns the definition of the oldest service, and reports those that differ from it. Definitions with access rules
// come before all others.
func oldestOf[T any](p *planner, all []definition[T], what string, guarded func(T) bool) (value T, found bool) {
	switch len(all) {
	case 0:
		return value, false
	case 1:
		return all[0].value, true
	}
	candidates := lists.Filter(all, func(d definition[T]) bool { return guarded(d.value) })
	if len(candidates) == 0 {
		candidates = all
	}
	winner := slices.MinFunc(candidates, func(a, b definition[T]) int { return p.compareAge(a.owner, b.owner) })
	for _, other := range all {
		if !translate.DeepEqual(other.value, winner.value) {
			p.problem(other.owner, fmt.Sprintf("%s defines the %s differently", winner.owner, what),
				fmt.Sprintf("make them agree, or rename one; until then the definition of %s is used", winner.owner))
		}
	}
	return winner.value, true
}

// mayRouteTo reports whether the routes of an exposure may lead to a service. One service's tags cannot expose another without
// its consent.
func (p *planner) mayRouteTo(e *Exposure, service catalog.ServiceName) bool {
	if e.isFromConfig() || e.isIngress || service == e.Service {
		return true
	}
	other := p.exposures[service]
	return other != nil && service.Namespace == e.Service.Namespace &&
		(slices.Contains(other.RoutedBy, e.Service.Name) || slices.Contains(other.RoutedBy, "*"))
}
