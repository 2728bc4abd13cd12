package nomad

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog/internal/remote"
)

const suspectOtherCluster = "none of its clients is one that it had before"

// resetDetector tells when Nomad has lost its own. It goes by the indexes of the list of nodes and of a
// single service, which are those of whole tables. That of the list of services is 0 for a token
// that may see none of them.
//
// A loss of rights needs no sign: Nomad refuses the service or allocation, which keeps its state.
type resetDetector struct {
	nodeIndex, serviceIndex uint64
	// suspicion is why what has been lost since the last update may not be gone, and unanswered says
	// that the full read which it calls for has yet to begin.
	suspicion     string
	needsFullRead bool
}

func (h *resetDetector) raiseSuspicion(suspicion string) {
	*h = resetDetector{suspicion: cmp.Or(h.suspicion, suspicion), needsFullRead: true}
}

func (h *resetDetector) noteNodes(listed []wireNode, index uint64, known map[string]*wireNode) {
	isKnown := func(node wireNode) bool {
		return known[node.ID] != nil && known[node.ID].CreateIndex == node.CreateIndex
	}
	if index < h.nodeIndex {
		h.raiseSuspicion(remote.IndexFell)
	} else if h.suspicion == "" && len(known) > 0 && len(listed) > 0 && !slices.ContainsFunc(listed, isKnown) {
		h.raiseSuspicion(suspectOtherCluster)
	}
	h.nodeIndex = index
}

// noteServices takes the indexes of answers that came in no known order, but after all earlier ones.
func (h *resetDetector) noteServices(indexes []uint64) {
	if len(indexes) == 0 {
		return
	}
	if slices.Min(indexes) < h.serviceIndex {
		h.raiseSuspicion(remote.IndexFell)
	}
	h.serviceIndex = slices.Max(indexes)
}
