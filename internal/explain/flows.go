package explain

import "github.com/muster/muster/internal/model/traffic"

// FlowSum is the requests of some flows in the default window, and how they fare.
type FlowSum struct {
	traffic.Counts
	State State
}

// SumFlows sums the reported flows under the keys that a function gives them, and judges each sum as [Reports.Service]
// does. It leaves out the flows for which the function reports false.
func SumFlows[K comparable](r *Reports, keyOf func(traffic.Flow) (K, bool)) map[K]FlowSum {
	sum := func(snapshot traffic.Snapshot) map[K]traffic.Series {
		sums := map[K]traffic.Series{}
		for _, f := range snapshot.Flows {
			if key, keep := keyOf(f); keep {
				total := sums[key]
				total.Add(f.Series)
				sums[key] = total
			}
		}
		return sums
	}
	judged, recent := map[K]FlowSum{}, sum(r.recent)
	for key, window := range sum(r.Window) {
		judged[key] = FlowSum{window.Counts, r.stateOf(window, recent[key])}
	}
	return judged
}
