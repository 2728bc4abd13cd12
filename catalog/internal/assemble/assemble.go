// Package assemble turns a registered service, or a pool of several, into a merged one. It is
// pure: the same registrations, rules and DNS answers give the same result, in whatever order.
package assemble

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/dns"
	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/problem"
)

// Rules are the operator's settings.
type Rules struct {
	Preference address.Preference
	Policy     address.Policy
	// PlaintextMesh allows traffic between sidecars without TLS.
	PlaintextMesh bool
	// AllowEnvoyJSON applies the Envoy configuration in registrations.
	AllowEnvoyJSON bool
	BuiltInCA      bool
	Fleets         []Fleet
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
	Blind  bool
	Drains override.Drains
	// Frozen is the service as it was when a freeze began, if there is one. Its balancing stays.
	Frozen *merged.Service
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
	// unusedContainers says that the instances are containers which nothing asks for.
	unusedContainers bool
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
	if isDestination(input.Service) {
		return destinationService(input, rules)
	}
	if hasOnlyGateways(input.Service) {
		return gatewayService(input, rules)
	}
	if input.Service.Name.Datacenter != "" {
		return otherDatacenterService(input, rules)
	}
	a := newDraft(input, rules).read(input)
	a.result.Seniority.Sequence = oldest(a.instances)
	a.agree([]*assembly{a})
	a.addInstances()
	a.addURLs()
	a.finishEndpoints(a.result.Endpoints)
	a.reportLastResort()
	return a.result
}

// otherDatacenterService assembles a service of another datacenter, which is only dialled from here. Its
// sidecars and routes are for the servers there, whatever its tags say.
func otherDatacenterService(input Input, rules Rules) *merged.Service {
	rules.Preference.Tagged, rules.Fleets, rules.BuiltInCA = "wan", nil, false
	a := newDraft(input, rules).read(input)
	a.agree([]*assembly{a})
	// The mistakes in its tags are for the servers there to report.
	a.result.Problems = nil
	a.addIdentities()
	for _, m := range a.instances {
		before := len(a.result.Problems)
		e := a.endpoint(m, a.locate(m))
		e.AddressProblems = append(e.AddressProblems, a.result.Problems[before:]...)
		if e.IsLeftToGateways() {
			e.Reason += "; only callers that use mesh gateways can reach it"
		}
		a.result.Endpoints, a.result.Problems = append(a.result.Endpoints, e), a.result.Problems[:before]
	}
	a.finishEndpoints(a.result.Endpoints)
	all := a.result
	return &merged.Service{
		Name: all.Name, Source: all.Source, Protocol: all.Protocol, Meshed: all.Meshed, Identities: all.Identities,
		Check: all.Check, Calls: all.Calls, Endpoints: all.Endpoints, Problems: all.Problems,
		NeedsSNI: slices.ContainsFunc(input.Service.Proxies, func(proxy catalog.Proxy) bool { return proxy.StandsIn }),
	}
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
	a.addMeshAddresses()
	a.addLinks()
	if m, disabled := a.firstIfAllDisabled(); disabled {
		a.addDisabled(m.settings.Routes, m.settings.TCPRoutes, "")
	}
	a.readDialects()
	a.unusedContainers = len(a.instances) > 0 && a.instances[0].Container != nil && a.isUnused()
	a.result.Endpoints, a.result.Sidecars = slices.Grow(a.result.Endpoints, len(a.instances)), slices.Grow(a.result.Sidecars, len(a.instances))
	first := len(a.result.Sidecars)
	for _, m := range a.instances {
		where := a.noteNetworkDoubt(m, a.locate(m))
		endpoint, sidecar := a.endpoint(m, where), a.sidecar(m, where)
		if endpoint.Serving() && m.hasInboundSidecar() && sidecar.Inbound == nil {
			endpoint.Dial, endpoint.Weight, endpoint.Reason = nil, 0, "its sidecar has no inbound listener"
		}
		a.result.Endpoints = append(a.result.Endpoints, endpoint)
		a.result.Sidecars = append(a.result.Sidecars, sidecar)
	}
	if len(a.Service.Proxies) > 0 {
		a.addStrayGateways()
		// A source may list a proxy twice, as while it is registered under a new name.
		own := oneForEachKey(a.result.Sidecars[first:], func(_, later merged.Sidecar) merged.Sidecar { return later })
		a.result.Sidecars = a.result.Sidecars[:first+len(own)]
	}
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
	if instance.Unregistered || a.unusedContainers {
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

func pointers[T any](values []T) []*T {
	result := make([]*T, len(values))
	for i := range values {
		result[i] = &values[i]
	}
	return result
}
