package ads

import (
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// resourceStates has a subscription's entries. For most of its life a client has accepted exactly a set of
// its view, and the ledger then rests: that set, which many share, stands for the entries.
type resourceStates struct {
	byName map[string]*entry
	// compacted is nil unless it stands for the entries, which are then all named or none.
	compacted      resource.Set
	compactedNamed bool
}

// entry is one resource name on one stream. There are many, so its small fields stand together.
type entry struct {
	name string
	// sent is the last form sent. After a Delta reconnect it may be a version with no body.
	sent *resource.Resource
	// sentIn is the number of the response that carried held.
	sentIn uint64
	// fallback is what the client goes on using if it rejects held, if anything.
	fallback *clusterUse
	// watch is for endpoints only.
	watch *cache.Watch[resource.Resource]

	generation uint32
	named      bool
	// mustSend says to answer for this name even if nothing has changed.
	mustSend bool
	rejected bool
	// sentAlone says that no other resource can be why it is rejected.
	sentAlone bool
	// awaitsCheck is for a new cluster that takes no traffic before its first health checks.
	awaitsCheck bool
	// These are for endpoints only. The inbox's lock guards inInbox.
	queued, inInbox bool
}

// entries ends a rest.
func (l *resourceStates) entries() map[string]*entry {
	if l.compacted != nil {
		l.byName = make(map[string]*entry, len(l.compacted))
		for _, r := range l.compacted {
			l.byName[r.Name] = &entry{name: r.Name, sent: r, named: l.compactedNamed}
		}
		l.compacted = nil
	}
	return l.byName
}

func (l *resourceStates) entry(name string) *entry {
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

func (l *resourceStates) has(name string) bool {
	e := l.byName[name]
	return e != nil && e.sent != nil || l.compacted.Find(name) != nil
}

// rejected yields the entries that the client refuses, of which a resting ledger has none.
func (l *resourceStates) rejected(yield func(*entry) bool) {
	for _, e := range l.byName {
		if e.rejected && !yield(e) {
			return
		}
	}
}

func (l *resourceStates) hasRejected() bool {
	for range l.rejected {
		return true
	}
	return false
}

// compactTo does nothing unless the entries are just that set. Every response must have its reply.
func (l *resourceStates) compactTo(set resource.Set, named bool) {
	if len(set) == 0 || len(l.byName) != len(set) {
		return
	}
	for _, r := range set {
		if e := l.byName[r.Name]; e == nil || e.sent != r || e.named != named || e.mustSend || e.rejected {
			return
		}
	}
	*l = resourceStates{compacted: set, compactedNamed: named}
}

// compact waits for the end of a transition, each step of which would need the entries again.
func (s *session) compact() {
	if s.view == nil || s.waiting() {
		return
	}
	for _, kind := range routingTypes {
		if sub := &s.subs[kind]; sub.isAnswered() {
			sub.compactTo(s.view.Sets[kind], !sub.wildcard)
		}
	}
}

func (e *entry) unwatch() {
	if e.watch != nil {
		e.watch.Close()
		e.watch = nil
	}
}
