package routespec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
)

// Scope is what a route is compiled for, and which services it may name.
type Scope struct {
	// Service is where the route leads, unless it splits. Its name is empty when a service's own tags are compiled.
	Service catalog.ServiceName
	// AnyNamespace is for the operator's routes. It lets them name services beyond the namespace of that one, and any URL.
	AnyNamespace bool
}

// DestinationOf returns the destination of a URL that a key gives.
func (s Scope) DestinationOf(url routing.URL) routing.Destination {
	return url.Destination(s.AnyNamespace)
}

// Compiled has the routes that the keys ask for, with no name yet. Whatever a mistake is about is left out, which can
// make a route match more or guard less. A caller must therefore act on Mistakes before it serves the routes.
type Compiled struct {
	HTTP     *routing.Route
	TCP, UDP *routing.TCPRoute
	Mistakes []Mistake
}

// Mistake is a key that could not be honoured.
type Mistake struct {
	// Key is the key at fault, or the first key of its section, such as cors. Its Kinds are set to the routes that the mistake harms.
	Key Key
	Err error
}

// These mistakes are only warnings: the routes are still served as they were asked for.
var (
	ErrNoRoute  = errors.New("it applies to no route")
	ErrRepeated = errors.New("is listed twice (hosts ignore case)")
)

var errNotForTCP = errors.New("a TCP route cannot honour it: give the HTTP route and the TCP route each a name of its own")

// askingKeys names, for messages, the keys that ask for a route of each kind.
var askingKeys = map[Kinds]string{
	HTTP: "host or path", TCP: "tcp_port, tcp_listener, sni or udp_listener", Both: "host, path, tcp_port, tcp_listener, sni or udp_listener",
}

// compiler collects the mistakes of one route or middleware.
type compiler struct {
	Scope
	mistakes []Mistake
}

func sectionKey(section string) Key {
	return Keys()[slices.IndexFunc(Keys(), func(key Key) bool { return key.Section == section })]
}

// check notes the first of some errors as the mistake of a section, unless that has one. It reports whether there is no error.
func (c *compiler) check(section string, errs ...error) bool {
	err := cmp.Or(errs...)
	isNoted := func(m Mistake) bool { return m.Key.Section == section && !errors.Is(m.Err, ErrRepeated) }
	if err != nil && !slices.ContainsFunc(c.mistakes, isNoted) {
		c.mistakes = append(c.mistakes, Mistake{sectionKey(section), err})
	}
	return err == nil
}

// Compile makes an HTTP route, a TCP route or both, as the keys with the role [Ask] decide. All that it returns passes
// the model's validation.
func (r *Route) Compile(scope Scope) (compiled Compiled) {
	c := &compiler{Scope: scope}
	given := r.given()
	var asked Kinds
	for _, key := range given {
		if key.Role == Ask {
			asked |= key.Kinds
		}
	}
	if asked&HTTP != 0 {
		compiled.HTTP = c.http(r)
	}
	if r.TCPPort != 0 || r.TCPListener != nil || r.SNI != nil {
		compiled.TCP = c.tcp(r)
	}
	if r.UDPListener != nil {
		compiled.UDP = &routing.TCPRoute{
			Placement: r.placement(r.UDPListener), UDP: true, Rule: c.fromClients(routing.Always(), r.ClientIP),
			Steps: c.tcpSteps(r.Steps), To: c.destinations(r, TCP),
		}
	}
	for _, key := range given {
		switch {
		case key.Role == Guard && asked&^key.Kinds != 0:
			key.Kinds = TCP
			c.mistakes = append(c.mistakes, Mistake{key, errNotForTCP})
		case asked&key.Kinds == 0:
			c.mistakes = append(c.mistakes, Mistake{key, fmt.Errorf("%w: there is no %s beside it", ErrNoRoute, askingKeys[key.Kinds])})
		}
	}
	compiled.Mistakes = c.mistakes
	return compiled
}

// Compile makes the steps of a middleware.
func (s Steps) Compile(scope Scope) ([]routing.Step, []Mistake) {
	c := &compiler{Scope: scope}
	steps := c.httpSteps(s, "")
	return steps, c.mistakes
}

func (r *Route) placement(listeners []string) routing.Placement {
	return routing.Placement{
		Gateways: lists.SortedSet(r.Gateway), Listeners: lists.SortedSet(listeners), Priority: int64(r.Priority), ACME: r.acme(),
	}
}

func (c *compiler) http(r *Route) *routing.Route {
	// ownPath is the prefix that strip_prefix=true strips.
	ownPath := cmp.Or(r.Path, "/")
	if r.PathRegex != "" || r.PathExact != "" {
		ownPath = r.Path
	}
	route := &routing.Route{Placement: r.placement(r.Listener), Rule: c.httpRule(r), Steps: c.httpSteps(r.Steps, ownPath)}
	switch {
	case r.TLSOnly:
		route.Transport = routing.TLSOnly
		c.check("plain_only", routing.Ensure(!r.PlainOnly, "it contradicts tls_only"))
	case r.PlainOnly:
		route.Transport = routing.PlainOnly
	}
	c.check("rewrite_host_to_address", routing.Ensure(!r.RewriteHostToAddress || r.RewriteHost == "", "it contradicts rewrite_host"))
	if !r.AlwaysAnswers() {
		route.To = c.destinations(r, HTTP)
	}
	return route
}

// AlwaysAnswers reports whether no HTTP request gets as far as a service.
func (s Steps) AlwaysAnswers() bool {
	return s.Respond != nil || s.Redirect != nil && s.Redirect.Regex == ""
}

func (c *compiler) tcp(r *Route) *routing.TCPRoute {
	route := &routing.TCPRoute{Placement: r.placement(r.TCPListener), Rule: c.tcpRule(r), Steps: c.tcpSteps(r.Steps)}
	route.Port, route.To = uint16(r.TCPPort), c.destinations(r, TCP)
	c.check("tcp_listener", routing.Ensure(r.TCPPort == 0 || r.TCPListener == nil, "a route has either a tcp_port or a tcp_listener"))
	switch {
	case r.TCPTLS == terminate:
		route.TLS = routing.TerminateTLS
	case r.TCPTLS == passthrough || r.SNI != nil:
		route.TLS = routing.PassTLS
	}
	return route
}

// ServiceNamed reads the name of a service that a key leads to, and fails if that is out of the scope's reach.
func (s Scope) ServiceNamed(text string) (catalog.ServiceName, error) {
	name := catalog.ParseServiceName(text, s.Service.Namespace)
	switch {
	case name.Name == "" || strings.Contains(text, ":"):
		return name, fmt.Errorf("%.80q is not the name of a service in the catalog", text)
	case !s.AnyNamespace && name.Namespace != cmp.Or(s.Service.Namespace, catalog.DefaultNamespace):
		return name, fmt.Errorf("service %.80q is in another namespace", text)
	}
	return name, nil
}

// destinations returns where a route leads: to the services of a valid split, or else to its own.
func (c *compiler) destinations(r *Route, kind Kinds) []routing.Destination {
	own := routing.Destination{Upstream: c.upstream(r.Upstream, kind)}
	if c.Service.Name != "" {
		own.Service = c.Service
	}
	var to []routing.Destination
	var err error
	for _, share := range r.Split {
		service, nameErr := c.ServiceNamed(share.Service)
		isNew := !slices.ContainsFunc(to, func(d routing.Destination) bool { return d.Service == service })
		err = cmp.Or(err, nameErr, routing.Ensure(isNew, "service %.80q is listed twice", share.Service))
		to = append(to, routing.Destination{Service: service, Weight: uint32(share.Weight), Upstream: own.Upstream})
	}
	hasWeight := slices.ContainsFunc(to, func(d routing.Destination) bool { return d.Weight > 0 })
	if to == nil || !c.check("split", err, routing.Ensure(hasWeight, "every weight is 0"), routing.ValidateDestinations(to)) {
		if own == (routing.Destination{}) {
			return nil
		}
		return []routing.Destination{own}
	}
	slices.SortFunc(to, func(a, b routing.Destination) int { return cmp.Compare(a.Service.String(), b.Service.String()) })
	return to
}

// upstream returns how instances are spoken to, without the settings that are mistakes.
func (c *compiler) upstream(u Upstream, kind Kinds) routing.Upstream {
	result := routing.Upstream{
		TLS:     routing.UpstreamTLS(u.TLS),
		Balance: balances[u.Balance],
		Prefer:  u.Prefer,
		Limits:  catalog.Limits{Connections: u.MaxConnections},
	}
	try := func(section string, change func(*routing.Upstream), errs ...error) {
		changed := result
		change(&changed)
		if c.check(section, append(errs, changed.Validate())...) {
			result = changed
		}
	}
	try("upstream_server_name", func(to *routing.Upstream) { to.TLS.ServerName = strings.ToLower(string(u.ServerName)) },
		routing.Ensure(u.ServerName == "" || u.TLS.Enabled, "it needs upstream_tls"))
	try("upstream_proxy_protocol", func(to *routing.Upstream) { to.ProxyProtocol = u.ProxyProtocol })
	try("connect_timeout", func(to *routing.Upstream) { to.ConnectTimeout = u.ConnectTimeout })
	if u.Eject != nil {
		try("eject", func(to *routing.Upstream) { to.Ejection = *u.Eject },
			routing.Ensure(u.Eject.Consecutive > 0 || u.Eject.Percent > 0, "it needs eject.consecutive or eject.percent"))
	}
	if kind == HTTP {
		result.HostIsAddress, result.Limits.PendingRequests = u.RewriteHostToAddress, u.MaxPendingRequests
		try("upstream_protocol", func(to *routing.Upstream) { to.Protocol = u.Protocol },
			routing.Ensure(u.Protocol != catalog.TCP, "an HTTP route speaks http, http2 or grpc"))
	}
	return result
}

// and narrows a rule to the requests for which any of a section's conditions holds.
func (c *compiler) and(rule *routing.Rule, section string, conditions ...routing.Condition) {
	if len(conditions) == 0 {
		return
	}
	var either routing.Rule
	for _, condition := range conditions {
		either = append(either, routing.Match{condition})
	}
	product, err := rule.And(either)
	if c.check(section, err, either.Validate()) {
		*rule = product
	}
}

// hosts returns a condition for each distinct host, in order.
func (c *compiler) hosts(section string, hosts []Host) (conditions []routing.Condition) {
	sorted := slices.Sorted(slices.Values(hosts))
	for i, host := range sorted {
		if i > 0 && host == sorted[i-1] {
			c.mistakes = append(c.mistakes, Mistake{sectionKey(section), fmt.Errorf("host %q %w", host, ErrRepeated)})
		} else if domain, isWildcard := strings.CutPrefix(string(host), "*."); isWildcard {
			conditions = append(conditions, routing.HostUnder(domain))
		} else {
			conditions = append(conditions, routing.HostIs(string(host)))
		}
	}
	return conditions
}

func (c *compiler) httpRule(r *Route) routing.Rule {
	rule := routing.Always()
	hosts := c.hosts("host", r.Host)
	if r.HostRegex != "" {
		hosts = append(hosts, routing.HostMatches(string(r.HostRegex)))
	}
	if !slices.Contains(r.Host, "*") {
		c.and(&rule, "host", hosts...)
	}

	var paths []routing.Condition
	if r.PathExact != "" {
		paths = append(paths, routing.PathIs(string(r.PathExact)))
	}
	if r.PathRegex != "" {
		paths = append(paths, routing.PathMatches(string(r.PathRegex)))
	}
	if r.Path != "" || paths == nil {
		paths = append(paths, routing.PathUnder(string(cmp.Or(r.Path, "/"))))
	}
	c.and(&rule, "path", paths...)

	methods := lists.Map(lists.SortedSet(r.Method), routing.MethodIs)
	c.and(&rule, "method", methods...)

	andEach(c, &rule, "header", r.Header, routing.HeaderIs)
	andEach(c, &rule, "header_regex", r.HeaderRegex, routing.HeaderMatches)
	andEach(c, &rule, "query", r.Query, routing.QueryIs)
	andEach(c, &rule, "query_regex", r.QueryRegex, routing.QueryMatches)
	return c.fromClients(rule, r.ClientIP)
}

// andEach narrows a rule by a test of each of a section's headers or parameters. The value * asks only that it is there.
func andEach[V ~string](c *compiler, rule *routing.Rule, section string, values map[string]V, test func(string, string) routing.Condition) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		condition := test(name, string(values[name]))
		if condition.Test == routing.Is && condition.Value == "*" {
			condition.Test, condition.Value = routing.Exists, ""
		}
		c.and(rule, section, condition)
	}
}

func (c *compiler) fromClients(rule routing.Rule, ranges []Range) routing.Rule {
	if ranges != nil {
		c.and(&rule, "client_ip", routing.ClientWithin(Prefixes(ranges)...))
	}
	return rule
}

func (c *compiler) tcpRule(r *Route) routing.Rule {
	rule := routing.Always()
	if hosts := c.hosts("sni", r.SNI); !slices.Contains(r.SNI, "*") {
		c.and(&rule, "sni", hosts...)
	}
	return c.fromClients(rule, r.ClientIP)
}
