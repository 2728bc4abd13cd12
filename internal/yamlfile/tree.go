package yamlfile

import (
	"go.yaml.in/yaml/v4"
)

// Tree is a value in a file whose keys no struct describes, such as another tool's.
type Tree struct {
	// Key is the value's key in its mapping, and Line is where that stands, or 0 if it is not known.
	Key  string
	Line int
	Kind TreeKind
	// Value is a scalar's text.
	Value string
	// Children are a list's items or a mapping's entries, in order. Those that are null are left out.
	Children []*Tree
}

// TreeKind is the form of a [Tree].
type TreeKind uint8

// The forms.
const (
	Mapping TreeKind = iota
	List
	Scalar
)

// ParseTree reads the text of the named file, with its aliases and merge keys spelt out.
func ParseTree(name, text string) (*Tree, error) {
	root, err := parse(name, text)
	if err != nil {
		return nil, err
	}
	d := &decoder{file: name, budget: len(text) + aliasAllowance}
	return d.tree(pair{place: root, value: root}, "", 0)
}

// tree returns the tree of one entry, or nil if it is null.
func (d *decoder) tree(entry pair, field string, depth int) (*Tree, error) {
	node, err := d.resolve(entry.value, field)
	switch {
	case err != nil || isNull(node):
		return nil, err
	case depth > maxNesting:
		return nil, &Error{d.at(node, ""), errTooDeep}
	}
	tree := &Tree{Key: entry.key, Line: lineOf(entry.place)}
	var entries []pair
	switch node.Kind {
	case yaml.ScalarNode:
		tree.Kind, tree.Value = Scalar, node.Value
	case yaml.SequenceNode:
		tree.Kind = List
		for _, item := range node.Content {
			entries = append(entries, pair{place: item, value: item})
		}
	default:
		if entries, err = d.pairs(node, field); err != nil {
			return nil, err
		}
	}
	for _, entry := range entries {
		within := field
		if tree.Kind == Mapping {
			within = join(field, entry.key)
		}
		child, err := d.tree(entry, within, depth+1)
		if err != nil {
			return nil, err
		}
		if child != nil {
			tree.Children = append(tree.Children, child)
		}
	}
	return tree, nil
}
