package consul

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/muster/muster/catalog"
)

// usesIPv6Loopback reports whether a node's proxies default to ::1, as they do from Consul 1.22 on an
// agent that is bound to IPv6. The catalog has only the address that it advertises.
func (n wireNode) usesIPv6Loopback() bool {
	var major, minor int
	if ip, err := netip.ParseAddr(n.Address); err != nil || !ip.Unmap().Is6() {
		return false
	}
	_, err := fmt.Sscanf(n.Meta["consul-version"], "%d.%d", &major, &minor)
	return err == nil && slices.Compare([]int{major, minor}, []int{1, 22}) >= 0
}

// withLoopbackOf fills in the local addresses that a registration leaves out, unless they are the
// model's own default of 127.0.0.1.
func withLoopbackOf(node wireNode, proxy catalog.Proxy) catalog.Proxy {
	if !node.usesIPv6Loopback() {
		return proxy
	}
	loopback := netip.IPv6Loopback().String()
	proxy.App.Host = cmp.Or(proxy.App.Host, loopback)
	for i := range proxy.Upstreams {
		bind := &proxy.Upstreams[i].Bind
		bind.Host = cmp.Or(bind.Host, loopback)
	}
	return proxy
}
