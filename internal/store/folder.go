package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/muster/muster/internal/files/atomicfile"
	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/statefile"
	"github.com/muster/muster/internal/wakeup"
)

// Folder is the backend that keeps each value in a file below a path, which it makes if need be. Replicas can share it
// wherever flock works between them.
type Folder string

func (f Folder) path(key string) string { return filepath.Join(string(f), filepath.FromSlash(key)) }

// Get implements [Backend]. A version is a hash of the value.
func (f Folder) Get(_ context.Context, key string) (Entry, error) {
	data, err := filesize.Limit(MaxValue).ReadFile(f.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return Entry{Key: key}, nil
	} else if err != nil {
		return Entry{}, err
	}
	sum := sha256.Sum256(data)
	return Entry{Key: key, Value: string(data), Version: binary.BigEndian.Uint64(sum[:]) | 1}, nil
}

// List implements [Backend]. It passes over the files with a dot in their names, which are drafts or somebody else's.
func (f Folder) List(ctx context.Context, prefix string) (entries []Entry, err error) {
	files, err := os.ReadDir(f.path(prefix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, file := range files {
		found := make([]Entry, 1)
		switch key := prefix + file.Name(); {
		case strings.Contains(file.Name(), "."):
		case file.IsDir():
			found, err = f.List(ctx, key+"/")
		default:
			found[0], err = f.Get(ctx, key)
		}
		if err != nil {
			return nil, err
		}
		if len(found) > 0 && found[0].Version != 0 {
			entries = append(entries, found...)
		}
	}
	return entries, nil
}

// Swap implements [Backend]. One lock orders all writes.
func (f Folder) Swap(ctx context.Context, entry Entry) error {
	lock, err := statefile.Lock(f.path("_writing"))
	for errors.Is(err, statefile.ErrLocked) && wakeup.Sleep(ctx, 5*time.Millisecond) {
		lock, err = statefile.Lock(f.path("_writing"))
	}
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	present, err := f.Get(ctx, entry.Key)
	switch path := f.path(entry.Key); {
	case err != nil:
		return err
	case present.Version != entry.Version:
		return ErrConflict
	case entry.Value == "":
		return os.RemoveAll(path)
	default:
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		return atomicfile.Write(path, strings.NewReader(entry.Value), 0o600)
	}
}

// Acquire implements [Backend]. The system frees the lock as soon as its process ends.
func (f Folder) Acquire(_ context.Context, key string) (Lease, error) {
	lock, err := statefile.Lock(f.path(key))
	if errors.Is(err, statefile.ErrLocked) {
		return nil, ErrLocked
	}
	return fileLease{lock}, err
}

type fileLease struct{ file io.Closer }

func (fileLease) Renew(context.Context) error     { return nil }
func (l fileLease) Release(context.Context) error { return l.file.Close() }
