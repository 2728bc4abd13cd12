package rbac

import (
	"maps"
	"slices"
	"strings"
	"testing"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// peers are callers by a short name. Consul has web and api, and Nomad has job and other/web.
// No service named edge is registered.
var peers = map[string]string{
	"web":       "spiffe://c.consul/ns/default/dc/dc1/svc/web",
	"web@dc2":   "spiffe://c.consul/ns/default/dc/dc2/svc/web",
	"web@own":   "spiffe://own/ns/default/src/consul/svc/web",
	"x/svc/web": "spiffe://c.consul/ns/default/dc/dc1/svc/x/svc/web",
	"api":       "spiffe://c.consul/ns/default/dc/dc1/svc/api",
	"job":       "spiffe://own/ns/default/src/nomad/svc/job",
	"job@dc1":   "spiffe://c.consul/ns/default/dc/dc1/svc/job",
	"other/web": "spiffe://own/ns/other/src/nomad/svc/web",
	"gateway":   "spiffe://own/gateway/edge",
	"edge":      "spiffe://own/ns/default/src/consul/svc/edge",
}

func permits(p *rbacv3.Permission, path string) bool {
	holds := func(inner *rbacv3.Permission) bool { return permits(inner, path) }
	switch {
	case p.GetAndRules() != nil:
		return !slices.ContainsFunc(p.GetAndRules().GetRules(), func(inner *rbacv3.Permission) bool { return !holds(inner) })
	case p.GetOrRules() != nil:
		return slices.ContainsFunc(p.GetOrRules().GetRules(), holds)
	case p.GetNotRule() != nil:
		return !holds(p.GetNotRule())
	}
	return p.GetAny() || textMatches(p.GetHeader().GetStringMatch(), path)
}

// admitted lists the peers that a gate lets request a path.
func admitted(t *testing.T, rules Inbound, state mesh.State, path string) string {
	t.Helper()
	state.BuiltIn, state.Access.Trust = mesh.Trust{Domain: "own"}, mesh.Trust{Domain: "c.consul", Datacenter: "dc1"}
	c := translate.Catalog{
		Authorities: func() translate.Authorities { return translate.AuthoritiesOf(state) },
		Intentions:  func(name string) translate.Intentions { return translate.IntentionsFor(name, state) },
		Fleets:      func() []*fleet.Fleet { return []*fleet.Fleet{{Name: "edge", Namespaces: []string{"default"}}} },
		Shape: func(name catalog.ServiceName) translate.Shape {
			if name == serviceNamed("web") || name == serviceNamed("api") {
				return translate.Shape{Exists: true, Identities: []mesh.Identity{{Authority: mesh.Consul, Service: name}, mesh.ServiceIdentity(mesh.BuiltIn, "consul", name)}}
			}
			return translate.Shape{Exists: name != serviceNamed("edge"), Identities: []mesh.Identity{mesh.ServiceIdentity(mesh.BuiltIn, "nomad", name)}}
		},
	}
	if _, err := rules.Encode(c); err != nil {
		t.Error(err)
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(peers)) {
		before := len(names)
		for _, policy := range rules.policies(c) {
			if isPrincipal(policy.GetPrincipals()[0], peers[name]) && slices.ContainsFunc(policy.GetPermissions(), func(p *rbacv3.Permission) bool { return permits(p, path) }) {
				names = append(names, name)
			}
		}
		said := rules.admit(peers[name], c, state, func(match routing.Match) bool { return textMatches(envoyconf.Matching(match[0].Pattern()), path) })
		if said.Allowed != (len(names) > before) {
			t.Errorf("of %s and %s, explain says otherwise than the policies: %+v", name, path, said.Ruling)
		}
	}
	if len(names) == len(peers) {
		return "all"
	}
	return strings.Join(names, " ")
}

func intentions(words string) *mesh.Access {
	access := &mesh.Access{Known: true, Intentions: map[string][]mesh.Intention{}}
	for word := range strings.FieldsSeq(words) {
		source, destination, _ := strings.Cut(word[1:], ">")
		access.Intentions[destination] = append(access.Intentions[destination], mesh.Intention{Source: source, Allows: word[0] == '+'})
	}
	return access
}

func TestWhoMayCall(t *testing.T) {
	const web, allButWeb = "web web@dc2 web@own", "api edge gateway job job@dc1 other/web x/svc/web"
	for name, c := range map[string]struct {
		inConsul   bool
		intentions string
		policy     mesh.Policy
		list, want string
	}{
		"the default is to deny":             {true, "", "", "", ""},
		"unless it is set":                   {true, "", mesh.Allow, "", "all"},
		"an allow":                           {true, "+web>db +api>other", "", "", web},
		"a deny":                             {true, "-web>db", mesh.Allow, "", allButWeb},
		"an exact source first":              {true, "+*>db -web>db", "", "", allButWeb},
		"an exact destination first":         {true, "-*>db +web>*", mesh.Allow, "", ""},
		"then an exact source for any":       {true, "-*>* +web>* +api>* -api>db", mesh.Allow, "", web},
		"another catalog's name is not it":   {true, "+job>db", "", "", "job@dc1"},
		"nor is it denied":                   {true, "-job>db", mesh.Allow, "job", "job"},
		"a deny outlasts a registration":     {true, "-edge>db", mesh.Allow, "", "api job job@dc1 other/web " + web + " x/svc/web"},
		"a fleet by its name":                {true, "+edge>db", "", "", "edge gateway"},
		"a list cannot open an intention":    {true, "+web>db", "", "api", ""},
		"but narrows it":                     {true, "", mesh.Allow, "web", web},
		"intentions are only for Consul":     {false, "+*>*", "", "", ""},
		"a list":                             {false, "-*>*", "", "job other/web", "job other/web"},
		"a list beats the default":           {false, "", mesh.Allow, "job", "job"},
		"a service is not the fleet":         {false, "", "", "edge", "gateway"},
		"a star stays in its own namespace":  {false, "", "", "other/*", "other/web"},
		"and takes that namespace's gateway": {false, "", "", "*", "api edge gateway job job@dc1 " + web + " x/svc/web"},
	} {
		callers := merged.Callers{ByIntentions: c.inConsul, Listed: c.list != ""}
		for caller := range strings.FieldsSeq(c.list) {
			callers.List = append(callers.List, serviceNamed(caller))
		}
		rules := NewInbound(mesh.Identity{Authority: mesh.BuiltIn, Service: serviceNamed("db")}, callers, false)
		if got := admitted(t, rules, mesh.State{Settings: mesh.Settings{Default: c.policy}, Access: intentions(c.intentions)}, "/"); got != c.want {
			t.Errorf("%s: %q may call, want %q", name, got, c.want)
		}
	}
}

func TestAPoolMemberOutsideConsulAdmitsAListedGatewayWithConsulsLeaf(t *testing.T) {
	rules := NewInbound(mesh.Identity{Authority: mesh.BuiltIn, Service: serviceNamed("pooled")}, merged.Callers{Listed: true, List: []catalog.ServiceName{serviceNamed("job")}}, false)
	in := translate.Catalog{
		Authorities: func() translate.Authorities { return translate.Authorities{Consul: mesh.Trust{Domain: "c.consul"}} },
		Fleets:      func() []*fleet.Fleet { return []*fleet.Fleet{{Name: "job", Namespaces: []string{"default"}}} },
		Shape: func(catalog.ServiceName) translate.Shape {
			return translate.Shape{Identities: []mesh.Identity{{Authority: mesh.Consul, Service: serviceNamed("old")}, rules.Identity}}
		},
	}
	if !isPrincipal(anyPrincipal(rules.listed(in)), peers["job@dc1"]) {
		t.Error("the gateway is refused")
	}
}

func TestTakingANameOverDoesNotPutAServiceOnAList(t *testing.T) {
	in := func(source, name string) mesh.Identity {
		return mesh.ServiceIdentity(mesh.BuiltIn, source, serviceNamed(name))
	}
	known := translate.Catalog{
		Fleets:      func() []*fleet.Fleet { return nil },
		Authorities: func() translate.Authorities { return translate.Authorities{BuiltIn: mesh.Trust{Domain: "own"}} },
		Shape: func(catalog.ServiceName) translate.Shape {
			return translate.Shape{Identities: []mesh.Identity{in("consul", "web")}, Displaced: []mesh.Identity{in("nomad", "web")}}
		},
	}
	for source, want := range map[string]string{"nomad": "nomad", "marathon": "consul"} {
		listed := anyPrincipal(NewInbound(in(source, "db"), merged.Callers{Listed: true, List: []catalog.ServiceName{serviceNamed("web")}}, false).listed(known))
		for _, caller := range []string{"consul", "nomad"} {
			if got := isPrincipal(listed, "spiffe://own/ns/default/src/"+caller+"/svc/web"); got != (caller == want) {
				t.Errorf("may web of %s call db of %s: %t", caller, source, got)
			}
		}
	}
}

func TestNobodyMayCallUntilTheIntentionsAreKnown(t *testing.T) {
	rules := Inbound{Identity: mesh.Identity{Service: serviceNamed("db")}, ByIntentions: true}
	if got := admitted(t, rules, mesh.State{Access: &mesh.Access{Default: mesh.Allow}}, "/"); got != "" {
		t.Errorf("%s may call", got)
	}
}

func TestPermissionsAreTriedInOrder(t *testing.T) {
	under := func(path string, allows bool) mesh.Permission {
		return mesh.Permission{Rule: routing.When(routing.PathUnder(path)), Allows: allows}
	}
	access := intentions("-*>db")
	access.Intentions["db"] = append(access.Intentions["db"], mesh.Intention{Source: "api", Permissions: []mesh.Permission{
		under("/a/open/x", true), under("/a/open", false), under("/a", true),
	}})
	for _, c := range []struct {
		http       bool
		policy     mesh.Policy
		path, want string
	}{
		{true, mesh.Deny, "/a/open/x", "api"}, {true, mesh.Allow, "/a/open?x", ""}, {true, mesh.Deny, "/a/b", "api"},
		{true, mesh.Deny, "/b", ""}, {true, mesh.Allow, "/b", "api"}, {false, mesh.Allow, "/a", ""},
	} {
		rules := Inbound{Identity: mesh.Identity{Service: serviceNamed("db")}, ByIntentions: true, HTTP: c.http}
		if got := admitted(t, rules, mesh.State{Settings: mesh.Settings{Default: c.policy}, Access: access}, c.path); got != c.want {
			t.Errorf("%+v: %q may call", c, got)
		}
	}
}

func serviceNamed(name string) catalog.ServiceName { return catalog.ParseServiceName(name, "") }

// isPrincipal evaluates a principal that this package has built, as Envoy would for the peer with a SPIFFE name.
func isPrincipal(p *rbacv3.Principal, uri string) bool {
	is := func(inner *rbacv3.Principal) bool { return isPrincipal(inner, uri) }
	switch {
	case p.GetAndIds() != nil:
		return lists.Every(p.GetAndIds().GetIds(), is)
	case p.GetOrIds() != nil:
		return slices.ContainsFunc(p.GetOrIds().GetIds(), is)
	case p.GetNotId() != nil:
		return !is(p.GetNotId())
	}
	return textMatches(p.GetAuthenticated().GetPrincipalName(), uri)
}
