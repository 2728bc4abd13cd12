package nomad

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/problem"
)

// mapService joins a name's registrations with their allocations, and adds the instances that
// allocations declare and have not registered.
func (st *store) mapService(name catalog.ServiceName) catalog.Service {
	service := catalog.Service{Name: name}
	add := func(r wireRegistration, unregistered bool) {
		instance, problems := st.mapRegistration(r)
		instance.Unregistered = unregistered && !st.outlivesRegistration(r, &instance)
		service.Instances = append(service.Instances, instance)
		for _, p := range problems {
			problem.AddOnce(&service.Problems, problem.With(problem.Registration(name, "", instance.Origin), p))
		}
	}
	registered := map[string]bool{}
	for _, registration := range st.registrations[name] {
		registered[registration.ID] = true
		add(registration, false)
	}
	for id := range st.declaredBy[name] {
		for _, expected := range st.expected[id] {
			if expected.ServiceName == name.Name && !registered[expected.ID] {
				add(expected, true)
			}
		}
	}
	service.Instances = st.withoutReplaced(name, service.Instances)
	slices.SortFunc(service.Instances, func(a, b catalog.Instance) int { return cmp.Compare(a.ID, b.ID) })
	slices.SortFunc(service.Problems, problem.Compare)
	return service
}

// mapRegistration maps one registration. It also returns the problems of its service block, with no subject.
func (st *store) mapRegistration(r wireRegistration) (catalog.Instance, []catalog.Problem) {
	instance := catalog.Instance{
		ID:         r.ID,
		Node:       mapNode(st.nodes[r.NodeID]),
		Address:    catalog.Address{Host: r.Address, Port: address.PortNumber(r.Port)},
		Allocation: r.AllocID,
		Tags:       r.Tags,
		Sequence:   r.CreateIndex,
	}
	a := st.allocations[r.AllocID]
	if a == nil {
		instance.Conditions = critical("the registration is left over: its allocation no longer exists")
		if st.readErrors[allocationRef(r.Namespace, r.AllocID)] != nil {
			instance.Conditions = critical("its allocation cannot be read")
		}
		return instance, nil
	}
	instance.Node.Name, instance.Sequence = cmp.Or(instance.Node.Name, a.NodeName), a.CreateIndex
	instance.Origin = originOf(a.JobID, a.TaskGroup)
	s := st.declarationOf(a, r)
	label, _ := s.fill(s.service.PortLabel)
	a.setPairs(&instance, s.service, label)
	s.setCanary(&instance)

	problems, refusal := s.service.unmapped()
	if obstacle := cmp.Or(a.whyNotLive(s.service.task, st.isLostButMayRun(a)), refusal); obstacle != "" {
		instance.Conditions = critical(obstacle)
	} else {
		instance.Conditions = slices.Concat(st.unseenConditions(a), st.checkConditions(a, s.service, r.ServiceName),
			a.sidecarConditions(r.ServiceName))
	}
	return instance, problems
}

func originOf(job, group string) string { return "job " + job + ", group " + group }

func critical(reason string) []catalog.Condition {
	return []catalog.Condition{{Health: catalog.Critical, Reason: reason}}
}

// idPrefix returns what a registration's ID has before the service's name and port label.
func (s interpolator) idPrefix() string {
	return fmt.Sprintf("_nomad-task-%s-%s-", s.allocation.ID, cmp.Or(s.service.task, "group-"+s.allocation.TaskGroup))
}

// declarationOf finds the block that a registration came from, or returns an empty one.
func (st *store) declarationOf(a *allocation, r wireRegistration) interpolator {
	found := interpolator{a, &declaredService{}, st.nodes[a.NodeID]}
	for i := range a.group.services {
		s := interpolator{a, &a.group.services[i], found.node}
		name, nameKnown := s.fill(s.service.Name)
		label, labelKnown := s.fill(s.service.PortLabel)
		rest, ok := strings.CutPrefix(r.ID, s.idPrefix()+r.ServiceName+"-")
		switch {
		case !ok:
		case name == r.ServiceName && label == rest:
			return s
		case (name == r.ServiceName || !nameKnown) && (label == rest || !labelKnown):
			found = s
		}
	}
	return found
}

// setCanary marks a canary that has tags of its own, and gives it back those of its sidecar, which they have replaced. Just
// after a promotion, the allocation is no canary any more while its registration still has the canary's tags, and it then gets
// the ordinary ones.
func (s interpolator) setCanary(instance *catalog.Instance) {
	if len(s.service.CanaryTags) == 0 || slices.Equal(s.service.CanaryTags, s.service.Tags) {
		return
	}
	canaryTags, _ := s.fillAll(s.service.CanaryTags)
	instance.Canary = s.allocation.DeploymentStatus.Canary || slices.Equal(instance.Tags, canaryTags)
	switch tags, known := s.fillAll(s.service.Tags); {
	case !instance.Canary:
	case known && !s.allocation.DeploymentStatus.Canary:
		instance.Canary, instance.Tags = false, tags
	default:
		instance.Tags = slices.Concat(instance.Tags, nativetags.SidecarTagsLost(tags, instance.Tags))
	}
}

// expectedRegistrations returns those that an allocation will make or has made. One that was seen is kept as it was, so that
// nothing changes for a sidecar when its instance is deregistered.
func (st *store) expectedRegistrations(a *allocation) (expected []wireRegistration) {
	if a == nil || !st.mayRun(a) {
		return nil
	}
	for i := range a.group.services {
		s := interpolator{a, &a.group.services[i], st.nodes[a.NodeID]}
		if r, ok := st.registrationOf(s); ok {
			expected = append(expected, r)
		}
	}
	return expected
}

// registrationOf returns the registration that a service block was seen to make, or else the predicted one.
func (st *store) registrationOf(s interpolator) (wireRegistration, bool) {
	for _, r := range st.seen[s.allocation.ID] {
		if st.declarationOf(s.allocation, r).service == s.service {
			return r, true
		}
	}
	return s.predict()
}

// predict returns the registration that a service block will make. It reports false if a variable is not known, as a guess
// could drop an access rule.
func (s interpolator) predict() (wireRegistration, bool) {
	a, tags := s.allocation, s.service.Tags
	if a.DeploymentStatus.Canary && len(s.service.CanaryTags) > 0 {
		tags = s.service.CanaryTags
	}
	filled, known := s.fillAll(append([]string{s.service.Name, s.service.PortLabel, s.service.Address}, tags...))
	name, label, host := filled[0], filled[1], filled[2]
	pair := a.expectedAddress(s.service, label)
	return wireRegistration{
		ID: s.idPrefix() + name + "-" + label, ServiceName: name, Namespace: a.Namespace, NodeID: a.NodeID, AllocID: a.ID,
		Tags: filled[3:], Address: cmp.Or(host, pair.Host), Port: int(pair.Port),
	}, known
}

// checkConditions returns a critical condition for each of a service's checks that is not known to pass.
func (st *store) checkConditions(a *allocation, service *declaredService, name string) (conditions []catalog.Condition) {
	if len(service.Checks) == 0 {
		return nil
	}
	add := func(reason string) {
		conditions = append(conditions, catalog.Condition{Health: catalog.Critical, Reason: reason, OwnCheck: true})
	}
	answer, polled := st.results[a.ID]
	if !polled || answer.err != nil {
		if !st.passesWithoutResults(a) {
			add("the results of its checks have not been read yet")
		}
		return conditions
	}
	own := 0
	for _, result := range answer.results {
		if !service.owns(result, name) {
			continue
		}
		own++
		switch result.Status {
		case "success":
		case statusPending:
			add(fmt.Sprintf("check %q is pending", result.Check))
		default:
			add(fmt.Sprintf("check %q is failing", result.Check))
			conditions[len(conditions)-1].Output = result.describe()
		}
	}
	if own == 0 {
		add("its checks are pending")
	}
	return conditions
}

// describe returns what a failing check got. Nomad's output for an HTTP check is the body of the answer alone.
func (r wireCheckResult) describe() catalog.CheckOutput {
	if r.StatusCode == 0 {
		return remote.CheckOutput(r.Output)
	}
	return remote.CheckOutput(fmt.Sprintf("HTTP %d %s", r.StatusCode, r.Output))
}

// passesWithoutResults reports whether an allocation whose client has never given check results counts as passing. The
// verdict is then that of Nomad's deployment. With none, one that is out of sight can still be a last resort.
func (st *store) passesWithoutResults(a *allocation) bool {
	if healthy := a.DeploymentStatus.Healthy; healthy != nil {
		return *healthy && (st.results[a.ID].err != nil || a.ClientStatus == statusUnknown || st.unseenConditions(a) != nil)
	}
	return st.unseenConditions(a) != nil
}

// owns reports whether a result is of this service, as several in one allocation may share a name. A result leaves a task's
// variables in the service's name as they were written.
func (s *declaredService) owns(result wireCheckResult, name string) bool {
	named := result.Service == name || variable.MatchString(result.Service) && variable.MatchString(s.Name)
	return named && (s.task == "" || s.task == result.Task) && slices.ContainsFunc(s.Checks, func(check wireCheck) bool {
		return check.Name == result.Check || variable.MatchString(check.Name)
	})
}

// mapNode maps a node, which may be nil. Its address is the one on which the client allocates ports, rather than the one
// that it advertises to the servers.
func mapNode(node *wireNode) catalog.Node {
	if node == nil {
		return catalog.Node{}
	}
	advertised, _, _ := net.SplitHostPort(node.HTTPAddr)
	address := cmp.Or(node.Attributes["unique.network.ip-address"], advertised)
	return catalog.Node{Name: node.Name, Address: address, Datacenter: node.Datacenter, Meta: node.Meta}
}
