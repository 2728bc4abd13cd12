package cache

import (
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

// standIns are earlier forms of clusters, by the common hash of the form that a service's sidecars reject.
type standIns map[uint64]*resource.Resource

// sidecarJury counts the verdicts of one service's sidecars. Each of their clusters is of one
// upstream, so there is nothing to narrow down: its last accepted form stands in.
type sidecarJury struct {
	cache   *Cache
	service catalog.ServiceName
	jurors  jurors
	// charges are by the common hash of the cluster.
	charges map[uint64]*charge
}

// charge is against one form of a cluster, and lasts while some sidecar rejects that or has its stand-in.
type charge struct {
	name      string
	target    translate.Target
	rejecting map[*Juror]testimony
	relieved  jurors
	// subscribers is 0 when they have to be counted again.
	subscribers int
	// standIn is nil until there is a conviction.
	standIn *resource.Resource
	conviction
}

type testimony struct {
	words    string
	accepted *resource.Resource
}

func (c *Cache) sidecarJury(service catalog.ServiceName) *sidecarJury {
	if c.sidecarJuries[service] == nil {
		c.sidecarJuries[service] = &sidecarJury{cache: c, service: service, jurors: jurors{}, charges: map[uint64]*charge{}}
	}
	return c.sidecarJuries[service]
}

func (h hearing) isUneventful() bool {
	return h.view == nil || h.words == "" && len(h.view.replaced) == 0
}

func (j *Juror) voteAsSidecar(last hearing, view *View, verdict Verdict) {
	if verdict.Words == "" {
		j.accepted = view
	}
	if last.isUneventful() && j.heard[resource.Cluster].isUneventful() {
		return
	}
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	s := j.sidecars
	s.withdraw(j)
	for _, hash := range view.replaced {
		if c := s.charges[hash]; c != nil {
			c.relieved[j] = struct{}{}
		}
	}
	for _, name := range verdict.Names {
		// Where the words name none of several, an innocent one could be taken for the guilty.
		if len(verdict.Names) == 1 || translate.Blames(verdict.Words, name) {
			s.accuse(j, view, name, verdict.Words)
		}
	}
	s.review()
}

func (s *sidecarJury) accuse(j *Juror, view *View, name, words string) {
	target, isUpstream := view.targets[name]
	if !isUpstream {
		return
	}
	cluster, said := view.Sets[resource.Cluster].Find(name), testimony{words: words}
	if j.accepted != nil {
		if earlier := j.accepted.Sets[resource.Cluster].Find(name); earlier != nil && earlier.CommonHash != cluster.CommonHash && sidecar.MayStandIn(earlier, cluster) {
			said.accepted = earlier
		}
	}
	c := s.charges[cluster.CommonHash]
	if c == nil {
		c = &charge{name: name, target: target.Value(), rejecting: map[*Juror]testimony{}, relieved: jurors{}, conviction: conviction{witnesses: jurors{}}}
		s.charges[cluster.CommonHash] = c
	}
	c.rejecting[j], c.witnesses[j] = said, struct{}{}
}

func (s *sidecarJury) withdraw(j *Juror) {
	for _, c := range s.charges {
		delete(c.rejecting, j)
		delete(c.relieved, j)
	}
}

func (s *sidecarJury) dismiss(j *Juror) {
	delete(s.jurors, j)
	if len(s.charges) > 0 {
		s.withdraw(j)
		for _, c := range s.charges {
			delete(c.witnesses, j)
			c.subscribers = 0
		}
		s.review()
	}
	if len(s.jurors) == 0 {
		delete(s.cache.sidecarJuries, s.service)
	}
}

func (s *sidecarJury) review() {
	current := standIns{}
	var problems []catalog.Problem
	for hash, c := range s.charges {
		if len(c.rejecting)+len(c.relieved) == 0 || c.standIn != nil && c.isDue(len(s.jurors), maps.Keys(c.relieved)) {
			delete(s.charges, hash)
			continue
		}
		if c.standIn == nil && s.mostReject(c) {
			believed := commonest(c.usable)
			c.standIn, c.words = believed.accepted, believed.words
		}
		if c.standIn != nil {
			current[hash], problems = c.standIn, append(problems, sidecar.StandInProblem(s.service, c.target, c.words))
		}
	}
	input := s.cache.tables.standIns
	if maps.Equal(current, input.Get(s.service)) {
		return
	}
	if input.Set(s.service, current); len(current) == 0 {
		input.Delete(s.service)
	}
	s.cache.recompute()
	s.cache.reportQuarantine(problemOwner{service: s.service}, problems, len(problems))
}

// mostReject counts the subscribers only when that can matter, and so not once for every rejection.
func (s *sidecarJury) mostReject(c *charge) bool {
	if !most(len(c.rejecting), c.subscribers) {
		return false
	}
	c.subscribers = 0
	for j := range s.jurors {
		if _, subscribes := j.view.Load().targets[c.name]; subscribes {
			c.subscribers++
		}
	}
	return most(len(c.rejecting), c.subscribers)
}

// usable yields the testimonies that offer a form to go back to.
func (c *charge) usable(yield func(testimony) bool) {
	for _, said := range c.rejecting {
		if said.accepted != nil && !yield(said) {
			return
		}
	}
}

// withStandIns puts the stand-ins of a sidecar's service into its new view.
func (t *tables) withStandIns(view *View) {
	standIns := t.standIns.Get(view.Sidecar.Service)
	for i, cluster := range view.Sets[resource.Cluster] {
		if standIn := standIns[cluster.CommonHash]; standIn != nil {
			// Other views may have the same set.
			view.Sets[resource.Cluster] = slices.Clone(view.Sets[resource.Cluster])
			view.Sets[resource.Cluster][i], view.replaced = standIn, append(view.replaced, cluster.CommonHash)
		}
	}
}
