package cache

import (
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
)

// Kind is a kind of proxy. It has all that differs between the kinds, so that no other code has to tell them apart.
type Kind struct {
	// Name is what the status calls it.
	Name string
	// Library says that it is not Envoy, but an xDS client inside an application. Such a client asks
	// for listeners and clusters by name, needs no node ID, and is never left with what it came with.
	Library bool
	// Electorate says with which other proxies it votes on a quarantine.
	Electorate Electorate
	// Claim returns what a credential must be good for, before anything is built for the proxy. It
	// is nil for a kind that is looked up in the catalog, where [View.Owner] says so.
	Claim func(catalog.ProxyIdentity) auth.Proxy

	// identify reports whether a node is of this kind, and returns the part of its identity that its view depends on.
	identify func(id catalog.ProxyIdentity, userAgent string) (catalog.ProxyIdentity, bool)
	// view runs the kind's planner, and encodes the plan.
	view func(*tables, Client) *View
	// staleness says what of a view is out of date while some source is.
	staleness func(*tables, Client, *View) staleness
}

// Electorate is the group of proxies whose ACKs and NACKs are counted together.
type Electorate uint8

// The electorates.
const (
	// NoVote is for a proxy whose NACKs change nothing that is served.
	NoVote Electorate = iota
	// ByService groups the proxies of the service in [View.Sidecar], which vote on their clusters.
	ByService
	// ByFleet groups the gateways of a fleet, which vote on their clusters, listeners and route tables.
	ByFleet
)

// kinds lists every kind of proxy. A node is of the first that identifies it, and the last takes any.
var kinds = []*Kind{
	{
		Name:    "grpc",
		Library: true,
		Claim:   func(catalog.ProxyIdentity) auth.Proxy { return auth.Proxy{Proxyless: true} },
		identify: func(_ catalog.ProxyIdentity, userAgent string) (catalog.ProxyIdentity, bool) {
			return catalog.ProxyIdentity{}, strings.HasPrefix(userAgent, "gRPC")
		},
		view:      (*tables).proxylessView,
		staleness: (*tables).proxylessStaleness,
	},
	{
		Name:       "gateway",
		Electorate: ByFleet,
		Claim:      func(id catalog.ProxyIdentity) auth.Proxy { return auth.Proxy{Fleet: id.Gateway} },
		identify: func(id catalog.ProxyIdentity, _ string) (catalog.ProxyIdentity, bool) {
			return catalog.ProxyIdentity{Gateway: id.Gateway}, id.Gateway != ""
		},
		view:      (*tables).gatewayView,
		staleness: (*tables).gatewayStaleness,
	},
	{
		Name:       "sidecar",
		Electorate: ByService,
		identify:   func(id catalog.ProxyIdentity, _ string) (catalog.ProxyIdentity, bool) { return id, true },
		view:       (*tables).sidecarView,
		staleness:  (*tables).sidecarStaleness,
	},
}

// NewClient returns the client for an xDS node with the given identity and user agent.
func NewClient(id catalog.ProxyIdentity, userAgent string) (client Client) {
	for _, kind := range kinds {
		if identity, is := kind.identify(id, userAgent); is {
			client = Client{kind: kind, identity: identity}
			break
		}
	}
	return client
}

// Proxy returns the client for an Envoy.
func Proxy(id catalog.ProxyIdentity) Client { return NewClient(id, "envoy") }
