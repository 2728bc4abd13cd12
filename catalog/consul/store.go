package consul

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
)

type nameSet map[string]bool

// store is the copy of the catalog, as read from each name's health endpoint. Its compare methods
// hold another answer of Consul against it, and mark the names that have to be read again.
type store struct {
	gateways    consulGateways
	foreign     foreignServices
	agentChecks agentChecks

	byName  map[string][]*wireEntry
	byNode  map[string]map[*wireEntry]bool
	byOwner map[string]map[*wireEntry]bool
	stamps  map[string]stamp
	// stale are the registered names to read, and unreported the owners to tell the sink of.
	stale      nameSet
	unreported nameSet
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
		byName:           map[string][]*wireEntry{},
		byNode:           map[string]map[*wireEntry]bool{},
		byOwner:          map[string]map[*wireEntry]bool{},
		stamps:           map[string]stamp{},
		stale:            nameSet{},
		unreported:       nameSet{},
		crossDCUpstreams: map[string][]catalog.ServiceName{},
		agentChecks:      agentChecks{exposing: nameSet{}},
	}
}

func (m *store) replace(name string, answer healthAnswer) {
	delete(m.stale, name)
	delete(m.crossDCUpstreams, name)
	for _, entry := range m.byName[name] {
		removeFrom(m.byNode, entry.Node.Node, entry)
		if service, ok := owner(&entry.Service); ok {
			removeFrom(m.byOwner, service, entry)
			m.unreported[service] = true
		}
	}
	// Consul looks names up without regard to case, though it lists each spelling.
	entries := slices.DeleteFunc(answer.entries, func(entry *wireEntry) bool { return entry == nil || entry.Service.Service != name })
	for i, entry := range entries {
		// Tags are most of a large catalog, and one copy will do.
		if i > 0 && slices.Equal(entry.Service.Tags, entries[i-1].Service.Tags) {
			entry.Service.Tags = entries[i-1].Service.Tags
		}
		addTo(m.byNode, entry.Node.Node, entry)
		for _, upstream := range cmp.Or(entry.Service.Proxy, &wireProxy{}).Upstreams {
			if service := serviceIn(upstream.DestinationName, upstream.Datacenter, entry.Node.Datacenter); service.Datacenter != "" {
				m.crossDCUpstreams[name] = append(m.crossDCUpstreams[name], service)
			}
		}
		if service, ok := owner(&entry.Service); ok {
			addTo(m.byOwner, service, entry)
			m.unreported[service] = true
		}
	}
	m.gateways.replace(name, entries)
	m.foreign.replace(name, entries)
	if m.byName[name], m.stamps[name] = entries, answer.stamp; len(entries) == 0 {
		delete(m.stamps, name)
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

// crossDCServices is the services of other datacenters that upstreams name.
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
		if m.agentChecks.overlay(name, entries); len(entries) > 0 {
			update.Services = append(update.Services, m.central.mapService(serviceName(name), entries))
		} else {
			update.Removed = append(update.Removed, serviceName(name))
		}
	}
	update.Refuses = len(m.foreign) > 0
	m.unreported, update.Problems = nameSet{}, slices.Concat(m.problems, m.gateways.problems(), m.foreign.problems())
	return update
}

func (m *store) compareNames(listed map[string][]string) {
	m.problems = nil
	for name, tags := range listed {
		if !fitsInURL(name) {
			m.problems = append(m.problems, catalog.Problem{
				Subject: fmt.Sprintf("service %q", name),
				Cause:   "Consul's API cannot be asked for a service of this name",
				Fix:     "rename the service; until then it is left out",
			})
		}
		slices.Sort(tags)
		if m.byName[name] == nil || !slices.Equal(tags, m.listedTags[name]) {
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

func (m *store) compareChecks(checks []wireCheck) {
	// A node's own checks have no service ID.
	type subject struct{ node, serviceID string }
	digests := make(map[subject]uint64, len(checks))
	unknown := make(map[subject]string, len(checks))
	for i := range checks {
		check := &checks[i]
		digests[subject{check.Node, check.ServiceID}] += check.digest()
		if check.ServiceName != "" {
			unknown[subject{check.Node, check.ServiceID}] = check.ServiceName
		}
	}
	for name, entries := range m.byName {
		for _, entry := range entries {
			var known uint64
			for i := range entry.Checks {
				known += entry.Checks[i].digest()
			}
			own := subject{entry.Node.Node, entry.Service.ID}
			if known != digests[own]+digests[subject{node: own.node}] {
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

// digest has only the URL of the output, whose rest changes often and decides nothing.
func (c *wireCheck) digest() uint64 {
	return maphash.Comparable(digestSeed, wireCheck{CheckID: c.CheckID, Name: c.Name, Status: c.Status, ExposedPort: c.ExposedPort, Output: c.Output})
}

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

func addTo(index map[string]map[*wireEntry]bool, key string, entry *wireEntry) {
	if index[key] == nil {
		index[key] = map[*wireEntry]bool{}
	}
	index[key][entry] = true
}

func removeFrom(index map[string]map[*wireEntry]bool, key string, entry *wireEntry) {
	if delete(index[key], entry); len(index[key]) == 0 {
		delete(index, key)
	}
}
