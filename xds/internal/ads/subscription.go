package ads

import (
	"slices"

	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
)

const wildcardName = "*"

// subscription is one stream's state for one type: what the client asked for, and what it was sent.
type subscription struct {
	kind      resource.Type
	requested bool
	wildcard  bool
	// everNamed says that the client has named a resource, which ends the legacy rule that an empty list means everything.
	everNamed bool
	resourceStates
	// named counts the entries that were asked for by name.
	named int
	// generation numbers the name lists of State of the World, so that the entries which the latest lacks can be found.
	generation uint32

	// dirty says that the entries have to be compared with the view.
	dirty bool
	// mustRespond says that the client waits for a response, even an empty one.
	mustRespond bool
	// resumedVersion is the version that a State of the World client came with, until it is first compared with a view.
	resumedVersion string
	// initialVersion is the version of all that a client of either variant came with, or empty if it came with nothing.
	initialVersion string
	// kept names the endpoints, secrets or access rules that it came with, and that the [resumeGuard] does not let be replaced.
	kept map[string]bool
	// presumed says that the client is being answered, though it has not asked on this stream.
	presumed bool
	// sentVersion is the version in the last response, or else the one that the client came with.
	sentVersion string

	// hash is the sum over the resources that were sent, and so the version of them all.
	hash uint64
	// lastSent and lastAnswered are the numbers of the last response, and of the last that has a reply.
	lastSent, lastAnswered uint64
	// nackMessage is the client's own text, for as long as it rejects anything of this type.
	nackMessage nack.Message
	// contentNACK is the part of nackMessage that is about the resources as they are now, and not about the client's host.
	contentNACK nack.Message
	// resendSingly says that some entries were rejected together, and are to be sent again one by one.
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

// resume records the versions that a Delta client came with.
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
	wildcard = wildcard && s.kind.IsRoot()
	if wildcard == s.wildcard {
		return
	}
	s.wildcard = wildcard
	if wildcard {
		s.dirty, s.mustRespond = true, true
		return
	}
	for _, e := range s.entries() {
		if !e.named {
			s.drop(e)
		}
	}
}

// drop forgets an entry.
func (s *subscription) drop(e *entry) {
	s.setSent(e, nil)
	e.unwatch()
	delete(s.entries(), e.name)
	delete(s.kept, e.name)
	if e.rejected {
		s.clearNACKIfResolved()
	}
}

// setSent records the form of a resource that the client has, or nil for none.
func (s *subscription) setSent(e *entry, r *resource.Resource) {
	if e.sent != nil {
		s.hash -= e.sent.Hash
	}
	e.sent = r
	if r != nil {
		s.hash += r.Hash
	}
}

// change is what one entry is to be told. A nil resource says that there is none of that name.
type change struct {
	entry    *entry
	resource *resource.Resource
}

// compare lists how a client differs from a set. It leaves out the removal of a name for which keep is true, and then
// reports kept.
func (s *subscription) compare(set resource.Set, keep func(name string) bool) (changes []change, kept bool) {
	s.dirty = false
	if s.wildcard {
		// Only a wildcard's version proves what a State of the World client has.
		upToDate := s.resumedAt(set)
		s.mustRespond = s.mustRespond && !upToDate
		for _, r := range set {
			e := s.entry(r.Name) // A wildcard asks for every name.
			if upToDate {
				s.setSent(e, r)
			}
		}
	}
	resumed := s.resumedVersion != ""
	s.resumedVersion = ""
	for name, e := range s.entries() {
		r := set.Find(name)
		switch {
		case r == nil && e.sent != nil && keep != nil && keep(name):
			kept = true
		case e.mustSend || !resource.Same(e.sent, r):
			if resumed && e.sent == nil && r != nil {
				// The client may have an earlier form, which it would keep if it rejected this one.
				e.sent = &resource.Resource{Name: name}
			}
			changes = append(changes, change{e, r})
		case r != nil:
			s.setSent(e, r)
		}
	}
	return changes, kept
}

// resumedAt reports whether a State of the World client came with exactly this set.
func (s *subscription) resumedAt(set resource.Set) bool {
	return s.resumedVersion != "" && s.resumedVersion == resource.Version(set.Hash())
}

// commit records changes as sent in the given response, and returns what that has to carry.
func (s *subscription) commit(changes []change, number uint64) (r response) {
	var updated []*resource.Resource
	// A client may throw away a whole response over one resource. When that one is mended, the
	// others that went down with it are sent again.
	fixesRejected := slices.ContainsFunc(changes, func(c change) bool { return c.entry.rejected })
	for _, c := range changes {
		e := c.entry
		if c.resource != nil {
			s.supersede(e)
			updated = append(updated, c.resource)
		} else {
			r.removed = append(r.removed, e.name)
		}
		s.setSent(e, c.resource)
		e.mustSend, e.rejected, e.sentAlone, e.sentIn = false, false, false, number
		if c.resource == nil && !e.named {
			s.drop(e)
		}
	}
	if fixesRejected {
		s.contentNACK = ""
		for e := range s.rejected {
			if !s.kind.IsRoot() {
				e.sentAlone, s.resendSingly = false, true
			} else {
				s.supersede(e)
				e.rejected, e.sentIn = false, number
				updated = append(updated, e.sent)
			}
		}
	}
	s.mustRespond, s.lastSent = false, number
	slices.Sort(r.removed)
	r.kind, r.nonce, r.version, r.resources = s.kind, nonce(number), resource.Version(s.hash), resource.NewSet(updated)
	return r
}

// sentSet returns all the resources that the client has.
func (s *subscription) sentSet() resource.Set {
	sent := make([]*resource.Resource, 0, len(s.entries()))
	for _, e := range s.entries() {
		if e.sent != nil {
			sent = append(sent, e.sent)
		}
	}
	return resource.NewSet(sent)
}
