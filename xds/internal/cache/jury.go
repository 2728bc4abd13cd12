package cache

import (
	"iter"
	"sync/atomic"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/xds/internal/resource"
)

// Verdict is a proxy's reply to all that a view has of one type. The zero value accepts it.
type Verdict struct {
	// Words are the proxy's reason for a rejection.
	Words string
	// Names are the resources that it rejects.
	Names []string
}

// Juror is one stream's voice on what its fleet, or the sidecars of its service, are sent. What
// they reject is backed out for them alone. A juror is not safe for concurrent use.
type Juror struct {
	cache  *Cache
	client Client
	// One of these is set.
	fleet    *fleetJury
	sidecars *sidecarJury
	// resumed says that it came with a configuration from an earlier stream.
	resumed bool
	// heard is what it last gave a verdict on, by type.
	heard [resource.RouteTable + 1]hearing
	// view is the last that it has heard of.
	view atomic.Pointer[View]
	// accepted is the view whose clusters a sidecar last accepted, if any.
	accepted *View
}

type hearing struct {
	view  *View
	words string
}

// Join seats a stream that is served a view. It returns nil for a gRPC library, which belongs to
// no fleet or service. One that has resumed may run what is in quarantine here, so its coming can
// change the view.
func (c *Cache) Join(client Client, view *View, resumed bool) *Juror {
	if client.kind.Electorate == NoVote {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	j := &Juror{cache: c, client: client, resumed: resumed}
	j.view.Store(view)
	if client.kind.Electorate == ByService {
		j.sidecars = c.sidecarJury(view.Sidecar.Service)
		j.sidecars.jurors[j] = struct{}{}
	} else {
		j.fleet = c.fleetJury(client.identity.Gateway)
		j.fleet.jurors[j] = &votes{}
		j.fleet.review()
	}
	return j
}

// SpeaksFor reports false if a sidecar has turned out to be another service's.
func (j *Juror) SpeaksFor(view *View) bool {
	return j.sidecars == nil || j.sidecars.service == view.Sidecar.Service
}

// Judges reports whether the juror has a say on a type. Secrets and access rules are never backed
// out, and endpoints never held up.
func (j *Juror) Judges(kind resource.Type) bool {
	return kind == resource.Cluster || j.fleet != nil && (kind == resource.Listener || kind == resource.RouteTable)
}

// Vote records a verdict, in place of the juror's last on that type.
func (j *Juror) Vote(view *View, kind resource.Type, verdict Verdict) {
	last, now := j.heard[kind], hearing{view, verdict.Words}
	if j.heard[kind] = now; last == now {
		return
	}
	j.view.Store(view)
	if j.sidecars != nil {
		j.voteAsSidecar(last, view, verdict)
	} else if last.view == nil || last.words != now.words || last.view.hashes[kind] != view.hashes[kind] {
		j.voteAsGateway(view, kind, verdict)
	}
}

// Leave takes the juror and its votes away. It may be nil.
func (j *Juror) Leave() {
	if j == nil {
		return
	}
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	if j.fleet != nil {
		j.fleet.dismiss(j)
	} else {
		j.sidecars.dismiss(j)
	}
}

type jurors map[*Juror]struct{}

// most is the rule of every vote: one of one, two of two, two of three.
func most(votes, all int) bool { return 2*votes > all }

// conviction is why something is quarantined.
type conviction struct {
	words string
	// witnesses are the jurors who rejected it, and are still there.
	witnesses jurors
}

// isDue reports whether to try again: half of all jurors never rejected it, and have a good form to
// keep if they do. Whoever happens to connect first thus does not decide for good.
func (c conviction) isDue(all int, withGoodForm iter.Seq[*Juror]) bool {
	if most(len(c.witnesses), all) {
		return false
	}
	fresh := 0
	for j := range withGoodForm {
		if _, witness := c.witnesses[j]; !witness {
			fresh++
		}
	}
	return fresh > 0 && !most(all-fresh, all)
}

// commonest is so that one liar among the witnesses does not choose what is believed.
func commonest[T comparable](statements iter.Seq[T]) (believed T) {
	counts := map[T]int{}
	for statement := range statements {
		if counts[statement]++; counts[statement] > counts[believed] {
			believed = statement
		}
	}
	return believed
}

// reportQuarantine replaces what is on record for a fleet, or for the sidecars of a service.
func (c *Cache) reportQuarantine(owner problemOwner, problems []catalog.Problem, quarantined int) {
	owner.quarantine = true
	c.problems.Set(owner, problems)
	c.metrics.Quarantined.Add(float64(quarantined - c.quarantined[owner]))
	if c.quarantined[owner] = quarantined; quarantined == 0 {
		delete(c.quarantined, owner)
	}
}
