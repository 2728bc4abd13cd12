// Package filesize bounds the files that Muster reads, so that a wrong path is an error and does not
// use up its memory.
package filesize

import (
	"fmt"
	"io"
	"os"
)

// Limit is the size in bytes that a kind of file may have.
type Limit int64

// The limits. A document is a catalog, a configuration or any other file that is not named here.
// Certificate also holds for keys, BuiltInCA for the files in --ca-dir, Users for key sets, and Token for passwords.
const (
	Document    Limit = 32 << 20
	Certificate Limit = 4 << 20
	BuiltInCA   Limit = 1 << 20
	Users       Limit = 1 << 20
	Token       Limit = 16 << 10
)

func (l Limit) String() string {
	if l < 1<<20 {
		return fmt.Sprintf("%d KiB", l>>10)
	}
	return fmt.Sprintf("%d MiB", l>>20)
}

func (l Limit) exceededBy(path string) error {
	return fmt.Errorf("%s is larger than the limit of %s", path, l)
}

// ReadFile is [os.ReadFile] within the limit.
func (l Limit) ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return l.Read(file)
}

// Read reads an open file within the limit. It refuses a large regular file without reading it, and a
// pipe once it has given too much.
func (l Limit) Read(file *os.File) ([]byte, error) {
	if info, err := file.Stat(); err == nil && info.Size() > int64(l) {
		return nil, l.exceededBy(file.Name())
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(l)+1))
	if len(data) > int(l) {
		return nil, l.exceededBy(file.Name())
	}
	return data, err
}
