package statefile

import (
	"context"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/wakeup"
)

const (
	// minPause is the least time between two saves.
	minPause = 250 * time.Millisecond
	// restFactor keeps encoding to a twentieth of the time, however large the value. The wait for the
	// disk does not count, or one slow sync would leave the next changes unsaved for seconds.
	restFactor = 20
	// refreshInterval is the longest time between two saves, which bounds how stale the times in a value get.
	refreshInterval = time.Minute
	retryInterval   = 5 * time.Second
	asideSuffix     = ".unreadable"
)

// Keeper saves a changing value in the background, and turns every failure into a problem.
// Changed and Problems are safe for concurrent use.
type Keeper[T any] struct {
	file     File[T]
	changed  chan struct{}
	problems *problem.Log[string]
	// unreadable says that the file is one that could not be loaded, and setAside that it has been moved.
	unreadable, setAside bool
}

// NewKeeper returns the keeper of a file, which it does not touch yet.
func NewKeeper[T any](file File[T], logger *zap.Logger) *Keeper[T] {
	return &Keeper[T]{file: file, changed: make(chan struct{}, 1), problems: problem.NewLog[string](logger)}
}

// Load returns the saved value, or nil unless there is a sound file. It must come before Run.
func (k *Keeper[T]) Load() *T {
	k.file.removeDrafts()
	value, err := k.file.Load()
	if err != nil {
		k.unreadable = true
		k.report("load", err.Error(), "none of it is used, and the next save moves it to "+k.file.Path+asideSuffix+": delete that file")
	}
	return value
}

// Changed asks for a save. It does not wait.
func (k *Keeper[T]) Changed() { wakeup.Signal(k.changed) }

// Problems lists what is wrong with the file.
func (k *Keeper[T]) Problems() []catalog.Problem { return k.problems.All() }

// Run saves what snapshot returns, unless that is nil, until ctx ends and then once more.
func (k *Keeper[T]) Run(ctx context.Context, snapshot func() *T) {
	for next := refreshInterval; ; {
		wakeup.Await(ctx, k.changed, next)
		start, last := time.Now(), ctx.Err() != nil
		next = refreshInterval
		rest := minPause
		if value := snapshot(); value != nil {
			taking := time.Since(start)
			encoding, err := k.save(value)
			rest = max(rest, restFactor*(taking+encoding))
			if err != nil {
				next = retryInterval
			}
		}
		if last {
			return
		}
		wakeup.Sleep(ctx, rest)
	}
}

// save is [File.Save], which first moves an unreadable file aside, and keeps the problems up to date.
func (k *Keeper[T]) save(value *T) (encoding time.Duration, err error) {
	aside := k.file.Path + asideSuffix
	if _, err := os.Lstat(aside); k.setAside && err != nil {
		k.problems.Set("load", nil)
	}
	// A newer Muster, or a person, may still make something of it.
	if k.unreadable {
		_ = os.Rename(k.file.Path, aside) // If that fails, so does saving.
	}
	if encoding, err = k.file.Save(value); err != nil {
		k.report("save", "it cannot be written: "+err.Error(),
			"make room or correct the folder; until then a restart would find an older state, or none")
		return encoding, err
	}
	k.unreadable, k.setAside = false, k.setAside || k.unreadable
	k.problems.Set("save", nil)
	return encoding, nil
}

func (k *Keeper[T]) report(step, cause, fix string) {
	k.problems.Set(step, []catalog.Problem{{
		Subject: "saved state " + k.file.Path, Source: "state", Cause: cause, Fix: fix, Severity: catalog.SeverityWarning,
	}})
}
