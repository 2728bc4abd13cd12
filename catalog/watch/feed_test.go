package watch

import (
	"errors"
	"testing"
	"time"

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

func TestNewsFromAFailingSourceDoesNotEndItsFailure(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.sinks[0].Update(complete("a=10.0.0.1"))
		h.expect(time.Second, "a=10.0.0.1")
		h.sinks[0].Fail(errors.New("the event stream is refused"))
		news := partial("b=10.0.0.2")
		news.Failing = true
		h.sinks[0].Update(news)
		h.expect(time.Second, "b=10.0.0.2")
		h.expectProblems("the event stream is refused")
	})
}
