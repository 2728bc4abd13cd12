package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/lists"
)

const meshGatewayJob = `
job %[1]q {
  group "g" {
    constraint {
      attribute = "${attr.consul.version}"
      operator  = "semver"
      value     = ">= 1.7.0"
    }
    network {
      mode = "bridge"
      port "wan" { to = -1 }
    }
    service {
      name         = %[1]q
      port         = "wan"
      address_mode = "alloc"
      %[2]s
    }
  }
}`

const meshGatewayBlock = `connect {
  gateway {
    proxy {}
    mesh {}
  }
  %s
}`

// nomadsOwnEnvoy runs Envoy on the bootstrap that Nomad has Consul write. The path of its socket is from the allocation's folder.
const nomadsOwnEnvoy = `sidecar_task {
  driver = "raw_exec"
  config {
    command = "/bin/sh"
    args    = ["-c", "b=$PWD/secrets/envoy_bootstrap.json; cd ..; exec $0 -c $b --concurrency 1 --disable-hot-restart", %q]
  }
}`

func TestMeshGatewaysInNomadJobs(t *testing.T) {
	t.Parallel()
	rig.NeedBridge(t)
	consul, socket := rig.StartConsul(t, rig.ConsulOptions{}), "unix://"+filepath.Join("/run", "mesh-gateways.xds")
	web := leafOf(t, consul, "web")
	app := rig.StartTLSBackendAt(t, "web-1", "0.0.0.0", rig.FreePort(t), web)
	consul.Register(t, api.AgentServiceRegistration{Name: "web", Address: rig.BridgeHostIP, Port: app.Port, Connect: &api.AgentServiceConnect{Native: true}})
	server := rig.Serve(t, "--consul", consul.Addr, "--xds-addr", socket)
	nomad := rig.StartNomad(t, rig.NomadOptions{ConsulAddr: asFitForNomad(t, consul), ConsulGRPCAddr: server.XDSAddr})

	injected := map[string]string{"by-kind": `kind = "mesh-gateway"`}
	jobs := []string{"by-kind"}
	// For a gateway block, Nomad runs a command that an earlier Consul lacks.
	if rig.ConsulAtLeast(t, 1, 16) {
		injected["by-block"], jobs = fmt.Sprintf(meshGatewayBlock, ""), append(jobs, "by-block", "by-nomad")
		nomad.Run(t, fmt.Sprintf(meshGatewayJob, "by-nomad", fmt.Sprintf(meshGatewayBlock, fmt.Sprintf(nomadsOwnEnvoy, rig.Program("envoy")))), "")
	}
	for name, declaration := range injected {
		hcl := fmt.Sprintf(meshGatewayJob, name, declaration)
		if result := rig.Muster("check", rig.WriteFile(t, "job.nomad.hcl", hcl), "--nomad", nomad.Addr, "--consul", consul.Addr).Run(t); result.Code != 0 {
			t.Errorf("muster check of %s: %+v", name, result)
		}
		injectAndRun(t, nomad, hcl, "--nomad-driver", "raw_exec", "--envoy", rig.Program("envoy"), "--drain-time", "0s", "--xds-addr", socket)
	}

	for _, name := range jobs {
		allocation := nomad.AwaitAllocation(t, name, rig.Running)
		callThroughAllocation(t, consul, web, allocation)
		if len(allocation.TaskStates) != 1 {
			t.Errorf("the tasks of %s are %v", name, allocation.TaskStates)
		}
	}
	proxies := server.AwaitSynced(t, len(jobs))
	if slices.ContainsFunc(proxies, func(p rig.Proxy) bool { return p.Kind != "mesh-gateway" || !strings.HasPrefix(p.Service, "by-") }) {
		t.Errorf("the proxies are %+v", proxies)
	}
	server.AwaitNoProblems(t)
}

func TestAGatewayOfConsulHasTheImageOfGateways(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{
		Config: `node_meta { connect_gateway_image = "gateway.test/envoy:1", connect_sidecar_image = "sidecar.test/envoy:1", connect_proxy_concurrency = "3" }`,
	})
	type launch struct {
		Image       string
		Concurrency int
	}
	want := launch{"gateway.test/envoy:1", 3}
	for _, kind := range []api.ServiceKind{api.ServiceKindMeshGateway, api.ServiceKindTerminatingGateway, api.ServiceKindIngressGateway, api.ServiceKindAPIGateway} {
		consul.Register(t, api.AgentServiceRegistration{Kind: kind, Name: string(kind), Port: rig.FreePort(t)})
		rig.Await(t, "the launch settings of "+string(kind), func() error {
			result := rig.Muster("bootstrap", "--proxy-id", string(kind), "--consul", consul.Addr, "--format", "launch").Run(t)
			if result.Code != 0 || rig.Decode[launch](t, result.Stdout) != want {
				return fmt.Errorf("the result is %+v", result)
			}
			return nil
		})
	}
	unread := rig.Muster("bootstrap", "--proxy-id", "gw", "--gateway-kind", "api-gateway", "--concurrency", "3", "--format", "launch",
		"--meta", "connect.gateway_image="+want.Image).Output(t)
	if got := rig.Decode[launch](t, unread); got != want {
		t.Errorf("with no source, the settings are %+v", got)
	}
}

func TestInjectedMeshGatewaysUnderDocker(t *testing.T) {
	t.Parallel()
	docker := rig.SharedDocker(t)
	rig.NeedBridge(t)
	docker.MusterImage(t, "muster:local")
	consul, xds := rig.StartConsul(t, rig.ConsulOptions{}), rig.Address(docker.HostIP, rig.FreePort(t))
	web := leafOf(t, consul, "web")
	app := rig.StartTLSBackendAt(t, "web-1", "0.0.0.0", rig.FreePort(t), web)
	consul.Register(t, api.AgentServiceRegistration{Name: "web", Address: rig.BridgeHostIP, Port: app.Port, Connect: &api.AgentServiceConnect{Native: true}})
	s := &containerSite{docker: docker, server: rig.Serve(t, "--consul", consul.Addr, "--xds-addr", xds, "--insecure", "--allow-loopback")}
	s.nomad = rig.StartNomad(t, rig.NomadOptions{Docker: docker, ConsulAddr: asFitForNomad(t, consul), ConsulGRPCAddr: xds})
	image := docker.DistrolessEnvoyImage(t, "gateways.test/envoy:distroless-v1.40.0")
	applyMeta(t, s.nomad, "connect.gateway_image=gateways.test/envoy:distroless-v${NOMAD_envoy_version}", "connect.proxy_concurrency=2")

	jobs := map[string]string{"kind": `kind = "mesh-gateway"`}
	if rig.ConsulAtLeast(t, 1, 16) {
		jobs["block"] = fmt.Sprintf(meshGatewayBlock, "")
	}
	for name, declaration := range jobs {
		injectAndRun(t, s.nomad, fmt.Sprintf(meshGatewayJob, name, declaration), "--drain-time", "0s", "--xds-addr", xds)
		callThroughAllocation(t, consul, web, s.nomad.AwaitAllocation(t, name, rig.Running))
		s.expectEnvoy(t, name, "muster-gateway-"+name, image, 2)
		s.expectCleanRuns(t, name)
	}
	s.server.AwaitNoProblems(t)
}

// callThroughAllocation expects the service web to answer through the mesh gateway of an allocation.
func callThroughAllocation(t *testing.T, consul *rig.Consul, leaf *rig.Certificates, allocation *nomadapi.Allocation) {
	t.Helper()
	roots, _, err := consul.API.Agent().ConnectCARoots(nil)
	rig.Check(t, err)
	call := dropInSidecar{}.dial(t, leaf)
	call.TLS.ServerName = "web.default.dc1.internal." + roots.TrustDomain
	wan := lists.Find(allocation.AllocatedResources.Shared.Ports, func(port nomadapi.PortMapping) bool { return port.Label == "wan" })
	call.To = rig.Address(allocation.NetworkStatus.Address, wan.Value)
	if got := call.AwaitStatus(t, http.StatusOK).Backend(); got != "web-1" {
		t.Errorf("through %s, %q answered", allocation.JobID, got)
	}
}
