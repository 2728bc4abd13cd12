package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
)

// Verdicts are one Envoy's verdicts, by cluster and then by address.
type Verdicts map[string]map[string]Verdict

// AddTo gives each instance in an answer its verdict. If none is usable, nothing flows through that Envoy.
func (v Verdicts) AddTo(answer *Answer) {
	var offered, usable int
	var lacking []string
	pools := answer.pools()
	for _, pool := range pools {
		hosts, found := v.hostsOf(pool.Cluster, answer.Service != nil)
		if !found {
			lacking = lists.AppendNew(lacking, pool.Cluster)
			continue
		}
		for i := range pool.Instances {
			instance := &pool.Instances[i]
			if !instance.Serving {
				continue
			}
			instance.Envoy = instance.verdictIn(hosts)
			offered++
			if instance.Envoy.Usable {
				usable++
			}
		}
	}
	if len(lacking) > 0 && offered == 0 {
		const note = "That Envoy has no cluster %s: it is not a proxy that leads there, or it is behind."
		answer.Notes = append(answer.Notes, fmt.Sprintf(note, strings.Join(lacking, " or ")))
	}
	switch {
	case offered > 0 && usable == 0:
		answer.Flows, answer.State, answer.Summary = false, StateFailing, answer.Summary+" But that Envoy uses none of the instances."
	case usable < offered:
		answer.State = worse(answer.State, StateDegraded)
		answer.Summary += fmt.Sprintf(" That Envoy uses only %d of the %d that it should have.", usable, offered)
	}
}

// pools returns those of an answer that traffic goes to.
func (a *Answer) pools() (pools []Pool) {
	switch {
	case a.Request != nil:
		for _, arrival := range a.Request.Arrivals {
			pools = slices.Concat(pools, arrival.Pools, arrival.Auth)
		}
		return pools
	case a.Service != nil:
		return append([]Pool{a.Service.Pool}, a.Service.Backends...)
	case len(a.Call.Onward) > 0:
		return a.Call.Onward
	}
	return []Pool{a.Call.To}
}

// hostsOf returns the verdicts in a cluster. With variants it takes in the clusters that differ only in their settings
// or subset, and has the worst verdict on each address.
func (v Verdicts) hostsOf(cluster string, withVariants bool) (hosts map[string]Verdict, found bool) {
	if !withVariants {
		hosts, found = v[cluster]
		return hosts, found
	}
	base, _, _ := strings.Cut(cluster, "~")
	hosts = map[string]Verdict{}
	for _, name := range slices.Sorted(maps.Keys(v)) {
		if name != base && !strings.HasPrefix(name, base+"~") {
			continue
		}
		found = true
		for address, verdict := range v[name] {
			if earlier, known := hosts[address]; !known || earlier.Usable {
				hosts[address] = verdict
			}
		}
	}
	return hosts, found
}

// verdictIn returns the verdict on an instance that gets traffic. Of a name's several IPs, one in use is enough.
func (i Instance) verdictIn(hosts map[string]Verdict) *Verdict {
	best := Verdict{Reason: "does not have it"}
	for _, address := range i.Dialled {
		if verdict, known := hosts[address]; known && !best.Usable {
			best = verdict
		}
	}
	best.State = StateFailing
	if best.Usable {
		best.State = StateUnknown
	}
	if best.Usable && i.Check != "" {
		best.Reason = "passes its check"
	}
	return &best
}
