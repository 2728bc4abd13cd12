package nomad

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/muster/muster/catalog"
)

type nameSet map[catalog.ServiceName]bool

// store is the local copy of what Nomad has said. It notes which services each change bears on.
type store struct {
	keepDisconnected bool
	// track is told of each new state of an allocation, and nil at its end.
	track func(id string, a *allocation)

	registrations map[catalog.ServiceName][]wireRegistration
	nodes         map[string]*wireNode
	groups        map[groupKey]*group

	// These are by allocation ID.
	allocations map[string]*allocation
	// seen has an allocation's registrations, past ones too for as long as it is on its client.
	seen map[string]map[string]wireRegistration
	// expected has the registrations that an allocation's job declares, whether or not they have been made.
	expected map[string][]wireRegistration
	// results are the last that the client gave, and unreachable says that it has failed to give any.
	results     map[string][]wireCheckResult
	unreachable map[string]bool
	lost        map[string]*lostAllocation

	// declaredBy has the IDs of the allocations that are expected to register each name.
	declaredBy map[catalog.ServiceName]map[string]bool

	readErrors readErrors

	unreported      nameSet
	nodesUnreported bool
	// shrunk are those of the unreported that have lost a registration, or the allocation behind one.
	shrunk nameSet
	// unexplained says that since the last update an allocation has vanished without having ended.
	unexplained bool
}

func newStore(keepDisconnected bool, track func(string, *allocation)) *store {
	return &store{
		keepDisconnected: keepDisconnected,
		track:            track,
		registrations:    map[catalog.ServiceName][]wireRegistration{},
		nodes:            map[string]*wireNode{},
		groups:           map[groupKey]*group{},
		allocations:      map[string]*allocation{},
		seen:             map[string]map[string]wireRegistration{},
		expected:         map[string][]wireRegistration{},
		results:          map[string][]wireCheckResult{},
		unreachable:      map[string]bool{},
		lost:             map[string]*lostAllocation{},
		declaredBy:       map[catalog.ServiceName]map[string]bool{},
		readErrors:       readErrors{},
		unreported:       nameSet{},
		shrunk:           nameSet{},
	}
}

func (r wireRegistration) name() catalog.ServiceName {
	return catalog.ServiceName{Namespace: r.Namespace, Name: r.ServiceName}
}

// setRegistrations replaces all registrations of a name.
func (m *store) setRegistrations(name catalog.ServiceName, registrations []wireRegistration) {
	previous := m.registrations[name]
	m.registrations[name], m.unreported[name] = registrations, true
	if len(registrations) == 0 {
		delete(m.registrations, name)
	}
	kept := make(map[string]bool, len(registrations))
	for i := range registrations {
		// Tags are most of a large catalog, and one copy will do.
		r := &registrations[i]
		if i > 0 && slices.Equal(r.Tags, registrations[i-1].Tags) {
			r.Tags = registrations[i-1].Tags
		}
		kept[r.ID] = true
		if m.seen[r.AllocID] == nil {
			m.seen[r.AllocID] = map[string]wireRegistration{}
		}
		m.seen[r.AllocID][r.ID] = *r
	}
	for _, r := range slices.Concat(previous, registrations) {
		if !kept[r.ID] {
			m.shrunk[name] = true
		}
		m.refresh(r.AllocID)
	}
}

// setAllocation stores an allocation, or with nil forgets one that does not exist.
func (m *store) setAllocation(id string, a *allocation) {
	m.noteLost(id, a)
	if a == nil && m.allocations[id] != nil {
		m.unexplained = m.unexplained || m.allocations[id].onClient()
		m.addServicesOf(id, m.shrunk)
	}
	m.allocations[id] = a
	if a == nil {
		delete(m.allocations, id)
	}
	m.track(id, a)
	m.refresh(id)
}

// setNodes stores nodes, or with nil forgets them. It takes a batch, since it has to look at every allocation. Most are as
// they were: Nomad raises an event on a node whenever it reports on an allocation.
func (m *store) setNodes(nodes map[ref]*wireNode) {
	changed := map[string]bool{}
	for r, node := range nodes {
		if reflect.DeepEqual(m.nodes[r.id], node) {
			continue
		}
		changed[r.id], m.nodes[r.id] = true, node
		if node == nil {
			delete(m.nodes, r.id)
		}
	}
	if len(changed) == 0 {
		return
	}
	m.nodesUnreported = true
	for id, a := range m.allocations {
		if changed[a.NodeID] {
			m.refresh(id)
		}
	}
}

// setResults stores an allocation's check results. A failure counts only if there have never been any.
func (m *store) setResults(id string, answer pollAnswer) {
	previous, answered := m.results[id]
	switch {
	case m.allocations[id] == nil:
	case answer.err != nil && !answered && !m.unreachable[id]:
		m.unreachable[id] = true
		m.addServicesOf(id, m.unreported)
	case answer.err == nil && (!answered || !slices.Equal(previous, answer.results)):
		m.results[id] = answer.results
		m.addServicesOf(id, m.unreported)
	}
}

// addServicesOf adds to a set every service that an allocation bears on.
func (m *store) addServicesOf(id string, names nameSet) {
	for _, r := range m.seen[id] {
		names[r.name()] = true
	}
	for _, r := range m.expected[id] {
		names[r.name()] = true
	}
}

// refresh works out anew what an allocation declares, and forgets it once nothing refers to it.
func (m *store) refresh(id string) {
	m.addServicesOf(id, m.unreported)
	for _, r := range m.expected[id] {
		delete(m.declaredBy[r.name()], id)
		if len(m.declaredBy[r.name()]) == 0 {
			delete(m.declaredBy, r.name())
		}
	}
	m.expected[id] = m.expectedRegistrations(m.allocations[id])
	for _, r := range m.expected[id] {
		if m.declaredBy[r.name()] == nil {
			m.declaredBy[r.name()] = map[string]bool{}
		}
		m.declaredBy[r.name()][id] = true
	}
	m.addServicesOf(id, m.unreported)

	if a := m.allocations[id]; (a == nil || !m.mayRun(a) || len(a.group.services) == 0) && !m.isRegistered(id) {
		delete(m.allocations, id)
		delete(m.seen, id)
		delete(m.expected, id)
		delete(m.results, id)
		delete(m.unreachable, id)
	}
}

// isRegistered reports whether an allocation has a current registration.
func (m *store) isRegistered(id string) bool {
	for _, seen := range m.seen[id] {
		if slices.ContainsFunc(m.registrations[seen.name()], func(r wireRegistration) bool { return r.ID == seen.ID }) {
			return true
		}
	}
	return false
}

// takeUpdate maps the services that may have changed since the last call.
func (m *store) takeUpdate() (update catalog.Update) {
	for name := range m.unreported {
		if service := m.mapService(name); len(service.Instances) > 0 {
			update.Services = append(update.Services, service)
		} else {
			update.Removed = append(update.Removed, name)
		}
	}
	if m.nodesUnreported {
		update.Nodes = m.mapNodes()
	}
	update.Problems = m.readErrors.problems()
	update.Orderly = !m.unexplained
	m.unreported, m.shrunk, m.nodesUnreported, m.unexplained = nameSet{}, nameSet{}, false, false
	return update
}

// mapNodes maps the nodes that are not down: a client that was rebuilt comes back under the same name, and its old self
// stays listed for a day.
func (m *store) mapNodes() []catalog.Node {
	mapped := []catalog.Node{}
	for _, node := range slices.SortedFunc(maps.Values(m.nodes), func(a, b *wireNode) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.CreateIndex, a.CreateIndex))
	}) {
		if node.Status != "down" {
			mapped = append(mapped, mapNode(node))
		}
	}
	return mapped
}
