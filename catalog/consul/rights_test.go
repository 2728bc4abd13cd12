package consul

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/internal/model/mesh"
)

func TestAHiddenDestinationGainsOnlyWhatNoHiddenIntentionCouldOverrule(t *testing.T) {
	from := func(source, action string) wireIntention {
		return wireIntention{wireParties: wireParties{SourceName: source, DestinationName: "db"}, Action: action}
	}
	for name, test := range map[string]struct {
		visible wireIntention
		want    []mesh.Intention
	}{
		"an allow that now denies": {from("web", "deny"), []mesh.Intention{{Source: "cli"}, {Source: "web"}}},
		"a new source":             {from("job", "allow"), []mesh.Intention{{Source: "cli"}, {Source: "job", Allows: true}, {Source: "web", Allows: true}}},
		"a wildcard that denies":   {from("*", "deny"), []mesh.Intention{{Source: "*"}, {Source: "cli"}, {Source: "web", Allows: true}}},
		"a wildcard that allows":   {from("*", "allow"), []mesh.Intention{{Source: "cli"}, {Source: "web", Allows: true}}},
	} {
		live := mapIntentions([]wireIntention{from("cli", "deny"), from("web", "allow")})
		for state, before := range map[string]*intentionSet{"live": live, "saved": {byDestination: live.byDestination}} {
			rights := rightsCheck{hidden: nameSet{"db": true}}
			read := mapIntentions(rights.restoreHidden([]wireIntention{test.visible}, before.listed))
			rights.restoreHiddenMapped(read, before)
			if diff := cmp.Diff(test.want, read.byDestination["db"]); diff != "" {
				t.Errorf("%s, after a %s reading (-want +got):\n%s", name, state, diff)
			}
		}
	}
}
