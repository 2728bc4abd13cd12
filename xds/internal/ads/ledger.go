package ads

import (
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// ledger has a subscription's entries. For most of its life a client has accepted exactly a set of
// its view, and the ledger then rests: that set, which many share, stands for the entries.
type ledger struct {
	byName map[string]*entry
	// resting is nil unless it stands for the entries, which are then all named or none.
	resting      resource.Set
	restingNamed bool
}

// entry is one resource name on one stream. There are many, so its small fields stand together.
type entry struct {
	name string
	// held is the last form sent. After a Delta reconnect it may be a version with no body.
	held *resource.Resource
	// sentIn is the number of the response that carried held.
	sentIn uint64
	// fallback is what the client goes on using if it rejects held, if anything.
	fallback *clusterUse
	// watch is for endpoints only.
	watch *cache.Watch[resource.Resource]

	listing uint32
	named   bool
	// owed says to answer for this name even if nothing has changed.
	owed     bool
	rejected bool
	// sentAlone says that no other resource can be why it is rejected.
	sentAlone bool
	// awaitsCheck is for a new cluster that takes no traffic before its first health checks.
	awaitsCheck bool
	// These are for endpoints only. The inbox's lock guards inInbox.
	queued, inInbox bool
}

// entries ends a rest.
func (l *ledger) entries() map[string]*entry {
	if l.resting != nil {
		l.byName = make(map[string]*entry, len(l.resting))
		for _, r := range l.resting {
			l.byName[r.Name] = &entry{name: r.Name, held: r, named: l.restingNamed}
		}
		l.resting = nil
	}
	return l.byName
}

func (l *ledger) entry(name string) *entry {
	e := l.entries()[name]
	if e == nil {
		if l.byName == nil {
			l.byName = map[string]*entry{}
		}
		e = &entry{name: name}
		l.byName[name] = e
	}
	return e
}

func (l *ledger) holds(name string) bool {
	e := l.byName[name]
	return e != nil && e.held != nil || l.resting.Find(name) != nil
}

// rejected yields the entries that the client refuses, of which a resting ledger has none.
func (l *ledger) rejected(yield func(*entry) bool) {
	for _, e := range l.byName {
		if e.rejected && !yield(e) {
			return
		}
	}
}

func (l *ledger) hasRejected() bool {
	for range l.rejected {
		return true
	}
	return false
}

// restOn does nothing unless the entries are just that set. Every response must have its reply.
func (l *ledger) restOn(set resource.Set, named bool) {
	if len(set) == 0 || len(l.byName) != len(set) {
		return
	}
	for _, r := range set {
		if e := l.byName[r.Name]; e == nil || e.held != r || e.named != named || e.owed || e.rejected {
			return
		}
	}
	*l = ledger{resting: set, restingNamed: named}
}

// rest waits for the end of a transition, each step of which would need the entries again.
func (s *session) rest() {
	if s.view == nil || s.waiting() {
		return
	}
	for _, kind := range routingTypes {
		if sub := &s.subs[kind]; sub.isAnswered() {
			sub.restOn(s.view.Sets[kind], !sub.wildcard)
		}
	}
}

func (e *entry) unwatch() {
	if e.watch != nil {
		e.watch.Close()
		e.watch = nil
	}
}
