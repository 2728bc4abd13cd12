package xds

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
)

// withOut returns a catalog with the terminating gateway of [outProxy], and some services that are linked to it.
func withOut(linked ...*merged.Service) merged.Change {
	gateway := backend("out", 8443)
	gateway.Gateway = catalog.TerminatingGateway
	gateway.Sidecars = []merged.Sidecar{{
		SidecarKey: merged.SidecarKey{Service: gateway.Name, ProxyID: "out"}, InstanceID: "out", Source: "consul",
		Identity: mesh.Identity{Authority: mesh.Consul, Service: gateway.Name},
		Gateway:  &merged.Gateway{Kind: catalog.TerminatingGateway, Binds: []netip.AddrPort{local(8443)}},
	}}
	services := randomCatalog{gateway.Name: gateway}
	for _, service := range linked {
		service.Terminated = &merged.Terminated{Links: []catalog.Link{{Gateway: "out"}}, Protocol: catalog.TCP}
		services[service.Name] = service
	}
	return withMesh(services.whole(), consulMesh(mesh.Allow, nil))
}

func TestATerminatingGatewayThatLacksARightRestartsDuringAnOutage(t *testing.T) {
	acls := &fakeACLs{}
	withAuth(t, acls, func(_ *testing.T, f *fixture) {
		f.Apply(withOut(backend("billing", 1), backend("vault", 2)))
		c := f.connectWith("out,billing", outProxy)
		c.expect("clusters +billing~linked")
		c.ack(cds)
		f.expectState("syncing", "linked to it: vault")
		acls.set(func() { acls.down = true })
		c.hangUp()
		pass(time.Minute)
		f.connectWith("out,billing", outProxy).expect("clusters +billing~linked")
	})
}

func TestTheOlderOfTwoLinkedServicesGetsTheirServerName(t *testing.T) {
	for _, older := range []string{"billing", "Billing"} {
		services := []*merged.Service{backend("billing", 1), backend("Billing", 2)}
		for _, service := range services {
			service.Seniority = merged.Seniority{Sequence: 2}
			if service.Name.Name == older {
				service.Seniority = merged.Seniority{Sequence: 1}
			}
		}
		server, err := NewServer(Options{})
		must(t, err)
		server.cache.Apply(withOut(services...))
		sent, err := server.Render(outProxy)
		must(t, err)
		if got := chainFor(sent.Listeners[0], "billing.default.dc1.internal.td.consul"); !strings.HasSuffix(got, ":"+older) {
			t.Errorf("calls go to the chain %q, want that of %s", got, older)
		}
	}
}

func chainFor(listener *listenerv3.Listener, serverName string) string {
	return listener.GetFilterChainMatcher().GetMatcherTree().GetExactMatchMap().GetMap()[serverName].GetAction().GetName()
}
