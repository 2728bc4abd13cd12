package docker

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/lists"
)

// shortID is the length of the start of a container's ID that is its host name by default.
const shortID = 12

// process is what tells where Muster runs.
type process struct {
	hostname string
	// ips are those of its network namespace.
	ips []netip.Addr
}

// thisProcess describes the running Muster. Whatever cannot be read only makes it look as if it ran outside any container.
func thisProcess() (p process) {
	p.hostname, _ = os.Hostname()
	addresses, _ := net.InterfaceAddrs()
	for _, each := range addresses {
		if prefix, err := netip.ParsePrefix(each.String()); err == nil {
			p.ips = append(p.ips, prefix.Addr())
		}
	}
	return p
}

// position is where an engine stands as seen from the proxies, which are taken to run beside Muster.
type position struct {
	// local says that the engine's bridges can be reached.
	local bool
	// host is the address of the engine's machine.
	host string
	// ownNetworks names the networks of Muster's own container, if it runs in one of this engine's.
	ownNetworks []string
	// remoteGateways are the machine's addresses on its bridges, if it is not local.
	remoteGateways []netip.Addr
}

// locate works out an engine's position. It is local if it answers on a Unix socket or an address of this machine, if it
// answers from one of its own bridges, as a socket proxy beside Muster does, or if it runs Muster's own container.
func (v *inventory) locate(c *client) position {
	ids := slices.Sorted(maps.Keys(v.containers))
	all := lists.FlatMap(ids, func(id string) []attachment { return v.attachments(v.containers[id]) })
	onMachine := c.host == "" || v.peer.IsLoopback() || slices.Contains(v.self.ips, v.peer)
	onBridge := v.peer.IsValid() && slices.ContainsFunc(all, func(a attachment) bool { return a.isBridge() && (a.ip == v.peer || a.gateway == v.peer) })
	runsMuster := len(v.self.hostname) >= shortID && slices.ContainsFunc(ids, func(id string) bool { return strings.HasPrefix(id, v.self.hostname) })
	if c.statedHost != "" || !onMachine && !onBridge && !runsMuster {
		return position{host: cmp.Or(c.statedHost, c.host), remoteGateways: v.bridgeGateways(all)}
	}
	own := lists.Filter(all, func(a attachment) bool { return slices.Contains(v.self.ips, a.ip) })
	p := position{local: true, host: "127.0.0.1", ownNetworks: lists.Map(own, func(a attachment) string { return a.Name })}
	// From within a container, the machine is the bridge's gateway.
	if i := slices.IndexFunc(own, func(a attachment) bool { return a.isBridge() && a.gateway.IsValid() }); i >= 0 {
		p.host = own[i].gateway.String()
	} else if c.host != "" && !onBridge && !v.peer.IsLoopback() {
		p.host = c.host
	}
	return p
}

// bridgeGateways returns the machine's addresses on its bridges, as far as the networks and the containers' attachments show them.
func (v *inventory) bridgeGateways(all []attachment) (gateways []netip.Addr) {
	for _, a := range all {
		if a.isBridge() && a.gateway.IsValid() {
			gateways = lists.AppendNew(gateways, a.gateway)
		}
	}
	for _, network := range v.networks {
		if !network.isBridge() || network.IPAM == nil {
			continue
		}
		for _, subnet := range network.IPAM.Config {
			if gateway, ok := address.ParseIP(subnet.Gateway); ok {
				gateways = lists.AppendNew(gateways, gateway)
			}
		}
	}
	return gateways
}
