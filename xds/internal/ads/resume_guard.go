package ads

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// routingTypes are the types that make up a client's routing, and only make sense together.
var routingTypes = []resource.Type{resource.Cluster, resource.Listener, resource.RouteTable}

// resumeGuard protects a client that comes with configuration, which may be from a server that knew more than this
// one. The client keeps whatever is stale here, until its own is shown to be no newer, or the source is current again.
type resumeGuard struct {
	// keepsRouting says that it is sent no clusters, listeners or route tables.
	keepsRouting bool
	// mayReplaceRouting is set for good once those need no protection.
	mayReplaceRouting bool
	// knowsEndpointNames says that the client has asked for its endpoints, or need not be awaited.
	knowsEndpointNames bool
	// reviewed is the view that what it came with was last compared with.
	reviewed *cache.View
}

// noteInitialVersion records what the first request of a type says that the client has. Endpoints, secrets and access
// rules start out as kept.
func (s *subscription) noteInitialVersion(r *request) {
	s.initialVersion, s.sentVersion = r.version, r.version
	if len(r.initialVersions) > 0 {
		var sum uint64
		for _, version := range r.initialVersions {
			hash, err := strconv.ParseUint(version, 16, 64)
			sum += hash
			if err != nil {
				sum++ // Another control plane's resource must not pass for none.
			}
		}
		s.initialVersion = resource.Version(sum)
	}
	if s.initialVersion == resource.Version(0) {
		s.initialVersion = ""
	}
	if s.initialVersion == "" || slices.Contains(routingTypes, s.kind) {
		return
	}
	s.kept = map[string]bool{}
	for name, e := range s.entries() {
		if r.version != "" || e.sent != nil {
			s.kept[name] = true
		}
	}
}

// reviewKept decides what the client goes on keeping under the newest view.
func (s *session) reviewKept(latest *cache.View) {
	if s.reviewed == latest {
		return
	}
	s.reviewed = latest
	// With no listener it carries no traffic, and is as good as new.
	starting := s.subs[resource.Listener].requested && s.subs[resource.Listener].initialVersion == ""
	if !s.mayReplaceRouting && s.cameWithAnything() {
		s.mayReplaceRouting = starting || !s.routingIsStale(latest) || s.routingIsNoNewer(latest)
		s.keepsRouting = !s.mayReplaceRouting
	}
	for _, kind := range []resource.Type{resource.Endpoints, resource.Secret, resource.Extension} {
		sub, set := &s.subs[kind], latest.Sets[kind]
		noNewer := len(sub.kept) > 0 && (starting || latest.Stale != nil && s.isNoNewer(sub, set.Hash()))
		sub.stopKeeping(func(name string) bool {
			if kind == resource.Endpoints && s.keepsRouting && latest.Sets[resource.Cluster].Find(name) == nil {
				return false
			}
			// A gateway's extensions are its rate limits, which go with its routes.
			if kind == resource.Extension && s.keepsRouting && latest.Sidecar == (merged.SidecarKey{}) {
				return false
			}
			return noNewer || !latest.Stale.Covers(kind, name) || sub.hasSame(name, set.Find(name))
		})
	}
}

func (s *session) cameWithAnything() bool {
	return slices.ContainsFunc(s.subs[:], func(sub subscription) bool { return sub.initialVersion != "" })
}

// routingIsStale reports whether a client that came with other routing than the view's may know better, and so keeps it.
func (s *session) routingIsStale(latest *cache.View) bool {
	stale := latest.Stale
	return stale != nil && !stale.Narrowed && (stale.Routing || stale.OnlyEmptySources() && s.usesMissingService(latest))
}

// routingIsNoNewer reports whether replacing the client's clusters, listeners and route tables would lose nothing.
func (s *session) routingIsNoNewer(latest *cache.View) bool {
	for _, kind := range routingTypes {
		sub, set := &s.subs[kind], latest.Sets[kind]
		if kind == resource.Listener {
			set = s.occupied.listeners(latest)
		}
		// A client with no HTTP listener asks for no route tables.
		if !sub.requested && (kind.IsRoot() || len(set) > 0) || !s.isNoNewer(sub, set.Hash()) {
			return false
		}
	}
	return true
}

// isNoNewer reports whether the client came with nothing of a type, with the current set, or with an earlier one from this server.
func (s *session) isNoNewer(sub *subscription, current uint64) bool {
	return sub.initialVersion == "" || sub.initialVersion == resource.Version(current) ||
		s.cache.WasSent(cache.ClientVersion{Client: s.client, Kind: sub.kind, Version: sub.initialVersion})
}

// reviewKeptEndpoints stops keeping the endpoints that are the same as this server's. It is apart from reviewKept, as
// endpoints are not in the view.
func (s *session) reviewKeptEndpoints() {
	endpoints := &s.subs[resource.Endpoints]
	if len(endpoints.kept) == 0 {
		return
	}
	var sum uint64
	current := map[string]*resource.Resource{}
	for name, e := range endpoints.entries() {
		if e.watch == nil {
			continue
		}
		if r := e.watch.Value().At(s.place); r != nil {
			current[name], sum = r, sum+r.Hash
		}
	}
	// A version from this server leaves out what the client kept, so it proves nothing about an unknown name.
	allSame := endpoints.initialVersion == resource.Version(sum)
	maps.DeleteFunc(endpoints.kept, func(name string, _ bool) bool {
		return allSame && current[name] != nil || endpoints.hasSame(name, current[name])
	})
}

// hasSame reports whether the client has that very form of a resource.
func (s *subscription) hasSame(name string, r *resource.Resource) bool {
	return s.has(name) && resource.Same(s.entries()[name].sent, r)
}

// stopKeeping lets the kept resources that are safe to replace be replaced.
func (s *subscription) stopKeeping(safe func(name string) bool) {
	for name := range s.kept {
		if safe(name) {
			delete(s.kept, name)
			s.dirty = true
		}
	}
	if len(s.kept) == 0 {
		s.kept = nil
	}
}

// keepsAnything reports whether the client is left with something that this server would replace.
func (s *session) keepsAnything() bool {
	return s.keepsRouting || len(s.keptTypes()) > 0
}

// recordSent tells the cache which versions a client leaves with while a source is stale. If it comes back after a
// change in another source, it is then known to have nothing newer, and is updated.
func (s *session) recordSent() {
	if s.view == nil || s.cachedView().Stale == nil {
		return
	}
	for kind := range resource.TypeCount {
		sub := &s.subs[kind]
		if !sub.requested || len(sub.kept) > 0 || s.keepsRouting && slices.Contains(routingTypes, kind) {
			continue
		}
		version := sub.sentVersion
		if s.delta {
			version = resource.Version(sub.hash)
		}
		s.cache.RecordSent(cache.ClientVersion{Client: s.client, Kind: kind, Version: version})
	}
}

// keptTypes names the types of which the client keeps single resources.
func (s *session) keptTypes() (names []string) {
	for kind := range resource.TypeCount {
		if len(s.subs[kind].kept) > 0 {
			names = append(names, kind.String())
		}
	}
	return names
}

// reasonForKeeping says in the status what the client keeps, and why.
func (s *session) reasonForKeeping() string {
	kept := "the clusters, listeners and routes"
	if !s.keepsRouting {
		kept = "some " + strings.Join(s.keptTypes(), " and ")
	}
	sources := namesOf(s.reviewed.Stale.Sources)
	if s.reviewed.Stale.OnlyEmptySources() {
		return fmt.Sprintf("it keeps %s that it came with, as it uses services that are not registered, "+
			"and the first answer from %s was empty", kept, sources)
	}
	return fmt.Sprintf("it keeps %s that it came with, which may be newer than this server's, "+
		"until there is an answer from %s, or muster release is run", kept, sources)
}

func namesOf(sources merged.StaleSources) string {
	return strings.Join(slices.Sorted(maps.Keys(sources)), " and ")
}

// awaitEndpointNames delays the first responses until it is known which endpoints the client has, and reports false
// meanwhile. The wait is bounded, as a client that has none never asks for any.
//
// It is for a source whose first answer was empty. That is the truth on a new installation, and a loss of data if a
// client comes with services that this server lacks. The names of its endpoints tell one from the other.
func (s *session) awaitEndpointNames(latest *cache.View, now time.Time) (done bool) {
	if !latest.Stale.OnlyEmptySources() || s.mayReplaceRouting || s.knowsEndpointNames || !s.cameWithAnything() {
		return true
	}
	ready := s.subs[resource.Endpoints].requested || s.routingIsNoNewer(latest)
	s.knowsEndpointNames = s.proceed(ready, now, firstRequestsTimeout)
	return s.knowsEndpointNames
}

// usesMissingService reports whether the client asks for endpoints that the view lacks, or has only
// for a service that is not registered.
func (s *session) usesMissingService(latest *cache.View) bool {
	for name := range s.subs[resource.Endpoints].entries() {
		if latest.Sets[resource.Cluster].Find(name) == nil || latest.Stale.Covers(resource.Endpoints, name) {
			return true
		}
	}
	return false
}
