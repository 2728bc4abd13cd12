package e2e

import (
	"errors"
	"maps"
	"net/http"
	"os"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/load"
	"github.com/muster/muster/e2e/internal/rig"
)

// rebuildConsul replaces it with one that has the same tokens, and no service or intention.
func (s *chaosStage) rebuildConsul() {
	s.consul.Kill()
	s.awaitSource("Consul to be missed", failing)
	rig.Check(s.t, os.RemoveAll(s.consulDir))
	s.consul.Start(s.t)
	s.issueTokens()
}

// refillConsul brings the services back one by one, as agents do, and the intentions among them.
func (s *chaosStage) refillConsul() {
	ids := slices.Sorted(maps.Keys(s.services))
	intentionsAt := s.random.IntN(len(ids))
	for step, i := range s.random.Perm(len(ids)) {
		if s.consul.Register(s.t, s.services[ids[i]]); step == intentionsAt {
			s.allowCalls()
		}
	}
}

func failing(source chaosSource) bool { return source.Error != "" }

func holding(source chaosSource) bool { return source.Error == "" && source.Held >= len(stageFiles) }

func (s *chaosStage) emptyConsul() load.Tally {
	s.rebuildConsul()
	s.awaitSource("removals to be held", holding)
	// Proxies that were cut off would come to no harm, and prove nothing.
	s.awaitSynced(s.replicas...)
	s.dwell()
	s.refillConsul()
	return load.Tally{}
}

// emptyConsulWithNoBrake shows that the counters count.
func (s *chaosStage) emptyConsulWithNoBrake() load.Tally {
	for _, replica := range s.replicas {
		replica.Kill()
	}
	s.startReplicas("--hold-time", "0")
	s.awaitSynced(s.replicas...)
	s.rebuildConsul()
	for _, gateway := range s.gateways {
		rig.Await(s.t, "the route to fail", func() error {
			if response, _ := gateway.request("files", "files.test").Try(); response.Status == http.StatusOK {
				return errors.New("it works")
			}
			return nil
		})
	}
	s.dwell()
	s.refillConsul()
	return load.Tally{}
}

func (s *chaosStage) freezeConsul() load.Tally {
	defer s.consul.Pause(s.t)()
	rig.Hold(s.t, s.consul.Addr)
	s.awaitSource("the silence to be reported", failing)
	s.awaitConnected()
	s.dwell()
	return load.Tally{}
}

// narrowToken takes from Muster's token first most services, which Consul then leaves out of answers
// that are otherwise good, and then everything.
func (s *chaosStage) narrowToken() load.Tally {
	s.setMusterRules(readNodes + `service_prefix "marker" { policy = "read" }`)
	// A loss of rights wakes no watch, so it shows with the next registration.
	s.register("unseen", rig.StartBackend(s.t, "unseen-1"))
	s.awaitSource("removals to be held", holding)
	s.change()
	s.dwell()

	s.setMusterRules(`key "unrelated" { policy = "read" }`)
	s.deregister("unseen-1")
	s.awaitSource("the token to be reported", failing)
	s.awaitConnected()
	s.dwell()
	s.setMusterRules(readServices + readNodes + readAgents)
	return load.Tally{}
}

func (s *chaosStage) setMusterRules(rules string) {
	_, _, err := s.consul.API.ACL().PolicyUpdate(&api.ACLPolicy{ID: s.policies["muster"], Name: "muster", Rules: rules}, nil)
	rig.Check(s.t, err)
}
