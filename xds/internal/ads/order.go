package ads

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// stepTimeout bounds each wait for a client, after which the next step is taken regardless.
const stepTimeout = 10 * time.Second

// transition is where a client stands on its way from one view to the next. It makes before it
// breaks, in three steps:
//
//  1. New and changed clusters, with the old ones kept; then their endpoints.
//  2. Once those endpoints are answered: listeners, then route tables.
//  3. Once those are answered: the removal of the old clusters.
//
// A newer view waits for these to finish, so that steady churn cannot keep a route waiting for ever
// for its newest cluster. Endpoints and secrets wait for nothing.
type transition struct {
	// carriesTraffic is false while a client that came empty gets its first view.
	carriesTraffic bool
	// resumed says that an Envoy told us of resources from an earlier stream.
	resumed bool
	// warming has the clusters that may not be ready, each with the number of the first response
	// that carried its endpoints, or 0 before there is one.
	warming map[string]uint64
	// retiring says that the client has clusters that the view lacks.
	retiring bool
	// hasPlaceholders says that some of those warm for ever, so that Envoy will not reply to clusters.
	hasPlaceholders bool
	// deadline is zero unless a step is being waited for.
	deadline time.Time
}

// waiting reports whether a step is being waited for.
func (t *transition) waiting() bool { return !t.deadline.IsZero() }

// lacksEndpoints reports whether a cluster has been sent, and no endpoints after it.
func (t *transition) lacksEndpoints(cluster string) bool {
	sentIn, warming := t.warming[cluster]
	return warming && sentIn == 0
}

// proceed reports whether a step may be taken: it is ready, or has been waited for long enough. It starts and ends that wait.
func (t *transition) proceed(ready bool, now time.Time, timeout time.Duration) bool {
	if !ready && !t.waiting() {
		t.deadline = now.Add(timeout)
	}
	if !ready && now.Before(t.deadline) {
		return false
	}
	t.deadline = time.Time{}
	return true
}

// converge takes every step towards the newest view that can be taken now.
func (s *session) converge(now time.Time) {
	latest := s.latestView()
	if latest == nil {
		return
	}
	if !s.awaitEndpointNames(latest, now) {
		return
	}
	s.reviewKept(latest)
	if s.keepsRouting {
		s.pushAllButRouting(latest)
		return
	}
	if s.resumed && s.voter == nil {
		// It joins the vote first, so that it does not lose a route to a quarantine that its coming lifts.
		s.joinVoters(latest)
		latest = s.latestView()
	}
	if !s.keepResumedClusters(latest, now) {
		return
	}
	s.pushSecretsAndExtensions(latest)
	for {
		if !s.waiting() && s.view != latest {
			s.adopt(latest)
		}
		s.pushClusters(func(string) bool { return true })
		// A cluster on its way out keeps its endpoints for as long as routes lead to it.
		s.pushEndpoints(func(name string) bool {
			return (s.retiring || s.view != latest) && s.subs[resource.Cluster].has(name) && latest.Sets[resource.Cluster].Find(name) == nil
		})
		if !s.pushRouting(now) {
			return
		}
		if !s.retireClusters(now) {
			return
		}
		if s.view == latest {
			s.pushEndpoints(neverWait)
			return
		}
	}
}

// pushAllButRouting sends endpoints, secrets and access rules to a client that keeps the routing that it came with.
func (s *session) pushAllButRouting(latest *cache.View) {
	s.deadline = time.Time{}
	if s.view != latest {
		s.adopt(latest)
	}
	s.pushSecretsAndExtensions(latest)
	s.pushEndpoints(neverWait)
}

// adopt starts the transition to a view.
func (s *session) adopt(view *cache.View) {
	s.carriesTraffic = s.carriesTraffic || s.view != nil
	if s.view != nil && s.view.Place != view.Place {
		s.queueAllEndpoints()
	}
	s.view = view
	for kind := range resource.RouteTable + 1 {
		s.subs[kind].dirty = s.subs[kind].requested
	}
}

// pushSecretsAndExtensions sends secrets and access rules from the newest view: a cluster that the transition
// waits for may need them, and a deny must not wait. None is taken back, since a draining filter
// chain may use it, nor is a missing one answered, since Envoy would then start without it.
func (s *session) pushSecretsAndExtensions(latest *cache.View) {
	for _, kind := range []resource.Type{resource.Secret, resource.Extension} {
		if sub := &s.subs[kind]; sub.dirty || sub.requested && s.secretsView != latest {
			changes, _ := sub.compare(s.authorization.permitted(latest, kind), nil)
			changes = slices.DeleteFunc(changes, func(c change) bool { return c.resource == nil || sub.kept[c.entry.name] })
			// A filter that may be rejected goes alone. Envoy accepts one that it has just rejected without using it, so a
			// response that it shared could not be taken apart to learn which is at fault.
			for _, c := range changes {
				if c.resource.ReadsFiles {
					s.respond(sub, []change{c})
				}
			}
			s.respond(sub, slices.DeleteFunc(changes, func(c change) bool { return c.resource.ReadsFiles }))
		}
	}
	s.secretsView = latest
}

// pushClusters sends the view's new and changed clusters, and removes those that it lacks unless keep says otherwise.
func (s *session) pushClusters(keep func(name string) bool) {
	clusters, endpoints := &s.subs[resource.Cluster], &s.subs[resource.Endpoints]
	if !clusters.dirty {
		return
	}
	var changes []change
	changes, s.retiring = clusters.compare(s.view.Sets[resource.Cluster], keep)
	for _, c := range changes {
		if c.resource == nil {
			delete(s.warming, c.entry.name)
		}
	}
	for _, cluster := range s.respond(clusters, changes) {
		if !cluster.Endpoints && !cluster.Servers {
			continue
		}
		if s.warming == nil {
			s.warming = map[string]uint64{}
		}
		s.warming[cluster.Name] = 0
		// An earlier form of it serves until its first checks are over.
		clusters.entries()[cluster.Name].awaitsCheck = cluster.Servers || cluster.FirstCheck > 0 && endpoints.entries()[cluster.Name] == nil
		// Envoy warms a changed cluster until endpoints come after it, and does not ask for them.
		if e := endpoints.entries()[cluster.Name]; e != nil {
			e.mustSend, endpoints.dirty = true, true
		}
	}
}

// clustersAreWarm reports whether every new or changed cluster can take traffic. It forgets those that can.
func (s *session) clustersAreWarm() bool {
	clusters := &s.subs[resource.Cluster]
	// An Envoy that reconnects while a cluster warms does not ask for clusters until that is over.
	if s.resumed && !clusters.requested {
		return false
	}
	for name, sentIn := range s.warming {
		if clusters.has(name) {
			cluster := clusters.entries()[name]
			// The end of the first checks shows only in the reply to the clusters, which Envoy delays until then.
			checked := !cluster.awaitsCheck || cluster.sentIn <= clusters.lastAnswered
			if !checked || !s.hasEndpointsAndSecrets(cluster, sentIn) {
				return false
			}
		}
		delete(s.warming, name)
	}
	return true
}

// hasEndpointsAndSecrets reports whether the client has answered a cluster's endpoints, and all its secrets.
func (s *session) hasEndpointsAndSecrets(cluster *entry, endpointsSentIn uint64) bool {
	secrets := &s.subs[resource.Secret]
	hasEndpoints := cluster.sent.Servers || endpointsSentIn != 0 && endpointsSentIn <= s.subs[resource.Endpoints].lastAnswered
	return hasEndpoints && !slices.ContainsFunc(cluster.sent.Secrets, func(name string) bool {
		return !secrets.has(name) || secrets.entries()[name].sentIn > secrets.lastAnswered
	})
}

// pushRouting is step 2: it sends listeners and then route tables. It reports false while it waits for the clusters.
func (s *session) pushRouting(now time.Time) (done bool) {
	listeners, tables := &s.subs[resource.Listener], &s.subs[resource.RouteTable]
	if !listeners.dirty && !tables.dirty {
		return true
	}
	ready := !s.carriesTraffic || s.clustersAreWarm()
	if !s.proceed(ready, now, stepTimeout) {
		s.limitWaitForChecks(now)
		return false
	}
	s.warming = nil
	if listeners.dirty {
		changes, _ := listeners.compare(s.occupied.listeners(s.view), nil)
		s.respond(listeners, changes)
	}
	if tables.dirty {
		changes, _ := tables.compare(s.view.Sets[resource.RouteTable], nil)
		s.respond(tables, s.answerUnknownTables(changes))
	}
	return true
}

// answerUnknownTables puts in an empty table for each that is asked for and does not exist, as State of the World cannot say that.
func (s *session) answerUnknownTables(changes []change) []change {
	for i, c := range changes {
		if !s.delta && c.resource == nil && c.entry.mustSend {
			changes[i].resource, _ = routetable.Empty(c.entry.name) // A table with only a name is valid.
		}
	}
	return changes
}

// retireClusters is step 3: it removes the clusters that the view lacks. It reports false while it waits for the routing.
func (s *session) retireClusters(now time.Time) (done bool) {
	ready := !s.retiring || s.routingIsAnswered() && s.routesAreFollowed()
	if !s.proceed(ready, now, stepTimeout) {
		return false
	}
	if !s.retiring {
		return true
	}
	// A client that rejected a listener or route table still uses the clusters of its earlier form.
	var fallbacks []*clusterUse
	for _, kind := range []resource.Type{resource.Listener, resource.RouteTable} {
		for e := range s.subs[kind].rejected {
			if e.fallback != nil {
				fallbacks = append(fallbacks, e.fallback)
			}
		}
	}
	s.subs[resource.Cluster].dirty = true
	s.pushClusters(func(name string) bool {
		return slices.ContainsFunc(fallbacks, func(use *clusterUse) bool { return use.includes(name) })
	})
	s.retiring, s.hasPlaceholders = false, false
	s.subs[resource.Endpoints].dirty = s.subs[resource.Endpoints].requested
	return true
}

// routingIsAnswered reports whether the client has replied to all listeners and route tables, and has a table for each listener.
func (s *session) routingIsAnswered() bool {
	listeners, tables := &s.subs[resource.Listener], &s.subs[resource.RouteTable]
	if s.resumed && !listeners.requested || listeners.lastAnswered != listeners.lastSent || tables.lastAnswered != tables.lastSent {
		return false
	}
	// Until a changed listener has its routes, its old form goes on serving.
	for _, e := range listeners.entries() {
		if e.sent == nil || e.rejected {
			continue
		}
		if e.sent.RouteTable != "" && !tables.has(e.sent.RouteTable) || !lists.Every(e.sent.ChainTables, tables.has) {
			return false
		}
	}
	return true
}

// routesAreFollowed reports whether a gRPC library has the clusters of its routes. It asks for a cluster only once a
// route leads to it, and uses the old route until that cluster has endpoints.
func (s *session) routesAreFollowed() bool {
	if !s.client.Kind().Proxyless {
		return true
	}
	for _, e := range s.subs[resource.RouteTable].entries() {
		if e.sent == nil || e.rejected {
			continue
		}
		for _, cluster := range e.sent.Clusters {
			if !s.subs[resource.Endpoints].has(cluster) {
				return false
			}
		}
	}
	return s.clustersAreWarm()
}
