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

// excess names the limit that an instance's tags and its service's are past together, if any.
func excess(shared, own []string) string {
	tooLong := func(tag string) bool { return len(tag) > maxTagLength }
	switch count := len(shared) + len(own); {
	case count > maxTags:
		return fmt.Sprintf("it has %d tags, and the limit is %d", count, maxTags)
	case slices.ContainsFunc(shared, tooLong) || slices.ContainsFunc(own, tooLong):
		return fmt.Sprintf("it has a tag that is longer than the limit of %d KiB", maxTagLength>>10)
	}
	return ""
}

// shutOut stands in for tags that are not read. The instance gets no traffic and no say in routes,
// so that no rule of its own is needed. Only an allow list stays, as it holds for other instances too.
func shutOut(tags []string) []string {
	kept := slices.DeleteFunc(slices.Clone(tags), func(tag string) bool {
		tag = strings.TrimSpace(tag)
		return !strings.EqualFold(tag[:min(len(tag), len(allowKey))], allowKey)
	})
	if excess(nil, kept) != "" {
		// A list that cannot be read allows nobody.
		kept = []string{allowKey}
	}
	return append(kept, "muster.enable=false")
}

// limitServiceTags comes before anything reads them, and returns them as they were.
func (a *assembly) limitServiceTags() (registered []string) {
	registered = a.Service.Tags
	if cause := excess(registered, nil); cause != "" {
		a.Service = new(*a.Service)
		a.Service.Tags = shutOut(registered)
		a.serviceProblem(cause, "use fewer or shorter tags; until then the service gets no traffic and has no routes")
	}
	return registered
}

// limitTags shuts out a member whose instance or proxy is past a limit.
func (a *assembly) limitTags(m *member, shared []string) {
	m.excess = excess(shared, m.Tags)
	if m.proxy != nil {
		m.excess = cmp.Or(m.excess, excess(nil, m.proxy.Tags))
	}
	if m.excess == "" {
		return
	}
	if excess(shared, nil) == "" {
		a.instanceProblem(m.Instance, m.excess, "use fewer or shorter tags; until then the instance gets no traffic and has no routes")
	}
	m.Instance = new(*m.Instance)
	if m.Tags = shutOut(m.Tags); m.proxy != nil {
		m.proxy = new(*m.proxy)
		m.proxy.Tags = shutOut(m.proxy.Tags)
	}
}
