package inspect

import (
	"context"
	"time"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/inspect/monitor"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/wakeup"
	"github.com/muster/muster/xds"
)

// The monitor observes the server after each idlePause, and for a question once askedPause has passed. In a large site both grow with
// the time that an observation takes, so that the first costs a hundredth of a core and the second a fiftieth.
var (
	idlePause  = pause{least: 5 * time.Second, perCost: 100}
	askedPause = pause{least: time.Second, perCost: 50}
)

// pause is the time between two observations.
type pause struct {
	least   time.Duration
	perCost int
}

// maxPause keeps one slow observation, as on a busy machine, from delaying the next for long.
const maxPause = 15 * time.Second

func (p pause) after(cost time.Duration) time.Duration {
	return min(max(p.least, time.Duration(p.perCost)*cost), maxPause)
}

// Monitor raises the problems of run time until ctx ends. An inspector on which it is not called has none of those, and no reports.
// That keeps them out of muster check, whose verdict on a deploy must not depend on what happens to be down.
func (in *Inspector) Monitor(ctx context.Context, m *monitor.Monitor) {
	in.monitor.Store(m)
	select {
	case <-in.xds.Ready():
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		in.observe()
		wakeup.Sleep(ctx, idlePause.after(time.Duration(in.observationCost.Load())))
	}
}

// observe returns the monitor's conclusions, after an observation if the last is too old.
func (in *Inspector) observe() monitor.Result {
	m := in.monitor.Load()
	if m == nil || !in.isReady() {
		return monitor.Result{}
	}
	in.observing.Lock()
	defer in.observing.Unlock()
	if began := time.Now(); began.Sub(in.observedAt) >= askedPause.after(time.Duration(in.observationCost.Load())) {
		services, registrations := in.catalog.Services(), in.registrations()
		proxies := lists.Map(in.xds.Proxies(), func(p xds.ProxyStatus) monitor.Proxy {
			return monitor.Proxy{Sidecar: registrationOf(p, registrations), Node: p.Node, Address: p.Address, LaunchRecord: p.LaunchRecord}
		})
		m.Observe(monitor.Observation{
			At: began, Services: services, Reports: explain.NewReports(in.snapshot, services), Proxies: proxies,
			Used: func() map[string]bool { return in.facts().Used() },
		})
		in.observedAt = time.Now()
		in.observationCost.Store(int64(in.observedAt.Sub(began)))
	}
	return m.Result()
}

func (in *Inspector) snapshot(q traffic.Query) traffic.Snapshot { return traffic.SnapshotOf(in.xds, q) }

// Reports returns what proxies have reported by now, to judge services and instances by.
func (in *Inspector) Reports() *explain.Reports {
	return explain.NewReports(in.snapshot, in.catalog.Services()).WithAbsent(in.observe().Absent)
}

// liveFacts are the facts with the reports, on a server that runs.
func (in *Inspector) liveFacts() explain.Facts {
	facts := in.facts()
	if in.monitor.Load() != nil {
		facts.Reports = in.Reports()
	}
	return facts
}

// Traffic returns what proxies have reported. For one service, it also names the instances behind the addresses.
func (in *Inspector) Traffic(_ context.Context, q traffic.Query) (admin.Traffic, error) {
	if !in.isReady() {
		return admin.Traffic{}, admin.ErrNotReady
	}
	if q.Service == "" {
		return admin.Traffic{Snapshot: in.snapshot(q)}, nil
	}
	service, err := findService(in.catalog.Services(), q.Service)
	if err != nil {
		// A backend, or a service that has gone, may have had requests all the same.
		if s := in.snapshot(q); len(s.Flows) > 0 {
			return admin.Traffic{Snapshot: s, Service: q.Service}, nil
		}
		return admin.Traffic{}, err
	}
	q.Service = service.Name.String()
	reports := in.Reports()
	return admin.Traffic{Snapshot: in.snapshot(q), Service: q.Service, Members: lists.Map(service.Endpoints, func(e merged.Endpoint) admin.Member {
		_, verdict := reports.Endpoint(service, e)
		return admin.Member{ID: e.ID, Node: e.Node, Source: e.Source, Dialled: explain.Dialled(service, &e), Envoy: verdict, Reason: e.Reason}
	})}, nil
}

// Unconnected lists the registered sidecars that are not connected to this server. It never returns nil.
func (in *Inspector) Unconnected(context.Context) ([]monitor.Unconnected, error) {
	if !in.isReady() {
		return nil, admin.ErrNotReady
	}
	return append([]monitor.Unconnected{}, in.observe().Unconnected...), nil
}
