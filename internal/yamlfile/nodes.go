package yamlfile

import (
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"

	"github.com/muster/muster/internal/choice"
)

// aliasAllowance is how many values aliases may add to a file. Nested aliases grow exponentially.
const aliasAllowance = 1_000_000

// bytesPerValue makes a long text count as many.
const bytesPerValue = 64

const maxMergeDepth = 32

type pair struct {
	key   string
	place ast.Node
	value ast.Node
}

type anchors map[string][]*ast.AnchorNode

func anchorsOf(root ast.Node) anchors {
	found := anchors{}
	for _, node := range ast.Filter(ast.AnchorType, root) {
		if anchor, ok := node.(*ast.AnchorNode); ok {
			name := anchor.Name.GetToken().Value
			found[name] = append(found[name], anchor)
		}
	}
	return found
}

// resolve looks through anchors, aliases and tags.
func (d *decoder) resolve(node ast.Node, field string) (ast.Node, error) {
	for {
		if d.budget--; d.budget < 0 {
			return nil, d.at(node, field).Errorf("aliases expand to more than %d values", aliasAllowance)
		}
		switch wrapper := node.(type) {
		case *ast.AnchorNode:
			node = wrapper.Value
		case *ast.TagNode:
			node = wrapper.Value
		case *ast.MappingKeyNode:
			node = wrapper.Value
		case *ast.AliasNode:
			anchor := d.anchors.before(wrapper)
			if anchor == nil {
				return nil, d.at(node, field).Errorf("%s refers to no earlier anchor; put it in quotes if it is text", wrapper)
			}
			node = anchor
		default:
			text, _ := scalarText(node)
			d.budget -= len(text) / bytesPerValue
			return node, nil
		}
	}
}

func (a anchors) before(alias *ast.AliasNode) *ast.AnchorNode {
	for _, anchor := range slices.Backward(a[alias.Value.GetToken().Value]) {
		if anchor.GetToken().Position.Offset < alias.GetToken().Position.Offset {
			return anchor
		}
	}
	return nil
}

// pairs lists a mapping's entries, with those of a "<<" key that its own do not override.
func (d *decoder) pairs(node ast.Node, field string, depth int) ([]pair, error) {
	mapping, ok := node.(ast.MapNode)
	if !ok {
		return nil, d.at(node, field).Errorf("want keys and values, got %s", describe(node))
	}
	if depth > maxMergeDepth {
		return nil, d.at(node, field).Errorf("<< is nested more than %d deep", maxMergeDepth)
	}
	var inherited, own []pair
	for entries := mapping.MapRange(); entries.Next(); {
		if entries.Key().IsMergeKey() {
			more, err := d.merged(entries.Value(), field, depth+1)
			if err != nil {
				return nil, err
			}
			inherited = override(inherited, more)
			continue
		}
		keyNode, err := d.resolve(entries.Key(), field)
		if err != nil {
			return nil, err
		}
		key, ok := scalarText(keyNode)
		if !ok {
			return nil, d.at(entries.Key(), field).Errorf("want a key, got %s", describe(keyNode))
		}
		own = append(own, pair{key: key, place: entries.Key(), value: entries.Value()})
	}
	return override(inherited, own), nil
}

func override(base, with []pair) []pair {
	if len(base) == 0 {
		return with
	}
	replaced := make(map[string]bool, len(with))
	for _, p := range with {
		replaced[p.key] = true
	}
	return append(slices.DeleteFunc(base, func(p pair) bool { return replaced[p.key] }), with...)
}

func (d *decoder) merged(node ast.Node, field string, depth int) (all []pair, err error) {
	if node, err = d.resolve(node, field); err != nil {
		return nil, err
	}
	for _, item := range slices.Backward(items(node)) {
		if item, err = d.resolve(item, field); err != nil {
			return nil, err
		}
		more, err := d.pairs(item, field, depth)
		if err != nil {
			return nil, err
		}
		all = override(all, more)
	}
	return all, nil
}

// items treats a single value as a list of one.
func items(node ast.Node) []ast.Node {
	if sequence, ok := node.(*ast.SequenceNode); ok {
		return sequence.Values
	}
	return []ast.Node{node}
}

// scalarText is a value as it was written, so that 1.10 and 007 survive as text.
func scalarText(node ast.Node) (string, bool) {
	switch scalar := node.(type) {
	case *ast.StringNode:
		return scalar.Value, true
	case *ast.LiteralNode:
		return scalar.Value.Value, true
	case ast.ScalarNode:
		return scalar.GetToken().Value, true
	}
	return "", false
}

func isNull(node ast.Node) bool {
	return node == nil || node.Type() == ast.NullType
}

func isBlank(node ast.Node) bool {
	if mapping, isMapping := node.(*ast.MappingNode); isMapping {
		return len(mapping.Values) == 0
	}
	text, isScalar := scalarText(node)
	return isNull(node) || len(items(node)) == 0 || isScalar && strings.TrimSpace(text) == ""
}

func describe(node ast.Node) string {
	if text, ok := scalarText(node); ok {
		return choice.Quote(text)
	}
	if _, ok := node.(*ast.SequenceNode); ok {
		return "a list"
	}
	return "keys and values"
}

func lineOf(node ast.Node) int {
	if node == nil || node.GetToken() == nil {
		return 0
	}
	return node.GetToken().Position.Line
}
