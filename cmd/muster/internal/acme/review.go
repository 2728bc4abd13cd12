package acme

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/fleet"
)

// job is some work on one record, which needs the lock.
type job struct {
	key string
	run func(context.Context)
	// isRetry puts it behind the others.
	isRetry bool
}

// review is the state of one comparison of the records with the demand.
type review struct {
	*snapshot
	manager *Manager
	now     time.Time

	jobs          []job
	statuses      []explain.Certificate
	problems      []catalog.Problem
	answeredSince map[answer]time.Time
}

// review brings the supplies, the statuses and the problems up to date, and returns what is due.
func (m *Manager) review(now time.Time) []job {
	var demands map[string]fleet.CertificateDemand
	if len(m.resolvers()) > 0 {
		demands = m.options.Demand()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r := &review{snapshot: m.mirror.current.Load(), manager: m, now: now, answeredSince: map[answer]time.Time{}}
	supplies := map[string]fleet.ACMESupply{}
	for _, g := range m.gateways {
		demand, isKnown := demands[g.name]
		n := findNeeds(g, demand, r.records, now)
		supplies[g.name] = fleet.ACMESupply{Certificates: n.served(), Answers: r.answers(g, n), Unknown: r.isUnknown(g)}
		if isKnown {
			r.schedule(g, n)
		}
	}
	if len(m.gateways) > 0 {
		r.reportStore()
	}
	if len(supplies)+len(m.supplies) > 0 && !reflect.DeepEqual(supplies, m.supplies) {
		m.suppliesChanged.Store(true)
	}
	m.supplies, m.statuses, m.answeredSince = supplies, r.statuses, r.answeredSince
	m.problems.Set("certificates", r.problems)
	if !r.isWritable(now) {
		return nil
	}
	slices.SortStableFunc(r.jobs, func(a, b job) int { return trueFirst(b.isRetry, a.isRetry) })
	return r.jobs
}

func (r *review) accountOf(by *resolver) *record { return r.records[by.scope.keyOf(nil)] }

// isUnknown reports whether the store may have certificates for a fleet that this replica has never seen. An acme.json
// says nothing of that, since it may be months old.
func (r *review) isUnknown(g *gateway) bool {
	return !r.manager.released && !r.isRead && slices.ContainsFunc(g.resolvers, func(by *resolver) bool { return !r.manager.copied[by.scope] })
}

// schedule adds the jobs that are due for a fleet, and describes its certificates.
func (r *review) schedule(g *gateway, n *needs) {
	allowances := map[*resolver]*allowance{}
	for _, by := range g.resolvers {
		allowances[by] = newAllowance(by, g.hasSeveralNamespaces, r.records, r.now)
	}
	hasGateway := sync.OnceValue(func() bool { return r.manager.options.HasGateway(g.name) })
	for _, each := range n.all {
		waiting := r.obstacle(each, allowances[each.resolver], hasGateway)
		switch account, record := r.accountOf(each.resolver), each.record; {
		case waiting == noObstacle:
			run := func(ctx context.Context) { r.manager.order(ctx, each, account) }
			r.jobs = append(r.jobs, job{each.key(), run, record != nil && record.Failure.Count > 0})
		case waiting == notDue && r.now.After(record.Renewal.NextCheck) && !record.unsaved:
			r.jobs = append(r.jobs, job{each.key(), func(ctx context.Context) { r.manager.checkRenewal(ctx, each) }, true})
		}
		r.describe(each, waiting)
	}
	for _, record := range g.certificatesAmong(r.records) {
		if record.isIssued() && !n.renews(record) {
			r.describeUnused(record)
		}
	}
	for _, record := range n.obsolete() {
		r.jobs = append(r.jobs, job{record.storeKey(), func(ctx context.Context) { r.manager.mirror.remove(ctx, record) }, true})
	}
}

// obstacle is why a certificate is not ordered now.
type obstacle uint8

const (
	noObstacle obstacle = iota
	notDue
	noStore
	noAccount
	damagedRecord
	overAllowance
	backingOff
	noGateway
)

func (r *review) obstacle(n *need, allowed *allowance, hasGateway func() bool) obstacle {
	switch account := r.accountOf(n.resolver); {
	case n.record.isIssued() && r.now.Before(n.record.renewAt()):
		return notDue
	case !r.isWritable(r.now):
		return noStore
	case account == nil || account.unsaved:
		return noAccount
	case r.damaged[n.key()] != nil:
		return damagedRecord
	case n.record == nil && n.service != "" && !allowed.take(n.service):
		return overAllowance
	case n.record != nil && r.now.Before(n.record.Failure.retryAt(r.manager.configuredAt)):
		return backingOff
	case !n.resolver.UsesDNS() && (!r.isAnswered(n) || !hasGateway()):
		return noGateway
	}
	return noObstacle
}
