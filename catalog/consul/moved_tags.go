package consul

import (
	"context"
	"slices"
)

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
