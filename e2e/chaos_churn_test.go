package e2e

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/muster/muster/e2e/internal/load"
	"github.com/muster/muster/e2e/internal/rig"
)

const (
	// Departed services and their leaves are remembered for 15 minutes, so names come from a pool.
	churnServices = 24
	churnStreams  = 20
	churnPace     = 50 * time.Millisecond
	// A real Envoy is replaced once in this many steps.
	churnEnvoyEvery = 100

	// Each idle connection to Consul has two goroutines, and the heap is known only as of the last collection.
	goroutineSlack = 20
	heapSlack      = 1.1
)

// churner changes one service and replaces one simulated proxy in each step.
type churner struct {
	*chaosStage
	backends      []*rig.Backend
	streams       [churnStreams]*adsCall
	visitor       *stageProxy
	steps, envoys int
}

// footprint is that of both replicas together, since proxies move between them.
type footprint struct{ goroutines, heap float64 }

// churn compares the second fifth of its time with the last. The first fills pools and caches.
func (s *chaosStage) churn() load.Tally {
	c := &churner{chaosStage: s, visitor: s.registerSidecar("visitor", "visitor-1", rig.Delta)}
	for i := range churnServices {
		c.backends = append(c.backends, rig.StartBackend(s.t, fmt.Sprint("churn-", i)))
	}
	fifth := *chaosChurn / 5
	c.runFor(fifth)
	before := c.runFor(fifth)
	c.runFor(2 * fifth)
	after := c.runFor(fifth)
	s.report.note(fmt.Sprintf("Churn of %s, with %d service changes, %[2]d simulated proxies and %d Envoys: goroutines %.0f to %.0f, heap %.1f to %.1f MiB.",
		*chaosChurn, c.steps, c.envoys, before.goroutines, after.goroutines, before.heap/(1<<20), after.heap/(1<<20)))
	if after.goroutines > before.goroutines+goroutineSlack || after.heap > before.heap*heapSlack {
		s.t.Errorf("the replicas have grown from %+v to %+v", before, after)
	}
	for _, backend := range c.backends {
		if s.services[backend.Name].ID != "" {
			s.deregister(backend.Name)
		}
	}
	return load.Tally{}
}

// runFor returns the median heap on the way, and the goroutines once the passing proxies have left.
func (c *churner) runFor(duration time.Duration) footprint {
	var heaps []float64
	pace := time.Tick(churnPace)
	for end := time.Now().Add(duration); time.Now().Before(end); <-pace {
		if c.step(); c.steps%10 == 0 || heaps == nil {
			// Go collects next at twice what was live after the last collection.
			heaps = append(heaps, c.metric("go_memstats_next_gc_bytes")/2)
		}
	}
	for _, stream := range c.streams {
		if stream != nil {
			stream.hangUp()
		}
	}
	c.visitor.Stop()
	c.awaitSynced(c.replicas...)
	slices.Sort(heaps)
	result := footprint{goroutines: math.Inf(1), heap: heaps[len(heaps)/2]}
	for range 20 {
		result.goroutines = min(result.goroutines, c.metric("go_goroutines"))
		<-pace
	}
	return result
}

func (c *churner) metric(name string) float64 {
	return c.replicas[0].Metric(c.t, name) + c.replicas[1].Metric(c.t, name)
}

func (c *churner) step() {
	if c.steps%churnEnvoyEvery == 0 {
		if c.visitor.Envoy != nil {
			c.visitor.Stop()
		}
		c.envoys++
		c.visitor.protocol = []rig.Protocol{rig.StateOfTheWorld, rig.Delta}[c.envoys%2]
		c.startProxy(c.visitor)
		c.visitor.AwaitReady(c.t)
	}
	c.steps++
	backend, other := c.backends[c.random.IntN(churnServices)], c.backends[c.random.IntN(churnServices)]
	gone := c.random.IntN(4) == 0 && c.services[backend.Name].ID != ""
	if gone {
		c.deregister(backend.Name)
	} else {
		// Nothing listens on these two ports, and no request is sent there.
		c.register(backend.Name, backend, fmt.Sprintf("muster.host=churn-%d.test", c.steps), "muster.sidecar.port=1", upstreamTag(other.Name, 2))
	}

	slot := c.random.IntN(churnStreams)
	if c.streams[slot] != nil {
		c.streams[slot].hangUp()
	}
	id, role, name := fmt.Sprint("simulated-", c.steps), "muster_sidecar_for", backend.Name
	if c.random.IntN(5) == 0 {
		role, name = "muster_gateway", c.gateways[0].name
	}
	caller := adsCaller{address: c.replicas[c.random.IntN(2)].XDSAddr, token: stageProxyToken, delta: c.random.IntN(2) == 0}
	stream := caller.ask(c.t, nodeWith(id, role, name), other.Name+"~mesh")
	// The sidecar of a service that has gone is left waiting for it.
	if !gone {
		stream.await(c.t, func() bool { return stream.answered[clusterURL] })
	}
	c.streams[slot], stream.bodies = stream, nil
}
