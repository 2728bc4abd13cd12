package inspect

import (
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/override"
)

var (
	overridesMetric = newGauge("muster_overrides", "Drains and freezes that are in force.", "kind")
	overrideAge     = newGauge("muster_override_oldest_age_seconds", "Age of the oldest drain, and of the freeze.", "kind")
	waitingMetric   = newGauge("muster_freeze_waiting_changes", "Changes that wait for the end of a freeze.")
)

func (in *Inspector) withOverrides(status admin.Status) admin.Status {
	state := in.catalog.Overrides()
	status.Overrides, status.Waiting = lists.Map(state.Active, admin.OverrideOf), state.Waiting
	return status
}

// noteFreeze tells of a freeze in an answer, which may be nil: the routes in it need not be those that the tags now ask for.
func (in *Inspector) noteFreeze(answer *explain.Answer, err error) (*explain.Answer, error) {
	state := in.catalog.Overrides()
	if err != nil || state.Frozen() == nil {
		return answer, err
	}
	const shown = 5
	answer.Notes = append(answer.Notes, "Routes and configuration were "+state.Frozen().Describe(time.Now())+".")
	waiting := state.Waiting
	if answer.Service != nil {
		waiting = lists.Filter(waiting, func(w override.Waiting) bool {
			return w.Service == "" || slices.Contains(answer.Service.Services, w.Service)
		})
	}
	for _, w := range waiting[:min(shown, len(waiting))] {
		answer.Notes = append(answer.Notes, fmt.Sprintf("Waiting in %s: %s.", w.Subject, w.Change))
	}
	if len(waiting) > shown {
		answer.Notes = append(answer.Notes, fmt.Sprintf("%d more changes wait, which muster status lists.", len(waiting)-shown))
	}
	return answer, nil
}

func collectOverrides(status admin.Status, set func(*prometheus.Desc, float64, ...string)) {
	for _, kind := range []override.Kind{override.Drain, override.Freeze} {
		ages := lists.Map(lists.Filter(status.Overrides, func(o admin.Override) bool { return o.Kind == kind }), func(o admin.Override) float64 { return o.AgeSeconds })
		set(overridesMetric, float64(len(ages)), string(kind))
		set(overrideAge, slices.Max(append(ages, 0)), string(kind))
	}
	set(waitingMetric, float64(len(status.Waiting)))
}
