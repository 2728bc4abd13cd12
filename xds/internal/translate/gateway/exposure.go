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
	// departed marks what is left of a service that has gone: only vacant routes.
	departed bool
}

// IsExposed reports whether a service has anything to say to gateways. It may be nil.
func IsExposed(service *merged.Service) bool {
	return service != nil && len(service.Routes)+len(service.TCPRoutes)+len(service.RoutedBy)+len(service.Middlewares)+len(service.Backends) > 0
}

// ExposureOf returns nil for a service that is not exposed.
func ExposureOf(service *merged.Service) *Exposure {
	if !IsExposed(service) {
		return nil
	}
	backends := slices.Clone(service.Backends)
	for i := range backends {
		backends[i].Endpoints = nil
	}
	return &Exposure{
		Service: service.Name, Source: service.Source, Routes: service.Routes, TCPRoutes: service.TCPRoutes,
		RoutedBy: service.RoutedBy, Middlewares: service.Middlewares, Backends: backends, departed: service.Departed,
	}
}

// isFromConfig reports whether the exposure stands for the routes of the configuration file.
func (e *Exposure) isFromConfig() bool { return e.Service.Name == "" }

func (e *Exposure) String() string {
	if e.isFromConfig() {
		return "the configuration"
	}
	return e.subject("").String()
}

// subject is what the problems of the exposure's routes on a fleet are about.
func (e *Exposure) subject(fleetName string) catalog.Subject {
	switch {
	case e.isFromConfig():
		return problem.Gateway(fleetName)
	case e.isIngress:
		return problem.IngressGateway(e.Service.Name)
	}
	return problem.Service(e.Service)
}

// routeName is what Envoy's logs and the operator's patches call a route.
func (e *Exposure) routeName(name string) string {
	switch {
	case e.isFromConfig():
		return name
	case name == "":
		return e.Service.String()
	}
	return e.Service.String() + "/" + name
}
