package consul

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/catalog/internal/remote/remotetest"
	"github.com/muster/muster/internal/model/mesh"
)

// noticeWithin is the longest that a silent agent may go unnoticed.
const noticeWithin = remote.ConfirmInterval + remote.ProbeTimeout

// agents are two in front of one fake, in a synctest bubble.
type agents struct {
	*observer
	network remotetest.Network
	a, b    *remotetest.Server
	source  source
}

func newAgents(t *testing.T) *agents {
	t.Helper()
	g := &agents{observer: &observer{t: t, consul: newUnstartedFake(t), services: map[string]catalog.Service{}}, network: remotetest.Network{}}
	g.consul.register("db", "n1", 1, "")
	g.consul.register("x//y", "n1", 1, "")
	g.a, g.b = g.network.Serve(t, "a:1", g.consul), g.network.Serve(t, "b:1", g.consul)
	return g
}

func (g *agents) connect(clients ...*client) {
	for _, c := range clients {
		c.http.Transport.(leaderReads).Base.DialContext = g.network.Dial
	}
}

func (g *agents) run(watch func()) {
	var running sync.WaitGroup
	running.Go(watch)
	g.t.Cleanup(running.Wait)
	remotetest.Pass(time.Second)
}

func (g *agents) follow(addresses string) {
	g.t.Helper()
	opened, err := New(Options{Address: addresses})
	if err != nil {
		g.t.Fatal(err)
	}
	s := opened.(source)
	g.source = s
	g.connect(s.client, s.accessClient, s.trafficClient, s.leafIssuer.client, s.tokenChecker.client, s.client.prober.client)
	g.run(func() { s.Watch(g.t.Context(), g.observer) })
}

// expectAfter returns the number of updates meanwhile.
func (g *agents) expectAfter(duration time.Duration, content, failure string) (updates int) {
	g.t.Helper()
	g.consul.edit(func() { g.updates = 0 })
	remotetest.Pass(duration)
	g.consul.mu.Lock()
	defer g.consul.mu.Unlock()
	if g.describe() != content || (g.failure == nil) != (failure == "") || g.failure != nil && !strings.Contains(g.failure.Error(), failure) {
		g.t.Fatalf("got %q and %v, want %q and %q", g.describe(), g.failure, content, failure)
	}
	return g.updates
}

var silences = map[string]struct {
	fault http.HandlerFunc
	cause string
}{
	"a hang":    {remotetest.Hang, "cannot read a:1: no answer in 8s"},
	"no leader": {remotetest.Refuse(http.StatusInternalServerError, ""), "a:1 answered 500"},
	"a 429":     {remotetest.Refuse(http.StatusTooManyRequests, "20"), "a:1"},
}

func TestAnIdleSourceConfirmsCheaplyAndOnlyWhileConsulAnswers(t *testing.T) {
	for name, test := range silences {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newAgents(t)
				g.follow("a:1")
				g.a.TakeRequests()
				if updates, requests := g.expectAfter(time.Minute, "db@n1:1", ""), g.a.TakeRequests(); updates != 6 || requests != 6 || len(g.problems) != 1 {
					t.Errorf("an idle minute had %d updates, %d requests and the problems %v", updates, requests, g.problems)
				}
				g.a.SetFault(test.fault)
				if updates := g.expectAfter(noticeWithin, "db@n1:1", test.cause) + g.expectAfter(30*time.Second, "db@n1:1", test.cause); updates != 0 {
					t.Errorf("%d updates came during the fault", updates)
				}
				g.a.SetFault(nil)
				g.consul.register("db", "n1", 2, "")
				g.expectAfter(30*time.Second, "db@n1:2", "")
			})
		})
	}
}

func TestAllClientsMoveToTheNextAddressTogether(t *testing.T) {
	for name, test := range silences {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newAgents(t)
				g.follow("refused:1,a:1,b:1")
				if g.expectAfter(0, "db@n1:1", ""); g.b.TakeRequests() != 0 {
					t.Error("the last address was asked too")
				}
				g.a.SetFault(test.fault)
				g.expectAfter(noticeWithin+time.Second, "db@n1:1", "")
				g.a.TakeRequests()
				g.consul.register("db", "n1", 2, "")
				g.expectAfter(time.Second, "db@n1:2", "")

				g.b.TakeRequests()
				_, _ = g.source.Issue(t.Context(), mesh.Identity{Service: serviceName("db")}, "")
				_, _ = g.source.Accessor(t.Context(), "token")
				if old, next := g.a.TakeRequests(), g.b.TakeRequests(); old != 0 || next != 3 {
					t.Errorf("the old address got %d requests and the next %d, want 0, and two for a leaf and one for a token", old, next)
				}
			})
		})
	}
}

func TestBlockingQueriesThatSleepThroughAChangeAreOpenedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newAgents(t)
		g.follow("a:1")
		g.consul.edit(func() { g.consul.held[namesFeed] = true })
		g.consul.register("db", "n1", 2, "")
		g.expectAfter(remote.ConfirmInterval, "db@n1:1", "")
		g.expectAfter(remote.ConfirmInterval, "db@n1:2", "")
	})
}

func TestKVConfirmsAndMovesToTheNextAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newAgents(t)
		tree := func(key string) http.HandlerFunc {
			return func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.FormValue("index") != "":
					remotetest.Hang(w, r)
				case strings.HasPrefix(r.URL.Path, "/v1/kv/"):
					_, _ = w.Write([]byte(`[{"Key":"` + key + `"}]`))
				default:
					g.consul.ServeHTTP(w, r)
				}
			}
		}
		g.a.SetFault(tree("from-a"))
		g.b.SetFault(tree("from-b"))
		kv, err := NewKV(Options{Address: "a:1,b:1"})
		if err != nil {
			t.Fatal(err)
		}
		g.connect(kv.client, kv.client.prober.client)
		reports := make(chan string, 100)
		g.run(func() {
			kv.WatchPrefix(t.Context(), "from", func(values map[string][]byte, _ error) {
				for key := range values {
					reports <- key
				}
			})
		})
		if remotetest.Pass(time.Minute); len(reports) != 7 {
			t.Errorf("an idle minute ended with %d reports, want the first and 6 more", len(reports))
		}
		g.a.SetFault(remotetest.Hang)
		remotetest.Pass(noticeWithin + time.Second)
		last := ""
		for len(reports) > 0 {
			last = <-reports
		}
		if last != "from-b" {
			t.Errorf("the last report has %q", last)
		}
	})
}
