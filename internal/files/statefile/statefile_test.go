package statefile

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
)

type content struct{ Text string }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func savedFile(t *testing.T) (File[content], []byte) {
	t.Helper()
	file := File[content]{Path: filepath.Join(t.TempDir(), "new", "state"), Version: 1}
	_, err := file.Save(&content{"first"})
	check(t, err)
	data, err := os.ReadFile(file.Path)
	check(t, err)
	return file, data
}

// keep ends, with its last save, before the folder is removed.
func keep(t *testing.T, k *Keeper[content], text string) {
	t.Helper()
	var running sync.WaitGroup
	running.Go(func() { k.Run(t.Context(), func() *content { return &content{text} }) })
	t.Cleanup(running.Wait)
}

func expectText(t *testing.T, file File[content], want string) {
	t.Helper()
	if got, err := file.Load(); err != nil || got.Text != want {
		t.Errorf("loaded %v, %v; want %q", got, err, want)
	}
}

func expectProblem(t *testing.T, k *Keeper[content], want string) {
	t.Helper()
	if got := k.Problems(); len(got) != min(len(want), 1) || want != "" && !strings.Contains(got[0].Cause, want) {
		t.Errorf("the problems are %v, want %q", got, want)
	}
}

func TestNoCutOrChangedFileLoads(t *testing.T) {
	file, whole := savedFile(t)
	expectText(t, file, "first")
	if info, _ := os.Stat(file.Path); info.Mode().Perm() != 0o600 {
		t.Errorf("its mode is %v", info.Mode())
	}
	for i := range whole {
		changed := bytes.Clone(whole)
		changed[i] ^= 0x41
		for _, data := range [][]byte{whole[:i], changed} {
			check(t, os.WriteFile(file.Path, data, 0o600))
			if got, err := file.Load(); err == nil {
				t.Fatalf("%q loads as %v", data, got)
			}
		}
	}
}

func TestANewerFileIsNamedAndKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, whole := savedFile(t)
		newer := bytes.Replace(whole, []byte("state 1"), []byte("state 2"), 1)
		check(t, os.WriteFile(file.Path, newer, 0o600))
		check(t, os.WriteFile(filepath.Join(filepath.Dir(file.Path), "."+filepath.Base(file.Path)+"1"), nil, 0o600))
		k := NewKeeper(file, zap.NewNop())
		if got := k.Load(); got != nil {
			t.Errorf("loaded %v", got)
		}
		keep(t, k, "second")
		k.Changed()
		synctest.Wait()
		expectText(t, file, "second")
		expectProblem(t, k, "it has format 2, from a newer Muster")
		kept, _ := os.ReadFile(file.Path + asideSuffix)
		if entries, _ := os.ReadDir(filepath.Dir(file.Path)); !bytes.Equal(kept, newer) || len(entries) != 2 {
			t.Errorf("the folder has %v, and set aside is %q", entries, kept)
		}

		check(t, os.Remove(file.Path+asideSuffix))
		<-time.After(2 * refreshInterval)
		expectProblem(t, k, "")
	})
}

func TestAFailedWriteKeepsTheOldFileAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, _ := savedFile(t)
		var usual syscall.Rlimit
		check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
		// As on a full disk, a write then fails half way. The limit is far above the test's own logs.
		const limit = 4 << 20
		long := strings.Repeat("x", limit)
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: limit, Max: usual.Max}))
		k := NewKeeper(file, zap.NewNop())
		keep(t, k, long)
		k.Changed()
		synctest.Wait()
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
		expectProblem(t, k, "it cannot be written: file too large")
		expectText(t, file, "first")

		<-time.After(retryInterval + time.Second)
		expectProblem(t, k, "")
		if got, err := file.Load(); err != nil || got.Text != long {
			t.Errorf("it was not saved: %v", err)
		}
	})
}

func TestABurstIsSavedOnceAndTheLastStateAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, _ := savedFile(t)
		k, saves := NewKeeper(file, zap.NewNop()), ""
		ctx, stop := context.WithCancel(t.Context())
		go k.Run(ctx, func() *content {
			saves += "x"
			return &content{saves}
		})
		for range 100 {
			k.Changed()
			synctest.Wait()
		}
		expectText(t, file, "x")
		stop()
		synctest.Wait()
		expectText(t, file, "xx")
	})
}
