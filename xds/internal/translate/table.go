package translate

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/routing"
	"github.com/muster/muster/xds/internal/resource"
)

const (
	// anyHost is the domain of the rules that name no host.
	anyHost = "*"
	// maxCopies bounds what falling through may add to a table.
	maxCopies = 100_000
)

// Table is the spec of a gateway listener's route table.
type Table struct {
	Name        string
	TLS         bool
	TrustedHops uint32
	// Rules are in the order in which they are tried.
	Rules []Rule
	// DryRun makes it a table that Envoy checks, and never uses.
	DryRun bool
}

// Rule is what becomes of the requests that meet one match.
type Rule struct {
	Name        string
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

// placedRule is a rule in one virtual host.
type placedRule struct {
	index int
	// hostIsKnown says that the virtual host settles all of the rule's conditions on the host.
	hostIsKnown bool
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
func (t Table) encodeHost(domain string, rules []placedRule, built map[placedRule][]*routev3.Route) (_ []byte, err error) {
	host := &routev3.VirtualHost{Name: domain, Domains: []string{domain}, RequestBodyBufferLimit: wrapperspb.UInt64(retryBuffer)}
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

// virtualHosts gives each domain its own rules, and those of each wider domain that can apply to
// it. Envoy stays in the one virtual host that it picks, so falling through has to be spelt out.
func (t Table) virtualHosts() map[string][]placedRule {
	own := make(map[string][]int, len(t.Rules))
	for i, rule := range t.Rules {
		domain := domainOf(rule.Match)
		own[domain] = append(own[domain], i)
	}
	hosts, copies, regexes := make(map[string][]placedRule, len(own)), -len(t.Rules), hostRegexes{}
	for domain, indexes := range own {
		indexes = slices.Clone(indexes)
		for parent := domain; parent != anyHost; {
			parent = wider(parent)
			indexes = append(indexes, own[parent]...)
		}
		slices.Sort(indexes)
		for _, i := range indexes {
			known, possible := regexes.judge(domain, t.Rules[i].Match)
			if possible {
				hosts[domain] = append(hosts[domain], placedRule{i, known})
			}
			if possible && known && t.Rules[i].takesAll() {
				break
			}
		}
		if copies += len(hosts[domain]); copies > maxCopies {
			return t.oneVirtualHost()
		}
	}
	return hosts
}

// oneVirtualHost means the same, and is small, but Envoy has to try its routes one by one.
func (t Table) oneVirtualHost() map[string][]placedRule {
	all := make([]placedRule, len(t.Rules))
	for i := range all {
		all[i].index = i
	}
	return map[string][]placedRule{anyHost: all}
}

// takesAll reports whether nothing but its host keeps a request from the rule.
func (r Rule) takesAll() bool {
	return !slices.ContainsFunc(r.Outcomes[len(r.Outcomes)-1].When, func(c routing.Condition) bool { return c.Subject != routing.Host && !c.HoldsAlways() })
}

func domainOf(match routing.Match) string {
	domain := anyHost
	for _, c := range match {
		switch {
		case c.Subject != routing.Host || c.Not:
		case c.Test == routing.Is && !strings.Contains(c.Value, ":"):
			return c.Value
		case c.Test == routing.EndsWith && len(c.Value) >= len(domain):
			domain = "*" + c.Value
		}
	}
	return domain
}

// wider steps from a.b.test to *.b.test, then *.test, then *.
func wider(host string) string {
	if _, parent, found := strings.Cut(strings.TrimPrefix(host, "*."), "."); found {
		return "*." + parent
	}
	return anyHost
}

// hostRegexes compiles each condition's pattern once.
type hostRegexes map[string]*regexp.Regexp

// judge says whether a domain settles a match's conditions on the host, and whether they can hold.
func (h hostRegexes) judge(domain string, match routing.Match) (known, possible bool) {
	known = true
	for _, c := range match {
		if c.Subject != routing.Host {
			continue
		}
		suffix, isWildcard := strings.CutPrefix(domain, "*")
		switch {
		case isWildcard:
			known = known && c.Test == routing.EndsWith && !c.Not && strings.HasSuffix(suffix, c.Value)
		case h.holds(c, domain) == c.Not:
			return true, false
		}
	}
	return known, true
}

func (h hostRegexes) holds(c routing.Condition, host string) bool {
	switch c.Test {
	case routing.Is:
		return host == c.Value
	case routing.EndsWith:
		return strings.HasSuffix(host, c.Value)
	}
	regex, tried := h[c.Value]
	if !tried {
		regex, _ = regexp.Compile("^(?:" + c.Pattern() + ")$")
		h[c.Value] = regex
	}
	return regex != nil && regex.MatchString(host)
}
