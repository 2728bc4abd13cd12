package ads

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/xds/internal/resource"
)

func TestALedgerRestsOnlyWhereThatLosesNothing(t *testing.T) {
	form := func(name, body string) *resource.Resource { return resource.Of(name, []byte(body), resource.Needs{}) }
	set := resource.Set{form("a", "1"), form("b", "1")}
	for name, test := range map[string]struct {
		edit  func(*ledger)
		rests bool
	}{
		"just the set":   {func(*ledger) {}, true},
		"another form":   {func(l *ledger) { l.entry("b").held = form("b", "2") }, false},
		"a further name": {func(l *ledger) { l.entry("c").named = true }, false},
		"another name":   {func(l *ledger) { l.entry("c").named = true; delete(l.byName, "b") }, false},
		"one not named":  {func(l *ledger) { l.entry("b").named = false }, false},
		"one owed":       {func(l *ledger) { l.entry("b").owed = true }, false},
		"one rejected":   {func(l *ledger) { l.entry("b").rejected = true }, false},
	} {
		t.Run(name, func(t *testing.T) {
			var got, want ledger
			for _, l := range []*ledger{&got, &want} {
				for _, r := range set {
					*l.entry(r.Name) = entry{name: r.Name, held: r, named: true}
				}
				test.edit(l)
			}
			got.restOn(set, true)
			if rests := got.byName == nil; rests != test.rests || !got.holds("a") || got.holds("z") {
				t.Errorf("it rests: %t, want %t; it holds a: %t, and z: %t", rests, test.rests, got.holds("a"), got.holds("z"))
			}
			if diff := cmp.Diff(want.entries(), got.entries(), cmp.AllowUnexported(entry{})); diff != "" {
				t.Errorf("entries (-want +got):\n%s", diff)
			}
		})
	}
}
