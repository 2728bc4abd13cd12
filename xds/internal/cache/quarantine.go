package cache

import (
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/xds/internal/quarantine"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

func (c *Cache) joinSidecars(_ Client, view *View, _ bool) quarantine.Voter {
	return c.quarantine.JoinSidecars(view.Sidecar.Service, &view.Candidate)
}

func (c *Cache) joinFleet(client Client, _ *View, resumed bool) quarantine.Voter {
	current := func() *quarantine.Candidate {
		if topic := c.views.open[client]; topic != nil && topic.value.Load().Err == nil {
			return &topic.value.Load().Candidate
		}
		return nil
	}
	return c.quarantine.JoinFleet(client.identity.Gateway, current, resumed)
}

// quarantinePlanner enters the outcome of votes into the graph, as one more input. It implements [quarantine.Planner].
type quarantinePlanner struct{ cache *Cache }

func (p quarantinePlanner) Plan(fleet string) gateway.Plan {
	return p.cache.tables.fleetPlans.Get(fleet).plan
}

func (p quarantinePlanner) RollBack(fleet string, rollbacks gateway.Rollbacks) {
	p.cache.tables.rollbacks.Set(fleet, rollbacks)
	p.cache.recompute()
}

func (p quarantinePlanner) RollBackClusters(service catalog.ServiceName, rollbacks quarantine.ClusterRollbacks) {
	if len(rollbacks) == 0 {
		p.cache.tables.clusterRollbacks.Delete(service)
	} else {
		p.cache.tables.clusterRollbacks.Set(service, rollbacks)
	}
	p.cache.recompute()
}

func (p quarantinePlanner) Report(group quarantine.Group, problems []catalog.Problem) {
	p.cache.problems.Set(problemOwner{service: group.Service, fleet: group.Fleet, quarantine: true}, problems)
}
