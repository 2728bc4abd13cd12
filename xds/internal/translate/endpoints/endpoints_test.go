package endpoints

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/translate"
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
			listed[port], deadInARow = true, deadInARow+1
			if int(port) >= count*2/3 {
				deadInARow = 0
			}
			if deadInARow > translate.ConnectRetries {
				t.Fatalf("of %d endpoints, %d dead ones follow each other", count, deadInARow)
			}
		}
		if len(listed) != count || len(endpoints) != count {
			t.Fatalf("%d members became %d endpoints, of which %d differ", count, len(endpoints), len(listed))
		}
	}
}

func TestUnseenMembersWaitBehindEveryKnownOne(t *testing.T) {
	known := func(tier uint16) Member { return Member{Part: merged.Part{Tier: tier}} }
	unseen := func(tier uint16) Member { return Member{Part: merged.Part{Tier: tier}, Unseen: true} }
	for name, c := range map[string]struct {
		members []Member
		// want has the tiers of the members, with repeats left out.
		want []uint16
	}{
		"behind a known one":     {[]Member{unseen(0), known(0)}, []uint16{1, 0}},
		"behind a known standby": {[]Member{unseen(0), unseen(1), known(2)}, []uint16{3, 4, 2}},
		"alone":                  {[]Member{unseen(0), unseen(1)}, []uint16{0, 1}},
		"nine behind one":        {append(slices.Repeat([]Member{unseen(0)}, 9), known(0)), []uint16{1, 0}},
		"ten beside one":         {append(slices.Repeat([]Member{unseen(0)}, 10), known(0)), []uint16{0}},
	} {
		var got []uint16
		for _, member := range demoteUnseen(c.members) {
			got = append(got, member.Part.Tier)
		}
		if !slices.Equal(slices.Compact(got), c.want) {
			t.Errorf("%s: the tiers are %v, want %v", name, got, c.want)
		}
	}
}

func TestFractionsAndTheRest(t *testing.T) {
	for given, want := range map[[3]float64][3]uint32{
		{0, 0, 0}:       {7, 7, 7},
		{0.2, 0, 0}:     {20_000, 40_000, 40_000},
		{0.1, 0.1, 0.2}: {10_000, 10_000, 20_000},
		{3, 1, 0}:       {75_000, 25_000, 1},
	} {
		members := []Member{{Weight: 7}, {Weight: 7}, {Weight: 7}}
		if weighByFractions(members, given[:]); [3]uint32{members[0].Weight, members[1].Weight, members[2].Weight} != want {
			t.Errorf("%v give %+v, want %v", given, members, want)
		}
	}
}
