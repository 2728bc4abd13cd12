package page

import (
	"context"
	"slices"
	"time"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/traffic"
)

// reported is what proxies say of the requests for a service, a route or a call. The zero value is unknown.
type reported struct {
	Load    *load
	verdict explain.State
	// refused says that proxies turn the requests away, and none gets to an instance. A refusal is counted as no error.
	refused bool
}

// state returns the state of something of which the catalog and the plans have nothing bad to say.
func (r reported) state() state {
	if r.refused && r.verdict == explain.StateOK {
		return state{Tone: warn, Label: "refused"}
	}
	return reportedState(r.verdict)
}

// reportedState returns the state that the page shows for a verdict on real requests.
func reportedState(verdict explain.State) state {
	switch verdict {
	case explain.StateOK:
		return state{Tone: good, Label: "healthy"}
	case explain.StateDegraded:
		return state{Tone: warn, Label: "degraded"}
	case explain.StateFailing:
		return state{Tone: bad, Label: "failing"}
	}
	return state{Tone: idle, Label: "unknown"}
}

// refusedShare is the part of some requests that must have been refused for none to count as a success. It is less than all,
// since refusals and counts are reported at different times.
const refusedShare = 0.9

// reportedBy returns what proxies say of each group of flows.
func reportedBy[K comparable](snap *snapshot, keyOf func(traffic.Flow) (K, bool)) map[K]reported {
	window, refusals := snap.reports.Window, map[K]float64{}
	for _, f := range snap.failures {
		if count := f.refusals(window); count > 0 {
			if key, keep := keyOf(traffic.Flow{Caller: f.Caller, Route: f.Route, Service: f.Service, Series: traffic.Series{Counts: traffic.Counts{Requests: f.Count}}}); keep {
				refusals[key] += count
			}
		}
	}
	groups := map[K]reported{}
	for key, sum := range explain.SumFlows(snap.reports, keyOf) {
		refused := refusals[key] > 0 && refusals[key] >= refusedShare*float64(sum.Requests-sum.Errors)
		groups[key] = reported{Load: loadOf(window, sum.Counts), verdict: sum.State, refused: refused}
	}
	return groups
}

// routeKey identifies a route, whatever its matches and listeners.
type routeKey struct{ gateway, name string }

// addReports gives the services, their instances and the proxies what has been reported of them.
func (snap *snapshot) addReports(reports *explain.Reports) {
	window := reports.Window
	snap.Coverage, snap.failures = admin.Traffic{Snapshot: window}.Coverage(), failuresOf(window)
	snap.total = loadOf(window, window.Total(func(traffic.Flow) bool { return true }).Counts)
	for s, r := range reportedBy(snap, func(f traffic.Flow) (*service, bool) { return snap.byName[f.Service], snap.byName[f.Service] != nil }) {
		s.reported = r
	}
	for _, s := range snap.services {
		s.judge(reports, s.instances)
	}
	snap.byRoute = reportedBy(snap, func(f traffic.Flow) (routeKey, bool) { return routeKey{f.Caller.Name, f.Route}, f.Route != "" })
	snap.failedRoutes = map[routeKey]bool{}
	for _, f := range snap.failures {
		snap.failedRoutes[routeKey{f.Caller.Name, f.Route}] = true
		// A refusal matters for as long as it is in the counts.
		isCounted := window.At.Sub(f.Last).Seconds() <= window.WindowSeconds
		if s := snap.byName[f.Service]; s != nil && isCounted && slices.Contains(clientCauses, f.Cause) {
			s.refused = s.refused || !slices.ContainsFunc(s.instances, func(i *instance) bool { return i.Load != nil })
		}
	}
	type proxyKey struct{ id, node, address string }
	reporting := map[proxyKey]traffic.Proxy{}
	for _, p := range window.Proxies {
		reporting[proxyKey{p.ID, p.Node, p.Address}] = p
	}
	for i, p := range snap.proxies {
		snap.proxies[i].reports = reporting[proxyKey{p.ID, p.Node, p.Address}]
	}
}

// judge gives some instances of the service their loads, and the proxies' verdicts on them.
func (s *service) judge(reports *explain.Reports, instances []*instance) {
	for _, i := range instances {
		counts, verdict := reports.Endpoint(s.Service, *i.Endpoint)
		i.verdict = verdict
		if counts != nil {
			i.Load = loadOf(reports.Window, traffic.Counts{Requests: counts.Requests, Errors: counts.Errors})
		}
	}
}

// histories are the last 15 minutes of each service, and of all together.
type histories struct {
	at        time.Time
	total     traffic.Series
	byService map[string]traffic.Series
}

// historyLifetime is how long histories are shared. They cost more than a snapshot, and reports come no more often.
const historyLifetime = 5 * time.Second

// histories returns them, and reads them only for a view that draws one.
func (v *visit) histories() (*histories, error) {
	return v.page.histories.get(historyLifetime, func() (*histories, error) {
		all, err := v.page.inspector.Traffic(context.WithoutCancel(v.ctx), traffic.Query{History: true, Totals: true})
		h := &histories{at: all.At, byService: map[string]traffic.Series{}}
		for _, f := range all.Flows {
			h.total.Add(f.Series)
			if s := v.byName[f.Service]; s != nil {
				sum := h.byService[s.Name]
				sum.Add(f.Series)
				h.byService[s.Name] = sum
			}
		}
		return h, err
	})
}

// TotalCharts draws all reported requests.
func (v *visit) TotalCharts() ([]chart, error) {
	h, err := v.histories()
	if err != nil {
		return nil, err
	}
	return chartsOf(h.total, h.at, v.total), nil
}

// ServiceCharts draws the requests for one service.
func (v *visit) ServiceCharts(s *service) ([]chart, error) {
	h, err := v.histories()
	if err != nil {
		return nil, err
	}
	return chartsOf(h.byService[s.Name], h.at, s.Load), nil
}

// serviceRow is a service with the chart that its row has, if it has had requests.
type serviceRow struct {
	*service
	Sparkline *sparkline
}

// ServiceRows adds the charts to some services.
func (v *visit) ServiceRows(services listing[*service]) (listing[serviceRow], error) {
	rows := listing[serviceRow]{position: services.position}
	h, err := v.histories()
	if err != nil {
		return rows, err
	}
	for _, s := range services.Rows {
		r := serviceRow{service: s}
		if history := h.byService[s.Name]; len(history.History) > 0 {
			r.Sparkline = new(sparklineOf(history, h.at))
		}
		rows.Rows = append(rows.Rows, r)
	}
	return rows, nil
}
