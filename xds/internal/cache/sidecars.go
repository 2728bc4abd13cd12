package cache

import (
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/merged"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// fewLists bounds the search for a sibling with the same upstreams. To miss one costs only memory.
const fewLists = 8

// sidecar is an immutable copy of a registration, which does not keep its version of the whole service alive.
type sidecar struct {
	merged.Sidecar
	// upstreams is one pointer for all of a service's sidecars that have the same, and so names what they share.
	upstreams *[]merged.Upstream
}

// putSidecars takes a nil service to be gone.
func (t *tables) putSidecars(name catalog.ServiceName, service *merged.Service) {
	var registered []merged.Sidecar
	if service != nil {
		registered = service.Sidecars
	}
	// A change of health, weight or address mostly leaves them all as they were.
	before := t.sidecars[name]
	if slices.EqualFunc(before, registered, func(a *sidecar, b merged.Sidecar) bool { return a.Equal(&b) }) {
		return
	}
	var lists upstreamLists
	gone := make(map[merged.SidecarKey]*sidecar, len(before))
	for _, s := range before {
		gone[s.SidecarKey] = s
		lists.add(s.upstreams)
	}
	after := make([]*sidecar, len(registered))
	for i := range registered {
		if old := gone[registered[i].SidecarKey]; old != nil && old.Equal(&registered[i]) {
			after[i] = old
			delete(gone, old.SidecarKey)
			continue
		}
		after[i] = &sidecar{registered[i], lists.share(registered[i].Upstreams)}
		after[i].Upstreams = *after[i].upstreams
		t.putAliases(after[i], true)
	}
	for _, s := range gone {
		t.putAliases(s, false)
	}
	if t.sidecars[name] = after; len(after) == 0 {
		delete(t.sidecars, name)
	}
}

func (t *tables) putAliases(s *sidecar, present bool) {
	for _, alias := range s.Aliases() {
		t.aliases.Put(alias, s, present)
	}
}

type upstreamLists []*[]merged.Upstream

func (l *upstreamLists) add(list *[]merged.Upstream) {
	if len(*l) < fewLists && !slices.Contains(*l, list) {
		*l = append(*l, list)
	}
}

func (l *upstreamLists) share(upstreams []merged.Upstream) *[]merged.Upstream {
	for _, list := range *l {
		if slices.Equal(*list, upstreams) {
			return list
		}
	}
	l.add(&upstreams)
	return &upstreams
}

// egress is the part of a view that leads to a sidecar's upstreams.
type egress struct {
	view   *View
	inMesh bool
}

func sameEgress(a, b egress) bool { return a.inMesh == b.inMesh && sameView(a.view, b.view) }

func (t *tables) encodeEgress(spec translate.Egress) egress {
	plan, inMesh := spec.Plan(t.catalog())
	return egress{t.encode(plan, ""), inMesh}
}

func (t *tables) sidecarView(client Client) *View {
	s, err := merged.FindSidecar(client.identity, t.answering(client))
	if err != nil {
		return &View{Err: err}
	}
	if s.Refusal != "" {
		return &View{Err: fmt.Errorf("sidecar %q is not served: %s", s.ProxyID, s.Refusal)}
	}
	view := t.encodeSidecar(s)
	view.Sidecar, view.Owner, view.registration = s.SidecarKey, s.owner(), &s.Sidecar
	t.withStandIns(view)
	exact := catalog.ProxyIdentity{ID: s.ProxyID, Node: s.Node}
	if client.identity.ID == "" {
		exact = catalog.ProxyIdentity{SidecarFor: s.InstanceID, Node: s.Node}
	}
	// An allocation's services may be registered one by one, and the first need not be the one meant.
	provisional := client.identity.ID+client.identity.SidecarFor == "" && !s.HasListeners()
	if found, _ := merged.FindSidecar(exact, t.answering(client)); found == s && exact != client.identity && !provisional {
		view.Exact = new(Proxy(exact).Of(client.owner))
	}
	return view
}

// encodeSidecar returns a view whose sets may be shared with other views.
func (t *tables) encodeSidecar(s *sidecar) *View {
	shared := t.egresses.Get(translate.EgressOf(&s.Sidecar, s.upstreams))
	if shared.view.Err != nil {
		return &View{Err: shared.view.Err}
	}
	view := t.encode(translate.Sidecar(&s.Sidecar, shared.inMesh, t.authorities.Get(struct{}{})), "")
	if view.Err != nil {
		return view
	}
	view.targets = shared.view.targets
	for kind, own := range view.Sets {
		if view.Sets[kind] = slices.Clip(shared.view.Sets[kind]); len(own) > 0 {
			view.Sets[kind] = resource.NewSet(slices.Concat(own, shared.view.Sets[kind]))
		}
	}
	return view
}
