package watch

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
)

// fleetOf writes services a, b and so on, with the given numbers of instances in one network.
func fleetOf(network int, sizes ...int) string {
	var words []string
	for i, size := range sizes {
		hosts := make([]string, size)
		for j := range hosts {
			hosts[j] = fmt.Sprintf("10.%d.%d.%d", network, i, j+1)
		}
		if size > 0 {
			words = append(words, fmt.Sprintf("%c=%s", 'a'+i, strings.Join(hosts, ",")))
		}
	}
	return strings.Join(words, " ")
}

func suspect(update catalog.Update) catalog.Update {
	update.Suspect = "its index has fallen"
	return update
}

func TestOnlyAMassRemovalIsHeld(t *testing.T) {
	for name, c := range map[string]struct {
		before string
		after  catalog.Update
		held   int
	}{
		"everything":               {fleetOf(0, 4, 3, 3), complete(""), 10},
		"most services":            {fleetOf(0, 4, 4, 4), partial("-a -b"), 8},
		"most of each service":     {fleetOf(0, 4, 4, 4), complete(fleetOf(0, 1, 1, 1)), 9},
		"half":                     {fleetOf(0, 3, 3, 3, 3), partial("-a -b"), 0},
		"one large service":        {fleetOf(0, 100, 1, 1), partial("-a"), 0},
		"many small services":      {fleetOf(0, 100, 3, 3), partial("-b -c"), 0},
		"a small catalog":          {fleetOf(0, 3, 3, 3), complete(""), 0},
		"a catalog of two":         {fleetOf(0, 20, 20), complete(""), 0},
		"a replacement":            {fleetOf(0, 4, 4, 4), complete(fleetOf(1, 4, 4, 4)), 0},
		"a suspect removal":        {fleetOf(0, 2, 1), suspect(complete(fleetOf(0, 1, 1))), 1},
		"a suspect replacement":    {fleetOf(0, 2, 1), suspect(complete(fleetOf(1, 2, 1))), 0},
		"a suspect but full reply": {fleetOf(0, 2, 1), suspect(complete(fleetOf(0, 2, 1))), 0},
	} {
		run(t, 1, func(h *harness) {
			h.sinks[0].Update(complete(c.before))
			h.sinks[0].Update(c.after)
			offered := 0
			for _, service := range h.published() {
				if service != nil {
					offered += len(service.Endpoints)
				}
			}
			if got := h.Sources()[0]; got.Held != c.held || offered != got.Instances+c.held || len(h.Problems()) != min(c.held, 1) {
				t.Errorf("%s: %d instances are offered, the status is %+v, and the problems %v; want %d held", name, offered, got, h.Problems(), c.held)
			}
		})
	}
}

func TestAdditionsHealthAndOrdinaryRemovalsFlowDuringAHold(t *testing.T) {
	run(t, 1, func(h *harness) {
		all := fleetOf(0, 3, 3, 2, 2)
		h.sinks[0].Update(complete(all))
		h.expect(time.Second, all)
		h.sinks[0].Update(complete(""))
		if reason := h.published()["a"].Endpoints[0].Reason; !strings.Contains(reason, "its removal is held") {
			t.Errorf("the reason is %q", reason)
		}
		h.expectProblems("removals are held, because 10 of its 10 instances vanished in one step")

		failing := partial("a=10.0.0.1 new=10.9.9.9")
		failing.Services[0].Instances[0].Conditions = []catalog.Condition{{Health: catalog.Critical}}
		for _, step := range []struct {
			update catalog.Update
			want   string
		}{
			{failing, "a=,10.0.0.2,10.0.0.3 new=10.9.9.9"},
			{partial("-a -new"), "-new a=10.0.0.2,10.0.0.3"},
			// With as many instances as it had, b needs no old ones.
			{partial("b=10.1.1.1,10.1.1.2,10.1.1.3"), "b=10.1.1.1,10.1.1.2,10.1.1.3"},
			// Requests for c must not reach the service that has its address now.
			{partial("heir=10.0.2.1"), "c=10.0.2.2 heir=10.0.2.1"},
		} {
			h.sinks[0].Update(step.update)
			h.expect(time.Second, step.want)
		}

		h.sinks[0].Update(suspect(partial("-heir")))
		h.expect(time.Until(h.Sources()[0].HeldUntil)-time.Second, "heir=10.0.2.1")
		h.expect(time.Second, "-a -c -d")
		h.expect(time.Minute, "-heir")
		h.expectProblems()
	})
}

func TestHeldInstancesKeepTheirRoutesAndOutvoteNoRegisteredOne(t *testing.T) {
	run(t, 1, func(h *harness) {
		tagged := func(update catalog.Update, tags ...string) catalog.Update {
			for i := range update.Services[0].Instances {
				update.Services[0].Instances[i].Tags = tags
			}
			return update
		}
		h.publish(tagged(complete("a=10.0.0.1,10.0.0.2,10.0.0.3"), "muster.host=a.test", "muster.ip_allow=10.0.0.0/8", "muster.route.old.host=old.test"))
		h.publish(suspect(complete("")))
		a, _ := h.publish(tagged(partial("a=10.0.0.3"), "muster.host=a.test", "muster.ip_allow=192.0.2.0/24"))
		if len(a.Routes) != 2 || !strings.Contains(fmt.Sprint(a.Routes[0].Steps), "192.0.2.0/24") {
			t.Errorf("want the narrower list and the held route, got %+v", a.Routes)
		}
	})
}

func TestReleaseLiftsAHoldThatHasOutlastedARestart(t *testing.T) {
	runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
		h.sinks[0].Update(complete("a=10.0.0.1 b=10.0.0.2"))
		h.sinks[0].Update(suspect(complete("b=10.0.0.2")))
		h.published()
		h.restart(time.Second)
		h.sinks[0].Update(complete("b=10.0.0.2"))
		h.expect(time.Second, "a=10.0.0.1 b=10.0.0.2")
		h.expectProblems("its index has fallen")

		if got := h.Release(); !slices.Equal(got, []string{"source s0: held removals let through: 1"}) {
			t.Errorf("released %q", got)
		}
		h.expect(time.Second, "-a")
		h.expectProblems()
		if got := h.Release(); got != nil {
			t.Errorf("released %q again", got)
		}
	})
}

func TestTheBrakeCanBeTurnedOff(t *testing.T) {
	runWith(t, Options{HoldTime: -1}, 1, func(h *harness) {
		h.sinks[0].Update(complete(fleetOf(0, 9, 9, 9)))
		h.published()
		h.sinks[0].Update(suspect(complete("")))
		h.expect(time.Second, "-a -b -c")
	})
}

func TestOnlySuspectRemovalsOfIntentionsAreHeld(t *testing.T) {
	run(t, 1, func(h *harness) {
		h.register(0)
		h.published()
		allow := func(source string) mesh.Intention { return mesh.Intention{Source: source, Allows: true} }
		expect := func(want string) {
			t.Helper()
			h.pass(time.Second)
			if got := fmt.Sprint(merged.ContentsOf(<-h.changes).Mesh.Access.Intentions["db"]); got != want {
				t.Errorf("the intentions are %s, want %s", got, want)
			}
		}
		for _, step := range []struct {
			suspect    string
			intentions []mesh.Intention
			want       string
		}{
			{"", []mesh.Intention{allow("a"), allow("b"), {Source: "c"}, allow("d")}, "[{a true [] []} {b true [] []} {c false [] []} {d true [] []}]"},
			{"", []mesh.Intention{allow("a"), allow("b"), {Source: "c"}}, "[{a true [] []} {b true [] []} {c false [] []}]"},
			{"rebuilt", nil, "[{a true [] []} {b true [] []} {c false [] []}]"},
			{"", []mesh.Intention{{Source: "b"}}, "[{a true [] []} {b false [] []} {c false [] []}]"},
			{"", nil, "[{a true [] []} {c false [] []}]"},
		} {
			h.meshSink(0).UpdateAccess(&mesh.Access{Known: true, Suspect: step.suspect, Intentions: map[string][]mesh.Intention{"db": step.intentions}})
			expect(step.want)
		}
		h.pass(defaultHoldTime)
		expect("[]")
	})
}
