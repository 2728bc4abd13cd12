package consul

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog/internal/remote"
)

func TestOnlyLossesThatMayBeFalseAreSuspect(t *testing.T) {
	const before = "a@n1:1 a@n2:1 b@n1:1"
	// hide wakes the names, as some other change would. A busy service has had a new check output.
	hide := func(name string, busy bool) func(*fakeConsul) {
		return func(c *fakeConsul) {
			c.edit(func() {
				if c.hidden[name] = true; busy {
					c.serviceIndex["a"] = c.index
				}
			}, namesFeed, checksFeed)
		}
	}
	rebuild := func(index uint64, agent wireNode) func(*fakeConsul) {
		return func(c *fakeConsul) {
			c.edit(func() {
				delete(c.entries, "a@n2")
				delete(c.entries, "b@n1")
				c.index, c.serviceIndex["a"], c.serviceIndex["b"], c.nodes["server"] = index, index, index, agent
			}, namesFeed, checksFeed, nodesFeed)
		}
	}
	agent := wireNode{Node: "server", ID: "id"}
	admits := func(c *fakeConsul) { c.admitsHiding = true }
	says := func(c *fakeConsul) { c.saysFiltered = true }
	for name, test := range map[string]struct {
		prepare, change  func(*fakeConsul)
		after, suspicion string
	}{
		"a restored snapshot":                  {nil, rebuild(5, agent), "a@n1:1", remote.IndexFell},
		"another cluster, with a higher index": {nil, rebuild(9000, wireNode{Node: "server", ID: "other"}), "a@n1:1", suspectOtherCluster},
		"a service is hidden":                  {admits, hide("a", true), "b@n1:1", suspectRights},
		"a node is hidden":                     {admits, hide("n2", true), "a@n1:1 b@n1:1", suspectRights},
		"only the header tells":                {says, hide("a", true), "b@n1:1", suspectFiltered},
		"only the index tells":                 {nil, hide("a", false), "b@n1:1", suspectUnwritten},
		"a deregistration":                     {admits, func(c *fakeConsul) { c.deregister("a@n2", "b@n1") }, "a@n1:1", ""},
		"a move to a node that stays hidden": {
			func(c *fakeConsul) {
				c.saysFiltered, c.admitsHiding, c.hidden["dark"], c.nodes["dark"] = true, true, true, wireNode{Node: "dark"}
			},
			func(c *fakeConsul) { c.register("b", "dark", 1, ""); c.deregister("b@n1") }, "a@n1:1 a@n2:1", "",
		},
		"a new name, under which the old one's index falls": {nil, func(c *fakeConsul) {
			c.edit(func() {
				entry := c.entries["b@n1"]
				entry.Service.Service, entry.Service.ModifyIndex = "c", c.index
				c.entries["b@n1"], c.serviceIndex["b"] = entry, 3
			}, namesFeed)
		}, "a@n1:1 a@n2:1 c@n1:1", ""},
		"a deregistration during an outage": {nil, func(c *fakeConsul) {
			c.edit(func() { c.failing[""] = http.StatusInternalServerError })
			c.deregister("b@n1")
			c.mu.Lock()
			c.await(nil, func() bool { return len(c.blocked) == 0 })
			c.mu.Unlock()
			c.edit(func() { clear(c.failing) })
		}, "a@n1:1 a@n2:1", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			consul := newFake(t)
			consul.register("a", "n1", 1, "")
			consul.register("a", "n2", 1, "")
			consul.register("b", "n1", 1, "")
			consul.edit(func() {
				if consul.nodes["server"] = agent; test.prepare != nil {
					test.prepare(consul)
				}
			})
			o := follow(t, consul, Options{})
			o.awaitContent(before)
			o.awaitBlockingQueries()
			test.change(consul)
			o.awaitContent(test.after)

			// What follows a suspicion is ordinary again.
			o.awaitBlockingQueries()
			consul.register("z", "n1", 1, "")
			o.awaitContent(test.after + " z@n1:1")
			consul.deregister("z@n1")
			o.awaitContent(test.after)
			var want []string
			if test.suspicion != "" {
				want = []string{test.after + ": " + test.suspicion}
			}
			consul.edit(func() {
				if !slices.Equal(o.suspects, want) {
					t.Errorf("suspect updates were %q, want %q", o.suspects, want)
				}
			})
		})
	}
}

func TestMassLossThatOnlyASweepFindsIsOneUpdate(t *testing.T) {
	// Sweeps go by name or by node, whichever there are fewer of.
	for rescan, nodes := range map[string]int{"by node": 4 * rescanBatch, "by name": 6 * rescanBatch} {
		t.Run(rescan, func(t *testing.T) {
			t.Parallel()
			consul := newFake(t)
			var lost []string
			for i := range 6 * rescanBatch {
				name, node := fmt.Sprint("s", i), fmt.Sprint("n", i%nodes)
				consul.register(name, "server", 1, "")
				consul.register(name, node, 1, "")
				lost = append(lost, name+"@"+node)
			}
			o := follow(t, consul, Options{})
			o.awaitBlockingQueries()
			consul.deregister(lost...)
			o.await("the loss", func() bool { return !strings.Contains(o.describe(), "@n") })
			consul.edit(func() {
				if len(o.states) != 2 || o.suspects != nil {
					t.Errorf("the loss took %d updates, of which %d were suspect", len(o.states)-1, len(o.suspects))
				}
			})
		})
	}
}

func TestATagIsNeverReportedGoneBeforeItsHeir(t *testing.T) {
	tag := func(c *fakeConsul, key string, tags ...string) {
		c.edit(func() {
			entry := c.entries[key]
			entry.Service.Tags = tags
			c.entries[key] = entry
		}, namesFeed)
	}
	for name, test := range map[string]struct {
		leave func(*fakeConsul)
		after string
	}{
		"deregistered":                {func(c *fakeConsul) { c.deregister("old@n1") }, "new@n1:1"},
		"registered again without it": {func(c *fakeConsul) { c.register("old", "n1", 2, "critical") }, "new@n1:1 old@n1:2!"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			consul := newFake(t)
			consul.register("old", "n1", 1, "passing")
			tag(consul, "old@n1", "muster.host=a.test")
			o := follow(t, consul, Options{})
			o.awaitContent("old@n1:1")
			o.awaitBlockingQueries()

			// Word of the old service's check comes first, and none of the new name.
			consul.edit(func() { consul.held[namesFeed] = true })
			consul.register("new", "n1", 1, "")
			tag(consul, "new@n1", "muster.host=a.test")
			test.leave(consul)
			o.await("any change", func() bool { return len(o.states) > 1 })
			o.checkHistory("old@n1:1", test.after)
		})
	}
}
