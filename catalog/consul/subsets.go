package consul

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-bexpr"

	"github.com/muster/muster/catalog"
)

// maxFilterSteps bounds the parser, whose work doubles with each level of parentheses.
const maxFilterSteps = 1_000_000

// centralConfig is what the configuration entries add to registrations. The zero value adds nothing.
type centralConfig struct {
	entries entries
	// subsets are by service, and sorted by name.
	subsets map[string][]subset
}

// subset is one subset of a service-resolver.
type subset struct {
	name        string
	onlyPassing bool
	// filter is nil for all instances. With an error there are none.
	filter *bexpr.Evaluator
	err    error
}

func newCentralConfig(all entries) centralConfig {
	c := centralConfig{entries: all, subsets: map[string][]subset{}}
	for key, entry := range all {
		if key.kind != api.ServiceResolver {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(entry.Subsets)) {
			s := subset{name: name, onlyPassing: entry.Subsets[name].OnlyPassing}
			if filter := entry.Subsets[name].Filter; filter != "" {
				s.filter, s.err = bexpr.CreateEvaluator(filter, bexpr.WithMaxExpressions(maxFilterSteps))
			}
			c.subsets[key.name] = append(c.subsets[key.name], s)
		}
	}
	return c
}

// subsetsOfEntry names the subsets that the registration itself is in. Where it has a proxy, that one's result counts.
func (r *registration) subsetsOfEntry() (names []string) {
	for _, s := range r.subsets[r.service.Name.Name] {
		switch member, err := s.contains(r.entry); {
		case err != nil:
			reporter{catalog.Subject{Kind: catalog.SubjectKind(api.ServiceResolver), Name: r.service.Name.Name}, &r.service.Problems}.problem(
				fmt.Sprintf("the filter of subset %s cannot be applied: %.200v", s.name, err),
				"correct the filter; until then the subset lacks the instances that it fails on")
		case member:
			names = append(names, s.name)
		}
	}
	return names
}

// contains reports whether an entry is in the subset.
func (s subset) contains(entry *wireEntry) (member bool, err error) {
	if s.onlyPassing && slices.ContainsFunc(entry.Checks, func(check wireCheck) bool { return check.Status != api.HealthPassing }) {
		return false, nil
	}
	if s.filter == nil {
		return s.err == nil, s.err
	}
	// The library panics on some pairs of operator and type, such as "is empty" on a number.
	defer func() {
		if cause := recover(); cause != nil {
			member, err = false, fmt.Errorf("%v", cause)
		}
	}()
	return s.filter.Evaluate(entry)
}
