package ads

import (
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"google.golang.org/genproto/googleapis/rpc/status"
	"pgregory.net/rapid"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/testutil/seeded"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

var (
	upstreamNames = rapid.SampledFrom([]string{"a", "b", "c"})
	namesOfKind   = map[resource.Type]*rapid.Generator[string]{
		resource.Endpoints:  upstreamNames,
		resource.RouteTable: rapid.SampledFrom([]string{"upstream:127.0.0.1:1", "upstream:127.0.0.1:2"}),
	}
)

func loopback(port int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(port))
}

func put(c *cache.Cache, service *merged.Service) {
	c.Apply(merged.NewChange(merged.Contents{Services: map[catalog.ServiceName]*merged.Service{service.Name: service}}))
}

func drawCaller(t *rapid.T) *merged.Service {
	name := catalog.ParseServiceName("web", "")
	sidecar := merged.Sidecar{SidecarKey: merged.SidecarKey{Service: name, ProxyID: "web"}}
	for i, upstream := range rapid.SliceOfN(upstreamNames, 1, 2).Draw(t, "upstreams") {
		sidecar.Upstreams = append(sidecar.Upstreams, merged.Upstream{Service: catalog.ParseServiceName(upstream, ""), Bind: loopback(i + 1), Protocol: catalog.HTTP})
	}
	return &merged.Service{Name: name, Sidecars: []merged.Sidecar{sidecar}}
}

// twins are two sessions that hear the same. Only the first takes the short path for endpoints, and is compacted.
type twins struct {
	quick, plain *session
	now          time.Time
	names        [resource.TypeCount][]string
}

func newTwins(c *cache.Cache, delta bool) *twins {
	open := func() *session {
		// The send pool is not called for a notifier that seems to be in it.
		s := newSession(c, &notifier{delivering: true}, nodeid.Node(catalog.ProxyIdentity{ID: "web"}, ""), capacity.Capacity{}, delta)
		s.responses = 0
		for kind := range s.subs {
			s.subs[kind].lastSent, s.subs[kind].lastAnswered = 0, 0
		}
		return s
	}
	return &twins{quick: open(), plain: open(), now: time.Unix(1, 0)}
}

// reply answers the last response of a type.
func (tw *twins) reply(kind resource.Type, r request) {
	r.nonce, r.names = nonce(tw.plain.subs[kind].lastSent), tw.names[kind]
	for _, s := range []*session{tw.quick, tw.plain} {
		if work, _ := s.receive(kind, &r); work {
			s.notifier.wake()
		}
	}
	tw.quick.compact()
}

func (tw *twins) compare(t *rapid.T) (wasShort bool) {
	w, woken := tw.quick.notifier.take()
	same, _ := tw.plain.notifier.take()
	if tw.quick.notifier.delivering, tw.plain.notifier.delivering = true, true; !woken {
		return false
	}
	want, _ := tw.plain.advance(same.changedEndpoints, tw.now)
	var got []response
	if wasShort = !w.beyondEndpoints && tw.quick.isSteady(); wasShort {
		got = tw.quick.advanceEndpoints(w.changedEndpoints)
	} else {
		got, _ = tw.quick.advance(w.changedEndpoints, tw.now)
		tw.quick.compact()
	}
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(response{})); diff != "" {
		t.Fatalf("responses (-plain +quick):\n%s", diff)
	}
	return wasShort
}

func TestShortcutsChangeNoResponse(t *testing.T) {
	kinds := []resource.Type{resource.Cluster, resource.Endpoints, resource.Listener, resource.RouteTable}
	events := rapid.SampledFrom([]string{"endpoints", "reject endpoints", "endpoints", "accept", "accept", "reject", "upstreams", "subscribe", "wait"})
	var short, compactions int
	seeded.CheckFewer(t, 40, func(t *rapid.T) {
		count := prometheus.NewGauge(prometheus.GaugeOpts{Name: "any"})
		c := cache.New(cache.Metrics{Encoded: count, Planned: count, Wakeups: count, Quarantined: count}, zap.NewNop())
		put(c, drawCaller(t))
		tw := newTwins(c, rapid.Bool().Draw(t, "delta"))
		tw.names[resource.Endpoints] = []string{"a", "b", "c"}
		for _, kind := range kinds {
			tw.reply(kind, request{subscribe: tw.names[kind]})
		}
		for step := range 60 {
			if tw.compare(t) {
				short++
			}
			if tw.quick.subs[resource.Cluster].compacted != nil {
				compactions++
			}
			switch kind := rapid.SampledFrom(kinds).Draw(t, "type"); events.Draw(t, "event") {
			case "endpoints":
				endpoint := merged.Endpoint{Dial: []netip.AddrPort{loopback(step + 1)}, Weight: 1}
				put(c, &merged.Service{Name: catalog.ParseServiceName(upstreamNames.Draw(t, "service"), ""), Endpoints: []merged.Endpoint{endpoint}})
			case "upstreams":
				put(c, drawCaller(t))
			case "accept":
				tw.reply(kind, request{})
			case "reject":
				tw.reply(kind, request{errorDetail: &status.Status{}})
			case "reject endpoints":
				tw.reply(resource.Endpoints, request{errorDetail: &status.Status{}})
			case "subscribe":
				if before := tw.names[kind]; !kind.IsRoot() {
					tw.names[kind] = rapid.SliceOfN(namesOfKind[kind], 0, 3).Draw(t, "names")
					tw.reply(kind, request{unsubscribe: before, subscribe: tw.names[kind]})
				}
			case "wait":
				tw.now = tw.now.Add(stepTimeout)
				tw.quick.notifier.wake()
			}
		}
	})
	if short == 0 || compactions == 0 {
		t.Errorf("the short path was taken %d times, and entries were compacted in %d steps", short, compactions)
	}
}
