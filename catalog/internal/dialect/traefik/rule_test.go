package traefik

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/muster/muster/internal/model/routing"
)

var plainData = []cmp.Option{cmpopts.EquateComparable(netip.Prefix{}, netip.Addr{}), cmpopts.EquateEmpty()}

func expectEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, plainData...); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// ticks lets a test write ' for a backtick.
func ticks(text string) string { return strings.ReplaceAll(text, "'", "`") }

func TestRules(t *testing.T) {
	a, b, x := routing.HostIs("a"), routing.HostIs("b"), routing.PathIs("/x")
	for text, want := range map[string]routing.Rule{
		`Host('A.')`:                               {{a}},
		` host( "a", ) `:                           {{a}},
		`Host('a') || Host('b') && Path('/x')`:     {{a}, {b, x}},
		`(Host('a') || Host('b')) && PATH('/x')`:   {{a, x}, {b, x}},
		`!(Host('a') || !Host('b')) && Path('/x')`: {{a.Negated(), b, x}},
		`!(Host('a') && Path('/x'))`:               {{a.Negated()}, {x.Negated()}},
		`!!Host('a')`:                              {{a}},
		`Host('*')`:                                routing.Always(),
		`Host('*.a')`:                              {{routing.HostUnder("a"), routing.HostMatches(`^[^.]+\.a$`)}},
		`Host('a:80') || Host('b')`:                {{b}},
		`Query('k')`:                               {{routing.QueryIs("k", "")}},
		`PathRegexp('^/\p{Lu}{2}')`:                {{routing.PathMatches(`^/\p{Lu}{2}`)}},
		`HostRegexp('^\p{Ll}x{2}\{a}')`:            {{routing.HostMatches(`^\p{Ll}x{2}\{a}`)}},

		// These are v2 by their forms, and so are the calls beside them.
		`Host('a', 'b')`:                       {{a}, {b}},
		`!Host('a', 'b')`:                      {{a.Negated(), b.Negated()}},
		`HostRegexp('a') && Headers('k', 'v')`: {{a, routing.HeaderIs("k", "v")}},
		`HostRegexp('{s}.a')`:                  {{routing.HostMatches(`^[^.]+\.a$`)}},
		`PathPrefix('/u/{id:[0-9]+}')`:         {{routing.PathMatches(`^/u/(?:[0-9]+)`)}},
		`Query('k=v', 'e=', 'n={n:[0-9]}')`:    {{routing.QueryIs("k", "v"), routing.QueryExists("e"), routing.QueryMatches("n", "^(?:[0-9])$")}},
		`Query('k=v')`:                         {{routing.QueryIs("k", "v")}},
	} {
		got, err := httpGrammar.parse(ticks(text), "")
		if err != nil {
			t.Errorf("%s: %v", text, err)
		}
		expectEqual(t, text, got.Rule, want)
	}
}

func TestRulesThatAreRefused(t *testing.T) {
	doubling := strings.Repeat(`(Path('/a') || Path('/b')) && `, 60) + `Path('/c')`
	for _, c := range []struct {
		text   string
		syntax syntax
		want   string
	}{
		{``, "", "want a matcher at byte 1"},
		{`Host('a') & Host('b')`, "", "want && or || at byte 11"},
		{`Host('a'`, "", `want ")"`},
		{`Host(a)`, "", "want a string"},
		{`Host('')`, "", "empty"},
		{`Hots('a')`, "", "but has Host"},
		{`Header('k')`, "", "a name and a value"},
		{`ClientIP('x')`, "", "neither an IP"},
		{`HostSNI('a')`, "", "no matcher HostSNI"},
		{`Host('a', 'b')`, v3, "at most 1"},
		{`PathRegexp('/')`, v2, "no matcher PathRegexp"},
		{`Path('/{a')`, v2, "braces"},
		{strings.Repeat("(", 33) + `Host('a')` + strings.Repeat(")", 33), "", "32 levels"},
		{`Host('` + strings.Repeat("a", maxRuleLength) + `')`, "", "longer than"},
		{doubling, "", fmt.Sprint(routing.MaxMatches, " alternatives")},
		{strings.Repeat(`Path('/a') && `, 40) + `Path('/a')`, "", fmt.Sprint(routing.MaxConditions, " conditions")},
	} {
		if _, err := httpGrammar.parse(ticks(c.text), c.syntax); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60s: got %v, want %q", c.text, err, c.want)
		}
	}
}

func FuzzRule(f *testing.F) {
	for _, seed := range []string{
		`Host('a') && !(PathPrefix("/x") || Method('GET'))`, `HostRegexp('{s:[a-z]+}.a', 'b') && Query('a={b}')`,
		`HostSNI('*.a') || ALPN('h2') && ClientIP('::1/64')`, `QueryRegexp('k', '^a|b$') || HeaderRegexp('k', '(a{9}){9}')`,
	} {
		f.Add(ticks(seed))
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, g := range []grammar{httpGrammar, tcpGrammar} {
			for _, s := range []syntax{"", v2, v3} {
				rule, err := g.parse(text, s)
				if err == nil && len(rule.Rule) > routing.MaxMatches {
					t.Errorf("%q has %d matches", text, len(rule.Rule))
				}
			}
		}
		if holds, err := parseConstraint(text); err == nil {
			holds([]string{text})
		}
	})
}
