package xds

import (
	"fmt"
	"testing"

	"go.uber.org/goleak"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

func TestOneEndpointChangeEncodesOneResource(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		services := []*merged.Service{web("s1", "s2")}
		for i := range 1000 {
			services = append(services, backend(fmt.Sprint("s", i), 1))
		}
		f.put(append(services, routed("s2.test", backend("s2", 1)), routed("s3.test", backend("s3", 1)))...)
		sidecar, gateway := f.synced(webProxy), f.synced(edge)
		expectWork := func(s *merged.Service, want [3]int) {
			t.Helper()
			counts := func() [3]int {
				return [3]int{f.metric("muster_xds_encoded_resources_total"), f.metric("muster_xds_wakeups_total"), f.metric("muster_xds_responses_total")}
			}
			before := counts()
			f.put(s)
			got := counts()
			for i := range got {
				got[i] -= before[i]
			}
			if got != want {
				t.Errorf("changing %s cost %v encodings, wakeups and responses, want %v", s.Name, got, want)
			}
		}
		expectWork(backend("s1", 2), [3]int{1, 1, 1})
		expectWork(backend("s1", 2), [3]int{0, 0, 0})
		expectWork(backend("s999", 2), [3]int{0, 0, 0})
		expectWork(routed("s2.test", backend("s2", 2)), [3]int{1, 2, 2})
		sidecar.expect("endpoints +s1", "endpoints +s2")
		gateway.expect("endpoints +s2")
	})
}

func TestSidecarsOfOneServiceShareOnlyEqualUpstreams(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		on := func(node string) catalog.ProxyIdentity { return catalog.ProxyIdentity{ID: "web-1", Node: node} }
		callers := func(sidecars ...merged.Sidecar) *merged.Service {
			return &merged.Service{Name: named("web"), Sidecars: sidecars}
		}
		f.put(callers(webSidecar("a", "api")), backend("api", 1), backend("db", 2))
		a := f.synced(on("a"))
		alone := f.cache.Len()
		f.put(callers(webSidecar("a", "api"), webSidecar("b", "api")))
		b := f.synced(on("b"))
		if added := f.cache.Len() - alone; added != 2 {
			t.Errorf("a second sidecar added %d cache entries, want only its view and the topic of that", added)
		}

		f.put(callers(webSidecar("a", "api"), webSidecar("b", "db")))
		a.expect()
		b.settle()
		a.expectPorts("api", 1)
		b.expectPorts("db", 2)
	})
}

func TestASlowProxyDelaysNobodyAndSkipsToTheNewest(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		f.put(routed("api.test", backend("api", 1)))
		slow, quick := f.synced(edge), f.synced(edge)
		// Responses this large soon fill the stream's window.
		const changes, instances = 30, 1000
		for change := range uint16(changes) {
			ports := make([]uint16, instances)
			for i := range ports {
				ports[i] = 1 + change + uint16(i)
			}
			f.put(routed("api.test", backend("api", ports...)))
			quick.expect("endpoints +api")
		}
		received := 0
		for slow.step() {
			received++
		}
		slow.expectRendered(f.Server)
		if received > changes/2 {
			t.Errorf("the slow proxy was sent %d of %d changes", received, changes)
		}
	})
}

func TestNothingIsLeftAfterDisconnects(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		f.put(web("api"), backend("api", 1))
		before := goleak.IgnoreCurrent()
		unregistered := f.connect(catalog.ProxyIdentity{ID: "unknown"})
		unregistered.subscribe(cds)
		clients := []*client{unregistered, dialAPI(f), f.synced(webProxy).client, moveRoute(f)}
		if got := f.metric("muster_xds_streams"); got != len(clients) || f.cache.Len() == 0 {
			t.Fatalf("there are %d streams and %d cache entries", got, f.cache.Len())
		}

		for _, c := range clients {
			c.hangUp()
		}
		if streams, entries := f.metric("muster_xds_streams"), f.cache.Len(); streams+entries+len(f.Proxies()) != 0 {
			t.Errorf("%d streams, %d cache entries and proxies %v are left", streams, entries, f.Proxies())
		}
		goleak.VerifyNone(t, before)
	})
}
