package nomad

import "github.com/muster/muster/catalog"

type allocationRef struct{ id, namespace string }

// allocationRead is an allocation to read, with its group where that is known, since that may show that no read is needed.
type allocationRead struct {
	allocationRef
	group groupKey
}

// readSet has the things to read, each with the index of the change that the answer must include, or 0.
type readSet[K comparable] map[K]uint64

func (w readSet[K]) add(key K, index uint64) { w[key] = max(w[key], index) }

func (w readSet[K]) addAll(more readSet[K]) {
	for key, index := range more {
		w.add(key, index)
	}
}

// pendingReads are the things that may have changed, and that are yet to be read.
type pendingReads struct {
	services    readSet[catalog.ServiceName]
	allocations readSet[allocationRead]
	nodes       readSet[string]
	// jobs are read only if they have lost allocations.
	jobs readSet[jobRef]
	// gap says that events may have been missed.
	gap bool
}

func newPendingReads() pendingReads {
	return pendingReads{services: readSet[catalog.ServiceName]{}, allocations: readSet[allocationRead]{}, nodes: readSet[string]{}, jobs: readSet[jobRef]{}}
}

func (l *pendingReads) add(more pendingReads) {
	l.services.addAll(more.services)
	l.allocations.addAll(more.allocations)
	l.nodes.addAll(more.nodes)
	l.jobs.addAll(more.jobs)
	l.gap = l.gap || more.gap
}

func (l *pendingReads) empty() bool {
	return len(l.services)+len(l.allocations)+len(l.nodes)+len(l.jobs) == 0 && !l.gap
}
