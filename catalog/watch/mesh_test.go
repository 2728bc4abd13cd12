package watch

import (
	"testing"

	"github.com/muster/muster/internal/fleet"
	"github.com/muster/muster/internal/mesh"
	"github.com/muster/muster/internal/sealed"
)

func (h *harness) meshSink(source int) mesh.Sink {
	h.t.Helper()
	sink, ok := h.sinks[source].(mesh.Sink)
	if !ok {
		h.t.Fatal("the sink takes no news of the mesh")
	}
	return sink
}

func TestIntentionsKnowAPoolsMemberInConsulByItsOwnName(t *testing.T) {
	run(t, 2, func(h *harness) {
		h.setPools(shop(share("s0", "new", 10), share("s1", "old", 90)))
		h.meshSink(1).UpdateAccess(&mesh.Access{Known: true})
		h.register(0, registered("new", "", 1))
		h.register(1, registered("old", "", 2))
		if all := h.published(); !all["old"].InConsul || all["new"].InConsul {
			t.Errorf("want only old to be in Consul: %+v, %+v", all["old"], all["new"])
		}
	})
}

func TestAnIngressEntryNeedsItsFleet(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.meshSink(0).UpdateTraffic(&mesh.Traffic{Ingresses: map[string]*mesh.Ingress{"edge": {}}})
		h.register(0)
		for _, step := range []struct{ fleets, problems []string }{
			{nil, nil}, {[]string{"other"}, []string{"ingress-gateway edge"}}, {[]string{"other", "edge"}, nil},
		} {
			var rules Rules
			for _, name := range step.fleets {
				rules.Fleets = append(rules.Fleets, sealed.Seal(&fleet.Fleet{Name: name}))
			}
			if err := h.SetRules(rules); err != nil {
				t.Fatal(err)
			}
			h.published()
			h.expectProblems(step.problems...)
		}
	})
}
