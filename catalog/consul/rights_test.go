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
		for state, before := range map[string]*rules{"live": live, "saved": {intentions: live.intentions}} {
			proof := rightsProof{hidden: nameSet{"db": true}}
			read := mapIntentions(proof.patch([]wireIntention{test.visible}, before.listed))
			proof.patchMapped(read, before)
			if diff := cmp.Diff(test.want, read.intentions["db"]); diff != "" {
				t.Errorf("%s, after a %s reading (-want +got):\n%s", name, state, diff)
			}
		}
	}
}
