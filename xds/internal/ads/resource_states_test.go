package ads

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/xds/internal/resource"
)

func TestResourceStatesAreCompactedOnlyWhereThatLosesNothing(t *testing.T) {
	form := func(name, body string) *resource.Resource { return resource.Of(name, []byte(body), resource.Needs{}) }
	set := resource.Set{form("a", "1"), form("b", "1")}
	for name, test := range map[string]struct {
		edit     func(*resourceStates)
		compacts bool
	}{
		"just the set":   {func(*resourceStates) {}, true},
		"another form":   {func(l *resourceStates) { l.entry("b").sent = form("b", "2") }, false},
		"a further name": {func(l *resourceStates) { l.entry("c").named = true }, false},
		"another name":   {func(l *resourceStates) { l.entry("c").named = true; delete(l.byName, "b") }, false},
		"one not named":  {func(l *resourceStates) { l.entry("b").named = false }, false},
		"one to send":    {func(l *resourceStates) { l.entry("b").mustSend = true }, false},
		"one rejected":   {func(l *resourceStates) { l.entry("b").rejected = true }, false},
	} {
		t.Run(name, func(t *testing.T) {
			var got, want resourceStates
			for _, l := range []*resourceStates{&got, &want} {
				for _, r := range set {
					*l.entry(r.Name) = entry{name: r.Name, sent: r, named: true}
				}
				test.edit(l)
			}
			got.compactTo(set, true)
			if compacts := got.byName == nil; compacts != test.compacts || !got.has("a") || got.has("z") {
				t.Errorf("it is compacted: %t, want %t; it has a: %t, and z: %t", compacts, test.compacts, got.has("a"), got.has("z"))
			}
			if diff := cmp.Diff(want.entries(), got.entries(), cmp.AllowUnexported(entry{})); diff != "" {
				t.Errorf("entries (-want +got):\n%s", diff)
			}
		})
	}
}
