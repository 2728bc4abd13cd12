package routetable

import (
	"maps"
	"slices"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// HostCache keeps the virtual hosts of a table's last encoding, so that the next builds only those that have changed. The bytes
// are the same without it. The zero value is ready for use.
type HostCache struct {
	table    Table
	byDomain map[string]encodedHost
}

// encodedHost is a route table with one virtual host and nothing else, and the rules behind it.
type encodedHost struct {
	rules []placedRule
	bytes []byte
}

// find returns the last encoding of a virtual host, or nil unless it had the same rules.
func (h *HostCache) find(t Table, domain string, rules []placedRule) []byte {
	last := h.byDomain[domain]
	if t.TLS != h.table.TLS || t.TrustedHops != h.table.TrustedHops || t.SeveralChains != h.table.SeveralChains ||
		!slices.EqualFunc(rules, last.rules, func(a, b placedRule) bool {
			return a.hostIsKnown == b.hostIsKnown && t.Rules[a.index].Equal(&h.table.Rules[b.index])
		}) {
		return nil
	}
	return last.bytes
}

// Equal reports whether two tables are equal. It is spelt out, as are the comparisons below, since reflection is too slow for
// every route of a fleet.
func (t Table) Equal(other Table) bool {
	return t.Name == other.Name && t.TLS == other.TLS && t.TrustedHops == other.TrustedHops && t.DryRun == other.DryRun &&
		t.SeveralChains == other.SeveralChains && maps.EqualFunc(t.Owners, other.Owners, sameOwners) &&
		slices.EqualFunc(t.Rules, other.Rules, func(a, b Rule) bool { return a.Equal(&b) })
}

// Equal reports whether two rules are equal.
func (r Rule) Equal(other *Rule) bool {
	return r.Name == other.Name && r.Namespace == other.Namespace && r.Patch == other.Patch && r.Guarded == other.Guarded &&
		slices.Equal(r.Calls, other.Calls) && slices.EqualFunc(r.To, other.To, translate.SameWeightedCluster) &&
		SameMatch(r.Match, other.Match) && sameOutcomes(r.Outcomes, other.Outcomes) &&
		slices.EqualFunc(r.Ambiguous.Before, other.Ambiguous.Before, SameMatch) &&
		slices.EqualFunc(r.Ambiguous.After, other.Ambiguous.After, SameMatch)
}

func sameOwners(a, b routing.Owners) bool {
	return a.Exclusive == b.Exclusive && slices.Equal(a.First, b.First) && slices.Equal(a.Later, b.Later)
}

func sameOutcomes(a, b []routing.Outcome) bool {
	return len(a) > 0 && len(a) == len(b) && &a[0] == &b[0] || slices.EqualFunc(a, b, sameOutcome)
}

func sameOutcome(a, b routing.Outcome) bool {
	x, y := a.Answer, b.Answer
	return a.Path == b.Path && SameMatch(a.When, b.When) && slices.EqualFunc(a.Steps, b.Steps, translate.DeepEqual) &&
		x.Status == y.Status && x.Scheme == y.Scheme && x.Port == y.Port && slices.Equal(x.Location, y.Location)
}

// SameMatch reports whether two matches have the same conditions in the same order.
func SameMatch(a, b routing.Match) bool {
	return slices.EqualFunc(a, b, func(x, y routing.Condition) bool {
		return x.Subject == y.Subject && x.Key == y.Key && x.Test == y.Test && x.Value == y.Value &&
			x.IgnoreCase == y.IgnoreCase && x.Not == y.Not && slices.Equal(x.Ranges, y.Ranges)
	})
}
