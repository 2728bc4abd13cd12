package translate

import (
	"net/netip"
	"testing"
)

func TestEndpointsAreListedOnceAndNeighboursApart(t *testing.T) {
	for count := 1; count <= 500; count++ {
		members := make([]Member, count)
		for i := range members {
			members[i] = Member{Address: netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i)), Weight: 1}
		}
		// The first two thirds are dead. Round robin goes round the list, and on to its start.
		listed, deadInARow := map[uint32]bool{}, 0
		endpoints := locality("", 1, members).GetLbEndpoints()
		for _, endpoint := range append(endpoints, endpoints...) {
			port := endpoint.GetEndpoint().GetAddress().GetSocketAddress().GetPortValue()
			if listed[port], deadInARow = true, deadInARow+1; int(port) >= count*2/3 {
				deadInARow = 0
			}
			if deadInARow > connectRetries {
				t.Fatalf("of %d endpoints, %d dead ones follow each other", count, deadInARow)
			}
		}
		if len(listed) != count || len(endpoints) != count {
			t.Fatalf("%d members became %d endpoints, of which %d differ", count, len(endpoints), len(listed))
		}
	}
}
