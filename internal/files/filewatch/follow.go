package filewatch

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"time"
)

// Follow reports a file's content, or why it cannot be read: at once, and then whenever that is
// different, until ctx ends. It waits for a save that is under way.
func Follow(ctx context.Context, path string, report func(data []byte, err error)) {
	changes := NewNotifier()
	defer changes.Close()
	var (
		reported     bool
		lastData     []byte
		lastFailure  string
		missingSince time.Time
	)
	for {
		// Reading after the watches are placed leaves no gap for a change to slip through.
		changes.Follow(path, []string{path})
		now := time.Now()
		data, err := ReadSettled(path, now, WriterPatience)
		if !errors.Is(err, fs.ErrNotExist) {
			missingSince = time.Time{}
		} else if missingSince.IsZero() {
			missingSince = now
		}
		interval, failure := PollInterval, ""
		if err != nil {
			failure = err.Error()
		}
		if errors.Is(err, ErrBeingWritten) || now.Sub(missingSince) < AbsenceGrace {
			interval = UnsettledInterval
		} else if !reported || failure != lastFailure || !bytes.Equal(data, lastData) {
			reported, lastData, lastFailure = true, data, failure
			report(data, err)
		}
		if !changes.Wait(ctx, interval) {
			return
		}
	}
}
