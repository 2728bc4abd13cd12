package watch

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

func named(name string) catalog.ServiceName { return catalog.ParseServiceName(name, "") }

func shop(members ...PoolMember) Pool { return Pool{Service: named("shop"), Members: members} }

func share(source, name string, share uint16) PoolMember {
	return PoolMember{Source: source, Name: name, Share: &share}
}

// registered has an instance named after each IP's last byte.
func registered(name, tags string, lastBytes ...int) catalog.Service {
	service := catalog.Service{Name: named(name), Tags: strings.Fields(tags)}
	for _, b := range lastBytes {
		service.Instances = append(service.Instances, catalog.Instance{ID: fmt.Sprint("i", b), Address: catalog.Address{Host: fmt.Sprint("10.0.0.", b), Port: 80}, Sequence: 7})
	}
	return service
}

func (h *harness) register(source int, services ...catalog.Service) {
	h.sinks[source].Update(catalog.Update{Complete: true, Services: services})
}

func (h *harness) setPools(pools ...Pool) {
	h.t.Helper()
	if err := h.SetRules(Rules{Pools: pools}); err != nil {
		h.t.Fatal(err)
	}
}

// published adds up the changes since the last call.
func (h *harness) published() map[string]*merged.Service {
	h.pass(time.Second)
	all := map[string]*merged.Service{}
	for len(h.changes) > 0 {
		for name, service := range merged.ContentsOf(<-h.changes).Services {
			all[name.String()] = service
		}
	}
	return all
}

func (h *harness) expectEndpoints(service *merged.Service, want ...string) {
	h.t.Helper()
	var got []string
	for _, e := range service.Endpoints {
		got = append(got, fmt.Sprintf("%s/%s weight=%d standby=%t: %s", e.Source, e.ID, e.Weight, e.Standby, e.Reason))
	}
	if !slices.EqualFunc(got, want, func(got, want string) bool {
		start, end, _ := strings.Cut(want, "…")
		return strings.HasPrefix(got, start) && strings.Contains(got, end)
	}) {
		h.t.Errorf("endpoints are %q, want %q", got, want)
	}
}

func TestAServiceMovesBetweenSources(t *testing.T) {
	run(t, 2, func(h *harness) {
		h.register(0, registered("shop", "muster.host=shop.test muster.weight=3", 1, 2), registered("other", "", 9))
		h.register(1, registered("web", "muster.host=shop.test", 2, 3))
		h.published()

		h.setPools(shop(share("s0", "", 90), share("s1", "web", 10)))
		all := h.published()
		split := all["shop"]
		h.expectEndpoints(split, "s0/i1 weight=3 standby=false…s0/shop gets 90%", "s0/i2 weight=3", "s1/i2 weight=0…same address", "s1/i3 weight=1…s1/web gets 10%")
		if alias := all["web"]; len(all) != 2 || !alias.Alias || len(alias.Endpoints) != 4 || len(alias.Routes)+len(alias.Sidecars) > 0 || len(split.Routes) != 1 {
			t.Errorf("published %v with the alias %+v and the routes %v", all, alias, split.Routes)
		}
		if want := []string{"s0", "s1"}; !slices.Equal(split.Sources(), want) || !slices.Equal(all["web"].Sources(), want) {
			t.Errorf("the sources are %q, and the alias's %q, want %q", split.Sources(), all["web"].Sources(), want)
		}
		var whole merged.Catalog
		whole.Apply(merged.NewChange(merged.Contents{Services: map[catalog.ServiceName]*merged.Service{named("shop"): split}}))
		if key, err := whole.FindSidecar(catalog.ProxyIdentity{SidecarFor: "i3"}); err != nil || key.Service != named("web") {
			t.Errorf("the member's sidecar is %v, %v", key, err)
		}

		h.setPools(shop(share("s0", "", 0), share("s1", "web", 100)))
		h.expectEndpoints(h.published()["shop"], "s1/i2 weight=1…gets 100%", "s1/i3", "s0/i1 weight=3 standby=true…share 0", "s0/i2 weight=0…same address")

		h.register(1)
		h.expectEndpoints(h.published()["web"], "s0/i1 weight=3 standby=false…no member with a share serves", "s0/i2 weight=3")
		h.expectProblems("s1 its member web is not registered")

		h.register(1, registered("web", "muster.host=shop.test", 3))
		h.register(0)
		moved := h.published()["shop"]
		if diff := cmp.Diff(split.Routes, moved.Routes, cmpopts.EquateComparable(netip.Addr{})); diff != "" || moved.Seniority != split.Seniority {
			t.Errorf("seniority went from %v to %v, and the routes: %s", split.Seniority, moved.Seniority, diff)
		}
		h.expectProblems()

		h.setPools()
		if all = h.published(); all["shop"] != nil || all["web"].Alias || len(all["web"].Routes) != 1 {
			t.Errorf("without the pool there are %+v and %+v", all["shop"], all["web"])
		}
	})
}

func TestMembersKeepTheirOwnRoutesAndProblems(t *testing.T) {
	run(t, 3, func(h *harness) {
		h.setPools(shop(PoolMember{Source: "s1", Priority: 1}, PoolMember{Source: "s2"}))
		h.register(0, registered("shop", "", 9))
		h.register(1, registered("shop", "muster.host=old.test muster.wieght=1", 1, 2))
		h.register(2, registered("shop", "muster.host=new.test muster.upstream.db=5432", 2))
		pool := h.published()["shop"]
		h.expectEndpoints(pool, "s2/i2 weight=1 standby=false", "s1/i1 weight=1 standby=true…priority 1", "s1/i2 weight=0")
		h.expectProblems("s0 a pool has this name", `s1 `)
		if len(pool.Routes) != 2 || len(pool.Sidecars) != 2 || pool.Sidecars[1].Source != "s2" {
			t.Errorf("routes are %v and sidecars %+v", pool.Routes, pool.Sidecars)
		}
		h.setPools()
		h.expectEndpoints(h.published()["shop"], "s0/i9")
		h.expectProblems("s1 source s0 has", "s2 source s0 has")
	})
}

func TestAMemberOnStandbyDoesNotOutvoteTheOneThatServes(t *testing.T) {
	run(t, 2, func(h *harness) {
		expect := func(protocol catalog.Protocol, path string) {
			h.t.Helper()
			if pool := h.published()["shop"]; pool == nil || pool.Protocol != protocol || pool.Check.Path != path {
				h.t.Errorf("the pool is %+v, want %s and %s", pool, protocol, path)
			}
			h.expectProblems("s0+s1 its instances disagree on the check", "s0+s1 its instances disagree on the protocol")
		}
		h.register(0, registered("shop", "muster.protocol=http muster.check.path=/old", 1))
		h.register(1, registered("shop", "muster.protocol=http2 muster.check.path=/new", 2, 3))
		h.setPools(shop(share("s0", "", 100), share("s1", "", 0)))
		expect("http", "/old")
		h.setPools(shop(share("s0", "", 0), share("s1", "", 100)))
		expect("http2", "/new")
		h.setPools(shop(PoolMember{Source: "s0"}, PoolMember{Source: "s1", Priority: 1}))
		expect("http", "/old")

		failing := registered("shop", "muster.protocol=http muster.check.path=/old", 1)
		failing.Instances[0].Conditions = []catalog.Condition{{Health: catalog.Critical}}
		h.register(0, failing)
		if pool := h.published()["shop"]; pool.Protocol != "http2" || pool.Check.Path != "/new" {
			t.Errorf("after a failover, the pool is %+v", pool)
		}
	})
}

func TestARegisteredServiceKeepsItsNameFromAnAlias(t *testing.T) {
	run(t, 2, func(h *harness) {
		h.setPools(shop(PoolMember{Source: "s0", Name: "web"}))
		h.register(0, registered("web", "", 1))
		h.register(1, registered("web", "", 2))
		all := h.published()
		h.expectEndpoints(all["shop"], "s0/i1")
		h.expectEndpoints(all["web"], "s1/i2")
		h.expectProblems()
	})
}

func TestAnyHistoryOfPoolsEndsAsAFreshStart(t *testing.T) {
	random, names := rand.New(rand.NewPCG(1, 2)), []string{"a", "b", "c"}
	var pools []Pool
	var services [2][]catalog.Service
	run(t, 2, func(h *harness) {
		whole := map[string]*merged.Service{}
		h.register(0)
		h.register(1)
		for step := range 500 {
			if source := random.IntN(3); source < 2 {
				services[source] = nil
				for _, i := range random.Perm(3)[:random.IntN(4)] {
					service := registered(names[i], "muster.host=a.test", 1+random.IntN(3))
					service.Instances[0].Sequence = 0
					services[source] = append(services[source], service)
				}
				h.register(source, services[source]...)
			} else {
				pools = nil
				members := random.Perm(6)
				for n, i := range random.Perm(3)[:random.IntN(3)] {
					pool := Pool{Service: named(names[i])}
					for k, m := range members[2*n : 2*n+2] {
						pool.Members = append(pool.Members, share(fmt.Sprint("s", m%2), names[m/2], uint16(k+random.IntN(2))))
					}
					pools = append(pools, pool)
				}
				h.setPools(pools...)
			}
			maps.Copy(whole, h.published())
			maps.DeleteFunc(whole, func(_ string, service *merged.Service) bool { return service == nil })

			source := func(i int) catalog.Source {
				return fakeSource{fmt.Sprint("s", i), func(sink catalog.Sink) { sink.Update(catalog.Update{Complete: true, Services: services[i]}) }}
			}
			fresh := &harness{Watcher: newWatcher(t, source(0), source(1)), t: h.t, changes: make(chan Change, 1)}
			fresh.setPools(pools...)
			change, err := fresh.Read(h.t.Context())
			fresh.changes <- change
			if err != nil || !reflect.DeepEqual(whole, fresh.published()) || !slices.Equal(h.Problems(), fresh.Problems()) {
				h.t.Fatalf("step %d differs from a fresh start (%v), with the pools %+v of %+v", step, err, pools, services)
			}
		}
	})
}

func TestBadPoolsAreRefused(t *testing.T) {
	plain := PoolMember{Source: "nomad"}
	for want, pools := range map[string][]Pool{
		`0 0 pool "shop": there is no source "nomda": did you mean "nomad"?`: {shop(PoolMember{Source: "nomda"})},
		`0 0 pool "shop": the member names no source`:                        {shop(PoolMember{})},
		`0 -1 pool "shop": it has 0 members`:                                 {shop()},
		`0 -1 pool "": it names no service`:                                  {{}},
		`1 -1 pool "shop": it is defined twice`:                              {shop(plain), shop(plain)},
		`0 1 pool "shop": the member has no share`:                           {shop(share("file", "", 1), plain)},
		`0 -1 pool "shop": every share is 0`:                                 {shop(share("file", "", 0), share("nomad", "", 0))},
		`0 0 pool "shop": "team/web" is not a service in namespace default`:  {shop(share("file", "team/web", 1))},
		`1 0 pool "b": service shop of source nomad is a member of pool "shop"`: {
			shop(plain), {Service: named("b"), Members: []PoolMember{{Source: "nomad", Name: "shop"}}},
		},
	} {
		_, err := Rules{Pools: pools}.compile([]string{"file", "nomad"}, nil)
		if e, ok := errors.AsType[*PoolError](err); !ok || !strings.HasPrefix(fmt.Sprint(e.Pool, e.Member, " ", e.Error()), want) {
			t.Errorf("got %#v, want %s", err, want)
		}
	}
}
