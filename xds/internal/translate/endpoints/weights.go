package endpoints

import (
	"math"
	"slices"
)

// weightBudget is the most that weights add up to. It leaves room for rounding up below 2^32, which a locality's weights must not
// reach.
const weightBudget = 1 << 31

// weighByShares rescales the weights in place, so that each part's add up to its share of the whole
// and keep their proportions. The result is exact unless that would exceed the budget.
func weighByShares(parts [][]Member) []Member {
	var shares uint64
	totals := make([]uint64, len(parts))
	for i, part := range parts {
		shares += uint64(part[0].Part.Share)
		for _, member := range part {
			totals[i] += uint64(member.Weight)
		}
	}
	// unit is the weight that one point of share is worth: a multiple of every total, if it fits.
	unit, limit := uint64(1), weightBudget/shares
	for _, total := range totals {
		factor := total / gcd(unit, total)
		if factor > limit/unit {
			unit = limit
			break
		}
		unit *= factor
	}
	var divisor uint64
	for i, part := range parts {
		for j, member := range part {
			weight := max(1, (uint64(member.Part.Share)*unit*uint64(member.Weight)+totals[i]/2)/totals[i])
			part[j].Weight, divisor = uint32(weight), gcd(divisor, weight) //nolint:gosec // It is within the budget.
		}
	}
	all := slices.Concat(parts...)
	for i := range all {
		all[i].Weight /= uint32(divisor)
	}
	return all
}

func gcd(a, b uint64) uint64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// weighByFractions turns the fractions of traffic that members ask for into weights. Those that ask for none get equal parts of
// what the others leave, or the least weight if that is nothing.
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
