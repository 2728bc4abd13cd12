package ads

import (
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// resourceStates has a subscription's entries. For most of its life a client has accepted exactly one set of its view.
// To save memory, the entries are then compacted: that set, which many streams share, stands for them.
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
	// sentIn is the number of the response that carried it.
	sentIn uint64
	// fallback has the clusters that the client goes on using if it rejects that form, if any.
	fallback *clusterUse
	// watch is the subscription in the cache. Only endpoints have one.
	watch *cache.Watch[resource.Resource]

	// generation is that of the last list which had the name.
	generation uint32
	// named says that the client asked for it by name.
	named bool
	// mustSend says to answer for this name even if nothing has changed.
	mustSend bool
	rejected bool
	// sentAlone says that no other resource can be why it is rejected.
	sentAlone bool
	// awaitsCheck says that it is a new cluster, which takes no traffic before its first health checks or DNS answers.
	awaitsCheck bool
	// queued and notified say that the session and the notifier, whose lock guards notified, list it among their changed endpoints.
	queued, notified bool
}

// entries returns the entries by name, and expands them first if they are compacted.
func (rs *resourceStates) entries() map[string]*entry {
	if rs.compacted != nil {
		rs.byName = make(map[string]*entry, len(rs.compacted))
		for _, r := range rs.compacted {
			rs.byName[r.Name] = &entry{name: r.Name, sent: r, named: rs.compactedNamed}
		}
		rs.compacted = nil
	}
	return rs.byName
}

// entry returns the entry of a name, and adds it if there is none.
func (rs *resourceStates) entry(name string) *entry {
	e := rs.entries()[name]
	if e == nil {
		if rs.byName == nil {
			rs.byName = map[string]*entry{}
		}
		e = &entry{name: name}
		rs.byName[name] = e
	}
	return e
}

// has reports whether the client was sent a resource of that name.
func (rs *resourceStates) has(name string) bool {
	e := rs.byName[name]
	return e != nil && e.sent != nil || rs.compacted.Find(name) != nil
}

// rejected yields the entries that the client rejects. Compacted ones are never among them.
func (rs *resourceStates) rejected(yield func(*entry) bool) {
	for _, e := range rs.byName {
		if e.rejected && !yield(e) {
			return
		}
	}
}

func (rs *resourceStates) hasRejected() bool {
	for range rs.rejected {
		return true
	}
	return false
}

// compactTo replaces the entries by a set, if they are just that set. Every response must have its reply.
func (rs *resourceStates) compactTo(set resource.Set, named bool) {
	if len(set) == 0 || len(rs.byName) != len(set) {
		return
	}
	for _, r := range set {
		if e := rs.byName[r.Name]; e == nil || e.sent != r || e.named != named || e.mustSend || e.rejected {
			return
		}
	}
	*rs = resourceStates{compacted: set, compactedNamed: named}
}

// compact frees the entries of clusters, listeners and route tables. It waits for the end of a transition, each step
// of which would need them again.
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
