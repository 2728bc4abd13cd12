package assemble

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
)

// member is an instance, its tags as read, and the proxy that is registered for it, if any.
type member struct {
	*catalog.Instance
	settings *nativetags.Settings
	proxy    *catalog.Proxy
	// tier is that of its part of a pool.
	tier uint16
	// exceededLimit is the limit that its tags are past, if any.
	exceededLimit string
}

func (m member) hasInboundSidecar() bool {
	return m.proxy != nil || m.settings.SidecarPort.IsSet()
}

// subsets returns the subsets of Consul's traffic rules that the member is in. They are the proxy's where there is one,
// since Consul's filters test that registration.
func (m member) subsets() []string {
	if m.proxy != nil {
		return m.proxy.Subsets
	}
	return m.Subsets
}

// members pairs instances with their proxies, sorted by node and ID.
func (a *assembly) members() []member {
	shared := a.limitServiceTags()
	instances := a.distinct(pointers(a.Service.Instances))
	members := make([]member, 0, len(instances))
	fronted := map[*catalog.Instance]bool{}
	for _, proxy := range pointers(a.Service.Proxies) {
		if isGateway(proxy) {
			continue
		}
		neighbours := onNode(instances, proxy.Node.Name)
		// A proxy whose instance is not registered stands for that instance.
		instance := &proxy.Instance
		if i := slices.IndexFunc(neighbours, func(n *catalog.Instance) bool { return n.ID == proxy.For }); i >= 0 {
			instance = neighbours[i]
		} else if proxy.For == "" && len(neighbours) == 1 {
			instance = neighbours[0]
		}
		fronted[instance] = true
		members = append(members, member{Instance: instance, proxy: proxy})
	}
	for _, instance := range instances {
		if !fronted[instance] {
			members = append(members, member{Instance: instance})
		}
	}
	slices.SortFunc(members, func(a, b member) int {
		return cmp.Or(compareInstances(a.Instance, b.Instance), cmp.Compare(a.proxyID(), b.proxyID()))
	})
	for i := range members {
		a.limitTags(&members[i], shared)
		// Most instances have the same tags, and comparing costs less than looking up.
		if i > 0 && slices.Equal(members[i].Tags, members[i-1].Tags) {
			members[i].settings = members[i-1].settings
		} else {
			members[i].settings = a.settings(members[i].Tags, members[i].Origin)
		}
	}
	return members
}

// onNode returns the instances that are on a node. They must be sorted by node.
func onNode(instances []*catalog.Instance, node string) []*catalog.Instance {
	first, _ := slices.BinarySearchFunc(instances, node, func(i *catalog.Instance, node string) int { return cmp.Compare(i.Node.Name, node) })
	end := first
	for end < len(instances) && instances[end].Node.Name == node {
		end++
	}
	return instances[first:end]
}

func (m member) proxyID() string {
	if m.proxy != nil {
		return m.proxy.ID
	}
	return m.ID
}

// distinct sorts instances, and drops those whose ID is repeated on a node.
func (a *assembly) distinct(instances []*catalog.Instance) []*catalog.Instance {
	slices.SortStableFunc(instances, compareInstances)
	kept := instances[:0]
	for _, instance := range instances {
		if len(kept) > 0 && compareInstances(kept[len(kept)-1], instance) == 0 {
			kept[len(kept)-1] = a.dropRepeat(kept[len(kept)-1], instance)
			continue
		}
		kept = append(kept, instance)
	}
	return kept
}

// dropRepeat returns the first of two instances with one ID. It gets no traffic if only the repeat has
// some tag that may be an access rule.
func (a *assembly) dropRepeat(first, repeat *catalog.Instance) *catalog.Instance {
	meanwhile := "it is ignored"
	addsRule := func(tag string) bool { return !slices.Contains(first.Tags, tag) && nativetags.Restricts(tag) }
	if exceededLimit(nil, repeat.Tags) != "" || slices.ContainsFunc(repeat.Tags, addsRule) {
		meanwhile, first = "neither gets traffic, since a tag that only this one has may be an access rule", new(*first)
		first.Conditions = append(slices.Clip(first.Conditions), catalog.Condition{Health: catalog.Critical, Reason: "it is listed again, with a tag that may be an access rule"})
	}
	a.instanceProblem(repeat, "its ID is already in use on that node", "give it an ID of its own; until then "+meanwhile)
	return first
}

// settings reads each distinct list of tags once, and reports its mistakes once.
func (a *assembly) settings(tags []string, origin string) *nativetags.Settings {
	key := strings.Join(tags, "\x00")
	settings, ok := a.parsed[key]
	if !ok {
		settings = nativetags.Parse(slices.Concat(a.Service.Tags, tags), a.Service.Name.Namespace)
		a.parsed[key] = settings
		for _, mistake := range settings.Mistakes {
			a.reportTags(origin, mistake)
		}
	}
	return settings
}

func compareInstances(a, b *catalog.Instance) int {
	return cmp.Or(cmp.Compare(a.Node.Name, b.Node.Name), cmp.Compare(a.ID, b.ID))
}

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
