package consul

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/wakeup"
)

// gatewayEntries are the entries of the gateways that are called edge, in the client's types.
type gatewayEntries struct {
	Ingress api.IngressGatewayConfigEntry
	Gateway api.APIGatewayConfigEntry
	HTTP    api.HTTPRouteConfigEntry
	TCP     api.TCPRouteConfigEntry
	Inline  api.InlineCertificateConfigEntry
	Files   api.FileSystemCertificateConfigEntry
}

const boundToEdge = `{"Kind": "bound-api-gateway", "Name": "edge", "Listeners": [
	{"Name": "web", "Routes": [{"Kind": "http-route", "Name": "shop"}]}, {"Name": "raw", "Routes": [{"Kind": "tcp-route", "Name": "db"}]}]}`

// baseGatewayEntries have no problem, and have one item in each list that others depend on.
func baseGatewayEntries(chain, key string) *gatewayEntries {
	sds := func(name string) *api.GatewayTLSSDSConfig {
		return &api.GatewayTLSSDSConfig{ClusterName: name, CertResource: name}
	}
	return &gatewayEntries{
		Ingress: api.IngressGatewayConfigEntry{Kind: api.IngressGateway, Name: "edge", Listeners: []api.IngressListener{
			{Port: 1, Protocol: "http", TLS: &api.GatewayTLSConfig{SDS: sds("own")}, Services: []api.IngressService{{Name: "api"}}},
			{Port: 2, Services: []api.IngressService{{Name: "db"}}},
			{Port: 3, TLS: &api.GatewayTLSConfig{SDS: &api.GatewayTLSSDSConfig{ClusterName: "own"}}, Services: []api.IngressService{{Name: "db"}}},
			{Port: 4, TLS: &api.GatewayTLSConfig{SDS: &api.GatewayTLSSDSConfig{CertResource: "own"}}, Services: []api.IngressService{{Name: "db"}}},
		}},
		Gateway: api.APIGatewayConfigEntry{Kind: api.APIGateway, Name: "edge", Listeners: []api.APIGatewayListener{
			{Name: "web", Port: 1, Protocol: "http", TLS: api.APIGatewayTLSConfiguration{SDS: sds("own"), Certificates: []api.ResourceReference{
				{Kind: api.InlineCertificate, Name: "shop"}, {Kind: api.FileSystemCertificate, Name: "shop"},
			}}},
			{Name: "raw", Port: 2, Protocol: "tcp"},
		}},
		HTTP: api.HTTPRouteConfigEntry{Kind: api.HTTPRoute, Name: "shop", Rules: []api.HTTPRouteRule{{
			Services: []api.HTTPService{{Name: "api"}},
			Matches: []api.HTTPMatch{{
				Headers: []api.HTTPHeaderMatch{{Match: api.HTTPHeaderMatchExact, Name: "a", Value: "1"}},
				Query:   []api.HTTPQueryMatch{{Match: api.HTTPQueryMatchExact, Name: "a", Value: "1"}},
			}},
		}}},
		TCP:    api.TCPRouteConfigEntry{Kind: api.TCPRoute, Name: "db", Services: []api.TCPService{{Name: "db", TLS: &api.GatewayServiceTLSConfig{SDS: sds("db")}}}},
		Inline: api.InlineCertificateConfigEntry{Kind: api.InlineCertificate, Name: "shop", Certificate: chain, PrivateKey: key},
		Files:  api.FileSystemCertificateConfigEntry{Kind: api.FileSystemCertificate, Name: "shop", Certificate: "/shop.pem", PrivateKey: "/shop.key"},
	}
}

// mappedGateways is all that Muster makes of some entries.
type mappedGateways struct {
	Ingress, API *mesh.Gateway
	Problems     []catalog.Problem
}

// mapped maps the entries, after some replacements in their JSON.
func (g *gatewayEntries) mapped(t *testing.T, replacements ...string) (m mappedGateways) {
	t.Helper()
	all := entries{}
	for _, data := range [][]byte{encode(g.Ingress), encode(g.Gateway), encode(g.HTTP), encode(g.TCP), encode(g.Inline), encode(g.Files), []byte(boundToEdge)} {
		entry := decoded[*wireConfigEntry](t, []byte(strings.NewReplacer(replacements...).Replace(string(data))))
		all[keyOf(entry)] = entry
	}
	m.API = all.apiGateways(&m.Problems)[mesh.GatewayName{Kind: catalog.APIGateway, Name: "edge"}]
	m.Ingress = (&ingressMapping{reporter: reporter{catalog.Subject{Kind: "ingress"}, &m.Problems}, entry: all.of(api.IngressGateway, "edge")}).registered()
	return m
}

// gatewayFieldsWithoutEffect matches the paths of the fields that do nothing to a proxy by themselves.
var gatewayFieldsWithoutEffect = regexp.MustCompile(strings.Join([]string{
	// These say which entry it is.
	`^\.\w+\.(Namespace|Partition|Meta|CreateIndex|ModifyIndex)$`, `\.Certificates\.SectionName$`,
	// Consul acts on these itself, and writes the result into the bound-api-gateway entry.
	`\.Parents\.`, `\.Status\.`,
	// Muster retries failed connects anyway.
	`\.RetryOnConnectFailure$`,
	// Both names of an SDS secret are needed, and the base has them from a listener, or TLS already.
	`^\.Gateway\.TLS\.SDS\.`, `^\.Ingress\.Listeners\.TLS\.Enabled$`,
}, "|"))

// An upgrade of the client brings a later Consul's fields here.
func TestEveryFieldOfAGatewayIsAppliedOrReported(t *testing.T) {
	chain, key := newTestAuthority(t).issue(t, "shop.test")
	base := baseGatewayEntries(chain, key).mapped(t)
	if len(base.Problems) > 0 || len(base.API.Listeners) != 2 {
		t.Fatalf("the base is %+v", base)
	}
	for _, path := range leafPaths(reflect.TypeFor[gatewayEntries](), "") {
		if gatewayFieldsWithoutEffect.MatchString(path) {
			continue
		}
		changed := baseGatewayEntries(chain, key)
		change(reflect.ValueOf(changed), strings.Split(path, ".")[1:])
		got := changed.mapped(t)
		if reflect.DeepEqual(got, base) {
			t.Errorf("%s is neither applied nor reported", path)
		}
		if slices.ContainsFunc(got.Problems, func(p catalog.Problem) bool { return strings.HasPrefix(p.Cause, "the field ") }) {
			t.Errorf("%s is taken for a field of a later Consul: %v", path, got.Problems)
		}
	}
}

func TestWhatMayBeAnAccessRuleOfAnAPIGatewayRefuses(t *testing.T) {
	chain, key := newTestAuthority(t).issue(t, "shop.test")
	providers := []*api.APIGatewayJWTProvider{{Name: "okta"}}
	policy := &api.APIGatewayPolicy{JWT: &api.APIGatewayJWTRequirement{Providers: providers}}
	// The routes are the first rule, the second, and that of the TCP listener.
	for name, test := range map[string]struct {
		edit     func(*gatewayEntries)
		replaced []string
		refused  []bool
	}{
		"a rule's JWT": {edit: func(g *gatewayEntries) { g.HTTP.Rules[0].Filters.JWT = &api.JWTFilter{Providers: providers} }, refused: []bool{true, false, false}},
		"a service's JWT": {edit: func(g *gatewayEntries) {
			g.HTTP.Rules[1].Services[0].Filters.JWT = &api.JWTFilter{Providers: providers}
		}, refused: []bool{false, true, false}},
		"ExtProc":            {edit: func(g *gatewayEntries) { g.HTTP.Rules[0].Filters.ExtProc = []api.ExtProcFilter{{}} }, refused: []bool{true, false, false}},
		"a default policy":   {edit: func(g *gatewayEntries) { g.Gateway.Listeners[0].Default = policy }, refused: []bool{true, true, false}},
		"a policy for TCP":   {edit: func(g *gatewayEntries) { g.Gateway.Listeners[1].Override = policy }, refused: []bool{false, false, true}},
		"ExtAuthz":           {edit: func(g *gatewayEntries) { g.Gateway.ExtAuthz = &api.APIGatewayExtAuthz{Enabled: true} }, refused: []bool{true, true, true}},
		"a later filter":     {replaced: []string{`"URLRewrite":null`, `"Firewall":{"Deny":"all"}`}, refused: []bool{true, true, false}},
		"a later form":       {replaced: []string{`"JWT":null`, `"JWT":["okta"]`}, refused: []bool{true, true, false}},
		"a later listener's": {replaced: []string{`"Hostname":""`, `"ClientCAs":["ours"]`}, refused: []bool{true, true, true}},
		"JWT behind a match that is not known": {refused: []bool{true, false, false}, edit: func(g *gatewayEntries) {
			g.HTTP.Rules[0].Filters.JWT, g.HTTP.Rules[0].Matches[0].Path = &api.JWTFilter{Providers: providers}, api.HTTPPathMatch{Match: "glob", Value: "/*"}
		}},
	} {
		g := baseGatewayEntries(chain, key)
		g.HTTP.Rules[0].Matches[0].Path = api.HTTPPathMatch{Match: api.HTTPPathMatchPrefix, Value: "/admin"}
		g.HTTP.Rules = append(g.HTTP.Rules, api.HTTPRouteRule{Services: []api.HTTPService{{Name: "api"}}})
		if test.edit != nil {
			test.edit(g)
		}
		got := g.mapped(t, test.replaced...)
		routes := lists.FlatMap(got.API.Listeners, func(l mesh.GatewayListener) []mesh.GatewayRoute { return l.Routes })
		refused := lists.Map(routes, func(r mesh.GatewayRoute) bool {
			return len(r.To) == 0 && len(routing.StepsOf[routing.Refuse](r.Steps)) == 1
		})
		if !slices.Equal(refused, test.refused) || len(got.Problems) == 0 {
			t.Errorf("with %s, the refusals are %v, want %v; the problems are %v", name, refused, test.refused, got.Problems)
		}
	}
}

func TestAnInlineKeyIsNeitherSavedNorPrinted(t *testing.T) {
	chain, key := newTestAuthority(t).issue(t, "shop.test")
	got := baseGatewayEntries(chain, key).mapped(t)
	inline := lists.Find(got.API.Listeners[0].Certificates, func(c mesh.GatewayCertificate) bool { return c.Chain != "" })
	if inline.Key() != key {
		t.Fatalf("the gateway has the certificates %v, and not the key", got.API.Listeners[0].Certificates)
	}
	var shown bytes.Buffer
	if err := gob.NewEncoder(&shown).Encode(got.API); err != nil {
		t.Fatal(err)
	}
	// Users also paste a key where the certificate belongs, or both into one field.
	swapped, joined := baseGatewayEntries(key, chain).mapped(t), baseGatewayEntries(chain+key, key).mapped(t)
	fmt.Fprintf(&shown, "%+v %#v %s %+v %+v %+v", *got.API, *got.API, encode(got.API), swapped.Problems, *swapped.API, *joined.API)
	if secret := strings.Split(key, "\n")[1]; strings.Contains(shown.String(), secret) || len(swapped.Problems) != 1 {
		t.Errorf("the key is shown, or its mistake is not: %s", &shown)
	}
}

func TestRoutesStayWhileTheTokenMayNotReadThem(t *testing.T) {
	g := baseGatewayEntries("", "")
	g.Gateway.Listeners[0].TLS = api.APIGatewayTLSConfiguration{}
	g.HTTP.Rules[0].Filters.TimeoutFilter = &api.TimeoutFilter{RequestTimeout: time.Second}
	queries := newEntryQueries(nil, nil)
	answer := func(kind string, filtered bool, documents ...[]byte) (routes int, problems []catalog.Problem) {
		listed := lists.Map(documents, func(data []byte) *wireConfigEntry { return decoded[*wireConfigEntry](t, data) })
		queries.byKind[slices.Index(entryKinds[:], kind)].unread = &queryAnswer[[]*wireConfigEntry]{body: listed, filtered: filtered}
		queries.takeAnswers()
		gateway := queries.take().apiGateways(&problems)[mesh.GatewayName{Kind: catalog.APIGateway, Name: "edge"}]
		return len(cmp.Or(gateway, &mesh.Gateway{}).Listeners), problems
	}
	answer(api.APIGateway, false, encode(g.Gateway))
	answer(kindBoundAPIGateway, false, []byte(boundToEdge))
	answer(api.HTTPRoute, false, encode(g.HTTP))
	for range 2 {
		if listeners, problems := answer(api.HTTPRoute, true); listeners != 1 || len(problems) != 1 || !strings.Contains(problems[0].Fix, "mesh:read") {
			t.Errorf("with the routes hidden, there are %d listeners and the problems %v", listeners, problems)
		}
	}
	if listeners, problems := answer(api.HTTPRoute, false); listeners != 0 || len(problems) != 0 {
		t.Errorf("with the route deleted, there are %d listeners and the problems %v", listeners, problems)
	}
}

func TestThePartsOfAPIGatewaysAreReadOnlyOnceThereIsOne(t *testing.T) {
	g := baseGatewayEntries("", "")
	g.Gateway.Listeners[0].TLS = api.APIGatewayTLSConfiguration{}
	f := followTraffic(t, map[string]string{
		"config/" + api.HTTPRoute: "[" + string(encode(g.HTTP)) + "]", "config/" + kindBoundAPIGateway: "[" + boundToEdge + "]",
	}, func(*fakeConsul) {})
	f.await("the blocking queries", func() bool { return f.consul.requests["config/"+api.APIGateway] > 1 })
	f.consul.edit(func() {
		for _, kind := range gatewayPartKinds {
			if f.consul.requests["config/"+kind] > 0 {
				t.Errorf("%s is read with no API gateway", kind)
			}
		}
	})
	awaitRoutes := func(want int) {
		t.Helper()
		f.await(fmt.Sprint(want, " routes"), func() bool {
			gateway := f.traffic.Gateways[mesh.GatewayName{Kind: catalog.APIGateway, Name: "edge"}]
			return gateway != nil && len(gateway.Listeners) == 1 && len(gateway.Listeners[0].Routes) == want
		})
	}
	f.set(map[string]string{"config/" + api.APIGateway: "[" + string(encode(g.Gateway)) + "]"})
	awaitRoutes(1)
	g.HTTP.Rules = append(g.HTTP.Rules, g.HTTP.Rules[0])
	f.set(map[string]string{"config/" + api.HTTPRoute: "[" + string(encode(g.HTTP)) + "]"})
	awaitRoutes(2)
}

// Consul wakes no query for an entry that the token may not read, and says that it has hidden one only when it answers.
func TestARouteThatIsHiddenFromTheStartIsReportedAtOnce(t *testing.T) {
	var isBound atomic.Bool
	var opened atomic.Int32
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kind, answer := strings.TrimPrefix(r.URL.Path, "/v1/config/"), "[]"
		if r.URL.Query().Has("index") && kind != kindBoundAPIGateway {
			opened.Add(1)
			<-r.Context().Done()
			return
		}
		switch {
		case kind == api.APIGateway:
			answer = `[{"Kind": "api-gateway", "Name": "edge"}]`
		case kind == kindBoundAPIGateway && isBound.Load():
			answer = "[" + boundToEdge + "]"
		case kind == api.HTTPRoute && isBound.Load():
			w.Header().Set("X-Consul-Results-Filtered-By-ACLs", "true")
		}
		w.Header().Set("X-Consul-Index", "1")
		w.Header().Set("X-Consul-LastContact", "0")
		_, _ = io.WriteString(w, answer)
	}))
	defer agent.Close()
	wake := make(chan struct{}, 1)
	queries := newEntryQueries(succeeded(succeeded(newClient(Options{Address: agent.URL})).withConnections(trafficConnections)), wake)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := queries.read(ctx); err != nil {
		t.Fatal(err)
	}
	queries.start(ctx)
	defer queries.stop()
	const waiting = int32(len(entryKinds) - 1)
	for opened.Load() < waiting && ctx.Err() == nil {
		wakeup.Await(ctx, wake, time.Minute)
	}
	queries.catchUp(ctx)
	isBound.Store(true)
	var problems []catalog.Problem
	for len(problems) == 0 && ctx.Err() == nil {
		wakeup.Await(ctx, wake, time.Minute)
		queries.catchUp(ctx)
		queries.take().apiGateways(&problems)
	}
	if len(problems) != 1 || !strings.Contains(problems[0].Fix, "mesh:read") {
		t.Errorf("the problems are %v", problems)
	}
	// Consul would count each query that was given up against its limit on connections.
	if got := opened.Load(); got != waiting {
		t.Errorf("%d queries were opened, want %d", got, waiting)
	}
}
