package endpoints

import (
	"math"
	"net/netip"
	"testing"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/testutil/seeded"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

func inZone(zone string) func() resource.Place {
	return func() resource.Place { return resource.Place{Zone: zone} }
}

// The port of each endpoint is its index.
func drawEndpoints(t *rapid.T, share merged.Percent) (all []merged.Endpoint) {
	for i := range rapid.Uint16Range(1, 30).Draw(t, "instances") {
		e := merged.Endpoint{Prefer: routing.PreferZone, Zone: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "zone"), Health: catalog.Critical}
		if rapid.IntRange(0, 3).Draw(t, "health") > 0 {
			e.Health, e.Weight = catalog.Passing, rapid.Uint32Range(1, 100).Draw(t, "weight")
			e.Dial = []netip.AddrPort{netip.AddrPortFrom(netip.IPv6Loopback(), i)}
		}
		if rapid.IntRange(0, 3).Draw(t, "canary") == 0 {
			e.Canary, e.Shares, e.CanaryPercent = true, true, share
		}
		all = append(all, e)
	}
	return all
}

func TestLocalityLosesNoEndpointAndKeepsTheCanariesShare(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		share := merged.Percent{IsSet: true, Hundredths: rapid.OneOf(rapid.Uint16Range(0, 10_000), rapid.Just(uint16(10_000))).Draw(t, "share")}
		service := &merged.Service{Endpoints: drawEndpoints(t, share)}
		members := membersOf(translate.Target{}, service)
		whole, err := Assignment("c", members, false)
		if err != nil {
			t.Fatal(err)
		}
		var assignment endpointv3.ClusterLoadAssignment
		if err := proto.Unmarshal(whole.At(inZone("a")).Body, &assignment); err != nil {
			t.Fatal(err)
		}
		listed, serves, weights := 0, map[bool]bool{}, map[bool]float64{}
		for _, locality := range assignment.GetEndpoints() {
			for _, endpoint := range locality.GetLbEndpoints() {
				canary := service.Endpoints[endpoint.GetEndpoint().GetAddress().GetSocketAddress().GetPortValue()].Canary
				listed, serves[canary] = listed+1, true
				if locality.GetPriority() == 0 {
					weights[canary] += float64(max(endpoint.GetLoadBalancingWeight().GetValue(), 1))
				}
			}
		}
		if listed != len(members) {
			t.Fatalf("%d of %d endpoints are listed", listed, len(members))
		}
		if got := weights[true] / (weights[true] + weights[false]); len(serves) == 2 && math.Abs(got-float64(share.Hundredths)/10_000) > 1e-5 {
			t.Fatalf("the canaries get %v, want %s", got, share)
		}
	})
}

func TestAnAssignmentIsEncodedOnceForEachZoneAndOnlyIfItPrefersOne(t *testing.T) {
	service := &merged.Service{}
	for port, zone := range []string{"a", "b"} {
		dial := []netip.AddrPort{netip.AddrPortFrom(netip.IPv6Loopback(), uint16(port))}
		service.Endpoints = append(service.Endpoints, merged.Endpoint{Zone: zone, Health: catalog.Passing, Dial: dial, Weight: 1})
	}
	plain, _ := Assignment("c", membersOf(translate.Target{}, service), false)
	if plain.At(func() resource.Place { panic("the place was asked for") }) != plain {
		t.Error("a service with no preference has a form for a zone")
	}
	byRoute, _ := Assignment("c", membersOf(translate.Target{Prefer: routing.PreferZone}, service), false)
	first, second := byRoute.At(inZone("a")), byRoute.At(inZone("a"))
	if first != second || resource.Same(first, plain) || !resource.Same(byRoute.At(inZone("other")), plain) {
		t.Error("want one form for the zone, and the plain one elsewhere")
	}
}
