package explain

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/traffic"
)

// isFleet reports whether a caller has listeners and routes: a fleet, or an ingress or API gateway that is registered in Consul.
func isFleet(caller traffic.Caller) bool {
	kind := catalog.GatewayKind(caller.Kind)
	return kind == "gateway" || kind == catalog.IngressGateway || kind == catalog.APIGateway
}

// origin is whose requests a question is about. An empty field stands for any.
type origin struct {
	// caller is a fleet if isFleet, and otherwise a service.
	caller, route string
	isFleet       bool
}

func originOf(route Route) origin {
	o := origin{caller: route.Gateway, isFleet: true}
	if route.Protocol == "http" {
		o.route = route.Name
	}
	return o
}

// sent reports whether a caller's requests on a route are among the origin's. Some proxies do not name the route.
func (o origin) sent(caller traffic.Caller, route string) bool {
	return o.caller == "" || caller.Name == o.caller && isFleet(caller) == o.isFleet && (o.route == "" || route == "" || route == o.route)
}

// reported is how the requests of one origin fare at a pool.
type reported struct {
	share    float64
	cause    string
	succeeds bool
}

// observed returns a destination of a route's, with its instances and the reports on them.
func (ex *explainer) observed(to Destination, from origin) Pool {
	key := [2]string{from.caller, to.Cluster}
	pool, found := ex.pools[key]
	if !found {
		pool = Pool{Instances: to.Instances()}
		ex.Reports.addVerdicts(pool.Instances)
		ex.pools[key] = pool
	}
	pool.Target = to.Target
	pool.reported = ex.Reports.weigh(pool, from)
	return pool
}

// addReports adds to a pool what proxies have reported of its instances, and of an origin's requests for it.
func (ex *explainer) addReports(pool *Pool, from origin) {
	ex.Reports.addVerdicts(pool.Instances)
	pool.reported = ex.Reports.weigh(*pool, from)
}

// addVerdicts gives a verdict to each instance that gets traffic. Without reports it does nothing.
func (r *Reports) addVerdicts(instances []Instance) {
	for i := range instances {
		if instance := &instances[i]; r != nil && instance.Serving {
			found := r.judge(*instance)
			instance.Traffic, instance.Envoy, instance.share = found.Traffic, &found.Verdict, found.Share
		}
	}
}

// names lists those under which proxies report the requests for a target.
func (t Target) names() []string {
	if t.External || t.IsBackend && len(t.Services) > 1 {
		return []string{t.Name}
	}
	return lists.SortedSet(append([]string{t.Name}, t.Services...))
}

// weigh says how an origin's requests fare at a pool whose instances have their verdicts. It goes by what clients saw, since a retry
// may hide an instance's errors, and only where they sent nothing by the instances.
func (r *Reports) weigh(pool Pool, from origin) (result reported) {
	if r == nil {
		return result
	}
	var window, recent traffic.Series
	var failures []traffic.Failure
	isSent := func(f traffic.Flow) bool { return from.sent(f.Caller, f.Route) }
	for _, name := range pool.names() {
		window.Add(flowsTo(r.Window, name).Total(isSent))
		recent.Add(flowsTo(r.recent, name).Total(isSent))
		failures = append(failures, r.failures[name]...)
		// The successes of a proxy that has gone say nothing of the next request.
		result.succeeds = result.succeeds || slices.ContainsFunc(flowsTo(r.Window, name).Flows, func(f traffic.Flow) bool {
			return isSent(f) && f.Requests > f.Errors && r.connected[f.Caller]
		})
	}
	result.share, result.cause = instancesFailing(pool)
	switch counts, failing := r.failingCounts(window, recent); {
	case result.share == 1 && !slices.ContainsFunc(pool.Instances, func(i Instance) bool { return i.Envoy != nil && i.Envoy.Usable }):
	case failing:
		last := lists.Find(failures, func(f traffic.Failure) bool {
			return !f.Inbound && !isRefusal(f.Cause) && from.sent(f.Caller, f.Route) && len(f.Samples) > 0
		})
		result.share = counts.ErrorRate()
		if last.Cause != "" && (result.cause == "" || !isOfInstance(last.Cause) && last.Cause != traffic.NoInstance) {
			result.cause = wordsOf(last, last.Samples[0])
		}
		result.cause = cmp.Or(result.cause, "proxies report errors, and no cause")
	case window.Requests > 0:
		result.share = 0
	}
	return result
}

// instancesFailing returns the share of requests that a pool's instances would fail, and a clause on those in trouble.
func instancesFailing(pool Pool) (share float64, cause string) {
	var troubled []Instance
	var candidates, setAside int
	for _, instance := range pool.Instances {
		if instance.Envoy == nil {
			continue
		}
		if instance.Envoy.State == StateFailing || instance.Envoy.State == StateDegraded {
			troubled = append(troubled, instance)
		}
		if instance.Envoy.State == StateFailing && !instance.Envoy.Usable {
			setAside++
		} else {
			candidates, share = candidates+1, share+instance.share
		}
	}
	if len(troubled) == 0 {
		return 0, ""
	}
	worst := slices.MaxFunc(troubled, func(a, b Instance) int { return cmp.Compare(a.share, b.share) })
	cause = fmt.Sprintf("instance %s %s", worst.ID, worst.Envoy.Reason)
	if pool.External {
		cause = worst.Address + " " + worst.Envoy.Reason
	}
	if len(troubled) > 1 {
		cause = fmt.Sprintf("%d of %d instances are in trouble, and %s", len(troubled), candidates+setAside, cause)
	}
	if candidates == 0 {
		return 1, cause
	}
	return share / float64(candidates), cause
}

// addFailures lists the last requests that failed on an arrival's route, or that found none for its host.
func (t *trace) addFailures(sent *message) {
	if t.Reports == nil {
		return
	}
	services := lists.FlatMap(t.Pools, func(p Pool) []string { return p.names() })
	t.Failures = t.Reports.failedRequests(maxFailedRequests, func(f traffic.Failure, s traffic.Sample) bool {
		switch {
		case f.Inbound:
			return slices.Contains(services, f.Service) && s.Peer == cmp.Or(t.at.fleet.MeshName, t.Gateway)
		case !isFleet(f.Caller) || f.Caller.Name != t.Gateway || f.Listener != t.Listener:
			return false
		case f.Route != "":
			return t.Route != nil && f.Route == t.Route.Name
		case f.Cause == traffic.NoRoute && t.Route != nil:
			return false
		}
		host := strings.ToLower((&url.URL{Host: s.Host}).Hostname())
		return slices.Contains(services, f.Service) && t.Route.Protocol != "http" || host != "" && host == sent.host()
	})
}

// failuresAt lists the last requests of an origin that failed at some pools.
func (ex *explainer) failuresAt(pools []Pool, from origin) []FailedRequest {
	if ex.Reports == nil {
		return nil
	}
	services := lists.FlatMap(pools, func(p Pool) []string { return p.names() })
	return ex.Reports.failedRequests(maxFailedRequests, func(f traffic.Failure, s traffic.Sample) bool {
		return slices.Contains(services, f.Service) && (!f.Inbound && from.sent(f.Caller, f.Route) || f.Inbound && cmp.Or(from.caller, s.Peer) == s.Peer)
	})
}

// refusalsSentence says that proxies are turning some clients away, where the question's own request would get through.
func refusalsSentence(failures []FailedRequest) string {
	if last := lists.Find(failures, func(f FailedRequest) bool { return f.Ongoing && isRefusal(f.Cause) }); last.Ongoing {
		return " Some requests are being refused: " + last.Reason + "."
	}
	return ""
}

// noteCoverage says what an answer cannot know for want of reports.
func (ex *explainer) noteCoverage() {
	answer := &ex.answer
	switch {
	case ex.Reports == nil || answer.State == StateFailing:
	case answer.Request != nil && ex.Reports.lacksFleet(answer.Request.Arrivals):
		ex.note("No proxy of gateway %s is connected to this server. Unless another replica has one, start it with muster run.", answer.Request.Arrivals[0].Gateway)
	case answer.State == StateUnknown:
		ex.note("Whether requests succeed is unknown: no connected proxy has reported one in the last minute. %s", Coverage(ex.Reports.Window))
	case slices.ContainsFunc(ex.Reports.Window.Proxies, func(p traffic.Proxy) bool { return !p.Reporting }):
		ex.note("%s", Coverage(ex.Reports.Window))
	}
}

// lacksFleet reports whether the fleet of the likeliest arrival is known to have no proxy at this server.
func (r *Reports) lacksFleet(arrivals []Arrival) bool {
	return len(arrivals) > 0 && !r.Window.Off && !slices.ContainsFunc(r.Window.Proxies, func(p traffic.Proxy) bool {
		return isFleet(p.Caller) && p.Caller.Name == arrivals[0].Gateway
	})
}

// Coverage says in a sentence which proxies a snapshot's numbers are from.
func Coverage(s traffic.Snapshot) string {
	reporting := lists.Filter(s.Proxies, func(p traffic.Proxy) bool { return p.Reporting })
	switch {
	case s.Off:
		return "Reports are turned off."
	case len(s.Proxies) == 0:
		return "No proxy is connected."
	case len(reporting) == len(s.Proxies):
		return fmt.Sprintf("Proxies that report: %d of %d connected.", len(reporting), len(s.Proxies))
	}
	return fmt.Sprintf("Proxies that report: %d of %d connected; the traffic of the others is unknown.", len(reporting), len(s.Proxies))
}

// noteAbsentCaller adds to the answer about a call that a sidecar of the caller's is not connected.
func (ex *explainer) noteAbsentCaller() {
	isOfCaller := func(p catalog.Problem) bool {
		return p.Kind == catalog.ProblemSidecarAbsent && p.About.Name == ex.answer.Call.From
	}
	if ex.answer.Flows && slices.ContainsFunc(ex.Problems, isOfCaller) {
		ex.degrade(" A sidecar of %s is not connected.", ex.answer.Call.From)
	}
}
