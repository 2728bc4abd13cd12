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

// ClusterRollbacks are earlier forms of clusters, by the common hash of the form that a service's sidecars reject.
type ClusterRollbacks map[uint64]*resource.Resource

// Apply puts the earlier forms in place of the rejected ones.
func (s ClusterRollbacks) Apply(c *Candidate) {
	for i, cluster := range c.Clusters {
		if lastGood := s[cluster.CommonHash]; lastGood != nil {
			// Other candidates may have the same set.
			c.Clusters = slices.Clone(c.Clusters)
			c.Clusters[i] = lastGood
			c.Replaced = append(c.Replaced, cluster.CommonHash)
		}
	}
}

// sidecarGroup counts the votes of one service's sidecars, and decides on their rollbacks. It ends with its last voter.
type sidecarGroup struct {
	*Quarantine
	service catalog.ServiceName
	voters  map[*sidecarVoter]bool
	// rejected is by the common hash of the cluster.
	rejected map[uint64]*rejectedCluster
	// rollbacks are what the planner was last given.
	rollbacks ClusterRollbacks
}

// rejectedCluster is one form of a cluster. It is tracked while some sidecar rejects it or has it rolled back.
type rejectedCluster struct {
	name          string
	target        translate.Target
	rejecting     map[*sidecarVoter]clusterNACK
	rolledBackFor map[*sidecarVoter]bool
	// subscribers is how many voters have a cluster of this name, or 0 when they have to be counted again.
	subscribers int
	// lastGood is the form that it is rolled back to, and is nil until a majority rejects it.
	lastGood *resource.Resource
	rejection[*sidecarVoter]
}

// clusterNACK is one sidecar's rejection of a cluster.
type clusterNACK struct {
	message nack.Message
	// accepted is the form that the sidecar last accepted, or nil if it has none that is safe to go back to.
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

// isRoutine reports whether a vote involves no rejection and no rollback. Such votes take no lock.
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
			c.rolledBackFor[v] = true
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
		if earlier != nil && earlier.CommonHash != cluster.CommonHash && sidecar.CanRollBackTo(earlier, cluster) {
			rejected.accepted = earlier
		}
	}
	c := v.group.rejected[cluster.CommonHash]
	if c == nil {
		c = &rejectedCluster{name: name, target: target.Value(), rejecting: map[*sidecarVoter]clusterNACK{}}
		c.rolledBackFor, c.rejectedBy = map[*sidecarVoter]bool{}, map[*sidecarVoter]bool{}
		v.group.rejected[cluster.CommonHash] = c
	}
	c.rejecting[v], c.rejectedBy[v] = rejected, true
}

// withdraw takes back the voter's last vote.
func (v *sidecarVoter) withdraw() {
	for _, c := range v.group.rejected {
		delete(c.rejecting, v)
		delete(c.rolledBackFor, v)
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

// review decides which clusters are rolled back, and tells the planner if that has changed.
func (g *sidecarGroup) review() {
	rollbacks := ClusterRollbacks{}
	var problems []catalog.Problem
	for hash, c := range g.rejected {
		unused := len(c.rejecting)+len(c.rolledBackFor) == 0
		if unused || c.lastGood != nil && c.deservesRetry(len(g.voters), maps.Keys(c.rolledBackFor)) {
			delete(g.rejected, hash)
			continue
		}
		if c.lastGood == nil {
			g.chooseLastGood(c)
		}
		if c.lastGood != nil {
			rollbacks[hash] = c.lastGood
			problems = append(problems, sidecar.QuarantineProblem(g.service, c.target, c.nackMessage))
		}
	}
	if maps.Equal(rollbacks, g.rollbacks) {
		return
	}
	g.gauge.Add(float64(len(rollbacks) - len(g.rollbacks)))
	g.rollbacks = rollbacks
	g.planner.RollBackClusters(g.service, rollbacks)
	g.planner.Report(Group{Service: g.service}, problems)
}

// chooseLastGood gives a cluster that most of its subscribers reject the form that most of those last accepted, if any.
func (g *sidecarGroup) chooseLastGood(c *rejectedCluster) {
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
		c.lastGood, c.nackMessage = chosen.accepted, chosen.message
	}
}
