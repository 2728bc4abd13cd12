// These tests have a folder of their own, so that their program does not link package filters.
package nofilters

import (
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/internal/model/routing"
)

func TestRouteTagsAreRefusedAloud(t *testing.T) {
	for _, tag := range []string{"muster.timeout=1s", "muster.ip_allow=10.0.0.0/8", "muster.route.a.basic_auth.users=x"} {
		settings := nativetags.Parse([]string{"muster.path=/a", tag}, "default")
		if len(settings.Routes) != 1 || len(routing.StepsOf[routing.Refuse](settings.Routes[0].Steps)) == 0 {
			t.Errorf("%s: the routes are %+v, want one that refuses", tag, settings.Routes)
		}
		saysWhy := func(m catalog.Problem) bool { return strings.Contains(m.Cause, "this program has no filter") }
		if !slices.ContainsFunc(settings.Mistakes, saysWhy) {
			t.Errorf("%s: no mistake names the cause: %v", tag, settings.Mistakes)
		}
	}
}

func TestOtherTagsAndActionsNeedNoFilter(t *testing.T) {
	if mistakes := nativetags.Parse([]string{"muster.weight=2"}, "default").Mistakes; mistakes != nil {
		t.Error(mistakes)
	}
	// Consul's source makes such steps of a service router.
	if err := routing.ValidateSteps(routing.Retry{Attempts: 2}, routing.SetHeader{Name: "a"}); err != nil {
		t.Error(err)
	}
}
