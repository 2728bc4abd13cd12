package reports

import (
	"net/netip"
	"strings"
	"time"

	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

const (
	// A caller may have minFailures and two more for each of its clusters, up to maxFailures. The oldest makes room.
	minFailures, maxFailures = 16, 1024
	// failurePause ends a run of failures, after which they are counted anew.
	failurePause = time.Minute
)

// entry is one report while it is being entered.
type entry struct {
	*store
	from   *reporter
	view   *cache.View
	caller traffic.Caller
	tables *callerTables
	at     time.Time
}

// enter adds a report to the tables, as far as it is about what its proxy was sent.
func (s *store) enter(next submission) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := entry{store: s, from: next.from, view: next.view, caller: next.from.callerIn(next.view), at: s.now()}
	s.entered++
	s.sweep(e.at)
	defer s.boundDecoded(len(next.encoded))
	if err := next.decode(&s.decoded, next.encoded); err != nil {
		return
	}
	if e.tables = s.callers[e.caller]; e.tables == nil {
		e.tables = &callerTables{flows: map[flowKey]*series{}}
		s.callers[e.caller] = e.tables
	}
	r := e.from
	r.view, r.lastReport, r.sampled, r.hasVerdicts, r.verdicts = e.view, e.at, s.decoded.Sampled, s.decoded.HasVerdicts, nil
	for i := range s.decoded.Clusters {
		e.addCluster(&s.decoded.Clusters[i])
	}
	for _, failure := range s.decoded.Failures {
		e.addFailure(failure)
	}
}

// boundDecoded notes the length of a report that has been decoded, and drops its lists once they may have grown large.
func (s *store) boundDecoded(length int) {
	if s.decodedBytes += length; s.decodedBytes > maxDecodedBytes {
		s.decoded, s.decodedBytes = report.Report{}, 0
	}
}

// clusterOf returns the destination of a cluster, or nil for one that is no service's. It reports whether the proxy was sent
// the cluster. A request that got to none has the empty name.
func (e *entry) clusterOf(cluster string) (_ *destination, wasSent bool) {
	if of, found := e.view.TargetOf(cluster); found {
		return e.destination(of), true
	}
	return nil, cluster == "" || e.view.Sets[resource.Cluster].Find(cluster) != nil
}

func (e *entry) addCluster(cluster *report.Cluster) {
	d, wasSent := e.clusterOf(cluster.Name)
	if !wasSent {
		return
	}
	var key flowKey
	if d != nil {
		key.service = d.service
		e.addHosts(cluster, d)
	}
	for i := range cluster.Routes {
		key.route = e.routeName(cluster.Routes[i].Name)
		flow := e.tables.flows[key]
		if flow == nil && len(e.tables.flows) < maxFlows {
			flow = &series{}
			e.tables.flows[key] = flow
		}
		if flow != nil {
			flow.add(&cluster.Routes[i].Counts, e.at)
		}
	}
}

func (e *entry) addHosts(cluster *report.Cluster, d *destination) {
	for i := range cluster.Hosts {
		host := &cluster.Hosts[i]
		m := e.memberAt(d, host.Address)
		if m == nil {
			continue
		}
		if host.Verdict != report.InUse {
			e.from.addVerdict(m.instanceKey, host.Verdict)
		}
		if host.Requests > 0 || host.Counts != (traffic.Counts{}) {
			e.seriesOf(m).add(&host.Counts, e.at)
		}
	}
}

// routeName returns the name of a route if the proxy was sent one of that name, and otherwise the empty one.
func (e *entry) routeName(route string) name {
	if route == "" {
		return name{}
	}
	for _, table := range e.view.Sets[resource.RouteTable] {
		names, known := e.routeNames[table.Hash]
		if !known {
			names = routeNamesIn(table.Body)
			e.routeNames[table.Hash] = names
		}
		if found, wasSent := names[route]; wasSent {
			return found
		}
	}
	return name{}
}

// routeNamesIn reads the names of the routes in an encoded RouteConfiguration, which would be slow to decode whole.
func routeNamesIn(table []byte) map[string]name {
	const virtualHosts, routes, routeName = 2, 3, 14
	names := map[string]name{}
	for host := range fieldsNumbered(string(table), virtualHosts) {
		for route := range fieldsNumbered(host, routes) {
			for text := range fieldsNumbered(route, routeName) {
				found := nameOf(text)
				names[textOf(found)] = found
			}
		}
	}
	return names
}

// addFailure keeps none of the report's own texts, which are parts of all of it.
func (e *entry) addFailure(reported report.Failure) {
	listener := e.view.Sets[resource.Listener].Find(reported.Listener)
	d, wasSent := e.clusterOf(reported.Cluster)
	if listener == nil || !wasSent || reported.Count == 0 {
		return
	}
	key := traffic.FailureKey{
		Caller: e.caller, Listener: listener.Name, Route: textOf(e.routeName(reported.Route)), Inbound: cache.IsInbound(listener.Name),
		Cause: traffic.LocalReply,
	}
	if reported.Cause.IsKnown() {
		key.Cause = traffic.Cause(strings.Clone(string(reported.Cause)))
	}
	if key.Inbound {
		key.Service = e.caller.Name
	} else if d != nil {
		key.Service = textOf(d.service)
	}
	added := traffic.Failure{Count: reported.Count, First: e.at, Last: e.at}
	for _, sample := range reported.Samples {
		sample.At, sample.Instance = e.at, e.instanceOf(d, sample.Instance)
		added.Samples = append(added.Samples, report.Redacted(sample))
	}
	failure := e.failure(key)
	if e.at.Sub(failure.Last) > failurePause {
		failure.Count, failure.First = 0, time.Time{}
	}
	failure.Add(added)
}

// instanceOf returns an address if it is one of a destination's, which may be nil, and otherwise "".
func (e *entry) instanceOf(d *destination, address string) string {
	parsed, err := netip.ParseAddrPort(address)
	if d == nil || err != nil || e.memberAt(d, parsed) == nil {
		return ""
	}
	return parsed.String()
}

// failure returns the caller's failure of a key, which may be new.
func (e *entry) failure(key traffic.FailureKey) *traffic.Failure {
	failures := e.tables.failures
	if known := failures[key]; known != nil {
		return known
	}
	if failures == nil {
		failures = map[traffic.FailureKey]*traffic.Failure{}
		e.tables.failures = failures
	}
	if len(failures) >= min(minFailures+2*len(e.view.Sets[resource.Cluster]), maxFailures) {
		var oldest *traffic.Failure
		for _, each := range failures {
			if oldest == nil || each.Last.Before(oldest.Last) {
				oldest = each
			}
		}
		delete(failures, oldest.FailureKey)
	}
	failures[key] = &traffic.Failure{FailureKey: key}
	return failures[key]
}
