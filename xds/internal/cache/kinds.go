package cache

import (
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/xds/internal/quarantine"
	"github.com/muster/muster/xds/internal/resource"
)

// Kind is a kind of proxy. It has all that differs between the kinds, so that no other code has to tell them apart.
type Kind struct {
	// Name is what the status calls it.
	Name string
	// Proxyless says that it is not Envoy, but an xDS client inside an application. Such a client asks
	// for listeners and clusters by name, needs no node ID, and is never left with what it came with.
	Proxyless bool
	// AuthorizeAs returns what a credential must be good for, before anything is built for the proxy. It
	// is nil for a kind that is looked up in the catalog, where [View.Owner] says so.
	AuthorizeAs func(catalog.ProxyIdentity) auth.Proxy
	// VotesOn has the types of which the quarantine backs out what most such proxies reject. Endpoints,
	// secrets and access rules are never among them.
	VotesOn []resource.Type
	// Join makes a proxy that is being sent a view a voter on those types, and is nil if there are none.
	// resumed says that it came with a configuration, in which case the view may change.
	Join func(c *Cache, client Client, view *View, resumed bool) quarantine.Voter

	// identify reports whether a node is of this kind, and returns the part of its identity that its view depends on.
	identify func(id catalog.ProxyIdentity, userAgent string) (catalog.ProxyIdentity, bool)
	// view runs the kind's planner, and encodes the plan.
	view func(*tables, Client) *View
	// staleness says what of a view is out of date while some source is.
	staleness func(*tables, Client, *View) staleness
}

// kinds lists every kind of proxy. A node is of the first that identifies it, and the last takes any.
var kinds = []*Kind{
	{
		Name:        "grpc",
		Proxyless:   true,
		AuthorizeAs: func(catalog.ProxyIdentity) auth.Proxy { return auth.Proxy{Proxyless: true} },
		identify: func(_ catalog.ProxyIdentity, userAgent string) (catalog.ProxyIdentity, bool) {
			return catalog.ProxyIdentity{}, strings.HasPrefix(userAgent, "gRPC")
		},
		view:      (*tables).proxylessView,
		staleness: (*tables).proxylessStaleness,
	},
	{
		Name:        "gateway",
		VotesOn:     []resource.Type{resource.Cluster, resource.Listener, resource.RouteTable},
		Join:        (*Cache).joinFleet,
		AuthorizeAs: func(id catalog.ProxyIdentity) auth.Proxy { return auth.Proxy{Fleet: id.Gateway} },
		identify: func(id catalog.ProxyIdentity, _ string) (catalog.ProxyIdentity, bool) {
			return catalog.ProxyIdentity{Gateway: id.Gateway}, id.Gateway != ""
		},
		view:      (*tables).gatewayView,
		staleness: (*tables).gatewayStaleness,
	},
	{
		// It is any proxy that is looked up in the catalog, where registeredKinds tells them apart.
		Name:      "sidecar",
		VotesOn:   []resource.Type{resource.Cluster},
		Join:      (*Cache).joinSidecars,
		identify:  func(id catalog.ProxyIdentity, _ string) (catalog.ProxyIdentity, bool) { return id, true },
		view:      (*tables).sidecarView,
		staleness: (*tables).sidecarStaleness,
	},
}

// registeredKind is a kind of proxy that its node does not show. Such a proxy names a registration, which has the kind.
type registeredKind struct {
	// view runs the kind's planner, and encodes the plan for a proxy in which a service may have so many requests open. The caller
	// completes the view, and so no other may have the same pointer.
	view func(t *tables, s *registeredSidecar, requests uint32) *View
	// standInView takes its place for a kind that has the keys of other services, and so depends on the client's credential.
	standInView func(*tables, *registeredSidecar, Client) *View
	// staleRules names the filter configurations whose access rules may be out of date, sorted. It is nil if there are none.
	staleRules func(*tables, *View) []string
}

// registeredKinds are by the kind of gateway, which is empty for a sidecar.
var registeredKinds = map[catalog.GatewayKind]registeredKind{
	"":                         {view: (*tables).encodeSidecar, staleRules: (*tables).staleRules},
	catalog.TerminatingGateway: {standInView: (*tables).terminatingView, staleRules: (*tables).staleLinkRules},
	catalog.MeshGateway:        {view: (*tables).meshGatewayView},
	catalog.IngressGateway:     {view: (*tables).ingressView},
	catalog.APIGateway:         {view: (*tables).ingressView},
}

// NewClient returns the client for an xDS node with the given identity and user agent.
func NewClient(id catalog.ProxyIdentity, userAgent string) Client {
	for _, kind := range kinds {
		if identity, is := kind.identify(id, userAgent); is {
			return Client{kind: kind, identity: identity}
		}
	}
	panic("the last kind takes any node")
}

// Proxy returns the client for an Envoy.
func Proxy(id catalog.ProxyIdentity) Client { return NewClient(id, "envoy") }
