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

// caution is for a client that comes with configuration, which may be from a server that knew more
// than this one. It keeps whatever is in doubt here, until it is shown to be no newer or the doubts end.
type caution struct {
	// keepsRouting says that it is sent no clusters, listeners or route tables.
	keepsRouting bool
	// routingIsOurs is set for good once these need no caution.
	routingIsOurs bool
	// knowsEndpointNames says that the client has asked for its endpoints, or need not be awaited.
	knowsEndpointNames bool
	// reviewed is the view that its holdings were last held against.
	reviewed *cache.View
}

// inherit notes what the first request of a type says that the client holds.
func (s *subscription) inherit(r *request) {
	s.presented, s.told = r.version, r.version
	if len(r.heldVersions) > 0 {
		var sum uint64
		for _, version := range r.heldVersions {
			hash, err := strconv.ParseUint(version, 16, 64)
			if sum += hash; err != nil {
				sum++ // Another control plane's resource must not pass for none.
			}
		}
		s.presented = resource.Version(sum)
	}
	if s.presented == resource.Version(0) {
		s.presented = ""
	}
	if s.presented == "" || slices.Contains(routingTypes, s.kind) {
		return
	}
	s.kept = map[string]bool{}
	for name, e := range s.entries() {
		if r.version != "" || e.held != nil {
			s.kept[name] = true
		}
	}
}

// review lets go of whatever needs no caution under the newest view.
func (s *session) review(latest *cache.View) {
	if s.reviewed == latest {
		return
	}
	s.reviewed = latest
	// With no listener it carries no traffic, and is as good as new.
	starting := s.subs[resource.Listener].requested && s.subs[resource.Listener].presented == ""
	if !s.routingIsOurs && s.presentsAnything() {
		s.routingIsOurs = starting || !s.doubtsRouting(latest) || s.holdsOurRouting(latest)
		s.keepsRouting = !s.routingIsOurs
	}
	for _, kind := range []resource.Type{resource.Endpoints, resource.Secret, resource.Extension} {
		sub, set := &s.subs[kind], latest.Sets[kind]
		ours := len(sub.kept) > 0 && (starting || latest.Doubts != nil && s.isOurs(sub, set.Hash()))
		sub.release(func(name string) bool {
			if kind == resource.Endpoints && s.keepsRouting && latest.Sets[resource.Cluster].Find(name) == nil {
				return false
			}
			// A gateway's extensions are its rate limits, which go with its routes.
			if kind == resource.Extension && s.keepsRouting && latest.Sidecar == (merged.SidecarKey{}) {
				return false
			}
			return ours || !latest.Doubts.Covers(kind, name) || sub.holdsSame(name, set.Find(name))
		})
	}
}

func (s *session) presentsAnything() bool {
	return slices.ContainsFunc(s.subs[:], func(sub subscription) bool { return sub.presented != "" })
}

// doubtsRouting reports whether a client that came with other routing than the view's may keep it.
func (s *session) doubtsRouting(latest *cache.View) bool {
	doubts := latest.Doubts
	return doubts != nil && !doubts.Narrowed && (doubts.Routing || doubts.IsEmptiness() && s.usesMissingService(latest))
}

func (s *session) holdsOurRouting(latest *cache.View) bool {
	for _, kind := range routingTypes {
		sub, set := &s.subs[kind], latest.Sets[kind]
		if kind == resource.Listener {
			set = s.occupied.listeners(latest)
		}
		// A client with no HTTP listener asks for no route tables.
		if !sub.requested && (kind.IsRoot() || len(set) > 0) || !s.isOurs(sub, set.Hash()) {
			return false
		}
	}
	return true
}

// isOurs reports whether the client came with nothing, with the current set, or with an earlier one of ours.
func (s *session) isOurs(sub *subscription, current uint64) bool {
	return sub.presented == "" || sub.presented == resource.Version(current) ||
		s.cache.Vouches(cache.Holding{Client: s.client, Kind: sub.kind, Version: sub.presented})
}

// reviewEndpoints is apart from review, since endpoints are not in the view.
func (s *session) reviewEndpoints() {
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
	allSame := endpoints.presented == resource.Version(sum)
	maps.DeleteFunc(endpoints.kept, func(name string, _ bool) bool {
		return allSame && current[name] != nil || endpoints.holdsSame(name, current[name])
	})
}

func (s *subscription) holdsSame(name string, r *resource.Resource) bool {
	return s.holds(name) && resource.Same(s.entries()[name].held, r)
}

func (s *subscription) release(safe func(name string) bool) {
	for name := range s.kept {
		if safe(name) {
			delete(s.kept, name)
			s.stale = true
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

// doubts are those of the newest view, or nil.
func (s *session) doubts() *cache.Doubts {
	if s.viewWatch == nil {
		return nil
	}
	return s.viewWatch.Value().Doubts
}

// vouch lets the client go on where it left off, if it comes back after a change in a sound source.
func (s *session) vouch() {
	if s.view == nil || s.doubts() == nil {
		return
	}
	for kind := range resource.TypeCount {
		sub := &s.subs[kind]
		if !sub.requested || len(sub.kept) > 0 || s.keepsRouting && slices.Contains(routingTypes, kind) {
			continue
		}
		version := sub.told
		if s.delta {
			version = resource.Version(sub.hash)
		}
		s.cache.Vouch(cache.Holding{Client: s.client, Kind: kind, Version: version})
	}
}

func (s *session) reasonForCaution() string {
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
