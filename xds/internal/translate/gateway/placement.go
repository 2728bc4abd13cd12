package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// listenerPlan is a listener and the routes that are on it.
type listenerPlan struct {
	fleet.Listener
	openedByTags, bindsOnce bool
	routes                  []*resolvedRoute
	owners                  routing.HostOwners
	// middlewares has the steps and the calls that come before those of each route, or is nil.
	middlewares *resolvedRoute
	// isSide says that this is the plain or the TLS half of a listener of [fleet.Auto], as its Protocol tells.
	isSide bool
	// hosts has the TLS options of the domains that routes name. It is nil if all have the listener's own.
	hosts map[string]string
}

// place resolves all routes and puts them on listeners, opening one for each further port that they ask for.
func (p *planner) place(exposures []*Exposure) {
	byPort := map[uint16][]*resolvedRoute{}
	for _, r := range p.servedRoutes(exposures) {
		if r.Port == 0 {
			p.placeOnListeners(r)
		} else {
			byPort[r.Port] = append(byPort[r.Port], r)
		}
	}
	// Each port is placed once, so only the fleet's own listeners can be on it already.
	configured := p.listeners
	for _, port := range translate.SortedKeys(byPort) {
		isOnPort := func(l *listenerPlan) bool { return l.Address.Port() == port && l.Protocol != fleet.UDP }
		p.placeOnPort(lists.Find(configured, isOnPort), port, byPort[port])
	}
}

// placeOnListeners puts a route that asks for no port on each of the fleet's listeners that takes it.
func (p *planner) placeOnListeners(r *resolvedRoute) {
	var refusal error
	placed := false
	for _, l := range p.listeners {
		if len(r.Listeners) > 0 && !slices.Contains(r.Listeners, l.Name) {
			continue
		}
		if err := l.admits(r, len(r.Listeners) > 0); err != nil {
			refusal = cmp.Or(refusal, err)
		} else {
			l.routes, placed = append(l.routes, r), true
		}
	}
	// A name that no fleet has is reported with the service.
	if !placed && !p.fleet.Provisional && (refusal != nil || r.owner.isFromConfig()) {
		p.routeProblem(r, fmt.Sprintf("is on no listener of gateway %s: %v", p.fleet.Name, cmp.Or(refusal, errors.New("none has that name"))),
			"give the gateway a listener for it, or change the route; until then it is not served")
	}
}

// admits returns why a listener does not take a route, or nil. named says that the route asks for this very listener.
func (l *listenerPlan) admits(r *resolvedRoute, named bool) error {
	var reason string
	switch transport := l.transportOf(r); {
	case !r.owner.isFromConfig() && l.Routes == fleet.NoRoutes:
		reason = "takes no routes from tags"
	case !named && l.Routes != fleet.AllRoutes:
		reason = "takes only the routes that name it"
	case r.isUDP && l.Protocol != fleet.UDP:
		reason = "does not speak UDP"
	case !r.isUDP && l.Protocol == fleet.UDP:
		reason = "speaks only UDP"
	case r.isTCP && l.Protocol == fleet.Auto && !named && !namesServers(r.rule):
		reason = "gives all of its connections only to a route that names it"
	case r.isTCP && l.Protocol == fleet.HTTP, r.isTCP && l.Protocol == fleet.HTTPS && !l.Passthrough:
		reason = "speaks only HTTP"
	case r.isTCP && l.Protocol == fleet.HTTPS && (r.tls == routing.IgnoreTLS || !namesServers(r.rule)):
		reason = "passes on only TLS connections for given server names"
	case !r.isTCP && l.Protocol == fleet.TCP:
		reason = "does not speak HTTP"
	case transport == routing.TLSOnly && !l.ServesTLS():
		reason = "does not speak TLS"
	case transport == routing.PlainOnly && !l.ServesPlainHTTP():
		reason = "speaks only TLS"
	default:
		return nil
	}
	return fmt.Errorf("listener %s %s", l.Name, reason)
}

// transportOf returns the connections that an HTTP route is for on this listener.
func (l *listenerPlan) transportOf(r *resolvedRoute) routing.Transport {
	switch {
	case r.transport != routing.PlainUnlessEntryPoint:
		return r.transport
	case l.EntryPoint.TLS:
		return routing.TLSOnly
	}
	return routing.PlainOnly
}

// namesServers reports whether each alternative of a rule asks for a server name.
func namesServers(rule routing.Rule) bool {
	return lists.Every(rule, func(match routing.Match) bool {
		return slices.ContainsFunc(match, func(c routing.Condition) bool { return c.Subject == routing.Host && !c.Not })
	})
}

// placeOnPort puts routes on the listener of a port. If l is nil, it opens the kind of listener that the oldest route wants.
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

// open adds a listener on the port that a route asks for. It has the IP of the fleet's first listener, which the route may choose
// only if that is a wildcard.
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

// portPrefix comes before the port in the name of a listener that a route opened, whatever is spoken
// there, so that Envoy keeps the socket.
const portPrefix = "tcp:"

// InUsePrefix comes before the name of a listener that a route opened, in the name of its [InUseMarker].
const InUsePrefix = "in-use:"

// checkPort says why tags may not open a port, if they may not.
func (p *planner) checkPort(port uint16) error {
	switch {
	case !p.fleet.OffersPort(port):
		return errors.New("that is not among its tcp_ports")
	case p.fleet.NamesPort(port):
		return nil
	}
	user := p.fleet.UserOfPort(port)
	isOnPort := func(l fleet.Listener) bool { return l.Address.Port() == port && l.Protocol != fleet.UDP }
	for _, other := range p.Fleets() {
		if user == "" && slices.ContainsFunc(other.Listeners, isOnPort) {
			user = "gateway " + other.Name
		}
	}
	if user != "" {
		return fmt.Errorf("that is a port of %s, which its tcp_ports would have to list by itself", user)
	}
	return nil
}

func portOfListener(name string) (uint16, bool) {
	text, found := strings.CutPrefix(name, portPrefix)
	port, err := strconv.ParseUint(text, 10, 16)
	return uint16(port), found && err == nil && text[0] != '0'
}

// IsPortListener reports whether a name is that of a listener which a route opened.
func IsPortListener(name string) bool {
	_, is := portOfListener(name)
	return is
}

// InUseMarker builds a listener that binds nothing. An Envoy keeps it as a note that the port of the named one was in use.
func InUseMarker(listener string) (*resource.Resource, error) {
	port, _ := portOfListener(listener)
	return resource.Encode(InUsePrefix+listener, &listenerv3.Listener{
		Name:         InUsePrefix + listener,
		Address:      envoyconf.IPAddress(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127}), port)),
		BindToPort:   wrapperspb.Bool(false),
		FilterChains: []*listenerv3.FilterChain{{}},
	}, resource.Needs{})
}
