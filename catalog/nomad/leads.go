package nomad

import "github.com/muster/muster/catalog"

type allocationRef struct{ id, namespace string }

// allocationLead has the group where that is known, since it may show that no read is needed.
type allocationLead struct {
	allocationRef
	group groupKey
}

// wanted are things to read, each with the index of the change that the answer must include, or 0.
type wanted[K comparable] map[K]uint64

func (w wanted[K]) add(key K, index uint64) { w[key] = max(w[key], index) }

func (w wanted[K]) addAll(more wanted[K]) {
	for key, index := range more {
		w.add(key, index)
	}
}

// leads are the things that may have changed, and that are yet to be read.
type leads struct {
	services    wanted[catalog.ServiceName]
	allocations wanted[allocationLead]
	nodes       wanted[string]
	// jobs are read only if they have lost allocations.
	jobs wanted[jobRef]
	// gap says that events may have been missed.
	gap bool
}

func newLeads() leads {
	return leads{services: wanted[catalog.ServiceName]{}, allocations: wanted[allocationLead]{}, nodes: wanted[string]{}, jobs: wanted[jobRef]{}}
}

func (l *leads) add(more leads) {
	l.services.addAll(more.services)
	l.allocations.addAll(more.allocations)
	l.nodes.addAll(more.nodes)
	l.jobs.addAll(more.jobs)
	l.gap = l.gap || more.gap
}

func (l *leads) empty() bool {
	return len(l.services)+len(l.allocations)+len(l.nodes)+len(l.jobs) == 0 && !l.gap
}
