package consul

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/problem"
)

type nameSet map[string]bool

// store is the local copy of the catalog, as read from each name's health endpoint. Its compare methods check another answer
// of Consul against it, and mark the names that have to be read again.
type store struct {
	// unknownKinds has the kind of each name that is of one which Muster does not know, and foreign the scope of each that is
	// registered outside the default one.
	unknownKinds, foreign map[string]string
	agentChecks           agentChecks

	// byName has the last answer for each registered name. byNode and byOwner index the same entries.
	byName          map[string]healthAnswer
	byNode, byOwner entryIndex
	// stale are the registered names to read, and unreported the owners to tell the sink of.
	stale      nameSet
	unreported nameSet
	// listedTags is the last list of services, and problems are about the names in it.
	listedTags map[string][]string
	problems   []catalog.Problem
	// nodeVersions has the ModifyIndex of each node in the last list.
	nodeVersions map[string]uint64

	// transparent are the services that have a proxy in that mode.
	transparent nameSet
	central     centralConfig
	datacenter  string
	// crossDCUpstreams has, for the registered names that have any, their upstreams in other datacenters.
	crossDCUpstreams map[string][]catalog.ServiceName
	// meshGateways are the registered names that are of that kind, and gatewayCallers those that ask for one.
	meshGateways, gatewayCallers nameSet
}

func newStore() *store {
	return &store{
		unknownKinds:     map[string]string{},
		foreign:          map[string]string{},
		byName:           map[string]healthAnswer{},
		byNode:           entryIndex{},
		byOwner:          entryIndex{},
		transparent:      nameSet{},
		stale:            nameSet{},
		unreported:       nameSet{},
		crossDCUpstreams: map[string][]catalog.ServiceName{},
		meshGateways:     nameSet{},
		gatewayCallers:   nameSet{},
		agentChecks:      agentChecks{exposing: nameSet{}},
	}
}

// replace stores the answer for a name in place of the last one.
func (s *store) replace(name string, answer healthAnswer) {
	delete(s.stale, name)
	delete(s.crossDCUpstreams, name)
	delete(s.unknownKinds, name)
	delete(s.foreign, name)
	delete(s.meshGateways, name)
	delete(s.gatewayCallers, name)
	for _, entry := range s.byName[name].entries {
		s.byNode.remove(entry.Node.Node, entry)
		if service, ok := owner(&entry.Service); ok {
			s.byOwner.remove(service, entry)
			s.unreported[service] = true
		}
	}
	// Consul looks names up without regard to case, though it lists each spelling.
	entries := slices.DeleteFunc(answer.entries, func(entry *wireEntry) bool { return entry.Service.Service != name })
	for i, entry := range entries {
		// Tags are most of a large catalog, and one copy will do.
		if i > 0 && slices.Equal(entry.Service.Tags, entries[i-1].Service.Tags) {
			entry.Service.Tags = entries[i-1].Service.Tags
		}
		s.byNode.add(entry.Node.Node, entry)
		if kind := entry.Service.Kind; kind != "" && kind != kindConnectProxy && entry.Service.gatewayKind() == "" {
			s.unknownKinds[name] = max(s.unknownKinds[name], kind)
		}
		if entry.Service.gatewayKind() == catalog.MeshGateway {
			s.meshGateways[name] = true
		} else if entry.Service.asksForGateways() {
			s.gatewayCallers[name] = true
		}
		if scope := entry.Service.foreign(); scope != "" {
			s.foreign[name] = scope
		}
		for _, upstream := range cmp.Or(entry.Service.Proxy, &wireProxy{}).Upstreams {
			service := serviceIn(upstream.DestinationName, upstream.Datacenter, entry.Node.Datacenter)
			if service.Datacenter != "" {
				s.crossDCUpstreams[name] = append(s.crossDCUpstreams[name], service)
			}
		}
		if service, ok := owner(&entry.Service); ok {
			s.byOwner.add(service, entry)
			s.unreported[service] = true
		}
	}
	s.byName[name] = healthAnswer{entries, answer.index, answer.filtered}
	if len(entries) == 0 {
		delete(s.byName, name)
	}
}

// remap has every service reported again, under new rules.
func (s *store) remap(rules centralConfig) {
	for _, name := range slices.Concat(s.central.entries.destinations(), rules.entries.destinations()) {
		s.unreported[name] = true
	}
	s.central = rules
	for name := range s.byOwner {
		s.unreported[name] = true
	}
}

// crossDCServices returns the services of other datacenters that upstreams name.
func (s *store) crossDCServices() map[catalog.ServiceName]bool {
	asked := map[catalog.ServiceName]bool{}
	for _, services := range s.crossDCUpstreams {
		for _, service := range services {
			asked[service] = true
		}
	}
	return asked
}

// meshed lists the services that have a proxy or speak mTLS themselves, sorted.
func (s *store) meshed() (names []string) {
	for name, entries := range s.byOwner {
		for entry := range entries {
			if entry.Service.Kind == kindConnectProxy || entry.Service.Connect.Native {
				names = append(names, name)
				break
			}
		}
	}
	slices.Sort(names)
	return names
}

// takeUpdate maps the services that were read since the last call.
func (s *store) takeUpdate() (update catalog.Update) {
	for name := range s.unreported {
		entries := slices.Collect(maps.Keys(s.byOwner[name]))
		s.agentChecks.overlay(name, entries)
		if len(entries) > 0 {
			update.Services = append(update.Services, s.central.mapService(serviceName(name), entries))
		} else if destination, exists := s.central.mapDestinationEntry(name); exists {
			update.Services = append(update.Services, destination)
		} else {
			update.Removed = append(update.Removed, serviceName(name))
		}
	}
	s.noteTransparent(update)
	update.Refuses = len(s.foreign) > 0
	s.unreported, update.Problems = nameSet{}, slices.Concat(s.problems, s.unserved(), s.unaddressed())
	return update
}

// compareNames marks the names that are new or gone, or whose tags have changed.
func (s *store) compareNames(listed map[string][]string) {
	s.problems = nil
	for name, tags := range listed {
		if !fitsInURL(name) {
			s.problems = append(s.problems, problem.Error(catalog.Subject{Kind: catalog.SubjectService, Name: strconv.Quote(name)}, "",
				"Consul's API cannot be asked for a service of this name", "rename the service; until then it is left out"))
		}
		slices.Sort(tags)
		if s.byName[name].entries == nil || !slices.Equal(tags, s.listedTags[name]) {
			s.stale[name] = true
		}
	}
	for name := range s.byName {
		if _, ok := listed[name]; !ok {
			s.stale[name] = true
		}
	}
	s.listedTags = listed
}

// compareNodes marks the services on each node that has changed or is gone, and reports whether any node is new.
func (s *store) compareNodes(nodes []wireNode) (hasNew bool) {
	versions := make(map[string]uint64, len(nodes))
	for _, node := range nodes {
		versions[node.Node], s.datacenter = node.ModifyIndex, node.Datacenter
		_, known := s.nodeVersions[node.Node]
		hasNew = hasNew || !known
	}
	s.nodeVersions = versions
	for node, entries := range s.byNode {
		for entry := range entries {
			if entry.Node.ModifyIndex != versions[node] {
				s.stale[entry.Service.Service] = true
			}
		}
	}
	return hasNew
}

// compareChecks marks the services whose checks differ from those in the store.
func (s *store) compareChecks(checks []wireCheck) {
	// A node's own checks have no service ID.
	type target struct{ node, serviceID string }
	digests := make(map[target]uint64, len(checks))
	unknown := make(map[target]string, len(checks))
	for i := range checks {
		check := &checks[i]
		digests[target{check.Node, check.ServiceID}] += check.digest()
		if check.ServiceName != "" {
			unknown[target{check.Node, check.ServiceID}] = check.ServiceName
		}
	}
	for name, answer := range s.byName {
		for _, entry := range answer.entries {
			var known uint64
			for i := range entry.Checks {
				known += entry.Checks[i].digest()
			}
			own := target{entry.Node.Node, entry.Service.ID}
			if known != digests[own]+digests[target{node: own.node}] {
				s.stale[name] = true
			}
			delete(unknown, own)
		}
	}
	for _, name := range unknown {
		s.stale[name] = true
	}
}

var digestSeed = maphash.MakeSeed()

// digest hashes the fields of a check that bear on its instance. Of its output that is only the URL and, of a critical check,
// whether it has any and the status of an HTTP answer: the rest may differ at every run.
func (c *wireCheck) digest() uint64 {
	mapped := wireCheck{CheckID: c.CheckID, Name: c.Name, Status: c.Status, ExposedPort: c.ExposedPort, Output: checkOutput{url: c.Output.url}}
	if c.Status == string(catalog.Critical) && c.Output.start != "" {
		mapped.Output.start = c.Status + outputStatus.FindString(c.Output.start)
	}
	return maphash.Comparable(digestSeed, mapped)
}

// compareNodeServices marks the services of a node whose registrations are new, edited or gone.
func (s *store) compareNodeServices(node string, listed wireNodeServices) {
	unmatched := make(map[wireNodeService]bool, len(listed.Services))
	for _, service := range listed.Services {
		unmatched[service] = true
	}
	for entry := range s.byNode[node] {
		known := wireNodeService{entry.Service.ID, entry.Service.Service, entry.Service.ModifyIndex}
		if !unmatched[known] {
			s.stale[known.Service] = true
		}
		delete(unmatched, known)
	}
	for service := range unmatched {
		s.stale[service.Service] = true
	}
}

// entryIndex is a set of entries for each key.
type entryIndex map[string]map[*wireEntry]bool

func (index entryIndex) add(key string, entry *wireEntry) {
	if index[key] == nil {
		index[key] = map[*wireEntry]bool{}
	}
	index[key][entry] = true
}

func (index entryIndex) remove(key string, entry *wireEntry) {
	delete(index[key], entry)
	if len(index[key]) == 0 {
		delete(index, key)
	}
}
