package merged

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// maxVersions and maxProxies bound the memory of a long outage. Forgetting only makes streams more careful.
	maxVersions = 32
	maxProxies  = 1 << 17
	// absenceLimit outlasts a shutdown, which ends every stream before the last save.
	absenceLimit = time.Minute
)

// Versions are the hashes of all that a proxy is sent of each of these types.
type Versions struct{ Clusters, Listeners, Routes, AccessRules uint64 }

// SavedHistory is a [History] in the saved state, whose fields are matched by name.
type SavedHistory struct {
	// Doubts are the sources that were stale. The field keeps the name under which it is saved.
	Doubts StaleSources
	// Proxies has the versions of each fleet or sidecar, the latest last, by a hash of its identity.
	Proxies map[uint64][]Versions
}

// History lists the versions that are known to hold nothing newer than this server has of the
// stale sources, so that a proxy which comes with them loses nothing by being updated. They are the
// latest ones, and any others of the present outage. An older one does not count: the source may
// have gone back to that content unseen.
//
// The xDS server writes it, and the watcher saves it with the catalog. It is safe for concurrent use.
type History struct {
	changed func()

	mu           sync.Mutex
	staleSources StaleSources
	proxies      map[uint64][]Versions
	// absent has the time since which a proxy's versions have not been kept up to date.
	absent map[uint64]time.Time
}

// NewHistory goes on from a saved history, which may be empty. It calls changed, which must not
// wait, when there is more to save.
func NewHistory(saved SavedHistory, changed func()) *History {
	h := &History{changed: changed, staleSources: saved.Doubts, proxies: map[uint64][]Versions{}, absent: map[uint64]time.Time{}}
	for proxy, versions := range saved.Proxies {
		if len(versions) > 0 {
			h.proxies[proxy], h.absent[proxy] = versions, time.Now()
		}
	}
	return h
}

// Record notes a proxy's latest versions.
func (h *History) Record(proxy uint64, latest Versions) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.absent, proxy)
	earlier, known := h.proxies[proxy]
	if known && earlier[len(earlier)-1] == latest || !known && len(h.proxies) >= maxProxies {
		return
	}
	if len(h.staleSources) == 0 {
		earlier = nil
	}
	h.proxies[proxy] = slices.Concat(earlier[max(len(earlier)+1-maxVersions, 0):], []Versions{latest})
	h.changed()
}

// Leave notes that a proxy's versions are no longer recorded.
func (h *History) Leave(proxy uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.proxies[proxy] != nil {
		h.absent[proxy] = time.Now()
	}
}

// Of returns a proxy's versions. The caller must not change them.
func (h *History) Of(proxy uint64) []Versions {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.proxies[proxy]
}

// SetStaleSources drops the versions that are not known to be safe under a new set of stale sources.
func (h *History) SetStaleSources(staleSources StaleSources) {
	h.mu.Lock()
	defer h.mu.Unlock()
	sameOutage := len(staleSources) > 0
	for source, reason := range staleSources {
		before := h.staleSources[source]
		if reason.lacksContent() && !before.lacksContent() {
			// Proxies may have been sent what the server no longer has.
			h.clear()
		}
		sameOutage = sameOutage && before != 0 && (before != Empty || reason == Empty)
	}
	h.staleSources = staleSources
	if sameOutage {
		return
	}
	for proxy, versions := range h.proxies {
		h.proxies[proxy] = versions[len(versions)-1:]
	}
}

// Forget drops all versions. It is for when the saved content that they were made of is gone.
func (h *History) Forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.clear()
}

func (h *History) clear() {
	clear(h.proxies)
	clear(h.absent)
}

// Save returns what [NewHistory] takes. It forgets the proxies that have long been away, except during an outage.
func (h *History) Save() SavedHistory {
	h.mu.Lock()
	defer h.mu.Unlock()
	for proxy, since := range h.absent {
		if len(h.staleSources) == 0 && time.Since(since) > absenceLimit {
			delete(h.absent, proxy)
			delete(h.proxies, proxy)
		}
	}
	return SavedHistory{Doubts: h.staleSources, Proxies: maps.Clone(h.proxies)}
}

// StaleReason says why a source is stale: why a proxy may know its content better than this server does.
type StaleReason uint8

// The reasons. Their numbers are saved.
const (
	// Unread is a source that has never answered. The catalog has nothing of it.
	Unread StaleReason = iota + 1
	// Restored is a source that has not answered yet, and whose content is from the saved state.
	Restored
	// Failing is a source that was read, and cannot be now.
	Failing
	// Empty is a source that answers, and whose first answer had no service. It is stale only
	// for a proxy that uses a service which is not registered.
	Empty
)

// lacksContent reports whether the server may be without services that the source had before.
func (r StaleReason) lacksContent() bool { return r == Unread || r == Empty }

// StaleSources has the reason for each stale source, by its name. It is immutable, and empty while all is well.
type StaleSources map[string]StaleReason
