package consul

import (
	"slices"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
)

func TestOnlyKnownVariablesInAHeaderAreFilledIn(t *testing.T) {
	for value, want := range map[string]struct {
		template routing.Template
		problems int
	}{
		"":                                {},
		"50%% or 5%":                      {template: routing.Text("50% or 5%")},
		"%%DOWNSTREAM_LOCAL_PORT%%":       {template: routing.Text("%DOWNSTREAM_LOCAL_PORT%")},
		"%ENVIRONMENT(TOKEN)%":            {routing.Text("%ENVIRONMENT(TOKEN)%"), 1},
		"%REQ(host)%%REQ(:path)%, 100%%!": {template: routing.Template{{Fact: routing.RequestHost}, {Fact: routing.RequestTarget}, {Text: ", 100%!"}}},
	} {
		var problems []catalog.Problem
		if got := (reporter{problems: &problems}).headerValue("a", value); !slices.Equal(got, want.template) || len(problems) != want.problems {
			t.Errorf("%q is %+v with the problems %v, want %+v", value, got, problems, want)
		}
	}
}
