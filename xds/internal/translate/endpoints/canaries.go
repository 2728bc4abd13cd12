package endpoints

import (
	"slices"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/translate"
)

func (m Member) hasCanaryShare() bool { return m.CanaryPercent.IsSet }

// demoteIdle puts the canaries behind the others if their share is 0%, and the others behind them if it is 100%.
func demoteIdle(members []Member) []Member {
	share := lists.Find(members, Member.hasCanaryShare).CanaryPercent
	if !share.IsSet || share.Hundredths > 0 && share.Hundredths < merged.WholePercent {
		return members
	}
	for i := range members {
		members[i].Part.Tier *= 2
		if members[i].hasCanaryShare() == (share.Hundredths == 0) {
			members[i].Part.Tier++
		}
		members[i].CanaryPercent = merged.Percent{}
	}
	return members
}

// weighTier returns the members of one tier with the weights that give each part of a pool, and the canaries, their shares.
func weighTier(tier []Member) []Member {
	if !slices.ContainsFunc(tier, Member.hasCanaryShare) {
		return weighParts(tier)
	}
	canaries := lists.Filter(tier, Member.hasCanaryShare)
	others := lists.Filter(tier, func(m Member) bool { return !m.hasCanaryShare() })
	if len(others) == 0 {
		return weighParts(tier)
	}
	share := canaries[0].CanaryPercent.Hundredths
	return weighGroups([][]Member{weighParts(others), canaries}, []uint16{merged.WholePercent - share, share})
}

func weighParts(members []Member) []Member {
	if members[0].Part.Share == 0 {
		return members
	}
	return weighByShares(translate.GroupBy(members, func(m Member) string { return m.Part.Name }))
}

// shareName is equal for the members that have one share of a tier's traffic between them.
func (m Member) shareName() string {
	switch {
	case m.hasCanaryShare():
		return "~canary"
	case m.Part.Share != 0:
		return m.Part.Name
	}
	return ""
}

// localitiesByShare gives a gRPC client one locality for each share of a tier that has been weighed.
func localitiesByShare(tier []Member) (all []*endpointv3.LocalityLbEndpoints) {
	for _, members := range translate.GroupBy(tier, Member.shareName) {
		var weight uint32
		for _, member := range members {
			weight += member.Weight
		}
		all = append(all, locality(members[0].shareName(), weight, members))
	}
	return all
}
