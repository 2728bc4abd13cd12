package store_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/internal/store"
	"github.com/muster/muster/internal/store/storetest"
)

func TestFolderKeepsTheContract(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "new")
	storetest.Contract(t, func() *store.Store { return store.New(store.Folder(folder), "") })
	for path, want := range map[string]os.FileMode{folder: 0o700, filepath.Join(folder, "counter"): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v; want mode %o", path, info, err, want)
		}
	}
}

func TestAnUnreadableFolderIsNotEmpty(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	s := store.New(store.Folder(path), "")
	_, getErr := s.Get(t.Context(), "a/b")
	_, listErr := s.List(t.Context(), "a")
	if getErr == nil || listErr == nil {
		t.Errorf("Get: %v; List: %v", getErr, listErr)
	}
}

// flakyLock is a backend whose renewals fail on demand.
type flakyLock struct {
	store.Backend
	down atomic.Bool
}

func (f *flakyLock) Acquire(context.Context, string) (store.Lease, error) { return f, nil }
func (f *flakyLock) Release(context.Context) error                        { return nil }

func (f *flakyLock) Renew(context.Context) error {
	if f.down.Load() {
		return errors.New("down")
	}
	return nil
}

func TestALockEndsBeforeAnotherReplicaCanHaveIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &flakyLock{}
		held, unlock, err := store.New(backend, "").TryLock(t.Context(), "lock")
		if err != nil {
			t.Fatal(err)
		}
		defer unlock()
		for _, down := range []bool{false, true, false, false, false} {
			backend.down.Store(down)
			time.Sleep(store.LeaseTime/2 + time.Millisecond)
		}
		if held.Err() != nil {
			t.Fatal("a short outage ended the lock")
		}
		backend.down.Store(true)
		time.Sleep(store.LeaseTime)
		if cause := context.Cause(held); !errors.Is(cause, store.ErrLockLost) {
			t.Fatalf("after a whole lease with no renewal: %v", cause)
		}
	})
}
