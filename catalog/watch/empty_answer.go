package watch

import (
	"slices"
	"time"

	"github.com/muster/muster/catalog"
)

// consulsOwnService is in every Consul's catalog, however new.
const consulsOwnService = "consul"

func isEmpty(update catalog.Update) bool {
	return !update.Refuses && !slices.ContainsFunc(update.Services, func(s catalog.Service) bool { return s.Name.Name != consulsOwnService })
}

// doubtEmptiness puts a source in doubt for the hold time if its first answer has no service, unless a
// recent saved state had none either. The catalog may have lost its data, and running proxies may then
// be all that remembers it.
func (f *feed) doubtEmptiness(first catalog.Update) {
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
		if lost || !f.restored || f.outdated(now) {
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

// trustEmptiness ends that doubt, and reports whether there was one.
func (f *feed) trustEmptiness() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	doubted := f.emptyUntil.After(time.Now())
	f.emptyUntil = time.Time{}
	return doubted
}
