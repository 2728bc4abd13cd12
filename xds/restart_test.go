package xds

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

var consulEmpty = merged.StaleSources{"consul": merged.Empty}

// saving starts a server that goes on from a saved history, and returns its own.
func (f *fixture) saving(saved merged.SavedHistory, first merged.Change) (*fixture, *merged.History) {
	next := start(f.t, f.delta)
	next.leaves.SetIssuers(mesh.Issuers{mesh.BuiltIn: freshLeaves{}})
	history := merged.NewHistory(saved, func() {})
	next.Apply(withHistory(first, history))
	synctest.Wait()
	return next, history
}

func withStale(stale merged.StaleSources, services ...*merged.Service) merged.Change {
	return withStaleSources(changeOf(services...), stale)
}

// docsFor is a service of the file whose route admits one range, or anyone if that is empty.
func docsFor(prefix string) *merged.Service {
	s := published("file", "docs", 2)
	if prefix != "" {
		s.Routes[0].Steps = []routing.Step{routing.AllowIPs{Ranges: []netip.Prefix{netip.MustParsePrefix(prefix)}}}
	}
	return s
}

func TestAGatewayWithSavedVersionsFollowsEditsMadeDuringAStop(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		api := published("consul", "api", 1)
		f.put(api, docsFor("10.0.0.0/8"))
		e := f.synced(edge)
		// The gateway has never been on this replica.
		_, history := f.saving(merged.SavedHistory{}, changeOf(api, docsFor("10.0.0.0/8")))
		// It misses the first restart altogether.
		_, history = f.saving(history.Save(), withStale(consulRestored, api, docsFor("")))
		pass(time.Hour)
		f, _ = f.saving(history.Save(), withStale(consulRestored, api, docsFor(""), published("file", "blog", 3)))
		e.reconnect(f)
		e.settle()
		e.expectRendered(f.Server)
		f.expectState("synced", "")
	})
}

func TestSavedVersionsCountOnlyWithTheContentThatTheyWereMadeOf(t *testing.T) {
	api, other := published("consul", "api", 1), published("consul", "other", 5)
	for name, test := range map[string]struct {
		// later is what the server sees after the gateway has left it.
		later, restarted merged.Change
	}{
		"the source is not restored":     {changeOf(), withStale(consulUnread, docsFor(""))},
		"it comes back empty":            {changeOf(), withStale(consulEmpty, docsFor(""))},
		"it may have gone back to those": {changeOf(other), withStale(consulRestored, api, other, docsFor(""))},
	} {
		t.Run(name, func(t *testing.T) {
			inBothVariants(t, func(_ *testing.T, f *fixture) {
				f, history := f.saving(merged.SavedHistory{}, changeOf(api, docsFor("")))
				e := f.synced(edge)
				e.hangUp()
				f.Apply(test.later)
				f, _ = f.saving(history.Save(), test.restarted)
				e.reconnect(f)
				e.settle()
				f.expectState("waiting", "clusters, listeners and routes")
			})
		})
	}
}

func TestOnlyANarrowingEndsTheWaitOfAGatewayWithUnknownVersions(t *testing.T) {
	renamed := docsFor("10.1.0.0/16")
	renamed.Routes[0].Name = "renamed"
	guardedBlog := published("file", "blog", 3)
	guardedBlog.Routes[0].Steps = docsFor("10.1.0.0/16").Routes[0].Steps
	scaledDown := docsFor("10.0.0.0/8")
	scaledDown.Endpoints = nil
	removal := merged.NewChange(merged.Contents{Services: map[catalog.ServiceName]*merged.Service{named("docs"): nil}})
	for name, test := range map[string]struct {
		edits []merged.Change
		state string
	}{
		"narrowed":              {[]merged.Change{changeOf(docsFor("10.1.0.0/16"))}, "synced"},
		"narrowed and renamed":  {[]merged.Change{changeOf(renamed)}, "synced"},
		"removed and put back":  {[]merged.Change{removal, changeOf(docsFor("10.1.0.0/16"))}, "synced"},
		"narrowed, then others": {[]merged.Change{changeOf(docsFor("10.1.0.0/16")), changeOf(guardedBlog)}, "synced"},
		"widened":               {[]merged.Change{changeOf(docsFor("10.0.0.0/7"))}, "waiting"},
		"a new guarded route":   {[]merged.Change{changeOf(guardedBlog)}, "waiting"},
		"scaled down":           {[]merged.Change{changeOf(scaledDown)}, "waiting"},
		"in an earlier outage":  {[]merged.Change{changeOf(docsFor("10.1.0.0/16")), withStale(nil), withStale(consulFailing)}, "waiting"},
	} {
		t.Run(name, func(t *testing.T) {
			inBothVariants(t, func(_ *testing.T, f *fixture) {
				for _, connected := range []bool{true, false} {
					if connected && name == "in an earlier outage" {
						continue
					}
					f.put(published("consul", "api", 1), docsFor("10.0.0.0/8"))
					e, next := f.synced(edge), f.lagging(consulUnread, docsFor("10.0.0.0/8"))
					if connected {
						e.reconnect(next)
						e.settle()
					}
					for _, edit := range test.edits {
						next.Apply(edit)
					}
					if !connected {
						e.reconnect(next)
					}
					e.settle()
					next.expectState(test.state, "")
				}
			})
		})
	}
}

func TestANarrowingInTheConfigurationEndsTheWait(t *testing.T) {
	allowing := func(prefix string, patches ...fleet.Patch) Gateway {
		return configured(t, func(f *fleet.Fleet) {
			f.Routes, f.Patches = docsFor(prefix).Routes, patches
			f.Routes[0].Name, f.Routes[0].To = "docs", []routing.Destination{{Service: named("docs")}}
		})
	}
	patch := func(merge string) fleet.Patch { return fleet.Patch{Kind: fleet.HTTPPatch, Name: "http", Merge: merge} }
	for name, test := range map[string]struct {
		next  Gateway
		state string
	}{
		"a route":          {allowing("10.0.0.0/8"), "synced"},
		"a patch that may": {allowing("", patch(`{"xff_num_trusted_hops": 1}`)), "synced"},
		"another patch":    {allowing("", patch(`{"server_name": "edge"}`)), "waiting"},
	} {
		t.Run(name, func(t *testing.T) {
			inBothVariants(t, func(t *testing.T, f *fixture) {
				f.put(published("consul", "api", 1))
				e, next := f.synced(edge), start(t, f.delta)
				next.setGateways(allowing(""))
				next.setStale(consulUnread, from("file", backend("docs", 2)))
				e.reconnect(next)
				e.settle()
				next.setGateways(test.next)
				e.settle()
				next.expectState(test.state, "")
			})
		})
	}
}

func inBuiltInMesh(change merged.Change, policy mesh.Policy) merged.Change {
	return withMesh(change, mesh.State{Settings: mesh.Settings{Default: policy, BuiltIn: mesh.Trust{Domain: "muster", Roots: "built-in"}}})
}

func TestASidecarsNarrowedAccessRulesDoNotWait(t *testing.T) {
	batch, api := from("file", identified(mesh.BuiltIn, backend("batch"))), from("consul", identified(mesh.BuiltIn, backend("api")))
	byPolicy := webAllowing()
	byPolicy.Sidecars[0].Inbound.Callers = merged.Callers{}
	for name, test := range map[string]struct {
		web  *merged.Service
		edit merged.Change
		sent bool
	}{
		"a caller less":    {webAllowing("api", "batch"), changeOf(webAllowing("api")), true},
		"a caller more":    {webAllowing("api"), changeOf(webAllowing("api", "batch")), false},
		"a first list":     {byPolicy, changeOf(webAllowing("api")), true},
		"the default deny": {byPolicy, inBuiltInMesh(changeOf(), mesh.Deny), true},
	} {
		t.Run(name, func(t *testing.T) {
			inBothVariants(t, func(t *testing.T, f *fixture) {
				c := f.inMesh(nil, "current", webAllowing("api", "batch", "edge"), api, batch).attached(webProxy, nil, []string{"callers:tcp"})
				f, _ = f.saving(merged.SavedHistory{}, inBuiltInMesh(withStale(consulUnread, test.web, batch), mesh.Allow))
				if c.moveTo(f); c.takeAll()["callers:tcp"] {
					t.Fatal("it does not keep its rules")
				}
				f.Apply(test.edit)
				if got := c.takeAll(); got["callers:tcp"] != test.sent {
					t.Fatalf("it is sent %v", got)
				}
			})
		})
	}
}

func TestASidecarWithSavedVersionsFollowsEditsMadeDuringAStop(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		batch := from("file", identified(mesh.BuiltIn, backend("batch")))
		f, history := f.saving(merged.SavedHistory{}, inBuiltInMesh(changeOf(webAllowing("absent", "batch"), batch), ""))
		c := f.attached(webProxy, nil, []string{"callers:tcp"})
		// A shutdown ends the streams before the last save.
		c.hangUp()
		pass(10 * time.Second)
		f, _ = f.saving(history.Save(), inBuiltInMesh(withStale(consulRestored, webAllowing("absent"), batch), ""))
		if c.moveTo(f); !c.takeAll()["callers:tcp"] {
			t.Fatal("it keeps its rules")
		}
	})
}

func TestAGatewayKeepsWhatAnEmptySourceMayHaveLost(t *testing.T) {
	api, shop := published("consul", "api", 1), published("consul", "shop", 4)
	for name, end := range map[string]merged.Change{"none is missing": changeOf(shop), "it is no longer stale": withStale(nil)} {
		t.Run(name, func(t *testing.T) {
			inBothVariants(t, func(_ *testing.T, f *fixture) {
				f.put(api, shop, docsFor(""))
				e := f.synced(edge)
				f = f.lagging(consulEmpty, published("file", "docs", 3))
				e.reconnect(f)
				e.expect("endpoints +docs")
				e.ack(eds)
				f.expectProblems("the first answer from consul was empty")

				f.put(published("consul", "api", 5))
				e.settle()
				e.expectPorts("api", 5)
				// It looks for a better replica, and comes back.
				pass(30 * time.Second)
				e.reconnect(f)
				e.settle()
				e.expectPorts("shop", 4)
				f.expectState("waiting", "services that are not registered")

				f.Apply(end)
				e.settle()
				e.expectRendered(f.Server)
				f.expectProblems()
			})
		})
	}
}

func TestASidecarThatIsRegisteredAgainKeepsItsMissingUpstreams(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		own, api, db := from("consul", web("api", "db")), from("consul", backend("api", 1)), from("consul", speaking("", backend("db", 2)))
		f.put(own, api, db)
		e := f.synced(webProxy)
		f = f.lagging(consulEmpty)
		e.reconnect(f)
		for _, service := range []*merged.Service{own, api, db} {
			f.put(service)
			e.settle()
			e.expectPorts("api", 1)
			e.expectPorts("db", 2)
		}
		f.expectState("synced", "")
	})
}

func TestANewInstallationDoesNotNoticeThatItsSourceWasEmpty(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f, history := f.saving(merged.SavedHistory{}, withStale(consulEmpty))
		e := f.synced(edge)
		f.put(published("consul", "api", 1), published("consul", "shop", 2))
		e.settle()
		pass(10 * time.Minute)
		e.expectOpen()

		e.hangUp()
		f.replace("shop")
		e.reconnect(f)
		e.settle()
		e.expectRendered(f.Server)

		f, _ = f.saving(history.Save(), withStale(consulEmpty, published("consul", "blog", 3)))
		e.reconnect(f)
		e.settle()
		e.expectRendered(f.Server)
		f.expectProblems()
	})
}
