package nomad

import (
	"context"
	"maps"
	"net/url"
	"slices"

	"github.com/muster/muster/catalog"
)

// reader brings the mirror up to date with Nomad.
type reader struct {
	client *client
	mirror *mirror
	// serviceIndexes has, for each scope, the index of the services when they were last all read.
	serviceIndexes map[string]uint64
	history        history
}

// follow reads what the leads name. The mirror takes registrations only together with their
// allocations and nodes, so that it never holds an instance that it cannot judge.
func (r *reader) follow(ctx context.Context, l leads) error {
	registrations, err := readEach(ctx, r.client, l.services, r.mirror.refused.services, func(ctx context.Context, name catalog.ServiceName, index uint64) (listing[wireRegistration], error) {
		return list[wireRegistration](ctx, r.client, request{endpoint: "service/" + url.PathEscape(name.Name), namespace: name.Namespace, index: index})
	})
	if err != nil {
		return err
	}
	refs, nodeIDs := wanted[allocationRef]{}, maps.Clone(l.nodes)
	for lead, index := range l.allocations {
		// Most allocations of a busy cluster are batch work, with no service to hear about.
		if g := r.mirror.groups[lead.group]; g == nil || len(g.services) > 0 || r.mirror.allocations[lead.id] != nil {
			refs.add(lead.allocationRef, index)
		}
	}
	var indexes []uint64
	for _, each := range registrations {
		indexes = append(indexes, each.index)
		for _, registration := range each.items {
			if r.mirror.allocations[registration.AllocID] == nil {
				refs.add(allocationRef{registration.AllocID, registration.Namespace}, 0)
			}
		}
	}
	r.history.noteServices(indexes)
	allocations, err := r.readAllocations(ctx, refs)
	if err != nil {
		return err
	}
	for _, a := range allocations {
		if a != nil && r.mirror.nodes[a.NodeID] == nil {
			nodeIDs.add(a.NodeID, 0)
		}
	}
	for name, each := range registrations {
		for _, id := range r.mirror.nodesOfUnexpectedRemovals(name, each.items, allocations) {
			nodeIDs.add(id, 0)
		}
	}
	if err := r.readNodes(ctx, nodeIDs); err != nil {
		return err
	}
	for name, each := range registrations {
		r.mirror.setRegistrations(name, each.items)
	}
	for ref, a := range allocations {
		r.mirror.setAllocation(ref.id, a)
	}
	return r.readJobsOfLost(ctx, l.jobs)
}

func (r *reader) readAllocations(ctx context.Context, refs wanted[allocationRef]) (map[allocationRef]*allocation, error) {
	allocations, err := readEach(ctx, r.client, refs, r.mirror.refused.allocations, func(ctx context.Context, ref allocationRef, index uint64) (*allocation, error) {
		wire, err := find[wireAllocation](ctx, r.client, request{endpoint: "allocation/" + url.PathEscape(ref.id), namespace: ref.namespace, index: index})
		if wire == nil {
			return nil, err
		}
		return newAllocation(*wire, groupOf(wire)), nil
	})
	for _, a := range allocations {
		if a != nil {
			r.mirror.groups[a.key()] = a.group
		}
	}
	return allocations, err
}

func (r *reader) readNodes(ctx context.Context, ids wanted[string]) error {
	nodes, err := readEach(ctx, r.client, ids, r.mirror.refused.nodes, func(ctx context.Context, id string, index uint64) (*wireNode, error) {
		return find[wireNode](ctx, r.client, request{endpoint: "node/" + url.PathEscape(id), index: index})
	})
	if err != nil {
		return err
	}
	r.mirror.setNodes(nodes)
	return nil
}

// survey compares Nomad's lists with the mirror. It returns the services to read again, which is
// all of them if any has changed, since the list does not say which.
func (r *reader) survey(ctx context.Context) (services []catalog.ServiceName, err error) {
	if err := r.surveyNodes(ctx); err != nil {
		return nil, err
	}
	if err := r.surveyAllocations(ctx); err != nil {
		return nil, err
	}
	names, indexes := nameSet{}, map[string]uint64{}
	for _, scope := range r.client.scopes() {
		listed, meta, err := get[[]wireNamespaceServices](ctx, r.client, request{endpoint: "services", namespace: scope})
		if err != nil {
			return nil, err
		}
		indexes[scope] = meta.LastIndex
		for _, namespace := range listed {
			for _, service := range namespace.Services {
				names[catalog.ServiceName{Namespace: namespace.Namespace, Name: service.ServiceName}] = true
			}
		}
	}
	if maps.Equal(indexes, r.serviceIndexes) && r.history.sign == "" {
		return nil, nil
	}
	r.serviceIndexes = indexes
	for name := range r.mirror.registrations {
		names[name] = true
	}
	maps.DeleteFunc(names, func(name catalog.ServiceName, _ bool) bool { return !r.client.wants(name.Namespace) })
	return slices.Collect(maps.Keys(names)), nil
}

func (r *reader) surveyNodes(ctx context.Context) error {
	listed, err := list[wireNode](ctx, r.client, request{endpoint: "nodes"})
	if err != nil {
		return err
	}
	r.history.noteNodes(listed.items, listed.index, r.mirror.nodes)
	changed := wanted[string]{}
	for id := range r.mirror.nodes {
		changed.add(id, 0)
	}
	for _, node := range listed.items {
		if held := r.mirror.nodes[node.ID]; held != nil && held.ModifyIndex == node.ModifyIndex {
			delete(changed, node.ID)
		} else {
			changed.add(node.ID, 0)
		}
	}
	return r.readNodes(ctx, changed)
}

// surveyAllocations reads an allocation by itself only for what the list lacks: its job, once for
// all that share it, and the address of a private network.
func (r *reader) surveyAllocations(ctx context.Context) error {
	var listed []wireAllocation
	for _, scope := range r.client.scopes() {
		more, err := list[wireAllocation](ctx, r.client, request{endpoint: "allocations?resources=true", namespace: scope})
		if err != nil {
			return err
		}
		listed = append(listed, more.items...)
	}
	unlisted, groups := maps.Clone(r.mirror.allocations), map[groupKey]bool{}
	var changed []wireAllocation
	refs := wanted[allocationRef]{}
	for _, wire := range listed {
		held := unlisted[wire.ID]
		if delete(unlisted, wire.ID); !r.client.wants(wire.Namespace) || held == nil && !wire.onClient() && (!wire.isLost() || r.mirror.losses[wire.ID].isOver()) {
			continue
		}
		g, asked := r.mirror.groups[wire.key()], groups[wire.key()]
		switch groups[wire.key()] = true; {
		case held != nil && held.ModifyIndex == wire.ModifyIndex, held == nil && g != nil && len(g.services) == 0:
		case wire.hasPrivateNetwork(), g == nil && !asked:
			refs.add(wire.ref(), 0)
		default:
			changed = append(changed, wire)
		}
	}
	read, err := r.readAllocations(ctx, refs)
	if err != nil {
		return err
	}
	// The one that was read for its job may have been updated in the meantime.
	clear(refs)
	for _, wire := range changed {
		if g := r.mirror.groups[wire.key()]; g != nil {
			read[wire.ref()] = newAllocation(wire, g)
		} else {
			refs.add(wire.ref(), 0)
		}
	}
	// A list also leaves out what the token may no longer see.
	for _, a := range unlisted {
		refs.add(a.ref(), 0)
	}
	rest, err := r.readAllocations(ctx, refs)
	if err != nil {
		return err
	}
	maps.Copy(read, rest)
	for ref, a := range read {
		r.mirror.setAllocation(ref.id, a)
	}
	r.mirror.resetLosses(listed)
	maps.DeleteFunc(r.mirror.groups, func(key groupKey, _ *group) bool { return !groups[key] })
	return nil
}
