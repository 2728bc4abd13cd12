package page

import (
	"context"
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/page/journal"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/xds"
)

type fixture struct {
	status    admin.Status
	routes    []explain.Route
	answer    explain.Answer
	err       error
	services  []*merged.Service
	traffic   traffic.Snapshot
	overrides override.State
}

func (f *fixture) Status(context.Context) (admin.Status, error)    { return f.status, nil }
func (f *fixture) Routes(context.Context) ([]explain.Route, error) { return f.routes, f.err }
func (f *fixture) Explain(context.Context, explain.Question) (*explain.Answer, error) {
	return &f.answer, f.err
}

func (f *fixture) RoutesFor(context.Context, string) ([]explain.Route, error) { return f.routes, f.err }
func (f *fixture) Traffic(context.Context, traffic.Query) (admin.Traffic, error) {
	return admin.Traffic{Snapshot: traffic.Merge(f.traffic)}, nil
}

func (f *fixture) Reports() *explain.Reports {
	return explain.NewReports(func(traffic.Query) traffic.Snapshot { return traffic.Merge(f.traffic) }, f.services)
}

// flow is some requests that have just been reported.
func flow(from, to string, requests, errors uint64) traffic.Flow {
	now, counts := time.Now(), traffic.Counts{Requests: requests, Errors: errors}
	return traffic.Flow{Caller: traffic.Caller{Kind: "sidecar", Name: from}, Service: to, Series: traffic.Series{
		Counts: counts, LastRequest: now, LastError: now, History: []traffic.Point{{Start: now.Truncate(traffic.Step), Counts: counts}},
	}}
}

func reportOf(flows ...traffic.Flow) traffic.Snapshot {
	return traffic.Snapshot{At: time.Now(), WindowSeconds: 60, Flows: flows}
}

func (f *fixture) Survey() explain.Survey { return noEgress{} }

// noEgress is a survey that is asked nothing else, since no fixture has a mesh.
type noEgress struct{ explain.Survey }

func (noEgress) Egress(string) *explain.Egress { return nil }

func (f *fixture) page() *Page {
	services := map[catalog.ServiceName]*merged.Service{}
	for _, s := range f.services {
		services[s.Name] = s
	}
	p := New(f, &merged.Catalog{}, &journal.Journal{})
	p.journal.Record(merged.Change{})
	p.journal.Record(merged.NewChange(merged.Contents{Services: services}))
	p.catalog.Apply(merged.NewChange(merged.Contents{Services: services, Overrides: &f.overrides}))
	return p
}

// registered has one instance, which serves.
func registered(name string, upstreams ...string) *merged.Service {
	s := &merged.Service{
		Name: catalog.ParseServiceName(name, ""), Source: name, Sidecars: make([]merged.Sidecar, 1),
		Endpoints: []merged.Endpoint{{ID: name, Node: name, Reason: name, Address: catalog.Address{Host: name}, Dial: make([]netip.AddrPort, 1)}},
	}
	for _, upstream := range upstreams {
		s.Sidecars[0].Upstreams = append(s.Sidecars[0].Upstreams, merged.Upstream{Service: catalog.ParseServiceName(upstream, "")})
	}
	return s
}

func routeTo(name string) explain.Route {
	return explain.Route{Gateway: "edge", Protocol: "http", Match: name + ".test/", Served: true, To: []explain.Target{{Name: name, Services: []string{name}}}}
}

// get returns the body of a view, without the style and the script.
func get(t *testing.T, p *Page, query string, code int) string {
	t.Helper()
	response := httptest.NewRecorder()
	if p.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/"+query, nil)); response.Code != code {
		t.Fatalf("%s answers %d, want %d: %.500s", query, response.Code, code, response.Body)
	}
	_, body, _ := strings.Cut(response.Body.String(), "<body>")
	return body
}

func expect(t *testing.T, p *Page, query string, texts ...string) {
	t.Helper()
	body := get(t, p, query, http.StatusOK)
	for _, text := range texts {
		if absent, not := strings.CutPrefix(text, "!"); strings.Contains(body, absent) == not {
			t.Errorf("%s: want %q in:\n%.6000s", query, text, body)
		}
	}
}

func TestCatalogTextStaysTextInEveryView(t *testing.T) {
	const x = `"'><img&src=x>`
	problems, xs := []catalog.Problem{{Subject: "service " + x, About: catalog.Subject{Kind: catalog.SubjectService, Name: x, Part: x, Origin: x}, Source: x, Cause: x, Fix: x}}, []string{x}
	route := explain.Route{Gateway: x, Listener: x, Protocol: "http", Name: x, Match: x, Served: true, Reason: x, Priority: 1,
		Origin: explain.Origin{Service: x, Source: x, Tags: x}, To: []explain.Target{{Name: x, Services: xs}, {Name: x + "@traefik", Services: xs, Weight: 2}}}
	pool := explain.Pool{Target: route.To[1], Access: &explain.Ruling{Rule: x}, Instances: []explain.Instance{{Service: x, ID: x, Node: x, Address: x, Dialled: []string{x, x}, Reason: x}}}
	caller, service := explain.Caller{From: x, Ruling: explain.Ruling{Rule: x, Partly: true}, Via: xs}, registered(x, x+"2")
	service.Backends = []merged.Backend{{Fleet: x, Endpoints: service.Endpoints}}
	report, drain := reportOf(flow(x, x+"2", 2, 1), flow(x+"3", x, 2, 1)), override.Override{Target: override.Target{Kind: override.Drain, Instance: x, Node: x}, Reason: x}
	report.Failures = []traffic.Failure{{
		FailureKey: traffic.FailureKey{Caller: traffic.Caller{Kind: x, Name: x}, Route: x, Service: x, Cause: x},
		Samples:    []traffic.Sample{{Method: x, Host: x, Path: x, Instance: x, Peer: x, Detail: x}},
	}}
	failed := []explain.FailedRequest{{From: x, Route: x, Method: x, Host: x, Path: x, Instance: x, Reason: x}}
	service.Endpoints[0].Drain = &drain
	p := (&fixture{
		traffic: report, overrides: override.State{
			Active:  []override.Override{{Target: override.Target{Kind: override.Freeze}, Reason: x}, drain},
			Waiting: []override.Waiting{{Subject: x, Service: x, Change: x}, {Subject: x, Change: x}},
		},
		services: []*merged.Service{service}, routes: []explain.Route{route},
		status: admin.Status{Problems: problems, Sources: []watch.SourceStatus{{Name: x, Error: x, Held: 1, Restored: true}}, Proxies: []admin.Proxy{{
			ProxyStatus:  xds.ProxyStatus{ID: x, Node: x, Service: x, Gateway: x, ClientVersion: x, State: "rejected", Reason: x},
			NeedsRestart: true, Restart: &admin.Restart{How: x, Changes: []bootstrap.Change{{Setting: x, Old: x}}},
		}}},
		answer: explain.Answer{
			Summary: x, Notes: xs, Problems: problems, Call: &explain.Call{Caller: caller, To: pool, Onward: []explain.Pool{pool}},
			Service: &explain.Service{Pool: pool, Backends: []explain.Pool{pool}, Routes: []explain.Route{route}, Callers: []explain.Caller{caller}},
			Request: &explain.Request{Arrivals: []explain.Arrival{
				{Gateway: x, Route: &route, Steps: xs, Host: x, Path: x, Pools: []explain.Pool{pool}, Losers: []explain.Loser{{Route: route, Why: x}}, MoreLosers: 1, Notes: xs, Failures: failed},
				{Stop: &explain.Stop{Location: x, Reason: x}},
			}},
		},
	}).page()
	for _, v := range views {
		expect(t, p, link(v.View, "q", x, "name", x, "header", x, "method", x, "only", x, "gateway", x, "route", x), html.EscapeString(x), "!<img", "!ZgotmplZ")
		expect(t, p, link(v.View), "!<img", "!ZgotmplZ")
	}
	if body := get(t, p, "?view=%3Cimg", http.StatusNotFound); !strings.Contains(body, "&lt;img") {
		t.Errorf("an unknown view is not named in:\n%s", body)
	}
}

func TestNoViewGrowsWithTheCatalog(t *testing.T) {
	f := &fixture{}
	for i := range 5000 {
		name := fmt.Sprint("svc-", i)
		f.services, f.routes = append(f.services, registered(name, "svc-0", fmt.Sprint("svc-", i/2))), append(f.routes, routeTo(name))
		f.status.Problems = append(f.status.Problems, catalog.Problem{Subject: "service " + name, About: catalog.Subject{Kind: catalog.SubjectService, Name: name}})
		f.status.Proxies = append(f.status.Proxies, admin.Proxy{ProxyStatus: xds.ProxyStatus{ID: name, Service: "svc-0"}})
	}
	f.services[4999].Endpoints[0].Dial = nil
	p := f.page()
	for _, v := range views {
		if size := len(get(t, p, link(v.View, "name", "svc-0"), http.StatusOK)); size > 100<<10 {
			t.Errorf("%s has %d bytes", v.View, size)
		}
	}
	expect(t, p, "?view=services&page=999", "4,901–5,000 of 5,000", `rel="prev"`, `!rel="next"`)
	expect(t, p, "?view=services&page=-1", "1–100 of 5,000", `!rel="prev"`)
	expect(t, p, "?view=routes&q=EDGE+svc-49&page=2", "101–111 of 111", "page=1&amp;q=EDGE&#43;svc-49")
	expect(t, p, "?view=search&q=svc-49", "See all 111")
	expect(t, p, "?view=map", "48 of 5,001 are drawn", "name=svc-4999")
}

func TestTroubleIsToldFromIdleness(t *testing.T) {
	down, client := registered("down"), registered("client", "down", "absent")
	down.Endpoints[0].Dial, client.Endpoints[0].Dial = nil, nil
	p := (&fixture{services: []*merged.Service{down, client, registered("fine"), registered("mistaken")}, status: admin.Status{
		Problems: []catalog.Problem{{About: catalog.Subject{Kind: catalog.SubjectService, Name: "mistaken", Origin: "catalog.yaml:3"}}},
	}}).page()
	expect(t, p, "", "2 services failing", "2 calls broken", "1 error", "not registered", "!No problems")
	expect(t, p, "?view=services&only=trouble", "name=down", "name=mistaken", "!name=client", "!name=fine")
	expect(t, p, "?view=service&name=fien", "not registered", "name=fine")
}

func TestOnlyRequestsThatSucceedAreGreen(t *testing.T) {
	services := []*merged.Service{registered("web", "api"), registered("api")}
	for _, v := range views {
		expect(t, (&fixture{services: services, routes: []explain.Route{routeTo("web")}}).page(), link(v.View, "name", "api"), `!pill good`, `!verdict good`, `!box good`, `!arrow good`)
	}
	expect(t, (&fixture{services: services}).page(), "", "no traffic seen")
	expect(t, (&fixture{services: services, traffic: reportOf(flow("web", "api", 120, 0))}).page(), "", ">No problems<", "web calls api: healthy, 2/s")
	expect(t, (&fixture{services: services, traffic: reportOf(flow("web", "api", 120, 60))}).page(), "", "1 service degraded", "degraded, 2/s, 50% errors")
	expect(t, (&fixture{services: services, traffic: reportOf(flow("web", "api", 120, 120))}).page(), "", "1 service failing", "1 call broken")
}

func TestARouteThatRefusesAllIsNotGreenThoughItsServiceHasOthers(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		refusals traffic.Failure
		want     string
	}{
		"all":                     {traffic.Failure{Count: 60, First: now.Add(-30 * time.Second)}, "refused"},
		"all, for an hour":        {traffic.Failure{Count: 3600, First: now.Add(-time.Hour)}, "refused"},
		"half, for an hour":       {traffic.Failure{Count: 1800, First: now.Add(-time.Hour)}, "healthy"},
		"a flood, and then a few": {traffic.Failure{Count: 1e6, First: now.Add(-time.Hour), Samples: []traffic.Sample{{At: now}, {At: now.Add(-90 * time.Second)}}}, "healthy"},
	} {
		t.Run(name, func(t *testing.T) {
			guarded, report := routeTo("api"), reportOf(flow("edge", "api", 60, 0), flow("web", "api", 600, 0))
			guarded.Name, report.Flows[0].Route, report.Flows[0].Caller.Kind = "admin", "admin", "gateway"
			c.refusals.Last, c.refusals.FailureKey = now, traffic.FailureKey{Caller: report.Flows[0].Caller, Route: "admin", Service: "api", Cause: traffic.Denied}
			report.Failures, report.Instances = []traffic.Failure{c.refusals}, []traffic.Instance{{Service: "api", Address: "127.0.0.1:80", Series: report.Flows[1].Series}}
			api := registered("api")
			api.Endpoints[0].Dial[0] = netip.MustParseAddrPort("127.0.0.1:80")
			p := (&fixture{services: []*merged.Service{api}, routes: []explain.Route{guarded}, traffic: report}).page()
			expect(t, p, "?view=routes", ">"+c.want+"<")
			expect(t, p, "?view=map", "edge calls api: "+c.want, "web calls api: healthy")
		})
	}
}

func TestACallThatNothingDeclaresIsDrawnByItsTraffic(t *testing.T) {
	p := (&fixture{services: []*merged.Service{registered("web"), registered("api")}, traffic: reportOf(flow("web", "api", 60, 0))}).page()
	expect(t, p, "?view=map", "web calls api: healthy, 1/s")
}

func TestNotKnowingDiffersFromEmpty(t *testing.T) {
	p := (&fixture{err: admin.ErrNotReady}).page()
	for _, v := range views {
		expect(t, p, link(v.View, "name", "api", "q", "api"), "have not been read yet", "!No problems", "!not registered")
	}
}

func TestVisitorsShareAValueForLongerTheMoreItCosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s briefCache[int]
		if _, err := s.get(snapshotLifetime, func() (int, error) { return 0, errors.New("failed") }); err == nil {
			t.Error("a failure is lost")
		}
		builds := 0
		for _, step := range []struct {
			wait, cost time.Duration
			want       int
		}{{0, 200 * time.Millisecond, 1}, {2 * time.Second, 0, 1}, {2 * time.Second, time.Minute, 2}, {4 * time.Second, 0, 2}, {2 * time.Second, 0, 3}} {
			time.Sleep(step.wait)
			got, err := s.get(snapshotLifetime, func() (int, error) {
				time.Sleep(step.cost)
				builds++
				return builds, nil
			})
			if got != step.want || err != nil {
				t.Errorf("after %s more: got %d, %v; want %d", step.wait, got, err, step.want)
			}
		}
	})
}

func TestAProblemIsListedUnderItsServiceWhateverThatIsCalled(t *testing.T) {
	about := catalog.Subject{Kind: catalog.SubjectService, Name: "a, b (c)", Part: "instance one", Origin: "x.yaml:3"}
	p := (&fixture{services: []*merged.Service{registered("a"), registered(about.Name)}, status: admin.Status{
		Problems: []catalog.Problem{{Subject: about.String(), About: about}},
	}}).page()
	expect(t, p, "?view=problems", ">a, b (c)</a>", ">instance one (x.yaml:3)<")
	expect(t, p, "?view=service&name=a", "!x.yaml:3")
}

func TestARegisteredGatewayIsOneBoxThatNamesItsKind(t *testing.T) {
	edge, report := registered("edge"), reportOf(flow("edge", "api", 60, 60))
	edge.Gateway, report.Flows[0].Caller.Kind = catalog.APIGateway, string(catalog.APIGateway)
	report.Failures = []traffic.Failure{{FailureKey: traffic.FailureKey{Caller: report.Flows[0].Caller, Service: "api", Cause: traffic.Timeout}, Last: report.At}}
	p := (&fixture{services: []*merged.Service{edge, registered("api")}, routes: []explain.Route{routeTo("api")}, traffic: report}).page()
	expect(t, p, "?view=map", "API gateway", "edge calls api: failing, 1/s, 100% errors; the request timed out", `!data-box="2"`)
	expect(t, p, "?view=services&q=edge", "API gateway")
}
