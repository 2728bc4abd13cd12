package e2e

import (
	"net/http"

	"github.com/muster/muster/e2e/internal/load"
	"github.com/muster/muster/e2e/internal/rig"
)

// stageLimits are those of every proxy of a stage. They are small, so that a flood is too.
func stageLimits() rig.Limits {
	if *chaosFull {
		return rig.Limits{Descriptors: 2048, MemoryMiB: 256}
	}
	return rig.Limits{Descriptors: 512, MemoryMiB: 256}
}

// hangServices has two services stop answering, and sends each proxy more for them than it has descriptors for.
func (s *chaosStage) hangServices() load.Tally {
	last := s.marker()
	s.markers++
	hung := rig.StartHungBackend(s.t, s.marker())
	s.register("marker", &hung.Backend, "muster.host=hung.test")
	s.deregister(last)
	second := &rig.Backend{Name: "uploads-1", IP: hung.IP, Port: hung.Port}
	s.register("uploads", second, "muster.protocol=http2", "muster.host=uploads.test")
	defer s.deregister(second.Name)

	var floods []*rig.Flood
	flood := func(proxy *stageProxy, request rig.Request, times int) {
		s.awaitAnswer(rig.Request{To: request.To, Host: request.Host}, hung.Name)
		f := hung.Flood(s.t, request, times)
		if held, refused := f.Held.Load(), f.Refused.Load(); held == 0 || refused == 0 || held+refused != int64(times) {
			s.t.Errorf("%s has held %d of %d requests to %s, and refused %d", proxy.name, held, times, request.Host, refused)
		}
		floods = append(floods, f)
	}
	// Gateways pass HTTP/1 and WebSockets on to marker, and sidecars TCP.
	for i, proxy := range s.proxies() {
		if proxy.web != "" {
			uploads := proxy.request("uploads", "uploads.test")
			uploads.Body = make([]byte, 1<<20)
			flood(proxy, uploads, 40)
		}
		request := proxy.request("marker", "hung.test")
		if i%2 == 1 {
			request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
		}
		flood(proxy, request, stageLimits().Descriptors*3/5)
	}
	s.dwell()
	for _, proxy := range s.proxies() {
		proxy.AwaitReady(s.t)
	}
	for _, f := range floods {
		f.End()
	}
	return load.Tally{}
}
