package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/netaddr"
)

// MergedStatus is the [Status] of several replicas. Where they disagree is among its problems.
type MergedStatus struct {
	Replicas []Replica        `json:"replicas"`
	Sources  []ReplicaSource  `json:"sources"`
	Proxies  []Proxy          `json:"proxies"`
	Problems []ReplicaProblem `json:"problems"`
}

// Replica is one server that was asked.
type Replica struct {
	Address string `json:"address"`
	// Error is why it gave no status.
	Error   string `json:"error,omitempty"`
	Proxies int    `json:"proxies"`
}

// ReplicaSource is a source as one replica has it.
type ReplicaSource struct {
	watch.SourceStatus
	Replica string `json:"replica"`
}

// ReplicaProblem is a problem and the replicas that report it. A disagreement has none.
type ReplicaProblem struct {
	catalog.Problem
	Replicas []string `json:"replicas,omitempty"`
}

// MergeStatus asks several replicas for their status and compares them. It fails only if none answers.
func MergeStatus(ctx context.Context, addresses []netaddr.Address, tokenFile string) (MergedStatus, error) {
	merged := MergedStatus{Sources: []ReplicaSource{}, Proxies: []Proxy{}, Problems: []ReplicaProblem{}}
	var statuses []Answer[Status]
	var up []netaddr.Address
	var failures error
	for _, answer := range OnEach(ctx, addresses, tokenFile, (*Client).Status) {
		merged.add(answer)
		failures = errors.Join(failures, answer.Err)
		if answer.Err == nil {
			statuses, up = append(statuses, answer), append(up, answer.Address)
		}
	}
	if len(statuses) == 0 {
		return merged, failures
	}
	slices.SortStableFunc(merged.Sources, func(a, b ReplicaSource) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortStableFunc(merged.Proxies, func(a, b Proxy) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Node, b.Node)) })

	askDigests := func() []Answer[[]Digest] { return OnEach(ctx, up, tokenFile, (*Client).Digests) }
	for _, problem := range slices.Concat(compareSources(statuses), compareCatalogs(ctx, askDigests)) {
		merged.Problems = append(merged.Problems, ReplicaProblem{Problem: problem})
	}
	merged.Problems = append(merged.Problems, uniteProblems(statuses)...)
	return merged, nil
}

// add adds one replica with its sources and proxies, or the problem that it did not answer.
func (m *MergedStatus) add(answer Answer[Status]) {
	replica := Replica{Address: answer.Address.String(), Proxies: len(answer.Value.Proxies)}
	if answer.Err != nil {
		replica.Error = answer.Err.Error()
		down := replicaWarning(replica.Address, replica.Error, "start it, or correct --admin-addr and --admin-token-file")
		m.Problems = append(m.Problems, ReplicaProblem{Problem: down})
	}
	m.Replicas = append(m.Replicas, replica)
	for _, source := range answer.Value.Sources {
		m.Sources = append(m.Sources, ReplicaSource{source, replica.Address})
	}
	for _, proxy := range answer.Value.Proxies {
		proxy.Replica = replica.Address
		m.Proxies = append(m.Proxies, proxy)
	}
}

// uniteProblems lists each problem once. Replicas of different versions may differ in its kind, and
// in its severity, which is then that of an error.
func uniteProblems(statuses []Answer[Status]) (united []ReplicaProblem) {
	places := map[catalog.Problem]int{}
	for _, answer := range statuses {
		for _, problem := range answer.Value.Problems {
			words := catalog.Problem{Subject: problem.Subject, Source: problem.Source, Cause: problem.Cause, Fix: problem.Fix}
			place, known := places[words]
			if !known {
				place, places[words] = len(united), len(united)
				united = append(united, ReplicaProblem{Problem: problem})
			}
			if problem.Severity == catalog.SeverityError {
				united[place].Severity = catalog.SeverityError
			}
			united[place].Replicas = slices.Compact(append(united[place].Replicas, answer.Address.String()))
		}
	}
	return united
}
