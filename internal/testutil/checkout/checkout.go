// Package checkout finds the repository's files for tests.
package checkout

import (
	"os"
	"path/filepath"
)

// root is found before any test can change the working directory. The paths that the compiler records would not do, since -trimpath removes them.
var root = moduleRoot()

// Path returns the absolute path of a file, given its path in the repository.
func Path(name string) string { return filepath.Join(root, name) }

// moduleRoot returns the nearest folder that has a go.mod, at or above the working directory. It returns "" if there is none.
func moduleRoot() string {
	folder, _ := os.Getwd()
	for ; folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		if _, err := os.Stat(filepath.Join(folder, "go.mod")); err == nil {
			return folder
		}
	}
	return ""
}
