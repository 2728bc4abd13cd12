package cache

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/quarantine"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

// outbound is the part of a view that leads to a sidecar's upstreams.
type outbound struct {
	view   *View
	inMesh bool
}

type outboundKey struct {
	sidecar.Outbound
	transparent sidecar.Transparent
	requests    uint32
}

func sameOutbound(a, b outbound) bool { return a.inMesh == b.inMesh && sameView(a.view, b.view) }

func (t *tables) encodeOutbound(key outboundKey) outbound {
	plan, inMesh := key.Plan(t.catalog)
	return t.withTransparent(outbound{t.encode(plan, key.requests, nil), inMesh}, transparentKey{key.transparent, key.requests})
}

func (t *tables) sidecarView(client Client) *View {
	view := t.registeredView(client)
	view.ConflictingOwners = t.conflictingOwners(client)
	return view
}

func (t *tables) sidecarStaleness(_ Client, view *View) staleness {
	var rules []string
	if staleRules := registeredKinds[view.GatewayKind].staleRules; staleRules != nil {
		rules = staleRules(t, view)
	}
	return staleness{
		routing: t.staleSources.Get(struct{}{})[view.registration.Source] != 0,
		rules:   rules,
		// With mutual TLS, a sidecar's access rules are apart from its listeners.
		narrowed: len(view.Sets[resource.Extension]) == 0 && t.narrowed.Get(narrowedKey{sidecar: view.Sidecar}),
		leaf:     translate.SidecarLeaf(view.registration),
	}
}

// registeredView builds the view of the registration that a client's identity resolves to.
func (t *tables) registeredView(client Client) *View {
	s, err := merged.FindSidecar(client.identity, t.answering(client))
	if err != nil {
		return &View{Err: err}
	}
	if s.Refusal != "" {
		return &View{Err: fmt.Errorf("sidecar %q is not served: %s", s.ProxyID, s.Refusal)}
	}
	kind, served := registeredKinds[s.GatewayKind()]
	if !served {
		return &View{Err: fmt.Errorf("%q is not served: it is of kind %s", s.ProxyID, s.GatewayKind())}
	}
	var view *View
	if kind.standInView != nil {
		view = kind.standInView(t, s, client)
	} else {
		view = kind.view(t, s, client.requests)
	}
	t.applyObservability(view, s.Sidecar)
	view.GatewayKind = s.GatewayKind()
	view.Sidecar, view.Owner, view.registration = s.SidecarKey, s.owner(), s.Sidecar
	view.Place = resource.Place{Node: s.Node, Zone: s.Zone}
	view.Candidate = quarantine.Candidate{Clusters: view.Sets[resource.Cluster], Targets: view.targets}
	t.clusterRollbacks.Get(s.Service).Apply(&view.Candidate)
	view.Sets[resource.Cluster] = view.Candidate.Clusters
	exact := catalog.ProxyIdentity{ID: s.ProxyID, Node: s.Node}
	if client.identity.ID == "" {
		exact = catalog.ProxyIdentity{SidecarFor: s.InstanceID, Node: s.Node}
	}
	// An allocation's services may be registered one by one, and the first need not be the one meant.
	provisional := client.identity.ID+client.identity.SidecarFor == "" && !s.HasListeners()
	if found, _ := merged.FindSidecar(exact, t.answering(client)); found == s && exact != client.identity && !provisional {
		client.identity = exact
		view.Exact = &client
	}
	return view
}

// encodeSidecar joins a sidecar's own resources with those for its upstreams. The sets of the view may be shared with other
// views.
func (t *tables) encodeSidecar(s *registeredSidecar, requests uint32) *View {
	shared := t.outbounds.Get(outboundKey{sidecar.OutboundOf(s.Sidecar, s.upstreams), sidecar.TransparentOf(s.Sidecar, t.reaches.Get), requests})
	if shared.view.Err != nil {
		return &View{Err: shared.view.Err}
	}
	view := t.encode(sidecar.Plan(s.Sidecar, shared.inMesh, t.catalog), requests, nil)
	if view.Err != nil {
		return view
	}
	view.targets, view.servers = shared.view.targets, shared.view.servers
	for kind, own := range view.Sets {
		view.Sets[kind] = slices.Clip(shared.view.Sets[kind])
		if len(own) > 0 {
			view.Sets[kind] = resource.NewSet(slices.Concat(own, shared.view.Sets[kind]))
		}
	}
	return view
}

// fewLists is how many different lists of upstreams are kept for a service's sidecars to share. To miss one costs only memory.
const fewLists = 8

// registeredSidecar is one form of a sidecar's registration. Its content never changes, but is pointed to anew in each version of
// its service, so that it keeps no old one alive.
type registeredSidecar struct {
	*merged.Sidecar
	// upstreams is one pointer for all of a service's sidecars that have the same, and so names what they share.
	upstreams *[]merged.Upstream
}

// moveTo points s at an equal sidecar in a newer version of its service.
func (s *registeredSidecar) moveTo(same *merged.Sidecar) {
	s.Sidecar, *s.upstreams = same, same.Upstreams
}

// putSidecars enters the sidecars of a service under their aliases. A nil service is gone.
func (t *tables) putSidecars(name catalog.ServiceName, service *merged.Service) {
	var registered []merged.Sidecar
	if service != nil {
		registered = service.Sidecars
	}
	// A change of health, weight or address mostly leaves them all as they were.
	before := t.sidecars[name]
	if slices.EqualFunc(before, registered, func(a *registeredSidecar, b merged.Sidecar) bool { return a.Equal(&b) }) {
		for i, s := range before {
			s.moveTo(&registered[i])
		}
		return
	}
	var lists upstreamLists
	gone := make(map[merged.SidecarKey]*registeredSidecar, len(before))
	for _, s := range before {
		gone[s.SidecarKey] = s
		lists.add(s.upstreams)
	}
	after := make([]*registeredSidecar, 0, len(registered))
	for i := range registered {
		next := &registered[i]
		s := gone[next.SidecarKey]
		if s != nil && s.Equal(next) {
			s.moveTo(next)
			delete(gone, next.SidecarKey)
		} else {
			s = &registeredSidecar{next, lists.share(next.Upstreams)}
			t.putAliases(s, true)
		}
		after = append(after, s)
	}
	for _, s := range gone {
		t.putAliases(s, false)
	}
	t.sidecars[name] = after
	if len(after) == 0 {
		delete(t.sidecars, name)
	}
}

// aliasHash stands for an alias in a seventh of the room. There are five or more for each instance.
type aliasHash uint64

var aliasSeed = maphash.MakeSeed()

func hashOf(alias merged.Alias) aliasHash { return aliasHash(maphash.Comparable(aliasSeed, alias)) }

func (t *tables) putAliases(s *registeredSidecar, present bool) {
	for _, alias := range s.Aliases() {
		t.aliases.Put(hashOf(alias), s, present)
	}
}

// answering returns a lookup of the sidecars that an alias can mean to a client.
func (t *tables) answering(client Client) func(merged.Alias) []*registeredSidecar {
	return func(alias merged.Alias) []*registeredSidecar {
		return slices.DeleteFunc(t.aliases.Members(hashOf(alias)), func(s *registeredSidecar) bool {
			return client.owner != (auth.Proxy{}) && s.owner() != client.owner || !slices.Contains(s.Aliases(), alias)
		})
	}
}

// upstreamLists are the different lists of upstreams that the sidecars of one service have.
type upstreamLists []*[]merged.Upstream

func (l *upstreamLists) add(list *[]merged.Upstream) {
	if len(*l) < fewLists && !slices.Contains(*l, list) {
		*l = append(*l, list)
	}
}

// share returns the pointer that stands for a list, which is that of an equal one if it is known.
func (l *upstreamLists) share(upstreams []merged.Upstream) *[]merged.Upstream {
	for _, list := range *l {
		if slices.Equal(*list, upstreams) {
			return list
		}
	}
	l.add(&upstreams)
	return &upstreams
}

func (s *registeredSidecar) owner() auth.Proxy {
	return auth.Proxy{Service: auth.Service{Source: s.Source, Name: s.Service}, Allocation: s.Allocation, SeesAll: s.GatewayKind() == catalog.MeshGateway}
}

// conflictingOwners lists the owners of the sidecars that answer to a client's identity, if there are several.
func (t *tables) conflictingOwners(client Client) (owners []auth.Proxy) {
	for _, s := range merged.Candidates(client.identity, t.answering(client)) {
		owners = append(owners, s.owner())
	}
	slices.SortFunc(owners, func(a, b auth.Proxy) int {
		return cmp.Or(merged.CompareNames(a.Service.Name, b.Service.Name), cmp.Compare(a.Service.Source, b.Service.Source),
			cmp.Compare(a.Allocation, b.Allocation))
	})
	owners = slices.Compact(owners)
	if len(owners) < 2 {
		return nil
	}
	return owners
}
