package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Opinions are one Envoy's verdicts, by cluster and then by address.
type Opinions map[string]map[string]Verdict

// AddTo gives each instance in an answer its verdict. If none is usable, nothing flows through that Envoy.
func (o Opinions) AddTo(answer *Answer) {
	var offered, usable int
	var lacking []string
	pools := answer.pools()
	for _, pool := range pools {
		hosts, found := o.hostsOf(pool.Cluster, answer.Service != nil)
		if !found {
			lacking = appendNew(lacking, pool.Cluster)
			continue
		}
		for i := range pool.Instances {
			instance := &pool.Instances[i]
			if instance.Envoy = instance.verdictIn(hosts); instance.Serving {
				if offered++; instance.Envoy.Usable {
					usable++
				}
			}
		}
	}
	if len(lacking) > 0 && offered == 0 {
		answer.Notes = append(answer.Notes, fmt.Sprintf("That Envoy has no cluster %s: it is not a proxy that leads there, or it is behind.", strings.Join(lacking, " or ")))
	}
	switch {
	case offered > 0 && usable == 0:
		answer.Flows, answer.Summary = false, answer.Summary+" But that Envoy uses none of the instances."
	case usable < offered:
		answer.Summary += fmt.Sprintf(" That Envoy uses only %d of the %d that it should have.", usable, offered)
	}
}

func (a *Answer) pools() (pools []Pool) {
	switch {
	case a.Request != nil:
		for _, arrival := range a.Request.Arrivals {
			pools = append(pools, arrival.Pools...)
		}
		return pools
	case a.Service != nil:
		return append([]Pool{a.Service.Pool}, a.Service.Backends...)
	case len(a.Call.Onward) > 0:
		return a.Call.Onward
	}
	return []Pool{a.Call.To}
}

// hostsOf may take in the clusters that differ only in their settings or subset, and then has the
// worst verdict on each address.
func (o Opinions) hostsOf(cluster string, withVariants bool) (hosts map[string]Verdict, found bool) {
	if !withVariants {
		hosts, found = o[cluster]
		return hosts, found
	}
	base, _, _ := strings.Cut(cluster, "~")
	hosts = map[string]Verdict{}
	for _, name := range slices.Sorted(maps.Keys(o)) {
		if name != base && !strings.HasPrefix(name, base+"~") {
			continue
		}
		found = true
		for address, verdict := range o[name] {
			if earlier, known := hosts[address]; !known || earlier.Usable {
				hosts[address] = verdict
			}
		}
	}
	return hosts, found
}

// verdictIn is nil for an instance that Envoy rightly lacks. Of a name's several IPs, one in use is enough.
func (i Instance) verdictIn(hosts map[string]Verdict) *Verdict {
	if !i.Serving {
		return nil
	}
	best := Verdict{Reason: "does not have it"}
	for _, address := range i.Dialled {
		if verdict, known := hosts[address]; known && !best.Usable {
			best = verdict
		}
	}
	if best.Usable && i.Check != "" {
		best.Reason = "passes its check"
	}
	return &best
}
