package nomad

import (
	"context"
	"slices"

	"github.com/muster/muster/catalog"
)

// lostAllocation is what is known of an allocation that the servers stopped because its client fell silent. Its tasks go on
// running if the client was only paused or cut off.
type lostAllocation struct {
	// over says that it was stopped on purpose too, or declares no service.
	over bool
	// jobRead says that its job has been read since the last gap in the events.
	jobRead bool
	// replacedIn names the services in which its successor has taken over.
	replacedIn nameSet
}

// isOver reports whether the allocation is known not to serve any more. It is false for nil.
func (l *lostAllocation) isOver() bool { return l != nil && l.over }

// isLost reports whether the allocation was lost with its node. That includes the time in which a client that has come back
// stops the tasks.
func (a *wireAllocation) isLost() bool {
	return a.ClientStatus == statusLost || a.onClient() && a.DesiredStatus != desiredRun && a.DesiredDescription == stoppedAsLost
}

// noteLost records whether an allocation is lost, before the store takes its new state. That is nil if it is gone.
func (st *store) noteLost(id string, a *allocation) {
	if a == nil || !a.isLost() {
		delete(st.lost, id)
		return
	}
	if st.lost[id] == nil {
		// The scheduler also marks as lost what was stopping anyway.
		earlier := st.allocations[id]
		st.lost[id] = &lostAllocation{over: earlier != nil && earlier.DesiredStatus != desiredRun, replacedIn: nameSet{}}
	}
	st.lost[id].over = st.lost[id].over || a.DesiredTransition.Migrate || len(a.group.services) == 0
}

// pruneLost forgets the lost allocations that the list of all lacks, and has the jobs of the rest read again. That list is
// read after each gap in the events.
func (st *store) pruneLost(listed []wireAllocation) {
	kept := make(map[string]*lostAllocation, len(st.lost))
	for i := range listed {
		if l := st.lost[listed[i].ID]; l != nil {
			kept[listed[i].ID], l.jobRead = l, false
		}
	}
	st.lost = kept
}

func (st *store) isLostButMayRun(a *allocation) bool {
	return st.lost[a.ID] != nil && !st.lost[a.ID].over
}

func (st *store) mayRun(a *allocation) bool { return a.onClient() || st.isLostButMayRun(a) }

// unseenConditions returns a critical condition if Nomad cannot see an allocation that may run.
func (st *store) unseenConditions(a *allocation) []catalog.Condition {
	var reason string
	switch node := st.nodes[a.NodeID]; {
	case a.isLost():
		reason = "its allocation was lost with its node"
	case a.ClientStatus == statusUnknown && st.keepDisconnected:
		return nil
	case a.ClientStatus == statusUnknown:
		reason = "its node is disconnected from Nomad's servers"
	case node != nil && node.Status == "down":
		reason = "its node is down"
	default:
		return nil
	}
	return []catalog.Condition{{Health: catalog.Critical, Reason: reason, Unseen: !a.DesiredTransition.Migrate}}
}

// outlivesRegistration reports whether an unregistered instance may still be dialled. The servers delete
// the registrations of a node that is down, with no word from its client. A driver's address is known
// only if the registration was seen.
func (st *store) outlivesRegistration(r wireRegistration, instance *catalog.Instance) bool {
	_, seen := st.seen[r.AllocID][r.ID]
	hasAddress := seen || r.Address != "" && r.Port != 0
	return hasAddress && slices.ContainsFunc(instance.Conditions, func(c catalog.Condition) bool { return c.Unseen })
}

// withoutReplaced leaves out, for good, each lost instance whose successor has been seen to pass.
func (st *store) withoutReplaced(name catalog.ServiceName, instances []catalog.Instance) []catalog.Instance {
	if len(st.lost) == 0 {
		return instances
	}
	// An allocation's name is that of its job, its group and its place in that.
	newest := map[string]uint64{}
	for i := range instances {
		if a := st.allocations[instances[i].Allocation]; a != nil && !instances[i].Unregistered && len(instances[i].Conditions) == 0 {
			newest[a.Name] = max(newest[a.Name], a.CreateIndex)
		}
	}
	return slices.DeleteFunc(instances, func(instance catalog.Instance) bool {
		a := st.allocations[instance.Allocation]
		if a == nil || !st.isLostButMayRun(a) {
			return false
		}
		if newest[a.Name] > a.CreateIndex {
			st.lost[a.ID].replacedIn[name] = true
		}
		return st.lost[a.ID].replacedIn[name]
	})
}

// nodesOfUnexpectedRemovals lists the nodes of the registrations that an answer lacks, though their
// allocations are meant to run. The event that says that such a node is down may come later.
func (st *store) nodesOfUnexpectedRemovals(name catalog.ServiceName, answer []wireRegistration, read map[ref]*allocation) (nodes []ref) {
	listed := make(map[string]bool, len(answer))
	for i := range answer {
		listed[answer[i].ID] = true
	}
	for _, r := range st.registrations[name] {
		if listed[r.ID] {
			continue
		}
		a, isRead := read[allocationRef(r.Namespace, r.AllocID)]
		if !isRead {
			a = st.allocations[r.AllocID]
		}
		if a != nil && a.DesiredStatus == desiredRun && a.ClientStatus == statusRunning {
			nodes = append(nodes, nodeRef(r.NodeID))
		}
	}
	return nodes
}

// readJobsOfLost gives up the lost allocations whose jobs are not meant to run any more. To Nomad a lost allocation has
// ended, so stopping its job does not touch it.
func (r *reader) readJobsOfLost(ctx context.Context, pending readSet) error {
	lost, refs := map[ref][]*allocation{}, readSet{}
	for id, l := range r.store.lost {
		if a := r.store.allocations[id]; a != nil && !l.over {
			job := jobRef(a.Namespace, a.JobID)
			if _, changed := pending[job]; changed || !l.jobRead {
				lost[job], refs[job] = append(lost[job], a), 0
			}
		}
	}
	// A job that Nomad refuses keeps its allocations, as a service that it refuses does.
	jobs, err := readEach(ctx, r.client, refs, readErrors{}, find[wireJob])
	if err != nil {
		return err
	}
	for asked, allocations := range lost {
		job, answered := jobs[asked]
		for _, a := range allocations {
			l := r.store.lost[a.ID]
			l.jobRead, l.over = true, answered && !job.wants(a)
			if l.over {
				r.store.refresh(a.ID)
			}
		}
	}
	return nil
}

// wants reports whether the job, which is nil once purged, is still meant to run the allocation. One that was run again
// after a purge is newer than the allocation.
func (j *wireJob) wants(a *allocation) bool {
	return j != nil && !j.Stop && j.CreateIndex <= a.CreateIndex &&
		slices.ContainsFunc(j.TaskGroups, func(g wireGroup) bool { return g.Name == a.TaskGroup && g.Count > 0 })
}
