package load

import (
	"sync"
	"time"
)

// Backends are the names of those that may answer on a path.
type Backends struct {
	mu sync.Mutex
	// retired has the zero time for one that still may.
	retired map[string]time.Time
}

// From lets these backends answer.
func From(names ...string) *Backends {
	b := &Backends{retired: map[string]time.Time{}}
	for _, name := range names {
		b.Admit(name)
	}
	return b
}

// Admit lets one more answer.
func (b *Backends) Admit(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.retired[name] = time.Time{}
}

// Retire makes it a failure if that backend answers a request that begins from now on.
func (b *Backends) Retire(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.retired[name] = time.Now()
}

func (b *Backends) mayAnswer(name string, began time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	retired, known := b.retired[name]
	return known && (retired.IsZero() || began.Before(retired))
}
