package endpoints

import (
	"fmt"
	"hash/crc32"
	"slices"
	"unique"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/translate"
)

// MeshGateways lists the services of a datacenter's mesh gateways. An empty datacenter is the local one.
type MeshGateways func(datacenter string) []*merged.Service

// GatewayMembers lists the mesh gateways through which a target is dialled, by address. There are none while nothing is known to
// be healthy behind them, so that callers fail over. The service may be nil. A target with no name is its whole datacenter.
func GatewayMembers(target translate.Target, service *merged.Service, gateways MeshGateways) []Member {
	far := gateways(target.Service.Datacenter)
	members := gatewaysServing(far)
	if target.Service.Name == "" {
		return members
	}
	behind := crc32.NewIEEE()
	healthy := HealthyBehindGateways(target, service)
	for _, e := range healthy {
		_, _ = fmt.Fprintf(behind, "%q %q %s;", e.Node, e.ID, e.SidecarAddress)
	}
	// The local gateways may be Consul's, and know remote ones that this server does not.
	if len(healthy) == 0 || len(far) > 0 && len(members) == 0 {
		return nil
	}
	if target.Via == catalog.LocalGateway {
		for _, member := range members {
			_, _ = fmt.Fprintf(behind, "%s;", member.Address)
		}
		members = gatewaysServing(gateways(""))
	}
	for i := range members {
		members[i].Generation, members[i].InAggregate = fmt.Sprintf("%08x", behind.Sum32()), true
	}
	return members
}

// HealthyBehindGateways lists the instances of a target that its gateways can be expected to dial. Their addresses need not be
// valid here.
func HealthyBehindGateways(target translate.Target, service *merged.Service) []merged.Endpoint {
	if service == nil {
		return nil
	}
	return lists.Filter(service.Endpoints, func(e merged.Endpoint) bool {
		healthy := e.Serving() || e.Health == catalog.Passing || e.Health == catalog.Warning
		return healthy && (target.Subset == "" || slices.Contains(e.Subsets, target.Subset))
	})
}

// gatewaysServing lists the gateways of some services that get traffic, by address.
func gatewaysServing(services []*merged.Service) (members []Member) {
	for _, service := range services {
		for _, endpoint := range service.Endpoints {
			members = appendMembers(members, endpoint, unique.Handle[position]{}, false, translate.Target{})
		}
	}
	slices.SortStableFunc(members, func(a, b Member) int { return a.Address.Compare(b.Address) })
	return demoteUnseen(slices.CompactFunc(members, func(a, b Member) bool { return a.Address == b.Address }))
}

// selectOwn returns those of a target's own members that a selection has.
func selectOwn(members []Member, selection translate.Selection) []Member {
	allUnseen := lists.Every(members, func(m Member) bool { return m.Unseen })
	if selection == translate.UnlessAllUnseen && allUnseen || selection == translate.IfAllUnseen && !allUnseen {
		return nil
	}
	for i := range members {
		members[i].InAggregate = selection != translate.WithFailovers
	}
	return demoteUnseen(members)
}
