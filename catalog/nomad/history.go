package nomad

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog/internal/remote"
)

const signOtherCluster = "none of its clients is one that it had before"

// history tells when Nomad has lost its own. It goes by the indexes of the list of nodes and of a
// single service, which are those of whole tables. That of the list of services is 0 for a token
// that may see none of them.
//
// A loss of rights needs no sign: Nomad refuses the service or allocation, which keeps its state.
type history struct {
	nodeIndex, serviceIndex uint64
	// sign is why what has been lost since the last update may not be gone, and unanswered says
	// that the full read which it calls for has yet to begin.
	sign       string
	unanswered bool
}

func (h *history) noteSign(sign string) {
	*h = history{sign: cmp.Or(h.sign, sign), unanswered: true}
}

func (h *history) noteNodes(listed []wireNode, index uint64, held map[string]*wireNode) {
	isHeld := func(node wireNode) bool { return held[node.ID] != nil && held[node.ID].CreateIndex == node.CreateIndex }
	if index < h.nodeIndex {
		h.noteSign(remote.IndexFell)
	} else if h.sign == "" && len(held) > 0 && len(listed) > 0 && !slices.ContainsFunc(listed, isHeld) {
		h.noteSign(signOtherCluster)
	}
	h.nodeIndex = index
}

// noteServices takes the indexes of answers that came in no known order, but after all earlier ones.
func (h *history) noteServices(indexes []uint64) {
	if len(indexes) == 0 {
		return
	}
	if slices.Min(indexes) < h.serviceIndex {
		h.noteSign(remote.IndexFell)
	}
	h.serviceIndex = slices.Max(indexes)
}
