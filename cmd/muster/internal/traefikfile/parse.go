package traefikfile

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/muster/muster/internal/files/textfile"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/yamlfile"
)

// document is one file, parsed.
type document struct {
	path string
	root *yamlfile.Tree
	// unset are the variables that its template asks for, and the environment lacks.
	unset []string
	// blank says that the file has only white space.
	blank bool
}

func isTOML(path string) bool { return strings.EqualFold(filepath.Ext(path), ".toml") }

// isSupported reports whether Traefik reads a file of this name in its folder.
func isSupported(path string) bool {
	return slices.Contains([]string{".toml", ".yaml", ".yml"}, strings.ToLower(filepath.Ext(path)))
}

// parse runs a file as a template, as Traefik does, and reads the result.
func parse(path string, data []byte) (document, error) {
	text, err := textfile.Clean(path, data)
	if err != nil {
		return document{}, err
	}
	doc := document{path: path, blank: strings.TrimSpace(text) == ""}
	rendered, err := doc.render(text)
	if err != nil {
		return doc, err
	}
	if isTOML(path) {
		doc.root, err = parseTOML(path, rendered)
	} else {
		doc.root, err = yamlfile.ParseTree(path, rendered)
	}
	switch {
	case errors.Is(err, yamlfile.ErrEmpty):
		doc.root, err = &yamlfile.Tree{}, nil
	case err != nil && strings.Count(rendered, "\n") != strings.Count(text, "\n"):
		err = fmt.Errorf("%w (lines are counted in what its template gives)", err)
	case err == nil && doc.root.Kind != yamlfile.Mapping:
		err = yamlfile.Position{File: path, Line: doc.root.Line}.Errorf("want keys such as http, tcp and tls")
	}
	return doc, err
}

func parseTOML(path, text string) (*yamlfile.Tree, error) {
	var root map[string]any
	_, err := toml.Decode(text, &root)
	if syntax, isSyntax := errors.AsType[toml.ParseError](err); isSyntax {
		return nil, yamlfile.Position{File: path, Line: syntax.Position.Line}.Errorf("not valid TOML: %s", syntax.Message)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return treeOf("", root), nil
}

// treeOf converts a value of TOML's. The library keeps no lines.
func treeOf(key string, value any) *yamlfile.Tree {
	tree := &yamlfile.Tree{Key: key, Kind: yamlfile.List}
	switch v := value.(type) {
	case map[string]any:
		tree.Kind = yamlfile.Mapping
		tree.Children = lists.Map(slices.Sorted(maps.Keys(v)), func(name string) *yamlfile.Tree { return treeOf(name, v[name]) })
	case []map[string]any:
		tree.Children = lists.Map(v, func(item map[string]any) *yamlfile.Tree { return treeOf("", item) })
	case []any:
		tree.Children = lists.Map(v, func(item any) *yamlfile.Tree { return treeOf("", item) })
	default:
		tree.Kind, tree.Value = yamlfile.Scalar, fmt.Sprint(v)
	}
	return tree
}
