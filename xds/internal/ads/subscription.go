package ads

import (
	"github.com/muster/muster/xds/internal/resource"
)

const wildcardName = "*"

// subscription is one stream's state for one type: what the client asked for, and what it holds.
type subscription struct {
	kind      resource.Type
	requested bool
	wildcard  bool
	// everNamed ends the legacy rule by which an empty list means everything.
	everNamed bool
	ledger
	// named counts the entries that were asked for by name.
	named int
	// listing numbers the name lists of State of the World.
	listing uint32

	// stale says that the entries have to be compared with the view.
	stale bool
	// owesResponse says that the client waits for a response, even an empty one.
	owesResponse bool
	// resumedVersion is what a State of the World client held when it connected.
	resumedVersion string
	// presented is the version of all that a client of either variant held then, if it held any.
	presented string
	// kept names the endpoints, secrets or access rules among those that are not to be replaced.
	kept map[string]bool
	// presumed says that the client is being answered, though it has not asked on this stream.
	presumed bool
	// told is the version that the client has last heard.
	told string

	// hash is the sum over the held resources, and the version that the client is told.
	hash uint64
	// sent and answered are the numbers of the last response, and of the last that has a reply.
	sent, answered uint64
	// rejection is the client's own words, for as long as it refuses anything of this type.
	rejection string
	// objection is what of that is about the content.
	objection string
	// sendApart says that some entries were rejected together.
	sendApart bool
}

// setNames applies the complete list of a State of the World request.
func (s *subscription) setNames(names []string) {
	s.listing++
	s.everNamed = s.everNamed || len(names) > 0
	wildcard, listed := !s.everNamed, 0
	for _, name := range names {
		if name == wildcardName {
			wildcard = true
			continue
		}
		e := s.entry(name)
		if !e.named {
			s.subscribe(e)
		}
		if e.listing != s.listing {
			e.listing = s.listing
			listed++
		}
	}
	if listed < s.named {
		for _, e := range s.entries() {
			if e.named && e.listing != s.listing {
				s.unsubscribe(e)
			}
		}
	}
	s.setWildcard(wildcard)
}

// changeNames applies the lists of a Delta request.
func (s *subscription) changeNames(subscribe, unsubscribe []string) {
	wildcard := s.wildcard || !s.requested && len(subscribe) == 0
	for _, name := range unsubscribe {
		if name == wildcardName {
			wildcard = false
		} else if e := s.entries()[name]; e != nil && e.named {
			s.unsubscribe(e)
			// The client cannot know whether the wildcard still covers the name.
			if s.wildcard {
				e.owed, s.stale = true, true
			}
		}
	}
	for _, name := range subscribe {
		if name == wildcardName {
			wildcard = true
		} else {
			s.subscribe(s.entry(name))
		}
	}
	s.setWildcard(wildcard)
}

// resume takes the versions that a Delta client held when it connected.
func (s *subscription) resume(versions map[string]string) {
	for name, version := range versions {
		// What has been sent to a presumed subscription is newer than what it now lists.
		if known := s.entries()[name] != nil; !s.wildcard && !known || s.presumed && known {
			continue
		}
		e := s.entry(name)
		e.held = &resource.Resource{Name: name, Version: version}
		// A cluster that was warming when the last stream broke needs its endpoints again.
		e.owed = s.kind == resource.Endpoints
	}
}

func (s *subscription) subscribe(e *entry) {
	if !e.named {
		e.named = true
		s.named++
	}
	e.owed, s.stale = true, true
}

func (s *subscription) unsubscribe(e *entry) {
	e.named = false
	s.named--
	if !s.wildcard {
		s.drop(e)
	}
}

func (s *subscription) setWildcard(wildcard bool) {
	if wildcard = wildcard && s.kind.IsRoot(); wildcard == s.wildcard {
		return
	}
	if s.wildcard = wildcard; wildcard {
		s.stale, s.owesResponse = true, true
		return
	}
	for _, e := range s.entries() {
		if !e.named {
			s.drop(e)
		}
	}
}

func (s *subscription) drop(e *entry) {
	s.hold(e, nil)
	e.unwatch()
	delete(s.entries(), e.name)
	delete(s.kept, e.name)
	if e.rejected {
		s.reviewRejection()
	}
}

func (s *subscription) hold(e *entry, r *resource.Resource) {
	if e.held != nil {
		s.hash -= e.held.Hash
	}
	if e.held = r; r != nil {
		s.hash += r.Hash
	}
}
