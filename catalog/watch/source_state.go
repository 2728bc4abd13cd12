package watch

import (
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
)

const (
	defaultSourceWait = 10 * time.Second
	// restoreWait lets a healthy source answer before its saved content is served.
	restoreWait = 3 * time.Second
	// slowReadWait is added for a source that has not failed, which may only be large.
	slowReadWait = time.Minute
)

// SourceStatus is the state of one source.
type SourceStatus struct {
	Name string `json:"name"`
	// Ready says that the source has been read completely at least once.
	Ready bool `json:"ready"`
	// Restored says that its content is still that of the saved state.
	Restored bool `json:"restored"`
	// Error is why the source cannot be read now.
	Error     string `json:"error,omitempty"`
	Services  int    `json:"services"`
	Instances int    `json:"instances"`
	Nodes     int    `json:"nodes"`
	// UpdatedAt is when the catalog last confirmed that content, and AgeSeconds how long ago.
	UpdatedAt  time.Time `json:"updated_at,omitzero"`
	AgeSeconds float64   `json:"age_seconds"`
	// Held counts the removals that are held back. The first of them goes through at HeldUntil.
	Held      int       `json:"held"`
	HeldUntil time.Time `json:"held_until,omitzero"`
}

// sourceState says how far a source's content can be relied on.
type sourceState struct {
	ready, restored bool
	// inUse says that the watcher no longer waits for it.
	inUse bool
	// accepted says that the operator has told proxies not to wait for it, until its next answer.
	accepted   bool
	omitsEmpty bool
	failure    error
	updatedAt  time.Time
	// emptyUntil is when a first answer that had no service comes to be trusted.
	emptyUntil time.Time
	// foreign is the restored content, if the first answer has shown that to be another catalog's.
	foreign *foreignContent
	// answerTaken says that the store has taken the first answer.
	answerTaken bool
	// contentTaken says that it has taken that, or the restored content.
	contentTaken bool
}

func (s *sourceState) hasContent() bool { return s.ready || s.restored }

// isAwaited reports whether the first change should still wait for the source.
func (s *sourceState) isAwaited(waited, sourceWait time.Duration) bool {
	switch {
	case s.ready || s.accepted:
		return false
	case s.restored:
		return s.failure == nil && waited < min(restoreWait, sourceWait)
	case s.failure == nil:
		return waited < sourceWait+slowReadWait
	}
	return waited < sourceWait
}

// staleReason says whether a running proxy may know the source's content better than this server does, and why.
func (s *sourceState) staleReason() (reason merged.StaleReason, stale bool) {
	switch {
	case s.ready:
		return merged.Failing, s.failure != nil && !s.accepted
	case s.restored:
		return merged.Restored, !s.accepted
	}
	return merged.Unread, !s.accepted
}

// describeFailure says why the source cannot be read, and what is served meanwhile. The cause is empty while the
// source is well, or has only just been asked.
func (s *sourceState) describeFailure() (cause, meanwhile string) {
	if s.failure != nil {
		cause = s.failure.Error()
	} else if s.inUse && !s.ready {
		cause = "it has not answered yet"
	}
	switch {
	case s.ready:
		return cause, "its last good content stays in use"
	case s.restored:
		return cause, "its saved state of " + timestamp(s.updatedAt) + " is served"
	case s.inUse:
		return cause, "new proxies are served without it"
	}
	return cause, "nothing is served"
}

func (f *feed) state() sourceState {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sourceState
}

// accept stops proxies from waiting for a source that is stale, and reports whether it was.
func (f *feed) accept() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, stale := f.staleReason()
	f.accepted = f.accepted || stale
	f.signal()
	return stale
}

func (f *feed) status() SourceStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	status := SourceStatus{
		Name: f.source.Name(), Ready: f.ready, Restored: f.restored, UpdatedAt: f.updatedAt, Services: len(f.services), Nodes: len(f.nodes),
	}
	if f.failure != nil {
		status.Error = f.failure.Error()
	}
	if !f.updatedAt.IsZero() {
		status.AgeSeconds = max(time.Since(f.updatedAt), 0).Round(time.Millisecond).Seconds()
	}
	for _, service := range f.services {
		status.Instances += len(service.Instances)
	}
	held := f.summarizeHolds()
	status.Held, status.HeldUntil = held.removals, held.until
	return status
}

// mayStart reports whether there is something to serve, and nothing more to wait for.
func (w *Watcher) mayStart(waited time.Duration) bool {
	hasContent := false
	for _, f := range w.feeds {
		s := f.state()
		if s.isAwaited(waited, w.options.SourceWait) {
			return false
		}
		hasContent = hasContent || s.hasContent()
	}
	return hasContent
}

// staleSources returns the sources whose content may be out of date.
func (w *Watcher) staleSources() merged.StaleSources {
	staleSources := merged.StaleSources{}
	for _, f := range w.feeds {
		s := f.state()
		if reason, stale := s.staleReason(); stale {
			staleSources[f.source.Name()] = reason
		} else if s.ready && s.emptyUntil.After(time.Now()) {
			staleSources[f.source.Name()] = merged.Empty
		}
	}
	return staleSources
}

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
	if isEmpty(first) && !first.Orderly {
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
