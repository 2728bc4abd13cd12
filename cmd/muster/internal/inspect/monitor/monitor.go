// Package monitor turns what goes wrong at run time into problems: services with nothing serving, instances that proxies see fail,
// and sidecars that are not connected. Unlike a mistake in a registration, each of those also happens for a moment in every
// deploy, so it is a problem only once it has lasted.
package monitor

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
)

const (
	// settleTime is how long a fault of something that has worked must last.
	settleTime = 5 * time.Second
	// startTime is how long a new instance or sidecar may take to start.
	startTime = time.Minute
	// A problem that comes back within relapseTime of its end stays, from then on, until it has been away for calmTime.
	relapseTime = 5 * time.Minute
	calmTime    = 2 * time.Minute
)

// Observation is the state of a server at one moment.
type Observation struct {
	At       time.Time
	Services []*merged.Service
	Reports  *explain.Reports
	Proxies  []Proxy
	// Used returns the names of the services that something leads to. It is costly.
	Used func() map[string]bool
}

// Monitor follows a server through its observations. It is safe for concurrent use.
type Monitor struct {
	log *problem.Log[string]
	// own are the addresses at which the server itself serves xDS.
	own []netip.AddrPort

	mu       sync.Mutex
	services map[catalog.ServiceName]*serviceHistory
	sidecars map[merged.SidecarKey]*sidecarHistory
	faults   map[faultKey]*fault
	// used is the last result of [Observation.Used].
	used   map[string]bool
	usedAt time.Time
	// logged has the services of which a problem has been logged, and has not ended.
	logged map[string]bool
	result Result
}

// Result is what a monitor has concluded. It is immutable.
type Result struct {
	Problems []catalog.Problem
	// Absent has the instances whose inbound sidecars are known not to be connected.
	Absent map[explain.InstanceKey]bool
	// Unconnected are the sidecars that are not connected to this server, though they may be to another.
	Unconnected []Unconnected
}

// New returns a monitor that has observed nothing, for a server with some xDS addresses.
func New(logger *zap.Logger, own []netip.AddrPort) *Monitor {
	return &Monitor{log: problem.NewLog[string](logger), own: own, faults: map[faultKey]*fault{}, logged: map[string]bool{}}
}

// Result returns the conclusions of the last observation.
func (m *Monitor) Result() Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.result
}

// Observe takes in the next observation.
func (m *Monitor) Observe(o Observation) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followServices(o)
	m.result = Result{Absent: map[explain.InstanceKey]bool{}}
	signs := m.absentSidecars(o)
	o.Reports = o.Reports.WithAbsent(m.result.Absent)
	signs = slices.Concat(signs, m.emptyServices(o), m.failingInstances(o))
	m.result.Problems = condense(m.advance(o.At, signs))
	m.logChanges()
	m.addOutputs() // Only now, so that the log has none.
}

// faultKey names what can be at fault: a service, or one of its instances or sidecars.
type faultKey struct {
	explain.InstanceKey
	isSidecar bool
}

// sign is a fault as one observation shows it.
type sign struct {
	key     faultKey
	problem catalog.Problem
	// patience is how long it must last.
	patience time.Duration
	// reportedAt is set for one that is known from failed requests. Those must be in two reports, so that one burst is not enough.
	reportedAt time.Time
}

// fault is the course of a sign over time.
type fault struct {
	problem catalog.Problem
	// since and firstReport are from the first of the signs that have come without a break. since is zero during a break.
	since, firstReport time.Time
	lastSign           time.Time
	raised, relapsed   bool
	endedAt            time.Time
}

// advance updates the faults with the present signs, and returns the problems of those that are raised.
func (m *Monitor) advance(now time.Time, signs []sign) (problems []catalog.Problem) {
	for _, s := range signs {
		f := m.faults[s.key]
		if f == nil {
			f = &fault{}
			m.faults[s.key] = f
		}
		if f.since.IsZero() {
			f.since, f.firstReport = now, s.reportedAt
		}
		f.problem, f.lastSign = s.problem, now
		if !f.raised && now.Sub(f.since) >= s.patience && (s.reportedAt.IsZero() || s.reportedAt.Sub(f.firstReport) >= reportGap) {
			f.raised, f.relapsed = true, now.Sub(f.endedAt) < relapseTime
		}
	}
	for key, f := range m.faults {
		switch p := f.problem; {
		case f.lastSign.Equal(now) && f.raised:
			problems = append(problems, p)
		case f.lastSign.Equal(now):
		case f.raised && f.relapsed && now.Sub(f.lastSign) < calmTime && m.exists(key):
			f.since, p.Severity, p.Cause = time.Time{}, catalog.SeverityWarning, "this comes and goes, and has stopped for now: "+p.Cause
			problems = append(problems, p)
		case f.raised:
			f.since, f.raised, f.endedAt = time.Time{}, false, now
		case now.Sub(f.endedAt) >= relapseTime:
			delete(m.faults, key)
		default:
			f.since = time.Time{}
		}
	}
	slices.SortFunc(problems, problem.Compare)
	return problems
}

// logChanges logs the first problem of each service, and its end once the service has none. What happens in between would only
// repeat it for other instances.
func (m *Monitor) logChanges() {
	troubled := map[string]bool{}
	for _, p := range m.result.Problems {
		if name := p.About.Name; !troubled[name] && !m.logged[name] {
			m.log.Set(name, []catalog.Problem{p})
		}
		troubled[p.About.Name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(m.logged)) {
		if !troubled[name] {
			m.log.Set(name, nil)
		}
	}
	m.logged = troubled
}
