package xds

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/resource"
)

const (
	sds          = resource.Secret
	ecds         = resource.Extension
	leafLifetime = 20 * time.Second
)

type freshLeaves struct{}

func (freshLeaves) Issue(context.Context, mesh.Identity, string) (mesh.Leaf, error) {
	now := time.Now()
	return mesh.Leaf{Chain: fmt.Sprint("leaf of ", now), Key: "key", NotBefore: now, NotAfter: now.Add(leafLifetime)}, nil
}

// inMesh starts a server with the built-in authority. Consul's roots are empty if it is unread.
func (f *fixture) inMesh(stale merged.StaleSources, consulRoots string, services ...*merged.Service) *fixture {
	next := start(f.t, f.delta)
	next.leaves.SetIssuers(mesh.Issuers{mesh.BuiltIn: freshLeaves{}})
	state := mesh.State{Settings: mesh.Settings{BuiltIn: mesh.Trust{Domain: "muster", Roots: "built-in"}}}
	if consulRoots != "" {
		state.Source, state.Access = "consul", &mesh.Access{Known: true, Trust: mesh.Trust{Domain: "consul", Roots: consulRoots}}
	}
	next.Apply(withMesh(withStaleSources(changeOf(services...), stale), state))
	return next
}

func identified(authority mesh.Authority, s *merged.Service) *merged.Service {
	s.Meshed, s.Identities = true, []mesh.Identity{{Authority: authority, Service: s.Name}}
	for i := range s.Sidecars {
		s.Sidecars[i].Identity = s.Identities[0]
	}
	return s
}

func webAllowing(callers ...string) *merged.Service {
	s := from("file", identified(mesh.BuiltIn, withInbound(web())))
	s.Sidecars[0].Inbound.Callers.Listed = true
	for _, caller := range callers {
		s.Sidecars[0].Inbound.Callers.List = append(s.Sidecars[0].Inbound.Callers.List, named(caller))
	}
	return s
}

// attached is a client that has taken in its listeners, secrets and access rules.
func (f *fixture) attached(identity catalog.ProxyIdentity, secrets, rules []string) *client {
	c := f.connect(identity)
	// With listeners first, they do not wait for the clusters' endpoints.
	c.subscribe(lds)
	c.subscribe(cds)
	c.subscribe(sds, secrets...)
	c.subscribe(ecds, rules...)
	c.takeAll()
	return c
}

// moveTo reconnects a second later, so that any leaf is a new one.
func (c *client) moveTo(f *fixture) {
	c.hangUp()
	pass(time.Second)
	c.open(f)
	for _, kind := range []resource.Type{cds, lds, sds, ecds} {
		c.subscribe(kind, c.types[kind].names...)
	}
}

// takeAll acknowledges what has been sent, and returns the names of the resources in it.
func (c *client) takeAll() map[string]bool {
	names := map[string]bool{}
	for u, ok := c.next(); ok; u, ok = c.next() {
		for _, name := range u.changed {
			names[name] = true
		}
		c.ack(u.kind)
	}
	return names
}

func TestOnlyCurrentSecretsAndRulesReplaceThoseOfAProxy(t *testing.T) {
	batch, api := from("file", identified(mesh.BuiltIn, backend("batch"))), from("consul", identified(mesh.Consul, backend("api")))
	byIntentions := webAllowing()
	byIntentions.Sidecars[0].Inbound.Callers = merged.Callers{ByIntentions: true}
	for name, test := range map[string]struct {
		stale        merged.StaleSources
		consulRoots  string
		services     []*merged.Service
		roots, rules bool
	}{
		"a deny among known callers":     {consulUnread, "", []*merged.Service{webAllowing("batch", "edge"), batch}, false, true},
		"a caller of an unread source":   {consulUnread, "", []*merged.Service{webAllowing("api")}, false, false},
		"a caller of a failing source":   {consulFailing, "older", []*merged.Service{webAllowing("api"), api}, false, true},
		"a caller that may be newer":     {consulFailing, "older", []*merged.Service{webAllowing("api")}, false, false},
		"anyone, with Consul's domain":   {consulFailing, "older", []*merged.Service{webAllowing("*")}, false, true},
		"anyone, without it":             {consulUnread, "", []*merged.Service{webAllowing("*")}, false, false},
		"intentions that may be stale":   {consulRestored, "older", []*merged.Service{byIntentions}, false, false},
		"intentions of a current Consul": {merged.StaleSources{"nomad": merged.Unread}, "newer", []*merged.Service{byIntentions}, true, true},
		"a list of a source that fails":  {merged.StaleSources{"file": merged.Failing}, "newer", []*merged.Service{webAllowing()}, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			inBothVariants(t, func(t *testing.T, f *fixture) {
				f = f.inMesh(nil, "current", webAllowing("api", "batch"), api, batch)
				c := f.attached(webProxy, []string{"leaf:inbound", "roots:inbound"}, []string{"callers:tcp"})
				f = f.inMesh(test.stale, test.consulRoots, test.services...)
				c.moveTo(f)
				if got := c.takeAll(); !got["leaf:inbound"] || got["roots:inbound"] != test.roots || got["callers:tcp"] != test.rules {
					t.Fatalf("it is sent %v", got)
				}
				f.setStale(nil)
				if got := c.takeAll(); got["roots:inbound"] == test.roots || got["callers:tcp"] == test.rules {
					t.Fatalf("when no source is stale, it is sent %v", got)
				}
			})
		})
	}
}

func TestALeafIsRenewedForPeersInAnUnreadSource(t *testing.T) {
	caller := from("file", web("api"))
	caller.Sidecars[0].Identity = mesh.Identity{Authority: mesh.BuiltIn, Service: caller.Name}
	for leaf, identity := range map[string]catalog.ProxyIdentity{"leaf": webProxy, "leaf:" + string(mesh.BuiltIn): edge} {
		synctest.Test(t, func(t *testing.T) {
			f := start(t, true).inMesh(nil, "", caller, identified(mesh.BuiltIn, published("nomad", "api", 1)))
			c := f.attached(identity, []string{leaf}, nil)
			c.moveTo(f.inMesh(merged.StaleSources{"nomad": merged.Unread}, "", caller))
			c.expect("secrets +" + leaf)
			pass(leafLifetime / 2)
			c.expect("secrets +" + leaf)
		})
	}
}

func TestADenyOutlastsTheRegistrationOfASidecarThatIsBetweenViews(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		calling := func(s *merged.Service) *merged.Service {
			s.Sidecars[0].Upstreams = web("db").Sidecars[0].Upstreams
			return s
		}
		f = f.inMesh(nil, "", webAllowing("api"), identified(mesh.BuiltIn, backend("api")), backend("db", 1))
		c := f.attached(webProxy, []string{"leaf:inbound", "roots:inbound"}, []string{"callers:tcp"})
		// The new cluster gets no endpoints, so its listener waits.
		f.put(calling(webAllowing("api")))
		c.takeAll()
		f.put(calling(webAllowing()))
		if got := c.takeAll(); !got["callers:tcp"] {
			t.Fatalf("for the deny it is sent %v", got)
		}
		f.replace("web")
		if got := c.takeAll(); got["callers:tcp"] {
			t.Errorf("it is sent its earlier rules again, among %v", got)
		}
	})
}
