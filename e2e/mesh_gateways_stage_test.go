package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// networkHost is a network namespace on the LAN of one datacenter. It has no route but those of its own links.
type networkHost struct {
	name, lanIP string
	// wanIP is its end of the one link between the datacenters, if it has one.
	wanIP string
}

// The test's own namespace has a bridge for each LAN, at the addresses where the backends listen. Only Consul's servers talk
// across it, on loopback.
var (
	innerHost   = networkHost{name: "inner", lanIP: "10.81.1.2"}
	borderHost  = networkHost{name: "border", lanIP: "10.81.1.3", wanIP: "10.81.9.1"}
	distantHost = networkHost{name: "distant", lanIP: "10.81.2.2", wanIP: "10.81.9.2"}
)

// bridgeIP returns the test's own address on the host's LAN.
func (h networkHost) bridgeIP() string { return h.lanIP[:strings.LastIndex(h.lanIP, ".")] + ".1" }

func makeTwoNetworks(t *testing.T) {
	t.Helper()
	ip := func(format string, args ...any) {
		rig.Command{Path: "ip", Args: strings.Fields(fmt.Sprintf(format, args...))}.Output(t)
	}
	for bridge, hosts := range map[string][]networkHost{"lan1": {innerHost, borderHost}, "lan2": {distantHost}} {
		ip("link add %s up type bridge", bridge)
		ip("address add %s/24 dev %s", hosts[0].bridgeIP(), bridge)
		for _, host := range hosts {
			ip("netns add %s", host.name)
			ip("link add %s up master %s type veth peer name lan netns %[1]s", host.name, bridge)
			ip("-n %s address add %s/24 dev lan", host.name, host.lanIP)
			ip("-n %s link set lan up", host.name)
			ip("-n %s link set lo up", host.name)
		}
	}
	ip("-n %s link add wan type veth peer name wan netns %s", borderHost.name, distantHost.name)
	for _, host := range []networkHost{borderHost, distantHost} {
		ip("-n %s address add %s/24 dev wan", host.name, host.wanIP)
		ip("-n %s link set wan up", host.name)
	}
}

// datacenter is a Consul with ACLs and its own Muster, which proxies in any network namespace reach by a Unix socket.
type datacenter struct {
	*rig.Consul
	server *rig.Server
	socket string
	// tokenFiles are by the name of a service or a gateway, and Muster's is under "muster".
	tokenFiles map[string]string
}

func newDatacenter(t *testing.T, options rig.ConsulOptions) *datacenter {
	t.Helper()
	options.ACL = true
	return &datacenter{
		Consul: rig.StartConsul(t, options), socket: "unix://" + filepath.Join("/run", "xds-"+options.Datacenter), tokenFiles: map[string]string{},
	}
}

// addToken makes a token with one of the manual's policies, in which it replaces a name by the token's own.
func (d *datacenter) addToken(t *testing.T, name, policy, example string) {
	t.Helper()
	rules := strings.ReplaceAll(documentedPolicy(t, policy), strconv.Quote(example), strconv.Quote(name))
	d.tokenFiles[name] = rig.WriteFile(t, "token", d.NewToken(t, name, rules).SecretID)
}

func (d *datacenter) serve(t *testing.T) {
	t.Helper()
	d.server = rig.Serve(t, "--consul", d.Addr, "--consul-token-file", d.tokenFiles["muster"], "--auth", "consul", "--xds-addr", d.socket)
}

func (d *datacenter) writeEntry(t *testing.T, entry string) {
	t.Helper()
	_, err := d.API.Raw().Write("/v1/config", json.RawMessage(entry), nil, nil)
	rig.Check(t, err)
}

// runProxy starts muster run on a host, with the token of a name.
func (d *datacenter) runProxy(t *testing.T, host networkHost, name, id string, flags ...string) *rig.Envoy {
	t.Helper()
	admin := rig.Address(host.lanIP, rig.FreePort(t))
	return rig.Command{Path: "ip", Args: slices.Concat([]string{
		"netns", "exec", host.name, rig.Program("muster"), "run", "--envoy", rig.Program("envoy"), "--envoy-admin-addr", admin,
		"--xds-addr", d.socket, "--proxy-id", id, "--token-file", d.tokenFiles[name],
	}, flags)}.StartEnvoyAt(t, admin)
}

// unresolvedInstance is the one whose address for other datacenters is a name that does not resolve.
const unresolvedInstance = "far-v1"

// meshInstance is a backend with its sidecar.
type meshInstance struct {
	*rig.Backend
	sidecar *rig.Envoy
}

// startInstance registers an instance whose sidecar is on a host, and starts both.
func (d *datacenter) startInstance(t *testing.T, host networkHost, service, id string, upstreams []api.Upstream, tags ...string) meshInstance {
	t.Helper()
	backend, proxy := rig.StartBackendAt(t, id, host.bridgeIP(), rig.FreePort(t)), calling(upstreams...)
	proxy.LocalServiceAddress = backend.IP
	registration := withSidecar(service, backend, rig.FreePort(t), proxy, tags...)
	registration.Connect.SidecarService.Address = host.lanIP
	if id == unresolvedInstance {
		registration.Connect.SidecarService.TaggedAddresses = map[string]api.ServiceAddress{"wan": {Address: "api.dc2.invalid", Port: 1}}
	}
	// A later Consul adds this check by itself.
	registration.Connect.SidecarService.Checks = api.AgentServiceChecks{{AliasService: id, Name: "alias"}}
	d.Register(t, registration)
	return meshInstance{backend, d.runProxy(t, host, service, id+"-sidecar-proxy", "--drain-time", "0s")}
}

// startGateway registers a mesh gateway that has another port on the WAN, and starts it. Its check fails until passCheck.
func (d *datacenter) startGateway(t *testing.T, host networkHost, name, id string) *rig.Envoy {
	t.Helper()
	d.Register(t, api.AgentServiceRegistration{
		Kind: api.ServiceKindMeshGateway, Name: name, ID: id, Address: host.lanIP, Port: rig.FreePort(t),
		TaggedAddresses: map[string]api.ServiceAddress{"wan": {Address: host.wanIP, Port: rig.FreePort(t)}},
		Proxy:           &api.AgentServiceConnectProxyConfig{Config: map[string]any{"envoy_gateway_bind_tagged_addresses": true}},
		Check:           &api.AgentServiceCheck{TTL: "1h", Status: api.HealthCritical},
	})
	gateway := d.runProxy(t, host, name, id)
	// Its callers may still be connected at the end of the test. With this signal the next one ends the drain for them.
	t.Cleanup(gateway.Interrupt)
	gateway.AwaitReady(t)
	return gateway
}

func (d *datacenter) passCheck(t *testing.T, id string) {
	t.Helper()
	rig.Check(t, d.API.Agent().UpdateTTL("service:"+id, "", api.HealthPassing))
}
