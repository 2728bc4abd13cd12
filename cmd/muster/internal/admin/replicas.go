package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/wakeup"
)

// MergedStatus is the [Status] of several replicas. Where they disagree is among its problems.
type MergedStatus struct {
	Replicas []Replica        `json:"replicas"`
	Sources  []ReplicaSource  `json:"sources"`
	Proxies  []Proxy          `json:"proxies"`
	Problems []ReplicaProblem `json:"problems"`
	// Certificates are those of ACME, as the first replica that has any sees them.
	Certificates []explain.Certificate `json:"certificates,omitempty"`
	// Overrides are the drains and the freeze that are in force, and Waiting the changes that the freeze holds back.
	Overrides []Override         `json:"overrides,omitempty"`
	Waiting   []override.Waiting `json:"waiting,omitempty"`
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

	merged.mergeOverrides(statuses)
	askDigests := func() []Answer[[]Digest] { return OnEach(ctx, up, tokenFile, (*Client).Digests) }
	for _, problem := range slices.Concat(compareSources(statuses), compareAccounts(statuses), compareCatalogs(ctx, askDigests)) {
		merged.Problems = append(merged.Problems, ReplicaProblem{Problem: problem})
	}
	merged.Problems = append(merged.Problems, uniteProblems(statuses)...)
	// Together the replicas know which sidecars are connected nowhere, where each alone can only infer it.
	if absent, known := absentEverywhere(OnEach(ctx, up, tokenFile, (*Client).Unconnected)); known && len(up) == len(addresses) {
		merged.Problems = slices.DeleteFunc(merged.Problems, func(p ReplicaProblem) bool { return p.Kind == catalog.ProblemSidecarAbsent })
		for _, problem := range absent {
			merged.Problems = append(merged.Problems, ReplicaProblem{Problem: problem})
		}
	}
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
	if len(m.Certificates) == 0 {
		m.Certificates = answer.Value.Certificates
	}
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

const (
	// replicasSource is the source of the problems that no single replica can see.
	replicasSource = "replicas"
	// settleTime lets a change that is on its way reach every replica.
	settleTime = time.Second
)

// comparison collects what each replica reports of some named things, such as sources or services.
type comparison struct {
	replicas []string
	// values is keyed by the thing's name, and then by the replica.
	values map[string]map[string]string
}

func (c *comparison) add(name, replica, value string) {
	if c.values[name] == nil {
		c.values[name] = map[string]string{}
	}
	c.values[name][replica] = value
}

// differences describes which replica has which value, for each name on which they differ.
func (c *comparison) differences() map[string]string {
	differences := map[string]string{}
	for name, values := range c.values {
		byValue := map[string][]string{}
		for _, replica := range c.replicas {
			value := cmp.Or(values[replica], "absent")
			byValue[value] = append(byValue[value], replica)
		}
		if len(byValue) == 1 {
			continue
		}
		var parts []string
		for _, value := range slices.Sorted(maps.Keys(byValue)) {
			parts = append(parts, value+" on "+strings.Join(byValue[value], ", "))
		}
		differences[name] = strings.Join(parts, "; ")
	}
	return differences
}

// problemsOf makes a problem of each difference. The kind says what its name is the name of.
func problemsOf(kind catalog.SubjectKind, differences map[string]string, fix string) (problems []catalog.Problem) {
	for _, name := range slices.Sorted(maps.Keys(differences)) {
		cause := "the replicas disagree: " + differences[name]
		problems = append(problems, problem.Error(catalog.Subject{Kind: kind, Name: name}, replicasSource, cause, fix))
	}
	return problems
}

// replicaWarning is the problem of a replica that did not answer.
func replicaWarning(replica, cause, fix string) catalog.Problem {
	return catalog.Problem{Subject: "replica " + replica, Source: replicasSource, Cause: cause, Fix: fix, Severity: catalog.SeverityWarning}
}

// compareSources reports the sources that are not in the same state on every replica.
func compareSources(statuses []Answer[Status]) []catalog.Problem {
	states := comparison{values: map[string]map[string]string{}}
	for _, answer := range statuses {
		states.replicas = append(states.replicas, answer.Address.String())
		for _, source := range answer.Value.Sources {
			states.add(source.Name, answer.Address.String(), SourceState(source))
		}
	}
	return problemsOf(catalog.SubjectSource, states.differences(), "give each replica the same sources, and the same access to them")
}

// compareAccounts reports the resolvers for which replicas have different ACME accounts, as they do if each has its own store.
func compareAccounts(statuses []Answer[Status]) (problems []catalog.Problem) {
	type resolver struct{ gateway, name string }
	first, reported := map[resolver]Answer[string]{}, map[resolver]bool{}
	for _, answer := range statuses {
		for _, c := range answer.Value.Certificates {
			switch key := (resolver{c.Gateway, c.Resolver}); {
			case c.Account == "" || reported[key]:
			case first[key].Value == "":
				first[key] = Answer[string]{Address: answer.Address, Value: c.Account}
			case first[key].Value != c.Account:
				reported[key] = true
				cause := fmt.Sprintf("the replicas %s and %s have different ACME accounts for resolver %s", first[key].Address, answer.Address, c.Resolver)
				problems = append(problems, problem.Error(problem.Gateway(c.Gateway), replicasSource, cause,
					"give all replicas one --store; until then orders may fail, and a gateway that changes replica may lose certificates"))
			}
		}
	}
	return problems
}

// SourceState says in a word whether a source can be read: failing, loading or ok.
func SourceState(source watch.SourceStatus) string {
	switch {
	case source.Error != "":
		return "failing"
	case !source.Ready:
		return "loading"
	}
	return "ok"
}

// compareCatalogs reports the services whose digests differ, and still do after settleTime.
func compareCatalogs(ctx context.Context, ask func() []Answer[[]Digest]) []catalog.Problem {
	differences, unknown := compareDigests(ask())
	if len(differences) > 0 {
		earlier := differences
		wakeup.Sleep(ctx, settleTime)
		differences, unknown = compareDigests(ask())
		maps.DeleteFunc(differences, func(service, _ string) bool { return earlier[service] == "" })
	}
	const fix = "compare muster endpoints for it on each; look for a source that lags, or another configuration or version of Muster"
	return append(unknown, problemsOf(catalog.SubjectService, differences, fix)...)
}

// compareDigests returns the services that differ, and a warning for each replica that gave no digests. It leaves
// out the replicas' own services.
func compareDigests(answers []Answer[[]Digest]) (differences map[string]string, unknown []catalog.Problem) {
	content, own := comparison{values: map[string]map[string]string{}}, map[string]bool{}
	for _, answer := range answers {
		replica := answer.Address.String()
		if answer.Err != nil {
			unknown = append(unknown, replicaWarning(replica, "its catalog cannot be compared: "+answer.Err.Error(), "ask again once it is ready"))
			continue
		}
		content.replicas = append(content.replicas, replica)
		for _, each := range answer.Value {
			content.add(each.Service, replica, each.Digest+" from "+each.Source)
			own[each.Service] = own[each.Service] || each.Own
		}
	}
	maps.DeleteFunc(content.values, func(service string, _ map[string]string) bool { return own[service] })
	return content.differences(), unknown
}
