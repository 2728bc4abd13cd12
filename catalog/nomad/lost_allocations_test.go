package nomad

import (
	"testing"
	"testing/synctest"
)

const lostA = "web:a (its allocation was lost with its node)"

// lose does to an allocation what the servers do when its client falls silent, and returns its new state.
func (n *fakeNomad) lose(a wireAllocation) wireAllocation {
	n.putNode(wireNode{ID: a.NodeID, Name: a.NodeName, Status: "down"})
	n.deregister(registrationOf(a))
	a.ClientStatus, a.DesiredStatus, a.DesiredDescription = statusLost, "stop", stoppedAsLost
	n.putAllocation(a)
	return a
}

func (o *observer) expectUnseen(service string) {
	o.t.Helper()
	if instance := o.instances(service)[0]; !instance.Conditions[0].Unseen || instance.Address.String() != "10.0.0.1:21000" {
		o.t.Errorf("it is no last resort: %+v", instance)
	}
}

func TestALostAllocationIsUnseenUntilItsClientHasStoppedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad, a := newFake(), running("a", "web", checked, deployed)
		nomad.run(a)
		o := follow(t, nomad, Options{})
		a = nomad.lose(a)
		o.expect(lostA)
		o.expectUnseen("web")
		restarted := follow(t, nomad, Options{})
		restarted.expect(lostA)
		restarted.expectUnseen("web")

		nomad.putNode(wireNode{ID: "n1", Status: "ready"})
		a.ClientStatus = statusRunning
		nomad.putAllocation(a)
		o.expect(lostA)
		a.ClientStatus = "complete"
		nomad.putAllocation(a)
		o.expect("")
	})
}

func TestARemovalThatComesBeforeWordOfItsNodeIsNoGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad, a := newFake(), running("a", "web")
		nomad.run(a)
		o := follow(t, nomad, Options{})
		o.expect("web:a")
		nomad.edit(func() { nomad.nodes["n1"] = wireNode{ID: "n1", Status: "down"} })
		nomad.deregister(registrationOf(a))
		o.expect("web:a (its node is down)")
	})
}

func TestALostAllocationGoesWithItsJob(t *testing.T) {
	group := []wireGroup{{Name: "g", Count: 1}}
	for name, job := range map[string]*wireJob{
		"stopped":              {Stop: true, TaskGroups: group},
		"purged":               nil,
		"purged and run again": {CreateIndex: 99, TaskGroups: group},
		"scaled to zero":       {TaskGroups: []wireGroup{{Name: "g", Count: 0}}},
		"without the group":    {TaskGroups: []wireGroup{{Name: "other", Count: 1}}},
	} {
		inBubble(t, name, func(t *testing.T) {
			nomad, a := newFake(), running("a", "web")
			nomad.run(a)
			o := follow(t, nomad, Options{})
			nomad.lose(a)
			o.expect(lostA)
			nomad.commit("Evaluation", struct{ Namespace, JobID string }{a.Namespace, a.JobID}, func(uint64) { nomad.jobs[a.JobID] = job })
			o.expect("")
			o.expectAfter(2*fullReadInterval, "")
			follow(t, nomad, Options{}).expect("")
		})
	}
}

func TestWhatWasLeavingAnywayIsNotKept(t *testing.T) {
	for name, change := range map[string]func(*wireAllocation){
		"stopping": func(a *wireAllocation) { a.DesiredStatus = "stop" },
		"drained":  func(a *wireAllocation) { a.DesiredTransition.Migrate = true },
	} {
		inBubble(t, name, func(t *testing.T) {
			nomad, a := newFake(), running("a", "web", change)
			nomad.run(a)
			o := follow(t, nomad, Options{})
			pass(latency * 100)
			nomad.lose(a)
			o.expect("")
		})
	}
}

func TestALostAllocationKeepsItsFailingCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad, a := newFake(), running("a", "web", checked, deployed)
		nomad.run(a)
		nomad.edit(func() { nomad.checks["a"] = "failure" })
		o := follow(t, nomad, Options{})
		o.expect(`web:a (check "ready" is failing)`)
		nomad.lose(a)
		o.expect(lostA + ` (check "ready" is failing)`)
	})
}

func TestALostAllocationWhoseChecksWereNeverReadIsKeptUnlessItsDeploymentFailedIt(t *testing.T) {
	for name, c := range map[string]struct {
		healthy *bool
		want    string
	}{
		"no verdict, as in a system job": {nil, lostA},
		"unhealthy":                      {new(false), lostA + " (the results of its checks have not been read yet)"},
	} {
		inBubble(t, name, func(t *testing.T) {
			nomad, a := newFake(), running("a", "web", checked)
			a.DeploymentStatus.Healthy = c.healthy
			nomad.run(a)
			nomad.lose(a)
			follow(t, nomad, Options{}).expect(c.want)
		})
	}
}

func TestALostAllocationGoesForGoodOnceItsSuccessorPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad, a := newFake(), running("a", "web")
		b := running("b", "web", func(b *wireAllocation) { b.NodeID, b.CreateIndex = "n2", 50 })
		nomad.putNode(wireNode{ID: "n2", Status: "ready"})
		nomad.run(a)
		o := follow(t, nomad, Options{})
		nomad.lose(a)
		nomad.putAllocation(b)
		o.expect(lostA + " web:b (unregistered)")
		nomad.register(registrationOf(b))
		o.expect("web:b")
		nomad.deregister(registrationOf(b))
		o.expect("web:b (unregistered)")
	})
}

func TestADriversAddressIsNotGuessedForALostAllocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad, a := newFake(), running("a", "web", func(a *wireAllocation) { serviceOf(a).AddressMode = "driver" })
		nomad.run(a)
		o := follow(t, nomad, Options{})
		o.expect("web:a")
		nomad.lose(a)
		o.expect(lostA)
		follow(t, nomad, Options{}).expect("web:a (unregistered) (its allocation was lost with its node)")
	})
}

func TestOnlyAnAllocationThatHasEndedGoesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nomad, a, b := newFake(), running("a", "web"), running("b", "db")
		nomad.putAllocation(a)
		nomad.putAllocation(b)
		o := follow(t, nomad, Options{})
		o.expect("db:b (unregistered) web:a (unregistered)")
		a.ClientStatus = "complete"
		nomad.putAllocation(a)
		if o.expect("db:b (unregistered)"); !o.orderly {
			t.Error("the end of an allocation is not orderly")
		}
		nomad.commit("Allocation", b, func(uint64) { delete(nomad.allocations, b.ID) })
		if o.expectAfter(recoverWithin/4, ""); o.orderly {
			t.Error("an allocation that has vanished went in order")
		}
	})
}
