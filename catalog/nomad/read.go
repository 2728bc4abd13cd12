package nomad

import (
	"context"
	"maps"
	"net/url"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

// reader brings the mirror up to date with Nomad.
type reader struct {
	client *client
	mirror *mirror
	// serviceIndexes has, for each scope, the index of the services when they were last all read.
	serviceIndexes map[string]uint64
}

// follow reads what the leads name. The mirror takes registrations only together with their
// allocations and nodes, so that it never holds an instance that it cannot judge.
func (r *reader) follow(ctx context.Context, l leads) error {
	names := slices.Collect(maps.Keys(l.services))
	registrations, err := remote.ReadAll(ctx, parallelReads, names, func(ctx context.Context, name catalog.ServiceName) ([]wireRegistration, error) {
		return list[wireRegistration](ctx, r.client, "service/"+url.PathEscape(name.Name), name.Namespace)
	})
	if err != nil {
		return err
	}
	refs, nodeIDs := maps.Clone(l.allocations), maps.Clone(l.nodes)
	// Most allocations of a busy cluster are batch work, with no service to hear about.
	maps.DeleteFunc(refs, func(id string, ref allocationRef) bool {
		g := r.mirror.groups[groupKey{ref.EvalID, ref.TaskGroup}]
		return g != nil && len(g.services) == 0 && r.mirror.allocations[id] == nil
	})
	for _, registration := range slices.Concat(registrations...) {
		if r.mirror.allocations[registration.AllocID] == nil {
			refs[registration.AllocID] = allocationRef{ID: registration.AllocID, Namespace: registration.Namespace}
		}
	}
	allocations, err := r.readAllocations(ctx, slices.Collect(maps.Values(refs)))
	if err != nil {
		return err
	}
	for _, a := range allocations {
		if a != nil && r.mirror.nodes[a.NodeID] == nil {
			nodeIDs[a.NodeID] = true
		}
	}
	if err := r.readNodes(ctx, nodeIDs); err != nil {
		return err
	}
	for i, name := range names {
		r.mirror.setRegistrations(name, registrations[i])
	}
	for id, a := range allocations {
		r.mirror.setAllocation(id, a)
	}
	return nil
}

func (r *reader) readAllocations(ctx context.Context, refs []allocationRef) (map[string]*allocation, error) {
	answers, err := remote.ReadAll(ctx, parallelReads, refs, func(ctx context.Context, ref allocationRef) (*allocation, error) {
		wire, err := find[wireAllocation](ctx, r.client, "allocation/"+url.PathEscape(ref.ID), ref.Namespace)
		if wire == nil {
			return nil, err
		}
		return newAllocation(*wire, groupOf(wire)), nil
	})
	allocations := make(map[string]*allocation, len(answers))
	for i, a := range answers {
		if allocations[refs[i].ID] = a; a != nil {
			r.mirror.groups[a.key()] = a.group
		}
	}
	return allocations, err
}

func (r *reader) readNodes(ctx context.Context, ids map[string]bool) error {
	keys := slices.Collect(maps.Keys(ids))
	nodes, err := remote.ReadAll(ctx, parallelReads, keys, func(ctx context.Context, id string) (*wireNode, error) {
		return find[wireNode](ctx, r.client, "node/"+url.PathEscape(id), "")
	})
	if err != nil {
		return err
	}
	for i, node := range nodes {
		r.mirror.setNode(keys[i], node)
	}
	r.mirror.reviewNodes(ids)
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
		listed, index, err := get[[]wireNamespaceServices](ctx, r.client, "services", scope)
		if err != nil {
			return nil, err
		}
		indexes[scope] = index
		for _, namespace := range listed {
			for _, service := range namespace.Services {
				names[catalog.ServiceName{Namespace: namespace.Namespace, Name: service.ServiceName}] = true
			}
		}
	}
	if maps.Equal(indexes, r.serviceIndexes) {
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
	listed, err := list[wireNode](ctx, r.client, "nodes", "")
	if err != nil {
		return err
	}
	changed := map[string]bool{}
	for id := range r.mirror.nodes {
		changed[id] = true
	}
	for _, node := range listed {
		if held := r.mirror.nodes[node.ID]; held != nil && held.ModifyIndex == node.ModifyIndex {
			delete(changed, node.ID)
		} else {
			changed[node.ID] = true
		}
	}
	return r.readNodes(ctx, changed)
}

// surveyAllocations reads an allocation by itself only for what the list lacks: its job, once for
// all that share it, and the address of a private network.
func (r *reader) surveyAllocations(ctx context.Context) error {
	var listed []wireAllocation
	for _, scope := range r.client.scopes() {
		more, err := list[wireAllocation](ctx, r.client, "allocations?resources=true", scope)
		if err != nil {
			return err
		}
		listed = append(listed, more...)
	}
	unlisted, groups := maps.Clone(r.mirror.allocations), map[groupKey]bool{}
	var changed []wireAllocation
	var refs []allocationRef
	for _, wire := range listed {
		held := unlisted[wire.ID]
		if delete(unlisted, wire.ID); !r.client.wants(wire.Namespace) || held == nil && !wire.onClient() {
			continue
		}
		g, asked := r.mirror.groups[wire.key()], groups[wire.key()]
		switch groups[wire.key()] = true; {
		case held != nil && held.ModifyIndex == wire.ModifyIndex, held == nil && g != nil && len(g.services) == 0:
		case wire.hasPrivateNetwork(), g == nil && !asked:
			refs = append(refs, allocationRef{ID: wire.ID, Namespace: wire.Namespace})
		default:
			changed = append(changed, wire)
		}
	}
	read, err := r.readAllocations(ctx, refs)
	if err != nil {
		return err
	}
	// The one that was read for its job may have been updated in the meantime.
	refs = nil
	for _, wire := range changed {
		if g := r.mirror.groups[wire.key()]; g != nil {
			read[wire.ID] = newAllocation(wire, g)
		} else {
			refs = append(refs, allocationRef{ID: wire.ID, Namespace: wire.Namespace})
		}
	}
	rest, err := r.readAllocations(ctx, refs)
	if err != nil {
		return err
	}
	maps.Copy(read, rest)
	for id := range unlisted {
		read[id] = nil
	}
	for id, a := range read {
		r.mirror.setAllocation(id, a)
	}
	maps.DeleteFunc(r.mirror.groups, func(key groupKey, _ *group) bool { return !groups[key] })
	return nil
}
