package xds

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/muster/muster/internal/model/routing"
)

func TestBadGatewaysAreRefused(t *testing.T) {
	listening := func(listeners ...GatewayListener) []Gateway { return []Gateway{{Name: "edge", Listeners: listeners}} }
	for want, gateways := range map[string][]Gateway{
		"is defined twice":           {edgeFleet, edgeFleet},
		"bad name":                   {{Name: "a,b"}},
		"has no listener":            listening(),
		`bad listener name "tcp:80"`: listening(GatewayListener{Name: "tcp:80", Address: local(80)}),
		"needs an IP and a port":     listening(GatewayListener{Name: "a", Address: local(0)}),
		`"a" and "a" have the same`:  listening(GatewayListener{Name: "a", Address: local(80)}, GatewayListener{Name: "a", Address: local(81)}),
		`"a" and "b" have the same`:  listening(GatewayListener{Name: "a", Address: local(80)}, GatewayListener{Name: "b", Address: netip.MustParseAddrPort("0.0.0.0:80")}),
	} {
		if _, err := NewServer(Options{Gateways: gateways}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnInvalidRouteIsLeftOutAndHoldsNothingBack(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(routed("api.test", backend("api", 1)))
		e := f.synced(edge)
		invalid := routed("bad.test", backend("bad", 2))
		invalid.Routes[0].Rule = routing.When(routing.Condition{Subject: routing.Path, Test: routing.Under, Value: "/?"})
		f.put(invalid)
		e.expect()
		f.expectProblems("does not give valid configuration")

		f.put(routed("new.test", backend("api", 1)))
		e.expect("routes +http")
	})
}
