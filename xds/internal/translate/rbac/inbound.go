// Package rbac turns muster.allow and Consul's intentions into the RBAC filters of an inbound
// listener, and says in words what those decide.
package rbac

import (
	"regexp"
	"slices"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	networkrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// Inbound is the spec of the rules on who may call through an inbound listener. They travel apart from it, by ECDS, so that a
// change drains nothing.
type Inbound struct {
	Identity     mesh.Identity
	HTTP         bool
	ByIntentions bool
	Listed       bool
	// List has the services of muster.allow, separated by line breaks.
	List string
	// Refusal is as in [merged.Callers].
	Refusal string
	// Scope is as in [Scoped].
	Scope string
}

// NewInbound returns the rules of a sidecar with some identity. http says that its listener speaks HTTP.
func NewInbound(id mesh.Identity, callers merged.Callers, http bool) Inbound {
	names := lists.Map(callers.List, func(name catalog.ServiceName) string { return name.Namespace + "/" + name.Name })
	return Inbound{
		Identity: id, HTTP: http, ByIntentions: callers.ByIntentions, Listed: callers.Listed, List: strings.Join(names, "\n"),
		Refusal: callers.Refusal,
	}
}

// The names of an inbound listener's filters, under which their configurations come by ECDS.
const (
	HTTPFilterName    = "callers:http"
	TCPFilterName     = "callers:tcp"
	TestedHeadersName = "callers:headers"
)

// ScopeSeparator comes between the name of a filter and its scope.
const ScopeSeparator = "@"

// Scoped returns the name of a filter in a proxy that has the rules of several services. A sidecar's have no scope.
func Scoped(filter, scope string) string {
	if scope == "" {
		return filter
	}
	return filter + ScopeSeparator + scope
}

// Encode builds the filter's configuration.
func (r Inbound) Encode(c translate.Catalog) (*resource.Resource, error) {
	rules := &rbacv3.RBAC{Action: rbacv3.RBAC_ALLOW, Policies: r.policies(c)}
	if r.HTTP {
		return translate.EncodeFilter(Scoped(HTTPFilterName, r.Scope), &httprbacv3.RBAC{Rules: rules})
	}
	return translate.EncodeFilter(Scoped(TCPFilterName, r.Scope), &networkrbacv3.RBAC{StatPrefix: "callers", Rules: rules})
}

// policies returns RBAC policies that let in the callers whom both the intentions and the list allow, where there are both.
func (r Inbound) policies(c translate.Catalog) map[string]*rbacv3.Policy {
	policies, listed, intentions := map[string]*rbacv3.Policy{}, r.listed(c), c.Intentions(r.Identity.Service.Name)
	allow := func(name string, requests []*rbacv3.Permission, who ...*rbacv3.Principal) {
		if r.Listed {
			who = append(who, anyPrincipal(listed))
		}
		if len(requests) > 0 {
			policies[name] = &rbacv3.Policy{Permissions: requests, Principals: []*rbacv3.Principal{allPrincipals(who...)}}
		}
	}
	rest := mesh.Intention{Allows: intentions.Default == mesh.Allow || r.Listed && !r.ByIntentions}
	var named []*rbacv3.Principal
	switch {
	case r.ByIntentions && !intentions.Known:
		return nil
	case r.ByIntentions:
		for _, intention := range intentions.Rules {
			if intention.Source == mesh.Anyone {
				rest = intention
				break
			}
			source := inConsul(intention.Source, c)
			allow("from "+intention.Source, r.requests(intention, intentions), anyPrincipal(source))
			named = append(named, source...)
		}
	}
	// Consul's authority also signs for other namespaces and partitions, whose intentions are not read.
	if domain := c.Authorities().Consul.Domain; domain != "" {
		named = append(named, allPrincipals(peerUnder("spiffe://"+domain+"/"), not(peerUnder("spiffe://"+domain+"/ns/default/"))))
	}
	allow("others", r.requests(rest, intentions), not(anyPrincipal(named)))
	return policies
}

// anyPrincipal matches any of some principals. For an empty list, which Envoy would refuse, it matches nobody.
func anyPrincipal(all []*rbacv3.Principal) *rbacv3.Principal {
	if len(all) == 0 {
		return peerNamed(envoyconf.Exactly(translate.NoPeer))
	}
	return &rbacv3.Principal{Identifier: &rbacv3.Principal_OrIds{OrIds: &rbacv3.Principal_Set{Ids: all}}}
}

func allPrincipals(all ...*rbacv3.Principal) *rbacv3.Principal {
	return &rbacv3.Principal{Identifier: &rbacv3.Principal_AndIds{AndIds: &rbacv3.Principal_Set{Ids: all}}}
}

func not(p *rbacv3.Principal) *rbacv3.Principal {
	return &rbacv3.Principal{Identifier: &rbacv3.Principal_NotId{NotId: p}}
}

func peerNamed(name *matcherv3.StringMatcher) *rbacv3.Principal {
	return &rbacv3.Principal{Identifier: &rbacv3.Principal_Authenticated_{Authenticated: &rbacv3.Principal_Authenticated{PrincipalName: name}}}
}

func peerUnder(prefix string) *rbacv3.Principal {
	return peerNamed(&matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Prefix{Prefix: prefix}})
}

// principals returns principals that match identities, those of Consul in any datacenter. The name "*" is a whole namespace.
func principals(a translate.Authorities, ids ...mesh.Identity) (all []*rbacv3.Principal) {
	const anyDatacenter = "DATACENTER"
	for _, id := range ids {
		trust, rest := a.Trust(id.Authority), ""
		if id.Service.Name == mesh.Anyone {
			id.Service.Name, rest = "", ".+"
		}
		switch uri := trust.URI(id, anyDatacenter); {
		case trust.Domain == "":
		case id.Authority == mesh.Consul:
			pattern := strings.Replace(regexp.QuoteMeta(uri), "/dc/"+anyDatacenter+"/", "/dc/[^/]+/", 1)
			all = append(all, peerNamed(envoyconf.Matching(pattern+rest)))
		case rest != "":
			all = append(all, peerUnder(trust.Within(id.Service.Namespace)))
		default:
			all = append(all, peerNamed(envoyconf.Exactly(uri)))
		}
	}
	return all
}

// inConsul returns the principals for the source of an intention. A service of that name in another catalog is not among them.
func inConsul(source string, c translate.Catalog) []*rbacv3.Principal {
	id := mesh.Identity{Authority: mesh.Consul, Service: catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: source}}
	ids := []mesh.Identity{id, mesh.ServiceIdentity(mesh.BuiltIn, mesh.ConsulSource, id.Service)}
	for _, f := range c.Fleets() {
		if translate.MeshName(f) == source {
			ids = append(ids, translate.FleetIdentity(f, mesh.BuiltIn))
		}
	}
	return principals(c.Authorities(), ids...)
}

// names yields the services of muster.allow.
func (r Inbound) names(yield func(catalog.ServiceName) bool) {
	for line := range strings.Lines(r.List) {
		if !yield(catalog.ParseServiceName(strings.TrimSuffix(line, "\n"), "")) {
			return
		}
	}
}

// listed returns the principals of muster.allow.
func (r Inbound) listed(c translate.Catalog) (all []*rbacv3.Principal) {
	for name := range r.names {
		all = append(all, principals(c.Authorities(), r.identitiesOf(name, c)...)...)
	}
	return all
}

// identitiesOf returns the identities that a name in muster.allow means. It takes a fleet before a service, so that nobody
// becomes a gateway by registering its name.
func (r Inbound) identitiesOf(name catalog.ServiceName, c translate.Catalog) (ids []mesh.Identity) {
	for _, f := range c.Fleets() {
		isNamed := name.Name == translate.MeshName(f) || name.Name == mesh.Anyone
		if isNamed && name.Namespace == r.Identity.Service.Namespace && slices.Contains(f.Namespaces, name.Namespace) {
			ids = append(ids, translate.FleetIdentity(f, mesh.BuiltIn))
			// To a pool with a member in Consul, a gateway presents Consul's leaf whichever member it dials.
			isConsuls := func(id mesh.Identity) bool { return id.Authority == mesh.Consul }
			if r.ByIntentions || slices.ContainsFunc(c.Shape(r.Identity.Service).Identities, isConsuls) {
				ids = append(ids, translate.FleetIdentity(f, mesh.Consul))
			}
		}
	}
	if name.Name == mesh.Anyone {
		return append(ids, mesh.Identity{Authority: mesh.Consul, Service: name}, mesh.Identity{Authority: mesh.BuiltIn, Service: name})
	}
	if len(ids) > 0 {
		return ids
	}
	// Taking a name over from the list's own source does not put a service on the list.
	shape, neighbour := c.Shape(name), mesh.Identity{Authority: r.Identity.Authority, Source: r.Identity.Source, Service: name}
	if len(shape.Identities) == 0 || slices.Contains(shape.Displaced, neighbour) {
		return []mesh.Identity{neighbour}
	}
	return shape.Identities
}
