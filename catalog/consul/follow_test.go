package consul

import (
	"fmt"
	"strings"
	"testing"
)

func TestEveryKindOfChangeIsNoticed(t *testing.T) {
	// Edits in place are searched for by name or by node, whichever there are fewer of.
	for rescan, others := range map[string][]string{"by name": nil, "by node": {"x", "y", "z"}} {
		t.Run(rescan, func(t *testing.T) {
			t.Parallel()
			consul, rest := newFake(t), ""
			for _, name := range others {
				consul.register(name, "n1", 9, "")
				rest += " " + name + "@n1:9"
			}
			consul.register("a", "n1", 1, "passing")
			o := follow(t, consul, Options{})
			o.awaitContent("a@n1:1" + rest)

			consul.register("a", "n1", 1, "critical")
			o.awaitContent("a@n1:1!" + rest)
			consul.register("a", "n1", 1, "passing")
			o.awaitContent("a@n1:1" + rest)
			consul.register("a", "n1", 2, "passing")
			o.awaitContent("a@n1:2" + rest)
			consul.register("a", "server", 3, "")
			o.awaitContent("a@n1:2 a@server:3" + rest)

			consul.edit(func() { consul.nodes["n1"] = wireNode{Node: "n1", Address: "10.0.0.9", ModifyIndex: consul.index} }, nodesFeed)
			o.await("the node's new address", func() bool { return o.services["a"].Instances[0].Node.Address == "10.0.0.9" })

			consul.edit(func() { delete(consul.entries, "a@server") }, namesFeed)
			o.awaitContent("a@n1:2" + rest)
			consul.edit(func() { delete(consul.entries, "a@n1") }, namesFeed, checksFeed)
			o.await("the service to go", func() bool { return len(o.services) == len(others) })
		})
	}
}

func TestInstanceNeverAppearsAheadOfItsFailingCheck(t *testing.T) {
	t.Parallel()
	consul := newFake(t)
	consul.register("a", "n1", 1, "")
	o := follow(t, consul, Options{})
	o.awaitBlockingQueries()
	consul.edit(func() { consul.held[checksFeed] = true })
	consul.register("a", "server", 2, "critical")
	o.awaitContent("a@n1:1 a@server:2!")
	o.checkHistory("a@n1:1", "a@n1:1 a@server:2!")
}

func TestInstanceIsFoundThoughItsNodeIsListedLate(t *testing.T) {
	t.Parallel()
	consul := newFake(t)
	for _, name := range []string{"a", "b", "c"} {
		consul.register(name, "server", 1, "")
	}
	o := follow(t, consul, Options{})
	o.awaitBlockingQueries()
	consul.edit(func() { consul.held[nodesFeed] = true })
	consul.register("a", "new", 2, "")
	o.await("a rescan of the known nodes", func() bool { return consul.requests["catalog/node-services/server"] > 0 })
	consul.edit(func() { clear(consul.held) })
	o.awaitContent("a@new:2 a@server:1 b@server:1 c@server:1")
}

func TestOddNamesHarmNoOtherService(t *testing.T) {
	t.Parallel()
	consul := newFake(t)
	for i, name := range []string{"Mixed", "mixed", "a/b c?#%", "x/../mixed"} {
		consul.register(name, "n1", i+1, "")
	}
	o := follow(t, consul, Options{})
	o.awaitContent("Mixed@n1:1 a/b c?#%@n1:3 mixed@n1:2")
	o.await("a problem for the name that fits no URL", func() bool {
		return len(o.problems) == 1 && strings.Contains(o.problems[0].Subject, "x/../mixed")
	})
}

func TestLargeCatalogStaysWithinTheConnectionBudget(t *testing.T) {
	t.Parallel()
	const services = 300
	consul := newFake(t)
	for i := range services {
		consul.register(fmt.Sprint("s", i), fmt.Sprint("n", i%40), 1, "passing")
	}
	o := follow(t, consul, Options{})
	o.awaitBlockingQueries()
	consul.register("s7", "n7", 2, "passing")
	o.await("the edit", func() bool { return len(o.services) == services && o.services["s7"].Instances[0].Address.Port == 2 })

	consul.mu.Lock()
	defer consul.mu.Unlock()
	if budget := blockingQueries + parallelReads + 1; consul.connections > budget {
		t.Errorf("%d connections were opened, want at most %d", consul.connections, budget)
	}
	if reads := consul.requests["health/service/s47"]; reads != 1 {
		t.Errorf("an unchanged service on the same node was read %d times, want once", reads)
	}
}
