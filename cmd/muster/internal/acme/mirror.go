package acme

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/store"
)

// snapshot is what this replica knows of the store. It is immutable.
type snapshot struct {
	records map[string]*record
	// damaged has the keys whose values cannot be read. Nothing overwrites those, and their last good records stay in use.
	damaged map[string]error
	// isRead says that the store has answered since the start. readErr is why it did not the last time.
	isRead  bool
	readErr error
	// writeErr is why the last write failed, at failedAt.
	writeErr error
	failedAt time.Time
}

// writePause is how long a failure to write or to lock holds back the next try.
const writePause = 5 * time.Second

func (s *snapshot) isWritable(now time.Time) bool {
	return s.isRead && s.readErr == nil && (s.writeErr == nil || now.Sub(s.failedAt) > writePause)
}

// mirror is this replica's copy of the store's records. It never gives up an account or a valid certificate because the store
// lacks it, but writes it back. So a store that is wiped, or was down when an order ended, costs no order.
type mirror struct {
	store *store.Store
	// mu orders the requests, so that no old answer replaces a newer one. Readers of current never wait for it.
	mu      sync.Mutex
	current atomic.Pointer[snapshot]
}

func newMirror(s *store.Store) *mirror {
	m := &mirror{store: s}
	m.current.Store(&snapshot{records: map[string]*record{}})
	return m
}

// edit publishes the snapshot that change makes of a copy.
func (m *mirror) edit(change func(*snapshot)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := *m.current.Load()
	next.records = maps.Clone(next.records)
	change(&next)
	m.current.Store(&next)
}

// adopt takes in records from elsewhere than the store, where they are news. The next refresh saves them.
func (m *mirror) adopt(found []*record) {
	isNews := func(s *snapshot, r *record) bool {
		return s.records[r.storeKey()] == nil || r.isNewerThan(s.records[r.storeKey()])
	}
	// An edit would wait for a store that hangs.
	if !slices.ContainsFunc(found, func(r *record) bool { return isNews(m.current.Load(), r) }) {
		return
	}
	m.edit(func(s *snapshot) {
		for _, r := range found {
			if isNews(s, r) {
				s.records[r.storeKey()] = r.replacing(s.records[r.storeKey()])
			}
		}
	})
}

// replacing returns an unsaved copy of r that is to take the place of a stored record, which may be nil.
func (r *record) replacing(stored *record) *record {
	next := *r
	next.unsaved, next.version = true, 0
	if stored != nil {
		next.version = stored.version
	}
	return &next
}

// refresh reads the records of some scopes, and writes back those that the store lacks.
func (m *mirror) refresh(ctx context.Context, scopes []scope, now time.Time) {
	m.edit(func(s *snapshot) {
		var entries []store.Entry
		if entries, s.readErr = m.store.List(ctx, storeFolder); s.readErr == nil {
			s.merge(entries, scopes, now)
		}
	})
	for key, r := range m.current.Load().records {
		if s := m.current.Load(); r.unsaved && s.damaged[key] == nil && s.isWritable(now) {
			_, _ = m.save(ctx, r) // A failure is in the snapshot, and a conflict is settled by the next refresh.
		}
	}
}

// merge takes in a listing of the store. A record that only this replica has stays if it is an account or a newer certificate.
func (s *snapshot) merge(entries []store.Entry, scopes []scope, now time.Time) {
	wanted := map[string]bool{}
	for _, each := range scopes {
		wanted[each.folder()] = true
	}
	known := s.records
	s.records, s.damaged, s.isRead = map[string]*record{}, map[string]error{}, true
	for _, entry := range entries {
		if r := known[entry.Key]; r != nil && r.version == entry.Version && !r.unsaved {
			s.records[entry.Key] = r
		} else if !wanted[path.Dir(entry.Key)+"/"] {
			continue
		} else if r, err := decode(entry); err != nil {
			s.damaged[entry.Key] = err
		} else {
			s.records[entry.Key] = r
		}
	}
	for key, own := range known {
		switch stored := s.records[key]; {
		case !wanted[own.folder()]:
			delete(s.records, key)
		case len(own.Names) == 0 && stored == nil, own.isValid(now) && own.isNewerThan(stored):
			s.records[key] = own.replacing(stored)
		}
	}
}

// save writes a record over the version that it has, and returns it as it is stored.
func (m *mirror) save(ctx context.Context, r *record) (saved *record, err error) {
	m.edit(func(s *snapshot) {
		entry := store.Entry{Key: r.storeKey(), Value: r.encode(), Version: r.version}
		var stored store.Entry
		if err = m.store.Swap(ctx, entry); err == nil {
			stored, err = m.store.Get(ctx, entry.Key)
		}
		if err == nil && stored.Value != entry.Value {
			err = store.ErrConflict
		}
		s.noteWrite(ctx, err)
		if err == nil {
			saved = new(*r)
			saved.version, saved.unsaved, s.records[entry.Key] = stored.Version, false, saved
		}
	})
	return saved, err
}

// remove deletes a record, unless it has changed.
func (m *mirror) remove(ctx context.Context, r *record) {
	m.edit(func(s *snapshot) {
		err := m.store.Swap(ctx, store.Entry{Key: r.storeKey(), Version: r.version})
		s.noteWrite(ctx, err)
		if err == nil {
			delete(s.records, r.storeKey())
		}
	})
}

// lock takes the lock that ordering needs, or returns an error.
func (m *mirror) lock(ctx context.Context) (held context.Context, unlock func(), err error) {
	held, unlock, err = m.store.TryLock(ctx, storeFolder)
	if err != nil && !errors.Is(err, store.ErrLocked) {
		m.edit(func(s *snapshot) { s.noteWrite(ctx, fmt.Errorf("taking its lock: %w", err)) })
	}
	return held, unlock, err
}

// noteWrite takes the outcome of a write. A conflict shows that the store works.
func (s *snapshot) noteWrite(ctx context.Context, err error) {
	switch {
	case err == nil || errors.Is(err, store.ErrConflict):
		s.writeErr = nil
	case ctx.Err() == nil:
		s.writeErr, s.failedAt = err, time.Now()
	}
}

// failure returns what is wrong with the store. A write that is no longer tried again is forgotten.
func (s *snapshot) failure(now time.Time) error {
	if now.Sub(s.failedAt) > time.Minute {
		return s.readErr
	}
	return cmp.Or(s.readErr, s.writeErr)
}
