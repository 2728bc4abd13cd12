// Package storetest has the contract that every backend of the store must keep.
package storetest

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/muster/muster/internal/store"
)

// Contract tests an empty store. Each call of open returns a client of it, as another replica would have.
func Contract(t *testing.T, open func() *store.Store) {
	t.Helper()
	t.Run("swap", func(t *testing.T) { testSwap(t, open(), open()) })
	t.Run("list", func(t *testing.T) { testList(t, open(), open()) })
	t.Run("contention", func(t *testing.T) { testContention(t, open) })
	t.Run("lock", func(t *testing.T) { testLock(t, open(), open()) })
}

func get(t *testing.T, s *store.Store, key string) store.Entry {
	t.Helper()
	entry, err := s.Get(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	return entry
}

func swap(t *testing.T, s *store.Store, entry store.Entry, value string, want error) {
	t.Helper()
	entry.Value = value
	if err := s.Swap(t.Context(), entry); !errors.Is(err, want) {
		t.Fatalf("writing %.20q at version %d: got %v, want %v", value, entry.Version, err, want)
	}
}

func testSwap(t *testing.T, a, b *store.Store) {
	absent := get(t, a, "swap/key")
	if absent != (store.Entry{Key: "swap/key"}) {
		t.Fatalf("an absent key is %+v", absent)
	}
	const text = "zwölf \"quoted\"\r\n<&>"
	swap(t, a, absent, text, nil)
	swap(t, b, absent, "second", store.ErrConflict)
	first := get(t, b, "swap/key")
	if first.Value != text || first.Version == 0 {
		t.Fatalf("got %+v", first)
	}
	largest := strings.Repeat("x", store.MaxValue)
	swap(t, b, first, largest, nil)
	swap(t, a, first, "stale", store.ErrConflict)
	swap(t, a, first, "", store.ErrConflict)
	second := get(t, a, "swap/key")
	if second.Value != largest {
		t.Fatalf("got %d bytes, want %d", len(second.Value), len(largest))
	}
	swap(t, a, second, "", nil)
	swap(t, b, second, "after its deletion", store.ErrConflict)
	if gone := get(t, b, "swap/key"); gone != absent {
		t.Fatalf("a deleted key is %+v", gone)
	}
	for _, bad := range []store.Entry{{Key: "../up", Value: "x"}, {Key: "a.b", Value: "x"}, {Key: "swap/big", Value: largest + "x"}} {
		if a.Swap(t.Context(), bad) == nil {
			t.Errorf("%s was written", bad.Key)
		}
	}
}

func testList(t *testing.T, a, b *store.Store) {
	expect := func(keys ...string) {
		t.Helper()
		var want []store.Entry
		for _, key := range keys {
			want = append(want, get(t, a, key))
		}
		if got, err := b.List(t.Context(), "list"); err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	}
	expect()
	for _, key := range []string{"list/b", "list/a/deep", "listing/other"} {
		swap(t, a, store.Entry{Key: key}, key, nil)
	}
	expect("list/a/deep", "list/b")
	swap(t, a, get(t, a, "list/b"), "changed", nil)
	expect("list/a/deep", "list/b")
	swap(t, a, get(t, a, "list/a/deep"), "", nil)
	expect("list/b")
}

// testContention has several replicas count up one value, which loses a step if two swaps of one version succeed.
func testContention(t *testing.T, open func() *store.Store) {
	const replicas, steps = 4, 5
	var counting sync.WaitGroup
	for range replicas {
		s := open()
		counting.Go(func() {
			for done := 0; done < steps; {
				entry, err := s.Get(t.Context(), "counter")
				if err == nil {
					count, _ := strconv.Atoi(entry.Value)
					entry.Value = strconv.Itoa(count + 1)
					err = s.Swap(t.Context(), entry)
				}
				if err == nil {
					done++
				} else if !errors.Is(err, store.ErrConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	counting.Wait()
	if got := get(t, open(), "counter").Value; got != strconv.Itoa(replicas*steps) {
		t.Errorf("counted to %s, want %d", got, replicas*steps)
	}
}

func testLock(t *testing.T, a, b *store.Store) {
	for _, pair := range [][2]*store.Store{{a, b}, {b, a}} {
		held, unlock, err := pair[0].TryLock(t.Context(), "one")
		if err != nil {
			t.Fatal(err)
		}
		for _, s := range pair {
			if _, _, err := s.TryLock(t.Context(), "one"); !errors.Is(err, store.ErrLocked) {
				t.Fatalf("taking a lock that is held: %v", err)
			}
		}
		_, unlockOther, err := pair[1].TryLock(t.Context(), "other")
		if err != nil || held.Err() != nil {
			t.Fatalf("taking another lock: %v; the first: %v", err, held.Err())
		}
		unlockOther()
		unlock()
		if held.Err() == nil {
			t.Fatal("the context outlasts its lock")
		}
	}
}
