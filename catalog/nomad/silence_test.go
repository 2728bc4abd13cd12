package nomad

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
)

func followOn(t *testing.T, network remotetest.Network, nomad *fakeNomad, addresses string, prepare func(*follower)) (*observer, source) {
	t.Helper()
	c, err := newClient(Options{Address: addresses})
	if err != nil {
		t.Fatal(err)
	}
	c.http.Transport.(*remote.Transport).Base.DialContext = network.Dial
	o := &observer{t: t, nomad: nomad, services: map[string]catalog.Service{}}
	f := newFollower(c, Options{}, o)
	prepare(f)
	var watching sync.WaitGroup
	watching.Go(func() { f.run(t.Context()) })
	t.Cleanup(watching.Wait)
	pass(time.Second)
	return o, source{client: c}
}

func TestASilentAgentIsNoticedAndLeftForTheNext(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{
		"a hang":    remotetest.Hang,
		"no leader": remotetest.Refuse(http.StatusInternalServerError, ""),
		"a 429":     remotetest.Refuse(http.StatusTooManyRequests, "20"),
	} {
		inBubble(t, name, func(t *testing.T) {
			const noticeWithin = remote.ConfirmInterval + remote.ProbeTimeout
			nomad, network := newFake(), remotetest.Network{}
			a, b := network.Serve(t, "a:1", nomad), network.Serve(t, "b:1", nomad)
			nomad.run(running("a", "web"))
			o, s := followOn(t, network, nomad, "refused:1,a:1,b:1", func(*follower) {})
			takeUpdates := func() (count int) {
				nomad.edit(func() { count, o.updates = o.updates, 0 })
				return count
			}
			takeUpdates()
			a.TakeRequests()
			o.expectAfter(time.Minute, "web:a")
			if updates, requests := takeUpdates(), a.TakeRequests()+b.TakeRequests(); updates != 6 || requests != 12 {
				t.Errorf("an idle minute had %d updates and %d requests", updates, requests)
			}

			a.SetFault(fault)
			o.expectAfter(noticeWithin+2*time.Second, "web:a")
			a.TakeRequests()
			nomad.run(running("b", "web"))
			o.expect("web:a web:b")
			if runs, err := s.Runs(t.Context(), "default", "b"); !runs || a.TakeRequests() != 0 {
				t.Errorf("got %t and %v, or the old address was asked", runs, err)
			}

			b.SetFault(fault)
			takeUpdates()
			o.expectAfter(noticeWithin, "web:a web:b [failing]")
			if o.expectAfter(time.Minute, "web:a web:b [failing]"); takeUpdates() != 0 {
				t.Error("the source confirmed while no agent answered")
			}
			a.SetFault(nil)
			o.expectAfter(time.Minute, "web:a web:b")
		})
	}
}

func TestOneFrameIsBoundedAndTheStreamIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad, network := newFake(), remotetest.Network{}
		network.Serve(t, "a:1", nomad)
		var f *follower
		followOn(t, network, nomad, "a:1", func(made *follower) { f, made.events.maxFrame = made, 1<<20 })
		send := func(size int) error {
			nomad.commit("Job", strings.Repeat("x", size), func(uint64) {})
			synctest.Wait()
			return f.events.failure()
		}
		for range 3 {
			if err := send(1 << 19); err != nil {
				t.Fatal(err)
			}
		}
		if err := send(2 << 20); err == nil || !strings.Contains(err.Error(), "a frame is larger than the limit of 1 MiB") {
			t.Errorf("got %v", err)
		}
	})
}
