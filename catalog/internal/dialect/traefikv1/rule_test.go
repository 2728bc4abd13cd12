package traefikv1

import (
	"strings"
	"testing"

	"github.com/muster/muster/catalog/internal/dialect/dialecttest"
	"github.com/muster/muster/internal/model/routing"
)

var ruleTests = []struct {
	text     string
	when     routing.Rule
	rewrites []routing.Step
}{
	{"Host: A.test , b.test;Method:get;", routing.Rule{{routing.HostIs("a.test"), routing.MethodIs("GET")}, {routing.HostIs("b.test"), routing.MethodIs("GET")}}, nil},
	{"Host:*.a.test,b.test", routing.When(routing.HostIs("b.test")), nil},
	{"HostRegexp:{a}.{b:x|y{2}}.test", routing.When(routing.HostMatches(`^[^.]+\.(?:x|y{2})\.test$`)), nil},
	{"Path:/a:b,/é/{id}", routing.Rule{{routing.PathIs("/a:b")}, {routing.PathMatches(`^/%C3%A9/[^/]+$`)}}, nil},
	{"PathPrefix:/a,/{n:[0-9]+}", routing.Rule{{routing.PathStartsWith("/a")}, {routing.PathMatches(`^/(?:[0-9]+)`)}}, nil},
	{"Headers:A,b,C,d;HeadersRegexp:E,f.*", routing.When(routing.HeaderIs("a", "b"), routing.HeaderIs("c", "d"), routing.HeaderMatches("e", "f.*")), nil},
	{"Query:a=b,c=,d={n:[0-9]}", routing.When(routing.QueryIs("a", "b"), routing.QueryExists("c"), routing.QueryMatches("d", "^(?:[0-9])$")), nil},
	{"PathStripRegex:/{a}", routing.When(routing.PathMatches(`^/[^/]+$`)), []routing.Step{routing.StripRegex{Regexes: []string{`/[^/]+`}}}},
	{"ReplacePath:/r;ReplacePathRegex:^/(.*) /$1;AddPrefix:/p;PathStrip:/a,/a/b", routing.Rule{{routing.PathIs("/a/b")}, {routing.PathIs("/a")}}, []routing.Step{
		routing.StripPrefix{Prefixes: []string{"/a/b", "/a"}, KeepIn: "X-Forwarded-Prefix"},
		routing.AddPrefix{Prefix: "/p"},
		routing.ReplaceRegex{Regex: "^/(.*)", Replacement: "/$1", KeepIn: "X-Replaced-Path"},
		routing.ReplacePath{Path: "/r", KeepIn: "X-Replaced-Path"},
	}},
	{"AddPrefix:/p", routing.Always(), []routing.Step{routing.AddPrefix{Prefix: "/p"}}},
}

func TestRules(t *testing.T) {
	for _, test := range ruleTests {
		t.Run(test.text, func(t *testing.T) {
			got, err := parseRule(test.text)
			if err != nil {
				t.Fatal(err)
			}
			dialecttest.ExpectEqual(t, test.when, got.when)
			dialecttest.ExpectEqual(t, test.rewrites, got.rewrites())
		})
	}
}

func TestBadRules(t *testing.T) {
	for text, want := range map[string]string{
		";":                                   "empty",
		"host:a":                              "no such part",
		"Host:,":                              "want NAME:ARGUMENT",
		"Host(`a`)":                           "want NAME:ARGUMENT",
		"Host:a:80":                           "not a host",
		"Path:a":                              "does not start with /",
		"Path:/{a:[0-9]{1,2}}":                "braces",
		"Path:/{a:x)|(y}":                     "unexpected )",
		"Path:/{}":                            "want {name}",
		"PathPrefixStrip:/{a}":                "needs PathPrefixStripRegex",
		"Headers:a":                           "a name and a value",
		"Query:a":                             "NAME=VALUE",
		"ReplacePathRegex:/a":                 "a space",
		"Path:/{a:(x{999}y{999}){1}z{999}}":   "too large",
		"Path:/" + strings.Repeat("{a}", 400): "longer than 1024 bytes",
		strings.Repeat("Host:a;", 2000):       "longer than 8192 bytes",
		strings.Repeat("Host:a;", 33):         "more than 32 conditions",
		strings.Repeat("Host:a,b;", 9):        "more than 256 alternatives",
	} {
		if _, err := parseRule(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzRule(f *testing.F) {
	for _, test := range ruleTests {
		f.Add(test.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if rule, err := parseRule(text); err == nil {
			dialecttest.ExpectEqual(t, []error{nil, nil}, []error{rule.when.Validate(), routing.ValidateSteps(rule.rewrites()...)})
		}
	})
}
