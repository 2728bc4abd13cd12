package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

const checkedCatalog = `
services:
  - name: api
    tags: [muster.host=api.test, muster.check.interval=100ms, muster.check.timeout=5s, muster.check.address_mode=host, %s]
    instances:
      - {id: api-1, address: 127.0.0.1, port: %d, driver: {address: %s, port: %d}}
      - {id: api-2, address: 127.0.0.1, port: %d, driver: {address: %s, port: %d}}
`

func TestEnvoyChecksOneAddressAndSendsTrafficToAnother(t *testing.T) {
	t.Parallel()
	for name, tags := range map[string]string{
		"http":                   "muster.check.path=/health",
		"http beside gRPC":       "muster.check.path=/health, muster.protocol=grpc",
		"tcp":                    "muster.check.type=tcp",
		"grpc":                   "muster.check.type=grpc, muster.protocol=grpc",
		"grpc beside plain HTTP": "muster.check.type=grpc",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gateway, port := newEdge(t), rig.FreePort(t)
			first, second := rig.StartBackendAt(t, "api-1", "127.0.5.1", port), rig.StartBackendAt(t, "api-2", "127.0.5.2", port)
			firstCheck, secondCheck := rig.StartBackend(t, "check-1"), rig.StartBackend(t, "check-2")
			catalog := fmt.Sprintf(checkedCatalog, tags, firstCheck.Port, first.IP, port, secondCheck.Port, second.IP, port)
			rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), gateway.flag()).RunEnvoy(t, rig.Delta, "--gateway", "edge")
			request := gateway.request("api.test", "/")
			request.AwaitBackends(t, "api-1", "api-2")

			if name == "tcp" {
				firstCheck.Stop()
			}
			firstCheck.SetHealthy(false)
			request.AwaitBackends(t, "api-2")

			// With none left, Envoy must not turn to those that fail.
			secondCheck.Stop()
			request.AwaitStatus(t, http.StatusServiceUnavailable)

			firstCheck.Stop()
			rig.StartBackendAt(t, "check-1", firstCheck.IP, firstCheck.Port)
			request.AwaitBackends(t, "api-1")
		})
	}
}

// This is for an agent that cannot reach the network that the instances are on.
func TestEnvoysCheckReplacesConsuls(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul, gateway := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
		backends := []*rig.Backend{rig.StartBackend(t, "api-1"), rig.StartBackend(t, "api-2"), rig.StartBackend(t, "api-3")}
		for _, b := range backends {
			consul.RegisterBackend(t, "api", b, "muster.host=api.test", "muster.check.path=/health", "muster.check.interval=100ms", "muster.check.ignore_catalog=true")
			consul.SetHealth(t, b, api.HealthCritical)
		}
		rig.Serve(t, "--consul", consul.Addr, gateway.flag()).RunEnvoy(t, protocol, "--gateway", "edge")
		request := gateway.request("api.test", "/")
		request.AwaitBackends(t, "api-1", "api-2", "api-3")

		backends[0].SetHealthy(false)
		request.AwaitBackends(t, "api-2", "api-3")

		// It still passes Envoy's check, which must not keep it in.
		rig.Check(t, consul.API.Agent().EnableServiceMaintenance("api-2", ""))
		request.AwaitBackends(t, "api-3")

		consul.RegisterBackend(t, "api", rig.StartBackend(t, "unchecked"), "muster.host=api.test")
		request.AwaitBackends(t, "api-3", "unchecked")
	})
}
