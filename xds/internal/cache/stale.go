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
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// StaleParts says which parts of a view come from a stale source, and which another server may thus know better. It is immutable.
type StaleParts struct {
	// Sources are all that are stale, whether or not the view draws on them.
	Sources merged.StaleSources
	// Routing says that the clusters, listeners and route tables are stale. They only make sense together.
	Routing bool
	// Narrowed says that access rules within those have been narrowed since the outage began, so that a client may not keep its own.
	Narrowed bool
	// onlyEmptySources says that all of Sources answer, and are stale only because their first answer was empty.
	onlyEmptySources bool
	// names are those of the stale endpoints, secrets and access rules, sorted.
	names [resource.TypeCount][]string
}

// OnlyEmptySources reports whether the staleness concerns only a client that uses a service which is not registered.
// Routing is then false. p may be nil.
func (p *StaleParts) OnlyEmptySources() bool { return p != nil && p.onlyEmptySources }

// Covers reports whether the named endpoints, secret or access rules are stale. p may be nil.
func (p *StaleParts) Covers(kind resource.Type, name string) bool {
	if p == nil {
		return false
	}
	_, found := slices.BinarySearch(p.names[kind], name)
	return found
}

// viewWithStaleParts builds a client's view and finds its stale parts, so that a stream never sees one without the other.
func (t *tables) viewWithStaleParts(client Client) *View {
	view, sources := client.kind.view(t, client), t.staleSources.Get(struct{}{})
	defer func() { view.registration = nil }()
	t.addReportLogs(client, view)
	if t.lacksSecrets(client) {
		withStore := merged.StaleSources{"the store": merged.Unread}
		maps.Copy(withStore, sources)
		sources = withStore
	}
	onlyEmptySources := len(sources) == 0
	if onlyEmptySources {
		sources = t.emptySources.Get(struct{}{})
	}
	if len(sources) == 0 || view.Err != nil && !errors.Is(view.Err, merged.ErrNotRegistered) {
		return view
	}
	stale := &StaleParts{Sources: sources, onlyEmptySources: onlyEmptySources}
	for name, target := range view.targets {
		if t.staleTargets.Get(target.Value()) {
			stale.names[resource.Endpoints] = append(stale.names[resource.Endpoints], name)
		}
	}
	slices.Sort(stale.names[resource.Endpoints])
	var ofKind staleness
	if view.Err == nil {
		ofKind = client.kind.staleness(t, client, view)
		t.keepLeaf(view, ofKind.leaf)
	}
	stale.Routing = !onlyEmptySources && (view.Err != nil || len(stale.names[resource.Endpoints]) > 0 || ofKind.routing)
	stale.Narrowed = ofKind.narrowed
	stale.names[resource.Secret], stale.names[resource.Extension] = t.staleSecrets(view), ofKind.rules
	if onlyEmptySources || stale.Routing || len(stale.names[resource.Secret])+len(stale.names[resource.Extension]) > 0 {
		view.Stale = stale
	}
	return view
}

// lacksSecrets reports whether a client is a gateway that may have certificates which this server has yet to read.
func (t *tables) lacksSecrets(client Client) bool {
	if client.identity.Gateway == "" {
		return false
	}
	f := t.fleet(client.identity.Gateway)
	return f != nil && f.SecretsIncomplete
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

// staleReasonOf says why this server's view of a service may be out of date. It returns 0 if the view is current. A
// service that is not registered counts as unread, as any source may have it.
func (t *tables) staleReasonOf(name catalog.ServiceName) (gravest merged.StaleReason) {
	service, stale := t.services.Get(name), t.staleSources.Get(struct{}{})
	if service == nil || service.Departed {
		return merged.Unread
	}
	for _, source := range service.Sources() {
		if reason := stale[source]; reason != 0 && gravest != merged.Unread {
			gravest = reason
		}
	}
	return gravest
}

// isTargetStale reports whether any service that may supply a cluster's endpoints is stale.
func (t *tables) isTargetStale(target translate.Target) bool {
	services := []catalog.ServiceName{target.Service}
	switch {
	case target.IsBackend():
		services = t.backers.Members(backendKey{target.Fleet, target.Service.Namespace, target.Backend})
	case target.Via != "" && target.Service.Name == "":
		services = t.meshGatewayNames(target.Service.Datacenter)
	case target.Selection == translate.WithFailovers:
		for _, failover := range t.failovers.Get(mesh.Target{Service: target.Service, Subset: target.Subset}) {
			services = append(services, failover.Service)
		}
	}
	isStale := func(name catalog.ServiceName) bool { return t.staleReasons.Get(name) != 0 }
	return len(services) == 0 || slices.ContainsFunc(services, isStale)
}

// isMeshStale reports whether Consul's roots and intentions may be out of date.
func (t *tables) isMeshStale(all struct{}) bool {
	if state := t.mesh.Get(all); state.Access != nil {
		return t.staleSources.Get(all)[state.Source] != 0
	}
	return t.hasUnreadSource()
}

func (t *tables) hasUnreadSource() bool {
	return slices.Contains(slices.Collect(maps.Values(t.staleSources.Get(struct{}{}))), merged.Unread)
}

// staleSecrets names a view's secrets that may be out of date. Only the roots and an API gateway's certificates can be:
// leaves are freshly issued, and the rest is from files.
func (t *tables) staleSecrets(view *View) (names []string) {
	for _, secret := range view.Sets[resource.Secret] {
		if (translate.IsRoots(secret.Name) || view.GatewayKind == catalog.APIGateway && gateway.IsFromEntry(secret.Name)) && t.staleMesh.Get(struct{}{}) {
			names = append(names, secret.Name)
		}
	}
	return names
}

// staleRules names a sidecar's access rules if they may be out of date, and have not been narrowed meanwhile.
func (t *tables) staleRules(view *View) (names []string) {
	for _, rules := range view.Sets[resource.Extension] {
		if t.areCallersStale(view.registration) && !t.narrowed.Get(narrowedKey{sidecar: view.Sidecar}) && !t.meshRulesChanged(view.registration) {
			names = append(names, rules.Name)
		}
	}
	return names
}

// areCallersStale reports whether any input of a sidecar's access rules may be out of date.
func (t *tables) areCallersStale(sidecar *merged.Sidecar) bool {
	callers := sidecar.Inbound.Callers
	if t.staleSources.Get(struct{}{})[sidecar.Source] != 0 || (callers.ByIntentions || !callers.Listed) && t.staleMesh.Get(struct{}{}) {
		return true
	}
	// A caller's identity is known from its registration, however stale that is.
	return slices.ContainsFunc(callers.List, func(name catalog.ServiceName) bool {
		if name.Name == mesh.Anyone {
			return t.hasUnreadSource() && t.staleMesh.Get(struct{}{})
		}
		return t.staleReasons.Get(name) == merged.Unread && !translate.NamesFleet(name, t.fleets.Get(struct{}{}))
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

// putStaleSources enters the stale sources of a change, which are nil if it leaves them as they were.
// before is the state of the mesh before it.
func (c *Cache) putStaleSources(changed *merged.StaleSources, before mesh.State) {
	var stale merged.StaleSources
	if changed != nil {
		stale = *changed
	}
	// The first change ends any outage that the history was saved with.
	if c.IsReady() && (changed == nil || maps.Equal(stale, c.staleSources)) {
		return
	}
	if len(c.staleSources) == 0 {
		c.tables.meshBeforeOutage.Set(struct{}{}, before)
	}
	c.staleSources, c.sentVersions = stale, nil
	if len(stale) == 0 {
		c.forgetNarrowings()
	}
	if c.history != nil {
		c.history.SetStaleSources(stale)
	}
	others, empty := maps.Clone(stale), maps.Clone(stale)
	maps.DeleteFunc(others, func(_ string, reason merged.StaleReason) bool { return reason == merged.Empty })
	maps.DeleteFunc(empty, func(_ string, reason merged.StaleReason) bool { return reason != merged.Empty })
	c.tables.staleSources.Set(struct{}{}, others)
	c.tables.emptySources.Set(struct{}{}, empty)
}
