// Package filewatch follows files that people and tools edit: in place, by rename-saves and by
// symlink swaps.
package filewatch

import (
	"context"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// quietPeriod lets the several steps of one save pass.
	quietPeriod = 25 * time.Millisecond
	// longestBurst bounds the wait in a folder that is never quiet.
	longestBurst = 500 * time.Millisecond
	// PollInterval covers what raises no event: network filesystems, a swapped parent folder,
	// a system that has run out of watches.
	PollInterval = 2 * time.Second
	// UnsettledInterval is for a file that is being written, or that has just gone.
	UnsettledInterval = 100 * time.Millisecond
)

// Notifier says when to scan. It watches folders, since a rename-save replaces the file itself.
type Notifier struct {
	// watcher is nil if the system gives none, and polling is all there is.
	watcher *fsnotify.Watcher
	files   map[string]bool
}

// NewNotifier returns one that follows nothing yet.
func NewNotifier() *Notifier {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return &Notifier{}
	}
	return &Notifier{watcher: watcher}
}

// Close releases the watches.
func (n *Notifier) Close() {
	if n.watcher != nil {
		_ = n.watcher.Close()
	}
}

// Follow watches the folders that hold the paths and whatever they link to.
func (n *Notifier) Follow(root string, paths []string) {
	if n.watcher == nil {
		return
	}
	n.files = map[string]bool{}
	folders := map[string]bool{}
	for _, path := range append(paths, root) {
		path, _ = filepath.Abs(path)
		n.files[filepath.Base(path)] = true
		folders[realPath(filepath.Dir(path))] = true
		target := realPath(path)
		n.files[filepath.Base(target)] = true
		folders[filepath.Dir(target)] = true
	}
	if len(paths) != 1 || paths[0] != root {
		absolute, _ := filepath.Abs(root)
		folders[realPath(absolute)] = true
	}
	// Failures here leave the path to polling.
	for _, watched := range n.watcher.WatchList() {
		if !folders[watched] {
			_ = n.watcher.Remove(watched)
		}
	}
	for folder := range folders {
		_ = n.watcher.Add(folder)
	}
}

func realPath(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// Wait returns true when it is time to scan, and false when ctx has ended.
func (n *Notifier) Wait(ctx context.Context, interval time.Duration) bool {
	var events <-chan fsnotify.Event
	var failures <-chan error
	if n.watcher != nil {
		events, failures = n.watcher.Events, n.watcher.Errors
	}
	due := time.NewTimer(interval)
	defer due.Stop()
	var burstEnd time.Time
	for {
		select {
		case event := <-events:
			if event.Has(fsnotify.Write) && !n.files[filepath.Base(event.Name)] {
				continue
			}
			if burstEnd.IsZero() {
				burstEnd = time.Now().Add(longestBurst)
			}
			due.Reset(min(quietPeriod, time.Until(burstEnd)))
		case <-failures: // Events may have been lost, which the next scan makes up for.
		case <-due.C:
			return true
		case <-ctx.Done():
			return false
		}
	}
}
