package assemble

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	maxTags      = 4096
	maxTagLength = 64 << 10
	allowKey     = "muster.allow"
)

// exceededLimit describes the limit that an instance's tags and its service's exceed together. It is empty if there is
// none.
func exceededLimit(shared, own []string) string {
	tooLong := func(tag string) bool { return len(tag) > maxTagLength }
	switch count := len(shared) + len(own); {
	case count > maxTags:
		return fmt.Sprintf("it has %d tags, and the limit is %d", count, maxTags)
	case slices.ContainsFunc(shared, tooLong) || slices.ContainsFunc(own, tooLong):
		return fmt.Sprintf("it has a tag that is longer than the limit of %d KiB", maxTagLength>>10)
	}
	return ""
}

// disabledTags returns what is read in place of tags that exceed a limit: muster.enable=false, so that the instance
// gets no traffic and no vote. Only an allow list is kept, as it applies to other instances too.
func disabledTags(tags []string) []string {
	kept := slices.DeleteFunc(slices.Clone(tags), func(tag string) bool {
		tag = strings.TrimSpace(tag)
		return !strings.EqualFold(tag[:min(len(tag), len(allowKey))], allowKey)
	})
	if exceededLimit(nil, kept) != "" {
		// A list that cannot be read allows nobody.
		kept = []string{allowKey}
	}
	return append(kept, "muster.enable=false")
}

// limitServiceTags disables a service whose own tags exceed a limit, and returns the tags as they were registered. It
// must run before anything reads them.
func (a *assembly) limitServiceTags() (registered []string) {
	registered = a.Service.Tags
	if cause := exceededLimit(registered, nil); cause != "" {
		a.Service = new(*a.Service)
		a.Service.Tags = disabledTags(registered)
		a.serviceProblem(cause, "use fewer or shorter tags; until then the service gets no traffic and has no routes")
	}
	return registered
}

// limitTags disables a member whose instance's or proxy's tags exceed a limit.
func (a *assembly) limitTags(m *member, shared []string) {
	m.exceededLimit = exceededLimit(shared, m.Tags)
	if m.proxy != nil {
		m.exceededLimit = cmp.Or(m.exceededLimit, exceededLimit(nil, m.proxy.Tags))
	}
	if m.exceededLimit == "" {
		return
	}
	if exceededLimit(shared, nil) == "" {
		a.instanceProblem(m.Instance, m.exceededLimit, "use fewer or shorter tags; until then the instance gets no traffic and has no routes")
	}
	m.Instance = new(*m.Instance)
	m.Tags = disabledTags(m.Tags)
	if m.proxy != nil {
		m.proxy = new(*m.proxy)
		m.proxy.Tags = disabledTags(m.proxy.Tags)
	}
}
