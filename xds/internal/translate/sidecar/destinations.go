package sidecar

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// This file plans how a transparent sidecar sends its calls for the addresses of Destination entries to terminating gateways.

// RouteTo returns the way to one address of a Destination entry.
func (t Transparent) RouteTo(u VirtualUpstream, address merged.DestinationAddress) UpstreamRoute {
	name := translate.Target{Service: u.Name, Subset: address.Subset}.Name()
	// The gateway speaks the entry's protocol, whatever the caller's defaults say.
	u.Protocol = ""
	return UpstreamRoute{Upstream: u.Upstream, Name: "destination:" + name, Subset: address.Subset, Variant: "virtual", Leaf: t.leaf}
}

// addDestinations adds the ways to Destination entries. A TCP address has a chain of its own, and those of HTTP share one for each
// port, which goes by the Host header. Of two entries with one address and port, the first by name gets it.
func (p *transparentPlanner) addDestinations(upstreams []VirtualUpstream) {
	taken, hosts := map[catalog.Address]bool{}, map[uint16][]destinationHost{}
	for _, upstream := range upstreams {
		for _, address := range upstream.Destinations {
			if taken[address.Address] {
				continue
			}
			taken[address.Address] = true
			route := p.RouteTo(upstream, address)
			way := route.plan(p.catalog, p.authorities)
			if !translate.IsHTTP(way.protocol) {
				p.addChain(outboundChain{dialled: address.Address}, func(own *planner) { own.addUpstream(route, p.catalog) })
				continue
			}
			forward, clusters := Forward{}.to(way.clusters[0])
			hosts[address.Port] = append(hosts[address.Port], destinationHost{address.Address, forward})
			p.plan.Clusters = append(p.plan.Clusters, clusters...)
		}
	}
	for _, port := range slices.Sorted(maps.Keys(hosts)) {
		name := "destinations:" + strconv.Itoa(int(port))
		p.addChain(outboundChain{dialled: catalog.Address{Port: port}}, func(own *planner) {
			own.addListener(Listener{Name: name, Bind: p.bind})
			own.Add(resource.RouteTable, destinationTable{name, lists.Intern(hosts[port])})
		})
	}
}

// destinationHost is one address of an HTTP Destination, and where its requests go.
type destinationHost struct {
	address catalog.Address
	forward Forward
}

// destinationTable is the spec of the route table for the HTTP Destinations of one port. As under Consul, other hosts get 404.
type destinationTable struct {
	name  string
	hosts lists.Interned[destinationHost]
}

// Encode builds the route table.
func (t destinationTable) Encode(c translate.Catalog) (*resource.Resource, error) {
	table := &routev3.RouteConfiguration{Name: t.name, RequestHeadersToAdd: routetable.RouterHeaders}
	var needs resource.Needs
	for each := range t.hosts.All {
		host, withPort := each.forward.virtualHost(c, &needs), each.address.String()
		host.Name, host.Domains = withPort, []string{withPort, withPort[:strings.LastIndex(withPort, ":")]}
		table.VirtualHosts = append(table.VirtualHosts, host)
	}
	return resource.Encode(t.name, table, needs)
}

// isByServerName reports whether a chain is for a host name, which only a TLS handshake can show.
func (c outboundChain) isByServerName() bool {
	_, err := netip.ParseAddr(c.dialled.Host)
	return c.dialled.Host != "" && err != nil
}
