package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/traffic"
)

// testReportsThroughMeshGateways follows the calls of the replacement, which ended at the gateways near-2 and far-2.
func testReportsThroughMeshGateways(t *testing.T, s *twoDatacenters) {
	// A gateway's connections for HTTP stay open for a long time, and these end at once.
	s.expect(t, toRemoteTCP, "far-v2")
	awaitFlow(t, s.near.server, traffic.Caller{Kind: "sidecar", Name: "web-local"}, "api@dc2")
	awaitFlow(t, s.near.server, traffic.Caller{Kind: "mesh-gateway", Name: "crossing"}, "way-in-2@dc2")
	awaitFlow(t, s.far.server, traffic.Caller{Kind: "mesh-gateway", Name: "way-in-2"}, "api")
	for caller, gateways := range map[string][]string{"web-local": {"near-2", "far-2"}, "web-remote": {"far-2"}} {
		rig.Await(t, "the traffic of "+caller+" at its gateways", func() error {
			text := rig.Muster("explain", "--admin-addr", s.near.server.AdminAddr, "--json", caller, "api@dc2").Run(t).Stdout
			pool := lists.Find(rig.Decode[explain.Answer](t, text).Call.Onward, func(p explain.Pool) bool { return len(p.Crossings) > 0 })
			if slices.ContainsFunc(pool.Instances, func(i explain.Instance) bool { return i.Traffic != nil }) {
				return fmt.Errorf("an instance has the traffic of its gateway: %s", text)
			}
			for _, id := range gateways {
				if !slices.ContainsFunc(pool.Crossings[0].Gateways, func(g explain.Instance) bool { return g.ID == id && g.Traffic != nil && g.Traffic.Requests > 0 }) {
					return fmt.Errorf("%s has no traffic: %s", id, text)
				}
			}
			return nil
		})
	}
}

// awaitFlow waits until a caller has reported a call to a service that succeeded.
func awaitFlow(t *testing.T, server *rig.Server, caller traffic.Caller, service string) {
	t.Helper()
	awaitTraffic(t, server, func(s traffic.Snapshot) error {
		if total := s.Total(func(f traffic.Flow) bool { return f.Caller == caller && f.Service == service }); total.Requests <= total.Errors {
			return fmt.Errorf("%v has no calls to %s among %+v", caller, service, s.Flows)
		}
		return nil
	})
}
