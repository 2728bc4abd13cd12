package routing

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster/muster/internal/testutil/seeded"
)

// rewritten takes the steps one at a time, as the tools that Muster replaces do.
func rewritten(path string, steps []Step) string {
	for _, step := range steps {
		switch s := step.(type) {
		case StripPrefix:
			if i := slices.IndexFunc(s.Prefixes, func(p string) bool { return strings.HasPrefix(path, p) }); i >= 0 {
				path = withSlash(path[len(s.Prefixes[i]):])
			}
		case AddPrefix:
			path = s.Prefix + path
		case ReplacePath:
			path = s.Path
		case ReplaceRegex:
			path = regexp.MustCompile(s.Regex).ReplaceAllString(path, s.Replacement)
		}
	}
	return cmp.Or(path, "/")
}

func outcomeFor(t rapid.TB, outcomes []Outcome, path string) Outcome {
	t.Helper()
	i := slices.IndexFunc(outcomes, func(o Outcome) bool {
		return !slices.ContainsFunc(o.When, func(c Condition) bool { return !wholly(t, c.Pattern(), path) })
	})
	if i < 0 {
		t.Fatalf("no outcome is for %s", path)
	}
	return outcomes[i]
}

func TestOneEditDoesWhatTheStepsDoInTurn(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		somePath := func(label string) string { return "/a" + wordOf(t, label, 0, "a", "/a", "/b") }
		steps := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Step {
			return rapid.SampledFrom([]Step{
				StripPrefix{Prefixes: []string{"/a"}}, StripPrefix{Prefixes: []string{"/a/b", "/a/"}}, StripPrefix{Prefixes: []string{"/b/a"}},
				AddPrefix{"/a"}, AddPrefix{"/b"}, ReplacePath{Path: "/a/b"},
				ReplaceRegex{Regex: `^/a/(?P<rest>.*)`, Replacement: "/b/${rest}"}, ReplaceRegex{Regex: `b(/?)`, Replacement: "c$1"},
			}).Draw(t, "step")
		}), 0, 3).Draw(t, "steps")
		match := rapid.SampledFrom([]Match{{}, {PathUnder("/a")}, {PathStartsWith("/a/")}, {PathIs("/a")}, {PathMatches("b")}}).Draw(t, "match")
		path := somePath("path")
		if len(match) > 0 && !wholly(t, match[0].Pattern(), path) {
			return
		}
		outcomes, err := Unfold(match, steps)
		if outcomes == nil {
			t.Skip(err)
		}
		switch o := outcomeFor(t, outcomes, path); {
		case o.Answer.Status == http.StatusNotImplemented && errors.Is(err, ErrPartlyServed):
		case o.Answer.Status != 0 || o.Path.Apply(path) != rewritten(path, steps):
			t.Fatalf("%s becomes %s by %+v, want %s", path, o.Path.Apply(path), o, rewritten(path, steps))
		}
	})
}

func TestStrippingNeverLetsAPathClimb(t *testing.T) {
	for _, strip := range []Step{StripPrefix{Prefixes: []string{"/api"}}, StripRegex{Regexes: []string{"/a[a-z]+"}}} {
		outcomes, err := Unfold(nil, []Step{strip, AddPrefix{"/public"}})
		if err != nil {
			t.Fatal(err)
		}
		for path, want := range map[string]uint16{"/api../admin": 400, "/api..": 400, "/api./x": 400, "/api.json": 0, "/api/x": 0} {
			if got := outcomeFor(t, outcomes, path).Answer.Status; got != want {
				t.Errorf("%+v: %s is answered %d, want %d", strip, path, got, want)
			}
		}
	}
}

func TestARedirectSkipsOnlyTheStepsAfterIt(t *testing.T) {
	outcomes, err := Unfold(nil, []Step{Compress{}, RedirectScheme{Scheme: "https", Port: 8443, Status: RedirectStatus{301, 301}}, BasicAuth{}})
	if err != nil || len(outcomes) != 2 || len(outcomes[0].Steps) != 1 || outcomes[0].Answer.Status != 301 || len(outcomes[1].Steps) != 2 {
		t.Errorf("got %+v, %v", outcomes, err)
	}
}

func TestLimitsOnExpansion(t *testing.T) {
	either := Rule{{MethodIs("GET")}, {MethodIs("PUT")}}
	rule, err := Always(), error(nil)
	for i := 0; err == nil && i < 9; i++ {
		rule, err = rule.And(either)
	}
	if !errors.Is(err, errTooManyMatches) {
		t.Errorf("512 alternatives gave %v", err)
	}
	strip := StripPrefix{Prefixes: []string{"/a", "/b", "/c", "/d"}}
	if _, err := Unfold(nil, slices.Repeat([]Step{strip}, MaxSteps)); err == nil {
		t.Error("a tower of rewrites is accepted")
	}
	loop, wide := Use{Name{Name: "loop"}}, Use{Name{Name: "wide"}}
	find := func(name Name) ([]Step, bool) {
		steps, found := map[string][]Step{"loop": {loop}, "wide": slices.Repeat([]Step{Compress{}}, MaxSteps)}[name.Name]
		return steps, found
	}
	for use, want := range map[Use]string{loop: "uses itself", wide: "more than", {Name{Name: "other"}}: "not defined"} {
		if _, err := Flatten([]Step{use}, find); err == nil || !strings.Contains(err.Error(), want) || !Guards([]Step{use}, find) {
			t.Errorf("%v: got %v, want %q", use, err, want)
		}
	}
}
