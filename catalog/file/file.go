// Package file is the source that reads YAML or JSON: one file, or those in a folder.
//
// It follows edits in place, rename-saves and symlink swaps. A file that is broken, or that is
// still being written, keeps its last good content.
package file

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/files/filewatch"
)

// Options configure the source. Only Path is required.
type Options struct {
	// Path is a catalog file, or a folder whose .yaml, .yml and .json files are read.
	Path string
	// Name tells several file sources apart. The default is "file".
	Name string
}

type source struct {
	options Options
	poll    time.Duration
}

// New returns the source, or an error if there is nothing at the path.
func New(options Options) (catalog.Source, error) {
	if _, err := os.Stat(options.Path); err != nil {
		return nil, fmt.Errorf("catalog file: %w", err)
	}
	return source{options, filewatch.PollInterval}, nil
}

func (s source) Name() string { return cmp.Or(s.options.Name, "file") }

// Location leaves links unresolved, since a new version of a catalog is often put in place by one.
func (s source) Location() catalog.Location {
	path, err := filepath.Abs(s.options.Path)
	if err != nil {
		path = s.options.Path
	}
	return catalog.Location{Addresses: []string{path}}
}

func (s source) Watch(ctx context.Context, to catalog.Sink) {
	sink := &confirmer{Sink: to}
	files := newScanner(s.options.Path)
	var scanning sync.Mutex
	scan := func() filewatch.Scan {
		scanning.Lock()
		defer scanning.Unlock()
		unsettled := files.scan(time.Now(), sink)
		if !unsettled {
			sink.confirmIfDue(time.Now())
		}
		return filewatch.Scan{Paths: append(files.paths(), s.options.Path), Unsettled: unsettled}
	}
	if rescanner, ok := to.(remote.Rescanner); ok {
		rescanner.SetRescan(func() { scan() })
	}
	filewatch.Follow(ctx, s.poll, scan)
}

// confirmer is a sink that remembers its last update, so that it can confirm that nothing has changed since.
type confirmer struct {
	catalog.Sink
	// updatedAt is zero during a failure.
	updatedAt time.Time
	problems  []catalog.Problem
}

func (c *confirmer) Update(update catalog.Update) {
	c.updatedAt, c.problems = time.Now(), slices.Clone(update.Problems)
	c.Sink.Update(update)
}

func (c *confirmer) Fail(err error) {
	c.updatedAt = time.Time{}
	c.Sink.Fail(err)
}

// confirmIfDue sends an empty update if the last is old, and no failure has come since.
func (c *confirmer) confirmIfDue(now time.Time) {
	if !c.updatedAt.IsZero() && now.Sub(c.updatedAt) >= remote.ConfirmInterval {
		c.Update(catalog.Update{Problems: c.problems})
	}
}
