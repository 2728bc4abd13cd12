// Package store is the small key-value store in which replicas keep what they must share. It has values with versions,
// compare-and-swap and locks, on Consul's KV store, on Nomad's variables or in a folder.
//
// An error never means that a key is absent, and a store that cannot be read never looks empty.
package store

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

// The limits are those of Nomad's variables, less the room for a prefix.
const (
	MaxValue  = 60 << 10
	maxKey    = 96
	maxPrefix = 31
)

// requestTimeout bounds each operation. It has room for finding out that a first server hangs.
const requestTimeout = 20 * time.Second

// The errors that callers act on.
var (
	ErrConflict = errors.New("another replica has changed it")
	ErrLocked   = errors.New("another replica has the lock")
)

// Entry is a key with its value.
type Entry struct {
	Key string
	// Value is text that is not empty. A key that is absent has none.
	Value string
	// Version changes with the value, in no order. It is 0 for a key that is absent.
	Version uint64
}

// Backend is one kind of store. It takes whole keys, and is safe for concurrent use.
type Backend interface {
	// Get returns the newest value of a key. It fails if it may not read it.
	Get(ctx context.Context, key string) (Entry, error)
	// List returns the entries whose keys start with a prefix that ends in a slash. It may leave out those that it has no right to see.
	List(ctx context.Context, prefix string) ([]Entry, error)
	// Swap writes the entry's value if its key still has that version, and returns [ErrConflict] if not. An empty value deletes the key.
	Swap(ctx context.Context, entry Entry) error
	// Acquire takes a lock for [LeaseTime], or returns [ErrLocked].
	Acquire(ctx context.Context, key string) (Lease, error)
}

// Provider is a catalog's source that can also keep a store.
type Provider interface {
	StoreBackend() Backend
}

// Store is the part of a backend that is under one prefix. It is safe for concurrent use.
//
// A key is words of letters, digits, '_' and '-', with slashes between them. No key may be the start of another's path, and
// no word may start with '_'.
type Store struct {
	backend Backend
	prefix  string
}

var keyForm = regexp.MustCompile(`^[A-Za-z0-9][\w-]*(/[A-Za-z0-9][\w-]*)*$`)

// CheckPrefix says why a prefix cannot be used, if it cannot.
func CheckPrefix(prefix string) error { return check(prefix, maxPrefix) }

func check(key string, limit int) error {
	if len(key) > limit || !keyForm.MatchString(key) {
		return fmt.Errorf("%.80q is not a key: want up to %d letters, digits, '_' and '-', with '/' between words", key, limit)
	}
	return nil
}

// New returns the store under a prefix, which is empty or passes [CheckPrefix].
func New(backend Backend, prefix string) *Store {
	if prefix != "" {
		prefix += "/"
	}
	return &Store{backend, prefix}
}

// Get returns a key's entry, which has version 0 if the key is absent.
func (s *Store) Get(ctx context.Context, key string) (Entry, error) {
	if err := check(key, maxKey); err != nil {
		return Entry{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	entry, err := s.backend.Get(ctx, s.prefix+key)
	entry.Key = key
	return entry, err
}

// Swap writes the entry's value if its key still has that version, and returns [ErrConflict] if not. An empty value deletes the key.
func (s *Store) Swap(ctx context.Context, entry Entry) error {
	if err := check(entry.Key, maxKey); err != nil {
		return err
	}
	if len(entry.Value) > MaxValue {
		return fmt.Errorf("the value of %s is larger than %d KiB", entry.Key, MaxValue>>10)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	entry.Key = s.prefix + entry.Key
	return s.backend.Swap(ctx, entry)
}

// markerName is the name of an entry that every listed folder of keys has. Consul and Nomad answer a token that may not
// list with an empty list, so only one that has the marker is believed.
const markerName = "_marker"

// List returns the entries below a key, sorted. The first call for a key needs the right to write there.
func (s *Store) List(ctx context.Context, key string) ([]Entry, error) {
	if err := check(key, maxKey-len(markerName)-1); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	prefix := s.prefix + key + "/"
	marker := Entry{Key: prefix + markerName, Value: "Muster sees by this entry that it may list the others."}
	isMarker := func(e Entry) bool { return e.Key == marker.Key }
	listed, err := s.backend.List(ctx, prefix)
	if err == nil && !slices.ContainsFunc(listed, isMarker) {
		if err := s.backend.Swap(ctx, marker); err != nil && !errors.Is(err, ErrConflict) {
			return nil, err
		}
		listed, err = s.backend.List(ctx, prefix)
	}
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(listed, isMarker) {
		return nil, fmt.Errorf("the token may not list the keys under %s", prefix)
	}
	var entries []Entry
	for _, entry := range listed {
		if !strings.HasPrefix(path.Base(entry.Key), "_") {
			entry.Key = strings.TrimPrefix(entry.Key, s.prefix)
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, nil
}
