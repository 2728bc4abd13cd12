package cache

import (
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/merged"
)

// fewLists is how many different lists of upstreams are kept for a service's sidecars to share. To miss one costs only memory.
const fewLists = 8

// registeredSidecar is one form of a sidecar's registration. Its content never changes, but is pointed to anew in each version of
// its service, so that it keeps no old one alive.
type registeredSidecar struct {
	*merged.Sidecar
	// upstreams is one pointer for all of a service's sidecars that have the same, and so names what they share.
	upstreams *[]merged.Upstream
}

// moveTo points s at an equal sidecar in a newer version of its service.
func (s *registeredSidecar) moveTo(same *merged.Sidecar) {
	s.Sidecar, *s.upstreams = same, same.Upstreams
}

// putSidecars enters the sidecars of a service under their aliases. A nil service is gone.
func (t *tables) putSidecars(name catalog.ServiceName, service *merged.Service) {
	var registered []merged.Sidecar
	if service != nil {
		registered = service.Sidecars
	}
	// A change of health, weight or address mostly leaves them all as they were.
	before := t.sidecars[name]
	if slices.EqualFunc(before, registered, func(a *registeredSidecar, b merged.Sidecar) bool { return a.Equal(&b) }) {
		for i, s := range before {
			s.moveTo(&registered[i])
		}
		return
	}
	var lists upstreamLists
	gone := make(map[merged.SidecarKey]*registeredSidecar, len(before))
	for _, s := range before {
		gone[s.SidecarKey] = s
		lists.add(s.upstreams)
	}
	after := make([]*registeredSidecar, 0, len(registered))
	for i := range registered {
		next := &registered[i]
		s := gone[next.SidecarKey]
		if s != nil && s.Equal(next) {
			s.moveTo(next)
			delete(gone, next.SidecarKey)
		} else {
			s = &registeredSidecar{next, lists.share(next.Upstreams)}
			t.putAliases(s, true)
		}
		after = append(after, s)
	}
	for _, s := range gone {
		t.putAliases(s, false)
	}
	t.sidecars[name] = after
	if len(after) == 0 {
		delete(t.sidecars, name)
	}
}

// aliasHash stands for an alias in a seventh of the room. There are five or more for each instance.
type aliasHash uint64

var aliasSeed = maphash.MakeSeed()

func hashOf(alias merged.Alias) aliasHash { return aliasHash(maphash.Comparable(aliasSeed, alias)) }

func (t *tables) putAliases(s *registeredSidecar, present bool) {
	for _, alias := range s.Aliases() {
		t.aliases.Put(hashOf(alias), s, present)
	}
}

// answering returns a lookup of the sidecars that an alias can mean to a client.
func (t *tables) answering(client Client) func(merged.Alias) []*registeredSidecar {
	return func(alias merged.Alias) []*registeredSidecar {
		return slices.DeleteFunc(t.aliases.Members(hashOf(alias)), func(s *registeredSidecar) bool {
			return client.owner != (auth.Proxy{}) && s.owner() != client.owner || !slices.Contains(s.Aliases(), alias)
		})
	}
}

// upstreamLists are the different lists of upstreams that the sidecars of one service have.
type upstreamLists []*[]merged.Upstream

func (l *upstreamLists) add(list *[]merged.Upstream) {
	if len(*l) < fewLists && !slices.Contains(*l, list) {
		*l = append(*l, list)
	}
}

// share returns the pointer that stands for a list, which is that of an equal one if it is known.
func (l *upstreamLists) share(upstreams []merged.Upstream) *[]merged.Upstream {
	for _, list := range *l {
		if slices.Equal(*list, upstreams) {
			return list
		}
	}
	l.add(&upstreams)
	return &upstreams
}

func (s *registeredSidecar) owner() auth.Proxy {
	return auth.Proxy{Service: auth.Service{Source: s.Source, Name: s.Service}, Allocation: s.Allocation}
}

// conflictingOwners lists the owners of the sidecars that answer to a client's identity, if there are several.
func (t *tables) conflictingOwners(client Client) (owners []auth.Proxy) {
	for _, s := range merged.Candidates(client.identity, t.answering(client)) {
		owners = append(owners, s.owner())
	}
	slices.SortFunc(owners, func(a, b auth.Proxy) int {
		return cmp.Or(merged.CompareNames(a.Service.Name, b.Service.Name), cmp.Compare(a.Service.Source, b.Service.Source),
			cmp.Compare(a.Allocation, b.Allocation))
	})
	owners = slices.Compact(owners)
	if len(owners) < 2 {
		return nil
	}
	return owners
}
