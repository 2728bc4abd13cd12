package ads

import (
	"slices"

	"github.com/muster/muster/xds/internal/resource"
)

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
