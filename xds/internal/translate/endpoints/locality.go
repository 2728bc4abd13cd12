package endpoints

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"unique"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// This file keeps calls within a proxy's node or zone.
//
// Envoy spills from one priority to the next as the endpoints of the first fail. It is never sent those that the catalog has
// taken out, so their part of the spill is worked out here, by the same rule, and sent as weights.

// overprovisioning is how many times its usual load a local instance may get. It is Envoy's default, by which calls start
// to spill below 72% of the local instances.
const overprovisioning = 1.4

// area is a node or a zone, with the portion of its instances' weight that serves. It has no name if it is not preferred.
type area struct {
	name    string
	serving float64
}

// position is where a member is.
type position struct{ node, zone area }

func (m Member) node() area { return m.position.Value().node }
func (m Member) zone() area { return m.position.Value().zone }

func (m Member) hasPosition() bool { return m.position != unique.Handle[position]{} }

// census counts the instances of one pool in each node and zone. It is nil for a pool that prefers neither.
type census struct {
	prefer routing.Preference
	counts map[censusKey]struct{ serving, expected float64 }
}

type censusKey struct {
	node, zone, part string
	canary           bool
}

func censusKeys(e *merged.Endpoint) (node, zone censusKey) {
	return censusKey{node: e.Node, part: e.Part.Name, canary: e.CanaryPercent.IsSet}, censusKey{zone: e.Zone, part: e.Part.Name, canary: e.CanaryPercent.IsSet}
}

// takeCensus counts those of some endpoints that are in a target's pool. An instance is expected to serve unless it is left out
// for another reason than its health or a drain. One that is out has no weight, so each counts as one.
func takeCensus(target translate.Target, endpoints []merged.Endpoint) *census {
	prefer := target.Prefer
	for i := 0; prefer == "" && i < len(endpoints); i++ {
		prefer = endpoints[i].Prefer
	}
	if !prefer.IsLocal() || target.Proxyless {
		return nil
	}
	c := &census{prefer: prefer, counts: map[censusKey]struct{ serving, expected float64 }{}}
	for i := range endpoints {
		e := &endpoints[i]
		down := e.Drained || e.Health != catalog.Passing && e.Health != catalog.Warning
		if !target.IsBackend() && !isInPool(target, e) || !e.Serving() && !down {
			continue
		}
		node, zone := censusKeys(e)
		for _, key := range []censusKey{node, zone} {
			count := c.counts[key]
			count.expected++
			if e.Serving() {
				count.serving++
			}
			c.counts[key] = count
		}
	}
	return c
}

// position returns where a serving endpoint is, or the zero handle for a nil census.
func (c *census) position(e *merged.Endpoint) (none unique.Handle[position]) {
	if c == nil || !e.Serving() {
		return none
	}
	node, zone := censusKeys(e)
	at := position{zone: area{e.Zone, c.counts[zone].serving / c.counts[zone].expected}}
	if c.prefer == routing.PreferNode {
		at.node = area{e.Node, c.counts[node].serving / c.counts[node].expected}
	}
	return unique.Make(at)
}

// formsByPlace returns the forms of an assignment for each node and zone that has a member of its best tier, or nil if none is preferred.
func formsByPlace(anywhere *resource.Resource, tiers [][]Member) *resource.ByPlace {
	if len(tiers) == 0 || !slices.ContainsFunc(tiers[0], Member.hasPosition) {
		return nil
	}
	forms := func(areaOf func(Member) area) map[string]func() *resource.Resource {
		byName := map[string]func() *resource.Resource{}
		for _, member := range tiers[0] {
			if !member.hasPosition() || areaOf(member).name == "" || byName[areaOf(member).name] != nil {
				continue
			}
			name := areaOf(member).name
			byName[name] = sync.OnceValue(func() *resource.Resource {
				local, _ := encodeLocal(anywhere.Name, tiers, name, areaOf) // It has the members of one that was valid.
				return cmp.Or(local, anywhere)
			})
		}
		return byName
	}
	return &resource.ByPlace{Nodes: forms(Member.node), Zones: forms(Member.zone)}
}

// encodeLocal builds the assignment for the proxies in one area, from tiers that have been weighed.
func encodeLocal(cluster string, tiers [][]Member, name string, areaOf func(Member) area) (*resource.Resource, error) {
	var first, second weighing
	leastServing := 1.0
	// Each share is kept local by itself, so that locality changes no canary's or pool member's part of the traffic.
	for _, share := range translate.GroupBy(tiers[0], Member.shareName) {
		var local, remote []Member
		for _, member := range share {
			if member.hasPosition() && areaOf(member).name == name {
				local = append(local, member)
			} else {
				remote = append(remote, member)
			}
		}
		whole := weightOf(share)
		if len(local) == 0 || len(remote) == 0 {
			first.add(share, whole)
			continue
		}
		serving := areaOf(local[0]).serving
		leastServing = min(leastServing, serving)
		if kept := max(overprovisioning*serving, weightOf(local)/whole); kept < 1 {
			first.add(local, kept*whole)
			first.add(remote, (1-kept)*whole)
		} else {
			first.add(local, whole)
			second.add(remote, whole)
		}
	}
	if len(second.members) == 0 {
		return encode(cluster, slices.Concat([][]Member{first.rounded()}, tiers[1:]), false, nil)
	}
	// With a standby tier the usual policy stays, by which that tier gets nothing while another has an instance.
	var policy *endpointv3.ClusterLoadAssignment_Policy
	if len(tiers) == 1 {
		factor := wrapperspb.UInt32(uint32(math.Round(100 * max(1, overprovisioning*leastServing))))
		policy = &endpointv3.ClusterLoadAssignment_Policy{OverprovisioningFactor: factor, WeightedPriorityHealth: true}
	}
	return encode(cluster, slices.Concat([][]Member{first.rounded(), second.rounded()}, tiers[1:]), false, policy)
}

func weightOf(members []Member) (sum float64) {
	for _, member := range members {
		sum += float64(member.Weight)
	}
	return sum
}

// weighing is the members of one priority, with weights that are not whole numbers yet.
type weighing struct {
	members []Member
	weights []float64
	total   float64
}

// add adds members whose weights keep their proportions, and add up to a sum.
func (w *weighing) add(members []Member, sum float64) {
	scale := sum / weightOf(members)
	for _, member := range members {
		w.members, w.weights = append(w.members, member), append(w.weights, float64(member.Weight)*scale)
	}
	w.total += sum
}

// rounded returns the members with whole weights, which are 1 if all are equal.
func (w *weighing) rounded() []Member {
	const resolution = 1 << 24
	var divisor uint64
	for i, weight := range w.weights {
		w.members[i].Weight = uint32(max(1, math.Round(weight/w.total*resolution)))
		divisor = gcd(divisor, uint64(w.members[i].Weight))
	}
	for i := range w.members {
		w.members[i].Weight /= uint32(divisor)
	}
	return sortMembers(w.members)
}
