// Package statefile keeps one value in a file that is either whole or known to be broken.
//
// A file is one line, "muster-state VERSION LENGTH SHA256", and then the value in gob.
package statefile

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/muster/muster/internal/files/atomicfile"
)

const headerFormat = "muster-state %d %d %x\n"

// File is the place of a value, and the version of the format that its type has.
type File[T any] struct {
	Path    string
	Version int
}

// Load reads the value. It returns nil and no error if there is no file.
func (f File[T]) Load() (*T, error) {
	// Opening a pipe would block.
	if info, err := os.Stat(f.Path); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil //nolint:nilnil // A first start is no error.
	} else if err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	data, err := os.ReadFile(f.Path)
	if err != nil {
		return nil, err
	}
	header, body, _ := bytes.Cut(data, []byte("\n"))
	var version, length int
	var sum []byte
	read, _ := fmt.Sscanf(string(header)+"\n", headerFormat, &version, &length, &sum)
	switch actual := sha256.Sum256(body); {
	case version > f.Version:
		return nil, fmt.Errorf("it has format %d, from a newer Muster; this one reads format %d", version, f.Version)
	case read < 3 || version != f.Version:
		return nil, errors.New("it is corrupt: its first line is not that of a saved state")
	case len(body) < length:
		return nil, fmt.Errorf("it is truncated: it has %d of %d bytes", len(body), length)
	case len(body) > length || !bytes.Equal(sum, actual[:]):
		return nil, errors.New("it is corrupt: its checksum is wrong")
	}
	value := new(T)
	if err := gob.NewDecoder(bytes.NewReader(body)).Decode(value); err != nil {
		return nil, fmt.Errorf("it is corrupt: %w", err)
	}
	return value, nil
}

// Save replaces the file in one step, and leaves it as it was if anything fails. It also returns how
// long encoding took, without the wait for the disk.
func (f File[T]) Save(value *T) (encoding time.Duration, err error) {
	start := time.Now()
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(value); err != nil {
		return 0, err
	}
	encoding = time.Since(start)
	return encoding, f.write(&body)
}

// write replaces the file by the header and the body.
func (f File[T]) write(body *bytes.Buffer) error {
	folder := filepath.Dir(f.Path)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	header := fmt.Sprintf(headerFormat, f.Version, body.Len(), sha256.Sum256(body.Bytes()))
	if err := atomicfile.Write(f.Path, io.MultiReader(strings.NewReader(header), body), 0o600); err != nil {
		return err
	}
	// The rename survives a crash only once the folder is synced.
	opened, err := os.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(opened.Sync(), opened.Close())
}

// removeDrafts deletes the drafts that a killed process left.
func (f File[T]) removeDrafts() {
	folder, name := filepath.Split(f.Path)
	entries, _ := os.ReadDir(filepath.Clean(folder)) // Saving says what is wrong with the folder.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "."+name) {
			_ = os.Remove(filepath.Join(folder, entry.Name()))
		}
	}
}

// ErrLocked says that another process owns a state folder.
var ErrLocked = errors.New("another server is using it")

// Lock makes a folder if need be, and owns it until the result is closed or the process ends.
func Lock(folder string) (io.Closer, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	// The file is never removed, as two processes could then each lock a file of that name.
	file, err := os.OpenFile(filepath.Join(folder, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, fmt.Errorf("locking %s: %w", file.Name(), err)
	}
	return file, nil
}
