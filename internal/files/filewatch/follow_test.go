package filewatch

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/muster/muster/internal/files/filesize"
)

func TestFollowReportsEachFinishedSave(t *testing.T) {
	folder := t.TempDir()
	in := func(name string) string { return filepath.Join(folder, name) }
	write := func(name, text string) error { return os.WriteFile(in(name), []byte(text), 0o600) }
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	reports := make(chan string, 16)
	expect := func(want string, steps ...error) {
		t.Helper()
		if err := errors.Join(steps...); err != nil {
			t.Fatal(err)
		}
		select {
		case got := <-reports:
			if got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		case <-ctx.Done():
			t.Fatalf("no report of %q", want)
		}
	}
	err := write("file", "first")
	go FollowFile(ctx, in("file"), func(data []byte, err error) {
		if errors.Is(err, os.ErrNotExist) {
			data = []byte("gone")
		}
		reports <- string(data)
	})
	expect("first", err)
	expect("renamed", write("draft", "renamed"), os.Rename(in("draft"), in("file")))
	expect("moved aside", os.Rename(in("file"), in("backup")), write("draft", "moved aside"), os.Rename(in("draft"), in("file")))
	expect("linked", write("target", "linked"), os.Symlink("target", in("link")), os.Rename(in("link"), in("file")))
	if runtime.GOOS == "linux" {
		writer, err := os.Create(in("target"))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := ReadSettled(in("file"), filesize.Document, time.Now(), WriterPatience); !errors.Is(err, ErrBeingWritten) {
			t.Errorf("a file that is open for writing gives %v", err)
		}
		_, err = writer.WriteString("in place")
		expect("in place", err, writer.Close())
	}
	expect("gone", os.Remove(in("file")))
}

func TestFollowMovesItsWatchesWithTheScan(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	// The file "next" in the first folder leads to the second. With no poll in reach, only events bring a scan.
	var scans int
	Follow(ctx, time.Hour, func() Scan {
		scans++
		create := func(folder, name string) {
			if err := os.WriteFile(filepath.Join(folder, name), nil, 0o600); err != nil {
				t.Error(err)
			}
		}
		switch scans {
		case 1:
			return Scan{Paths: []string{first}}
		case 2: // This one closes the gap before the first watch.
			create(first, "next")
			return Scan{Paths: []string{first}}
		case 4: // This one closes the gap before the second.
			create(second, "last")
		case 5:
			cancel()
		}
		return Scan{Paths: []string{second}}
	})
	if scans != 5 {
		t.Errorf("got %d scans, want 5", scans)
	}
}
