package filewatch

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/muster/muster/internal/files/filesize"
)

const (
	// AbsenceGrace covers an editor that moves the old file away before it writes the new one.
	AbsenceGrace = 500 * time.Millisecond
	// WriterPatience is how long a silent writer may keep a file from being read.
	WriterPatience = 30 * time.Second
)

// ErrBeingWritten means that a file should be read again soon.
var ErrBeingWritten = errors.New("the file is being written")

// ReadCredential is [ReadSettled] for a certificate, a key or the like, which is read again at each change.
func ReadCredential(path string, now time.Time) ([]byte, error) {
	// Opening a pipe would block.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	if err := filesize.Certificate.Check(path); err != nil {
		return nil, err
	}
	return ReadSettled(path, now, WriterPatience)
}

// ReadSettled declines a file that is open for writing, as half of a YAML file is often valid.
func ReadSettled(path string, now time.Time, patience time.Duration) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := filesize.Document.Read(f)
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
		return nil, ErrBeingWritten
	}
	return data, nil
}
