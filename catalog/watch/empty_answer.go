package watch

import (
	"slices"
	"time"

	"github.com/muster/muster/catalog"
)

// consulsOwnService is in every Consul's catalog, however new.
const consulsOwnService = "consul"

// isEmpty reports whether an update has no service that anyone registered.
func isEmpty(update catalog.Update) bool {
	return !update.Refuses && !slices.ContainsFunc(update.Services, func(s catalog.Service) bool { return s.Name.Name != consulsOwnService })
}

// distrustEmptyAnswer marks a source as stale for the hold time if its first answer has no service, unless a
// recent saved state had none either. The catalog may have lost its data, and running proxies may then
// be all that remembers it.
func (f *feed) distrustEmptyAnswer(first catalog.Update) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	if isEmpty(first) {
		lost := false
		for name := range f.services {
			lost = lost || name.Name != consulsOwnService
		}
		if lost {
			f.history.Forget()
		}
		if lost || !f.restored || f.isOutdated(now) {
			f.emptyUntil = now.Add(f.brake.holdTime)
		}
	}
	if f.brake.holdTime < 0 {
		f.emptyUntil = time.Time{}
	}
	if f.emptyUntil.After(now) {
		time.AfterFunc(f.emptyUntil.Sub(now), f.signal)
	}
}

// trustEmptyAnswer ends the time for which an empty first answer is distrusted, and reports whether it was running.
func (f *feed) trustEmptyAnswer() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	stale := f.emptyUntil.After(time.Now())
	f.emptyUntil = time.Time{}
	return stale
}
