package yamlfile

import "github.com/goccy/go-yaml/token"

// These are checked ahead of the parser, whose work grows with the square of each (go-yaml v1.19).
const (
	maxNesting = 128
	maxKeys    = 4096
)

// blocks are the mappings and lists that indentation holds open, outermost first.
type blocks []struct{ column, keys int }

// enter returns how many keys the block at that column has so far.
func (b *blocks) enter(column int, isKey bool) (keys int) {
	open := *b
	for len(open) > 0 && open[len(open)-1].column > column {
		open = open[:len(open)-1]
	}
	if len(open) == 0 || open[len(open)-1].column < column {
		open = append(open, blocks{{column: column}}...)
	}
	if *b = open; isKey {
		open[len(open)-1].keys++
	}
	return open[len(open)-1].keys
}

func checkShape(name string, tokens token.Tokens) error {
	var open blocks
	// wrappers counts anchors and tags in a row.
	brackets, wrappers, keys := 0, 0, 0
	for i, t := range tokens {
		if t.Type == token.AnchorType || t.Type == token.TagType {
			wrappers++
		} else if i == 0 || tokens[i-1].Type != token.AnchorType {
			wrappers = 0
		}
		switch {
		case t.Type == token.SequenceStartType || t.Type == token.MappingStartType:
			brackets++
		case t.Type == token.SequenceEndType || t.Type == token.MappingEndType:
			brackets = max(0, brackets-1)
		case t.Type == token.SequenceEntryType || brackets == 0 && t.Type == token.MappingKeyType:
			keys = open.enter(t.Position.Column, t.Type == token.MappingKeyType)
		case brackets == 0 && t.Type == token.MappingValueType && i > 0:
			keys = open.enter(tokens[i-1].Position.Column, true)
		}
		switch at := (Position{File: name, Line: t.Position.Line}); {
		case len(open)+brackets+wrappers > maxNesting:
			return at.Errorf("it is nested more than %d deep", maxNesting)
		case keys > maxKeys:
			return at.Errorf("one mapping has more than %d keys", maxKeys)
		}
	}
	return nil
}
