package manualtest

import (
	"path"
	"strings"
	"testing"
)

// The first line of a YAML block is a comment with one of these names, which says what it is.
const (
	catalogName       = "catalog.yaml"
	configurationName = "muster.yaml"
)

// Catalogs returns the catalog files of the manual and of the examples.
func Catalogs(tb testing.TB) []Piece {
	tb.Helper()
	return yamlFiles(tb, catalogName)
}

// Configurations returns the configuration files of the manual and of the examples.
func Configurations(tb testing.TB) []Piece {
	tb.Helper()
	return yamlFiles(tb, configurationName)
}

func yamlFiles(tb testing.TB, name string) (files []Piece) {
	tb.Helper()
	for _, block := range Blocks(tb, "yaml") {
		if strings.HasPrefix(block.Text, "# "+name) {
			files = append(files, block.Piece)
		}
	}
	for _, example := range Files(tb, "examples", ".yaml") {
		if path.Base(example) == name {
			files = append(files, File(tb, example))
		}
	}
	if len(files) == 0 {
		tb.Fatalf("found no %s", name)
	}
	return files
}
