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
	resourceStates
	// named counts the entries that were asked for by name.
	named int
	// generation numbers the name lists of State of the World.
	generation uint32

	// dirty says that the entries have to be compared with the view.
	dirty bool
	// mustRespond says that the client waits for a response, even an empty one.
	mustRespond bool
	// resumedVersion is what a State of the World client held when it connected.
	resumedVersion string
	// initialVersion is the version of all that a client of either variant held then, if it held any.
	initialVersion string
	// kept names the endpoints, secrets or access rules among those that are not to be replaced.
	kept map[string]bool
	// presumed says that the client is being answered, though it has not asked on this stream.
	presumed bool
	// sentVersion is the version that the client has last heard.
	sentVersion string

	// hash is the sum over the held resources, and the version that the client is told.
	hash uint64
	// lastSent and answered are the numbers of the last response, and of the last that has a reply.
	lastSent, lastAnswered uint64
	// nackMessage is the client's own words, for as long as it refuses anything of this type.
	nackMessage string
	// contentNACK is what of that is about the content.
	contentNACK string
	// resendSingly says that some entries were rejected together.
	resendSingly bool
}

// setNames applies the complete list of a State of the World request.
func (s *subscription) setNames(names []string) {
	s.generation++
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
		if e.generation != s.generation {
			e.generation = s.generation
			listed++
		}
	}
	if listed < s.named {
		for _, e := range s.entries() {
			if e.named && e.generation != s.generation {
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
				e.mustSend, s.dirty = true, true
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
		e.sent = &resource.Resource{Name: name, Version: version}
		// A cluster that was warming when the last stream broke needs its endpoints again.
		e.mustSend = s.kind == resource.Endpoints
	}
}

func (s *subscription) subscribe(e *entry) {
	if !e.named {
		e.named = true
		s.named++
	}
	e.mustSend, s.dirty = true, true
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
		s.dirty, s.mustRespond = true, true
		return
	}
	for _, e := range s.entries() {
		if !e.named {
			s.drop(e)
		}
	}
}

func (s *subscription) drop(e *entry) {
	s.setSent(e, nil)
	e.unwatch()
	delete(s.entries(), e.name)
	delete(s.kept, e.name)
	if e.rejected {
		s.clearNACKIfResolved()
	}
}

func (s *subscription) setSent(e *entry, r *resource.Resource) {
	if e.sent != nil {
		s.hash -= e.sent.Hash
	}
	if e.sent = r; r != nil {
		s.hash += r.Hash
	}
}
