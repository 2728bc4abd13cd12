package watch

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

// marks are the conditions that onNodes reads.
var marks = map[rune]catalog.Condition{
	'?': {Health: catalog.Critical, Reason: "its agent is silent", Unseen: true},
	'!': {Health: catalog.Critical, OwnCheck: true},
	'm': {Health: catalog.Maintenance},
}

// onNodes reads words such as a=1,2?,3?! as a complete update. Each number is a node, and any marks follow it.
func onNodes(text string) catalog.Update {
	update := complete(text)
	for _, service := range update.Services {
		for i := range service.Instances {
			instance := &service.Instances[i]
			node := strings.TrimRight(instance.Address.Host, "?!m")
			for _, mark := range instance.Address.Host[len(node):] {
				instance.Conditions = append(instance.Conditions, marks[mark])
			}
			instance.ID, instance.Node.Name = service.Name.Name, node
			instance.Address = catalog.Address{Host: "10.0.0." + node, Port: uint16(service.Name.Name[0])}
		}
	}
	return update
}

// rotation follows who gets traffic.
type rotation struct {
	*harness
	services map[string]*merged.Service
}

func watchRotation(h *harness) *rotation { return &rotation{h, map[string]*merged.Service{}} }

// expect wants the nodes that serve each service, with those on standby in brackets.
func (r *rotation) expect(after time.Duration, want string) {
	r.t.Helper()
	r.pass(after)
	for len(r.changes) > 0 {
		for name, service := range merged.ContentsOf(<-r.changes).Services {
			r.services[name.Name] = service
		}
	}
	var words []string
	for _, name := range slices.Sorted(maps.Keys(r.services)) {
		if r.services[name] == nil {
			continue
		}
		var nodes []string
		for _, e := range r.services[name].Endpoints {
			if e.Standby {
				nodes = append(nodes, "("+e.Node+")")
			} else if e.Serving() {
				nodes = append(nodes, e.Node)
			}
		}
		words = append(words, name+"="+strings.Join(nodes, ","))
	}
	if got := strings.Join(words, " "); got != want {
		r.t.Fatalf("got  %s\nwant %s", got, want)
	}
}

const (
	moment          = 50 * time.Millisecond
	serviceIsUnseen = "lost sight of some"
	sourceIsBlind   = "lost sight of most"
)

func TestWhoIsALastResort(t *testing.T) {
	for name, c := range map[string]struct{ reported, want, problem string }{
		"a dead host":                 {"a=1,2? b=1,3", "a=1 b=1,3", ""},
		"half of the source":          {"a=1,2? b=1,2?", "a=1 b=1", ""},
		"all of a service":            {"a=1?,2? b=3,4,5", "a=1,2 b=3,4,5", serviceIsUnseen},
		"all that do not fail":        {"a=1?,2! b=3,4,5", "a=1 b=3,4,5", serviceIsUnseen},
		"most of the source":          {"a=1,2?,3? b=2?,3?", "a=1,(2),(3) b=2,3", sourceIsBlind},
		"own checks and maintenance":  {"a=1?!,2?m,3?", "a=3", sourceIsBlind},
		"a service that really fails": {"a=1!,2! b=1m,2m", "a= b=", ""},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 1, func(h *harness) {
				h.sinks[0].Update(onNodes(c.reported))
				watchRotation(h).expect(moment, c.want)
				h.expectProblems(slices.DeleteFunc([]string{c.problem}, func(text string) bool { return text == "" })...)
			})
		})
	}
}

func TestALastResortIsKeptForEachSubsetAndForTheCanaries(t *testing.T) {
	run(t, 1, func(h *harness) {
		update := onNodes("a=1,2?,3?,4? b=5,6,7")
		instances := update.Services[0].Instances
		instances[0].Subsets, instances[1].Subsets, instances[2].Subsets = []string{"v1"}, []string{"v1"}, []string{"v2"}
		instances[3].Canary, instances[3].Tags = true, []string{"muster.host=next.test"}
		h.sinks[0].Update(update)
		watchRotation(h).expect(moment, "a=1,(3),4 b=5,6,7")
	})
}

func TestASubsetThatIsOutOfSightIsAProblem(t *testing.T) {
	run(t, 1, func(h *harness) {
		update := onNodes("a=1,2? b=3,4")
		update.Services[0].Instances[1].Subsets = []string{"v2"}
		h.sinks[0].Update(update)
		watchRotation(h).expect(moment, "a=1,(2) b=3,4")
		h.expectProblems("one of its subsets")
	})
}

func TestBlindnessReachesTheServicesThatDidNotChange(t *testing.T) {
	run(t, 1, func(h *harness) {
		r := watchRotation(h)
		for _, step := range [][2]string{
			{"a=1,2? b=3,4,5", "a=1 b=3,4,5"},
			{"a=1,2? b=3?,4?,5", "a=1,(2) b=(3),(4),5"},
			{"a=1,2? b=3,4,5", "a=1 b=3,4,5"},
		} {
			h.sinks[0].Update(onNodes(step[0]))
			r.expect(moment, step[1])
		}
		h.expectProblems()
	})
}

func TestALastResortEndsOnTimeThoughTheServerRestarts(t *testing.T) {
	runWith(t, Options{StateDir: t.TempDir()}, 1, func(h *harness) {
		r := watchRotation(h)
		h.sinks[0].Update(onNodes("a=1?,2"))
		r.expect(10*time.Minute, "a=2")
		h.sinks[0].Update(onNodes("a=1?,2?"))
		r.expect(moment, "a=1,2")
		h.restart(time.Minute)
		h.sinks[0].Update(onNodes("a=1?,2?"))
		r.expect(3*time.Minute, "a=1,2")
		r.expect(2*time.Minute, "a=2")
		r.expect(10*time.Minute, "a=")
		h.expectProblems()

		// Neither another answer nor a hold gives it more time. Having been seen again does.
		h.sinks[0].Update(suspect(onNodes("a=2?")))
		r.expect(moment, "a=")
		h.sinks[0].Update(onNodes("a=1,2?"))
		h.sinks[0].Update(onNodes("a=1?,2?"))
		r.expect(moment, "a=1")
	})
}

func TestReleaseAndAHoldTimeOfZeroEndALastResort(t *testing.T) {
	run(t, 1, func(h *harness) {
		r := watchRotation(h)
		h.sinks[0].Update(onNodes("a=1?,2? b=3"))
		r.expect(moment, "a=1,2 b=3")
		if got := h.Release(); !slices.Equal(got, []string{"source s0: held removals let through: 2"}) {
			t.Errorf("released %q", got)
		}
		r.expect(moment, "a= b=3")
		h.expectProblems()
	})
	runWith(t, Options{HoldTime: -1}, 1, func(h *harness) {
		h.sinks[0].Update(onNodes("a=1?,2? b=3"))
		watchRotation(h).expect(moment, "a= b=3")
	})
}

func TestAnAddressThatAnotherInstanceHasIsNeverKept(t *testing.T) {
	// heir is on node 9, at the address of a on node 1.
	heir := onNodes("h=9")
	heir.Services[0].Instances[0].Address = catalog.Address{Host: "10.0.0.1", Port: 'a'}
	for name, heirFirst := range map[string]bool{"before the loss": true, "after it": false} {
		t.Run(name, func(t *testing.T) {
			run(t, 2, func(h *harness) {
				r := watchRotation(h)
				h.sinks[0].Update(onNodes("a=1,2"))
				h.sinks[1].Update(complete(""))
				r.expect(moment, "a=1,2")
				steps := []func(){func() { h.sinks[0].Update(onNodes("a=1?,2?")) }, func() { h.sinks[1].Update(heir) }}
				if heirFirst {
					slices.Reverse(steps)
				}
				steps[0]()
				h.pass(time.Second)
				steps[1]()
				r.expect(moment, "a=2 h=9")
				h.sinks[1].Update(complete(""))
				r.expect(moment, "a=2")
			})
		})
	}
}

func TestOneProcessWithTwoNamesKeepsItsAddress(t *testing.T) {
	run(t, 1, func(h *harness) {
		r, both := watchRotation(h), onNodes("a=1 b=1")
		both.Services[1].Instances[0].Address = both.Services[0].Instances[0].Address
		h.sinks[0].Update(both)
		h.sinks[0].Update(suspect(complete("")))
		r.expect(moment, "a=1 b=1")
		h.sinks[0].Update(onNodes("a=1"))
		r.expect(moment, "a=1 b=1")
	})
}

func TestAnAddressThatEveryNodeHasIsNotAnotherInstances(t *testing.T) {
	onBridge := func(_ *catalog.Service, instance *catalog.Instance) {
		instance.Host, instance.Driver = new(instance.Address), &catalog.Address{Host: "172.26.64.2", Port: 8080}
	}
	for name, c := range map[string]struct {
		edit func(*catalog.Service, *catalog.Instance)
		want string
	}{
		"on a bridge": {onBridge, "a=1 b=2"},
		"on loopback, behind a sidecar": {func(service *catalog.Service, instance *catalog.Instance) {
			proxy := catalog.Proxy{Instance: *instance, For: instance.ID, App: catalog.Address{Host: "127.0.0.1", Port: 8080}}
			proxy.ID, instance.Address = "proxy", proxy.App
			service.Proxies = append(service.Proxies, proxy)
		}, "a=1 b=2"},
		"but one that is dialled is": {func(service *catalog.Service, instance *catalog.Instance) {
			onBridge(service, instance)
			instance.Tags = []string{"muster.address_mode=driver"}
		}, "a= b=2"},
	} {
		t.Run(name, func(t *testing.T) {
			runWith(t, Options{Rules: Rules{PlaintextMesh: true}}, 1, func(h *harness) {
				r := watchRotation(h)
				for _, step := range [][2]string{{"a=1 b=2", "a=1 b=2"}, {"a=1? b=2", c.want}} {
					update := onNodes(step[0])
					for i := range update.Services {
						c.edit(&update.Services[i], &update.Services[i].Instances[0])
					}
					h.sinks[0].Update(update)
					r.expect(moment, step[1])
				}
			})
		})
	}
}

// removeNodes takes the first nodes from three services of ten instances, one node to an update.
func removeNodes(h *harness, nodes int, mark string, pause time.Duration, withNode bool) {
	for gone := range nodes + 1 {
		var left []string
		for node := gone; node < 10; node++ {
			left = append(left, fmt.Sprint(node, map[bool]string{true: mark}[node < nodes]))
		}
		update := complete("")
		if len(left) > 0 {
			update = onNodes(fmt.Sprintf("a=%s b=%[1]s c=%[1]s", strings.Join(left, ",")))
		}
		if withNode && gone > 0 {
			update.LostNodes = []string{fmt.Sprint(gone - 1)}
		}
		h.sinks[0].Update(update)
		h.pass(pause)
	}
}

func TestNodesThatVanishAreJudgedOverAWindow(t *testing.T) {
	for name, c := range map[string]struct {
		nodes    int
		mark     string
		pause    time.Duration
		withNode bool
		want     string
		held     int
	}{
		"all, in quick succession": {10, "", moment, true, "0,1,2,3,4,5,6,7,8,9", 30},
		"most":                     {8, "", moment, true, "(0),(1),(2),(3),(4),(5),(6),(7),8,9", 24},
		"half":                     {5, "", moment, true, "5,6,7,8,9", 0},
		"most, slowly":             {8, "", 3 * time.Second, true, "8,9", 0},
		"most, after maintenance":  {8, "m", moment, true, "8,9", 0},
		"only their services":      {8, "", moment, false, "8,9", 0},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, 1, func(h *harness) {
				removeNodes(h, c.nodes, c.mark, c.pause, c.withNode)
				r, want := watchRotation(h), fmt.Sprintf("a=%s b=%[1]s c=%[1]s", c.want)
				r.expect(0, want)
				r.expect(time.Minute, want)
				if got := h.Sources()[0].Held; got != c.held || len(h.Problems()) != min(c.held, 1) {
					t.Errorf("%d removals are held, want %d; the problems are %v", got, c.held, h.Problems())
				}
			})
		})
	}
}

func TestAServiceThatGoesWithOneNodeIsKeptOnlyForTheWindow(t *testing.T) {
	run(t, 1, func(h *harness) {
		r, left := watchRotation(h), onNodes("b=2")
		h.sinks[0].Update(onNodes("a=1 b=1,2"))
		left.LostNodes = []string{"1"}
		h.sinks[0].Update(left)
		r.expect(lossWindow-moment, "a=1 b=2")
		r.expect(2*moment, "b=2")
		h.expectProblems()
	})
}

func TestADrainIsNotHeldThoughItEndsInOneStep(t *testing.T) {
	const all, rest = "a=1,2,3,4 b=1,2,3,4 c=1,2,3,4", "a=4 b=4 c=4"
	run(t, 1, func(h *harness) {
		r, orderly := watchRotation(h), onNodes(rest)
		h.sinks[0].Update(onNodes("a=1m,2m,3m,4 b=1m,2m,3m,4 c=1m,2m,3m,4"))
		h.sinks[0].Update(onNodes(rest))
		h.expectProblems()
		orderly.Orderly = true
		h.sinks[0].Update(onNodes(all))
		h.sinks[0].Update(orderly)
		r.expect(moment, rest)
		h.expectProblems()
	})
}
