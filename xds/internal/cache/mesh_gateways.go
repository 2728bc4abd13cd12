package cache

import (
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/memo"
	"github.com/muster/muster/xds/internal/translate/meshgateway"
)

// meshGatewayTables are the inputs that mesh gateways and their callers read.
type meshGatewayTables struct {
	// meshGateways has the names of those of every datacenter, and consulServices the local names that Consul has a part in.
	meshGateways, consulServices *memo.Set[struct{}, catalog.ServiceName]
	gatewayModes                 *memo.Input[string, catalog.MeshGatewayMode]
	subsets                      *memo.Input[catalog.ServiceName, []string]
}

func newMeshGatewayTables(g *memo.Graph) meshGatewayTables {
	return meshGatewayTables{
		meshGateways: memo.NewSet[struct{}, catalog.ServiceName](g), consulServices: memo.NewSet[struct{}, catalog.ServiceName](g),
		gatewayModes: memo.NewInput[string, catalog.MeshGatewayMode](g), subsets: memo.NewInput[catalog.ServiceName, []string](g),
	}
}

// putForMeshGateways enters whether a service, which is nil if it is gone, is a mesh gateway, and whether those may lead to it.
func (t *tables) putForMeshGateways(name catalog.ServiceName, service *merged.Service) {
	t.meshGateways.Put(struct{}{}, name, service != nil && service.Gateway == catalog.MeshGateway)
	isLocal := name.Datacenter == "" && name.Namespace == catalog.DefaultNamespace
	t.consulServices.Put(struct{}{}, name, isLocal && service != nil && slices.Contains(service.Sources(), mesh.ConsulSource))
}

// meshGatewayNames lists the names of a datacenter's mesh gateways, sorted.
func (t *tables) meshGatewayNames(datacenter string) []catalog.ServiceName {
	names := lists.Filter(t.meshGateways.Members(struct{}{}), func(name catalog.ServiceName) bool { return name.Datacenter == datacenter })
	slices.SortFunc(names, merged.CompareNames)
	return names
}

func (t *tables) meshGatewaysOf(datacenter string) []*merged.Service {
	return lists.Map(t.meshGatewayNames(datacenter), t.services.Get)
}

func (t *tables) hasMeshGateways(datacenter string) bool {
	return len(t.meshGatewayNames(datacenter)) > 0
}

func (t *tables) meshGatewayView(s *registeredSidecar, requests uint32) *View {
	reaches := meshgateway.Mesh{Services: t.consulServices.Members(struct{}{}), Subsets: t.subsets.Get}
	for _, name := range t.meshGateways.Members(struct{}{}) {
		if name.Datacenter != "" {
			reaches.Datacenters = lists.AppendNew(reaches.Datacenters, name.Datacenter)
		}
	}
	return t.encode(meshgateway.Plan(s.Gateway, reaches, t.catalog), requests, nil)
}
