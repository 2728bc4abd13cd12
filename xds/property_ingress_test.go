package xds

import (
	"net/netip"
	"strconv"

	"pgregory.net/rapid"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

var (
	frontProxy   = catalog.ProxyIdentity{ID: "front-1"}
	ingressKinds = rapid.SampledFrom([]catalog.GatewayKind{catalog.IngressGateway, catalog.APIGateway})
)

// drawRegisteredGateway returns an ingress or API gateway with one registration, which binds up to two addresses.
func drawRegisteredGateway(t *rapid.T) *merged.Service {
	binds := []netip.AddrPort{local(0), netip.MustParseAddrPort("127.0.0.2:0")}
	gateway := &merged.Gateway{Kind: ingressKinds.Draw(t, "kind"), Binds: binds[:rapid.IntRange(0, 2).Draw(t, "binds")]}
	return &merged.Service{Name: named("front"), Gateway: gateway.Kind, Sidecars: []merged.Sidecar{{
		SidecarKey: merged.SidecarKey{Service: named("front"), Node: "node1", ProxyID: frontProxy.ID}, InstanceID: frontProxy.ID, Gateway: gateway,
	}}}
}

// drawGatewayEntries returns what entries ask of that gateway, or of one of its name and the other kind.
func drawGatewayEntries(t *rapid.T) map[mesh.GatewayName]*mesh.Gateway {
	service := rapid.Map(backendNames, func(name string) mesh.GatewayService { return mesh.GatewayService{Name: name, Weight: 1} })
	web := mesh.GatewayListener{Port: 7001, Protocol: catalog.HTTP}
	for i, to := range rapid.SliceOfN(rapid.SliceOfNDistinct(service, 1, 2, func(s mesh.GatewayService) string { return s.Name }), 1, 3).Draw(t, "rules") {
		name := strconv.Itoa(i)
		web.Routes = append(web.Routes, mesh.GatewayRoute{Name: name, Match: routing.Match{routing.PathStartsWith("/" + name)}, To: to})
	}
	tcp := mesh.GatewayListener{Port: 7002, Protocol: catalog.TCP, Routes: []mesh.GatewayRoute{{To: []mesh.GatewayService{service.Draw(t, "TCP")}}}}
	listeners := []mesh.GatewayListener{web, tcp}[:rapid.IntRange(0, 2).Draw(t, "listeners")]
	return map[mesh.GatewayName]*mesh.Gateway{{Kind: ingressKinds.Draw(t, "entry"), Name: "front"}: {Listeners: listeners}}
}
