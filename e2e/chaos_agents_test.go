package e2e

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/load"
	"github.com/muster/muster/e2e/internal/rig"
)

// pauseConsulClients stops every client agent until the server has declared them all failed.
func (s *chaosStage) pauseConsulClients() load.Tally {
	for _, client := range s.consulClients {
		defer client.Pause(s.t)()
	}
	// A server with no peer left to confirm its suspicions declares them one by one.
	for missed := range len(s.consulClients) {
		rig.Await(s.t, "another agent to be missed", func() error {
			failed, _, err := s.consul.API.Health().State(api.HealthCritical, nil)
			if err == nil && len(failed) <= missed {
				err = fmt.Errorf("%d are", len(failed))
			}
			return err
		})
	}
	s.dwellInHold()
	return load.Tally{}
}

// restartConsulClients has the client agents leave 50 ms apart, as they do on SIGTERM. Each takes its
// node out of the catalog, with the services that go on running there.
func (s *chaosStage) restartConsulClients() load.Tally {
	var leaving sync.WaitGroup
	pace := time.Tick(50 * time.Millisecond)
	for _, i := range s.random.Perm(len(s.consulClients)) {
		leaving.Go(func() { s.consulClients[i].Stop() })
		<-pace
	}
	leaving.Wait()
	rig.Await(s.t, "the nodes to be deregistered", func() error {
		nodes, _, err := s.consul.API.Catalog().Nodes(nil)
		if err == nil && len(nodes) != 1 {
			err = fmt.Errorf("there are %d", len(nodes))
		}
		return err
	})
	s.dwellInHold()
	for _, client := range s.consulClients {
		client.Start(s.t)
	}
	return load.Tally{}
}

// dwellInHold has the proxies follow a change first, which shows that they have been told of the loss too.
func (s *chaosStage) dwellInHold() {
	s.change()
	s.dwell()
	s.awaitSource("every instance to be held", func(source chaosSource) bool { return source.Held == len(stageFiles)+len(s.sidecars) })
}

// pauseNomadClients stops every client until the server has given up its allocations. When the clients
// go on, Nomad replaces those.
func (s *chaosStage) pauseNomadClients() load.Tally {
	if s.releases == 0 {
		// Nomad stops them all at once, so shop is healthy throughout only if they outlast their successors' start.
		s.shutdownDelay = 20 * time.Second
		s.deployShop()
	}
	flow := s.shopFlow(load.From(s.release()))
	var resumes []func()
	for _, client := range s.nomad.Clients {
		resumes = append(resumes, client.Pause(s.t))
	}
	s.nomad.AwaitClients(s.t, nomadapi.NodeStatusDown)
	rig.Await(s.t, "the allocations to be lost", func() error {
		all, _, err := s.nomad.API.Jobs().Allocations("shop", false, nil)
		if slices.ContainsFunc(all, rig.Running) {
			return fmt.Errorf("some of %d run", len(all))
		}
		return err
	})
	s.change()
	rig.Await(s.t, "requests to the lost allocations", flow.After(chaosScale().dwell))
	for _, replica := range s.replicas {
		replica.AwaitProblem(s.t, "source nomad", "lost sight of most of its instances")
	}
	for _, resume := range resumes {
		resume()
	}
	s.awaitShop()
	rig.Await(s.t, "requests to their successors", flow.After(chaosScale().dwell))
	return flow.Stop()
}
