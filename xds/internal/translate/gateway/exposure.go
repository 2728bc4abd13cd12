package gateway

import (
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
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
	// registration is set, beside that, for the routes of a gateway that is registered in Consul.
	registration *registration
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
	case e.registration != nil:
		return e.registration.name.Subject()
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
			byPriorityAlone: r.ByPriorityAlone, precedence: r.Precedence, inListedOrder: r.InListedOrder, transport: r.Transport,
		}, r.To) {
			return
		}
	}
	for _, r := range e.TCPRoutes {
		if !yield(&resolvedRoute{owner: e, Placement: r.Placement, rule: r.Rule, steps: r.Steps, isTCP: true, isUDP: r.UDP, tls: r.TLS}, r.To) {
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
	if entry.UsesSDS {
		p.report(problem.Error(problem.IngressGateway(p.fleet.Name), "consul", "TLS.SDS is not supported on a fleet",
			"give the fleet those certificates; it serves its own"))
	}
	name := catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: p.fleet.Name}
	return []*Exposure{{Service: name, Source: "consul", Routes: entry.Routes, TCPRoutes: entry.TCPRoutes, isIngress: true}}
}
