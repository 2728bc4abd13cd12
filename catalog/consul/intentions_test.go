package consul

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// checkIntentions maps intentions that are from web to db unless their fields say otherwise.
func checkIntentions(t *testing.T, fields []string, want []mesh.Intention, problem string) {
	t.Helper()
	listed := make([]wireIntention, len(fields))
	for i, own := range fields {
		const head = `{"SourceNS":"default","SourceName":"web","DestinationNS":"default","DestinationName":"db","SourceType":"consul",`
		if err := json.Unmarshal([]byte(head+own+"}"), &listed[i]); err != nil {
			t.Fatal(err)
		}
	}
	got := mapIntentions(listed)
	if diff := cmp.Diff(want, got.byDestination["db"]); diff != "" {
		t.Errorf("%s (-want +got):\n%s", fields, diff)
	}
	if len(got.problems) != min(len(problem), 1) || !strings.Contains(fmt.Sprint(got.problems), problem) {
		t.Errorf("%s: problems are %v, want %q", fields, got.problems, problem)
	}
}

func TestIntentionMapping(t *testing.T) {
	const allow, deny = `"Action":"allow"`, `"Action":"deny"`
	allowed, denied := []mesh.Intention{{Source: "web", Allows: true}}, []mesh.Intention{{Source: "web"}}
	for _, test := range []struct {
		fields  []string
		want    []mesh.Intention
		problem string
	}{
		{[]string{allow, deny + `,"SourceName":"*"`}, []mesh.Intention{{Source: "*"}, allowed[0]}, ""},
		{[]string{allow + `,"SourcePeer":"east"`}, nil, "peer east"},
		{[]string{deny + `,"SourcePeer":"east"`, allow}, allowed, "peer east"},
		{[]string{allow + `,"SourcePeer":"east"`, deny}, denied, "peer east"},
		{[]string{allow + `,"SourcePartition":"p"`}, nil, "partition p"},
		{[]string{allow + `,"SourceNS":"team"`}, nil, "namespace team"},
		{[]string{allow + `,"DestinationNS":"team"`}, nil, ""},
		{[]string{allow + `,"DestinationNS":"*"`, deny + `,"SourceName":"*"`}, []mesh.Intention{{Source: "*"}}, ""},
		{[]string{allow + `,"SourceSamenessGroup":"g"`}, denied, "sameness group g"},
		{[]string{deny + `,"SourceSamenessGroup":"g"`, allow}, allowed, ""},
		{[]string{allow + `,"JWT":{"Providers":[{"Name":"p"}]}`}, []mesh.Intention{{Source: "web", Allows: true, Tokens: []mesh.TokenRule{{Provider: "p"}}}}, ""},
		{[]string{allow + `,"JWT":{"Providers":[{"Name":"p","VerifyClaims":[{"Value":"x"}]}]}`}, denied, "path"},
		{[]string{allow + `,"JWT":{}`}, allowed, ""},
		{[]string{`"Action":"audit"`}, denied, "neither allow nor deny"},
		{[]string{allow + `,"SourceType":"other"`}, denied, "source type"},
		{[]string{allow + `,"Permissions":[{}]`}, denied, "both an action and permissions"},
	} {
		checkIntentions(t, test.fields, test.want, test.problem)
	}
}

func TestPermissionMapping(t *testing.T) {
	when, exists := routing.When, routing.HeaderExists("x")
	header := func(fields string) string { return `"Header":[{"Name":"X",` + fields + `}]` }
	for criteria, want := range map[string]routing.Rule{
		`"PathExact":"/a"`:   when(routing.PathIs("/a")),
		`"PathRegex":"/a|b"`: when(routing.PathMatches("^(?:/a|b)$")),
		`"PathPrefix":"/a","Methods":["GET","PUT"]`: {
			{routing.PathStartsWith("/a"), routing.MethodIs("GET")}, {routing.PathStartsWith("/a"), routing.MethodIs("PUT")},
		},
		header(`"Present":true`):                when(exists),
		header(`"Present":true,"Invert":true`):  when(exists.Negated()),
		header(`"Exact":"a"`):                   when(routing.HeaderIs("x", "a")),
		header(`"Exact":"a","Invert":true`):     when(exists, routing.HeaderIs("x", "a").Negated()),
		header(`"Exact":"a","IgnoreCase":true`): when(routing.HeaderMatches("x", "(?i)^a$")),
		header(`"Prefix":"a."`):                 when(routing.HeaderMatches("x", `^a\.`)),
		header(`"Suffix":"a"`):                  when(routing.HeaderMatches("x", "a$")),
		header(`"Contains":"a"`):                when(routing.HeaderMatches("x", "a")),
		header(`"Regex":"a+"`):                  when(routing.HeaderMatches("x", "^(?:a+)$")),
	} {
		checkIntentions(t, []string{`"Permissions":[{"Action":"allow","HTTP":{` + criteria + `}}]`},
			[]mesh.Intention{{Source: "web", Permissions: []mesh.Permission{{Rule: want, Allows: true}}}}, "")
	}
	checkIntentions(t, []string{`"Permissions":[{"Action":"deny","HTTP":{"PathPrefix":"/a"}}]`},
		[]mesh.Intention{{Source: "web", Permissions: []mesh.Permission{{Rule: when(routing.PathStartsWith("/a"))}}}}, "")
	for fields, problem := range map[string]string{
		`"HTTP":null`:                                        "no HTTP criteria",
		`"HTTP":{"Query":"a"}`:                               `unknown field "Query"`,
		`"HTTP":{"PathRegex":"a)|(b"}`:                       "error parsing regexp",
		`"HTTP":{"Header":[{"Name":"a b","Present":true}]}`:  "not a header's name",
		`"HTTP":{` + header(`"Invert":true`) + `}`:           "0 tests",
		`"HTTP":{"PathExact":"/"},"JWT":{"Providers":[{}]}`:  "JWT",
		`"HTTP":{"PathExact":"/"},"Action":"allow-and-more"`: "neither allow nor deny",
	} {
		checkIntentions(t, []string{`"Permissions":[{"Action":"allow","HTTP":{"PathExact":"/"}},{"Action":"deny",` + fields + `}]`}, []mesh.Intention{{Source: "web"}}, problem)
	}
}

func TestAForeignSourceIsAnErrorUnlessItIsDenied(t *testing.T) {
	for action, want := range map[string]catalog.Severity{"allow": catalog.SeverityError, "deny": catalog.SeverityWarning} {
		listed := []wireIntention{{wireParties: wireParties{SourceName: "web", SourcePeer: "east", DestinationName: "db"}, Action: action}}
		if problems := mapIntentions(listed).problems; len(problems) != 1 || problems[0].Severity != want {
			t.Errorf("%s: the problems are %v, want one %s", action, problems, want)
		}
	}
}

// An upgrade of the client brings a later Consul's fields here, and one that is ignored could widen what is allowed.
func TestEveryFieldOfAPermissionIsAppliedOrRefused(t *testing.T) {
	for _, path := range leafPaths(reflect.TypeFor[api.IntentionPermission](), "") {
		wire := &api.IntentionPermission{
			Action: api.IntentionActionAllow,
			HTTP:   &api.IntentionHTTPPermission{Header: []api.IntentionHTTPHeaderPermission{{Name: "x", Exact: "a"}}},
		}
		base, err := mapPermission(encode(wire))
		if err != nil {
			t.Fatal(err)
		}
		change(reflect.ValueOf(wire), strings.Split(path, ".")[1:])
		if got, err := mapPermission(encode(wire)); err == nil && reflect.DeepEqual(got, base) {
			t.Errorf("%s is neither applied nor refused", path)
		}
	}
}
