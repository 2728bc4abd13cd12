package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/load"
	"github.com/muster/muster/e2e/internal/rig"
)

// killOneReplica kills each in turn, so that every proxy loses its stream at least once.
func (s *chaosStage) killOneReplica() load.Tally {
	first := s.random.IntN(2)
	for _, i := range []int{first, 1 - first} {
		victim, survivor := s.replicas[i], s.replicas[1-i]
		victim.Kill()
		// The proxies of the victim learn of this change from the survivor.
		s.change()
		s.awaitSynced(survivor)
		s.dwell()
		victim.Start(s.t)
		victim.AwaitReady(s.t)
	}
	return load.Tally{}
}

func (s *chaosStage) awaitCutOff() {
	for _, proxy := range s.proxies() {
		rig.Await(s.t, "Envoy to miss its server", func() error {
			if proxy.Sum(s.t, `^control_plane\.connected_state$`) != 0 {
				return fmt.Errorf("%s is connected", proxy.name)
			}
			return nil
		})
	}
}

// killEverything leaves the proxies alone, and then has the replicas start while Consul is still down.
func (s *chaosStage) killEverything() load.Tally {
	// An instance with no inbound port gets no traffic, so it can wait for its first Envoy.
	newcomer := s.registerSidecar("api", "api-2", []rig.Protocol{rig.StateOfTheWorld, rig.Delta}[s.random.IntN(2)], "muster.protocol=http", "muster.host=api.test")
	s.change()
	s.awaitSaved()
	// An agent that restarts calls a check critical unless it has had a heartbeat to save.
	for id := range s.services {
		rig.Check(s.t, s.consul.API.Agent().UpdateTTL("service:"+id, "", api.HealthPassing))
	}
	victims := []*rig.Process{s.replicas[0].Process, s.replicas[1].Process, s.consul.Process}
	for _, i := range s.random.Perm(len(victims)) {
		victims[i].Kill()
	}
	s.awaitCutOff()
	s.dwell()

	for _, replica := range s.replicas {
		replica.Start(s.t)
	}
	s.awaitSource("the saved state in use", func(source chaosSource) bool { return source.Restored && source.Error != "" })
	s.awaitConnected()
	s.startProxy(newcomer)
	newcomer.AwaitReady(s.t)
	// From the moment that it is ready, it may fail no request either.
	flow := s.startFlow(s.paths(newcomer)...)
	s.dwell()

	s.consul.Start(s.t)
	s.awaitSource("Consul to be read again", func(source chaosSource) bool { return !source.Restored && source.Error == "" })
	s.dwell()
	tally := flow.Stop()
	newcomer.Stop()
	s.deregister(newcomer.name)
	return tally
}

// awaitSaved waits until each replica's files have the last change, and the names that it has let proxies in for.
func (s *chaosStage) awaitSaved() {
	for i, replica := range s.replicas {
		rig.Await(s.t, "the state to be saved", func() error {
			catalog, _ := os.ReadFile(filepath.Join(s.stateDirs[i], "catalog.state"))
			credentials, _ := os.ReadFile(filepath.Join(s.stateDirs[i], "credentials.state"))
			if !bytes.Contains(catalog, []byte(s.marker())) {
				return fmt.Errorf("it lacks %s", s.marker())
			}
			for _, proxy := range s.connected(replica) {
				if name := cmp.Or(proxy.Service, "edge"); !bytes.Contains(credentials, []byte(name)) {
					return fmt.Errorf("it lacks the credential for %s", name)
				}
			}
			return nil
		})
	}
}

// moveReplicas is a reschedule of both at once. The proxies learn the addresses from a file.
func (s *chaosStage) moveReplicas() load.Tally {
	for _, replica := range s.replicas {
		replica.Kill()
	}
	s.awaitCutOff()
	s.dwell()
	s.startReplicas()
	s.awaitSynced(s.replicas...)
	return load.Tally{}
}
