package xds

import (
	"fmt"
	"testing"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

var unholdablePoison = patchOf(fleet.HTTPPatch, "http", `{"http_filters": [{"name": "poison"}]}`)

func onPort(port uint16, s *merged.Service) *merged.Service {
	s.Routes[0].Port = port
	return s
}

func TestASearchOnAServerThatKnowsNoAcceptedFormTouchesNoGoodRoute(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		all := func(last string) []*merged.Service {
			return []*merged.Service{onPort(9000, site("a", "v1")), site("b", "v1"), site("c", "v1"), site("d", "v1"), site("e", last)}
		}
		f.put(all("v1")...)
		p := f.honest(edge)
		p.settle()

		restarted := start(t, f.delta)
		restarted.put(all(poison)...)
		p.afterUpdate = func() {
			p.expectRunning(rds, "a-v1", "b-v1", "c-v1", "d-v1")
			p.expectRunning(lds, "tcp:9000")
			if len(p.running[cds]) < 4 {
				t.Fatalf("it has %d clusters", len(p.running[cds]))
			}
		}
		p.moveTo(restarted)
		p.settle()
		restarted.expectQuarantined("service e…left out")
		restarted.expectState("synced", "")
	})
}

func TestASearchEndsWithItsLastProxy(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		f.put(site("a", "v1"), site("b", poison))
		p := f.honest(edge)
		for p.rejections == 0 {
			if !p.step() {
				t.Fatal("it rejected nothing")
			}
		}
		f.expectQuarantined()
		p.hangUp()
		f.expectProblems()
		tolerant := f.picky(edge, rds, "")
		tolerant.afterUpdate = func() {
			if _, sent := tolerant.types[rds].resources["http"]; sent {
				tolerant.expectRunning(rds, "a-v1", "b-"+poison)
			}
		}
		tolerant.settle()
	})
}

func TestARejectedListenerDoesNotCloseAnother(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		db := backend("db", 1)
		db.TCPRoutes = []routing.TCPRoute{{Placement: routing.Placement{Port: 5432}, Rule: routing.Always()}}
		f.put(db, site("a", "v1"))
		f.patch(unholdablePoison)
		p := f.honest(edge)
		p.afterUpdate = func() {
			if p.rejections > 0 {
				p.expectRunning(lds, "tcp:5432")
			}
		}
		p.settle()
		f.expectProblems("cannot be backed out", "it rejected its listeners")
	})
}

func TestEditsAtADeadEndStartNoNewSearch(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.put(onPort(8080, site("a", "v0")))
		p := f.honest(edge)
		p.settle()
		f.patch(unholdablePoison)
		p.settle()
		for i := range 3 {
			name := fmt.Sprint("new", i)
			f.put(onPort(8080, site(name, "v1")))
			p.settle()
			p.expectRunning(rds, name+"-v1")
		}
		f.patch()
		p.settle()
		f.expectProblems()
	})
}

func TestAnOddProxyThatCameFirstCostsTheOtherOfAPairNothing(t *testing.T) {
	inBothVariants(t, func(t *testing.T, f *fixture) {
		other := start(t, f.delta)
		f.put(site("a", "odd"), site("b", "v1"))
		other.put(site("a", "odd"), site("b", "v1"))
		good, odd := f.honest(edge), other.picky(edge, rds, "odd")
		settle(good, odd)
		other.expectQuarantined("service a")

		good.afterUpdate = func() { good.expectRunning(rds, "a-odd") }
		good.moveTo(other)
		settle(good, odd)
		other.expectQuarantined()
	})
}

func TestAPatchIsNoProblemBeforeTheCatalogIsRead(t *testing.T) {
	inBothVariants(t, func(_ *testing.T, f *fixture) {
		f.patch(patchOf(fleet.RoutePatch, "a", `{"stat_prefix": "a"}`))
		f.expectProblems()
		f.put(site("b", "v1"))
		f.expectProblems(`there is no route "a" to patch`)
	})
}
