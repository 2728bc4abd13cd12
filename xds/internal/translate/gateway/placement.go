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
	for _, r := range p.servedRoutes(exposures) {
		if r.Port == 0 {
			p.placeOnListeners(r)
		} else if byPort[r.Port] = append(byPort[r.Port], r); len(byPort[r.Port]) == 1 {
			ports = append(ports, r.Port)
		}
	}
	slices.Sort(ports)
	// Each port is placed once, so only the fleet's own listeners can be on it already.
	configured := p.listeners
	for _, port := range ports {
		p.placeOnPort(translate.Find(configured, func(l *listenerPlan) bool { return l.Address.Port() == port }), port, byPort[port])
	}
}

func (p *planner) placeOnListeners(r *resolvedRoute) {
	var refusal error
	placed, known := false, false
	for _, l := range p.listeners {
		if len(r.Listeners) > 0 && !slices.Contains(r.Listeners, l.Name) {
			continue
		}
		known = true
		if err := l.admits(r, len(r.Listeners) > 0); err != nil {
			refusal = cmp.Or(refusal, err)
		} else {
			l.routes, placed = append(l.routes, r), true
		}
	}
	// A name that no fleet has is reported with the service.
	if !placed && !p.fleet.Provisional && (known || r.owner.isFromConfig()) {
		p.routeProblem(r, fmt.Sprintf("is on no listener of gateway %s: %v", p.fleet.Name, cmp.Or(refusal, errors.New("none has that name"))),
			"give the gateway a listener for it, or change the route; until then it is not served")
	}
}

func (l *listenerPlan) admits(r *resolvedRoute, named bool) error {
	var reason string
	switch {
	case !r.owner.isFromConfig() && l.Routes == fleet.NoRoutes:
		reason = "takes no routes from tags"
	case !named && l.Routes != fleet.AllRoutes:
		reason = "takes only the routes that name it"
	case r.isTCP && l.Protocol == fleet.HTTP, r.isTCP && l.Protocol == fleet.HTTPS && !l.Passthrough:
		reason = "speaks only HTTP"
	case r.isTCP && l.Protocol == fleet.HTTPS && (r.tls == routing.IgnoreTLS || !namesServers(r.rule)):
		reason = "passes on only TLS connections for given server names"
	case !r.isTCP && l.Protocol == fleet.TCP:
		reason = "does not speak HTTP"
	case r.transport == routing.TLSOnly && l.Protocol != fleet.HTTPS:
		reason = "does not speak TLS"
	case r.transport == routing.PlainOnly && l.Protocol == fleet.HTTPS:
		reason = "speaks only TLS"
	default:
		return nil
	}
	return fmt.Errorf("listener %s %s", l.Name, reason)
}

func namesServers(rule routing.Rule) bool {
	return !slices.ContainsFunc(rule, func(match routing.Match) bool {
		return !slices.ContainsFunc(match, func(c routing.Condition) bool { return c.Subject == routing.Host && !c.Not })
	})
}

// placeOnPort opens the kind of listener that the oldest claim wants, unless s is the fleet's own there.
func (p *planner) placeOnPort(l *listenerPlan, port uint16, routes []*resolvedRoute) {
	slices.SortStableFunc(routes, func(a, b *resolvedRoute) int { return p.compareAge(a.owner, b.owner) })
	for _, r := range routes {
		var err error
		if l == nil {
			l, err = p.open(r)
		}
		if err == nil {
			err = l.admits(r, true)
		}
		if err == nil && r.Bind.IsValid() && !r.Bind.IsUnspecified() && r.Bind != l.Address.Addr() {
			err = fmt.Errorf("listener %s is on %s", l.Name, l.Address.Addr())
		}
		if err != nil {
			p.routeProblem(r, fmt.Sprintf("asks for port %d of gateway %s, but %v", port, p.fleet.Name, err),
				"choose another port, or have the operator allow this one; until then it is not served")
			continue
		}
		l.routes = append(l.routes, r)
	}
}

// open gives a new listener the IP of the first. A route may only narrow that from all of them.
func (p *planner) open(r *resolvedRoute) (*listenerPlan, error) {
	if err := p.checkPort(r.Port); err != nil && !r.owner.isFromConfig() {
		return nil, err
	}
	ip := p.fleet.Listeners[0].Address.Addr()
	if ip.IsUnspecified() && r.Bind.IsValid() && r.Bind.Zone() == "" {
		ip = r.Bind
	}
	protocol := fleet.HTTP
	switch {
	case r.isTCP:
		protocol = fleet.TCP
	case r.transport == routing.TLSOnly:
		protocol = fleet.HTTPS
	}
	l := &listenerPlan{openedByTags: true, bindsOnce: !r.owner.isFromConfig() && !p.fleet.NamesPort(r.Port), Listener: fleet.Listener{
		Name:     portPrefix + strconv.Itoa(int(r.Port)),
		Address:  netip.AddrPortFrom(ip, r.Port),
		Protocol: protocol,
		Routes:   fleet.NamedRoutes,
	}}
	p.listeners = append(p.listeners, l)
	return l, nil
}
