package filewatch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/muster/muster/internal/files/filesize"
)

const (
	// AbsenceGrace is how long a file may be missing before it counts as gone. Some editors move
	// the old file away before they write the new one.
	AbsenceGrace = 500 * time.Millisecond
	// WriterPatience is how long a silent writer may keep a file from being read.
	WriterPatience = 30 * time.Second
)

// ErrBeingWritten means that a file should be read again soon.
var ErrBeingWritten = errors.New("the file is being written")

// ReadSettled reads a file, unless it is open for writing and has changed within patience. Half of a
// YAML file is often valid.
func ReadSettled(path string, limit filesize.Limit, now time.Time, patience time.Duration) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := limit.Read(f)
	if err != nil {
		return nil, err
	}
	writing := openForWriting(f)
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	// A pipe has no size, and cannot be read a second time.
	resized := info.Mode().IsRegular() && info.Size() != int64(len(data))
	if (writing || resized) && now.Sub(info.ModTime()) < patience {
		return nil, fmt.Errorf("%s: %w", path, ErrBeingWritten)
	}
	return data, nil
}

// File is a document as its last finished save left it. The zero value has yet to be read.
type File struct {
	// Data is the content, unless Err says why there is none.
	Data []byte
	Err  error

	known        bool
	missingSince time.Time
}

// Refresh reads the file again, and reports whether Data or Err have changed. While the file is being
// written or has only just gone, it changes neither and reports that the file is unsettled.
func (f *File) Refresh(path string, now time.Time, patience time.Duration) (changed, unsettled bool) {
	data, err := ReadSettled(path, filesize.Document, now, patience)
	return f.Update(data, err, now)
}

// Update is [File.Refresh] for a caller that has read the file itself.
func (f *File) Update(data []byte, err error, now time.Time) (changed, unsettled bool) {
	if errors.Is(err, fs.ErrNotExist) {
		f.missingSince = cmp.Or(f.missingSince, now)
	} else {
		f.missingSince = time.Time{}
	}
	justGone := f.known && now.Sub(f.missingSince) < AbsenceGrace
	if justGone || errors.Is(err, ErrBeingWritten) {
		return false, true
	}
	changed = !f.known || !bytes.Equal(data, f.Data) || fmt.Sprint(err) != fmt.Sprint(f.Err)
	f.Data, f.Err, f.known = data, err, true
	return changed, false
}

// Missing reports whether the last refresh found no file, for however short a time.
func (f *File) Missing() bool { return !f.missingSince.IsZero() }

// FollowFile reports one document's content, or why it cannot be read: at once, and then whenever that
// is different, until ctx ends.
func FollowFile(ctx context.Context, path string, report func(data []byte, err error)) {
	var file File
	Follow(ctx, PollInterval, func() Scan {
		changed, unsettled := file.Refresh(path, time.Now(), WriterPatience)
		if changed {
			report(file.Data, file.Err)
		}
		return Scan{Paths: []string{path}, Unsettled: unsettled}
	})
}
