package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// consulCNIStandIn takes the place of the plugin consul-cni, which no package has. It passes what Nomad asks for to Consul's own
// command for the redirect.
const consulCNIStandIn = `#!/bin/sh
[ -n "$CNI_COMMAND" ] || { echo 1.5.0; exit; }
config=$(cat)
[ "$CNI_COMMAND" = ADD ] || exit 0
asked() { echo "$CNI_ARGS" | sed 's/.*"'$1'":"\?\([0-9]*\).*/\1/'; }
nsenter --net="$CNI_NETNS" %q connect redirect-traffic -proxy-uid "$(asked ProxyUserID)" \
  -proxy-inbound-port "$(asked ProxyInboundPort)" -proxy-outbound-port "$(asked ProxyOutboundPort)" >&2 || exit
echo "$config" | sed 's/.*"prevResult":\(.*\),"type":.*/\1/'
`

// transparentJob runs Envoy on the bootstrap that Nomad has Consul write, as the user of Envoy's image.
const transparentJob = `
job "web" {
  group "g" {
    network { mode = "bridge" }
    service {
      name = "web"
      port = "8080"
      connect {
        sidecar_service {
          proxy {
            transparent_proxy { no_dns = true }
          }
        }
        sidecar_task {
          driver = "raw_exec"
          config {
            command = "/bin/sh"
            args = ["-c", "b=$PWD/secrets/envoy_bootstrap.json; cd ..; exec setpriv --reuid 101 --inh-caps +dac_override --ambient-caps +dac_override $0 -c $b --concurrency 1 --disable-hot-restart", %q]
          }
        }
      }
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["600"]
      }
    }
  }
}`

func TestANomadJobWithATransparentProxyMovesUnchanged(t *testing.T) {
	t.Parallel()
	rig.NeedBridge(t)
	if !rig.ConsulAtLeast(t, 1, 16) {
		t.Skip("it needs CONSUL_BIN to be Consul 1.16 or later, for virtual IPs and a bootstrap that Envoy loads")
	}
	rig.Check(t, os.MkdirAll(rig.OwnPlugins, 0o755))
	rig.Check(t, os.WriteFile(filepath.Join(rig.OwnPlugins, "consul-cni"), fmt.Appendf(nil, consulCNIStandIn, rig.Program("consul")), 0o755))
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	app := rig.StartTLSBackendAt(t, "api-1", "0.0.0.0", rig.FreePort(t), leafOf(t, consul, "api"))
	consul.Register(t, api.AgentServiceRegistration{Name: "api", Address: rig.BridgeHostIP, Port: app.Port, Connect: &api.AgentServiceConnect{Native: true}})
	server := rig.Serve(t, "--consul", consul.Addr)
	nomad := rig.StartNomad(t, rig.NomadOptions{ConsulAddr: asFitForNomad(t, consul), ConsulGRPCAddr: server.XDSAddr})
	hcl := fmt.Sprintf(transparentJob, rig.Program("envoy"))
	rig.Muster("check", rig.WriteFile(t, "web.nomad.hcl", hcl), "--nomad", nomad.Addr, "--consul", consul.Addr).Output(t)
	nomad.Run(t, hcl, "")

	call := rig.Request{Network: "/run/netns/" + nomad.AwaitAllocation(t, "web", rig.Running).ID}
	rig.Await(t, "the virtual IP of api", func() error {
		instances, _, err := consul.API.Catalog().Service("api", "", nil)
		if err != nil || len(instances) == 0 {
			return errors.Join(errors.New("it is not in the catalog"), err)
		}
		call.To = instances[0].ServiceTaggedAddresses["consul-virtual"].Address + ":80"
		return nil
	})
	call.AwaitBackends(t, "api-1")
	intend(t, consul, "web", "api", "deny")
	awaitNoAnswer(t, call)
}
