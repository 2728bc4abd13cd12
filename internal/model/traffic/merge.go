package traffic

import (
	"cmp"
	"net"
	"slices"
)

// Merge joins the snapshots that several replicas gave for one query. Each report goes to one replica, so counts add up.
// It also sorts, and changes none of its arguments.
func Merge(snapshots ...Snapshot) Snapshot {
	all := Snapshot{Off: len(snapshots) > 0}
	for _, s := range snapshots {
		all.At, all.WindowSeconds, all.Off = later(all.At, s.At), max(all.WindowSeconds, s.WindowSeconds), all.Off && s.Off
		all.Proxies, all.Flows = append(all.Proxies, s.Proxies...), append(all.Flows, s.Flows...)
		all.Instances, all.Failures = append(all.Instances, s.Instances...), append(all.Failures, s.Failures...)
	}
	all.Proxies, all.Flows = joinProxies(all.Proxies), sumFlows(all.Flows)
	all.Instances = sum(all.Instances,
		func(a, b *Instance) int {
			return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Address, b.Address))
		},
		func(total, next *Instance) {
			total.Add(next.Series)
			total.Verdicts.Add(next.Verdicts)
		})
	all.Failures = sum(all.Failures, compareFailures, func(total, next *Failure) { total.Add(*next) })
	slices.SortStableFunc(all.Failures, func(a, b Failure) int { return b.Last.Compare(a.Last) })
	return all
}

// sum returns items in order, with those that compare as equal added up. They are large, so it sorts pointers.
func sum[T any](items []T, compare func(a, b *T) int, add func(total, next *T)) []T {
	sorted := make([]*T, len(items))
	for i := range items {
		sorted[i] = &items[i]
	}
	slices.SortFunc(sorted, compare)
	totals := make([]T, 0, len(items))
	for _, item := range sorted {
		if last := len(totals) - 1; last >= 0 && compare(&totals[last], item) == 0 {
			add(&totals[last], item)
		} else {
			totals = append(totals, *item)
		}
	}
	return totals
}

func sumFlows(flows []Flow) []Flow {
	return sum(flows,
		func(a, b *Flow) int {
			return cmp.Or(cmp.Compare(a.Service, b.Service), a.Caller.Compare(b.Caller), cmp.Compare(a.Route, b.Route))
		},
		func(total, next *Flow) { total.Add(next.Series) })
}

func compareFailures(a, b *Failure) int {
	return cmp.Or(a.Caller.Compare(b.Caller), cmp.Compare(a.Listener, b.Listener), cmp.Compare(a.Route, b.Route),
		cmp.Compare(a.Service, b.Service), cmp.Compare(a.Cause, b.Cause))
}

// joinProxies gives each proxy that reports to another replica the state that it has there. Its two connections have
// different ports, so only their hosts are compared.
func joinProxies(proxies []Proxy) []Proxy {
	type key struct{ id, node, host string }
	keyOf := func(p Proxy) key {
		host, _, _ := net.SplitHostPort(p.Address)
		return key{p.ID, p.Node, host}
	}
	joined, waiting := make([]Proxy, 0, len(proxies)), map[key][]int{}
	for _, p := range proxies {
		if p.Elsewhere {
			continue
		}
		if p.Level == Basic && !p.Reporting {
			waiting[keyOf(p)] = append(waiting[keyOf(p)], len(joined))
		}
		joined = append(joined, p)
	}
	for _, p := range proxies {
		switch places := waiting[keyOf(p)]; {
		case !p.Elsewhere:
		case len(places) == 0:
			joined = append(joined, p)
		default:
			joined[places[0]].Reporting, joined[places[0]].LastReport = p.Reporting, p.LastReport
			waiting[keyOf(p)] = places[1:]
		}
	}
	slices.SortFunc(joined, func(a, b Proxy) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Address, b.Address))
	})
	return joined
}

// Services returns one flow for each service that was called, with no caller or route.
func (s Snapshot) Services() []Flow {
	return s.regroup(func(f Flow) (Flow, bool) { return Flow{Service: f.Service}, f.Service != "" })
}

// Edges returns one flow for each caller and service, with no route.
func (s Snapshot) Edges() []Flow {
	return s.regroup(func(f Flow) (Flow, bool) { return Flow{Caller: f.Caller, Service: f.Service}, f.Service != "" })
}

// Routes returns one flow for each caller and route, with no service.
func (s Snapshot) Routes() []Flow {
	return s.regroup(func(f Flow) (Flow, bool) { return Flow{Caller: f.Caller, Route: f.Route}, f.Route != "" })
}

// regroup sums the flows under the keys that a function gives them, and leaves out those that it does not keep.
func (s Snapshot) regroup(keyOf func(Flow) (key Flow, keep bool)) []Flow {
	flows := make([]Flow, 0, len(s.Flows))
	for _, f := range s.Flows {
		if key, keep := keyOf(f); keep {
			key.Series = f.Series
			flows = append(flows, key)
		}
	}
	return sumFlows(flows)
}

// Total returns the sum of the flows that match.
func (s Snapshot) Total(matches func(Flow) bool) (total Series) {
	for _, f := range s.Flows {
		if matches(f) {
			total.Add(f.Series)
		}
	}
	return total
}

// Instance returns the sum of what is known of an instance's addresses. It reports false if no proxy has said anything of them.
func (s Snapshot) Instance(service string, addresses ...string) (total Instance, known bool) {
	total.Service = service
	for _, address := range addresses {
		i, found := slices.BinarySearchFunc(s.Instances, address, func(in Instance, address string) int {
			return cmp.Or(cmp.Compare(in.Service, service), cmp.Compare(in.Address, address))
		})
		if found {
			total.Address, known = cmp.Or(total.Address, address), true
			total.Add(s.Instances[i].Series)
			total.Verdicts.Add(s.Instances[i].Verdicts)
		}
	}
	return total, known
}

// Rate returns the requests a second that some counts of this snapshot's window come to.
func (s Snapshot) Rate(c Counts) float64 { return float64(c.Requests) / max(s.WindowSeconds, 1) }
