package listeners

import (
	"slices"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	networkrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	setstatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/set_filter_state/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// These keep the address and port of a connection's socket, which no PROXY header changes, and of the client that it claims to be for.
const socketPeerKey, claimedPeerKey = "muster.socket_peer", "muster.claimed_peer"

// addProxyHeaderCheck adds the filters that close a connection whose PROXY header came from a peer that may send none. Envoy's
// listener filter believes every peer, so such a header shows only in that the connection's address is no longer the socket's.
func (l Spec) addProxyHeaderCheck(chain *filterchain.NetworkFilters) {
	if len(l.ProxyProtocolFrom) == 0 || len(routing.Complement(l.ProxyProtocolFrom)) == 0 {
		return
	}
	trusted := &rbacv3.Policy{Permissions: anything}
	for _, r := range envoyconf.CIDRRanges(l.ProxyProtocolFrom) {
		trusted.Principals = append(trusted.Principals, &rbacv3.Principal{Identifier: &rbacv3.Principal_DirectRemoteIp{DirectRemoteIp: r}})
	}
	unchanged := admitIf(celCall("_==_", celFilterState(socketPeerKey), celFilterState(claimedPeerKey)))
	chain.Add("set_filter_state", &setstatev3.Config{
		OnNewConnection: slices.Concat(
			filterchain.FilterState(socketPeerKey, "envoy.string", "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS%"),
			filterchain.FilterState(claimedPeerKey, "envoy.string", "%DOWNSTREAM_REMOTE_ADDRESS%")),
	})
	chain.Add("rbac", &networkrbacv3.RBAC{
		StatPrefix: filterchain.StatPrefix(l.Name) + "_proxy_protocol",
		Rules:      &rbacv3.RBAC{Policies: map[string]*rbacv3.Policy{"trusted": trusted, "unchanged": unchanged}},
	})
}
