package consul

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
)

// apiGatewayMapping maps an api-gateway entry, with the routes that Consul has bound to it and its certificates.
type apiGatewayMapping struct {
	reporter
	entries entries
	wire    *api.APIGatewayConfigEntry
}

// apiGateways maps every API gateway.
func (e entries) apiGateways(problems *[]catalog.Problem) map[mesh.GatewayName]*mesh.Gateway {
	gateways := map[mesh.GatewayName]*mesh.Gateway{}
	for key, entry := range e {
		if entry.api.gateway != nil {
			gateways[mesh.GatewayName{Kind: catalog.APIGateway, Name: key.name}] = e.apiGateway(entry, problems)
		}
	}
	return gateways
}

// apiGateway maps the API gateway of an entry. All problems are reported as the gateway's, those of its routes too.
func (e entries) apiGateway(entry *wireConfigEntry, problems *[]catalog.Problem) *mesh.Gateway {
	m := apiGatewayMapping{reporter{entry.subject(), problems}, e, entry.api.gateway}
	gateway := &mesh.Gateway{}
	for _, port := range lists.SortedSet(lists.Map(m.wire.Listeners, func(l api.APIGatewayListener) int { return l.Port })) {
		onPort := lists.Filter(m.wire.Listeners, func(l api.APIGatewayListener) bool { return l.Port == port && !m.isConflicted(l) })
		if listener := m.listener(onPort); len(listener.Routes) > 0 {
			gateway.Listeners = append(gateway.Listeners, listener)
		}
	}
	m.reportStatus()
	if slices.ContainsFunc(meshReadKinds, func(kind string) bool { return e.of(kind, "").hidden }) {
		m.problem("the ACL token may not read routes and certificates", "give it mesh:read, which takes effect within about 2 minutes; until then those last read stay in use")
	}
	for _, field := range entry.unknown {
		m.refuseAll(gateway, "the field "+field)
	}
	if m.wire.ExtAuthz != nil && m.wire.ExtAuthz.Enabled {
		m.refuseAll(gateway, "ExtAuthz")
	}
	return gateway
}

// isConflicted reports whether Consul has found that a listener's routes cannot be served together, as two TCP routes cannot.
func (m apiGatewayMapping) isConflicted(listener api.APIGatewayListener) bool {
	return slices.ContainsFunc(m.wire.Status.Conditions, func(c api.Condition) bool {
		return c.Type == "Conflicted" && c.Status == api.ConditionStatusTrue && c.Resource != nil && c.Resource.SectionName == listener.Name
	})
}

// reportStatus reports what Consul itself has found wrong with the gateway, and with the routes that ask for it.
func (m apiGatewayMapping) reportStatus() {
	report := func(whose string, status api.ConfigEntryStatus) {
		for _, c := range status.Conditions {
			aboutAnother := c.Resource != nil && c.Resource.Kind == api.APIGateway && c.Resource.Name != m.wire.Name
			if isBad := (c.Status == api.ConditionStatusTrue) == (c.Type == "Conflicted"); isBad && !aboutAnother {
				m.problem(fmt.Sprintf("Consul says of %s: %.300s", whose, c.Message), "correct the entries; until then that part is not served")
			}
		}
	}
	report("it", m.wire.Status)
	isParent := func(parent api.ResourceReference) bool { return parent.Name == m.wire.Name }
	for _, entry := range m.entries {
		if route := entry.api.httpRoute; route != nil && slices.ContainsFunc(route.Parents, isParent) {
			report(entry.subject().String(), route.Status)
		} else if route := entry.api.tcpRoute; route != nil && slices.ContainsFunc(route.Parents, isParent) {
			report(entry.subject().String(), route.Status)
		}
	}
}

// listener maps the listeners of one port, to which Consul allows only the same protocol and host name. The result has no
// routes if it is not valid.
func (m apiGatewayMapping) listener(onPort []api.APIGatewayListener) (listener mesh.GatewayListener) {
	if len(onPort) == 0 {
		return listener
	}
	first := onPort[0]
	if !isPort(first.Port) || listener.Protocol.UnmarshalText([]byte(first.Protocol)) != nil {
		m.problem(fmt.Sprintf("listener %s has port %d and protocol %.40q, of which one is not valid", first.Name, first.Port, first.Protocol),
			"correct it; until then the listener is left out")
		return listener
	}
	listener.Port = uint16(first.Port) //nolint:gosec // It is checked.
	var matches []hostRoute
	for _, wire := range onPort {
		m.addTLS(&listener, wire)
		if limit := wire.MaxRequestHeadersKB; limit != nil {
			listener.MaxRequestHeadersKB = min(*limit, maxRequestHeadersKB)
		}
		for _, entry := range m.boundTo(wire) {
			route := routeMapping{apiGatewayMapping: m, entry: entry, listener: wire, result: &listener}
			if listener.Protocol == catalog.TCP {
				matches = append(matches, route.tcp()...)
			} else {
				matches = append(matches, route.http()...)
			}
		}
	}
	if listener.Protocol == catalog.TCP {
		matches = matches[:min(1, len(matches))]
	}
	listener.Routes = inMatchingOrder(matches, listener.Port)
	for i := range listener.Routes {
		listener.Routes[i].TLS = len(listener.Certificates) > 0
	}
	return listener
}

// boundTo returns the entries of the routes that Consul has bound to a listener, sorted by name.
func (m apiGatewayMapping) boundTo(listener api.APIGatewayListener) (routes []*wireConfigEntry) {
	for _, bound := range cmp.Or(m.entries.of(kindBoundAPIGateway, m.wire.Name).api.bound, &wireBoundGateway{}).Listeners {
		for _, reference := range bound.Routes {
			// Each kind is read by itself, so a route may be missing for a moment.
			entry := m.entries.of(reference.Kind, reference.Name)
			if bound.Name == listener.Name && entry != noEntry && checkScope(reference.Partition, reference.Namespace) == nil {
				routes = append(routes, entry)
			}
		}
	}
	slices.SortFunc(routes, func(a, b *wireConfigEntry) int { return cmp.Compare(a.Name, b.Name) })
	return routes
}

// addTLS maps a listener's certificates and TLS parameters. As under Consul, it serves the gateway's leaf where it has any
// TLS setting and no certificate, and by default where it has several.
func (m apiGatewayMapping) addTLS(listener *mesh.GatewayListener, wire api.APIGatewayListener) {
	all := m.wire.TLS
	own := tlsSettings{TLSMinVersion: wire.TLS.MinVersion, TLSMaxVersion: wire.TLS.MaxVersion, CipherSuites: wire.TLS.CipherSuites}
	var certificates []mesh.GatewayCertificate
	for _, reference := range wire.TLS.Certificates {
		if certificate, err := m.certificate(reference); err != nil {
			m.problem(fmt.Sprintf("certificate %s of listener %s: %v", reference.Name, wire.Name, err), "correct it; until then it is not served")
		} else {
			certificates = append(certificates, certificate)
		}
	}
	hasParameters := len(own.CipherSuites) > 0 || own.TLSMinVersion+own.TLSMaxVersion != ""
	if hasParameters && len(certificates) > 0 {
		m.warning("the TLS versions and cipher suites of listener "+wire.Name+" are applied, which they are not under Consul 1.16",
			"see that the gateway's clients can keep to them")
	}
	certificate, bySDS := sdsCertificate(wire.TLS.SDS, all.SDS)
	hasSettings := all.Enabled || hasParameters || len(wire.TLS.Certificates) > 0
	switch {
	case bySDS && (wire.TLS.SDS != nil || len(wire.TLS.Certificates) == 0):
		certificates = slices.Insert(certificates, 0, certificate)
	case !hasSettings:
		return
	case len(certificates) != 1:
		certificates = slices.Insert(certificates, 0, mesh.GatewayCertificate{})
	}
	for _, certificate := range certificates {
		listener.Certificates = lists.AppendNew(listener.Certificates, certificate)
	}
	listener.TLS = m.listenerTLS(own, tlsSettings{TLSMinVersion: all.TLSMinVersion, TLSMaxVersion: all.TLSMaxVersion, CipherSuites: all.CipherSuites})
}

// certificate maps the entry that a listener refers to. No error quotes its content.
func (m apiGatewayMapping) certificate(reference api.ResourceReference) (none mesh.GatewayCertificate, err error) {
	kind := cmp.Or(reference.Kind, api.InlineCertificate)
	name, wire := kind+"/"+reference.Name, m.entries.of(kind, reference.Name).api.certificate
	switch foreign := checkScope(reference.Partition, reference.Namespace); {
	case foreign != nil:
		return none, foreign
	case wire == nil && m.entries.of(kind, "").hidden:
		return none, errors.New("the ACL token may not read it")
	case wire == nil:
		return none, fmt.Errorf("there is no %s of that name", kind)
	case wire.Certificate == "" || wire.PrivateKey == "":
		return none, errors.New("it lacks its Certificate or its PrivateKey")
	case kind == api.FileSystemCertificate:
		return mesh.GatewayCertificate{Name: name, ChainPath: wire.Certificate, KeyPath: wire.PrivateKey}, nil
	}
	pair, err := fleet.ParsePair(fleet.File{Path: "Certificate", Content: wire.Certificate}, fleet.File{Path: "PrivateKey", Content: wire.PrivateKey})
	return mesh.InlineCertificate(name, pair.Chain.Content, pair.Key.Content), err
}
