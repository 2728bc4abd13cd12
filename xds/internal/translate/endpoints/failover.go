package endpoints

import (
	"net/netip"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/translate"
)

// FailoverMembers lists who serves a target, and in later tiers who serves its stand-ins.
func FailoverMembers(target translate.Target, failovers func(mesh.Target) []mesh.Target, service func(catalog.ServiceName) *merged.Service) []Member {
	own := service(target.Service)
	members := membersOf(target, own)
	if target.Canary || !target.Mesh && !target.PlainFailover {
		return demoteUnseen(members)
	}
	var nextTier uint16
	seen := map[netip.AddrPort]bool{}
	for _, member := range members {
		seen[member.Address], nextTier = true, max(nextTier, member.Part.Tier+1)
	}
	for _, standIn := range failovers(mesh.Target{Service: target.Service, Subset: target.Subset}) {
		firstTier := nextTier
		target.Subset = standIn.Subset
		for _, member := range membersOf(target, service(standIn.Service)) {
			if !seen[member.Address] {
				member.Part.Tier += firstTier
				member.Unchecked = own != nil && own.Check.Type != "" && !member.Check.IsValid()
				seen[member.Address], nextTier, members = true, max(nextTier, member.Part.Tier+1), append(members, member)
			}
		}
	}
	return sortMembers(demoteUnseen(members))
}
