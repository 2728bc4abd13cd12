// Package routetable encodes route rules as Envoy's route tables, for gateways and for sidecars that follow traffic rules.
package routetable

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// Table is the spec of the route table of a gateway's listener, or of a sidecar's upstream that follows traffic rules.
type Table struct {
	Name string
	// BehindProxies and ProxiesByRange are as in [filters.Context].
	BehindProxies, ProxiesByRange bool
	// SeveralChains says that the listener speaks HTTP in more than one filter chain.
	SeveralChains bool
	// Rules are in the order in which they are tried, except that those of a host's Owners come first.
	Rules  []Rule
	Owners routing.HostOwners
	// DryRun makes it a table that Envoy checks, and never uses.
	DryRun bool
}

// Rule is what becomes of the requests that meet one match.
type Rule struct {
	Name string
	// Namespace and Service are empty for a rule of the operator's.
	Namespace, Service string
	Match              routing.Match
	Outcomes           []routing.Outcome
	To                 []translate.WeightedCluster
	Calls              []Call
	Patch              string
	// TLS says that its requests come over TLS.
	TLS bool
	// Guarded says that a client could gain by getting around the rule.
	Guarded   bool
	Ambiguous Ambiguous
}

// Call is a cluster that one of a route's filters calls, as forward auth does.
type Call struct {
	// Call is zero for a member of a failover cluster, which is listed only so that the gateway gets it.
	routing.Call
	Cluster translate.Cluster
}

// Ambiguous is the requests that a rule refuses, because a service could read them as ones that
// an access rule is for. Envoy routes /staff%2Farea apart from /staff/area, and the service may not.
type Ambiguous struct {
	// Before are tried before the rule's outcomes. They meet its match only as they are written.
	Before []routing.Match
	// After is tried after them. It meets the match only as it may be read.
	After []routing.Match
}

// Refuses reports whether the rule answers 403 to some of its requests.
func (r Rule) Refuses() bool {
	return slices.ContainsFunc(r.Outcomes, func(o routing.Outcome) bool { return o.Answer.Status == http.StatusForbidden })
}

// Encode builds the route table.
func (t Table) Encode() (*resource.Resource, error) { return t.EncodeAfter(&HostCache{}) }

// EncodeAfter builds the route table, with the same bytes as Encode. It joins it from pieces, since messages that follow each
// other read as one, and takes those that it can from the cache.
func (t Table) EncodeAfter(last *HostCache) (*resource.Resource, error) {
	name := envoyconf.MustPack(&routev3.RouteConfiguration{Name: t.Name})
	pieces, built, hosts := [][]byte{name.GetValue()}, map[placedRule][]*routev3.Route{}, t.virtualHosts()
	next := HostCache{table: t, byDomain: make(map[string]encodedHost, len(hosts))}
	for _, domain := range translate.SortedKeys(hosts) {
		piece := last.find(t, domain, hosts[domain])
		if piece == nil {
			var err error
			piece, err = t.encodeHost(domain, hosts[domain], built)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", t.Name, err)
			}
		}
		pieces, next.byDomain[domain] = append(pieces, piece), encodedHost{hosts[domain], piece}
	}
	*last = next
	if t.DryRun {
		pieces = append(pieces, dryRunEnding)
	}
	rest := envoyconf.MustPack(&routev3.RouteConfiguration{
		IgnorePortInHostMatching: true,
		RequestHeadersToAdd:      RouterHeaders,
		// Proxy-Authorization is a secret for the gateway, which forward auth has seen by then.
		RequestHeadersToRemove: []string{filters.UserHeader, filters.SentForHeader, "proxy-authorization"},
	})
	return resource.Of(t.Name, slices.Concat(append(pieces, rest.GetValue())...), resource.Needs{Clusters: t.clusters()}), nil
}

// encodeHost encodes a table with just one virtual host. built keeps the routes of each rule, for the other hosts that fall
// through to it.
func (t Table) encodeHost(domains string, rules []placedRule, built map[placedRule][]*routev3.Route) (_ []byte, err error) {
	// All have the table's name, so that a route's statistics are one set, whatever its hosts.
	host := &routev3.VirtualHost{
		Name: filterchain.StatPrefix(t.Name), Domains: strings.Fields(domains), RequestBodyBufferLimit: wrapperspb.UInt64(translate.RetryBuffer),
	}
	toSidecars, guardedBy := false, []string(nil)
	for _, placed := range rules {
		rule := t.Rules[placed.index]
		if built[placed] == nil {
			built[placed], err = t.Routes(rule, placed.hostIsKnown)
			if err != nil {
				return nil, err
			}
		}
		host.Routes, toSidecars = append(host.Routes, built[placed]...), toSidecars || rule.toSidecars()
		if rule.Guarded {
			guardedBy = append(guardedBy, filters.TestedHeaders(rule.Match)...)
		}
	}
	// A look-alike of a header that leads to a guarded route would take another route.
	filters.RemoveLookalikesOnHost(host, guardedBy)
	RetryFailedConnects(host, toSidecars)
	packed, err := envoyconf.Pack(&routev3.RouteConfiguration{VirtualHosts: []*routev3.VirtualHost{host}})
	return packed.GetValue(), err
}

// toSidecars reports whether any destination of the rule is in the mesh.
func (r Rule) toSidecars() bool {
	return slices.ContainsFunc(r.To, func(weighted translate.WeightedCluster) bool { return weighted.Cluster.ToSidecars })
}

func (t Table) clusters() (names []string) {
	for _, rule := range t.Rules {
		for _, weighted := range rule.To {
			for _, cluster := range weighted.Cluster.WithUpgrades() {
				names = append(names, cluster.Name)
			}
		}
		for _, call := range rule.Calls {
			names = append(names, call.Cluster.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// A dry run asks Envoy what it makes of a route table, without letting it use the table. Envoy builds
// virtual hosts in order and stops at the first fault, so it reaches one at the very end only if all
// else is sound.

const dryRunDomain = "muster-dry-run.invalid"

var dryRunEnding = envoyconf.MustPack(&routev3.RouteConfiguration{
	VirtualHosts: []*routev3.VirtualHost{{Name: dryRunDomain, Domains: []string{dryRunDomain, dryRunDomain}}},
}).GetValue()

// PassedDryRun reports whether Envoy's NACK objects to nothing but the ending of a dry run.
func PassedDryRun(message nack.Message) bool { return message.IsDuplicateDomain(dryRunDomain) }

// closeAfterDeclinedUpgrade keeps a request from being smuggled behind an upgrade that the service
// declines. But for WebSocket, Envoy before 1.40 sends the client's next bytes on without waiting
// for a 101, and the service would read them as a request that no route has seen.
var closeAfterDeclinedUpgrade = envoyconf.Appending("connection", envoyconf.CEL(
	`'upgrade' in request.headers && xds.node.user_agent_build_version.version.minor_number < 40u && `+
		`!request.headers['upgrade'].matches('^(?i:websocket)$') ? 'close' : ''`))

// RouterHeaders are the request headers that every route table adds.
var RouterHeaders = []*corev3.HeaderValueOption{resendIdempotent, closeAfterDeclinedUpgrade}

// Empty builds the answer to a request for a route table that does not exist.
func Empty(name string) (*resource.Resource, error) {
	return resource.Encode(name, &routev3.RouteConfiguration{Name: name}, resource.Needs{})
}

// Refusing returns the outcome that answers 403 to the requests of a match.
func Refusing(match routing.Match) routing.Outcome {
	return routing.Outcome{When: match, Answer: routing.Answer{Status: http.StatusForbidden}}
}

// RateLimitsOf returns the filters that have the buckets of a fleet's tables. They come by ECDS.
func RateLimitsOf(tables []Table) []filters.RateLimits {
	if len(tables) == 0 {
		return nil
	}
	var buckets []filters.Bucket
	for _, table := range tables {
		for i := range table.Rules {
			rule := &table.Rules[i]
			for _, outcome := range rule.Outcomes {
				buckets = append(buckets, filters.BucketsOf(rule.Namespace, rule.Name, outcome.Steps)...)
			}
		}
	}
	return filters.RateLimitsOf(buckets)
}

// HostCache keeps the virtual hosts of a table's last encoding, so that the next builds only those that have changed. The bytes
// are the same without it. The zero value is ready for use.
type HostCache struct {
	table    Table
	byDomain map[string]encodedHost
}

// encodedHost is a route table with one virtual host and nothing else, and the rules behind it.
type encodedHost struct {
	rules []placedRule
	bytes []byte
}

// find returns the last encoding of a virtual host, or nil unless it had the same rules.
func (h *HostCache) find(t Table, domain string, rules []placedRule) []byte {
	last := h.byDomain[domain]
	if !t.sameListener(h.table) ||
		!slices.EqualFunc(rules, last.rules, func(a, b placedRule) bool {
			return a.hostIsKnown == b.hostIsKnown && t.Rules[a.index].Equal(&h.table.Rules[b.index])
		}) {
		return nil
	}
	return last.bytes
}

// Equal reports whether two tables are equal. It is spelt out, as are the comparisons below, since reflection is too slow for
// every route of a fleet.
func (t Table) Equal(other Table) bool {
	return t.Name == other.Name && t.sameListener(other) && t.DryRun == other.DryRun && maps.EqualFunc(t.Owners, other.Owners, sameOwners) &&
		slices.EqualFunc(t.Rules, other.Rules, func(a, b Rule) bool { return a.Equal(&b) })
}

func (t Table) sameListener(other Table) bool {
	return t.BehindProxies == other.BehindProxies && t.ProxiesByRange == other.ProxiesByRange && t.SeveralChains == other.SeveralChains
}

// Equal reports whether two rules are equal.
func (r Rule) Equal(other *Rule) bool {
	return r.Name == other.Name && r.Namespace == other.Namespace && r.Service == other.Service &&
		r.Patch == other.Patch && r.Guarded == other.Guarded && r.TLS == other.TLS &&
		slices.Equal(r.Calls, other.Calls) && slices.EqualFunc(r.To, other.To, translate.SameWeightedCluster) &&
		SameMatch(r.Match, other.Match) && sameOutcomes(r.Outcomes, other.Outcomes) &&
		slices.EqualFunc(r.Ambiguous.Before, other.Ambiguous.Before, SameMatch) &&
		slices.EqualFunc(r.Ambiguous.After, other.Ambiguous.After, SameMatch)
}

func sameOwners(a, b routing.Owners) bool {
	return a.Exclusive == b.Exclusive && slices.Equal(a.First, b.First) && slices.Equal(a.Later, b.Later)
}

func sameOutcomes(a, b []routing.Outcome) bool {
	return len(a) > 0 && len(a) == len(b) && &a[0] == &b[0] || slices.EqualFunc(a, b, sameOutcome)
}

func sameOutcome(a, b routing.Outcome) bool {
	x, y := a.Answer, b.Answer
	return a.Path == b.Path && SameMatch(a.When, b.When) && slices.EqualFunc(a.Steps, b.Steps, translate.DeepEqual) &&
		x.Status == y.Status && x.Scheme == y.Scheme && x.Port == y.Port && x.Thumbprint == y.Thumbprint &&
		x.Fixed == y.Fixed && x.Body == y.Body && slices.Equal(x.Location, y.Location)
}

// SameMatch reports whether two matches have the same conditions in the same order.
func SameMatch(a, b routing.Match) bool {
	return slices.EqualFunc(a, b, func(x, y routing.Condition) bool {
		return x.Subject == y.Subject && x.Key == y.Key && x.Test == y.Test && x.Value == y.Value &&
			x.IgnoreCase == y.IgnoreCase && x.Not == y.Not && slices.Equal(x.Ranges, y.Ranges)
	})
}
