package watch

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
)

// heldIntentions are the intentions that a suspect answer of Consul lacked, and that stay in force for the hold time.
type heldIntentions struct {
	byDestination map[string][]mesh.Intention
	until         time.Time
}

// review holds what a suspect answer lacks. An intention that is written again, with either verdict,
// is held no longer. The hold time is negative if the brake is off.
func (h *heldIntentions) review(before, after *mesh.Access, holdTime time.Duration, now time.Time) {
	candidates := h.byDestination
	if holdTime >= 0 && after.Suspect != "" && before != nil {
		candidates = h.complete(before).Intentions
		if len(h.byDestination) == 0 {
			h.until = now.Add(holdTime)
		}
	}
	h.byDestination = map[string][]mesh.Intention{}
	for destination, list := range candidates {
		for _, intention := range list {
			sameSource := func(other mesh.Intention) bool { return other.Source == intention.Source }
			if !slices.ContainsFunc(after.Intentions[destination], sameSource) {
				h.byDestination[destination] = append(h.byDestination[destination], intention)
			}
		}
	}
}

// complete returns what Consul reported, with the held intentions added.
func (h *heldIntentions) complete(reported *mesh.Access) *mesh.Access {
	if len(h.byDestination) == 0 {
		return reported
	}
	whole := *reported
	whole.Intentions = maps.Clone(h.byDestination)
	for destination, list := range reported.Intentions {
		list = slices.Concat(list, h.byDestination[destination])
		slices.SortFunc(list, func(x, y mesh.Intention) int { return cmp.Compare(x.Source, y.Source) })
		whole.Intentions[destination] = list
	}
	return &whole
}

func (h *heldIntentions) addTo(summary *holdSummary) {
	for _, list := range h.byDestination {
		summary.add(len(list), catalog.ProblemRemovalsHeld, "intentions vanished as Consul was rebuilt or restored", h.until)
	}
}
