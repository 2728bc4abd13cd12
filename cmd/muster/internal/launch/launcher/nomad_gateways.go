package launcher

import (
	"strings"

	"github.com/muster/muster/catalog"
)

// ConsulGatewayUser is [EnvoyUser] in root's group, which may read the Consul token that Nomad writes for a gateway's task.
const ConsulGatewayUser = "101:0"

// ServiceTokenFile is the name of that token's file, in the task's folder of secrets.
const ServiceTokenFile = "si_token"

// isGateway reports whether the proxy is a main task: a member of a fleet, or one of Consul's gateways.
func (p NomadProxy) isGateway() bool { return p.Identity.Gateway != "" || p.GatewayKind != "" }

// TaskKind returns the kind by which Nomad knows the task of a service's gateway block, or "" if the proxy is no such task.
// Nomad adds no Envoy of its own to a group that has it, and gives it the service's Consul token.
func (p NomadProxy) TaskKind() string {
	if !p.ReplacesNomads || p.GatewayKind == catalog.APIGateway {
		return ""
	}
	return "connect-" + strings.TrimSuffix(string(p.GatewayKind), "-gateway") + ":" + p.Identity.SidecarFor
}

// IsInterpolated reports whether Nomad would fill in a part of some text.
func IsInterpolated(text string) bool {
	return strings.Contains(text, "${") || strings.Contains(text, "%{")
}
