package ads

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

var routingTypes = []resource.Type{resource.Cluster, resource.Listener, resource.RouteTable}

// resumeGuard is for a client that comes with configuration, which may be from a server that knew more
// than this one. It keeps whatever is in doubt here, until it is shown to be no newer or the doubts end.
type resumeGuard struct {
	// keepsRouting says that it is sent no clusters, listeners or route tables.
	keepsRouting bool
	// mayReplaceRouting is set for good once these need no caution.
	mayReplaceRouting bool
	// knowsEndpointNames says that the client has asked for its endpoints, or need not be awaited.
	knowsEndpointNames bool
	// reviewed is the view that its holdings were last held against.
	reviewed *cache.View
}

// noteInitialVersion notes what the first request of a type says that the client holds.
func (s *subscription) noteInitialVersion(r *request) {
	s.initialVersion, s.sentVersion = r.version, r.version
	if len(r.initialVersions) > 0 {
		var sum uint64
		for _, version := range r.initialVersions {
			hash, err := strconv.ParseUint(version, 16, 64)
			if sum += hash; err != nil {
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

// reviewKept lets go of whatever needs no caution under the newest view.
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
		ours := len(sub.kept) > 0 && (starting || latest.Doubts != nil && s.isNoNewer(sub, set.Hash()))
		sub.stopKeeping(func(name string) bool {
			if kind == resource.Endpoints && s.keepsRouting && latest.Sets[resource.Cluster].Find(name) == nil {
				return false
			}
			// A gateway's extensions are its rate limits, which go with its routes.
			if kind == resource.Extension && s.keepsRouting && latest.Sidecar == (merged.SidecarKey{}) {
				return false
			}
			return ours || !latest.Doubts.Covers(kind, name) || sub.hasSame(name, set.Find(name))
		})
	}
}

func (s *session) cameWithAnything() bool {
	return slices.ContainsFunc(s.subs[:], func(sub subscription) bool { return sub.initialVersion != "" })
}

// routingIsStale reports whether a client that came with other routing than the view's may keep it.
func (s *session) routingIsStale(latest *cache.View) bool {
	doubts := latest.Doubts
	return doubts != nil && !doubts.Narrowed && (doubts.Routing || doubts.IsEmptiness() && s.usesMissingService(latest))
}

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

// isNoNewer reports whether the client came with nothing, with the current set, or with an earlier one of ours.
func (s *session) isNoNewer(sub *subscription, current uint64) bool {
	return sub.initialVersion == "" || sub.initialVersion == resource.Version(current) ||
		s.cache.Vouches(cache.Holding{Client: s.client, Kind: sub.kind, Version: sub.initialVersion})
}

// reviewKeptEndpoints is apart from review, since endpoints are not in the view.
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
		if r := e.watch.Value(); r != nil {
			current[name], sum = r, sum+r.Hash
		}
	}
	// A version from this server leaves out what the client kept, so it proves nothing about an unknown name.
	allSame := endpoints.initialVersion == resource.Version(sum)
	maps.DeleteFunc(endpoints.kept, func(name string, _ bool) bool {
		return allSame && current[name] != nil || endpoints.hasSame(name, current[name])
	})
}

func (s *subscription) hasSame(name string, r *resource.Resource) bool {
	return s.has(name) && resource.Same(s.entries()[name].sent, r)
}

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
	return s.keepsRouting || len(s.subs[resource.Endpoints].kept)+len(s.subs[resource.Secret].kept)+len(s.subs[resource.Extension].kept) > 0
}

// staleParts are those of the newest view, or nil.
func (s *session) staleParts() *cache.Doubts {
	if s.viewWatch == nil {
		return nil
	}
	return s.viewWatch.Value().Doubts
}

// recordSent lets the client go on where it left off, if it comes back after a change in a sound source.
func (s *session) recordSent() {
	if s.view == nil || s.staleParts() == nil {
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
		s.cache.Vouch(cache.Holding{Client: s.client, Kind: kind, Version: version})
	}
}

func (s *session) reasonForKeeping() string {
	kept := "the clusters, listeners and routes"
	if !s.keepsRouting {
		var kinds []string
		for kind := range resource.TypeCount {
			if len(s.subs[kind].kept) > 0 {
				kinds = append(kinds, kind.String())
			}
		}
		kept = "some " + strings.Join(kinds, " and ")
	}
	if s.reviewed.Doubts.IsEmptiness() {
		return reasonForEmptiness(kept, s.reviewed.Doubts)
	}
	return fmt.Sprintf("it keeps %s that it came with, which may be newer than this server's, %s", kept, wayOut(s.reviewed.Doubts.Sources))
}

func namesOf(sources merged.Doubts) string {
	return strings.Join(slices.Sorted(maps.Keys(sources)), " and ")
}

func wayOut(sources merged.Doubts) string {
	return "until there is an answer from " + namesOf(sources) + ", or muster release is run"
}
