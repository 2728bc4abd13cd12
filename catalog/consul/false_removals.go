package consul

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/auth"
)

// The reasons to suspect that what Consul no longer lists is not gone.
const (
	suspectOtherCluster = "none of its agents is one that it had before"
	suspectFiltered     = "its answers are newly filtered by ACLs"
	suspectRights       = "the ACL token has lost the right to read them"
	suspectUnwritten    = "they vanished with no rise of its index, as when the ACL token loses rights"
)

// rightsBatch is as many questions as Consul takes in one request.
const rightsBatch = 64

// findSuspicion says why the removals in the answers may be false, if there is a reason.
func (f *follower) findSuspicion(ctx context.Context, answers healthAnswers) (suspicion string, err error) {
	removals := f.store.removals(answers)
	if len(removals) == 0 {
		return "", nil
	}
	lost := slices.Concat(slices.Collect(maps.Values(removals))...)
	if fallen, err := f.client.indexFell(ctx, lost, f.queries.names.seen.Load()); fallen || err != nil {
		return remote.IndexFell, err
	}
	if !f.aclsOff {
		var hidden bool
		hidden, f.aclsOff = f.client.hiddenByACLs(ctx, lost)
		if hidden {
			return suspectRights, nil
		}
	}
	// An agent answers questions of rights from a cache, so for a while it may allow what the servers hide.
	for name, lost := range removals {
		before, now := f.store.byName[name], answers[name]
		// With nodes out of sight, any service may come to have a hidden instance.
		if now.filtered && !before.filtered && !f.nodesFiltered {
			return suspectFiltered, nil
		}
		if now.index > before.index || now.index == 0 {
			continue
		}
		if renamed, err := f.client.renamed(ctx, lost); !renamed || err != nil {
			return suspectUnwritten, err
		}
	}
	return "", nil
}

// raiseSuspicion has every service read again, and the removals of that one read marked as suspect.
func (f *follower) raiseSuspicion(suspicion string) {
	for name := range f.store.byName {
		f.store.stale[name], f.suspicion = true, cmp.Or(f.suspicion, suspicion)
	}
	f.queries.forgetIndexes()
}

// noteAgents raises a suspicion if all agents have been replaced at once. It goes by IDs alone: a server that restarts from
// its own snapshot gives nodes a new CreateIndex (Consul 1.7).
func (f *follower) noteAgents(nodes []wireNode) {
	agents, overlap := nameSet{}, false
	for _, node := range nodes {
		if node.ID != "" {
			agents[node.ID], overlap = true, overlap || f.agents[node.ID]
		}
	}
	if len(agents) == 0 {
		return
	}
	// A token that sees only some nodes may see them all replaced.
	if len(f.agents) > 0 && !overlap && !f.nodesFiltered {
		f.raiseSuspicion(suspectOtherCluster)
	}
	f.agents = agents
}

// indexFell reports whether the catalog is older than an index that it had, or than one of
// these registrations.
func (c *client) indexFell(ctx context.Context, lost []*wireEntry, had uint64) (bool, error) {
	for _, entry := range lost {
		had = max(had, entry.Service.ModifyIndex)
	}
	index, err := c.catalogIndex(ctx)
	return err == nil && index != 0 && index < had, err
}

// hiddenByACLs reports whether the token may no longer read some of these registrations. The endpoint is
// an internal one, so its failure proves nothing.
func (c *client) hiddenByACLs(ctx context.Context, lost []*wireEntry) (hidden, aclsOff bool) {
	needed := map[wireRight]bool{}
	for _, entry := range lost {
		needed[wireRight{Resource: "service", Segment: entry.Service.Service, Access: "read"}] = true
		needed[wireRight{Resource: "node", Segment: entry.Node.Node, Access: "read"}] = true
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for batch := range slices.Chunk(slices.Collect(maps.Keys(needed)), rightsBatch) {
		answers, err := c.authorize(ctx, c.token.Value(), batch...)
		if err != nil {
			return false, errors.Is(err, auth.ErrNoACLs)
		}
		if slices.ContainsFunc(answers, func(right wireRight) bool { return !right.Allow }) {
			return true, false
		}
	}
	return false, false
}

// renamed reports whether each registration is still on its node. A new name is the one way for it
// to leave a service without raising that service's index.
func (c *client) renamed(ctx context.Context, lost []*wireEntry) (bool, error) {
	for _, entry := range lost {
		if !fitsInURL(entry.Node.Node) {
			continue
		}
		listed, _, err := get[wireNodeServices](ctx, c, nodeServicesPath+entry.Node.Node, 0)
		if err != nil || !slices.ContainsFunc(listed.Services, func(s wireNodeService) bool { return s.ID == entry.Service.ID }) {
			return false, err
		}
	}
	return true, nil
}
