package reports

import (
	"cmp"
	"time"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
	"github.com/muster/muster/xds/internal/ads"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// snapshot returns what has been reported, with the state of the proxies that are connected for xDS.
func (s *store) snapshot(q traffic.Query, streams []ads.Status) traffic.Snapshot {
	s.enterQueued()
	s.mu.Lock()
	now := s.now()
	s.sweep(now)
	oldest := stepOf(now) - keptSteps + 1
	over := span{window: max(stepOf(now.Add(-cmp.Or(max(q.Window, 0), traffic.DefaultWindow))), oldest), withHistory: q.History}
	over.history = over.window
	if q.History {
		over.history = oldest
	}
	taken := traffic.Snapshot{
		At: now, WindowSeconds: min(now.Sub(over.window.start()), now.Sub(s.started)).Seconds(), Proxies: s.proxies(streams, now),
	}
	if q.Totals {
		taken.Flows = s.readTotals(q.Service, over)
	} else {
		taken.Flows, taken.Failures = s.readCallers(q.Service, over)
		taken.Instances = s.readInstances(q.Service, over, now)
	}
	s.mu.Unlock()
	return traffic.Merge(taken)
}

// readCallers returns the flows and the failures, to or from one service unless that is "".
func (s *store) readCallers(service string, over span) (flows []traffic.Flow, failures []traffic.Failure) {
	for caller, tables := range s.callers {
		all := service == "" || service == caller.Name
		for key, flow := range tables.flows {
			if to := textOf(key.service); all || to == service {
				flows = append(flows, traffic.Flow{Caller: caller, Route: textOf(key.route), Service: to, Series: flow.read(over, nil)})
			}
		}
		for _, failure := range tables.failures {
			if all || failure.Service == service {
				failures = append(failures, *failure)
			}
		}
	}
	return flows, failures
}

// readTotals returns the sum of the flows to each service, or to one unless that is "".
func (s *store) readTotals(service string, over span) (flows []traffic.Flow) {
	byService := map[name][]*series{}
	for _, tables := range s.callers {
		for key, flow := range tables.flows {
			if service == "" || service == textOf(key.service) {
				byService[key.service] = append(byService[key.service], flow)
			}
		}
	}
	var buffer [keptSteps]traffic.Point
	for to, parts := range byService {
		total, steps := traffic.Flow{Service: textOf(to)}, [keptSteps]traffic.Point{}
		for _, part := range parts {
			read := part.read(over, buffer[:0])
			for _, point := range read.History {
				sum := &steps[min(stepOf(point.Start)-over.history, keptSteps-1)]
				sum.Start = point.Start
				sum.Add(point.Counts)
			}
			read.History = nil
			total.Add(read)
		}
		total.History = lists.Filter(steps[:], func(p traffic.Point) bool { return !p.Start.IsZero() })
		flows = append(flows, total)
	}
	return flows
}

// readInstances returns the instances that have counts or verdicts, of one service unless that is "".
func (s *store) readInstances(service string, over span, now time.Time) (instances []traffic.Instance) {
	wanted := func(key instanceKey) bool { return service == "" || textOf(key.service) == service }
	verdicts := s.verdicts(wanted, now)
	add := func(key instanceKey, counts traffic.Series) {
		instance := traffic.Instance{Service: textOf(key.service), Address: key.address.String(), Series: counts, Verdicts: verdicts[key]}
		instances = append(instances, instance)
	}
	for key, counted := range s.instances {
		if wanted(key) {
			add(key, counted.read(over, nil))
		}
	}
	for key := range verdicts {
		if s.instances[key] == nil {
			add(key, traffic.Series{})
		}
	}
	return instances
}

// verdicts counts the proxies by their verdicts on the instances that they have now. A proxy uses each that it has not named.
func (s *store) verdicts(wanted func(instanceKey) bool, now time.Time) map[instanceKey]traffic.Verdicts {
	// Many proxies have the same clusters, and many clusters the same instances, so each is gone through once.
	groups := map[uint64][]*reporter{}
	for _, r := range s.openReporters() {
		if r.hasVerdicts && r.isReporting(now) {
			hash := r.view.Sets[resource.Cluster].CommonHash()
			groups[hash] = append(groups[hash], r)
		}
	}
	tallies, byTarget := map[instanceKey]*verdictTally{}, map[target][]*verdictTally{}
	for hash, group := range groups {
		view := group[0].view
		for _, cluster := range view.Sets[resource.Cluster] {
			of, found := view.TargetOf(cluster.Name)
			if _, known := byTarget[of]; found && !known {
				byTarget[of] = s.talliesOf(of, tallies, wanted)
			}
			for _, tally := range byTarget[of] {
				if tally.lastGroup != hash {
					tally.lastGroup, tally.InUse = hash, tally.InUse+len(group)
				}
			}
		}
		for _, r := range group {
			for key, verdict := range r.verdicts {
				if tally := tallies[key]; tally != nil && tally.lastGroup == hash {
					tally.replace(verdict)
				}
			}
		}
	}
	verdicts := make(map[instanceKey]traffic.Verdicts, len(tallies))
	for key, tally := range tallies {
		verdicts[key] = tally.Verdicts
	}
	return verdicts
}

// verdictTally is the verdicts on one instance so far. lastGroup keeps a proxy that has it in several clusters from counting twice.
type verdictTally struct {
	traffic.Verdicts
	lastGroup uint64
}

// replace gives one of the proxies that were taken to use the instance another verdict.
func (t *verdictTally) replace(verdict report.Verdict) {
	counts := [...]*int{
		report.InUse: &t.InUse, report.AwaitsCheck: &t.AwaitsCheck, report.Ejected: &t.Ejected,
		report.FailsCheck: &t.FailsCheck, report.CheckTimesOut: &t.CheckTimesOut,
	}
	t.InUse--
	*counts[verdict]++
}

// talliesOf returns the tallies of a target's wanted instances, and adds those that are new to all.
func (s *store) talliesOf(of target, all map[instanceKey]*verdictTally, wanted func(instanceKey) bool) (tallies []*verdictTally) {
	for address, service := range s.destinationOf(of.Value()).Instances {
		key := instanceKey{nameOf(service), address}
		if !wanted(key) {
			continue
		}
		if all[key] == nil {
			all[key] = &verdictTally{}
		}
		tallies = append(tallies, all[key])
	}
	return tallies
}

// proxies describes the proxies that are connected for xDS, and those that only report here. [traffic.Merge] joins each
// stream of LRS to its proxy, if that is among them.
func (s *store) proxies(streams []ads.Status, now time.Time) []traffic.Proxy {
	proxies := make([]traffic.Proxy, 0, len(streams))
	for _, r := range s.openReporters() {
		if r.level == traffic.Basic && r.view != nil {
			proxies = append(proxies, traffic.Proxy{
				ID: r.id, Node: cmp.Or(r.node, r.view.Sidecar.Node), Address: r.address, Caller: r.callerIn(r.view), Level: r.level,
				Reporting: r.isReporting(now), LastReport: r.lastReport, Elsewhere: true,
			})
		}
	}
	for _, stream := range streams {
		proxy := traffic.Proxy{
			ID: stream.ID, Node: cmp.Or(stream.Identity.Node, stream.Sidecar.Node), Address: stream.Address, Level: stream.ReportLevel,
			Caller: cache.CallerOf(stream.Kind, stream.Identity.Gateway, stream.Sidecar, stream.GatewayKind),
		}
		if r, isRelayed := stream.Reporter.(*reporter); isRelayed {
			proxy.Reporting, proxy.LastReport, proxy.Sampled = r.isReporting(now), r.lastReport, r.sampled
		}
		proxies = append(proxies, proxy)
	}
	return proxies
}
