package xds

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
)

// site is a service with a route for NAME.test, which sets a header to a value.
func site(name, value string, steps ...routing.Step) *merged.Service {
	s := routed(name+".test", backend(name, 1))
	s.Routes[0].Tags = "tags of " + name
	s.Routes[0].Steps = append(slices.Clone(steps), routing.SetHeader{Name: "x-value", Value: routing.Text(name + "-" + value)})
	return s
}

func checked(path string, s *merged.Service) *merged.Service {
	s.Check = routing.Check{Type: routing.HTTPCheck, Path: path, Interval: time.Second, Timeout: time.Second}
	return s
}

func allowing(prefix string) routing.Step {
	return routing.AllowIPs{Ranges: []netip.Prefix{netip.MustParsePrefix(prefix)}}
}

func (f *fixture) configure(edit func(*fleet.Fleet)) {
	synctest.Wait()
	f.setGateways(configured(f.t, edit))
}

func (f *fixture) patch(patches ...fleet.Patch) {
	f.configure(func(configured *fleet.Fleet) { configured.Patches = patches })
}

func patchOf(kind fleet.PatchKind, name, merge string) fleet.Patch {
	return fleet.Patch{Kind: kind, Name: name, Merge: merge, Origin: "muster.yaml:7"}
}

// expectQuarantined takes a part of the subject, cause, fix and severity of each problem that is not a proxy's own.
func (f *fixture) expectQuarantined(want ...string) {
	f.t.Helper()
	synctest.Wait()
	var got []string
	for _, p := range f.cache.Problems() {
		got = append(got, p.Subject+": "+p.Cause+": "+p.Fix+" ("+p.Severity.String()+")")
	}
	same := len(got) == len(want) && f.metric("muster_xds_quarantined_inputs") == len(want)
	for i := 0; same && i < len(want); i++ {
		for part := range strings.SplitSeq(want[i], "…") {
			same = same && strings.Contains(got[i], part)
		}
	}
	if !same {
		f.t.Fatalf("the gauge is %d and the problems are %q, want %q", f.metric("muster_xds_quarantined_inputs"), got, want)
	}
}

// forwards reports whether any route for a host leads to a cluster.
func (p *picky) forwards(host string) bool {
	var table routev3.RouteConfiguration
	must(p.t, proto.Unmarshal([]byte(p.running[rds]["http"]), &table))
	for _, virtual := range table.GetVirtualHosts() {
		for _, route := range virtual.GetRoutes() {
			if virtual.GetDomains()[0] == host && route.GetRoute() != nil {
				return true
			}
		}
	}
	return false
}

func TestTheBadRouteAmongManyIsBackedOut(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		all := func(value string) (services []*merged.Service) {
			for i := range 16 {
				services = append(services, site(fmt.Sprint("s", i), value))
			}
			return services
		}
		f.put(all("v1")...)
		one, two := f.honest(edge), f.honest(edge)
		settle(one, two)
		one.afterUpdate = func() { one.expectRunning(rds, "s0.test", "s7.test", "s9.test", "s15.test") }
		f.put(append(all("v2"), site("s7", poison))...)
		settle(one, two)
		one.expectRunning(rds, "s0-v2", "s6-v2", "s7-v1", "s8-v2", "s15-v2")
		f.expectQuarantined(`service s7: the route "tags of s7" is quarantined…gateway edge…I dislike poison…last accepted form`)
		if one.rejections > 6 {
			t.Errorf("it took %d rejections", one.rejections)
		}

		moved := site("s7", poison)
		moved.Endpoints = backend("s7", 2).Endpoints
		f.put(moved, site("s3", "v3"))
		late, before := f.honest(edge), one.rejections
		settle(one, two, late)
		late.expectRunning(rds, "s3-v3", "s7-v1")
		one.expectPorts("s7", 2)
		if late.rejections > 0 || one.rejections > before {
			t.Error("the poison was sent again")
		}

		f.put(site("s7", "v3"))
		f.expectQuarantined()
		settle(one, two, late)
		one.expectRunning(rds, "s7-v3")
		f.expectProblems()
	})
}

func TestAColdStartServesAllButThePoison(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(routed("plain.test", backend("plain", 1)), site("a", poison), site("b", "v1"), site("c", poison), checked("/"+poison, site("d", "v1")))
		f.patch(patchOf(fleet.HTTPPatch, "http", `{"server_name": "poison"}`), patchOf(fleet.ListenerPatch, "http", `{"stat_prefix": "harmless"}`))
		p := f.honest(edge)
		p.afterUpdate = func() {
			if len(p.running[rds]) > 0 {
				p.expectRunning(rds, "plain.test")
			}
		}
		p.settle()
		p.expectRunning(rds, "b-v1", "!a.test", "!c.test", "!d.test")
		p.expectRunning(lds, "harmless")
		f.expectQuarantined("muster.yaml:7: the patch of http http is quarantined…left out", "service a", "service c", "service d")
		f.expectState("synced", "")
	})
}

func TestPatchesAndSettingsGoBackToTheirAcceptedForms(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		configure := func(value string) {
			f.configure(func(edge *fleet.Fleet) {
				edge.AccessLog = fleet.AccessLog{Format: fleet.TextLog, Path: "/log-" + value}
				edge.Patches = []fleet.Patch{
					patchOf(fleet.ClusterPatch, "api", `{"alt_stat_name": "cluster-`+value+`"}`),
					patchOf(fleet.RoutePatch, "api", `{"stat_prefix": "route-`+value+`"}`),
				}
			})
		}
		f.put(site("api", "v1"))
		configure("v1")
		p := f.honest(edge)
		p.settle()
		configure(poison)
		f.put(site("api", "v2"))
		p.settle()
		late := f.honest(edge)
		settle(p, late)
		late.expectRunning(cds, "cluster-v1")
		late.expectRunning(lds, "/log-v1")
		late.expectRunning(rds, "route-v1", "api-v2")
		f.expectQuarantined("access_log…(warning)", "patch of cluster api…(error)", "patch of route api…(error)")

		f.patch()
		f.expectQuarantined()
	})
}

func TestALiarAmongThreeChangesNothing(t *testing.T) {
	for _, kind := range []resource.Type{cds, lds, rds} {
		t.Run(kind.String(), func(t *testing.T) {
			inBothVariants(t, func(_ *testing.T, f *fixture) {
				publish := func(odd, other string) {
					f.configure(func(edge *fleet.Fleet) {
						edge.Listeners = append(edge.Listeners, fleet.Listener{Name: "second", Address: local(8081), Protocol: fleet.HTTP, Routes: fleet.NamedRoutes})
						edge.Patches = []fleet.Patch{
							patchOf(fleet.ListenerPatch, "http", `{"stat_prefix": "`+odd+`"}`), patchOf(fleet.ListenerPatch, "second", `{"stat_prefix": "`+other+`"}`),
						}
					})
					b := checked("/"+other, site("b", other))
					b.Routes[0].Listeners = []string{"second"}
					f.put(checked("/"+odd, site("a", odd)), b)
				}
				publish("first", "v1")
				liar, one, two := f.picky(edge, kind, "odd"), f.honest(edge), f.honest(edge)
				settle(liar, one, two)
				for _, version := range []string{"v2", "v3"} {
					publish("odd", version)
					settle(liar, one, two)
					one.expectRunning(kind, "odd", version)
					liar.expectRunning(kind, "first", version)
					f.expectQuarantined()
				}
			})
		})
	}
}

func TestALiarThatConnectsFirstIsOverruled(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(site("a", "odd"), site("b", "v1"))
		liar := f.picky(edge, rds, "odd")
		liar.settle()
		f.expectQuarantined("service a")
		one, two := f.honest(edge), f.honest(edge)
		settle(liar, one, two)
		one.expectRunning(rds, "a-odd")
		f.expectQuarantined()
	})
}

func TestAQuarantineOutlastsItsVoters(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(site("a", "v1"))
		first := f.honest(edge)
		first.settle()
		f.put(site("a", poison))
		first.settle()
		first.hangUp()
		second := f.honest(edge)
		second.afterUpdate = func() {
			if second.rejections > 0 {
				second.expectRunning(rds, "a-v1")
			}
		}
		second.settle()
		second.expectRunning(rds, "a-v1")
		f.expectQuarantined("service a…last accepted form")
	})
}

func TestOneOfTwoIsNotMostUntilTheOtherLeaves(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(site("a", "v1"))
		p, silent := f.honest(edge), f.honest(edge)
		settle(p, silent)
		f.put(site("a", poison))
		p.settle()
		f.expectQuarantined()
		silent.hangUp()
		p.settle()
		f.expectQuarantined("service a")
	})
}

func TestNothingIsQuarantinedUnlessThatHelps(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(site("a", "v1"), site("b", "v1"))
		p := f.honest(edge)
		p.settle()
		p.dislikes[rds] = "http"
		f.put(site("a", "v2"), site("b", "v2"))
		p.settle()
		f.expectQuarantined()
		late := f.honest(edge)
		settle(p, late)
		late.expectRunning(rds, "a-v2", "b-v2")
	})
}

func TestAFailedBindIsNoReasonForQuarantine(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		db := backend("db", 1)
		db.TCPRoutes = []routing.TCPRoute{{Placement: routing.Placement{Port: 5432}, Rule: routing.Always()}}
		f.put(db, site("a", "v1"))
		p := f.honest(edge)
		p.dislikes[lds], p.cause = "tcp:5432", "cannot bind '127.0.0.1:5432': Address already in use"
		p.settle()
		f.expectQuarantined()
		f.put(site("a", poison))
		p.settle()
		f.expectQuarantined("service a…last accepted form")
	})
}

func TestAccessRulesAreNeverBackedOut(t *testing.T) {
	office, lab := allowing("192.0.2.0/24"), allowing("192.0.2.0/28")
	withAdmin := func(s *merged.Service, path routing.Condition, value string) *merged.Service {
		admin := site("a", value, office).Routes[0]
		admin.Name, admin.Rule = "admin", routing.When(routing.HostIs("a.test"), path)
		s.Routes = append(s.Routes, admin)
		return s
	}
	sharing := func(steps ...routing.Step) *merged.Service {
		name := routing.Name{Dialect: "traefik", Name: "shared"}
		s := site("a", "v1", routing.Use{Middleware: name})
		s.Middlewares = []merged.Middleware{{Fleet: "edge", Middleware: routing.Middleware{Name: name, Steps: steps}}}
		return s
	}
	near := site("a", poison)
	near.Routes[0].Rule = routing.When(routing.HostIs("a.test"), routing.Condition{Subject: routing.ClientIP, Test: routing.Within, Ranges: office.(routing.AllowIPs).Ranges})
	for name, c := range map[string]struct {
		before, after *merged.Service
		forwards      bool
		running, fix  string
	}{
		"a new list":                 {site("a", "v1"), site("a", poison, office), false, "a.test", "refuses all traffic"},
		"a tighter list":             {site("a", "v1", office), site("a", poison, lab), false, "a.test", "refuses all traffic"},
		"the same list":              {site("a", "v1", office), site("a", poison, office), true, "a-v1", "last accepted form"},
		"a list in a middleware":     {sharing(routing.Compress{}), sharing(office, routing.AddPrefix{Prefix: "/" + poison}), false, "a.test", "refuses all traffic"},
		"a match on the client":      {site("a", "v1"), near, false, "!a.test", "left out"},
		"a service joining the mesh": {site("a", "v1"), meshed(site("a", poison)), false, "!a.test", "left out"},
		"a guarded path":             {site("a", "v1"), withAdmin(site("a", "v1"), routing.PathUnder("/admin"), poison), true, "/admin", "refuses all traffic"},
		"a guarded and bad path":     {site("a", "v1"), withAdmin(site("a", "v1"), routing.PathUnder("/"+poison), "v1"), false, "a.test", "could lead around"},
	} {
		t.Run(name, func(t *testing.T) {
			inBothVariants(t, func(t *testing.T, f *fixture) {
				f.put(c.before, site("b", "v1"))
				// The third accepts everything, and must not be turned back by the other two.
				one, two, third := f.honest(edge), f.honest(edge), f.picky(edge, rds, "")
				settle(one, two, third)
				f.put(c.after, site("b", "v2"))
				settle(one, two, third)
				third.expectRunning(rds, c.running, "b-v2", "!"+poison)
				f.expectQuarantined("service a…" + c.fix)
				if third.forwards("a.test") != c.forwards {
					t.Errorf("whether a.test is forwarded is %t", !c.forwards)
				}
			})
		})
	}
}

func TestPatchesThatMayBeAccessRulesAreNeverBackedOut(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		f.put(site("a", "v1"), site("b", "v1"))
		p := f.honest(edge)
		p.settle()
		f.patch(patchOf(fleet.RoutePatch, "a", `{"match": {"headers": [{"name": "x-poison", "present_match": true}]}}`))
		p.settle()
		f.expectQuarantined("patch of route a…refuses all traffic")
		if p.forwards("a.test") || !p.forwards("b.test") {
			t.Error("want a.test refused, and b.test served")
		}

		f.patch(patchOf(fleet.HTTPPatch, "http", `{"http_filters": [{"name": "poison"}]}`))
		f.put(site("b", "v2"))
		p.settle()
		p.expectRunning(rds, "b-v2")
		f.expectProblems("the patch of http http cannot be backed out", "it rejected its listeners")
	})
}

func TestOneFleetsRejectionsDoNotReachAnother(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		other := edgeFleet
		other.Name = "other"
		f.setGateways(edgeFleet, other)
		f.put(checked("/v1", site("api", "v1")), web("api"))
		liar, gateway, sidecar := f.picky(edge, cds, "odd"), f.honest(catalog.ProxyIdentity{Gateway: "other"}), f.honest(webProxy)
		liar.cause = strings.Repeat("\x1b[2J\n", 10_000)
		settle(liar, gateway, sidecar)
		f.put(checked("/odd", site("api", "v1")))
		settle(liar, gateway, sidecar)
		gateway.expectRunning(cds, "/odd")
		sidecar.expectRunning(cds, "/odd")
		f.expectQuarantined("service api…gateway edge")
		if cause := f.Problems()[0].Cause; len(cause) > 2000 || strings.ContainsAny(cause, "\x1b\n") {
			t.Errorf("the cause is %q", cause)
		}

		f.setGateways(other)
		f.expectQuarantined()
	})
}

func TestSidecarsGetTheLastClusterThatTheirServiceAccepted(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		on := func(node string) catalog.ProxyIdentity { return catalog.ProxyIdentity{ID: "web-1", Node: node} }
		callers, other := web(), web("api")
		callers.Sidecars = []merged.Sidecar{webSidecar("a", "api", "db"), webSidecar("b", "api", "db"), webSidecar("c", "api", "db"), webSidecar("d", "api", "db")}
		other.Name, other.Sidecars[0].Service = named("other"), named("other")
		f.put(callers, other, checked("/api-v1", backend("api", 1)), checked("/db-v1", backend("db", 2)))
		liar, one, two, tolerant := f.picky(on("a"), cds, "/api-"), f.honest(on("b")), f.honest(on("c")), f.picky(on("node1"), cds, "")
		settle(liar, one, two, tolerant)
		f.put(checked("/api-v2", backend("api", 1)))
		settle(liar, one, two, tolerant)
		one.expectRunning(cds, "/api-v2")
		f.expectQuarantined()

		f.put(checked("/api-"+poison, backend("api", 3)), checked("/db-v2", backend("db", 2)))
		settle(liar, one, two, tolerant)
		late := f.honest(on("d"))
		settle(liar, one, two, late)
		late.expectRunning(cds, "/api-v2", "/db-v2")
		late.expectPorts("api", 3)
		tolerant.expectRunning(cds, poison)
		f.expectQuarantined("service api…the sidecars of web…I dislike")

		f.put(checked("/api-v3", backend("api", 3)))
		settle(liar, one, two, late)
		late.expectRunning(cds, "/api-v3")
		f.expectQuarantined()
	})
}
