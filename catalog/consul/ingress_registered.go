package consul

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// registered maps the entry for the gateways that are registered under its name.
func (m *ingressMapping) registered() *mesh.Gateway {
	gateway := &mesh.Gateway{LeafHosts: []string{"*.ingress."}}
	if len(m.entry.unknown) > 0 {
		return gateway
	}
	var hosts []string
	for _, wire := range m.entry.Listeners {
		if listener := m.listener(wire); len(listener.Routes) > 0 {
			gateway.Listeners = append(gateway.Listeners, listener)
		}
		hosts = append(hosts, lists.FlatMap(wire.Services, func(service wireIngressService) []string { return service.Hosts })...)
	}
	for _, host := range hosts {
		// A certificate names no port.
		if name, _, _ := strings.Cut(strings.ToLower(host), ":"); routing.ValidateHost(strings.TrimPrefix(name, "*.")) == nil {
			gateway.LeafHosts = lists.AppendNew(gateway.LeafHosts, name)
		}
	}
	return gateway
}

// listener maps one listener, which has no routes if it is not valid.
func (m *ingressMapping) listener(wire wireIngressListener) (listener mesh.GatewayListener) {
	if !isPort(wire.Port) {
		return listener
	}
	listener.Port = uint16(wire.Port) //nolint:gosec // It is checked.
	if err := listener.Protocol.UnmarshalText([]byte(cmp.Or(wire.Protocol, "tcp"))); err != nil {
		m.problem(fmt.Sprintf("port %d: %v", wire.Port, err), "correct it; until then the listener is left out")
		return listener
	}
	own, all := wire.TLS, m.entry.TLS
	if certificate, bySDS := sdsCertificate(own.SDS, all.SDS); bySDS || own.Enabled || all.Enabled {
		if !bySDS {
			certificate = mesh.GatewayCertificate{}
		}
		listener.Certificates = append(listener.Certificates, certificate)
	}
	encrypted := len(listener.Certificates) > 0
	for _, service := range m.servicesOf(wire) {
		certificate, bySDS := sdsCertificate(service.TLS.SDS, own.SDS, all.SDS)
		if bySDS {
			listener.Certificates = lists.AppendNew(listener.Certificates, certificate)
		}
		if service.TLS.SDS != nil {
			m.warning(fmt.Sprintf("service %s on port %d has a certificate of its own, and unlike under Consul, a connection with any of the port's "+
				"certificates reaches all its hosts", service.Name, wire.Port), "give the service a port of its own, if that matters")
		}
		// The same fault is reported where the entry is mapped for a fleet.
		if routes, err := m.routes(listener, wire, service, encrypted || bySDS); err == nil {
			listener.Routes = append(listener.Routes, routes...)
		}
	}
	if len(listener.Certificates) > 0 {
		listener.TLS = m.listenerTLS(own.tlsSettings, all.tlsSettings)
	}
	slices.SortStableFunc(listener.Routes, func(a, b mesh.GatewayRoute) int { return compareHosts(a.Match, b.Match) })
	if listener.Protocol == catalog.TCP {
		listener.Routes = listener.Routes[:min(1, len(listener.Routes))]
	}
	return listener
}

// routes returns a route for each host of a listener's service.
func (m *ingressMapping) routes(
	listener mesh.GatewayListener, wire wireIngressListener, service wireIngressService, encrypted bool,
) (routes []mesh.GatewayRoute, err error) {
	if err := checkScope(service.Partition, service.Namespace); err != nil {
		return nil, err
	}
	to := mesh.GatewayService{
		Name: service.Name, Weight: 1, Limits: service.limitsOr(m.entry.Defaults.wireLimits), PassiveHealthCheck: m.healthCheck(service),
	}
	if listener.Protocol == catalog.HTTP2 || listener.Protocol == catalog.GRPC {
		to.Protocol = listener.Protocol
	}
	route := mesh.GatewayRoute{Name: service.Name, Origin: "service " + service.Name, TLS: encrypted, To: []mesh.GatewayService{to}}
	if listener.Protocol == catalog.TCP {
		return []mesh.GatewayRoute{route}, nil
	}
	route.Steps = m.headers(service.RequestHeaders, service.ResponseHeaders)
	matches := lists.Map(service.Hosts, func(host string) routing.Match { return hostMatch(host, listener.Port) })
	if len(matches) == 0 {
		matches = ingressHosts(service)
		// Consul gives the host * the domain *:PORT too, which Envoy prefers to NAME.ingress.*.
		if slices.ContainsFunc(wire.Services, func(other wireIngressService) bool { return slices.Contains(other.Hosts, anyHost) }) {
			matches[0] = append(matches[0], hasPort(strconv.Itoa(wire.Port)).Negated())
		}
	}
	for _, route.Match = range matches {
		routes = append(routes, route)
	}
	return routes, cmp.Or(routing.Rule(matches).Validate(), routing.ValidateSteps(route.Steps...))
}
