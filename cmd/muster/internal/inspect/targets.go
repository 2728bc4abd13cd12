package inspect

import (
	"cmp"
	"net/netip"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/xds"
)

// MetricsTargets lists the connected proxies that have an address for metrics. It never returns nil.
func (in *Inspector) MetricsTargets() ([]admin.MetricsTarget, error) {
	// Prometheus keeps its last list on an error, where an empty one would end every series.
	if !in.isReady() {
		return nil, admin.ErrNotReady
	}
	targets, registrations, listed := []admin.MetricsTarget{}, in.registrations(), map[netip.AddrPort]bool{}
	for _, proxy := range in.xds.Proxies() {
		record, err := bootstrap.ReadRecord(proxy.LaunchRecord)
		// A proxy that Consul or Nomad started listens where its registration says.
		if found := registrationOf(proxy, registrations); err != nil && found != nil && found.BootstrapKeys != nil {
			record.Metrics = bootstrap.RegisteredMetricsTarget(*found.BootstrapKeys)
		}
		if address, ok := scrapeAddress(record.Metrics, proxy.Address); ok && !listed[address] && isServed(proxy) {
			listed[address] = true
			targets = append(targets, admin.MetricsTarget{Targets: []string{address.String()}, Labels: admin.TargetLabels{
				Kind: proxy.Kind, Proxy: cmp.Or(proxy.Sidecar, proxy.ID), Node: proxy.Node, Service: proxy.Service, Gateway: proxy.Gateway,
			}})
		}
	}
	return targets, nil
}

// isServed reports whether a proxy has been sent a configuration, and so is one that the catalog or the fleets know.
func isServed(proxy xds.ProxyStatus) bool { return proxy.Versions != xds.Versions{} }

// scrapeAddress returns where Prometheus reaches the address that a proxy claims, given the one that it has connected from. A claim
// cannot send Prometheus to a metadata service, nor to its own host unless the proxy is on this server's.
func scrapeAddress(claimed netip.AddrPort, peer string) (_ netip.AddrPort, ok bool) {
	from, err := netip.ParseAddrPort(peer)
	if err != nil { // It has come by a Unix socket.
		from = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0)
	}
	ip, peerIP := claimed.Addr().Unmap().WithZone(""), from.Addr().Unmap().WithZone("")
	if ip.IsUnspecified() {
		ip = peerIP
	}
	ok = ip.IsValid() && claimed.Port() != 0 && !ip.IsMulticast() && !netaddr.IsLinkLocalOrMetadata(ip) && (!ip.IsLoopback() || peerIP.IsLoopback())
	return netip.AddrPortFrom(ip, claimed.Port()), ok
}
