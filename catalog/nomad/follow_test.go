package nomad

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// recoverWithin outlasts two back-offs at their longest jitter: the probe's, and then the reader's.
const recoverWithin = 20 * time.Second

func TestEventsAreFollowedThoughTheyComeBeforeTheirChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad, a := newFake(), running("a", "web")
		nomad.commitDelay = 20 * latency
		o := follow(t, nomad, Options{})
		nomad.putAllocation(a)
		o.expect("web:a (unregistered)")
		nomad.register(registrationOf(a))
		o.expect("web:a")
		nomad.putNode(wireNode{ID: "n1", Name: "node1", Status: "down"})
		o.expect("web:a (its node is down)")
		if len(o.nodes) != 0 {
			t.Errorf("a node that is down is listed: %v", o.nodes)
		}
		a.ClientStatus = "failed"
		nomad.putAllocation(a)
		o.expect("web:a (the registration is left over: its allocation is failed)")
		nomad.deregister(registrationOf(a))
		o.expect("")

		// An event that does not move its node's index holds nothing up.
		nomad.commit("Node", nomad.nodes["n1"], func(uint64) {})
		nomad.run(running("b", "db"))
		o.expect("db:b (its node is down)")
	})
}

func TestAnEventThatLeavesANodeAsItWasReportsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := newFake()
		nomad.run(running("a", "web"))
		o := follow(t, nomad, Options{})
		before := o.updates
		nomad.takeRequests("")
		nomad.commit("Node", nomad.nodes["n1"], func(uint64) {})
		pass(time.Second)
		if reads := nomad.takeRequests(""); len(reads) == 0 || o.updates != before {
			t.Errorf("reading %v gave %d updates, want a read and none", reads, o.updates-before)
		}
	})
}

func TestNamespacesAreKeptApartAndCanBeChosen(t *testing.T) {
	for namespaces, want := range map[string]string{"": "shop/web:b test/web:c web:a", "*": "shop/web:b test/web:c web:a", "shop default": "shop/web:b web:a", "1 2 3 4 5 6 7 8 shop": "shop/web:b"} {
		inBubble(t, namespaces, func(t *testing.T) {
			nomad, options := newFake(), Options{Namespaces: strings.Fields(namespaces)}
			early := follow(t, nomad, options)
			nomad.run(running("a", "web"), running("b", "shop/web"), running("c", "test/web"))
			early.expect(want)
			follow(t, nomad, options).expect(want)
		})
	}
}

func TestAFullReadFindsWhatEventsSkipped(t *testing.T) {
	for name, test := range map[string]struct {
		prompt func(*fakeNomad)
		within time.Duration
	}{
		"after a reconnect":           {(*fakeNomad).closeStreams, time.Second},
		"when the stream goes silent": {func(n *fakeNomad) { n.skipHeartbeats = true }, streamSilence},
		"on the timer":                {func(*fakeNomad) {}, fullReadInterval},
	} {
		inBubble(t, name, func(t *testing.T) {
			nomad, gone, stopping := newFake(), running("a", "gone"), running("b", "web")
			nomad.run(gone, stopping)
			o := follow(t, nomad, Options{})
			nomad.edit(func() {
				nomad.skipEvents = true
				delete(nomad.allocations, "a")
			})
			nomad.deregister(registrationOf(gone))
			stopping.DesiredStatus = "stop"
			nomad.run(stopping, running("c", "web"))
			o.expect("gone:a web:b")
			nomad.edit(func() { test.prompt(nomad) })
			o.expectAfter(test.within, "web:b (its allocation is stopping) web:c")
		})
	}
}

func TestANewNamespaceHasTheStreamOpenedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := newFake()
		nomad.run(running("a", "web"))
		o := follow(t, nomad, Options{})
		o.expectAfter(time.Minute, "web:a")
		nomad.takeRequests("")
		nomad.edit(func() { nomad.namespaces, nomad.skipEvents = []wireNamespace{{"shop"}}, true })
		nomad.run(running("b", "shop/cart"))
		o.expectAfter(time.Minute, "shop/cart:b web:a")
		if streams := nomad.takeRequests("event/"); len(streams) != 1 {
			t.Errorf("it opened %d streams", len(streams))
		}
	})
}

func TestChangesFlowWithNoStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := newFake()
		nomad.failing["event/"] = http.StatusInternalServerError
		o := follow(t, nomad, Options{})
		nomad.run(running("a", "web"))
		o.expectAfter(10*time.Second, "web:a [failing]")
		nomad.edit(func() { clear(nomad.failing) })
		o.expectAfter(recoverWithin, "web:a")
	})
}

func TestAnOutageKeepsTheLastState(t *testing.T) {
	for name, failing := range map[string]map[string]int{
		"no leader":            {"": http.StatusInternalServerError},
		"a revoked token":      {"": http.StatusForbidden},
		"a proxy's 404":        {"": http.StatusNotFound},
		"too many connections": {"service/": http.StatusTooManyRequests},
	} {
		inBubble(t, name, func(t *testing.T) {
			nomad, b := newFake(), running("b", "web")
			nomad.run(running("a", "web"))
			nomad.putAllocation(b)
			o := follow(t, nomad, Options{})
			nomad.edit(func() { nomad.failing = failing })
			nomad.register(registrationOf(b))
			o.expectAfter(time.Minute, "web:a web:b (unregistered) [failing]")
			late := follow(t, nomad, Options{})
			late.expect("[failing]")
			nomad.edit(func() { nomad.failing = nil })
			o.expectAfter(recoverWithin, "web:a web:b")
			late.expect("web:a web:b")
		})
	}
}

func TestOneRefusalHarmsOnlyItsSubject(t *testing.T) {
	for path, want := range map[string]string{
		"service/web":  "db:c web:a (its allocation is stopping) web:b (unregistered) [problem: service web]",
		"allocation/a": "db:c web:a web:b [problem: allocation a]",
		"allocation/b": "db:c web:a (its allocation is stopping) web:b (its allocation cannot be read) [problem: allocation b]",
		"node/n1":      "db:c web:a (its allocation is stopping) web:b [problem: node n1]",
	} {
		for _, status := range []int{http.StatusForbidden, http.StatusInternalServerError} {
			inBubble(t, fmt.Sprint(path, " ", status), func(t *testing.T) {
				nomad, a := newFake(), running("a", "web")
				nomad.run(a)
				o := follow(t, nomad, Options{})
				nomad.edit(func() { nomad.failing[path] = status })
				a.DesiredStatus = "stop"
				nomad.putNode(nomad.nodes["n1"])
				nomad.run(a, running("b", "web"), running("c", "db"))
				o.expect(want)
				nomad.takeRequests("")
				o.expectAfter(time.Minute, want)
				if asked := len(nomad.takeRequests(path)); asked > 2*int(time.Minute/retryInterval) {
					t.Errorf("it was asked for %d times in a minute", asked)
				}
				nomad.edit(func() { clear(nomad.failing) })
				o.expectAfter(retryInterval, "db:c web:a (its allocation is stopping) web:b")
			})
		}
	}
}

func TestTheFirstReadWaitsOnlyBrieflyForWhatIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := newFake()
		nomad.run(running("a", "web"), running("b", "db"), running("c", "cache"))
		nomad.failing = map[string]int{"service/web": http.StatusInternalServerError, "service/db": http.StatusInternalServerError}
		time.AfterFunc(40*latency, func() { nomad.edit(func() { delete(nomad.failing, "service/db") }) })
		if got, want := follow(t, nomad, Options{}).first, "cache:c db:b web:a (unregistered) [problem: service web]"; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})
}

func TestANamespaceThatGoesOutOfSightKeepsItsState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := newFake()
		nomad.run(running("a", "shop/web"))
		o := follow(t, nomad, Options{})
		nomad.edit(func() { nomad.hidden = "shop" })
		nomad.run(running("b", "db"))
		o.expectAfter(fullReadInterval, "db:b shop/web:a [problem: allocation a] [problem: service shop/web]")
	})
}

func TestANewTokenIsUsedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad, path := newFake(), filepath.Join(t.TempDir(), "token")
		write := func(token string) {
			if err := os.WriteFile(path, []byte(token), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		nomad.hidden = "shop"
		nomad.run(running("a", "shop/web"))
		write("first")
		o := follow(t, nomad, Options{TokenFile: path})
		o.expect("")
		nomad.edit(func() { nomad.hidden = "" })
		write("second")
		if o.expectAfter(2*time.Second, "shop/web:a"); nomad.lastToken != "second" {
			t.Errorf("the token is %q", nomad.lastToken)
		}
	})
}

func TestFiveThousandServicesFitTheConnectionBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 5000
		nomad := newFake()
		for i := range count {
			a := running(fmt.Sprint("a", i), fmt.Sprint("s", i))
			if i%5 == 0 {
				checked(&a)
			}
			nomad.run(a)
		}
		o := follow(t, nomad, Options{})
		pass(5 * time.Second)
		if all := o.describe(); len(strings.Fields(all)) != count {
			t.Fatalf("got %.200s", all)
		}
		if reads := len(nomad.takeRequests("service/")); reads != count {
			t.Errorf("the first read asked for a service %d times", reads)
		}

		nomad.run(running("new", "s7", checked))
		pass(time.Second)
		reads := slices.DeleteFunc(nomad.takeRequests(""), func(path string) bool { return strings.HasPrefix(path, "client/") })
		if slices.Sort(reads); len(reads) > 3 || !slices.Equal(slices.Compact(reads), []string{"allocation/new", "service/s7"}) {
			t.Errorf("one new instance cost %q", reads)
		}
		if got := o.instances("s7"); len(got) != 2 || got[1].Conditions != nil {
			t.Errorf("a second after it was placed, s7 has %+v", got)
		}
		nomad.edit(func() {
			if o.mostConnections > 9 {
				t.Errorf("%d connections were open at once", o.mostConnections)
			}
		})
	})
}

func TestListsArePagedAndAJobIsReadOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := newFake()
		for i := range pageSize + 1 {
			nomad.run(running(fmt.Sprint("a", i), "web"))
		}
		if all := follow(t, nomad, Options{}).describe(); len(strings.Fields(all)) != pageSize+1 {
			t.Errorf("got %d words: %.200s", len(strings.Fields(all)), all)
		}
		if reads := nomad.takeRequests("allocation/"); len(reads) != 1 {
			t.Errorf("%d allocations were read by themselves", len(reads))
		}
	})
}

func TestUnixSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", path)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: newFake()}
	go func() { _ = server.Serve(listener) }()
	defer func() { _ = server.Close() }()
	c, err := newClient(Options{Address: "unix://" + path})
	if err != nil {
		t.Fatal(err)
	}
	defer c.servers.CloseIdleConnections()
	if nodes, err := list[wireNode](t.Context(), c, request{path: "/v1/nodes"}); len(nodes.items) != 1 {
		t.Errorf("got %v and %v", nodes, err)
	}
}

func TestNewRefusesBadOptions(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	for want, options := range map[string]Options{
		"not host:port":                   {Address: "ftp://nomad.test"},
		"token file":                      {Address: "nomad.test:1", TokenFile: missing},
		"CA":                              {Address: "nomad.test:1", CAFile: missing},
		"needs both its file and its key": {Address: "nomad.test:1", CertFile: missing},
	} {
		if _, err := New(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
