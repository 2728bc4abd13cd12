package cache

import (
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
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
	requests uint32
}

func sameOutbound(a, b outbound) bool { return a.inMesh == b.inMesh && sameView(a.view, b.view) }

func (t *tables) encodeOutbound(key outboundKey) outbound {
	plan, inMesh := key.Plan(t.catalog)
	return outbound{t.encode(plan, key.requests, nil), inMesh}
}

func (t *tables) sidecarView(client Client) *View {
	view := t.registeredView(client)
	view.ConflictingOwners = t.conflictingOwners(client)
	return view
}

func (t *tables) sidecarStaleness(_ Client, view *View) staleness {
	return staleness{
		routing: t.staleSources.Get(struct{}{})[view.registration.Source] != 0,
		rules:   t.staleRules(view),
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
	view := t.encodeSidecar(s, client.requests)
	view.Sidecar, view.Owner, view.registration = s.SidecarKey, s.owner(), s.Sidecar
	view.Candidate = quarantine.Candidate{Clusters: view.Sets[resource.Cluster], Targets: view.targets}
	t.standIns.Get(s.Service).Apply(&view.Candidate)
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
	shared := t.outbounds.Get(outboundKey{sidecar.OutboundOf(s.Sidecar, s.upstreams), requests})
	if shared.view.Err != nil {
		return &View{Err: shared.view.Err}
	}
	view := t.encode(sidecar.Plan(s.Sidecar, shared.inMesh, t.authorities.Get(struct{}{})), requests, nil)
	if view.Err != nil {
		return view
	}
	view.targets = shared.view.targets
	for kind, own := range view.Sets {
		view.Sets[kind] = slices.Clip(shared.view.Sets[kind])
		if len(own) > 0 {
			view.Sets[kind] = resource.NewSet(slices.Concat(own, shared.view.Sets[kind]))
		}
	}
	return view
}
