package watch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/text/suggest"
)

// maxMembers keeps a pool within Envoy's limit on priorities.
const maxMembers = 128

// Pool makes one service out of several, which may be in different sources.
type Pool struct {
	Service catalog.ServiceName
	Members []PoolMember
}

// PoolMember is one source's service in a pool.
type PoolMember struct {
	Source string
	// Name is the service's name in that source, in the pool's namespace. The default is the pool's.
	Name string
	// Share is the member's portion of the traffic, among the members of its priority that have an
	// instance serving. With 0 it gets traffic only while no other member serves. Either all
	// members of one priority have a share or none has, and then each instance counts by its weight.
	Share *uint16
	// Priority orders failover: a member gets traffic only while none with a lower number serves.
	Priority uint8
}

// PoolError is a mistake in [Rules.Pools].
type PoolError struct {
	// Pool and Member are indexes. Member is -1 for a mistake in the pool as a whole.
	Pool, Member int
	message      string
}

func (e *PoolError) Error() string { return e.message }

// registration is a service's name in the source of one rank.
type registration struct {
	rank int
	name catalog.ServiceName
}

type pool struct {
	name    catalog.ServiceName
	members []poolMember
}

type poolMember struct {
	registration
	source   string
	share    *uint16
	priority uint8
}

// poolIndex finds a pool by its name, or by one of its members.
type poolIndex struct {
	pools  map[catalog.ServiceName]*pool
	poolOf map[registration]*pool
}

func indexPools(pools []Pool, sources []string) (poolIndex, error) {
	index := poolIndex{pools: map[catalog.ServiceName]*pool{}, poolOf: map[registration]*pool{}}
	for i, given := range pools {
		if member, err := index.add(given, sources); err != nil {
			return index, &PoolError{Pool: i, Member: member, message: fmt.Sprintf("pool %q: %v", given.Service, err)}
		}
	}
	return index, nil
}

// add checks and enters a pool. With an error it returns the index of the member at fault, or -1.
func (x poolIndex) add(given Pool, sources []string) (faultyMember int, err error) {
	p := &pool{name: canonical(given.Service)}
	switch {
	case p.name.Name == "":
		return -1, errors.New("it names no service")
	case x.pools[p.name] != nil:
		return -1, errors.New("it is defined twice")
	case len(given.Members) == 0 || len(given.Members) > maxMembers:
		return -1, fmt.Errorf("it has %d members: want 1 to %d", len(given.Members), maxMembers)
	}
	for i, m := range given.Members {
		member, err := p.member(m, sources)
		if err != nil {
			return i, err
		}
		if other := x.poolOf[member.registration]; other != nil {
			return i, fmt.Errorf("service %s of source %s is a member of pool %q already", member.name, m.Source, other.name)
		}
		x.poolOf[member.registration] = p
		p.members = append(p.members, member)
	}
	x.pools[p.name] = p
	return p.checkShares()
}

func (p *pool) member(given PoolMember, sources []string) (poolMember, error) {
	member := poolMember{source: given.Source, priority: given.Priority, registration: registration{
		rank: slices.Index(sources, given.Source),
		name: catalog.ParseServiceName(cmp.Or(given.Name, p.name.String()), p.name.Namespace),
	}}
	if given.Share != nil {
		member.share = new(*given.Share)
	}
	switch {
	case given.Source == "":
		return member, errors.New("the member names no source")
	case member.rank < 0:
		hint := suggest.Fix(given.Source, sources, "the sources are "+strings.Join(sources, ", "))
		return member, fmt.Errorf("there is no source %q: %s", given.Source, hint)
	case member.name.Namespace != p.name.Namespace || member.name.Name == "":
		return member, fmt.Errorf("%q is not a service in namespace %s, and a pool never crosses namespaces", given.Name, p.name.Namespace)
	}
	return member, nil
}

func (p *pool) checkShares() (faultyMember int, err error) {
	for i, m := range p.members {
		peerHasShare := func(other poolMember) bool { return other.priority == m.priority && other.share != nil }
		if m.share == nil && slices.ContainsFunc(p.members, peerHasShare) {
			return i, errors.New("the member has no share, and another of its priority has one: give a share to all of them, or to none")
		}
	}
	if !slices.ContainsFunc(p.members, func(m poolMember) bool { return !m.idle() }) {
		return -1, errors.New("every share is 0: give one member more")
	}
	return -1, nil
}

// idle reports whether the member gets traffic only while no other serves.
func (m poolMember) idle() bool { return m.share != nil && *m.share == 0 }

// aliased returns the pool that has members of this name, or nil if there is none or more than one.
func (x poolIndex) aliased(name catalog.ServiceName, sources int) (only *pool) {
	for rank := range sources {
		if p := x.poolOf[registration{rank, name}]; p != nil {
			if only != nil && only != p {
				return nil
			}
			only = p
		}
	}
	return only
}
