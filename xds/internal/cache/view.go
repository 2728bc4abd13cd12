package cache

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"unique"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/quarantine"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// Client is whom a view is for. Clients that are equal share one.
type Client struct {
	kind     *Kind
	identity catalog.ProxyIdentity
	// listeners are the names that a library asks for, joined by NUL.
	listeners string
	// owner, if it is set, is the only one whose sidecars the identity can mean.
	owner auth.Proxy
	// withheld are the sidecars that it may not stand in for.
	withheld lists.Interned[auth.Proxy]
	// requests is how many one service may have open in the proxy, or 0 for the default.
	requests uint32
	// reports says that its bootstrap has the cluster for reports, so that its listeners may log to that.
	reports bool
}

// Sized returns the same client in an Envoy of that capacity. Only its clusters differ.
func (c Client) Sized(size capacity.Capacity) Client {
	c.requests = size.Requests()
	if c.requests == capacity.DefaultRequests {
		c.requests = 0
	}
	return c
}

// Of returns the same client, with its identity confined to the sidecars of one owner.
func (c Client) Of(owner auth.Proxy) Client {
	c.owner = owner
	return c
}

// Without returns the same client, standing in for every linked service but those of some sidecars.
func (c Client) Without(withheld []auth.Proxy) Client {
	c.withheld = lists.Intern(slices.SortedFunc(slices.Values(withheld), func(a, b auth.Proxy) int {
		return merged.CompareNames(a.Service.Name, b.Service.Name)
	}))
	return c
}

// WithListeners returns the same client asking for the named listeners, as a library does.
func (c Client) WithListeners(names []string) Client {
	c.listeners = strings.Join(slices.Sorted(slices.Values(names)), "\x00")
	return c
}

func (c Client) listenerNames() []string { return strings.Split(c.listeners, "\x00") }

// Kind returns the client's kind of proxy.
func (c Client) Kind() *Kind { return c.kind }

// View is one consistent state of everything that a client is sent, endpoints aside: those change
// far more often, and are watched one by one. It is immutable.
type View struct {
	// Err says why there is nothing to send. Only [merged.ErrNotRegistered] is worth waiting out.
	Err error
	// Sidecar is the registration that the client's identity resolved to.
	Sidecar merged.SidecarKey
	// GatewayKind is set if that registration is a gateway's.
	GatewayKind catalog.GatewayKind
	// Place is where that registration is.
	Place resource.Place
	// Owner is what a credential must be good for, if the view is a sidecar's.
	Owner auth.Proxy
	// StandsInFor are the sidecars whose keys a terminating gateway's view has, each of which the credential must be good for too.
	// Withheld are those that are linked, and left out by [Client.Without]. Both are sorted.
	StandsInFor, Withheld []auth.Proxy
	// ConflictingOwners are the owners of the sidecars that answer to the identity, if there are several.
	// They also go with an error.
	ConflictingOwners []auth.Proxy
	// Exact asks for the same sidecar in a way that no later registration can make ambiguous.
	Exact *Client
	Sets  [resource.TypeCount]resource.Set
	// Identities are those whose leaves the client needs.
	Identities []mesh.Identity
	// Stale is nil while nothing in the view is stale.
	Stale *StaleParts
	// Candidate is the part of the view that its proxies vote on.
	Candidate quarantine.Candidate
	// targets are by cluster. They are large, and many views have the same.
	targets map[string]unique.Handle[translate.Target]
	// servers are the targets of the clusters that have the operator's addresses in them, such as an egress. Only reports need them.
	servers map[string]unique.Handle[translate.Target]

	// registration is the sidecar's, and is set only while the view is being built.
	registration *merged.Sidecar
}

func sameView(a, b *View) bool {
	if !deepEqual(a.Stale, b.Stale) || !slices.Equal(a.ConflictingOwners, b.ConflictingOwners) {
		return false
	}
	if a.Err != nil || b.Err != nil {
		return sameError(a.Err, b.Err)
	}
	for t := range resource.TypeCount {
		if !slices.EqualFunc(a.Sets[t], b.Sets[t], sameResource) {
			return false
		}
	}
	return a.Sidecar == b.Sidecar && a.Place == b.Place && a.GatewayKind == b.GatewayKind && a.Owner == b.Owner && maps.Equal(a.targets, b.targets) && slices.Equal(a.Identities, b.Identities) &&
		slices.Equal(a.StandsInFor, b.StandsInFor) && slices.Equal(a.Withheld, b.Withheld) &&
		slices.Equal(a.Candidate.Replaced, b.Candidate.Replaced)
}

func sameError(a, b error) bool {
	return errors.Is(a, b) || a != nil && b != nil && a.Error() == b.Error()
}
