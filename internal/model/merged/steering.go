package merged

import (
	"slices"
	"strconv"
	"time"

	"github.com/muster/muster/internal/model/routing"
)

// Balancing is how a service's tags divide its traffic among its instances.
type Balancing struct {
	CanaryPercent Percent
	Prefer        routing.Preference
}

// Percent is an exact share. The zero value is none, which differs from 0%.
type Percent struct {
	IsSet bool
	// Hundredths is from 0 to [WholePercent].
	Hundredths uint16
}

// WholePercent is 100% in hundredths.
const WholePercent = 10_000

func (p Percent) String() string {
	return strconv.FormatFloat(float64(p.Hundredths)/100, 'f', -1, 64) + "%"
}

// Why is the endpoint's Reason, after the age and the reason of its drain if it has one.
func (e Endpoint) Why(now time.Time) string {
	switch {
	case e.Drain == nil:
		return e.Reason
	case e.Drained:
		return e.Drain.Describe(now)
	}
	return e.Drain.Describe(now) + "; " + e.Reason
}

// Irreplaceable returns the indexes of those of a cluster's endpoints that serve, are leaving, and have none to take their
// traffic: in the main pool, or in one of their subsets. A canary needs only some other instance, as its own routes are a trial.
// An instance that the catalog cannot see stands in only for another such.
func Irreplaceable(endpoints []Endpoint, leaving func(*Endpoint) bool) (indexes []int) {
	type cover struct {
		subset       string
		main, unseen bool
	}
	covered := map[cover]bool{}
	for i := range endpoints {
		if e := &endpoints[i]; e.Serving() && !leaving(e) {
			for _, subset := range append([]string{""}, e.Subsets...) {
				for _, unseen := range []bool{true, e.Unseen != ""} {
					covered[cover{subset, false, unseen}], covered[cover{subset, e.InMainPool(), unseen}] = true, true
				}
			}
		}
	}
	for i := range endpoints {
		e := &endpoints[i]
		uncovered := func(subset string) bool { return !covered[cover{subset, e.InMainPool(), e.Unseen != ""}] }
		if e.Serving() && leaving(e) && (uncovered("") || e.InMainPool() && slices.ContainsFunc(e.Subsets, uncovered)) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
