package ads

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

const maxNACKLength = 2000

// bounded copies the start of a message, so that the rest of a long one can be freed.
func bounded[T ~string](message T) T {
	return T(strings.Clone(strings.ToValidUTF8(string(message[:min(len(message), maxNACKLength)]), "?")))
}

func nonce(response uint64) string { return strconv.FormatUint(response, 36) }

// reply records a request's ACK or NACK, and reports whether it was a new NACK. The client keeps what it had in place
// of a rejected resource, until the content changes.
func (s *subscription) reply(r *request, completeSets bool) (rejected bool) {
	answered, err := strconv.ParseUint(r.nonce, 36, 64)
	if err != nil || answered <= s.lastAnswered || answered > s.lastSent {
		return false
	}
	previous := s.lastAnswered
	s.lastAnswered = answered
	if r.errorDetail != nil {
		message := nack.New(r.errorDetail.GetMessage())
		current := s.reject(previous, answered)
		if routetable.PassedDryRun(message) {
			return false
		}
		s.nackMessage = bounded(message)
		if current {
			if s.kind == resource.Listener {
				// A failure to bind is about the proxy's host, and not about what it was sent.
				message = message.WithoutBindFailures()
			}
			s.contentNACK = bounded(message)
		}
		return true
	}
	if s.nackMessage != "" {
		for e := range s.rejected {
			e.rejected = !completeSets
		}
		s.clearNACKIfResolved()
	}
	return false
}

func (s *subscription) clearNACKIfResolved() {
	if !s.hasRejected() {
		s.nackMessage, s.contentNACK = "", ""
	}
}

// overtaken reports whether a request was written before the client saw the latest response.
func (s *subscription) overtaken(r *request) bool {
	return r.nonce != "" && s.lastSent != s.lastAnswered && r.nonce != nonce(s.lastSent)
}

// clusterUse lists the clusters that earlier forms of a listener or route table lead to.
type clusterUse struct {
	names []string
	// unknown says that one form came from another stream, and so may lead to any cluster.
	unknown bool
}

// supersede notes which clusters an entry's last form uses, before a new one is sent in its place.
func (s *subscription) supersede(e *entry) {
	accepted := e.sentIn <= s.lastAnswered && !e.rejected
	if accepted {
		e.fallback = nil
	}
	if e.sent != nil && (s.kind == resource.Listener || s.kind == resource.RouteTable) {
		e.fallback = cmp.Or(e.fallback, &clusterUse{})
		e.fallback.add(e.sent)
	}
}

func (u *clusterUse) add(r *resource.Resource) {
	switch {
	case r.Body == nil:
		u.unknown = true
	case len(u.names) == 0:
		u.names = r.Clusters
	default:
		u.names = slices.Compact(slices.Sorted(slices.Values(slices.Concat(u.names, r.Clusters))))
	}
}

func (u *clusterUse) includes(cluster string) bool {
	_, found := slices.BinarySearch(u.names, cluster)
	return found || u.unknown
}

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
			alone := response{kind: kind, nonce: nonce(sub.lastSent), version: resource.Version(sub.hash), resources: resource.Set{e.sent}}
			s.outbox = append(s.outbox, alone)
		}
	}
}
