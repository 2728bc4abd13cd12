package consul

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net"
	"regexp"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// This file has what the listeners of ingress and API gateways have in common.

// anyHost is the host of a route for every request.
const anyHost = "*"

// hostMatch returns the conditions for one of an entry's hosts. As under Consul, a request must name the very port that
// the host has, and if that has none, no port but the listener's.
func hostMatch(host string, listener uint16) (match routing.Match) {
	name, port, err := net.SplitHostPort(host)
	if err != nil {
		name = host
	}
	if domain, isWildcard := strings.CutPrefix(name, "*."); isWildcard {
		match = append(match, routing.HostUnder(domain))
	} else if name != anyHost {
		match = append(match, routing.HostIs(name))
	}
	switch {
	case err == nil:
		return append(match, hasPort(port))
	case name != anyHost:
		return append(match, mesh.NoOtherPort(listener))
	}
	return match
}

func hasPort(port string) routing.Condition {
	return routing.HeaderMatches("host", ":"+regexp.QuoteMeta(port)+"$")
}

// compareHosts orders two matches as Envoy chooses among virtual hosts: exact names, then wildcards from the longest,
// then NAME.ingress.*, and last any host.
func compareHosts(a, b routing.Match) int {
	specificity := func(match routing.Match) int {
		switch {
		case len(match) == 0 || match[0].Subject != routing.Host:
			return 0
		case match[0].Test == routing.Is:
			return math.MaxInt
		case match[0].Test == routing.Matches:
			return 1
		}
		return 1 + len(match[0].Value)
	}
	return cmp.Compare(specificity(b), specificity(a))
}

// sdsCertificate returns the certificate that some TLS settings take from an SDS server. Each field is from the first that has it.
func sdsCertificate(layers ...*api.GatewayTLSSDSConfig) (certificate mesh.GatewayCertificate, found bool) {
	for _, sds := range withoutNulls(layers) {
		certificate.Name, certificate.SDSCluster = cmp.Or(certificate.Name, sds.CertResource), cmp.Or(certificate.SDSCluster, sds.ClusterName)
	}
	return certificate, certificate.Name != "" && certificate.SDSCluster != ""
}

// listenerTLS maps a listener's TLS parameters, each of which wins over that of the whole entry.
func (r reporter) listenerTLS(own, all tlsSettings) mesh.TLSParameters {
	own.TLSMinVersion, own.TLSMaxVersion = cmp.Or(own.TLSMinVersion, all.TLSMinVersion), cmp.Or(own.TLSMaxVersion, all.TLSMaxVersion)
	if len(own.CipherSuites) == 0 {
		own.CipherSuites = all.CipherSuites
	}
	return r.tlsParameters(own)
}

// gatewayHealthCheck maps a passive health check over its defaults. For a gateway, Consul takes a 0 to mean that nothing was chosen.
func (r reporter) gatewayHealthCheck(own, defaults wireConfig) catalog.PassiveHealthCheck {
	layers := []wireConfig{maps.Clone(own), maps.Clone(defaults)}
	for _, layer := range layers {
		maps.DeleteFunc(layer, func(key string, value json.RawMessage) bool { return key != "MaxEjectionPercent" && !isSet(value) })
	}
	return passiveHealthCheck(r.config("PassiveHealthCheck", foldUpstreamKey, layers...))
}

func isPort(number int) bool { return number >= 1 && number <= math.MaxUint16 }

// checkScope fails for a reference to another partition or namespace than the default one.
func checkScope(partition, namespace string) error {
	if isDefaultScope(partition) && isDefaultScope(namespace) {
		return nil
	}
	return fmt.Errorf("%s/%s is a Consul Enterprise partition or namespace, which is not supported", partition, namespace)
}

// refusing returns a route that refuses the traffic of another.
func refusing(route mesh.GatewayRoute, guard string) mesh.GatewayRoute {
	route.Steps, route.To = []routing.Step{routing.Refuse{Reason: guard + " is not supported, and may be an access rule"}}, nil
	return route
}

// refuseAll makes every route of a gateway refuse its traffic, for a setting that may be an access rule.
func (r reporter) refuseAll(gateway *mesh.Gateway, guard string) {
	r.problem(guard+" is not supported, and may be an access rule", "remove it, or leave this gateway with Consul; under Muster it refuses all traffic")
	for _, listener := range gateway.Listeners {
		for i, route := range listener.Routes {
			listener.Routes[i] = refusing(route, guard)
		}
	}
}
