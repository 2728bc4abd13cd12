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
	gateways    consulGateways
	foreign     foreignServices
	agentChecks agentChecks

	// byName has the last answer for each registered name. byNode and byOwner index the same entries.
	byName          map[string]healthAnswer
	byNode, byOwner entryIndex
	// stale are the registered names to read, and unreported the owners to tell the sink of.
	stale      nameSet
	unreported nameSet
	// listedTags is the last list of services, and problems are about the names in it.
	listedTags map[string][]string
	problems   []catalog.Problem

	central    centralConfig
	datacenter string
	// crossDCUpstreams has, for the registered names that have any, their upstreams in other datacenters.
	crossDCUpstreams map[string][]catalog.ServiceName
}

func newStore() *store {
	return &store{
		gateways:         consulGateways{},
		foreign:          foreignServices{},
		byName:           map[string]healthAnswer{},
		byNode:           entryIndex{},
		byOwner:          entryIndex{},
		stale:            nameSet{},
		unreported:       nameSet{},
		crossDCUpstreams: map[string][]catalog.ServiceName{},
		agentChecks:      agentChecks{exposing: nameSet{}},
	}
}

// replace stores the answer for a name in place of the last one.
func (m *store) replace(name string, answer healthAnswer) {
	delete(m.stale, name)
	delete(m.crossDCUpstreams, name)
	delete(m.gateways, name)
	delete(m.foreign, name)
	for _, entry := range m.byName[name].entries {
		m.byNode.remove(entry.Node.Node, entry)
		if service, ok := owner(&entry.Service); ok {
			m.byOwner.remove(service, entry)
			m.unreported[service] = true
		}
	}
	// Consul looks names up without regard to case, though it lists each spelling.
	entries := slices.DeleteFunc(answer.entries, func(entry *wireEntry) bool { return entry.Service.Service != name })
	for i, entry := range entries {
		// Tags are most of a large catalog, and one copy will do.
		if i > 0 && slices.Equal(entry.Service.Tags, entries[i-1].Service.Tags) {
			entry.Service.Tags = entries[i-1].Service.Tags
		}
		m.byNode.add(entry.Node.Node, entry)
		if kind := entry.Service.Kind; kind != "" && kind != kindConnectProxy {
			m.gateways[name] = max(m.gateways[name], kind)
		}
		if scope := entry.Service.foreign(); scope != "" {
			m.foreign[name] = scope
		}
		for _, upstream := range cmp.Or(entry.Service.Proxy, &wireProxy{}).Upstreams {
			service := serviceIn(upstream.DestinationName, upstream.Datacenter, entry.Node.Datacenter)
			if service.Datacenter != "" {
				m.crossDCUpstreams[name] = append(m.crossDCUpstreams[name], service)
			}
		}
		if service, ok := owner(&entry.Service); ok {
			m.byOwner.add(service, entry)
			m.unreported[service] = true
		}
	}
	m.byName[name] = healthAnswer{entries, answer.index, answer.filtered}
	if len(entries) == 0 {
		delete(m.byName, name)
	}
}

// remap has every service reported again, under new rules.
func (m *store) remap(rules centralConfig) {
	m.central = rules
	for name := range m.byOwner {
		m.unreported[name] = true
	}
}

// crossDCServices returns the services of other datacenters that upstreams name.
func (m *store) crossDCServices() map[catalog.ServiceName]bool {
	asked := map[catalog.ServiceName]bool{}
	for _, services := range m.crossDCUpstreams {
		for _, service := range services {
			asked[service] = true
		}
	}
	return asked
}

// meshed lists the services that have a proxy or speak mTLS themselves, sorted.
func (m *store) meshed() (names []string) {
	for name, entries := range m.byOwner {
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
func (m *store) takeUpdate() (update catalog.Update) {
	for name := range m.unreported {
		entries := slices.Collect(maps.Keys(m.byOwner[name]))
		m.agentChecks.overlay(name, entries)
		if len(entries) > 0 {
			update.Services = append(update.Services, m.central.mapService(serviceName(name), entries))
		} else {
			update.Removed = append(update.Removed, serviceName(name))
		}
	}
	update.Refuses = len(m.foreign) > 0
	m.unreported, update.Problems = nameSet{}, slices.Concat(m.problems, m.gateways.problems(), m.foreign.problems())
	return update
}

// compareNames marks the names that are new or gone, or whose tags have changed.
func (m *store) compareNames(listed map[string][]string) {
	m.problems = nil
	for name, tags := range listed {
		if !fitsInURL(name) {
			m.problems = append(m.problems, problem.Error(catalog.Subject{Kind: catalog.SubjectService, Name: strconv.Quote(name)}, "",
				"Consul's API cannot be asked for a service of this name", "rename the service; until then it is left out"))
		}
		slices.Sort(tags)
		if m.byName[name].entries == nil || !slices.Equal(tags, m.listedTags[name]) {
			m.stale[name] = true
		}
	}
	for name := range m.byName {
		if _, ok := listed[name]; !ok {
			m.stale[name] = true
		}
	}
	m.listedTags = listed
}

// compareNodes marks the services on each node that has changed or is gone.
func (m *store) compareNodes(nodes []wireNode) {
	versions := make(map[string]uint64, len(nodes))
	for _, node := range nodes {
		versions[node.Node], m.datacenter = node.ModifyIndex, node.Datacenter
	}
	for node, entries := range m.byNode {
		for entry := range entries {
			if entry.Node.ModifyIndex != versions[node] {
				m.stale[entry.Service.Service] = true
			}
		}
	}
}

// compareChecks marks the services whose checks differ from those in the store.
func (m *store) compareChecks(checks []wireCheck) {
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
	for name, answer := range m.byName {
		for _, entry := range answer.entries {
			var known uint64
			for i := range entry.Checks {
				known += entry.Checks[i].digest()
			}
			own := target{entry.Node.Node, entry.Service.ID}
			if known != digests[own]+digests[target{node: own.node}] {
				m.stale[name] = true
			}
			delete(unknown, own)
		}
	}
	for _, name := range unknown {
		m.stale[name] = true
	}
}

var digestSeed = maphash.MakeSeed()

// digest hashes the fields of a check that bear on its instance. Of its output that is only the URL.
func (c *wireCheck) digest() uint64 {
	mapped := wireCheck{CheckID: c.CheckID, Name: c.Name, Status: c.Status, ExposedPort: c.ExposedPort, Output: c.Output}
	return maphash.Comparable(digestSeed, mapped)
}

// compareNodeServices marks the services of a node whose registrations are new, edited or gone.
func (m *store) compareNodeServices(node string, listed wireNodeServices) {
	type version struct {
		id, name string
		index    uint64
	}
	unmatched := make(map[version]bool, len(listed.Services))
	for _, service := range listed.Services {
		unmatched[version{service.ID, service.Service, service.ModifyIndex}] = true
	}
	for entry := range m.byNode[node] {
		known := version{entry.Service.ID, entry.Service.Service, entry.Service.ModifyIndex}
		if !unmatched[known] {
			m.stale[known.name] = true
		}
		delete(unmatched, known)
	}
	for service := range unmatched {
		m.stale[service.name] = true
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
