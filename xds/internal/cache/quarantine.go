package cache

import (
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/xds/internal/quarantine"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// Join makes an Envoy that is being sent a view a voter on what its fleet, or the sidecars of its
// service, are sent. resumed says that it came with a configuration, in which case the view may change.
func (c *Cache) Join(client Client, view *View, resumed bool) quarantine.Voter {
	if client.kind.Electorate == ByService {
		return c.quarantine.JoinSidecars(view.Sidecar.Service, &view.Candidate)
	}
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

func (p quarantinePlanner) Substitute(service catalog.ServiceName, standIns quarantine.StandIns) {
	if len(standIns) == 0 {
		p.cache.tables.standIns.Delete(service)
	} else {
		p.cache.tables.standIns.Set(service, standIns)
	}
	p.cache.recompute()
}

func (p quarantinePlanner) Report(group quarantine.Group, problems []catalog.Problem) {
	p.cache.problems.Set(problemOwner{service: group.Service, fleet: group.Fleet, quarantine: true}, problems)
}
