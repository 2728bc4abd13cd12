package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// This file keeps one service's routes from taking a port or a host that is another's.

// oldestFirst orders routes as [planner.compareAge] does their owners, with ties settled by name.
func (p *planner) oldestFirst(a, b *resolvedRoute) int {
	return cmp.Or(p.compareAge(a.owner, b.owner), merged.CompareNames(a.owner.Service, b.owner.Service))
}

// assignOwners finds whom a listener's hosts belong to, and takes off it the routes that would take what is another's.
func (p *planner) assignOwners(l *listenerPlan) {
	if !l.ReadsHTTP() || l.openedByTags {
		p.keepPortForOldest(l)
	} else if l.Protocol == fleet.Auto {
		p.keepPlainTextForOldest(l)
	}
	l.owners = p.fleet.Hosts
	if len(p.fleet.Namespaces) == 1 && len(l.owners) == 0 {
		return
	}
	naming := p.routesByHost(l.routes)
	l.owners = p.ownersOf(naming)
	p.leaveOut(l, func(r *resolvedRoute) error { return p.checkServerNames(l, r, naming) })
}

// routesByHost returns the routes that name each host exactly, but for the hosts that the operator has bound.
func (p *planner) routesByHost(routes []*resolvedRoute) map[string][]*resolvedRoute {
	naming := map[string][]*resolvedRoute{}
	for _, r := range routes {
		for _, match := range r.rule {
			if host := routetable.DomainOf(match); !routetable.IsWildcard(host) && !p.fleet.Hosts.Of(host).Exclusive {
				naming[host] = append(naming[host], r)
			}
		}
	}
	return naming
}

// ownersOf returns the operator's bindings, and the owners of the hosts that some routes name.
func (p *planner) ownersOf(naming map[string][]*resolvedRoute) routing.HostOwners {
	owners := make(routing.HostOwners, len(naming)+len(p.fleet.Hosts))
	maps.Copy(owners, p.fleet.Hosts)
	for host, routes := range naming {
		owners[host] = p.ownersAmong(routes)
	}
	return owners
}

// ownersAmong orders the namespaces that name a host by their oldest service. The operator's routes name it for the namespaces
// that they lead to. It sorts the routes by age if there are several namespaces.
func (p *planner) ownersAmong(routes []*resolvedRoute) (owners routing.Owners) {
	if slices.ContainsFunc(routes, func(r *resolvedRoute) bool { return r.owner.namespace() != routes[0].owner.namespace() }) {
		slices.SortStableFunc(routes, p.oldestFirst)
	}
	add := func(list *[]string, namespace string) {
		if !slices.Contains(owners.First, namespace) && !slices.Contains(owners.Later, namespace) {
			*list = append(*list, namespace)
		}
	}
	for _, r := range routes {
		switch namespace := r.owner.namespace(); {
		case namespace == "" && len(r.to) == 0 && !r.byPriorityAlone:
			add(&owners.First, catalog.DefaultNamespace)
		case namespace == "":
			for _, weighted := range r.to {
				// A router of Traefik's files that leads to no service claims its host for nobody, so that priorities decide.
				if target := weighted.Cluster.Target; !r.byPriorityAlone || target.Backend.Dialect != routing.TraefikFile {
					add(&owners.First, target.Service.Namespace)
				}
			}
		case len(owners.First) == 0:
			add(&owners.First, namespace)
		default:
			add(&owners.Later, namespace)
		}
	}
	return owners
}

// leaveOut takes off a listener the routes that fail a check. If such a route has access rules, the routes of its service that
// would get its traffic are taken off too.
func (p *planner) leaveOut(l *listenerPlan, check func(*resolvedRoute) error) {
	lostGuards := map[*Exposure]error{}
	drop := func(r *resolvedRoute, err error) bool {
		if err != nil {
			p.routeProblem(r, fmt.Sprintf("is not served on listener %s of gateway %s: %v", l.Name, p.fleet.Name, err),
				"choose a port or a server name of its own")
			if p.isGuarded(r) && lostGuards[r.owner] == nil {
				lostGuards[r.owner] = fmt.Errorf("it may lead past the access rules of %.200q, which is left out", r.Tags)
			}
		}
		return err != nil
	}
	l.routes = slices.DeleteFunc(l.routes, func(r *resolvedRoute) bool { return drop(r, check(r)) })
	l.routes = slices.DeleteFunc(l.routes, func(r *resolvedRoute) bool {
		if !r.isTCP && !l.openedByTags {
			return false
		}
		return drop(r, lostGuards[r.owner])
	})
}

func (r *resolvedRoute) needsClientHello() bool {
	return r.isTCP && slices.ContainsFunc(r.rule, func(match routing.Match) bool {
		return listeners.TCPRoute{Match: match, TLS: r.tls}.NeedsClientHello()
	})
}

// takesWholePort reports whether a route asks for all that comes to its listener.
func (r *resolvedRoute) takesWholePort() bool {
	return r.tls == routing.IgnoreTLS && slices.ContainsFunc(r.rule, func(match routing.Match) bool {
		return lists.Every(match, holdsForAll)
	})
}

// keepPortForOldest takes off a port the routes that would disturb its oldest service. For one thing, Envoy waits for every
// client of a listener to speak as soon as one route is about TLS, which stalls a service that speaks first.
func (p *planner) keepPortForOldest(l *listenerPlan) {
	if lists.Every(l.routes, func(r *resolvedRoute) bool { return r.owner == l.routes[0].owner }) {
		return
	}
	oldest := slices.MinFunc(l.routes, p.oldestFirst)
	own := lists.Filter(l.routes, func(r *resolvedRoute) bool { return r.owner == oldest.owner })
	mayBeSilent := !slices.ContainsFunc(own, (*resolvedRoute).needsClientHello)
	whole := lists.Find(own, (*resolvedRoute).takesWholePort)
	p.leaveOut(l, func(r *resolvedRoute) error {
		switch {
		case r.owner == oldest.owner || oldest.owner.departed:
		case mayBeSilent && r.needsClientHello():
			return fmt.Errorf("it would make every client of port %d speak first, and %q of %s, which is older, does not ask for TLS",
				l.Address.Port(), oldest.Tags, oldest.owner)
		case whole == nil || len(r.to) > 0 && slices.Equal(r.to, whole.to):
		case whole.Priority < 0 && (whole.owner.namespace() == "" || whole.owner.namespace() == r.owner.namespace()):
			// It has asked to come last.
		case r.takesWholePort() && r.Priority > whole.Priority,
			!r.takesWholePort() && whole.owner.namespace() != "" && r.owner.namespace() != whole.owner.namespace():
			return fmt.Errorf("%q of %s, which is older, has all of port %d", whole.Tags, whole.owner, l.Address.Port())
		}
		return nil
	})
}

// checkServerNames fails if a TCP route would take a host of another namespace. A connection cannot fall through as a request
// does, so such a route is not served at all.
func (p *planner) checkServerNames(l *listenerPlan, r *resolvedRoute, naming map[string][]*resolvedRoute) error {
	namespace := r.owner.namespace()
	if !r.isTCP || namespace == "" {
		return nil
	}
	isForeign := func(host string) bool {
		turn, _ := l.owners.Of(host).Turn(namespace)
		return turn > 0
	}
	regexes := routetable.HostRegexes{}
	for _, match := range r.rule {
		domain, namesHosts := routetable.DomainOf(match), slices.ContainsFunc(match, routetable.IsOnHost)
		if namesHosts && isForeign(domain) {
			return errOwned(domain, l.owners.Of(domain), naming[domain])
		}
		if !routetable.IsWildcard(domain) {
			continue
		}
		taken, rank := "", rankOf(r, match)
		for host, owners := range l.owners {
			if !strings.HasSuffix(host, domain[1:]) || !isForeign(host) || taken != "" && taken < host {
				continue
			}
			_, possible := regexes.Decide(host, match)
			if possible && (owners.Exclusive && namesHosts || p.displaces(r, rank, host, naming[host])) {
				taken = host
			}
		}
		if taken != "" {
			return errOwned(taken, l.owners[taken], naming[taken])
		}
	}
	return nil
}

// displaces reports whether a TCP route of some rank would be tried before the oldest route that names a host, and is the younger.
func (p *planner) displaces(r *resolvedRoute, rank rank, host string, naming []*resolvedRoute) bool {
	if len(naming) == 0 {
		return r.Priority > 0
	}
	owner := slices.MinFunc(naming, p.oldestFirst)
	return p.oldestFirst(owner, r) < 0 && (!owner.isTCP || !slices.ContainsFunc(owner.rule, func(match routing.Match) bool {
		return routetable.DomainOf(match) == host && rankOf(owner, match).compare(rank) < 0
	}))
}

func errOwned(host string, owners routing.Owners, naming []*resolvedRoute) error {
	if len(naming) == 0 {
		return fmt.Errorf("the gateway binds %s to %s", host, owners)
	}
	return fmt.Errorf("%s belongs to %s, as %q of %s names it", host, owners, naming[0].Tags, naming[0].owner)
}

// dropBoundHosts reports and drops the matches for hosts that the operator has bound to other namespaces. One with a wildcard
// stays, since a narrower name may be bound to its own.
func (p *planner) dropBoundHosts(matches []rankedMatch) []rankedMatch {
	if len(p.fleet.Hosts) == 0 {
		return matches
	}
	return slices.DeleteFunc(matches, func(m rankedMatch) bool {
		domain, owners := m.domain, p.fleet.Hosts.Of(m.domain)
		_, tried := owners.Turn(m.owner.namespace())
		if !tried && domain != routing.AnyHost {
			p.routeProblem(m.resolvedRoute, fmt.Sprintf("asks for %s, but gateway %s binds that to %s", domain, p.fleet.Name, owners),
				"choose another host, or have the operator add its namespace under the gateway's hosts; until then it gets none of those requests")
		}
		return !tried && !routetable.IsWildcard(domain)
	})
}
