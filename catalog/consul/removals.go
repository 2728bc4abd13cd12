package consul

import (
	"context"
	"maps"
	"slices"

	"github.com/muster/muster/catalog/internal/remote"
)

// healthAnswer is what Consul's health endpoint says of one name.
type healthAnswer struct {
	entries []*wireEntry
	index   uint64
	// filtered says that ACLs have hidden some entries.
	filtered bool
}

// healthAnswers are by name, and not yet in the store.
type healthAnswers map[string]healthAnswer

// read adds the answers for some names, or none if any fails.
func (h healthAnswers) read(ctx context.Context, c *client, names []string) error {
	answers, err := remote.ReadAll(ctx, parallelReads, names, func(ctx context.Context, name string) (healthAnswer, error) {
		if !fitsInURL(name) {
			return healthAnswer{}, nil
		}
		entries, meta, err := get[[]*wireEntry](ctx, c, "health/service/"+name, 0)
		return healthAnswer{withoutNulls(entries), meta.LastIndex, meta.ResultsFilteredByACLs}, err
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
		kept[key{entry.Node.Node, entry.Service.ID}] = true
	}
	return slices.DeleteFunc(slices.Clone(before), func(entry *wireEntry) bool { return kept[key{entry.Node.Node, entry.Service.ID}] })
}

// removals returns the registrations that the answers would take away, by name.
func (s *store) removals(answers healthAnswers) map[string][]*wireEntry {
	removals := map[string][]*wireEntry{}
	for name, answer := range answers {
		if lost := missing(s.byName[name].entries, answer.entries); len(lost) > 0 {
			removals[name] = lost
		}
	}
	return removals
}

// unread lists the names that the answers leave out, in a map's random order.
func (s *store) unread(answers healthAnswers) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.byName)), func(name string) bool { _, read := answers[name]; return read })
}

// readServices reads services into the store, but only if all answers arrive. If their removals are suspect or widespread,
// it reads every other service with them, since the watcher's brake measures a loss by one update.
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

// noteLostNodes notes which nodes have gone with the removed registrations. It asks Consul, since the query of nodes may
// answer later than the services do.
func (f *follower) noteLostNodes(ctx context.Context, answers healthAnswers) error {
	nodes := nameSet{}
	for _, lost := range f.store.removals(answers) {
		for _, entry := range lost {
			nodes[entry.Node.Node] = true
		}
	}
	return f.client.readNodeServices(ctx, slices.Collect(maps.Keys(nodes)), func(node string, listed wireNodeServices) {
		if listed.Node == nil && fitsInURL(node) {
			f.lostNodes = append(f.lostNodes, node)
		}
	})
}

// verifyRemovals checks the removals in the answers, and reads every service if they are suspect. It does nothing unless
// more services lose instances than have been examined.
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

// confirmVanished reads again the services that have no instance left, once it has seen that nodes are visible. The query of
// nodes cannot show that: it may answer later, and a loss of rights does not wake it.
func (f *follower) confirmVanished(ctx context.Context, answers healthAnswers) error {
	shrunk := slices.Collect(maps.Keys(f.store.removals(answers)))
	vanished := slices.DeleteFunc(shrunk, func(name string) bool { return len(answers[name].entries) > 0 })
	if len(vanished) == 0 {
		return nil
	}
	nodes, err := f.client.readNodes(ctx)
	if err != nil {
		return err
	}
	f.noteAgents(nodes)
	return answers.read(ctx, f.client, vanished)
}

// movedTagRounds keeps tags that never stop moving from delaying an update.
const movedTagRounds = 3

// readMovedTags reads the services that have gained a tag too, if the answers take one away. Services are read one by one,
// so a route that moves from one to another could otherwise be seen on neither.
func (f *follower) readMovedTags(ctx context.Context, answers healthAnswers) error {
	if !f.store.dropsTag(answers) {
		return nil
	}
	before := f.store.listedTags
	for range movedTagRounds {
		listed, _, err := get[map[string][]string](ctx, f.client, servicesPath, 0)
		if err != nil {
			return err
		}
		var gainers []string
		for name, tags := range listed {
			if slices.ContainsFunc(tags, func(tag string) bool { return !slices.Contains(before[name], tag) }) {
				gainers = append(gainers, name)
			}
		}
		if err := answers.read(ctx, f.client, gainers); err != nil || len(gainers) == 0 {
			return err
		}
		// A service may have passed its tag on by now.
		before = listed
	}
	return nil
}

// dropsTag reports whether some service has a tag that none of its instances has in the answers.
func (s *store) dropsTag(answers healthAnswers) bool {
	for name, answer := range answers {
		kept := map[string]bool{}
		for _, entry := range answer.entries {
			for _, tag := range entry.Service.Tags {
				kept[tag] = true
			}
		}
		for _, entry := range s.byName[name].entries {
			if slices.ContainsFunc(entry.Service.Tags, func(tag string) bool { return !kept[tag] }) {
				return true
			}
		}
	}
	return false
}
