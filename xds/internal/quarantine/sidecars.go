package quarantine

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

// StandIns are earlier forms of clusters, by the common hash of the form that a service's sidecars reject.
type StandIns map[uint64]*resource.Resource

// Apply puts the stand-ins in place of the clusters that they are for.
func (s StandIns) Apply(c *Candidate) {
	for i, cluster := range c.Clusters {
		if standIn := s[cluster.CommonHash]; standIn != nil {
			// Other candidates may have the same set.
			c.Clusters = slices.Clone(c.Clusters)
			c.Clusters[i] = standIn
			c.Replaced = append(c.Replaced, cluster.CommonHash)
		}
	}
}

// sidecarGroup counts the votes of one service's sidecars, and decides on their stand-ins. It ends with its last voter.
type sidecarGroup struct {
	*Quarantine
	service catalog.ServiceName
	voters  map[*sidecarVoter]bool
	// rejected is by the common hash of the cluster.
	rejected map[uint64]*rejectedCluster
	// standIns are what the planner was last given.
	standIns StandIns
}

// rejectedCluster is one form of a cluster. It is tracked while some sidecar rejects it or has its stand-in.
type rejectedCluster struct {
	name        string
	target      translate.Target
	rejecting   map[*sidecarVoter]clusterNACK
	withStandIn map[*sidecarVoter]bool
	// subscribers is how many voters have a cluster of this name, or 0 when they have to be counted again.
	subscribers int
	// standIn is nil until a majority rejects the cluster.
	standIn *resource.Resource
	rejection[*sidecarVoter]
}

// clusterNACK is one sidecar's rejection of a cluster.
type clusterNACK struct {
	message nack.Message
	// accepted is the form that the sidecar last accepted, or nil if it has none that may stand in.
	accepted *resource.Resource
}

// sidecarVoter is the [Voter] of a sidecar.
type sidecarVoter struct {
	group *sidecarGroup
	// candidate is the one that it last voted on, or else joined with. Other voters' streams read it.
	candidate atomic.Pointer[Candidate]
	last      lastVote
	// accepted is the candidate that it last accepted, if any.
	accepted *Candidate
}

// lastVote is what a sidecar last said of its clusters.
type lastVote struct {
	candidate   *Candidate
	nackMessage nack.Message
}

// isRoutine reports whether a vote involves no rejection and no stand-in. Such votes take no lock.
func (l lastVote) isRoutine() bool {
	return l.candidate == nil || l.nackMessage == "" && len(l.candidate.Replaced) == 0
}

// JoinSidecars adds a sidecar, which is being sent a candidate, to the group of its service.
func (q *Quarantine) JoinSidecars(service catalog.ServiceName, candidate *Candidate) Voter {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.sidecars[service] == nil {
		q.sidecars[service] = &sidecarGroup{
			Quarantine: q, service: service, voters: map[*sidecarVoter]bool{}, rejected: map[uint64]*rejectedCluster{},
		}
	}
	v := &sidecarVoter{group: q.sidecars[service]}
	v.candidate.Store(candidate)
	v.group.voters[v] = true
	return v
}

func (v *sidecarVoter) VotesOn(kind resource.Type) bool { return kind == resource.Cluster }

func (v *sidecarVoter) Cast(candidate *Candidate, _ resource.Type, vote Vote) {
	g, previous := v.group, v.last
	v.last = lastVote{candidate, vote.NACKMessage}
	v.candidate.Store(candidate)
	if vote.NACKMessage == "" {
		v.accepted = candidate
	}
	if v.last == previous || previous.isRoutine() && v.last.isRoutine() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	v.withdraw()
	for _, hash := range candidate.Replaced {
		if c := g.rejected[hash]; c != nil {
			c.withStandIn[v] = true
		}
	}
	for _, name := range vote.Names {
		// Where the message names none of several clusters, a good one could be taken for the bad one.
		if len(vote.Names) == 1 || vote.NACKMessage.Blames(name) {
			v.reject(candidate, name, vote.NACKMessage)
		}
	}
	g.review()
}

// reject records a vote against one of a candidate's clusters, if that leads to an upstream.
func (v *sidecarVoter) reject(candidate *Candidate, name string, message nack.Message) {
	target, isUpstream := candidate.Targets[name]
	if !isUpstream {
		return
	}
	cluster, rejected := candidate.Clusters.Find(name), clusterNACK{message: message}
	if v.accepted != nil {
		earlier := v.accepted.Clusters.Find(name)
		if earlier != nil && earlier.CommonHash != cluster.CommonHash && sidecar.MayStandIn(earlier, cluster) {
			rejected.accepted = earlier
		}
	}
	c := v.group.rejected[cluster.CommonHash]
	if c == nil {
		c = &rejectedCluster{name: name, target: target.Value(), rejecting: map[*sidecarVoter]clusterNACK{}}
		c.withStandIn, c.rejectedBy = map[*sidecarVoter]bool{}, map[*sidecarVoter]bool{}
		v.group.rejected[cluster.CommonHash] = c
	}
	c.rejecting[v], c.rejectedBy[v] = rejected, true
}

// withdraw takes back the voter's last vote.
func (v *sidecarVoter) withdraw() {
	for _, c := range v.group.rejected {
		delete(c.rejecting, v)
		delete(c.withStandIn, v)
	}
}

func (v *sidecarVoter) Leave() {
	g := v.group
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.voters, v)
	v.withdraw()
	for _, c := range g.rejected {
		delete(c.rejectedBy, v)
		c.subscribers = 0
	}
	g.review()
	if len(g.voters) == 0 {
		delete(g.sidecars, g.service)
	}
}

// review decides which clusters have stand-ins, and tells the planner if that has changed.
func (g *sidecarGroup) review() {
	standIns := StandIns{}
	var problems []catalog.Problem
	for hash, c := range g.rejected {
		unused := len(c.rejecting)+len(c.withStandIn) == 0
		if unused || c.standIn != nil && c.deservesRetry(len(g.voters), maps.Keys(c.withStandIn)) {
			delete(g.rejected, hash)
			continue
		}
		if c.standIn == nil {
			g.chooseStandIn(c)
		}
		if c.standIn != nil {
			standIns[hash] = c.standIn
			problems = append(problems, sidecar.StandInProblem(g.service, c.target, c.nackMessage))
		}
	}
	if maps.Equal(standIns, g.standIns) {
		return
	}
	g.gauge.Add(float64(len(standIns) - len(g.standIns)))
	g.standIns = standIns
	g.planner.Substitute(g.service, standIns)
	g.planner.Report(Group{Service: g.service}, problems)
}

// chooseStandIn gives a cluster that most of its subscribers reject the form that most of those last accepted, if any.
func (g *sidecarGroup) chooseStandIn(c *rejectedCluster) {
	// The subscribers are counted again only when that can matter, and so not for every rejection.
	if !isMajority(len(c.rejecting), c.subscribers) {
		return
	}
	c.subscribers = 0
	for v := range g.voters {
		if _, subscribes := v.candidate.Load().Targets[c.name]; subscribes {
			c.subscribers++
		}
	}
	if isMajority(len(c.rejecting), c.subscribers) {
		nacks := slices.Collect(maps.Values(c.rejecting))
		chosen := mostCommon(slices.DeleteFunc(nacks, func(rejected clusterNACK) bool { return rejected.accepted == nil }))
		c.standIn, c.nackMessage = chosen.accepted, chosen.message
	}
}
