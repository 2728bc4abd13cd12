package consul

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/mesh"
	"github.com/muster/muster/internal/routing"
)

// ingressMapping maps one ingress-gateway entry.
type ingressMapping struct {
	findings
	entry *wireConfigEntry
	// speaking lists the services of the mesh that speak a protocol, sorted.
	speaking func(protocol string) []string
	result   mesh.Ingress
}

func (m *ingressMapping) ingress() *mesh.Ingress {
	for _, listener := range m.entry.Listeners {
		if listener.Port < 1 || listener.Port > math.MaxUint16 {
			m.problem(fmt.Sprintf("port %d is out of range", listener.Port), "choose one from 1 to 65535; until then the listener is left out")
			continue
		}
		for _, service := range m.servicesOf(listener) {
			if err := m.add(listener, service); err != nil {
				m.problem(fmt.Sprintf("service %s on port %d: %v", service.Name, listener.Port, err), "correct it; until then it is not served")
			}
		}
	}
	return &m.result
}

// servicesOf spells out a wildcard. A service that is listed by name keeps its own settings.
func (m *ingressMapping) servicesOf(listener wireIngressListener) (services []wireIngressService) {
	for _, service := range listener.Services {
		if service.Name != mesh.Anyone {
			services = append(services, service)
			continue
		}
		for _, name := range m.speaking(listener.Protocol) {
			if !slices.ContainsFunc(listener.Services, func(listed wireIngressService) bool { return listed.Name == name }) {
				service.Name = name
				services = append(services, service)
			}
		}
	}
	return services
}

func (m *ingressMapping) add(listener wireIngressListener, service wireIngressService) error {
	if cmp.Or(service.Namespace, "default") != "default" || cmp.Or(service.Partition, "default") != "default" {
		return fmt.Errorf("%s/%s is a Consul Enterprise partition or namespace, which is not supported", service.Partition, service.Namespace)
	}
	encrypted := service.TLS.SDS != nil
	m.ignored(encrypted, "TLS.SDS, in place of the fleet's certificates,")
	for _, tls := range []*api.GatewayTLSConfig{&m.entry.TLS, cmp.Or(listener.TLS, &m.entry.TLS)} {
		encrypted = encrypted || tls.Enabled || tls.SDS != nil
		m.ignored(tls.SDS != nil, "TLS.SDS, in place of the fleet's certificates,")
		m.ignored(tls.TLSMinVersion+tls.TLSMaxVersion != "" || len(tls.CipherSuites) > 0, "choosing TLS versions or cipher suites")
	}
	m.ignored(cmp.Or(service.PassiveHealthCheck, m.entry.Defaults.PassiveHealthCheck) != nil, "PassiveHealthCheck")

	placement := routing.Placement{
		Name: service.Name, Tags: "service " + service.Name, Gateways: []string{m.entry.Name},
		Port: uint16(listener.Port), //nolint:gosec // The caller has checked it.
	}
	to := []routing.Destination{{Service: serviceName(service.Name), Upstream: routing.Upstream{Limits: service.or(m.entry.Defaults.wireLimits).limits()}}}
	if strings.EqualFold(cmp.Or(listener.Protocol, "tcp"), string(catalog.TCP)) {
		route := routing.TCPRoute{Placement: placement, Rule: routing.Always(), To: to}
		if encrypted {
			route.TLS = routing.TerminateTLS
		}
		m.result.TCPRoutes = append(m.result.TCPRoutes, route)
		return nil
	}
	route := routing.Route{
		Placement: placement, Rule: ingressHosts(service), Transport: routing.PlainOnly, To: to,
		Steps: slices.Concat(mapHeaders(service.RequestHeaders, false), mapHeaders(service.ResponseHeaders, true)),
	}
	if encrypted {
		route.Transport = routing.TLSOnly
	}
	if err := cmp.Or(route.Rule.Validate(), routing.ValidateSteps(route.Steps...)); err != nil {
		return err
	}
	m.result.Routes = append(m.result.Routes, route)
	return nil
}

func ingressHosts(service wireIngressService) (rule routing.Rule) {
	if len(service.Hosts) == 0 {
		return routing.When(routing.HostMatches("^" + regexp.QuoteMeta(service.Name+".ingress.")))
	}
	for _, host := range service.Hosts {
		if name, _, err := net.SplitHostPort(host); err == nil {
			host = name
		}
		switch domain, wild := strings.CutPrefix(host, "*."); {
		case host == "*":
			rule = append(rule, routing.Match{})
		case wild:
			rule = append(rule, routing.Match{routing.HostUnder(domain)})
		default:
			rule = append(rule, routing.Match{routing.HostIs(host)})
		}
	}
	return rule
}
