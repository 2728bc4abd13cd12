package translate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// This file keeps one service's routes from taking a port or a host that is another's.

// namespace is empty for the operator's routes, which an ingress-gateway entry's count among.
func (e *Exposure) namespace() string {
	if e.isOperators() || e.isIngress {
		return ""
	}
	return e.Service.Namespace
}

func isWildcard(domain string) bool { return strings.HasPrefix(domain, anyHost) }

// oldestFirst is [gatewayPlanner.compareAge] with ties settled by name.
func (p *gatewayPlanner) oldestFirst(a, b *claim) int {
	return cmp.Or(p.compareAge(a.by, b.by), merged.CompareNames(a.by.Service, b.by.Service))
}

// settleOwners finds whom a listener's hosts belong to, and takes off it the routes that would take what is another's.
func (p *gatewayPlanner) settleOwners(s *site) {
	if s.Protocol == fleet.TCP || s.openedByTags {
		p.keepPortForOldest(s)
	}
	if s.owners = p.fleet.Hosts; len(p.fleet.Namespaces) == 1 && len(s.owners) == 0 {
		return
	}
	naming := map[string][]*claim{}
	for _, c := range s.claims {
		for _, match := range c.rule {
			if host := domainOf(match); !isWildcard(host) && !p.fleet.Hosts.Of(host).Exclusive {
				naming[host] = append(naming[host], c)
			}
		}
	}
	s.owners = make(routing.HostOwners, len(naming)+len(p.fleet.Hosts))
	maps.Copy(s.owners, p.fleet.Hosts)
	for host, claims := range naming {
		s.owners[host] = p.ownersAmong(claims)
	}
	p.leaveOut(s, func(c *claim) error { return p.checkServerNames(s, c, naming) })
}

// ownersAmong orders the namespaces that name a host by their oldest service. The operator's routes
// name it for the namespaces that they lead to. It sorts the claims by age if there are several namespaces.
func (p *gatewayPlanner) ownersAmong(claims []*claim) (owners routing.Owners) {
	if slices.ContainsFunc(claims, func(c *claim) bool { return c.by.namespace() != claims[0].by.namespace() }) {
		slices.SortStableFunc(claims, p.oldestFirst)
	}
	add := func(list *[]string, namespace string) {
		if !slices.Contains(owners.First, namespace) && !slices.Contains(owners.Later, namespace) {
			*list = append(*list, namespace)
		}
	}
	for _, c := range claims {
		switch namespace := c.by.namespace(); {
		case namespace == "" && len(c.to) == 0:
			add(&owners.First, catalog.DefaultNamespace)
		case namespace == "":
			for _, share := range c.to {
				add(&owners.First, share.Cluster.Target.Service.Namespace)
			}
		case len(owners.First) == 0:
			add(&owners.First, namespace)
		default:
			add(&owners.Later, namespace)
		}
	}
	return owners
}

// leaveOut takes off a listener the routes that fail a check. With one that has access rules go the
// other routes of its service, which would get its traffic.
func (p *gatewayPlanner) leaveOut(s *site, check func(*claim) error) {
	lostGuards := map[*Exposure]error{}
	drop := func(c *claim, err error) bool {
		if err != nil {
			p.routeProblem(c, fmt.Sprintf("is not served on listener %s of gateway %s: %v", s.Name, p.fleet.Name, err), "choose a port or a server name of its own")
			if p.isGuarded(c) && lostGuards[c.by] == nil {
				lostGuards[c.by] = fmt.Errorf("it may lead past the access rules of %.200q, which is left out", c.Tags)
			}
		}
		return err != nil
	}
	s.claims = slices.DeleteFunc(s.claims, func(c *claim) bool { return drop(c, check(c)) })
	s.claims = slices.DeleteFunc(s.claims, func(c *claim) bool { return (c.isTCP || s.openedByTags) && drop(c, lostGuards[c.by]) })
}

func (c *claim) needsClientHello() bool {
	return c.isTCP && slices.ContainsFunc(c.rule, func(match routing.Match) bool { return Stream{Match: match, TLS: c.tls}.needsClientHello() })
}

// takesWholePort reports whether a route asks for all that comes to its listener.
func (c *claim) takesWholePort() bool {
	return c.tls == routing.IgnoreTLS && slices.ContainsFunc(c.rule, func(match routing.Match) bool {
		return !slices.ContainsFunc(match, func(condition routing.Condition) bool { return !holdsForAll(condition) })
	})
}

// keepPortForOldest leaves a port as its oldest service has it. Envoy waits for every client of a
// listener to speak as soon as one route is about TLS, which stalls a service that speaks first.
func (p *gatewayPlanner) keepPortForOldest(s *site) {
	if !slices.ContainsFunc(s.claims, func(c *claim) bool { return c.by != s.claims[0].by }) {
		return
	}
	oldest := slices.MinFunc(s.claims, p.oldestFirst)
	own := slices.DeleteFunc(slices.Clone(s.claims), func(c *claim) bool { return c.by != oldest.by })
	mayBeSilent := !slices.ContainsFunc(own, (*claim).needsClientHello)
	whole := find(own, (*claim).takesWholePort)
	p.leaveOut(s, func(c *claim) error {
		switch {
		case c.by == oldest.by || oldest.by.departed:
		case mayBeSilent && c.needsClientHello():
			return fmt.Errorf("it would make every client of port %d speak first, and %q of %s, which is older, does not ask for TLS", s.Address.Port(), oldest.Tags, oldest.by)
		case whole == nil || len(c.to) > 0 && slices.Equal(c.to, whole.to):
		case whole.Priority < 0 && (whole.by.namespace() == "" || whole.by.namespace() == c.by.namespace()):
			// It has asked to come last.
		case c.takesWholePort() && c.Priority > whole.Priority,
			!c.takesWholePort() && whole.by.namespace() != "" && c.by.namespace() != whole.by.namespace():
			return fmt.Errorf("%q of %s, which is older, has all of port %d", whole.Tags, whole.by, s.Address.Port())
		}
		return nil
	})
}

// checkServerNames finds a host of another namespace that a TCP route would take. A connection
// cannot fall through as a request does, so such a route is not served at all.
func (p *gatewayPlanner) checkServerNames(s *site, c *claim, naming map[string][]*claim) error {
	namespace := c.by.namespace()
	if !c.isTCP || namespace == "" {
		return nil
	}
	isForeign := func(host string) bool {
		turn, _ := s.owners.Of(host).Turn(namespace)
		return turn > 0
	}
	regexes := hostRegexes{}
	for _, match := range c.rule {
		domain, namesHosts := domainOf(match), slices.ContainsFunc(match, isOnHost)
		if namesHosts && isForeign(domain) {
			return errOwned(domain, s.owners.Of(domain), naming[domain])
		}
		if !isWildcard(domain) {
			continue
		}
		taken, rank := "", rankOf(c, match)
		for host, owners := range s.owners {
			if !strings.HasSuffix(host, domain[1:]) || !isForeign(host) || taken != "" && taken < host {
				continue
			}
			if _, possible := regexes.judge(host, match); possible && (owners.Exclusive && namesHosts || p.displaces(c, rank, host, naming[host])) {
				taken = host
			}
		}
		if taken != "" {
			return errOwned(taken, s.owners[taken], naming[taken])
		}
	}
	return nil
}

// displaces reports whether a TCP route of some rank would be tried before the oldest route that names a host, and is the younger.
func (p *gatewayPlanner) displaces(c *claim, rank rank, host string, naming []*claim) bool {
	if len(naming) == 0 {
		return c.Priority > 0
	}
	owner := slices.MinFunc(naming, p.oldestFirst)
	return p.oldestFirst(owner, c) < 0 && (!owner.isTCP || !slices.ContainsFunc(owner.rule, func(match routing.Match) bool {
		return domainOf(match) == host && rankOf(owner, match).compare(rank) < 0
	}))
}

func errOwned(host string, owners routing.Owners, naming []*claim) error {
	if len(naming) == 0 {
		return fmt.Errorf("the gateway binds %s to %s", host, owners)
	}
	return fmt.Errorf("%s belongs to %s, as %q of %s names it", host, owners, naming[0].Tags, naming[0].by)
}

// dropBoundHosts reports the HTTP entries for hosts that the operator has bound to other namespaces.
// One with a wildcard stays, since a narrower name may be bound to its own.
func (p *gatewayPlanner) dropBoundHosts(entries []entry) []entry {
	if len(p.fleet.Hosts) == 0 {
		return entries
	}
	return slices.DeleteFunc(entries, func(e entry) bool {
		domain := domainOf(e.match)
		owners := p.fleet.Hosts.Of(domain)
		_, tried := owners.Turn(e.by.namespace())
		if !tried && domain != anyHost {
			p.routeProblem(e.claim, fmt.Sprintf("asks for %s, but gateway %s binds that to %s", domain, p.fleet.Name, owners),
				"choose another host, or have the operator add its namespace under the gateway's hosts; until then it gets none of those requests")
		}
		return !tried && !isWildcard(domain)
	})
}
