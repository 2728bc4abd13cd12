package acme

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/problem"
)

// source is that of the manager's problems.
const source = "acme"

// Problems lists what keeps certificates from being issued or renewed.
func (m *Manager) Problems() []catalog.Problem { return m.problems.All() }

// reasons complete the status of a certificate that is due.
var reasons = map[obstacle]string{
	noObstacle:    "it is being ordered",
	noStore:       "it waits for the store",
	noAccount:     "it waits for the resolver's account",
	damagedRecord: "its record in the store cannot be read",
	overAllowance: "tags have caused as many orders as the resolver allows in a day",
	noGateway:     "it waits for a gateway of this server that can answer the challenge",
}

// describe adds a need's status, and its problem if it has one.
func (r *review) describe(n *need, waiting obstacle) {
	record := cmp.Or(n.record, &record{})
	status := explain.Certificate{
		Gateway: n.resolver.scope.Gateway, Resolver: n.resolver.Name, Names: n.names,
		State: explain.CertificatePending, Reason: reasons[waiting], Usable: record.isValid(r.now),
	}
	if account := r.accountOf(n.resolver); account != nil && !account.unsaved {
		status.Account = thumbprintOf(account)
	}
	if record.isIssued() {
		status.State, status.NotAfter, status.RenewAt = explain.CertificateRenewing, record.certificate.NotAfter, record.renewAt()
	}
	var fix string
	switch {
	case waiting == notDue:
		status.State = explain.CertificateValid
	case waiting == overAllowance:
		fix = "raise the resolver's orders_per_day, of which one service or namespace may use only a part, or ask for a wildcard; otherwise it is ordered within a day"
	case record.Failure.Count > 0:
		status.Reason, status.RetryAt = record.Failure.Cause, record.Failure.retryAt(r.manager.configuredAt)
		fix = adviceFor(n.resolver, record.Failure) + "; it is tried again by itself, and sooner after a restart"
	case record.isIssued() && !status.Usable:
		fix = "remove that obstacle; until then clients refuse the certificate"
	}
	if fix != "" {
		status.State = explain.CertificateFailing
		verb, report := "has no valid certificate for", problem.Error
		if status.Usable {
			verb, report = "cannot renew the certificate for", problem.Warning
		}
		cause := fmt.Sprintf("gateway %s %s %s: %s", status.Gateway, verb, strings.Join(n.names, ", "), status.Reason)
		found := report(catalog.Subject{}, source, cause, fix)
		found.Subject = "certificate " + n.names[0]
		r.problems = append(r.problems, found)
	}
	r.statuses = append(r.statuses, status)
}

func adviceFor(by *resolver, f failure) string {
	switch {
	case !f.Refused:
		return "check the keys of resolver " + by.Name + ", and that this server reaches the CA and any DNS provider"
	case by.UsesDNS():
		return "check the CA's answer, and that the provider serves the name's public zone"
	}
	return "check the CA's answer, that the name leads to the gateways on port 80, and that all replicas have one --store"
}

func (r *review) describeUnused(record *record) {
	r.statuses = append(r.statuses, explain.Certificate{
		Gateway: record.Gateway, Resolver: record.Resolver, Names: record.Names, NotAfter: record.certificate.NotAfter,
		State: explain.CertificateUnused, Reason: "no route needs it, so it is not renewed", Usable: record.isValid(r.now),
	})
}

func storeProblem(severity catalog.Severity, cause, fix string) catalog.Problem {
	return catalog.Problem{Subject: "store", Source: source, Severity: severity, Cause: cause, Fix: fix}
}

// reportStore adds the problems of the store. Its outage costs traffic only on a replica that has never read it.
func (r *review) reportStore() {
	if err := r.failure(r.now); err != nil {
		severity, meanwhile := catalog.SeverityWarning, "the known certificates are served, and none is ordered or renewed"
		if slices.ContainsFunc(r.manager.gateways, r.isUnknown) {
			severity, meanwhile = catalog.SeverityError, "this server has no certificates, and gateways keep what they came with"
		}
		r.problems = append(r.problems, storeProblem(severity, err.Error(), "restore it, or correct --store; until then "+meanwhile))
	}
	for _, key := range slices.Sorted(maps.Keys(r.damaged)) {
		r.problems = append(r.problems, storeProblem(catalog.SeverityError, fmt.Sprintf("%s: %v", key, r.damaged[key]),
			"upgrade this server, or restore or delete that entry; until then it is neither overwritten nor ordered again"))
	}
}

func (m *Manager) reportCopy(err error) {
	var problems []catalog.Problem
	if err != nil {
		problems = append(problems, storeProblem(catalog.SeverityWarning, fmt.Sprintf("%s cannot be written: %v", m.copyFile().Path, err),
			"make room, or correct --state-dir; until then a restart needs the store"))
	}
	m.problems.Set("copy", problems)
}

// checkResolvers reports what is wrong with the resolvers' files and variables, long before a renewal would show it.
func (m *Manager) checkResolvers() {
	var problems []catalog.Problem
	for _, r := range m.resolvers() {
		about := problem.Gateway(r.scope.Gateway)
		if _, err := r.connect(m.logger); err != nil {
			problems = append(problems, problem.Error(about, source, fmt.Sprintf("resolver %s: %v", r.Name, err),
				"correct it; until then the resolver orders and renews nothing"))
		}
		m.mu.Lock()
		err := cmp.Or(m.takeOvers[r], &takeOverFile{}).err
		m.mu.Unlock()
		if err == nil {
			continue
		}
		found := problem.Warning(about, source, fmt.Sprintf("resolver %s: take_over %s: %v", r.Name, r.TakeOver, err),
			"correct that, or remove take_over if there is nothing more to take")
		if !errors.Is(err, errNothingToTake) && m.mirror.current.Load().records[r.scope.keyOf(nil)] == nil {
			found.Severity, found.Fix = catalog.SeverityError, found.Fix+"; until then nothing is ordered"
		}
		problems = append(problems, found)
	}
	m.problems.Set("resolvers", problems)
}
