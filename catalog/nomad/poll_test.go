package nomad

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestChecksGateAnInstanceFromTheFirstUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := newFake()
		nomad.run(running("a", "web", checked), running("b", "web", checked), running("c", "db"))
		nomad.checks["b"] = statusPending
		o := follow(t, nomad, Options{})
		if want := `db:c web:a web:b (check "ready" is pending)`; o.first != want {
			t.Errorf("got %s, want %s", o.first, want)
		}
		nomad.edit(func() { nomad.checks["a"], nomad.checks["b"] = "failure", "success" })
		o.expectAfter(time.Second, "db:c web:a web:b")
		o.expectAfter(longestPollInterval, `db:c web:a (check "ready" is failing) web:b`)
		if !o.instances("web")[0].Conditions[0].OwnCheck {
			t.Error("Envoy's check could not overrule it")
		}
		if asked := nomad.takeRequests("client/allocation/c"); len(asked) > 0 {
			t.Errorf("an allocation with no checks was polled: %q", asked)
		}
	})
}

func TestAClientThatCannotBeAskedKeepsItsLastVerdict(t *testing.T) {
	for name, cutOff := range map[string]func(*fakeNomad){
		"no path to it": func(n *fakeNomad) { n.failing["client/"] = http.StatusNotFound },
		"no answer":     func(n *fakeNomad) { n.silentClients["n1"] = true },
	} {
		inBubble(t, name, func(t *testing.T) {
			nomad := newFake()
			nomad.run(running("a", "web", checked, deployed), running("b", "web", checked))
			nomad.checks["b"] = "failure"
			o := follow(t, nomad, Options{})
			nomad.edit(func() {
				cutOff(nomad)
				nomad.checks["b"] = "success"
			})
			o.expectAfter(time.Minute, `web:a web:b (check "ready" is failing)`)
			restarted := follow(t, nomad, Options{})
			restarted.expectAfter(pollTimeout, "web:a web:b (the results of its checks have not been read yet)")
			nomad.edit(func() { nomad.failing, nomad.silentClients = nil, nil })
			o.expectAfter(pollTimeout+unreachablePause+longestPollInterval, "web:a web:b")
			restarted.expect("web:a web:b")
		})
	}
}

func deployed(a *wireAllocation) { a.DeploymentStatus.Healthy = new(true) }

func TestASilentClientDoesNotHoldUpTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad := newFake()
		for i := range 50 {
			nomad.run(running(fmt.Sprint("far", i), "far", checked, func(a *wireAllocation) { a.NodeID = "n2" }))
		}
		nomad.run(running("a", "web", checked))
		o := follow(t, nomad, Options{})
		nomad.edit(func() { nomad.silentClients["n2"], nomad.checks["a"] = true, "failure" })
		if pass(longestPollInterval + pollTimeout + time.Second); o.instances("web")[0].Conditions == nil {
			t.Error("the failing check has not been seen")
		}
	})
}

func TestPollsKeepToTheBudgetAndTakeNewInstancesFirst(t *testing.T) {
	for _, budget := range []uint16{1, 10, 20} {
		inBubble(t, fmt.Sprint(budget), func(t *testing.T) {
			const count = 200
			nomad := newFake()
			for i := range count {
				nomad.run(running(fmt.Sprint("a", i), "old", checked))
			}
			o := follow(t, nomad, Options{ChecksPerSecond: budget})
			pass(longestPollInterval)
			nomad.takeRequests("")
			pass(count * time.Second / time.Duration(budget))
			asked := nomad.takeRequests("client/")
			if distinct := len(slices.Compact(slices.Sorted(slices.Values(asked)))); len(asked) > count+5 || distinct < count-5 {
				t.Errorf("%d polls reached %d allocations in the time for %d", len(asked), distinct, count)
			}

			nomad.run(running("new", "web", checked))
			if pass(2 * time.Second); o.instances("web")[0].Conditions != nil {
				t.Errorf("the new instance has %v", o.instances("web")[0].Conditions)
			}
		})
	}
}
