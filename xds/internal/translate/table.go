package translate

import (
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/xds/internal/resource"
)

// retryBuffer is how much of a body is kept for a retry. Unset, it would be the edge's 32 KiB.
const retryBuffer = 1 << 20

// Table is the spec of a gateway listener's route table.
type Table struct {
	Name string
	// Rules are sorted by host, and then longest path first.
	Rules []Rule
}

// Rule sends the requests for one host and path prefix to a cluster.
type Rule struct {
	Host, Path  string
	StripPrefix bool
	Cluster     string
	Mesh        bool
}

// Encode builds the route table.
func (t Table) Encode() (*resource.Resource, error) {
	var hosts, clusters []string
	byHost := map[string][]Rule{}
	for _, rule := range t.Rules {
		if byHost[rule.Host] == nil {
			hosts = append(hosts, rule.Host)
		}
		byHost[rule.Host] = append(byHost[rule.Host], rule)
		clusters = append(clusters, rule.Cluster)
	}
	table := &routev3.RouteConfiguration{Name: t.Name, IgnorePortInHostMatching: true}
	for _, host := range hosts {
		table.VirtualHosts = append(table.VirtualHosts, virtualHost(host, reachable(host, byHost)))
	}
	slices.Sort(clusters)
	return resource.Encode(t.Name, table, resource.Needs{Clusters: slices.Compact(clusters)})
}

// reachable lists a host's rules, then those of each wildcard that covers it. Envoy stays in the
// one virtual host that it picks, so falling through has to be spelt out.
func reachable(host string, byHost map[string][]Rule) (rules []Rule) {
	for ; ; host = wider(host) {
		rules = append(rules, byHost[host]...)
		if host == anyHost || len(rules) > 0 && rules[len(rules)-1].Path == "/" {
			return rules
		}
	}
}

// wider steps from a.b.test to *.b.test, then *.test, then *.
func wider(host string) string {
	if _, parent, found := strings.Cut(strings.TrimPrefix(host, "*."), "."); found {
		return "*." + parent
	}
	return anyHost
}

func virtualHost(domain string, rules []Rule) *routev3.VirtualHost {
	host := &routev3.VirtualHost{Name: domain, Domains: []string{domain}, RequestBodyBufferLimit: wrapperspb.UInt64(retryBuffer)}
	for _, rule := range rules {
		host.Routes = append(host.Routes, rule.routes()...)
	}
	retryFailedConnects(host, slices.ContainsFunc(rules, func(rule Rule) bool { return rule.Mesh }))
	return host
}

// routes uses no regex, since Envoy rejects a whole table over one that it finds too large.
func (r Rule) routes() []*routev3.Route {
	route := func(match *routev3.RouteMatch) *routev3.Route {
		action := sendTo(r.Cluster, 0)
		if r.StripPrefix {
			action.PrefixRewrite = "/"
		}
		return &routev3.Route{Match: match, Action: &routev3.Route_Route{Route: action}}
	}
	below := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: strings.TrimSuffix(r.Path, "/") + "/"}}
	segments := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_PathSeparatedPrefix{PathSeparatedPrefix: r.Path}}
	switch {
	case r.Path == "/":
		return []*routev3.Route{route(below)}
	case r.StripPrefix:
		// The first takes /api/x to /x; the second is left with /api itself, and takes it to /.
		return []*routev3.Route{route(below), route(segments)}
	default:
		return []*routev3.Route{route(segments)}
	}
}
