package routing

import (
	"regexp"
	"testing"

	"github.com/muster/muster/internal/lists"
)

func TestConditionsAreCarriedBackThroughAnEdit(t *testing.T) {
	holds := func(match Match, path string) bool {
		return lists.Every(match, func(c Condition) bool { return regexp.MustCompile("^(?:" + c.Pattern() + ")$").MatchString(path) })
	}
	folded := PathStartsWith("/V2")
	folded.IgnoreCase = true
	conditions := Match{PathIs("/"), PathIs("/v2"), PathStartsWith("/v"), PathStartsWith("/v2/x"), PathMatches("^(?:/v[0-9])$"), folded}
	for _, test := range []struct {
		edit PathEdit
		// paths are by what they were before it.
		paths map[string]string
		// hidden is how many of the conditions cannot be carried back.
		hidden int
	}{
		{PathEdit{}, map[string]string{"/": "/", "/v2": "/v2"}, 0},
		{PathEdit{Cut: "/api"}, map[string]string{"/api/": "/", "/api/v2": "/v2", "/api/v2/xy": "/v2/xy", "/api/api/v2": "/api/v2"}, 0},
		{PathEdit{Whole: true}, map[string]string{"/api": "/"}, 0},
		{PathEdit{Whole: true, Prefix: "/v2"}, map[string]string{"/any": "/v2"}, 0},
		{PathEdit{Prefix: "/v2"}, map[string]string{"/": "/v2/", "/x": "/v2/x"}, 2},
		{PathEdit{Cut: "/api", Prefix: "/"}, map[string]string{"/api": "/", "/apiv2": "/v2"}, 2},
		{PathEdit{Rewrite: Rewrite{Regex: "a"}}, nil, len(conditions)},
	} {
		hidden := 0
		for _, c := range conditions {
			before, possible, err := test.edit.Before(Match{c})
			if err != nil {
				hidden++
				continue
			}
			for original, edited := range test.paths {
				if got, want := possible && holds(before, original), holds(Match{c}, edited); got != want {
					t.Errorf("%+v, then %v: it holds for %s is %t, want %t", test.edit, Match{c}, original, got, want)
				}
			}
		}
		if hidden != test.hidden {
			t.Errorf("%+v hides %d conditions, want %d", test.edit, hidden, test.hidden)
		}
	}
}
