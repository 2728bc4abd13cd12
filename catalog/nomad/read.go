package nomad

import (
	"context"
	"maps"
	"slices"
)

// reader brings the store up to date with Nomad.
type reader struct {
	client *client
	store  *store
	// serviceIndexes has, for each scope, the index of the services when they were last all read.
	serviceIndexes map[string]uint64
	resets         resetDetector
}

// read makes the pending reads. The store takes registrations only together with their allocations and nodes, so that it
// never has an instance whose health it cannot tell.
func (r *reader) read(ctx context.Context, pending readSet) error {
	registrations, err := readEach(ctx, r.client, pending.only(kindService), r.store.readErrors, list[wireRegistration])
	if err != nil {
		return err
	}
	refs, nodes := readSet{}, pending.only(kindNode)
	for a, index := range pending.only(kindAllocation) {
		// Most allocations of a busy cluster are batch work, with no service to hear about.
		if g := r.store.groups[a.group]; g == nil || len(g.services) > 0 || r.store.allocations[a.id] != nil {
			refs.add(allocationRef(a.namespace, a.id), index)
		}
	}
	var indexes []uint64
	for _, each := range registrations {
		indexes = append(indexes, each.index)
		for _, registration := range each.items {
			if r.store.allocations[registration.AllocID] == nil {
				refs.add(allocationRef(registration.Namespace, registration.AllocID), 0)
			}
		}
	}
	r.resets.noteServices(indexes)
	allocations, err := r.readAllocations(ctx, refs)
	if err != nil {
		return err
	}
	for _, a := range allocations {
		if a != nil && r.store.nodes[a.NodeID] == nil {
			nodes.add(nodeRef(a.NodeID), 0)
		}
	}
	for service, each := range registrations {
		nodes.with(r.store.nodesOfUnexpectedRemovals(service.serviceName(), each.items, allocations))
	}
	if err := r.readNodes(ctx, nodes); err != nil {
		return err
	}
	for service, each := range registrations {
		r.store.setRegistrations(service.serviceName(), each.items)
	}
	for target, a := range allocations {
		r.store.setAllocation(target.id, a)
	}
	return r.readJobsOfLost(ctx, pending)
}

// readAllocations reads allocations, which are nil if they do not exist, and stores their groups.
func (r *reader) readAllocations(ctx context.Context, refs readSet) (map[ref]*allocation, error) {
	allocations, err := readEach(ctx, r.client, refs, r.store.readErrors, func(ctx context.Context, c *client, q request) (*allocation, error) {
		wire, err := find[wireAllocation](ctx, c, q)
		if wire == nil {
			return nil, err
		}
		return newAllocation(*wire, groupOf(wire)), nil
	})
	for _, a := range allocations {
		if a != nil {
			r.store.groups[a.key()] = a.group
		}
	}
	return allocations, err
}

func (r *reader) readNodes(ctx context.Context, refs readSet) error {
	nodes, err := readEach(ctx, r.client, refs, r.store.readErrors, find[wireNode])
	r.store.setNodes(nodes)
	return err
}

// compareLists compares Nomad's lists with the store. It returns the services to read again, which is all of them if any has
// changed, since the list does not say which.
func (r *reader) compareLists(ctx context.Context) (services []ref, err error) {
	if err := r.compareNodes(ctx); err != nil {
		return nil, err
	}
	if err := r.compareAllocations(ctx); err != nil {
		return nil, err
	}
	names, indexes := readSet{}, map[string]uint64{}
	for _, scope := range r.client.scopes() {
		listed, meta, err := get[[]wireNamespaceServices](ctx, r.client, request{path: "/v1/services", namespace: scope})
		if err != nil {
			return nil, err
		}
		indexes[scope] = meta.LastIndex
		for _, namespace := range listed {
			for _, service := range namespace.Services {
				names.add(serviceRef(namespace.Namespace, service.ServiceName), 0)
			}
		}
	}
	if maps.Equal(indexes, r.serviceIndexes) && r.resets.suspicion == "" {
		return nil, nil
	}
	r.serviceIndexes = indexes
	for name := range r.store.registrations {
		names.add(serviceRef(name.Namespace, name.Name), 0)
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(names)), func(name ref) bool { return !r.client.wants(name.namespace) }), nil
}

// compareNodes reads the nodes that are new, changed or no longer listed.
func (r *reader) compareNodes(ctx context.Context) error {
	listed, err := list[wireNode](ctx, r.client, request{path: "/v1/nodes"})
	if err != nil {
		return err
	}
	r.resets.noteNodes(listed.items, listed.index, r.store.nodes)
	changed := readSet{}
	for id := range r.store.nodes {
		changed.add(nodeRef(id), 0)
	}
	for _, node := range listed.items {
		if known := r.store.nodes[node.ID]; known != nil && known.ModifyIndex == node.ModifyIndex {
			delete(changed, nodeRef(node.ID))
		} else {
			changed.add(nodeRef(node.ID), 0)
		}
	}
	return r.readNodes(ctx, changed)
}

// compareAllocations stores the allocations that differ from the list. It reads one by itself only for what the list lacks:
// its job, once for all that share it, and the address of a private network.
func (r *reader) compareAllocations(ctx context.Context) error {
	var listed []wireAllocation
	for _, scope := range r.client.scopes() {
		more, err := list[wireAllocation](ctx, r.client, request{path: "/v1/allocations?resources=true", namespace: scope})
		if err != nil {
			return err
		}
		listed = append(listed, more.items...)
	}
	unlisted, groups := maps.Clone(r.store.allocations), map[groupKey]bool{}
	var changed []wireAllocation
	refs := readSet{}
	for _, wire := range listed {
		known := unlisted[wire.ID]
		delete(unlisted, wire.ID)
		mayRun := wire.onClient() || wire.isLost() && !r.store.lost[wire.ID].isOver()
		if !r.client.wants(wire.Namespace) || known == nil && !mayRun {
			continue
		}
		g, asked := r.store.groups[wire.key()], groups[wire.key()]
		groups[wire.key()] = true
		switch {
		case known != nil && known.ModifyIndex == wire.ModifyIndex, known == nil && g != nil && len(g.services) == 0:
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
		if g := r.store.groups[wire.key()]; g != nil {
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
	for target, a := range read {
		r.store.setAllocation(target.id, a)
	}
	r.store.pruneLost(listed)
	maps.DeleteFunc(r.store.groups, func(key groupKey, _ *group) bool { return !groups[key] })
	return nil
}
