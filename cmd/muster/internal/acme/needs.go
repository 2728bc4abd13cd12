package acme

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
)

// need is a certificate that a fleet should have and keep renewed.
type need struct {
	resolver *resolver
	names    []string
	// service is the one whose tags ask for it. It is empty for the operator.
	service string
	// record is nil before the first order.
	record *record
}

func (n *need) key() string { return n.resolver.scope.keyOf(n.names) }

// needs are the certificates that meet one fleet's demand. They follow from that and from the records alone, so replicas agree.
type needs struct {
	all []*need
	// used has the keys of their records, and of those that say how a certificate was divided.
	used map[string]bool

	gateway *gateway
	demand  fleet.CertificateDemand
	records map[string]*record
	now     time.Time
	// issued has the fleet's records that have a certificate, under each of their names. unissued is the same for the needs that have none.
	issued   map[string][]*record
	unissued map[string][]*need
	// askedOf has the CAs that each name is asked of.
	askedOf map[string][]scope
}

// findNeeds works out which certificates a fleet needs. A name that any certificate covers needs no other.
func findNeeds(g *gateway, demand fleet.CertificateDemand, records map[string]*record, now time.Time) *needs {
	n := &needs{
		gateway: g, demand: demand, records: records, now: now,
		used: map[string]bool{}, issued: map[string][]*record{}, unissued: map[string][]*need{}, askedOf: map[string][]scope{},
	}
	for _, r := range g.certificatesAmong(records) {
		for _, name := range r.Names {
			if r.isIssued() {
				n.issued[name] = append(n.issued[name], r)
			}
		}
	}
	requests := slices.Concat(g.ownRequests(), demand.Requests)
	// The wider come first, so that they make the narrower needless.
	slices.SortStableFunc(requests, func(a, b fleet.CertificateRequest) int {
		return cmp.Or(trueFirst(hasWildcard(a.Names), hasWildcard(b.Names)), len(b.Names)-len(a.Names))
	})
	for _, request := range requests {
		wanted := need{resolver: g.resolver(request.Resolver), names: request.Names}
		if request.Service != (catalog.ServiceName{}) {
			wanted.service = request.Service.String()
		}
		if wanted.resolver == nil {
			continue
		}
		n.add(wanted)
		for _, name := range request.Names {
			n.askedOf[name] = append(n.askedOf[name], wanted.resolver.scope)
		}
	}
	for _, host := range demand.Hosts {
		if n.askedOf[host] == nil {
			n.keepServing(host, func(*record) bool { return true })
		}
	}
	// Nobody may ever ask for such a name, so it is given up once its renewals have failed to the end.
	for _, name := range demand.Matched {
		if n.askedOf[name] == nil {
			n.keepServing(name, func(r *record) bool { return r.isValid(now) })
		}
	}
	return n
}

func hasWildcard(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "*") })
}

// trueFirst orders true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// covering returns the entries of an index for a name, and then those for its wildcard.
func covering[T any](index map[string][]T, name string) []T {
	return slices.Concat(index[name], index[fleet.WildcardOver(name)])
}

// holder returns the best of the issued certificates that cover a name and pass a test, or nil. The choice does not depend on
// when they were renewed.
func (n *needs) holder(name string, passes func(*record) bool) *record {
	found := lists.Filter(covering(n.issued, name), passes)
	if len(found) == 0 {
		return nil
	}
	return slices.MinFunc(found, func(a, b *record) int {
		return cmp.Or(
			trueFirst(a.Parts == nil, b.Parts == nil), trueFirst(a.isValid(n.now), b.isValid(n.now)),
			trueFirst(slices.Contains(a.Names, name), slices.Contains(b.Names, name)), len(b.Names)-len(a.Names))
	})
}

// add adds the needs that meet a request: the certificates that there are for its names, and one for the rest.
func (n *needs) add(wanted need) {
	var missing []string
	for _, name := range wanted.names {
		if fleet.Covers(n.demand.FromFiles, name) {
			continue
		}
		held := n.holder(name, func(r *record) bool { return r.scope == wanted.resolver.scope })
		if held != nil {
			// What takes the place of a certificate is a renewal, and counts against no allowance.
			n.putPart(need{resolver: n.gateway.renewerOf(held, wanted.resolver), names: held.Names}, name)
		} else if !n.isOnItsWay(name, wanted.resolver) {
			missing = append(missing, name)
		}
	}
	wanted.names = missing
	for _, name := range missing {
		n.putPart(wanted, name)
	}
}

// putPart adds a need or, if its certificate has been divided, the part that covers a name.
func (n *needs) putPart(wanted need, name string) {
	for wanted.record = n.records[wanted.key()]; wanted.record != nil; wanted.record = n.records[wanted.key()] {
		part := lists.Find(wanted.record.Parts, func(part []string) bool { return fleet.Covers(part, name) })
		if part == nil || len(part) >= len(wanted.names) {
			break
		}
		n.used[wanted.key()], wanted.names = true, part
	}
	n.put(&wanted)
}

// isOnItsWay reports whether a name can wait for a certificate that is yet to be issued. It does not wait for another resolver that fails.
func (n *needs) isOnItsWay(name string, by *resolver) bool {
	return slices.ContainsFunc(covering(n.unissued, name), func(other *need) bool {
		return other.resolver == by || other.resolver.scope == by.scope && (other.record == nil || other.record.Failure.Count == 0)
	})
}

func (n *needs) put(wanted *need) {
	if n.used[wanted.key()] {
		return
	}
	n.all, n.used[wanted.key()] = append(n.all, wanted), true
	for _, name := range wanted.names {
		if !wanted.record.isIssued() {
			n.unissued[name] = append(n.unissued[name], wanted)
		}
	}
}

// keepServing adds the certificate that serves a host whose routes ask for none, if there is one that passes a test.
func (n *needs) keepServing(host string, passes func(*record) bool) {
	held := n.holder(host, passes)
	if held == nil || fleet.Covers(n.demand.FromFiles, host) {
		return
	}
	n.putPart(need{resolver: n.gateway.renewerOf(held, nil), names: held.Names}, host)
}

func (n *needs) renews(r *record) bool { return n.used[r.storeKey()] && r.Parts == nil }

// yields reports whether a certificate leaves one of its names to another: to a file once it has expired, or to a valid one of
// the CA that the name is asked of. So a host that moves from a staging CA does not stay on a certificate that it shared there.
func (n *needs) yields(r *record, name string) bool {
	if !r.isValid(n.now) && fleet.Covers(n.demand.FromFiles, name) {
		return true
	}
	isWanted := func(other *record) bool { return other.isValid(n.now) && slices.Contains(n.askedOf[name], other.scope) }
	return !isWanted(r) && slices.ContainsFunc(covering(n.issued, name), isWanted)
}

// served returns the fleet's issued certificates, each with the names that it is to be chosen for, the default first. One that is
// not needed stays until it expires, so that a service which is gone for a moment drains nothing.
func (n *needs) served() (certificates []fleet.Certificate) {
	records := lists.Filter(n.gateway.certificatesAmong(n.records), (*record).isIssued)
	rank := map[*record]int{}
	for _, r := range records {
		if !r.isValid(n.now) {
			rank[r] = 2
		} else if !n.renews(r) {
			rank[r] = 1
		}
	}
	slices.SortStableFunc(records, func(a, b *record) int { return cmp.Or(rank[a]-rank[b], len(b.Names)-len(a.Names)) })
	hostsOf, takenBy := map[*record][]string{}, map[string]*record{}
	for _, r := range records {
		for _, host := range r.certificate.Hosts {
			if wider := takenBy[fleet.WildcardOver(host)]; takenBy[host] == nil && (wider == nil || rank[wider] == rank[r]) && !n.yields(r, host) {
				hostsOf[r], takenBy[host] = append(hostsOf[r], host), r
			}
		}
	}
	byDefault := n.demand.Default
	if own := n.gateway.ownRequests(); len(own) > 0 {
		byDefault = cmp.Or(byDefault, own[0].Names[0])
	}
	preferred := cmp.Or(takenBy[byDefault], takenBy[fleet.WildcardOver(byDefault)])
	slices.SortFunc(records, func(a, b *record) int {
		return cmp.Or(trueFirst(a.isValid(n.now), b.isValid(n.now)), trueFirst(a == preferred, b == preferred),
			a.Created.Compare(b.Created), cmp.Compare(a.certificate.Name, b.certificate.Name))
	})
	for _, r := range records {
		certificate := r.certificate
		certificate.Hosts = hostsOf[r]
		certificates = append(certificates, certificate)
	}
	return certificates
}

// obsolete returns the records that can be deleted. They stay for a day, since the allowance counts them.
func (n *needs) obsolete() []*record {
	return lists.Filter(n.gateway.certificatesAmong(n.records), func(r *record) bool {
		return !n.used[r.storeKey()] && !r.isValid(n.now) && n.now.Sub(r.Created) > day && n.now.Sub(r.Failure.At) > day
	})
}

// certificatesAmong returns the fleet's records other than accounts, by key.
func (g *gateway) certificatesAmong(records map[string]*record) (own []*record) {
	for _, key := range slices.Sorted(maps.Keys(records)) {
		r := records[key]
		if len(r.Names) > 0 && slices.ContainsFunc(g.resolvers, func(each *resolver) bool { return each.scope == r.scope }) {
			own = append(own, r)
		}
	}
	return own
}
