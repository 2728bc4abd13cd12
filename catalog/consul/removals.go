package consul

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/auth"
)

// The signs that what Consul no longer lists may not be gone.
const (
	suspectOtherCluster = "none of its agents is one that it had before"
	suspectFiltered     = "its answers are newly filtered by ACLs"
	suspectRights       = "the ACL token has lost the right to read them"
	suspectUnwritten    = "they vanished with no rise of its index, as when the ACL token loses rights"
)

// rightsBatch is as many questions as Consul takes in one request.
const rightsBatch = 64

// stamp is what Consul says about an answer.
type stamp struct {
	index    uint64
	filtered bool
}

type healthAnswer struct {
	entries []*wireEntry
	stamp
}

// healthAnswers are by name, and not yet in the mirror.
type healthAnswers map[string]healthAnswer

func (h healthAnswers) read(ctx context.Context, c *client, names []string) error {
	answers, err := remote.ReadAll(ctx, parallelReads, names, func(ctx context.Context, name string) (answer healthAnswer, err error) {
		if fitsInURL(name) {
			answer.entries, answer.stamp, err = getStamped[[]*wireEntry](ctx, c, "health/service/"+name, 0)
		}
		return answer, err
	})
	for i, answer := range answers {
		h[names[i]] = answer
	}
	return err
}

// owners lists the services that the registrations belong to.
func (h healthAnswers) owners() []string {
	owners := nameSet{}
	for _, answer := range h {
		for _, entry := range answer.entries {
			if entry == nil {
				continue
			}
			if name, ok := owner(&entry.Service); ok {
				owners[name] = true
			}
		}
	}
	return slices.Collect(maps.Keys(owners))
}

// missing returns the registrations that after lacks.
func missing(before, after []*wireEntry) []*wireEntry {
	type key struct{ node, id string }
	kept := make(map[key]bool, len(after))
	for _, entry := range after {
		if entry != nil {
			kept[key{entry.Node.Node, entry.Service.ID}] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(before), func(entry *wireEntry) bool { return kept[key{entry.Node.Node, entry.Service.ID}] })
}

// removals has what the answers would take away, for the names that lose anything.
func (m *store) removals(answers healthAnswers) map[string][]*wireEntry {
	removals := map[string][]*wireEntry{}
	for name, answer := range answers {
		if lost := missing(m.byName[name], answer.entries); len(lost) > 0 {
			removals[name] = lost
		}
	}
	return removals
}

// unread lists the names that the answers leave out, in a map's random order.
func (m *store) unread(answers healthAnswers) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(m.byName)), func(name string) bool { _, read := answers[name]; return read })
}

// readServices applies the answers only if all of them arrive, and together with the rest of a
// loss that is suspect or widespread: the watcher's brake judges by one update all
// that does not go with its node.
func (f *follower) readServices(ctx context.Context, names []string) error {
	answers := healthAnswers{}
	if err := answers.read(ctx, f.client, names); err != nil {
		return err
	}
	if err := f.verifyRemovals(ctx, answers, 0); err != nil {
		return err
	}
	examined := len(f.store.removals(answers))
	if err := f.readMovedTags(ctx, answers); err != nil {
		return err
	}
	if err := f.verifyRemovals(ctx, answers, examined); err != nil {
		return err
	}
	if f.access != nil {
		if err := f.access.checkNewServices(ctx, f.client, answers.owners()); err != nil {
			return err
		}
	}
	if f.suspicion != "" && len(f.store.removals(answers)) > 0 {
		f.suspect = f.suspicion
	} else if err := f.noteLostNodes(ctx, answers); err != nil {
		return err
	}
	for name, answer := range answers {
		f.store.replace(name, answer)
	}
	f.suspicion = ""
	return nil
}

// noteLostNodes asks whether the nodes of the lost registrations have gone with them. The feed of
// nodes may answer later than the services do.
func (f *follower) noteLostNodes(ctx context.Context, answers healthAnswers) error {
	nodes := nameSet{}
	for _, lost := range f.store.removals(answers) {
		for _, entry := range lost {
			nodes[entry.Node.Node] = true
		}
	}
	return readEach(ctx, f.client, "catalog/node-services/", slices.Collect(maps.Keys(nodes)), func(node string, listed wireNodeServices) {
		if listed.Node == nil && fitsInURL(node) {
			f.lostNodes = append(f.lostNodes, node)
		}
	})
}

// verifyRemovals does nothing unless more services lose instances than have been examined.
func (f *follower) verifyRemovals(ctx context.Context, answers healthAnswers, examined int) error {
	if len(f.store.removals(answers)) <= examined {
		return nil
	}
	if err := f.readAllIfWidespread(ctx, answers); err != nil {
		return err
	}
	if err := f.confirmVanished(ctx, answers); err != nil {
		return err
	}
	if f.suspicion == "" {
		suspicion, err := f.findSuspicion(ctx, answers)
		if err != nil || suspicion == "" {
			return err
		}
		f.raiseSuspicion(suspicion)
	}
	return answers.read(ctx, f.client, f.store.unread(answers))
}

// readAllIfWidespread reads every service if a sample shows that many have lost instances.
func (f *follower) readAllIfWidespread(ctx context.Context, answers healthAnswers) error {
	shrunk, rest := len(f.store.removals(answers)), f.store.unread(answers)
	if shrunk < 2 {
		return nil
	}
	sample := rest[:min(rescanBatch, len(rest))]
	if err := answers.read(ctx, f.client, sample); err != nil {
		return err
	}
	if more := len(f.store.removals(answers)) - shrunk; 8*more < len(sample) && shrunk < len(rest) {
		return nil
	}
	return answers.read(ctx, f.client, rest[len(sample):])
}

// confirmVanished believes that a service is gone only after it has seen that nodes are visible. The
// feed of nodes cannot vouch for that: it may answer later, and a loss of rights does not wake it.
func (f *follower) confirmVanished(ctx context.Context, answers healthAnswers) error {
	vanished := slices.DeleteFunc(slices.Collect(maps.Keys(f.store.removals(answers))), func(name string) bool { return len(answers[name].entries) > 0 })
	if len(vanished) == 0 {
		return nil
	}
	nodes, _, err := get[[]wireNode](ctx, f.client, f.queries.nodes.path, 0)
	if err := cmp.Or(err, f.requireNodes(nodes)); err != nil {
		return err
	}
	f.noteAgents(nodes)
	return answers.read(ctx, f.client, vanished)
}

// findSuspicion returns a sign that the losses may be false, if there is one.
func (f *follower) findSuspicion(ctx context.Context, answers healthAnswers) (suspicion string, err error) {
	removals := f.store.removals(answers)
	if len(removals) == 0 {
		return "", nil
	}
	lost := slices.Concat(slices.Collect(maps.Values(removals))...)
	if fallen, err := f.client.indexFell(ctx, lost, f.queries.names.lastSeen()); fallen || err != nil {
		return remote.IndexFell, err
	}
	if !f.aclsOff {
		var hidden bool
		if hidden, f.aclsOff = f.client.hiddenByACLs(ctx, lost); hidden {
			return suspectRights, nil
		}
	}
	// An agent judges rights by a cache, so for a while it may allow what the servers hide.
	for name, lost := range removals {
		before, now := f.store.stamps[name], answers[name].stamp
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

// raiseSuspicion has everything read again, and the losses of that one read marked.
func (f *follower) raiseSuspicion(suspicion string) {
	for name := range f.store.byName {
		f.store.stale[name], f.suspicion = true, cmp.Or(f.suspicion, suspicion)
	}
	f.queries.forgetIndexes()
}

// noteAgents goes by IDs alone: a server that restarts from its own snapshot gives nodes a new
// CreateIndex (Consul 1.7).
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
	index, err := c.probe(ctx)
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
		var answers []wireRight
		question, _ := json.Marshal(batch) // Strings always encode.
		if err := (tokenChecker{client: c}).call(ctx, http.MethodPost, "internal/acl/authorize", c.token.Value(), question, &answers); err != nil {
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
		listed, _, err := get[wireNodeServices](ctx, c, "catalog/node-services/"+entry.Node.Node, 0)
		if err != nil || !slices.ContainsFunc(listed.Services, func(s wireNodeService) bool { return s.ID == entry.Service.ID }) {
			return false, err
		}
	}
	return true, nil
}
