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
	// results are the last that the client gave, or the error if it has never given any.
	results map[string]pollAnswer
	lost    map[string]*lostAllocation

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
		results:          map[string]pollAnswer{},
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
func (st *store) setRegistrations(name catalog.ServiceName, registrations []wireRegistration) {
	previous := st.registrations[name]
	st.registrations[name], st.unreported[name] = registrations, true
	if len(registrations) == 0 {
		delete(st.registrations, name)
	}
	kept := make(map[string]bool, len(registrations))
	for i := range registrations {
		// Tags are most of a large catalog, and one copy will do.
		r := &registrations[i]
		if i > 0 && slices.Equal(r.Tags, registrations[i-1].Tags) {
			r.Tags = registrations[i-1].Tags
		}
		kept[r.ID] = true
		if st.seen[r.AllocID] == nil {
			st.seen[r.AllocID] = map[string]wireRegistration{}
		}
		st.seen[r.AllocID][r.ID] = *r
	}
	for _, r := range slices.Concat(previous, registrations) {
		if !kept[r.ID] {
			st.shrunk[name] = true
		}
		st.refresh(r.AllocID)
	}
}

// setAllocation stores an allocation, or with nil forgets one that does not exist.
func (st *store) setAllocation(id string, a *allocation) {
	st.noteLost(id, a)
	if a != nil {
		st.allocations[id] = a
	} else if gone := st.allocations[id]; gone != nil {
		st.unexplained = st.unexplained || gone.onClient()
		st.addServicesOf(id, st.shrunk)
		delete(st.allocations, id)
	}
	st.track(id, a)
	st.refresh(id)
}

// setNodes stores nodes, or with nil forgets them. It takes a batch, since it has to look at every allocation. Most are as
// they were: Nomad raises an event on a node whenever it reports on an allocation.
func (st *store) setNodes(nodes map[ref]*wireNode) {
	changed := map[string]bool{}
	for r, node := range nodes {
		if reflect.DeepEqual(st.nodes[r.id], node) {
			continue
		}
		changed[r.id], st.nodes[r.id] = true, node
		if node == nil {
			delete(st.nodes, r.id)
		}
	}
	if len(changed) == 0 {
		return
	}
	st.nodesUnreported = true
	for id, a := range st.allocations {
		if changed[a.NodeID] {
			st.refresh(id)
		}
	}
}

// setResults stores an allocation's check results. A failure counts only if there have never been any.
func (st *store) setResults(id string, answer pollAnswer) {
	last, polled := st.results[id]
	isNews := !polled || answer.err == nil && (last.err != nil || !slices.EqualFunc(last.results, answer.results, sameVerdict))
	if isNews && st.allocations[id] != nil {
		st.results[id] = answer
		st.addServicesOf(id, st.unreported)
	}
}

// sameVerdict compares two results but for their output, which may differ at every run.
func sameVerdict(a, b wireCheckResult) bool {
	a.Output = b.Output
	return a == b
}

// addServicesOf adds to a set every service that an allocation bears on.
func (st *store) addServicesOf(id string, names nameSet) {
	for _, r := range st.seen[id] {
		names[r.name()] = true
	}
	for _, r := range st.expected[id] {
		names[r.name()] = true
	}
}

// refresh works out anew what an allocation declares, and forgets it once nothing refers to it.
func (st *store) refresh(id string) {
	st.addServicesOf(id, st.unreported)
	for _, r := range st.expected[id] {
		delete(st.declaredBy[r.name()], id)
		if len(st.declaredBy[r.name()]) == 0 {
			delete(st.declaredBy, r.name())
		}
	}
	st.expected[id] = st.expectedRegistrations(st.allocations[id])
	for _, r := range st.expected[id] {
		if st.declaredBy[r.name()] == nil {
			st.declaredBy[r.name()] = map[string]bool{}
		}
		st.declaredBy[r.name()][id] = true
	}
	st.addServicesOf(id, st.unreported)

	if a := st.allocations[id]; (a == nil || !st.mayRun(a) || len(a.group.services) == 0) && !st.isRegistered(id) {
		delete(st.allocations, id)
		delete(st.seen, id)
		delete(st.expected, id)
		delete(st.results, id)
	}
}

// isRegistered reports whether an allocation has a current registration.
func (st *store) isRegistered(id string) bool {
	for _, seen := range st.seen[id] {
		if slices.ContainsFunc(st.registrations[seen.name()], func(r wireRegistration) bool { return r.ID == seen.ID }) {
			return true
		}
	}
	return false
}

// takeUpdate maps the services that may have changed since the last call.
func (st *store) takeUpdate() (update catalog.Update) {
	for name := range st.unreported {
		if service := st.mapService(name); len(service.Instances) > 0 {
			update.Services = append(update.Services, service)
		} else {
			update.Removed = append(update.Removed, name)
		}
	}
	if st.nodesUnreported {
		update.Nodes = st.mapNodes()
	}
	update.Problems = st.readErrors.problems()
	update.Orderly = !st.unexplained
	st.unreported, st.shrunk, st.nodesUnreported, st.unexplained = nameSet{}, nameSet{}, false, false
	return update
}

// mapNodes maps the nodes that are not down: a client that was rebuilt comes back under the same name, and its old self
// stays listed for a day.
func (st *store) mapNodes() []catalog.Node {
	mapped := []catalog.Node{}
	for _, node := range slices.SortedFunc(maps.Values(st.nodes), func(a, b *wireNode) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.CreateIndex, a.CreateIndex))
	}) {
		if node.Status != "down" {
			mapped = append(mapped, mapNode(node))
		}
	}
	return mapped
}
