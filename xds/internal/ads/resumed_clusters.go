package ads

import (
	"slices"
	"time"

	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// firstRequestsTimeout bounds the wait for a stream's other first requests. It is short, as Envoy sends them all at once.
const firstRequestsTimeout = time.Second

// checkMargin is the time that Envoy needs to start its health checks and act on their results.
const checkMargin = time.Second

// unknownVersion stands for a version that the client has not told. It equals no real one.
const unknownVersion = "unknown"

// keepResumedClusters keeps the clusters that a State of the World client has from an earlier stream, until no route
// leads to them. It reports false while it waits for their names. The first response deletes whatever it lacks, and
// their content is not known here, so each is sent as a placeholder under the name that its endpoint subscription
// gives. That gets no endpoints and stays warming, so Envoy goes on using the form that it has.
func (s *session) keepResumedClusters(latest *cache.View, now time.Time) (done bool) {
	clusters, endpoints := &s.subs[resource.Cluster], &s.subs[resource.Endpoints]
	if s.resumed && endpoints.requested && !clusters.requested {
		s.presumeClusters()
	}
	if !clusters.wildcard || clusters.resumedVersion == "" {
		return true
	}
	wanted := latest.Sets[resource.Cluster]
	static := slices.DeleteFunc(slices.Clone(wanted), func(r *resource.Resource) bool { return r.Endpoints })
	nothingToLose := clusters.resumedAt(wanted) || clusters.resumedAt(static) || clusters.resumedAt(nil)
	if !s.proceed(nothingToLose || endpoints.requested, now, firstRequestsTimeout) {
		return false
	}
	for name := range endpoints.entries() {
		if nothingToLose || wanted.Find(name) != nil {
			continue
		}
		if placeholder, err := translate.WarmingCluster(name); err == nil {
			clusters.setSent(clusters.entry(name), placeholder)
			s.hasPlaceholders = true
		}
	}
	return true
}

// presumeClusters acts as if the client had asked for clusters. An Envoy that reconnects while a cluster warms asks
// for them only once that is over, but takes them meanwhile. Waiting would mean ending the warming with empty
// endpoints for every cluster that is not known here, while routes still lead to some.
func (s *session) presumeClusters() {
	clusters := &s.subs[resource.Cluster]
	clusters.requested, clusters.presumed = true, true
	clusters.setWildcard(true)
	if !s.delta {
		clusters.resumedVersion = unknownVersion
		return
	}
	for name := range s.subs[resource.Endpoints].entries() {
		clusters.entry(name).sent = &resource.Resource{Name: name, Version: unknownVersion}
	}
}

// limitWaitForChecks ends the wait for new clusters once their first checks must be over, where
// nothing else is missing and placeholders hide the reply that would say so.
func (s *session) limitWaitForChecks(now time.Time) {
	if !s.hasPlaceholders {
		return
	}
	clusters := &s.subs[resource.Cluster]
	var longest time.Duration
	for name, sentIn := range s.warming {
		if !clusters.has(name) {
			continue
		}
		cluster := clusters.entries()[name]
		if !s.hasEndpointsAndSecrets(cluster, sentIn) {
			return
		}
		longest = max(longest, cluster.sent.FirstCheck)
	}
	s.deadline = earlier(s.deadline, now.Add(longest+checkMargin))
}
