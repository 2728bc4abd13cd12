package translate

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
)

// Table is the spec of a gateway listener's route table.
type Table struct {
	Name        string
	TLS         bool
	TrustedHops uint32
	// SeveralChains says that the listener speaks HTTP in more than one filter chain.
	SeveralChains bool
	// Rules are in the order in which they are tried, but that a host's Owners come first.
	Rules  []Rule
	Owners routing.HostOwners
	// DryRun makes it a table that Envoy checks, and never uses.
	DryRun bool
}

// Rule is what becomes of the requests that meet one match.
type Rule struct {
	Name string
	// Namespace is empty for a rule of the operator's.
	Namespace   string
	Match       routing.Match
	Outcomes    []routing.Outcome
	To          []Share
	AuthCluster string
	Patch       string
	// Guarded says that a client could gain by getting around the rule.
	Guarded   bool
	Ambiguous Ambiguous
}

// refuses reports whether the rule answers 403 to some of its requests.
func (r Rule) refuses() bool {
	return slices.ContainsFunc(r.Outcomes, func(o routing.Outcome) bool { return o.Answer.Status == http.StatusForbidden })
}

// Encode builds the route table.
func (t Table) Encode() (*resource.Resource, error) { return t.EncodeAfter(&Hosts{}) }

// EncodeAfter gives the same bytes as Encode. It joins the table from pieces, since messages that
// follow each other read as one, and takes those that it can from the last table.
func (t Table) EncodeAfter(last *Hosts) (*resource.Resource, error) {
	name := envoyconf.MustPack(&routev3.RouteConfiguration{Name: t.Name})
	pieces, built, hosts := [][]byte{name.GetValue()}, map[placedRule][]*routev3.Route{}, t.virtualHosts()
	next := Hosts{table: t, byDomain: make(map[string]encodedHost, len(hosts))}
	for _, domain := range sortedKeys(hosts) {
		piece := last.find(t, domain, hosts[domain])
		if piece == nil {
			var err error
			if piece, err = t.encodeHost(domain, hosts[domain], built); err != nil {
				return nil, fmt.Errorf("%s: %w", t.Name, err)
			}
		}
		pieces, next.byDomain[domain] = append(pieces, piece), encodedHost{hosts[domain], piece}
	}
	if *last = next; t.DryRun {
		pieces = append(pieces, dryRunEnding)
	}
	rest := envoyconf.MustPack(&routev3.RouteConfiguration{
		IgnorePortInHostMatching: true,
		RequestHeadersToAdd:      routerHeaders,
		// Proxy-Authorization is a secret for the gateway, which forward auth has seen by then.
		RequestHeadersToRemove: []string{userHeader, sentForHeader, "proxy-authorization"},
	})
	return resource.Of(t.Name, slices.Concat(append(pieces, rest.GetValue())...), resource.Needs{Clusters: t.clusters()}), nil
}

// encodeHost shares, through built, the routes of the rules that several hosts fall through to.
func (t Table) encodeHost(domains string, rules []placedRule, built map[placedRule][]*routev3.Route) (_ []byte, err error) {
	host := &routev3.VirtualHost{Domains: strings.Fields(domains), RequestBodyBufferLimit: wrapperspb.UInt64(retryBuffer)}
	host.Name = host.GetDomains()[0]
	marked, guardedBy := false, []string(nil)
	for _, placed := range rules {
		rule := t.Rules[placed.index]
		if built[placed] == nil {
			if built[placed], err = t.routes(rule, placed.hostIsKnown); err != nil {
				return nil, err
			}
		}
		host.Routes, marked = append(host.Routes, built[placed]...), marked || rule.retriesMarked()
		if rule.Guarded {
			guardedBy = append(guardedBy, testedHeaders(rule.Match)...)
		}
	}
	// A look-alike of a header that leads to a guarded route would take another route.
	if settings := lookalikeSettings(guardedBy); settings != nil {
		host.TypedPerFilterConfig = map[string]*anypb.Any{lookalikeFilter: envoyconf.MustPack(settings)}
	}
	retryFailedConnects(host, marked)
	packed, err := envoyconf.Pack(&routev3.RouteConfiguration{VirtualHosts: []*routev3.VirtualHost{host}})
	return packed.GetValue(), err
}

func (r Rule) retriesMarked() bool {
	return slices.ContainsFunc(r.To, func(share Share) bool { return share.Cluster.RetriesMarked })
}

func (t Table) clusters() (names []string) {
	for _, rule := range t.Rules {
		for _, share := range rule.To {
			for _, cluster := range share.Cluster.withUpgrades() {
				names = append(names, cluster.Name)
			}
		}
		if rule.AuthCluster != "" {
			names = append(names, rule.AuthCluster)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
