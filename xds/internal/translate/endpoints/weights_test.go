package endpoints

import (
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/testutil/seeded"
)

func TestEachPartGetsItsShareWithinTheLimits(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		positive := rapid.Uint16Min(1)
		parts, shares := make([][]Member, rapid.IntRange(1, 5).Draw(t, "parts")), 0.0
		for i := range parts {
			part := merged.Part{Name: string(rune('a' + i)), Share: positive.Draw(t, "share")}
			shares += float64(part.Share)
			for _, weight := range rapid.SliceOfN(positive, 1, 200).Draw(t, "weights") {
				parts[i] = append(parts[i], Member{Weight: uint32(weight), Part: part})
			}
		}
		sums, total := map[merged.Part]float64{}, 0.0
		for _, member := range weighByShares(parts) {
			if member.Weight == 0 {
				t.Fatal("a weight is 0")
			}
			sums[member.Part] += float64(member.Weight)
			total += float64(member.Weight)
		}
		for part, sum := range sums {
			if want := float64(part.Share) / shares; math.Abs(sum/total-want) > 1e-6 || total > math.MaxUint32 {
				t.Fatalf("%v has %v of %v, want %v", part, sum, total, want)
			}
		}
	})
}

func TestOrdinarySharesGiveSmallExactWeights(t *testing.T) {
	old, next := Member{Weight: 1, Part: merged.Part{Share: 90}}, Member{Weight: 1, Part: merged.Part{Share: 10}}
	got := weighByShares([][]Member{{old, old, old}, {next, next}})
	if got[0].Weight != 6 || got[4].Weight != 1 {
		t.Errorf("weights are %+v, want 6 and 1", got)
	}
}
