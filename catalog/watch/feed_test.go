package watch

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/catalog"
)

func TestEqualTagsAreKeptOnceAndTheSourcesInstancesStayAsTheyAre(t *testing.T) {
	given := []catalog.Instance{{Tags: []string{"a"}}, {Tags: []string{"a"}}, {Tags: []string{"a"}}, {}, {}, {Tags: []string{"b"}}}
	got := withSharedTags(given)
	if diff := cmp.Diff(given, got); diff != "" {
		t.Errorf("instances (-given +got):\n%s", diff)
	}
	if &got[2].Tags[0] != &got[0].Tags[0] || &given[1].Tags[0] == &given[0].Tags[0] {
		t.Error("want the result, and only that, to share its tags")
	}
}
