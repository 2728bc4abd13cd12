// Package filewatch follows files that people and tools edit: in place, by rename-saves and by
// symlink swaps. [Follow] decides when to read, and [ReadSettled] and [File] keep half-finished
// saves from being seen.
package filewatch

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// PollInterval is the usual time between scans. Polling covers what raises no event: network
	// file systems, a swapped parent folder, a system that has run out of watches.
	PollInterval = 2 * time.Second
	// unsettledInterval is the time between scans while a save seems to be under way.
	unsettledInterval = 100 * time.Millisecond
	// quietPeriod is the wait after an event, which lets the other steps of one save pass.
	quietPeriod = 25 * time.Millisecond
	// longestBurst bounds that wait in a folder that is never quiet.
	longestBurst = 500 * time.Millisecond
)

// Scan is what one pass over a set of files tells [Follow].
type Scan struct {
	// Paths are the files and folders whose changes call for the next scan. They need not exist.
	Paths []string
	// Unsettled asks for the next scan soon, because a save seems to be under way.
	Unsettled bool
}

// Follow calls scan at once, after each change to the paths that it last returned, and at least once
// in each poll interval, until ctx ends. A call does not mean that anything has changed.
func Follow(ctx context.Context, poll time.Duration, scan func() Scan) {
	var changes notifier
	defer changes.close()
	for last := scan(); ctx.Err() == nil; last = scan() {
		interval := poll
		// A change between the scan and a new watch raises no event.
		grew := changes.watch(last.Paths)
		if grew || last.Unsettled {
			interval = unsettledInterval
		}
		if !changes.wait(ctx, interval) {
			return
		}
	}
}

// notifier waits for changes to files. It watches their folders, since a rename-save replaces the file itself.
type notifier struct {
	// watcher is nil until there is something to watch, and while the system gives none.
	watcher *fsnotify.Watcher
	// names are the base names of the files. Writes to their neighbours are ignored.
	names map[string]bool
}

func (n *notifier) close() {
	if n.watcher != nil {
		_ = n.watcher.Close()
	}
}

// watch moves the watches to these paths and to whatever they link to, and reports whether it added any.
// A failure leaves a path to polling.
func (n *notifier) watch(paths []string) (grew bool) {
	if n.watcher == nil && len(paths) > 0 {
		n.watcher, _ = fsnotify.NewWatcher()
	}
	if n.watcher == nil {
		return false
	}
	n.names = map[string]bool{}
	folders := map[string]bool{}
	for _, path := range paths {
		path, _ = filepath.Abs(path)
		target := realPath(path)
		n.names[filepath.Base(path)], n.names[filepath.Base(target)] = true, true
		folders[realPath(filepath.Dir(path))], folders[filepath.Dir(target)] = true, true
		if info, err := os.Stat(target); err == nil && info.IsDir() {
			folders[target] = true
		}
	}
	before := n.watcher.WatchList()
	for _, folder := range before {
		if !folders[folder] {
			_ = n.watcher.Remove(folder)
		}
	}
	for folder := range folders {
		_ = n.watcher.Add(folder)
	}
	return slices.ContainsFunc(n.watcher.WatchList(), func(folder string) bool { return !slices.Contains(before, folder) })
}

func realPath(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// wait returns true after a burst of events or else after the interval, and false once ctx has ended.
func (n *notifier) wait(ctx context.Context, interval time.Duration) bool {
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
			if event.Has(fsnotify.Write) && !n.names[filepath.Base(event.Name)] {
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
