package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// testMeshGatewaysNeedToReadAll starts a gateway with the token of a sidecar, which Consul lets register one under its own name.
func testMeshGatewaysNeedToReadAll(t *testing.T, s *twoDatacenters) {
	s.near.addToken(t, "narrow", "Consul, for a sidecar", "web")
	s.near.Register(t, api.AgentServiceRegistration{
		Kind: api.ServiceKindMeshGateway, Name: "narrow", Address: borderHost.lanIP, Port: rig.FreePort(t),
		Check: &api.AgentServiceCheck{TTL: "1h", Status: api.HealthCritical},
	})
	s.near.server.AwaitEndpoint(t, "narrow", func(rig.Endpoint) bool { return true })
	envoy := s.near.runProxy(t, borderHost, "narrow", "narrow", "--drain-time", "0s")
	rig.Await(t, "the token to be refused", func() error {
		if output := s.near.server.Output(); !strings.Contains(output, "that a mesh gateway needs too") {
			return fmt.Errorf("the server has logged:\n%s", output)
		}
		return nil
	})
	if dump := envoy.Admin(t, "/config_dump?include_eds"); strings.Contains(dump, "api.default") {
		t.Errorf("the token got the services:\n%s", dump)
	}
	rig.Check(t, s.near.API.Agent().ServiceDeregister("narrow"))
}
