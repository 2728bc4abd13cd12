package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// listenerPlan is a listener and the routes that are on it.
type listenerPlan struct {
	fleet.Listener
	openedByTags, bindsOnce bool
	routes                  []*resolvedRoute
	owners                  routing.HostOwners
}

func (p *planner) place(exposures []*Exposure) {
	var ports []uint16
	byPort := map[uint16][]*resolvedRoute{}
	for _, c := range p.servedClaims(exposures) {
		if c.Port == 0 {
			p.placeOnListeners(c)
		} else if byPort[c.Port] = append(byPort[c.Port], c); len(byPort[c.Port]) == 1 {
			ports = append(ports, c.Port)
		}
	}
	slices.Sort(ports)
	// Each port is placed once, so only the fleet's own listeners can be on it already.
	configured := p.listeners
	for _, port := range ports {
		p.placeOnPort(translate.Find(configured, func(s *listenerPlan) bool { return s.Address.Port() == port }), port, byPort[port])
	}
}

func (p *planner) placeOnListeners(c *resolvedRoute) {
	var refusal error
	placed, known := false, false
	for _, s := range p.listeners {
		if len(c.Listeners) > 0 && !slices.Contains(c.Listeners, s.Name) {
			continue
		}
		known = true
		if err := s.admits(c, len(c.Listeners) > 0); err != nil {
			refusal = cmp.Or(refusal, err)
		} else {
			s.routes, placed = append(s.routes, c), true
		}
	}
	// A name that no fleet has is reported with the service.
	if !placed && !p.fleet.Provisional && (known || c.owner.isOperators()) {
		p.routeProblem(c, fmt.Sprintf("is on no listener of gateway %s: %v", p.fleet.Name, cmp.Or(refusal, errors.New("none has that name"))),
			"give the gateway a listener for it, or change the route; until then it is not served")
	}
}

func (s *listenerPlan) admits(c *resolvedRoute, named bool) error {
	var reason string
	switch {
	case !c.owner.isOperators() && s.Routes == fleet.NoRoutes:
		reason = "takes no routes from tags"
	case !named && s.Routes != fleet.AllRoutes:
		reason = "takes only the routes that name it"
	case c.isTCP && s.Protocol == fleet.HTTP, c.isTCP && s.Protocol == fleet.HTTPS && !s.Passthrough:
		reason = "speaks only HTTP"
	case c.isTCP && s.Protocol == fleet.HTTPS && (c.tls == routing.IgnoreTLS || !namesServers(c.rule)):
		reason = "passes on only TLS connections for given server names"
	case !c.isTCP && s.Protocol == fleet.TCP:
		reason = "does not speak HTTP"
	case c.transport == routing.TLSOnly && s.Protocol != fleet.HTTPS:
		reason = "does not speak TLS"
	case c.transport == routing.PlainOnly && s.Protocol == fleet.HTTPS:
		reason = "speaks only TLS"
	default:
		return nil
	}
	return fmt.Errorf("listener %s %s", s.Name, reason)
}

func namesServers(rule routing.Rule) bool {
	return !slices.ContainsFunc(rule, func(match routing.Match) bool {
		return !slices.ContainsFunc(match, func(c routing.Condition) bool { return c.Subject == routing.Host && !c.Not })
	})
}

// placeOnPort opens the kind of listener that the oldest claim wants, unless s is the fleet's own there.
func (p *planner) placeOnPort(s *listenerPlan, port uint16, claims []*resolvedRoute) {
	slices.SortStableFunc(claims, func(a, b *resolvedRoute) int { return p.compareAge(a.owner, b.owner) })
	for _, c := range claims {
		var err error
		if s == nil {
			s, err = p.open(c)
		}
		if err == nil {
			err = s.admits(c, true)
		}
		if err == nil && c.Bind.IsValid() && !c.Bind.IsUnspecified() && c.Bind != s.Address.Addr() {
			err = fmt.Errorf("listener %s is on %s", s.Name, s.Address.Addr())
		}
		if err != nil {
			p.routeProblem(c, fmt.Sprintf("asks for port %d of gateway %s, but %v", port, p.fleet.Name, err),
				"choose another port, or have the operator allow this one; until then it is not served")
			continue
		}
		s.routes = append(s.routes, c)
	}
}

// open gives a new listener the IP of the first. A route may only narrow that from all of them.
func (p *planner) open(c *resolvedRoute) (*listenerPlan, error) {
	if err := p.checkPort(c.Port); err != nil && !c.owner.isOperators() {
		return nil, err
	}
	ip := p.fleet.Listeners[0].Address.Addr()
	if ip.IsUnspecified() && c.Bind.IsValid() && c.Bind.Zone() == "" {
		ip = c.Bind
	}
	protocol := fleet.HTTP
	switch {
	case c.isTCP:
		protocol = fleet.TCP
	case c.transport == routing.TLSOnly:
		protocol = fleet.HTTPS
	}
	s := &listenerPlan{openedByTags: true, bindsOnce: !c.owner.isOperators() && !p.fleet.NamesPort(c.Port), Listener: fleet.Listener{
		Name:     portPrefix + strconv.Itoa(int(c.Port)),
		Address:  netip.AddrPortFrom(ip, c.Port),
		Protocol: protocol,
		Routes:   fleet.NamedRoutes,
	}}
	p.listeners = append(p.listeners, s)
	return s, nil
}
