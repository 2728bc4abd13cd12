package gateway

import (
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/translate"
)

// Exposure is what one service asks of gateways. Instances coming and going do not change it.
type Exposure struct {
	Service     catalog.ServiceName
	Source      string
	Routes      []routing.Route
	TCPRoutes   []routing.TCPRoute
	RoutedBy    []string
	Middlewares []merged.Middleware
	// Backends are without their endpoints.
	Backends []merged.Backend
	// isIngress marks an ingress-gateway entry. Its Service is the fleet's name.
	isIngress bool
	// departed marks what is left of a service that has gone: only routes that answer 503.
	departed bool
}

// IsExposed reports whether a service, which may be nil, asks anything of gateways.
func IsExposed(service *merged.Service) bool {
	return service != nil &&
		len(service.Routes)+len(service.TCPRoutes)+len(service.RoutedBy)+len(service.Middlewares)+len(service.Backends) > 0
}

// ExposureOf returns the exposure of a service, or nil if it is not exposed.
func ExposureOf(service *merged.Service) *Exposure {
	if !IsExposed(service) {
		return nil
	}
	backends := slices.Clone(service.Backends)
	for i := range backends {
		backends[i].Endpoints = nil
	}
	e := routesOnly(service)
	e.RoutedBy, e.Middlewares, e.Backends, e.departed = service.RoutedBy, service.Middlewares, backends, service.Departed
	return e
}

func routesOnly(service *merged.Service) *Exposure {
	return &Exposure{Service: service.Name, Source: service.Source, Routes: service.Routes, TCPRoutes: service.TCPRoutes}
}

// isFromConfig reports whether the exposure stands for the routes of the configuration file.
func (e *Exposure) isFromConfig() bool { return e.Service.Name == "" }

// String names whose routes they are, for the text of a problem.
func (e *Exposure) String() string {
	if e.isFromConfig() {
		return "the configuration"
	}
	return e.subject("").String()
}

// subject returns what the problems of the exposure's routes on a fleet are about.
func (e *Exposure) subject(fleetName string) catalog.Subject {
	switch {
	case e.isFromConfig():
		return problem.Gateway(fleetName)
	case e.isIngress:
		return problem.IngressGateway(e.Service.Name)
	}
	return problem.Service(e.Service)
}

// routeName returns what Envoy's logs and the operator's patches call one of the exposure's routes.
func (e *Exposure) routeName(name string) string {
	switch {
	case e.isFromConfig():
		return name
	case name == "":
		return e.Service.String()
	}
	return e.Service.String() + "/" + name
}

// routes yields the HTTP routes and then the TCP routes as they were written, before anything in them is resolved.
func (e *Exposure) routes(yield func(*resolvedRoute, []routing.Destination) bool) {
	for _, r := range e.Routes {
		if !yield(&resolvedRoute{
			owner: e, Placement: r.Placement, rule: r.Rule, steps: r.Steps,
			byPriorityAlone: r.ByPriorityAlone, inListedOrder: r.InListedOrder, transport: r.Transport,
		}, r.To) {
			return
		}
	}
	for _, r := range e.TCPRoutes {
		if !yield(&resolvedRoute{owner: e, Placement: r.Placement, rule: r.Rule, steps: r.Steps, isTCP: true, tls: r.TLS}, r.To) {
			return
		}
	}
}

// namespace returns the namespace whose hosts the routes may take. It is empty for the operator's routes, which may take any:
// those of the configuration file and of an ingress-gateway entry.
func (e *Exposure) namespace() string {
	if e.isFromConfig() || e.isIngress {
		return ""
	}
	return e.Service.Namespace
}

// ingress returns the routes of the fleet's ingress-gateway entry, if it has one.
func (p *planner) ingress() []*Exposure {
	entry := p.Ingress(p.fleet.Name)
	if entry == nil {
		return nil
	}
	name := catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: p.fleet.Name}
	return []*Exposure{{Service: name, Source: "consul", Routes: entry.Routes, TCPRoutes: entry.TCPRoutes, isIngress: true}}
}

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
		all := p.middlewares[scopedName{e.Service.Namespace, name}]
		if own := translate.Filter(all, func(d definition[[]routing.Step]) bool { return d.owner == e }); len(own) > 0 {
			all = own
		}
		return oldestOf(p, all, "middleware "+name.Name, guards)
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
	candidates := translate.Filter(all, func(d definition[T]) bool { return guarded(d.value) })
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
