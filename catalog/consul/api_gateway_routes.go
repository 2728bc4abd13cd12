package consul

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// routeMapping maps one http-route or tcp-route entry on one listener.
type routeMapping struct {
	apiGatewayMapping
	entry    *wireConfigEntry
	listener api.APIGatewayListener
	// result takes the certificates that services bring.
	result *mesh.GatewayListener
}

// hostRoute is one match of a rule on one host. Its Match does not have the host yet.
type hostRoute struct {
	mesh.GatewayRoute
	host string
	wire api.HTTPMatch
}

// inMatchingOrder returns a listener's routes in the order in which Consul has them tried. A request is tried only against those
// of the host that fits it best. Among them, a longer path comes first whatever its kind, then more headers, then more parameters.
func inMatchingOrder(all []hostRoute, port uint16) (routes []mesh.GatewayRoute) {
	byHost := map[string][]hostRoute{}
	for _, route := range all {
		byHost[route.host] = append(byHost[route.host], route)
	}
	hosts := slices.Sorted(maps.Keys(byHost))
	slices.SortStableFunc(hosts, func(a, b string) int { return compareHosts(hostMatch(a, port), hostMatch(b, port)) })
	for i, host := range hosts {
		own, onHost := byHost[host], hostMatch(host, port)
		slices.SortStableFunc(own, func(a, b hostRoute) int {
			return cmp.Or(len(b.wire.Path.Value)-len(a.wire.Path.Value), len(b.wire.Headers)-len(a.wire.Headers), len(b.wire.Query)-len(a.wire.Query))
		})
		for _, route := range own {
			route.Match = slices.Concat(onHost, route.Match)
			routes = append(routes, route.GatewayRoute)
		}
		name, _, _ := strings.Cut(host, ":")
		isWider := func(later string) bool {
			suffix, _, _ := strings.Cut(later, ":")
			suffix, isWildcard := strings.CutPrefix(suffix, "*")
			return isWildcard && strings.HasSuffix(name, suffix)
		}
		takesAll := func(route hostRoute) bool { return len(route.Match) == 0 }
		if slices.ContainsFunc(hosts[i+1:], isWider) && !slices.ContainsFunc(own, takesAll) {
			routes = append(routes, mesh.GatewayRoute{
				Name: "~not_found", Origin: "no rule for host " + host, Match: onHost, Steps: answering(http.StatusNotFound),
			})
		}
	}
	return routes
}

func answering(status uint16) []routing.Step { return []routing.Step{routing.Respond{Status: status}} }

// tcp maps a tcp-route, to which Consul allows one service.
func (m routeMapping) tcp() []hostRoute {
	wire := m.entry.api.tcpRoute
	if wire == nil || len(wire.Services) == 0 {
		return nil
	}
	first := wire.Services[0]
	route := mesh.GatewayRoute{Name: wire.Name, Origin: m.entry.subject().String()}
	to, err := m.service(api.HTTPService{Name: first.Name, TLS: first.TLS, Limits: first.Limits, Namespace: first.Namespace, Partition: first.Partition})
	if err != nil {
		m.problem(fmt.Sprintf("%s: %v", route.Origin, err), "correct it; until then it is not served")
		return nil
	}
	route.To = []mesh.GatewayService{to}
	return []hostRoute{{GatewayRoute: m.guarded(route, api.HTTPRouteRule{}), host: anyHost}}
}

// http maps each match of each rule of an http-route, on each of its hosts.
func (m routeMapping) http() (routes []hostRoute) {
	wire := cmp.Or(m.entry.api.httpRoute, &api.HTTPRouteConfigEntry{})
	hosts := m.hosts(wire.Hostnames)
	for i, rule := range wire.Rules {
		if len(rule.Matches) == 0 {
			rule.Matches = []api.HTTPMatch{{Path: api.HTTPPathMatch{Match: api.HTTPPathMatchPrefix, Value: "/"}}}
		}
		for _, match := range rule.Matches {
			route := mesh.GatewayRoute{Name: wire.Name + ":" + strconv.Itoa(i+1), Origin: fmt.Sprintf("rule %d of %s", i+1, m.entry.subject())}
			route, served := m.rule(route, rule, match)
			for _, host := range hosts {
				if served {
					routes = append(routes, hostRoute{route, host, match})
				}
			}
		}
	}
	return routes
}

// hosts returns those of a route's host names that the listener's admits, or that itself if the route has none.
func (m routeMapping) hosts(names []string) (hosts []string) {
	admitted := cmp.Or(m.listener.Hostname, anyHost)
	if len(names) == 0 {
		names = []string{admitted}
	}
	domain, isWildcard := strings.CutPrefix(admitted, "*")
	for _, name := range names {
		// Consul also admits the domain of a wildcard itself, and any name that ends in its letters.
		if name != admitted && (!isWildcard || !strings.HasSuffix(name, strings.TrimPrefix(domain, "."))) {
			continue
		}
		if err := (routing.Rule{hostMatch(name, m.result.Port)}).Validate(); err != nil {
			m.problem(fmt.Sprintf("%s: %v", m.entry.subject(), err), "correct it; until then that host is not served")
		} else {
			hosts = lists.AppendNew(hosts, strings.ToLower(name))
		}
	}
	return hosts
}

// rule completes the route for one match of a rule. It reports false if that is to be left out.
func (m routeMapping) rule(route mesh.GatewayRoute, rule api.HTTPRouteRule, wire api.HTTPMatch) (_ mesh.GatewayRoute, served bool) {
	match, err := routerMatch(wire)
	if err == nil {
		route.Match = mapMatch(match)[0]
		err = routing.Rule{route.Match}.Validate()
	}
	if err != nil {
		m.problem(fmt.Sprintf("%s: %v", route.Origin, err), "correct it; until then that match is left out, or if it has an access rule, widened to its whole host")
		route.Match = nil
		return m.guarded(route, rule), m.guard(rule) != ""
	}
	route.Steps, route.To, err = m.forwarding(route.Origin, rule, match)
	if err != nil {
		m.problem(fmt.Sprintf("%s: %v", route.Origin, err), "correct it; until then its requests fail with 503")
		route.Steps, route.To = answering(http.StatusServiceUnavailable), nil
	}
	return m.guarded(route, rule), true
}

// guard names a setting of a rule, its entry or its listener that may be an access rule, and that Muster cannot apply.
// It returns "" if there is none.
func (m routeMapping) guard(rule api.HTTPRouteRule) string {
	for _, policy := range withoutNulls([]*api.APIGatewayPolicy{m.listener.Override, m.listener.Default}) {
		if policy.JWT != nil && len(policy.JWT.Providers) > 0 {
			return "the JWT policy of listener " + m.listener.Name
		}
	}
	of := " of " + m.entry.subject().String()
	for _, field := range m.entry.unknown {
		return "the field " + field + of
	}
	for _, filters := range append(lists.Map(rule.Services, func(s api.HTTPService) api.HTTPFilters { return s.Filters }), rule.Filters) {
		switch {
		case filters.JWT != nil && len(filters.JWT.Providers) > 0:
			return "a JWT filter" + of
		case len(filters.ExtProc) > 0:
			return "an ExtProc filter" + of
		case filters.ExtAuthz != nil && filters.ExtAuthz.Enabled:
			return "an ExtAuthz filter" + of
		}
	}
	return ""
}

// guarded returns the route, or one that refuses its traffic if its rule has a guard.
func (m routeMapping) guarded(route mesh.GatewayRoute, rule api.HTTPRouteRule) mesh.GatewayRoute {
	guard := m.guard(rule)
	if guard == "" {
		return route
	}
	m.problem(guard+" is not supported, and may be an access rule", "remove it, or leave this gateway with Consul; under Muster that traffic is refused")
	return refusing(route, guard)
}

// routerMatch returns a match as a service-router would have it, which is how Consul applies it.
func routerMatch(wire api.HTTPMatch) (*api.ServiceRouteHTTPMatch, error) {
	match := &api.ServiceRouteHTTPMatch{}
	var unknown []string
	set := func(kind, value string, fields map[string]*string) {
		if field, known := fields[kind]; known {
			*field = value
		} else {
			unknown = append(unknown, kind)
		}
	}
	set(string(cmp.Or(wire.Path.Match, api.HTTPPathMatchPrefix)), wire.Path.Value,
		map[string]*string{"exact": &match.PathExact, "prefix": &match.PathPrefix, "regex": &match.PathRegex})
	for _, header := range wire.Headers {
		h := api.ServiceRouteHTTPMatchHeader{Name: header.Name, Invert: header.Invert}
		if header.Match != api.HTTPHeaderMatchPresent {
			set(string(header.Match), header.Value, map[string]*string{"exact": &h.Exact, "prefix": &h.Prefix, "suffix": &h.Suffix, "regex": &h.Regex})
		}
		match.Header = append(match.Header, h)
	}
	for _, query := range wire.Query {
		q := api.ServiceRouteHTTPMatchQueryParam{Name: query.Name}
		if query.Match != api.HTTPQueryMatchPresent {
			set(string(query.Match), query.Value, map[string]*string{"exact": &q.Exact, "regex": &q.Regex})
		}
		match.QueryParam = append(match.QueryParam, q)
	}
	if wire.Method != api.HTTPMatchMethodAll {
		match.Methods = []string{string(wire.Method)}
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf("the kind of match %.40q is not known", unknown[0])
	}
	return match, nil
}

// forwarding maps the filters and the services of a rule.
func (m routeMapping) forwarding(origin string, rule api.HTTPRouteRule, match *api.ServiceRouteHTTPMatch) ([]routing.Step, []mesh.GatewayService, error) {
	if len(rule.Services) == 0 {
		return nil, nil, errors.New("it has no service")
	}
	filters, responseHeaders := rule.Filters, rule.ResponseFilters.Headers
	var all []mesh.GatewayService
	for _, wire := range rule.Services {
		to, err := m.service(wire)
		own, of := wire.Filters, " of service "+wire.Name+" in "+origin
		m.ignored(own.RetryFilter != nil || own.TimeoutFilter != nil, "the RetryFilter or TimeoutFilter"+of+", which Consul takes only from a rule,")
		hasRouter := m.entries.of(api.ServiceRouter, wire.Name) != noEntry
		if len(rule.Services) == 1 {
			filters.URLRewrite, filters.Headers = cmp.Or(own.URLRewrite, filters.URLRewrite), slices.Concat(filters.Headers, own.Headers)
			responseHeaders = slices.Concat(responseHeaders, wire.ResponseFilters.Headers)
			if hasRouter {
				m.warning("the service-router"+of+" is followed, which it is not under Consul 1.16", "see that its routes suit the gateway's requests")
			}
		} else {
			m.ignored(own.URLRewrite != nil, "in a rule with several services, the URLRewrite"+of)
			m.ignored(hasRouter, "in a rule with several services, the service-router"+of)
			to.Steps = m.headers(joinHeaderFilters(own.Headers), joinHeaderFilters(wire.ResponseFilters.Headers))
		}
		if err := cmp.Or(err, routing.ValidateSteps(to.Steps...)); err != nil {
			return nil, nil, err
		}
		all = append(all, to)
	}
	steps := slices.Concat(filterSteps(filters, match), m.headers(joinHeaderFilters(filters.Headers), joinHeaderFilters(responseHeaders)))
	return steps, all, routing.ValidateSteps(steps...)
}

// filterSteps returns the steps for a rule's rewrite, timeouts and retries.
func filterSteps(filters api.HTTPFilters, match *api.ServiceRouteHTTPMatch) []routing.Step {
	retry, timeout := cmp.Or(filters.RetryFilter, &api.RetryFilter{}), cmp.Or(filters.TimeoutFilter, &api.TimeoutFilter{})
	matched := *match
	// What a regular expression has matched is the whole path.
	matched.PathExact = cmp.Or(match.PathExact, match.PathRegex)
	return mapDestination(api.ServiceRouteDestination{
		PrefixRewrite:  cmp.Or(filters.URLRewrite, &api.URLRewrite{}).Path,
		RequestTimeout: timeout.RequestTimeout, IdleTimeout: timeout.IdleTimeout,
		NumRetries: retry.NumRetries, RetryOn: retry.RetryOn, RetryOnStatusCodes: retry.RetryOnStatusCodes,
	}, &matched)
}

// joinHeaderFilters returns several filters as one. Where two add or set the same header, the later counts.
func joinHeaderFilters(filters []api.HTTPHeaderFilter) *api.HTTPHeaderModifiers {
	joined := &api.HTTPHeaderModifiers{Add: map[string]string{}, Set: map[string]string{}}
	for _, filter := range filters {
		maps.Copy(joined.Add, filter.Add)
		maps.Copy(joined.Set, filter.Set)
		joined.Remove = append(joined.Remove, filter.Remove...)
	}
	return joined
}

// maxServiceWeight keeps the sum of a rule's weights far from overflowing.
const maxServiceWeight = 1 << 30

// service maps a route's service without its filters, and gives the listener any certificate that it brings.
func (m routeMapping) service(wire api.HTTPService) (to mesh.GatewayService, err error) {
	if err := checkScope(wire.Partition, wire.Namespace); err != nil {
		return to, err
	}
	if wire.TLS != nil {
		if certificate, found := sdsCertificate(wire.TLS.SDS, m.listener.TLS.SDS, m.wire.TLS.SDS); found {
			m.result.Certificates = lists.AppendNew(m.result.Certificates, certificate)
		}
	}
	own, defaults := cmp.Or(wire.Limits, &api.UpstreamLimits{}), cmp.Or(m.wire.Defaults, &api.UpstreamLimits{})
	limit := func(own, fallback *int) uint32 { return clampCount(*cmp.Or(own, fallback, new(int))) }
	to = mesh.GatewayService{Name: wire.Name, Weight: clampCount(min(max(wire.Weight, 1), maxServiceWeight)), Limits: catalog.Limits{
		Connections:     limit(own.MaxConnections, defaults.MaxConnections),
		PendingRequests: limit(own.MaxPendingRequests, defaults.MaxPendingRequests),
		Requests:        limit(own.MaxConcurrentRequests, defaults.MaxConcurrentRequests),
	}}
	to.PassiveHealthCheck = m.gatewayHealthCheck(asConfig(own.PassiveHealthCheck), asConfig(defaults.PassiveHealthCheck))
	return to, nil
}

// asConfig returns a passive health check in the form in which other entries have theirs.
func asConfig(check *api.PassiveHealthCheck) (config wireConfig) {
	data, _ := json.Marshal(check) // Numbers always encode, and then decode.
	_ = json.Unmarshal(data, &config)
	return config
}
