package memo

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster/muster/internal/testutil/seeded"
)

func TestASetOfAnySizeHasWhatWasPutIn(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		set, want := NewSet[int, int](&Graph{}), map[int]bool{}
		for _, belongs := range []bool{true, false, true, false} {
			for _, member := range rapid.SliceOfN(rapid.IntRange(0, 2*fewMembers), 0, 6*fewMembers).Draw(t, "members") {
				if set.Put(0, member, belongs); belongs {
					want[member] = true
				} else {
					delete(want, member)
				}
				if got := slices.Sorted(slices.Values(set.Members(0))); !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
					t.Fatalf("it has %v, want %v", got, want)
				}
			}
			for member := range fewMembers + 1 {
				set.Put(0, member, true)
				want[member] = true
			}
		}
	})
}
