package watch

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/options"
)

// steered is a harness that sums up what is published.
type steered struct {
	*harness
	whole   merged.Catalog
	traffic *mesh.Traffic
}

func runSteered(t *testing.T, test func(s *steered)) {
	t.Helper()
	runWith(t, Options{StateDir: t.TempDir(), HoldTime: -1}, 1, func(h *harness) {
		h.sinks[0].Update(catalog.Update{Complete: true, OmitsEmpty: true})
		test(&steered{harness: h})
		h.stop()
		h.pass(time.Second)
	})
}

func (s *steered) settle() {
	s.pass(time.Second)
	for len(s.changes) > 0 {
		change := <-s.changes
		s.whole.Apply(change)
		if state := merged.ContentsOf(change).Mesh; state != nil {
			s.traffic = state.Traffic
		}
	}
}

func (s *steered) override(active ...override.Override) {
	s.t.Helper()
	// A restart takes its rules from here.
	s.options.Rules.Overrides = options.OverridesOf(override.State{Active: active}, options.Frozen{})
	if err := s.SetRules(s.options.Rules); err != nil {
		s.t.Fatal(err)
	}
	s.settle()
}

func (s *steered) freeze(id string) {
	s.t.Helper()
	s.override(override.Override{Target: override.Target{Kind: override.Freeze}, ID: id, Since: time.Now()})
}

// register replaces a service. Each instance is its tags, and is numbered from 1; one with the tag "down" is critical.
func (s *steered) register(name string, instances ...string) {
	service := catalog.Service{Name: catalog.ServiceName{Name: name}}
	for i, tags := range instances {
		instance := catalog.Instance{
			ID: fmt.Sprint(name, i+1), Node: catalog.Node{Name: fmt.Sprint("n", i+1)}, Tags: strings.Fields(tags),
			Address: catalog.Address{Host: fmt.Sprint("10.0.0.", i+1), Port: 80},
		}
		if slices.Contains(instance.Tags, "down") {
			instance.Conditions = []catalog.Condition{{Health: catalog.Critical}}
		}
		service.Instances = append(service.Instances, instance)
	}
	if len(instances) == 0 {
		s.sinks[0].Update(catalog.Update{Removed: []catalog.ServiceName{service.Name}})
	} else {
		s.sinks[0].Update(catalog.Update{Services: []catalog.Service{service}})
	}
	s.settle()
}

// expectServed checks each service's routes, with a ! for access rules, and the instances that serve; and then how many changes wait.
func (s *steered) expectServed(want string, waiting int) {
	s.t.Helper()
	var words []string
	for _, service := range s.whole.Services() {
		for _, route := range service.Routes {
			word := route.Rule[0][0].Value
			if routing.Guards(route.Steps, nil) {
				word += "!"
			}
			words = append(words, word)
		}
		words = append(words, lists.Map(lists.Filter(service.Endpoints, merged.Endpoint.Serving), func(e merged.Endpoint) string { return e.ID })...)
	}
	if got := strings.Join(words, " "); got != want || len(s.whole.Overrides().Waiting) != waiting {
		s.t.Fatalf("served %q with %v waiting, want %q with %d", got, s.whole.Overrides().Waiting, want, waiting)
	}
}

func TestADrainedInstanceIsALastResortUnlessForced(t *testing.T) {
	runSteered(t, func(s *steered) {
		s.register("a", "", "")
		s.register("b", "")
		drain := override.Override{Target: override.Target{Kind: override.Drain, Node: "n2"}}
		s.override(drain)
		s.expectServed("a1 b1", 0)
		s.register("b", "", "")
		s.expectServed("a1 b1", 0)
		s.register("a", "down", "")
		s.expectServed("a2 b1", 0)
		s.expectProblems("node n2 is drained, and gets traffic all the same")
		drain.Force = true
		s.override(drain)
		s.expectServed("b1", 0)
		s.override()
		s.expectServed("a2 b1 b2", 0)
		s.expectProblems()
	})
}

func TestAFreezeHoldsRoutesAndLetsInstancesAndNarrowingThrough(t *testing.T) {
	const old, moved, guard = "muster.host=old.test ", "muster.host=new.test ", "muster.ip_allow=10.0.0.0/8 "
	runSteered(t, func(s *steered) {
		s.register("a", old)
		s.freeze("first")
		s.register("a", moved, moved)
		s.expectServed("old.test a1 a2", 1)
		s.register("b", "muster.host=b.test")
		s.expectServed("old.test a1 a2 b1", 2)
		s.register("b")
		s.register("a")
		s.expectServed("old.test", 1)

		// A new route with an access rule takes requests from the frozen one only if it is for the same host.
		s.register("a", old+"muster.route.admin.host=old.test muster.route.admin.path=/admin muster.route.admin.ip_allow=10.0.0.0/8")
		s.expectServed("old.test old.test! a1", 0)
		s.register("a", old+"muster.route.admin.host=other.test muster.route.admin.ip_allow=10.0.0.0/8")
		s.expectServed("old.test a1", 1)

		s.register("a", old+guard)
		s.expectServed("old.test! a1", 0)
		s.register("a", "")
		s.expectServed("old.test! a1", 1)
		s.restart(time.Hour)
		s.sinks[0].Fail(errors.New("it is down"))
		s.whole = merged.Catalog{}
		s.settle()
		s.expectServed("old.test! a1", 1)

		// Another freeze holds what there is then, and a wider rule waits.
		s.sinks[0].Update(catalog.Update{Complete: true, Orderly: true})
		s.register("a", moved+guard)
		s.freeze("second")
		s.register("a", moved)
		s.expectServed("new.test! a1", 1)
		s.override()
		s.expectServed("new.test a1", 0)
		s.expectProblems()
	})
}

func TestAServiceThatWasDownAtAFreezeGetsItsRoutesBack(t *testing.T) {
	runSteered(t, func(s *steered) {
		s.register("a", "muster.host=old.test")
		s.register("a")
		s.freeze("first")
		s.register("a", "muster.host=old.test")
		s.expectServed("old.test a1", 0)
		s.register("a", "muster.host=new.test")
		s.expectServed("old.test a1", 1)
	})
}

func TestAFreezeHoldsTheCanariesShareAndTrafficRules(t *testing.T) {
	runSteered(t, func(s *steered) {
		chainTo := func(name string) *mesh.Traffic {
			chain := &mesh.Chain{Direct: mesh.Resolver{Target: mesh.Target{Service: catalog.ServiceName{Name: name}}}}
			return &mesh.Traffic{Chains: map[catalog.ServiceName]*mesh.Chain{{Name: "a"}: chain}}
		}
		before := chainTo("a")
		s.sinks[0].(mesh.Sink).UpdateTraffic(before)
		s.register("a", "", "muster.canary=true muster.canary.percent=5")
		s.freeze("first")
		s.sinks[0].(mesh.Sink).UpdateTraffic(chainTo("b"))
		s.register("a", "", "muster.canary=true muster.canary.percent=50")
		s.expectServed("a1 a2", 2)
		if share := s.whole.Services()[0].Endpoints[1].CanaryPercent; share.String() != "5%" || !maps.Equal(s.traffic.Chains, before.Chains) {
			t.Errorf("the share is %s, and the rules are %v", share, s.traffic)
		}
		s.override()
		if share := s.whole.Services()[0].Endpoints[1].CanaryPercent; share.String() != "50%" || maps.Equal(s.traffic.Chains, before.Chains) {
			t.Errorf("the share is %s, and the rules are %v", share, s.traffic)
		}
	})
}

func TestACanaryShareThatCannotBeReadIsNone(t *testing.T) {
	runSteered(t, func(s *steered) {
		for text, want := range map[string]string{"0.5": "0.5%", "100": "100%", "7%": "7%", "101": "0%", "NaN": "0%", "-1": "0%", "0.001": "0%"} {
			s.register("a", "", "muster.canary=true muster.weight=9 muster.canary.percent="+text)
			canary := s.whole.Services()[0].Endpoints[1]
			if isBad := want == "0%"; canary.CanaryPercent.String() != want || canary.Standby != isBad || (len(s.Problems()) == 1) != isBad {
				t.Errorf("%s gives %+v, with the problems %v", text, canary, s.Problems())
			}
		}
	})
}
