// Package atomicfile replaces a file in one step, so that no reader sees half of it.
package atomicfile

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Write puts content into a hidden draft beside the path, and renames that over it. Its errors name no file,
// since the draft's random name would make each failure read as a new one.
func Write(path string, content io.Reader, mode os.FileMode) error {
	draft, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err == nil {
		defer func() { _ = draft.Cleanup() }()
		_, err = io.Copy(draft, content)
	}
	if err == nil {
		err = draft.CloseAtomicallyReplace()
	}
	return cmp.Or(errors.Unwrap(err), err)
}
