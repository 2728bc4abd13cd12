package report

import (
	"net/netip"
	"slices"

	"github.com/muster/muster/internal/model/traffic"
)

// Tally sums up a proxy's traffic into a [Report]. It passes over what would exceed a report's limits. The zero value is empty.
type Tally struct {
	report   Report
	clusters map[string]int
	hosts    map[hostKey]int
	routes   map[Place]int
	failures map[failureKey]int
}

type hostKey struct {
	cluster string
	address netip.AddrPort
}

type failureKey struct {
	Place
	cause traffic.Cause
}

// Report returns the sums so far.
func (t *Tally) Report() Report { return t.report }

// AddRequest counts an entry for its route, as so many requests. Its host gets only the latency, since Envoy itself counts
// the attempts there.
func (t *Tally) AddRequest(e *Entry, weight uint64) {
	counts := e.Counts
	counts.Requests, counts.Errors, counts.ConnectFailures = counts.Requests*weight, counts.Errors*weight, counts.ConnectFailures*weight
	for i := range counts.Latency {
		counts.Latency[i] *= weight
	}
	place := Place{Route: e.Route, Cluster: e.Cluster}
	i, known := t.routes[place]
	if !known && t.isFull() {
		return
	}
	cluster := t.cluster(e.Cluster)
	if !known {
		i, cluster.Routes = len(cluster.Routes), append(cluster.Routes, Route{Name: e.Route})
		t.routes[place] = i
	}
	cluster.Routes[i].Add(counts)
	if e.Reached() && counts.Latency != (traffic.Histogram{}) {
		t.AddHost(e.Cluster, Host{Address: e.Host, Counts: traffic.Counts{Latency: counts.Latency}})
	}
}

// AddHost adds to the counts of a cluster's host, and keeps the graver verdict.
func (t *Tally) AddHost(clusterName string, host Host) {
	key := hostKey{clusterName, host.Address}
	i, known := t.hosts[key]
	if !known && t.isFull() {
		return
	}
	cluster := t.cluster(clusterName)
	if !known {
		i, cluster.Hosts = len(cluster.Hosts), append(cluster.Hosts, Host{Address: host.Address})
		t.hosts[key] = i
	}
	cluster.Hosts[i].Add(host.Counts)
	cluster.Hosts[i].Verdict = max(cluster.Hosts[i].Verdict, host.Verdict)
}

// AddFailure counts an entry that has a cause, as so many failures.
func (t *Tally) AddFailure(e *Entry, weight uint64) {
	key := failureKey{e.Place, e.Cause}
	i, known := t.failures[key]
	if !known && len(t.failures) == MaxFailures {
		return
	}
	if !known {
		if t.failures == nil {
			t.failures = map[failureKey]int{}
		}
		i, t.report.Failures = len(t.report.Failures), append(t.report.Failures, Failure{Place: e.Place, Cause: e.Cause})
		t.failures[key] = i
	}
	f := &t.report.Failures[i]
	f.Count += weight
	f.Samples = slices.Insert(f.Samples[:min(len(f.Samples), traffic.MaxSamples-1)], 0, e.Sample)
}

func (t *Tally) isFull() bool { return len(t.hosts)+len(t.routes) == MaxItems }

func (t *Tally) cluster(name string) *Cluster {
	if t.clusters == nil {
		t.clusters, t.hosts, t.routes = map[string]int{}, map[hostKey]int{}, map[Place]int{}
	}
	i, known := t.clusters[name]
	if !known {
		i, t.report.Clusters = len(t.report.Clusters), append(t.report.Clusters, Cluster{Name: name})
		t.clusters[name] = i
	}
	return &t.report.Clusters[i]
}
