package cache

import (
	"errors"
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// Doubts say which parts of a view another server may know better. They are immutable.
type Doubts struct {
	// Sources are all that are in doubt, whether or not the view draws on them.
	Sources merged.Doubts
	// Routing stands for the clusters, listeners and route tables, which only make sense together.
	Routing bool
	// Narrowed says that access rules within those have been narrowed since the doubts began, so
	// that a client may not keep its own.
	Narrowed bool
	// emptiness says that all of Sources answer, and are in doubt only for an empty first answer.
	emptiness bool
	// names are those of the endpoints, secrets and access rules, sorted.
	names [resource.TypeCount][]string
}

// IsEmptiness reports whether the doubts concern only a client that uses a service which is not
// registered. Routing is then false. d may be nil.
func (d *Doubts) IsEmptiness() bool { return d != nil && d.emptiness }

// Covers reports whether the named endpoints, secret or access rules are in doubt. d may be nil.
func (d *Doubts) Covers(kind resource.Type, name string) bool {
	if d == nil {
		return false
	}
	_, found := slices.BinarySearch(d.names[kind], name)
	return found
}

// doubtedView is a client's view with its doubts, so that a stream never sees one without the other.
func (t *tables) doubtedView(client Client) *View {
	view, sources := client.kind.view(t, client), t.doubts.Get(struct{}{})
	defer func() { view.registration = nil }()
	emptiness := len(sources) == 0
	if emptiness {
		sources = t.emptySources.Get(struct{}{})
	}
	if len(sources) == 0 || view.Err != nil && !errors.Is(view.Err, merged.ErrNotRegistered) {
		return view
	}
	doubts := &Doubts{Sources: sources, emptiness: emptiness}
	for name, target := range view.targets {
		if t.doubtedTargets.Get(target.Value()) {
			doubts.names[resource.Endpoints] = append(doubts.names[resource.Endpoints], name)
		}
	}
	slices.Sort(doubts.names[resource.Endpoints])
	var stale staleness
	if view.Err == nil {
		stale = client.kind.staleness(t, client, view)
		t.keepLeaf(view, stale.leaf)
	}
	doubts.Routing = !emptiness && (view.Err != nil || len(doubts.names[resource.Endpoints]) > 0 || stale.routing)
	doubts.names[resource.Secret], doubts.names[resource.Extension], doubts.Narrowed = t.doubtedSecrets(view), stale.rules, stale.narrowed
	if emptiness || doubts.Routing || len(doubts.names[resource.Secret])+len(doubts.names[resource.Extension]) > 0 {
		view.Doubts = doubts
	}
	return view
}

// staleness is what a kind of proxy says of one of its views while some source is stale.
type staleness struct {
	// routing says that whatever decides the proxy's listeners and routes is stale.
	routing bool
	// rules names the filter configurations whose access rules are stale, sorted.
	rules []string
	// narrowed says that access rules within its listeners or routes have been narrowed meanwhile.
	narrowed bool
	// leaf is the certificate that it would need if a source that has not been read had peers for it.
	leaf translate.LeafRef
}

// doubtOfService is 0 for none. A service that is not registered counts as unread, as any source may have it.
func (t *tables) doubtOfService(name catalog.ServiceName) (gravest merged.Doubt) {
	service, doubts := t.services.Get(name), t.doubts.Get(struct{}{})
	if service == nil || service.Departed {
		return merged.Unread
	}
	for _, source := range service.Sources() {
		if doubt := doubts[source]; doubt != 0 && gravest != merged.Unread {
			gravest = doubt
		}
	}
	return gravest
}

func (t *tables) doubtsTarget(target translate.Target) bool {
	services := []catalog.ServiceName{target.Service}
	if target.IsBackend() {
		services = t.backers.Members(backendKey{target.Fleet, target.Service.Namespace, target.Backend})
	} else {
		for _, standIn := range t.traffic.failovers.Get(mesh.Target{Service: target.Service, Subset: target.Subset}) {
			services = append(services, standIn.Service)
		}
	}
	return len(services) == 0 || slices.ContainsFunc(services, func(name catalog.ServiceName) bool { return t.serviceDoubts.Get(name) != 0 })
}

// doubtsMesh is about Consul's roots and intentions.
func (t *tables) doubtsMesh(all struct{}) bool {
	if state := t.mesh.Get(all); state.Access != nil {
		return t.doubts.Get(all)[state.Source] != 0
	}
	return t.hasUnreadSource()
}

func (t *tables) hasUnreadSource() bool {
	return slices.Contains(slices.Collect(maps.Values(t.doubts.Get(struct{}{}))), merged.Unread)
}

// doubtedSecrets are only ever the roots: leaves are freshly issued, and the rest is from files.
func (t *tables) doubtedSecrets(view *View) (names []string) {
	for _, secret := range view.Sets[resource.Secret] {
		if translate.IsRoots(secret.Name) && t.doubtedMesh.Get(struct{}{}) {
			names = append(names, secret.Name)
		}
	}
	return names
}

func (t *tables) doubtedRules(view *View) (names []string) {
	for _, rules := range view.Sets[resource.Extension] {
		if t.doubtsCallers(view.registration) && !t.narrowed.Get(narrowedKey{sidecar: view.Sidecar}) && !t.meshRulesChanged(view.registration) {
			names = append(names, rules.Name)
		}
	}
	return names
}

func (t *tables) doubtsCallers(sidecar *merged.Sidecar) bool {
	callers := sidecar.Inbound.Callers
	if t.doubts.Get(struct{}{})[sidecar.Source] != 0 || (callers.ByIntentions || !callers.Listed) && t.doubtedMesh.Get(struct{}{}) {
		return true
	}
	// A caller's identity is known from its registration, however stale that is.
	return slices.ContainsFunc(callers.List, func(name catalog.ServiceName) bool {
		if name.Name == mesh.Anyone {
			return t.hasUnreadSource() && t.doubtedMesh.Get(struct{}{})
		}
		return t.serviceDoubts.Get(name) == merged.Unread && !translate.NamesFleet(name, t.fleets.Get(struct{}{}))
	})
}

// keepLeaf renews the built-in leaf of a proxy whose only peers in the mesh may be in an unread source.
func (t *tables) keepLeaf(view *View, ref translate.LeafRef) {
	if !t.hasUnreadSource() || ref.Identity.Authority != mesh.BuiltIn || t.authorities.Get(struct{}{}).BuiltIn.Domain == "" ||
		slices.Contains(view.Identities, ref.Identity) {
		return
	}
	view.Identities = append(view.Identities, ref.Identity)
	if leaf := t.leaves.Get(ref.Identity); leaf != nil {
		if secret := t.secrets.Get(ref.WithLeaf(*leaf)); secret.err == nil {
			view.Sets[resource.Secret] = resource.NewSet(append(view.Sets[resource.Secret], secret.resource))
		}
	}
}

// maxVouched bounds the memory of a long outage. Forgetting only makes streams more careful.
const maxVouched = 1 << 17

// Holding is the version of all that a client holds of one type.
type Holding struct {
	Client  Client
	Kind    resource.Type
	Version string
}

// Vouch notes that a client leaves with what this server gave it. That holds until the doubts change.
func (c *Cache) Vouch(holding Holding) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.vouched == nil || len(c.vouched) >= maxVouched {
		c.vouched = map[Holding]bool{}
	}
	c.vouched[holding] = true
}

// Vouches reports whether a holding is known to be no newer than what this server has.
func (c *Cache) Vouches(holding Holding) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.vouched[holding] || c.inHistory(holding)
}

// putDoubts takes the state of the mesh before the change.
func (c *Cache) putDoubts(change merged.Change, before mesh.State) {
	doubts, changed := merged.ChangedDoubts(change)
	// The first change ends any doubts that the history was saved with.
	if c.IsReady() && (!changed || maps.Equal(doubts, c.doubts)) {
		return
	}
	if len(c.doubts) == 0 {
		c.tables.meshBeforeDoubts.Set(struct{}{}, before)
	}
	if c.doubts, c.vouched = doubts, nil; len(doubts) == 0 {
		c.forgetNarrowings()
	}
	if c.history != nil {
		c.history.SetDoubts(doubts)
	}
	others, empty := merged.Doubts{}, merged.Doubts{}
	for source, doubt := range doubts {
		if doubt == merged.Empty {
			empty[source] = doubt
		} else {
			others[source] = doubt
		}
	}
	c.tables.doubts.Set(struct{}{}, others)
	c.tables.emptySources.Set(struct{}{}, empty)
}
