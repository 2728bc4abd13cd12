package ads

import (
	"slices"
	"strings"

	"github.com/muster/muster/xds/internal/resource"
)

// reject marks the entries that a NACK is about: those sent after one response and up to another.
// It reports false if all of those have been replaced since.
func (s *subscription) reject(after, upTo uint64) (current bool) {
	var refused []*entry
	for _, e := range s.entries() {
		if e.sent != nil && after < e.sentIn && e.sentIn <= upTo {
			e.rejected, refused = true, append(refused, e)
		}
	}
	for _, e := range refused {
		e.sentAlone = e.sentAlone || len(refused) == 1
		s.resendSingly = s.resendSingly || !e.sentAlone && !s.kind.IsRoot()
	}
	return len(refused) > 0
}

// resendRejected sends each of the resources that were rejected together in a response of its own.
// Envoy applies the good clusters and listeners of a response, but of other types it stops at the first bad one.
func (s *session) resendRejected() {
	for kind := range resource.TypeCount {
		sub := &s.subs[kind]
		if !sub.resendSingly {
			continue
		}
		sub.resendSingly = false
		var entries []*entry
		for e := range sub.rejected {
			if !e.sentAlone {
				entries = append(entries, e)
			}
		}
		slices.SortFunc(entries, func(a, b *entry) int { return strings.Compare(a.name, b.name) })
		for _, e := range entries {
			s.responses++
			sub.supersede(e)
			e.rejected, e.sentAlone, e.sentIn, sub.lastSent = false, true, s.responses, s.responses
			s.outbox = append(s.outbox, response{kind: kind, nonce: nonce(sub.lastSent), version: resource.Version(sub.hash), resources: resource.Set{e.sent}})
		}
	}
}
