// Package quarantine backs out the configuration that most proxies of a group reject, so that one
// bad input does not block every later update. Votes go in, and what to back out comes out.
//
// A group is the gateways of a fleet, or the sidecars of a service, and what it rejects is backed
// out for it alone. Each Envoy's stream is a [Voter], which votes by its ACKs and NACKs.
//
//   - For a fleet (fleet.go), a bisection finds the route, patch or setting that is to blame, and
//     the [Planner] rolls that back.
//   - For sidecars (sidecars.go), each cluster is of one upstream, so there is nothing to search
//     for: the rejected cluster is rolled back to its last accepted form.
package quarantine

import (
	"iter"
	"sync"
	"unique"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// Planner builds what proxies are sent, and takes the outcome of their votes. It is called with the quarantine's lock held.
type Planner interface {
	// Plan returns a fleet's current plan.
	Plan(fleet string) gateway.Plan
	// RollBack replaces a fleet's rollbacks. They are in effect when it returns.
	RollBack(fleet string, rollbacks gateway.Rollbacks)
	// RollBackClusters replaces the rollbacks of a service's sidecars. They are in effect when it returns.
	RollBackClusters(service catalog.ServiceName, rollbacks ClusterRollbacks)
	// Report replaces a group's problems.
	Report(group Group, problems []catalog.Problem)
}

// Group names the proxies that vote together. One of its fields is set.
type Group struct {
	Fleet   string
	Service catalog.ServiceName
}

// Candidate is a configuration that proxies are sent, and vote on. It is immutable.
type Candidate struct {
	// Parts are what a gateway's configuration is made of.
	Parts []gateway.Part
	// Hashes are the common hashes of a gateway's resources, by type. Gateways of every size agree in them.
	Hashes [resource.RouteTable + 1]uint64

	// Clusters are a sidecar's, and Targets are the upstreams that they lead to, by the cluster's name.
	Clusters resource.Set
	Targets  map[string]unique.Handle[translate.Target]
	// Replaced has the common hashes of the clusters that are rolled back for the sidecar.
	Replaced []uint64
}

// Vote is a proxy's reply to all that a candidate has of one type. The zero value accepts it.
type Vote struct {
	// NACKMessage is the proxy's reason for a rejection.
	NACKMessage nack.Message
	// Names are the resources that it rejects.
	Names []string
}

// Voter is one stream's membership of a group. It is not safe for concurrent use.
type Voter interface {
	// Cast records a vote, in place of the voter's last on that type. Sidecars vote only on
	// clusters, and gateways also on listeners and route tables.
	Cast(candidate *Candidate, kind resource.Type, vote Vote)
	// Leave takes the voter and its votes out of the group.
	Leave()
}

// Quarantine counts the votes of all groups. It is safe for concurrent use.
type Quarantine struct {
	planner Planner
	gauge   prometheus.Gauge

	mu       sync.Locker
	fleets   map[string]*fleetGroup
	sidecars map[catalog.ServiceName]*sidecarGroup
}

// New returns an empty quarantine, whose size the gauge shows. It shares the planner's lock, so that
// no plan changes while votes on it are being counted.
func New(planner Planner, lock sync.Locker, gauge prometheus.Gauge) *Quarantine {
	return &Quarantine{
		planner: planner, gauge: gauge, mu: lock,
		fleets: map[string]*fleetGroup{}, sidecars: map[catalog.ServiceName]*sidecarGroup{},
	}
}

// isMajority is the rule of every vote: one of one, two of two, two of three.
func isMajority(votes, all int) bool { return 2*votes > all }

// rejection is the reason why something is quarantined.
type rejection[V comparable] struct {
	nackMessage nack.Message
	// rejectedBy has the voters that rejected it, and are still connected.
	rejectedBy map[V]bool
}

// deservesRetry reports whether to send the quarantined form again: at least half of all voters never
// rejected it, and have a good form to keep if they do. So whoever connects first does not decide for good.
func (r rejection[V]) deservesRetry(all int, withGoodForm iter.Seq[V]) bool {
	if isMajority(len(r.rejectedBy), all) {
		return false
	}
	untried := 0
	for voter := range withGoodForm {
		if !r.rejectedBy[voter] {
			untried++
		}
	}
	return untried > 0 && !isMajority(all-untried, all)
}

// mostCommon returns the value that occurs most often, so that one lying proxy cannot choose what is believed.
func mostCommon[T comparable](values []T) (winner T) {
	counts := map[T]int{}
	for _, value := range values {
		counts[value]++
		if counts[value] > counts[winner] {
			winner = value
		}
	}
	return winner
}
