package consul

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// ingressMapping maps one ingress-gateway entry.
type ingressMapping struct {
	reporter
	entry *wireConfigEntry
	// speaking lists the services of the mesh that speak a protocol, sorted.
	speaking func(protocol string) []string
	result   mesh.Ingress
}

// ingress maps the entry for the fleet of its name.
func (m *ingressMapping) ingress() *mesh.Ingress {
	if len(m.entry.unknown) > 0 {
		m.problem("it has a field that is not supported, and may be an access rule",
			"remove the field; until then none of its services is served")
		return &m.result
	}
	m.result.TLS, m.result.PassiveHealthChecks = map[uint16]mesh.TLSParameters{}, map[mesh.IngressService]catalog.PassiveHealthCheck{}
	for _, listener := range m.entry.Listeners {
		if !isPort(listener.Port) {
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

// servicesOf lists a listener's services, with a wildcard spelt out. One that is listed by name keeps its own settings.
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

// add maps one service of a listener to a route.
func (m *ingressMapping) add(listener wireIngressListener, service wireIngressService) error {
	if err := checkScope(service.Partition, service.Namespace); err != nil {
		return err
	}
	port := uint16(listener.Port) //nolint:gosec // The caller has checked it.
	own, all := listener.TLS, m.entry.TLS
	bySDS := cmp.Or(service.TLS.SDS, own.SDS, all.SDS) != nil
	encrypted := bySDS || own.Enabled || all.Enabled
	m.result.UsesSDS = m.result.UsesSDS || bySDS
	if encrypted {
		if parameters := m.listenerTLS(own.tlsSettings, all.tlsSettings); parameters != (mesh.TLSParameters{}) {
			m.result.TLS[port] = parameters
		}
	}
	if check := m.healthCheck(service); check != (catalog.PassiveHealthCheck{}) {
		m.result.PassiveHealthChecks[mesh.IngressService{Port: port, Name: service.Name}] = check
	}

	placement := routing.Placement{Name: service.Name, Tags: "service " + service.Name, Gateways: []string{m.entry.Name}, Port: port}
	upstream := routing.Upstream{Limits: service.limitsOr(m.entry.Defaults.wireLimits)}
	to := []routing.Destination{{Service: serviceName(service.Name), Upstream: upstream}}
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
		Steps: m.headers(service.RequestHeaders, service.ResponseHeaders),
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

func (m *ingressMapping) healthCheck(service wireIngressService) catalog.PassiveHealthCheck {
	return m.gatewayHealthCheck(service.PassiveHealthCheck, m.entry.Defaults.PassiveHealthCheck)
}

// ingressHosts returns the rule for a service's hosts, which by Consul's default are NAME.ingress.*.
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
