package nomad

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog/internal/remote"
)

const suspectOtherCluster = "none of its clients is one that it had before"

// resetDetector notices that Nomad was rebuilt or restored from a snapshot. It goes by the indexes of the list of nodes and
// of a single service, which are those of whole tables. That of the list of services is 0 for a token that may see none.
//
// A loss of rights needs no suspicion: Nomad refuses the service or allocation, which keeps its state.
type resetDetector struct {
	nodeIndex, serviceIndex uint64
	// suspicion is why what has been removed since the last update may not be gone, and needsFullRead says that the full
	// read which it calls for has yet to begin.
	suspicion     string
	needsFullRead bool
}

func (d *resetDetector) raiseSuspicion(suspicion string) {
	*d = resetDetector{suspicion: cmp.Or(d.suspicion, suspicion), needsFullRead: true}
}

// noteNodes raises a suspicion if the index of the nodes has fallen, or all of them have been replaced.
func (d *resetDetector) noteNodes(listed []wireNode, index uint64, known map[string]*wireNode) {
	isKnown := func(node wireNode) bool {
		return known[node.ID] != nil && known[node.ID].CreateIndex == node.CreateIndex
	}
	if index < d.nodeIndex {
		d.raiseSuspicion(remote.IndexFell)
	} else if d.suspicion == "" && len(known) > 0 && len(listed) > 0 && !slices.ContainsFunc(listed, isKnown) {
		d.raiseSuspicion(suspectOtherCluster)
	}
	d.nodeIndex = index
}

// noteServices raises a suspicion if the index of the services has fallen. The answers came in no known order, but after all
// earlier ones.
func (d *resetDetector) noteServices(indexes []uint64) {
	if len(indexes) == 0 {
		return
	}
	if slices.Min(indexes) < d.serviceIndex {
		d.raiseSuspicion(remote.IndexFell)
	}
	d.serviceIndex = slices.Max(indexes)
}
