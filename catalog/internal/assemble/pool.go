package assemble

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
)

// idleTier is added to the priority of a part whose share is 0, which puts it behind all others.
const idleTier = math.MaxUint8 + 1

// Part is one registered service in a pool.
type Part struct {
	Input
	// Share is nil for all parts of one priority, or for none.
	Share    *uint16
	Priority uint8
}

func (p Part) placement() merged.Part {
	part := merged.Part{Name: p.Source + "/" + p.Service.Name.Name, Tier: uint16(p.Priority)}
	if p.Share != nil {
		part.Share = *p.Share
		if part.Share == 0 {
			part.Tier += idleTier
		}
	}
	return part
}

// Pool assembles several services as one. Shares and priorities reach only its endpoints.
//
// Its seniority is the rank alone: the ages of registrations in different sources cannot be
// compared, and the pool must not lose a route when its oldest part goes.
func Pool(name catalog.ServiceName, source string, sourceRank int, parts []Part, rules Rules) *merged.Service {
	input := Input{Service: &catalog.Service{Name: name}, Source: source, SourceRank: sourceRank}
	whole := newDraft(input, rules).read(input)
	whole.pool = name
	assemblies := make([]*assembly, len(parts))
	for i, part := range parts {
		a := whole.read(part.Input)
		assemblies[i], a.part = a, part.placement()
		for j := range a.instances {
			a.instances[j].tier = a.part.Tier
		}
	}
	whole.agree(assemblies)
	for _, a := range assemblies {
		a.addInstances()
	}
	assemblies[0].addURLs()
	whole.result.Sidecars = oneForEachKey(whole.result.Sidecars, whole.chooseSidecar)
	// An address that two parts have goes to the one in the better tier.
	endpoints := whole.result.Endpoints
	slices.SortStableFunc(endpoints, func(a, b merged.Endpoint) int { return cmp.Compare(a.Part.Tier, b.Part.Tier) })
	whole.finishEndpoints(endpoints)
	whole.reportLastResort()
	explainParts(endpoints)
	return whole.result
}

// chooseSidecar picks one of the two sidecars of an instance that two sources report under one identity.
func (a *assembly) chooseSidecar(kept, repeat merged.Sidecar) merged.Sidecar {
	same := reflect.DeepEqual(kept.Inbound, repeat.Inbound) &&
		slices.Equal(kept.Upstreams, repeat.Upstreams) && slices.Equal(kept.Exposed, repeat.Exposed)
	switch {
	case !repeat.HasListeners():
	case !kept.HasListeners():
		return repeat
	case !same:
		a.report(problem.Error(problem.Proxy(repeat.Service, repeat.ProxyID, repeat.Node), repeat.Source,
			fmt.Sprintf("source %s has a sidecar with this ID on that node too, with other listeners", kept.Source),
			fmt.Sprintf("give it an ID of its own; until then the proxy gets the listeners from %s", kept.Source)))
	}
	return kept
}

// explainParts adds to each serving endpoint's reason what its place in the pool means. The endpoints must be sorted by
// tier.
func explainParts(endpoints []merged.Endpoint) {
	serving := slices.DeleteFunc(pointers(endpoints), func(e *merged.Endpoint) bool { return !e.Serving() || !e.InMainPool() || e.Standby })
	total, counted := 0, map[merged.Part]bool{}
	for _, e := range serving {
		e.Standby = e.Part.Tier != serving[0].Part.Tier
		if !e.Standby && !counted[e.Part] {
			total, counted[e.Part] = total+int(e.Part.Share), true
		}
	}
	for _, e := range serving {
		switch idle := e.Part.Tier >= idleTier; {
		case idle && e.Standby:
			e.Reason += fmt.Sprintf("; %s has share 0, and gets nothing while another member serves", e.Part.Name)
		case idle:
			e.Reason += fmt.Sprintf("; %s has share 0, but no member with a share serves", e.Part.Name)
		case e.Standby:
			e.Reason += fmt.Sprintf("; %s has priority %d, and gets nothing while %s serves", e.Part.Name, e.Part.Tier, serving[0].Part.Name)
		case e.Part.Share != 0:
			e.Reason += fmt.Sprintf("; %s gets %.3g%% of the traffic", e.Part.Name, 100*float64(e.Part.Share)/float64(total))
		}
	}
}
