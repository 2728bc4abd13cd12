package watch

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog"
)

// unseenAddresses finds the unseen members, of any source, whose address another instance has been
// given. Requests that were sent there would reach the wrong service.
type unseenAddresses struct {
	holders map[catalog.Address][]addressHolder
	// grown says that an address has been added since the last search.
	grown bool
	// changes are those since the last search.
	changes []revision
}

type addressHolder struct {
	registration
	memberKey
	allocation string
}

// pairsOf lists the pairs at which a member may be dialled.
func pairsOf(member *catalog.Instance) func(yield func(catalog.Address) bool) {
	return func(yield func(catalog.Address) bool) {
		for _, pair := range [...]*catalog.Address{&member.Address, member.Host, member.Driver} {
			if pair != nil && pair.Port != 0 && !yield(catalog.Address{Host: cmp.Or(pair.Host, member.Node.Address), Port: pair.Port}) {
				return
			}
		}
	}
}

// replace takes a service as it was and as it is. Either may be nil.
func (u *unseenAddresses) replace(at registration, before, after *catalog.Service) {
	u.changes = append(u.changes, revision{at.name, before, after})
	had := map[catalog.Address]bool{}
	for member := range members(before) {
		if !isUnseen(member) {
			continue
		}
		for pair := range pairsOf(member) {
			had[pair], u.holders[pair] = true, slices.DeleteFunc(u.holders[pair], func(h addressHolder) bool { return h.registration == at })
			if len(u.holders[pair]) == 0 {
				delete(u.holders, pair)
			}
		}
	}
	for member := range members(after) {
		if !isUnseen(member) {
			continue
		}
		for pair := range pairsOf(member) {
			u.holders[pair], u.grown = append(u.holders[pair], addressHolder{at, keyOf(member), member.Allocation}), u.grown || !had[pair]
		}
	}
}

// search returns the members to give up. One process may be registered under several names, so a
// member of the same node and allocation counts as another instance only if it is new at that address,
// which at the first search cannot be told.
func (u *unseenAddresses) search(registered []serviceMap, first bool) map[registration]map[memberKey]bool {
	changes, grown := u.changes, u.grown
	if u.changes, u.grown = nil, false; len(u.holders) == 0 {
		return nil
	}
	found := map[registration]map[memberKey]bool{}
	check := func(service *catalog.Service, isNew func(catalog.Address) bool) {
		for member := range members(service) {
			if isUnseen(member) || slices.Contains(member.Conditions, gaveUp) {
				continue
			}
			for pair := range pairsOf(member) {
				for _, holder := range u.holders[pair] {
					if holder.node != member.Node.Name || holder.allocation != member.Allocation || isNew(pair) {
						if found[holder.registration] == nil {
							found[holder.registration] = map[memberKey]bool{}
						}
						found[holder.registration][holder.memberKey] = true
					}
				}
			}
		}
	}
	for _, change := range changes {
		had := map[catalog.Address]bool{}
		for member := range members(change.before) {
			for pair := range pairsOf(member) {
				had[pair] = true
			}
		}
		check(change.after, func(pair catalog.Address) bool { return !first && !had[pair] })
	}
	if grown {
		for _, services := range registered {
			for _, service := range services {
				check(service, func(catalog.Address) bool { return false })
			}
		}
	}
	return found
}
