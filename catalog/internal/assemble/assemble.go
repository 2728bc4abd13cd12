// Package assemble turns a registered service, or a pool of several, into a merged one. It is
// pure: the same registrations, rules and DNS answers give the same result, in whatever order.
package assemble

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dns"
	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
)

// Rules are the operator's settings.
type Rules struct {
	Preference address.Preference
	Policy     address.Policy
	// PlaintextMesh allows traffic between sidecars without TLS.
	PlaintextMesh bool
	BuiltInCA     bool
	Fleets        []Fleet
}

// Input is one service as its source reported it.
type Input struct {
	Service    *catalog.Service
	Source     string
	SourceRank int
	Resolve    func(host string) dns.Answer
	// HasIntentions says that the source is Consul, and ConsulCA that its authority is on.
	HasIntentions, ConsulCA bool
	// LostProxies keeps a service in the mesh whose proxies have just gone.
	LostProxies bool
	// Blind says that the source has lost sight of most of its instances.
	Blind bool
}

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

// assembly is the work on one registered service. It writes into a draft, which the services of one pool share.
type assembly struct {
	*draft
	Input
	parsed map[string]*nativetags.Settings
	part   merged.Part
	// instances are the service's members.
	instances     []member
	lastUpstreams upstreamList
}

// draft is the merged service while it is being built, with what has been decided for all of it.
type draft struct {
	Rules
	result *merged.Service
	// pool is zero for a service that is not a configured pool.
	pool catalog.ServiceName
	// meshedByTags says that it has inbound sidecars, and that none of them is of Connect.
	meshedByTags bool
	restricted   bool
	allowedByAll []catalog.ServiceName
	reported     map[catalog.Problem]bool
	// mostlyUnseenSources names the parts' sources that are [Input.Blind].
	mostlyUnseenSources []string
}

// Service reads tags, chooses addresses and decides who gets traffic.
func Service(input Input, rules Rules) *merged.Service {
	if input.Service.Name.Datacenter != "" {
		return otherDatacenterService(input, rules)
	}
	a := newDraft(input, rules).read(input)
	a.result.Seniority.Sequence = oldest(a.instances)
	a.agree([]*assembly{a})
	a.addInstances()
	a.finishEndpoints(a.result.Endpoints)
	a.reportLastResort()
	return a.result
}

func newDraft(input Input, rules Rules) *draft {
	return &draft{Rules: rules, reported: map[catalog.Problem]bool{}, result: &merged.Service{
		Name:      input.Service.Name,
		Source:    input.Source,
		Seniority: merged.Seniority{SourceRank: input.SourceRank},
	}}
}

// read starts the assembly of one registered service, and reads its instances' tags.
func (d *draft) read(input Input) *assembly {
	a := &assembly{draft: d, Input: input, parsed: map[string]*nativetags.Settings{}}
	for _, p := range input.Service.Problems {
		if p.About == (catalog.Subject{}) {
			p.About = problem.Registration(input.Service.Name, p.Subject, "")
		}
		a.report(p)
	}
	if input.Blind {
		d.mostlyUnseenSources = append(d.mostlyUnseenSources, input.Source)
	}
	a.instances = a.members()
	return a
}

func oldest(members []member) (sequence uint64) {
	for _, m := range members {
		if !m.settings.Disabled && m.Sequence != 0 && (sequence == 0 || m.Sequence < sequence) {
			sequence = m.Sequence
		}
	}
	return sequence
}

// addInstances adds an endpoint and a sidecar for each member, and the routes that dialects give.
func (a *assembly) addInstances() {
	a.addIdentities()
	a.readDialects()
	a.result.Endpoints, a.result.Sidecars = slices.Grow(a.result.Endpoints, len(a.instances)), slices.Grow(a.result.Sidecars, len(a.instances))
	first := len(a.result.Sidecars)
	for _, m := range a.instances {
		where := a.locate(m)
		endpoint, sidecar := a.endpoint(m, where), a.sidecar(m, where)
		if endpoint.Serving() && m.hasInboundSidecar() && sidecar.Inbound == nil {
			endpoint.Dial, endpoint.Weight, endpoint.Reason = nil, 0, "its sidecar has no inbound listener"
		}
		a.result.Endpoints = append(a.result.Endpoints, endpoint)
		a.result.Sidecars = append(a.result.Sidecars, sidecar)
	}
	if len(a.Service.Proxies) > 0 {
		// A source may list a proxy twice, as while it is registered under a new name.
		own := oneForEachKey(a.result.Sidecars[first:], func(_, later merged.Sidecar) merged.Sidecar { return later })
		a.result.Sidecars = a.result.Sidecars[:first+len(own)]
	}
}

// members pairs instances with their proxies, sorted by node and ID.
func (a *assembly) members() []member {
	shared := a.limitServiceTags()
	instances := a.distinct(pointers(a.Service.Instances))
	members := make([]member, 0, len(instances))
	fronted := map[*catalog.Instance]bool{}
	for _, proxy := range pointers(a.Service.Proxies) {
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
			a.reportTags(origin, catalog.Problem{Cause: mistake.Cause, Fix: mistake.Fix, Severity: mistake.Severity})
		}
	}
	return settings
}

func (a *assembly) serviceProblem(cause, fix string) {
	a.report(problem.Error(problem.Service(a.Service.Name), a.Source, cause, fix))
}

// reportTags reports a problem with the tags that were registered at an origin.
func (a *assembly) reportTags(origin string, p catalog.Problem) {
	a.report(problem.With(problem.Registration(a.Service.Name, "", origin), p))
}

func (a *assembly) instanceProblem(instance *catalog.Instance, cause, fix string) {
	a.reportOn(instance, catalog.Problem{Cause: cause, Fix: fix})
}

// reportOn reports a problem with an instance as its subject.
func (a *assembly) reportOn(instance *catalog.Instance, p catalog.Problem) {
	// Its address may be incomplete until it is registered, and says nothing then.
	if instance.Unregistered {
		return
	}
	part := "instance " + instance.ID
	if instance.Node.Name != "" {
		part += " on " + instance.Node.Name
	}
	a.report(problem.With(problem.Registration(a.Service.Name, part, instance.Origin), p))
}

func (a *assembly) report(problem catalog.Problem) {
	problem.Source = cmp.Or(problem.Source, a.Source)
	if !a.reported[problem] {
		a.reported[problem] = true
		a.result.Problems = append(a.result.Problems, problem)
	}
}

func compareInstances(a, b *catalog.Instance) int {
	return cmp.Or(cmp.Compare(a.Node.Name, b.Node.Name), cmp.Compare(a.ID, b.ID))
}

func pointers[T any](values []T) []*T {
	result := make([]*T, len(values))
	for i := range values {
		result[i] = &values[i]
	}
	return result
}
