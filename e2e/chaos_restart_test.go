package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster/muster/e2e/internal/load"
	"github.com/muster/muster/e2e/internal/rig"
)

// restartDuringHold kills both replicas while they hold what Consul has lost.
func (s *chaosStage) restartDuringHold() load.Tally {
	s.awaitSaved()
	s.loseConsulsData()
	s.killReplicas()
	for _, replica := range s.replicas {
		replica.Start(s.t)
	}
	s.awaitSynced(s.replicas...)
	s.dwell()
	s.awaitSource("removals to be held again", holding)
	s.bringAgentsBack()
	return load.Tally{}
}

// replaceDuringHold does the same to replicas that come back with no saved state, as new containers do.
func (s *chaosStage) replaceDuringHold() load.Tally {
	s.loseConsulsData()
	s.killReplicas()
	for i, replica := range s.replicas {
		rig.Check(s.t, os.RemoveAll(filepath.Dir(s.stateDirs[i])))
		replica.Start(s.t)
	}
	rig.Await(s.t, "the gateways to keep their routes", func() error {
		problems := slices.Concat(s.replicas[0].Status(s.t).Problems, s.replicas[1].Status(s.t).Problems)
		for _, gateway := range s.gateways {
			if !slices.ContainsFunc(problems, func(p rig.Problem) bool {
				return strings.Contains(p.Subject, gateway.name) && strings.Contains(p.Cause, "was empty")
			}) {
				return fmt.Errorf("the problems are %+v", problems)
			}
		}
		return nil
	})
	s.awaitConnected()
	s.dwell()
	s.bringAgentsBack()
	return load.Tally{}
}

// loseConsulsData ends all of Consul, and starts its server again with only the tokens and intentions.
func (s *chaosStage) loseConsulsData() {
	s.consul.Kill()
	for _, client := range s.consulClients {
		client.Kill()
	}
	s.rebuildConsul()
	s.allowCalls()
	s.awaitSource("removals to be held", holding)
	s.awaitSynced(s.replicas...)
}

func (s *chaosStage) killReplicas() {
	for _, replica := range s.replicas {
		replica.Kill()
	}
	s.awaitCutOff()
}

// bringAgentsBack starts the client agents one by one. Each registers its own services again.
func (s *chaosStage) bringAgentsBack() {
	s.consul.Register(s.t, s.services[s.marker()])
	for _, i := range s.random.Perm(len(s.consulClients)) {
		s.consulClients[i].Start(s.t)
	}
	// With no hold to end, nothing else waits for the last agent. Consul is an instance too.
	s.awaitSource("every instance to be registered again", func(source chaosSource) bool { return source.Instances == len(s.services)+1 })
}
