package traefik

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

// This file finds what a name such as auth@file or shop@nomad stands for.

// split divides a reference into its name and its provider. One with none is of its own provider.
func (s section) split(reference string) (name, provider string) {
	name, provider, _ = strings.Cut(strings.TrimSpace(reference), "@")
	if provider == "" && s.in.fromFile() {
		provider = fileProvider
	}
	return name, provider
}

// catalogName returns the name of a backend or a middleware that tags define. Tags find those of their own namespace. A file
// finds those of the namespace that ends the provider's name, as in nomad-prod, or else of the fleet's default or first one.
func (s section) catalogName(name, provider string) routing.Name {
	found := s.nameOf(name)
	found.Dialect = string(fleet.Traefik)
	if !s.in.fromFile() {
		return found
	}
	_, found.Namespace, _ = strings.Cut(provider, "-")
	switch namespaces := s.in.namespaces; {
	case found.Namespace != "":
	case len(namespaces) == 0 || slices.Contains(namespaces, catalog.DefaultNamespace):
		found.Namespace = catalog.DefaultNamespace
	default:
		found.Namespace = namespaces[0]
	}
	return found
}

// fileMiddleware returns the name of a middleware of the file provider, or else of the configuration file.
func (s section) fileMiddleware(name string) routing.Name {
	if s.name == "tcp" && slices.Contains(s.in.definitions.TCPMiddlewares, name) {
		name = s.nameOf(name).Name
	}
	return routing.Name{Name: name}
}

const noDashboard = "This gateway is Envoy, configured by Muster, and has no such service of Traefik's. Use muster status, or Muster's web page.\n"

// internalServices are the answers that stand for Traefik's own services.
var internalServices = map[string]routing.Respond{
	"noop":       {Status: http.StatusTeapot},
	"ping":       {Status: http.StatusOK, Body: "OK"},
	"api":        {Status: http.StatusNotFound, Body: noDashboard},
	"dashboard":  {Status: http.StatusNotFound, Body: noDashboard},
	"rest":       {Status: http.StatusNotFound, Body: noDashboard},
	"prometheus": {Status: http.StatusNotFound, Body: "This gateway is Envoy, configured by Muster. It serves its metrics at its --metrics-addr.\n"},
}

// service reads the name of a service. With neither steps nor destinations, the option has been reported.
func (s section) service(o *option) (service fleet.TraefikService, served bool) {
	name, provider := s.split(o.text())
	answer, isInternal := internalServices[name]
	switch {
	case name == "" && s.in.fromFile():
		o.report(errors.New("it is missing, so the router is left out"), "name a service")
		return service, false
	case o.value == "" && len(s.services) > 1:
		o.report(fmt.Errorf("it is missing, and there are %d services, so the router is left out", len(s.services)), "name one of them")
		return service, false
	case o.value == "":
		service.To = []routing.Destination{{Backend: s.nameOf(s.services[0].name)}}
	case isCatalog(provider):
		service.To = []routing.Destination{{Backend: s.catalogName(name, provider)}}
	case provider == "internal" && isInternal && s.name == "http":
		if answer.Status == http.StatusNotFound {
			o.warn(fmt.Errorf("%s is a part of Traefik, so the router answers 404 and says so", o.value), "remove the router")
		}
		service.Steps = []routing.Step{answer}
	case provider == fileProvider && s.in.options.File != "":
		var defined bool
		if service, defined = s.fileService(name); !defined {
			o.report(fmt.Errorf("Traefik's files define no service %.80q", name), "correct the name; until then the router has no instances") //nolint:staticcheck // It is a name.
			service.To = []routing.Destination{{Backend: s.fileBackend(name), Servers: routing.NewServers()}}
		}
	default:
		o.fail(fmt.Errorf("service %.80q is of a provider that Muster does not read, so the router is refused", o.value),
			"name a service that tags define, or for NAME@file set traefik.file in the gateway's configuration")
	}
	return service, true
}

// isCatalog reports whether a provider's definitions are tags. Muster has one set of names for them all.
func isCatalog(provider string) bool {
	// Traefik adds a namespace to a provider's name after a hyphen.
	provider, _, _ = strings.Cut(provider, "-")
	return slices.Contains([]string{"", "consulcatalog", "nomad", "marathon", "docker"}, provider)
}

// destinationOf returns the destination of a URL, which only the operator's files may give unchecked.
func (in *instance) destinationOf(url routing.URL) routing.Destination {
	return url.Destination(in.fromFile())
}
