package traefikimport

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/muster/muster/internal/files/atomicfile"
	"github.com/muster/muster/internal/files/filesize"
)

// File is a file that an import writes.
type File struct {
	Path    string
	Content []byte
}

// Save writes the document to the output, and its files so that only their owner can read them. If one of them exists with
// other content, it writes nothing.
func (r *Result) Save() error {
	document := File{r.output, r.Document}
	for _, file := range append([]File{document}, r.Files...) {
		if err := file.checkFree(); err != nil {
			return err
		}
	}
	for _, file := range r.Files {
		if err := os.Mkdir(filepath.Dir(file.Path), 0o700); err != nil && !os.IsExist(err) {
			return err
		}
		if err := file.write(0o600); err != nil {
			return err
		}
	}
	return document.write(0o644)
}

// checkFree returns an error if writing the file would lose what is at its path.
func (f File) checkFree() error {
	info, err := os.Lstat(f.Path)
	if os.IsNotExist(err) {
		return nil
	}
	var content []byte
	if err == nil && info.Mode().IsRegular() {
		content, err = filesize.Document.ReadFile(f.Path)
		if err == nil && (len(content) == 0 || bytes.Equal(content, f.Content)) {
			return nil
		}
	}
	return cmp.Or(err, fmt.Errorf("%s exists, and an import overwrites nothing: move it away, or give -o another place", f.Path))
}

func (f File) write(mode fs.FileMode) error {
	if err := atomicfile.Write(f.Path, bytes.NewReader(f.Content), mode); err != nil {
		return fmt.Errorf("cannot write %s: %w", f.Path, err)
	}
	return nil
}
