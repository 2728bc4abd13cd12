package endpoints

import (
	"math"
	"net/netip"

	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/translate"
)

// BackendMembers lists who serves a backend, by address, given the services that have a part in it.
func BackendMembers(target translate.Target, services []*merged.Service) (members []Member) {
	var fractions []float64
	seen := map[netip.AddrPort]bool{}
	for _, service := range services {
		for _, backend := range service.Backends {
			if backend.Fleet != target.Fleet || backend.Name != target.Backend {
				continue
			}
			for _, endpoint := range backend.Endpoints {
				// A pool's shares say nothing of the instances of another service.
				if len(services) > 1 {
					endpoint.Part = merged.Part{}
				}
				// The cluster may have the check of another service, from which this one is then exempt.
				for _, member := range appendMembers(nil, endpoint, true, true) {
					if !seen[member.Address] {
						seen[member.Address], member.CheckHasHost = true, backend.Upstream.Check.Host != ""
						members, fractions = append(members, member), append(fractions, endpoint.Fraction)
					}
				}
			}
		}
	}
	weighByFractions(members, fractions)
	return sortMembers(demoteUnseen(members))
}

// weighByFractions gives the members that have no fraction equal parts of what the others leave.
// If that is nothing, they keep the least weight.
func weighByFractions(members []Member, fractions []float64) {
	const whole = 100_000
	var fixed, unfixed float64
	for _, fraction := range fractions {
		if fraction > 0 {
			fixed += min(fraction, whole)
		} else {
			unfixed++
		}
	}
	if fixed == 0 {
		return
	}
	for i, fraction := range fractions {
		share := min(fraction, whole) / max(fixed, 1)
		if !(fraction > 0) {
			share = max(1-fixed, 0) / unfixed
		}
		members[i].Weight = uint32(max(1, math.Round(share*whole)))
	}
}
