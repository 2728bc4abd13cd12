package xds

import (
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/resource"
)

var (
	consulUnread   = merged.StaleSources{"consul": merged.Unread}
	consulRestored = merged.StaleSources{"consul": merged.Restored}
	consulFailing  = merged.StaleSources{"consul": merged.Failing}
)

func from(source string, s *merged.Service) *merged.Service {
	s.Source = source
	for i := range s.Sidecars {
		s.Sidecars[i].Source = source
	}
	return s
}

// published is a service with a route of its own name.
func published(source, name string, ports ...uint16) *merged.Service {
	return from(source, routed(name+".test", backend(name, ports...)))
}

func changeOf(services ...*merged.Service) merged.Change {
	changed := map[catalog.ServiceName]*merged.Service{}
	for _, s := range services {
		changed[s.Name] = s
	}
	return merged.NewChange(merged.Contents{Services: changed})
}

// setStale replaces the stale sources, and puts the services in the same change.
func (f *fixture) setStale(stale merged.StaleSources, services ...*merged.Service) {
	synctest.Wait()
	f.Apply(withStaleSources(changeOf(services...), stale))
	synctest.Wait()
}

// lagging starts another server, which has stale sources.
func (f *fixture) lagging(stale merged.StaleSources, services ...*merged.Service) *fixture {
	next := start(f.t, f.delta)
	next.setStale(stale, services...)
	return next
}

func TestAGatewayKeepsWhatItHasFromAStaleSource(t *testing.T) {
	for name, test := range map[string]struct {
		stale    merged.StaleSources
		services []*merged.Service
		wayOut   string
	}{
		"unread":   {consulUnread, nil, "an answer from consul, or muster release"},
		"restored": {consulRestored, []*merged.Service{published("consul", "api", 9), published("consul", "old", 8)}, "muster release"},
		"failing":  {consulFailing, []*merged.Service{published("consul", "api", 9), published("consul", "old", 8)}, "muster release"},
	} {
		t.Run(name, func(t *testing.T) {
			inBothVariants(t, func(_ *testing.T, f *fixture) {
				f.put(published("consul", "api", 1), published("file", "docs", 2))
				e := f.synced(edge)
				f = f.lagging(test.stale, append(test.services, published("file", "docs", 3))...)
				e.reconnect(f)
				e.expect("endpoints +docs")
				e.expectPorts("docs", 3)
				f.put(published("file", "docs", 4))
				e.expect("endpoints +docs")
				e.ack(eds)
				pass(stepTimeout)
				e.expect()
				f.expectState("waiting", test.wayOut)

				// It is sent away, and finds no better replica.
				e.reconnect(f)
				e.settle()
				e.expectPorts("api", 1)

				// A proxy that has nothing is better off with anything.
				f.synced(edge).hangUp()

				f.setStale(nil, published("consul", "api", 5), published("consul", "new", 6))
				e.settle()
				e.expectRendered(f.Server)
				f.expectState("synced", "")
			})
		})
	}
}

func TestAReleaseEndsTheKeeping(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(published("consul", "api", 1))
		e := f.synced(edge)
		held := f.Proxies()[0].Versions.Routes
		f = f.lagging(consulUnread)
		e.reconnect(f)
		e.expect()
		if shown := f.Proxies()[0].Versions.Routes; shown != held {
			f.t.Fatalf("its routes are shown as %s, and are %s", shown, held)
		}
		f.setStale(nil)
		e.settle()
		e.expectRendered(f.Server)
	})
}

func TestAProxyThatIsInSyncFollowsThroughAnOutage(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(published("consul+file", "api", 1))
		e := f.synced(edge)
		f = f.lagging(consulRestored, published("consul+file", "api", 1))
		e.reconnect(f)
		e.settle()
		f.expectState("synced", "")
		f.put(published("consul+file", "api", 1, 2), published("file", "docs", 3))
		e.settle()
		e.expectRendered(f.Server)

		// What changes while it is away can only be from a sound source.
		for port := range uint16(2) {
			e.hangUp()
			f.put(published("consul+file", "api", 4+port), routed("more.test", published("file", "docs", 3)))
			e.reconnect(f)
			e.settle()
			e.expectRendered(f.Server)
			f.expectState("synced", "")
		}
	})
}

func TestWhatWasOursInOneOutageMayBeNewerInTheNext(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.setStale(consulFailing, published("consul", "api", 1))
		e := f.synced(edge)
		e.hangUp()
		f.setStale(nil, published("consul", "api", 2))
		f.setStale(consulFailing)
		e.reconnect(f)
		e.settle()
		e.expectPorts("api", 1)
	})
}

func TestRoutesFlowWhileNewerEndpointsAreKept(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(published("consul", "api", 1))
		e := f.synced(edge)
		f = f.lagging(consulRestored, published("consul", "api", 9))
		e.reconnect(f)
		e.settle()
		f.put(published("file", "docs", 2))
		e.settle()
		e.expectPorts("api", 1)
		e.expectPorts("docs", 2)
		f.expectState("waiting", "some endpoints")

		f.setStale(nil)
		e.settle()
		e.expectRendered(f.Server)
	})
}

func TestASidecarKeepsOnlyWhatIsFromItsOwnStaleSources(t *testing.T) {
	for name, test := range map[string]struct {
		own, upstream string
		pooledFrom    []string
		state         string
	}{
		"neither":              {"file", "file", nil, "synced"},
		"own":                  {"consul", "file", nil, "waiting"},
		"upstream":             {"file", "file+consul", []string{"file", "consul"}, "waiting"},
		"a name like a pool's": {"file", "file:a+consul", nil, "synced"},
	} {
		t.Run(name, func(t *testing.T) {
			inBothVariants(t, func(_ *testing.T, f *fixture) {
				f.put(from(test.own, web("db")), backend("db", 1))
				e := f.synced(webProxy)
				api := from(test.upstream, backend("api", 2))
				api.PooledFrom = test.pooledFrom
				f = f.lagging(consulFailing, from(test.own, web("api")), api)
				e.reconnect(f)
				e.settle()
				f.expectState(test.state, "")
			})
		})
	}
}

func TestAnUpstreamOfAnUnreadSourceIsNotEmptied(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(from("file", web("db")), from("consul", speaking("", backend("db", 1))))
		e := f.synced(webProxy)
		f = f.lagging(consulUnread, from("file", web("db")))
		e.reconnect(f)
		e.settle()
		e.expectPorts("db", 1)
		f.expectState("waiting", "some endpoints")
	})
}

func TestASidecarOfAnUnreadSourceIsLeftAlone(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(from("consul", web("api")), backend("api", 1))
		e := f.synced(webProxy)
		f = f.lagging(consulUnread)
		e.reconnect(f)
		e.expect()
		f.expectState("waiting", "without an answer from consul")
	})
}

func TestAProxyThatWasStartingGetsWhatThereIs(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(published("consul", "api", 1))
		e := f.startEnvoy(edge)
		for !e.initialized {
			if !e.step() {
				f.t.Fatalf("its clusters never came")
			}
		}
		f = f.lagging(consulRestored, published("consul", "api", 9), published("consul", "old", 8))
		e.reconnect(f)
		e.settle()
		e.expectRendered(f.Server)
	})
}

func TestAGRPCClientKeepsAServiceOfAnUnreadSource(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(from("consul", backend("api", 1)))
		c := dialAPI(f)
		f = f.lagging(consulUnread)
		c.hangUp()
		c.open(f)
		for _, kind := range []resource.Type{cds, lds, eds, rds} {
			c.subscribe(kind, c.types[kind].names...)
		}
		c.expect()
		f.setStale(nil, from("consul", backend("api", 2)))
		for _, more := c.next(); more; _, more = c.next() {
			c.ack(eds)
		}
		c.expectPorts("api", 2)
	})
}

func TestALaggingServerSendsItsProxiesAway(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(published("consul", "api", 1))
		ahead := f.synced(edge)
		f = f.lagging(consulFailing, published("consul", "old", 8), from("file", web("docs")), from("file", backend("docs", 2)))
		ahead.reconnect(f)
		unknown, following, unaffected := f.startEnvoy(catalog.ProxyIdentity{ID: "new-1"}), f.synced(edge), f.synced(webProxy)

		pass(15*time.Second - time.Nanosecond)
		ahead.expectOpen()
		unknown.expectOpen()
		pass(15*time.Second + time.Nanosecond)
		ahead.expectEnd(codes.Unavailable)
		unknown.expectEnd(codes.Unavailable)
		following.expectOpen()
		pass(90 * time.Second)
		following.expectEnd(codes.Unavailable)
		unaffected.expectOpen()

		following.reconnect(f)
		following.settle()
		pass(59 * time.Second)
		f.setStale(nil)
		pass(2 * time.Minute)
		following.expectOpen()
	})
}

func TestADeregisteredSidecarIsNotSentAway(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.setStale(consulFailing, from("file", web("api")), from("consul", backend("api", 1)))
		e := f.synced(webProxy)
		f.replace("web")
		pass(2 * time.Minute)
		e.expectOpen()
	})
}

func TestASidecarThatWasTakenForAStaleInstanceFindsItsOwn(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		successor := from("consul", web("api"))
		successor.Sidecars[0].ProxyID, successor.Sidecars[0].InstanceID = "web-2", "web-2"
		f.put(successor, backend("api", 1))
		e := f.synced(catalog.ProxyIdentity{SidecarFor: "web"})
		f = f.lagging(consulRestored, from("consul", web("db")))
		e.reconnect(f)
		f.setStale(nil, successor, backend("api", 2))
		pass(30 * time.Second)
		e.expectEnd(codes.Unavailable)
		e.reconnect(f)
		e.settle()
		e.expectRendered(f.Server)
	})
}

func (c *client) expectOpen() {
	c.t.Helper()
	if c.expect(); len(c.ended) > 0 {
		c.t.Fatalf("the stream ended with %v", <-c.ended)
	}
}
