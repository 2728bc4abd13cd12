package watch

import (
	"cmp"
	"iter"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/assemble"
	"github.com/muster/muster/catalog/internal/dns"
	"github.com/muster/muster/internal/model/merged"
)

// unseenAddresses indexes the addresses of unseen members, which are instances or sidecars that their catalog has lost
// sight of. It finds those whose address has been reassigned to another instance, where requests would reach the wrong service.
type unseenAddresses struct {
	users map[catalog.Address][]addressUser
	// needsFullScan says that an address has been added since the last search, so that every service must be checked.
	needsFullScan bool
	// changes are those since the last search.
	changes []revision
}

// addressUser is an unseen member that may be dialled at some address.
type addressUser struct {
	registration
	memberKey
	allocation string
	// nodeLocal says that other nodes may have the same address, each for itself.
	nodeLocal bool
}

// isNodeLocal reports whether a member's host and port are on loopback, or on a container network that it does not advertise.
func isNodeLocal(member *catalog.Instance, pair catalog.Address) bool {
	ip, _ := address.ParseIP(pair.Host)
	return ip.IsLoopback() || pair.Host == "localhost" || member.Driver != nil && pair == *member.Driver && pair != member.Address
}

// dialledHosts has the hosts at which the proxies of other nodes dial each instance of a service.
type dialledHosts map[memberKey][]string

// dialledHosts assembles a service to learn where it is dialled. It resolves no host name.
func (s *store) dialledHosts(at registration) dialledHosts {
	service := assemble.Service(s.input(at, func(string) dns.Answer { return dns.Answer{} }), s.watcher.rules.Load().Rules)
	hosts := dialledHosts{}
	add := func(endpoints []merged.Endpoint) {
		for _, e := range endpoints {
			key := memberKey{e.Node, e.ID}
			hosts[key] = append(hosts[key], cmp.Or(e.SidecarAddress.Host, e.Address.Host))
		}
	}
	add(service.Endpoints)
	for _, backend := range service.Backends {
		add(backend.Endpoints)
	}
	return hosts
}

// avoids reports whether a member is known to be dialled only at other hosts.
func (d dialledHosts) avoids(key memberKey, host string) bool {
	if ip, literal := address.ParseIP(host); literal {
		host = ip.String()
	}
	return len(d[key]) > 0 && !slices.Contains(d[key], host)
}

// pairsOf yields the members of a service that match, once with each pair at which they may be dialled. The service may be nil.
func pairsOf(service *catalog.Service, matches func(*catalog.Instance) bool) iter.Seq2[*catalog.Instance, catalog.Address] {
	return func(yield func(*catalog.Instance, catalog.Address) bool) {
		for member := range members(service) {
			if !matches(member) {
				continue
			}
			for _, pair := range [...]*catalog.Address{&member.Address, member.Host, member.Driver} {
				if pair != nil && pair.Port != 0 && !yield(member, catalog.Address{Host: cmp.Or(pair.Host, member.Node.Address), Port: pair.Port}) {
					return
				}
			}
		}
	}
}

// replace updates the index for one service, given as it was and as it is, and queues that change for the next search.
// Either may be nil.
func (u *unseenAddresses) replace(at registration, before, after *catalog.Service) {
	u.changes = append(u.changes, revision{at.name, before, after})
	had := map[catalog.Address]bool{}
	for _, pair := range pairsOf(before, isUnseen) {
		had[pair] = true
		u.users[pair] = slices.DeleteFunc(u.users[pair], func(user addressUser) bool { return user.registration == at })
		if len(u.users[pair]) == 0 {
			delete(u.users, pair)
		}
	}
	for member, pair := range pairsOf(after, isUnseen) {
		u.users[pair] = append(u.users[pair], addressUser{at, keyOf(member), member.Allocation, isNodeLocal(member, pair)})
		u.needsFullScan = u.needsFullScan || !had[pair]
	}
}

// memberSets are some members of each of some services.
type memberSets map[registration]map[memberKey]bool

// search returns the unseen members whose address a visible instance now has. One process may be registered under
// several names, so a member of the same node and allocation counts only if it has just taken that address. The first
// search has no past, and so counts none of those. A node-local address clashes with another node's only if it is
// dialled from there.
func (u *unseenAddresses) search(registered []serviceMap, first bool, hostsOf func(registration) dialledHosts) memberSets {
	changes, needsFullScan := u.changes, u.needsFullScan
	u.changes, u.needsFullScan = nil, false
	if len(u.users) == 0 {
		return nil
	}
	found := memberSets{}
	dialled := map[registration]dialledHosts{}
	staysOnItsNode := func(user addressUser, pair catalog.Address) bool {
		if user.nodeLocal && dialled[user.registration] == nil {
			dialled[user.registration] = hostsOf(user.registration)
		}
		return user.nodeLocal && dialled[user.registration].avoids(user.memberKey, pair.Host)
	}
	isSeen := func(member *catalog.Instance) bool { return !isUnseen(member) && !isExpired(member) }
	check := func(service *catalog.Service, isNew func(catalog.Address) bool) {
		for member, pair := range pairsOf(service, isSeen) {
			for _, user := range u.users[pair] {
				if user.node != member.Node.Name && staysOnItsNode(user, pair) {
					continue
				}
				if user.node != member.Node.Name || user.allocation != member.Allocation || isNew(pair) {
					if found[user.registration] == nil {
						found[user.registration] = map[memberKey]bool{}
					}
					found[user.registration][user.memberKey] = true
				}
			}
		}
	}
	for _, change := range changes {
		had := map[catalog.Address]bool{}
		for _, pair := range pairsOf(change.before, func(*catalog.Instance) bool { return true }) {
			had[pair] = true
		}
		check(change.after, func(pair catalog.Address) bool { return !first && !had[pair] })
	}
	if needsFullScan {
		for _, services := range registered {
			for _, service := range services {
				check(service, func(catalog.Address) bool { return false })
			}
		}
	}
	return found
}
