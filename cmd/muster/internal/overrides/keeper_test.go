package overrides

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/store"
)

// hangingFolder is a store that can be made to stop answering.
type hangingFolder struct {
	store.Folder
	hangs atomic.Bool
}

func (f *hangingFolder) Get(ctx context.Context, key string) (store.Entry, error) {
	if f.hangs.Load() {
		<-ctx.Done()
		return store.Entry{}, ctx.Err()
	}
	return f.Folder.Get(ctx, key)
}

func start(t *testing.T, backend store.Backend, stateDir string) (_ *Keeper, stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	k := Open(ctx, Options{Store: store.New(backend, ""), StateDir: stateDir, Logger: zap.NewNop(), Changed: func([]override.Override) {}})
	go k.Run(ctx)
	return k, func() { cancel(); synctest.Wait() }
}

func drainOf(node string) override.Record {
	return override.Record{Override: override.Override{Target: override.Target{Kind: override.Drain, Node: node}}}
}

func put(t *testing.T, k *Keeper, r override.Record) Durability {
	t.Helper()
	durability, err := k.Put(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	return durability
}

func expectAfter(t *testing.T, wait time.Duration, k *Keeper, nodes ...string) {
	t.Helper()
	<-time.After(wait)
	synctest.Wait()
	if got := lists.Map(k.Active(), func(o override.Override) string { return o.Node }); !slices.Equal(got, nodes) {
		t.Fatalf("the drained nodes are %q, want %q", got, nodes)
	}
}

func TestAStoreThatHangsOrIsWipedUndoesNothingAndProlongsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared, state := &hangingFolder{Folder: store.Folder(t.TempDir())}, t.TempDir()
		a, stop := start(t, shared, state)
		b, _ := start(t, shared, t.TempDir())
		brief := drainOf("brief")
		brief.Until = time.Now().Add(15 * time.Second)
		put(t, a, brief)
		if d := put(t, a, drainOf("first")); !d.Shared || d.SaveErr != nil {
			t.Errorf("it has come as far as %+v", d)
		}
		expectAfter(t, 2*time.Second, b, "brief", "first")

		shared.hangs.Store(true)
		if d := put(t, a, drainOf("second")); d.Shared || d.ShareErr == nil {
			t.Errorf("it has come as far as %+v", d)
		}
		stop()
		a, _ = start(t, shared, state)
		expectAfter(t, 0, a, "brief", "first", "second")
		if len(a.Problems()) != 1 {
			t.Errorf("the problems are %v", a.Problems())
		}
		expectAfter(t, 10*time.Second, b, "first")

		if err := os.Remove(filepath.Join(string(shared.Folder), storeKey)); err != nil {
			t.Fatal(err)
		}
		shared.hangs.Store(false)
		expectAfter(t, time.Minute, b, "first", "second")
		if len(a.Problems()) != 0 {
			t.Errorf("the problems are %v", a.Problems())
		}
	})
}

func TestWhatCannotBeReadIsNotOverwritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder, state := t.TempDir(), t.TempDir()
		const newer = `{"version":2}`
		for _, path := range []string{filepath.Join(folder, storeKey), filepath.Join(state, "overrides.state")} {
			if err := os.WriteFile(path, []byte(newer), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		k, _ := start(t, store.Folder(folder), state)
		put(t, k, drainOf("a"))
		expectAfter(t, time.Minute, k, "a")
		for _, path := range []string{filepath.Join(folder, storeKey), filepath.Join(state, "overrides.state.unreadable")} {
			if got, _ := os.ReadFile(path); string(got) != newer || len(k.Problems()) != 2 {
				t.Errorf("%s has %q, and the problems are %v", path, got, k.Problems())
			}
		}
	})
}

func TestAFullLogRefusesADrainAndTakesAnUndo(t *testing.T) {
	k := Open(t.Context(), Options{Logger: zap.NewNop(), Changed: func([]override.Override) {}})
	long := func(i int) override.Record { return drainOf(fmt.Sprint(i, strings.Repeat("x", 4000))) }
	var err error
	for i := 0; err == nil && i < 100; i++ {
		_, err = k.Put(t.Context(), long(i))
	}
	if !errors.Is(err, ErrFull) {
		t.Fatalf("the last drain gave %v", err)
	}
	undo := long(0)
	undo.Undone = true
	put(t, k, undo)
	put(t, k, long(100))
}

func TestTheFirstFormatOfTheStoreIsRead(t *testing.T) {
	folder := store.Folder(t.TempDir())
	const released = `{"version":1,"records":[{"kind":"drain","instance":"api-1","node":"n1","reason":"disk","since":"2026-01-01T12:00:00Z",` +
		`"until":"2999-01-01T00:00:00Z","force":true,"stamp":"2026-01-01T12:00:00Z"},{"kind":"freeze","id":"X","undone":true,"stamp":"2026-01-01T12:00:00Z"}]}`
	if err := folder.Swap(t.Context(), store.Entry{Key: storeKey, Value: released}); err != nil {
		t.Fatal(err)
	}
	active := Open(t.Context(), Options{Store: store.New(folder, ""), Logger: zap.NewNop(), Changed: func([]override.Override) {}}).Active()
	if len(active) != 1 || active[0].Subject() != "instance api-1 on n1" || active[0].Reason != "disk" || !active[0].Force || active[0].Until.Year() != 2999 {
		t.Errorf("%+v are in force", active)
	}
}
