package yamlfile

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// JSON is a field that takes keys and values of any shape, and keeps them as compact JSON text.
type JSON string

const maxJSONDepth = 100

// literal matches the values that JSON is given without quotes. It leaves out 12e345 and longer runs of
// digits, which may be a hash: where Envoy wants a number, it takes one in quotes too.
var literal = regexp.MustCompile(`^(true|false|-?(0|[1-9]\d{0,18})|-?(0|[1-9]\d*)\.\d+(e[-+]?\d+)?)$`)

// asJSON writes a value as JSON. Its depth is 1 where no list or mapping is around it.
func (d *decoder) asJSON(node *yaml.Node, field string, depth int) (json.RawMessage, error) {
	node, err := d.resolve(node, field)
	switch {
	case err != nil || isNull(node):
		return json.RawMessage("null"), err
	case node.Kind == yaml.ScalarNode:
		if bare := strings.ToLower(node.Value); node.Tag != stringTag && !isQuoted(node) && literal.MatchString(bare) {
			return json.RawMessage(bare), nil
		}
		return json.Marshal(node.Value)
	case depth > maxJSONDepth:
		return nil, d.at(node, field).Errorf("it is nested more than %d deep", maxJSONDepth)
	case node.Kind == yaml.SequenceNode:
		values := make([]json.RawMessage, len(node.Content))
		for i, item := range node.Content {
			if values[i], err = d.asJSON(item, field, depth+1); err != nil {
				return nil, err
			}
		}
		return json.Marshal(values)
	}
	pairs, err := d.pairs(node, field)
	if err != nil {
		return nil, err
	}
	object := map[string]json.RawMessage{}
	for _, p := range pairs {
		if object[p.key], err = d.asJSON(p.value, field, depth+1); err != nil {
			return nil, err
		}
	}
	return json.Marshal(object)
}

// parseJSON makes of valid JSON the tree that the YAML library would, with the line of each value.
func parseJSON(name, text string) (*yaml.Node, error) {
	tokens := json.NewDecoder(strings.NewReader(text))
	tokens.UseNumber()
	document := &yaml.Node{}
	open := []*yaml.Node{document}
	for line, read := 1, 0; len(open) > 1 || len(document.Content) == 0; {
		token, err := tokens.Token()
		if err != nil {
			return nil, Position{File: name, Line: line}.Errorf("not valid JSON: %w", err)
		}
		end := int(tokens.InputOffset())
		line, read = line+strings.Count(text[read:end], "\n"), end
		if token == json.Delim('}') || token == json.Delim(']') {
			open = open[:len(open)-1]
			continue
		}
		node, parent := nodeOf(token), open[len(open)-1]
		node.Line, parent.Content = line, append(parent.Content, node)
		if node.Kind == yaml.ScalarNode {
			continue
		}
		if len(open) > maxNesting {
			return nil, &Error{Position{File: name, Line: line}, errTooDeep}
		}
		open = append(open, node)
	}
	return document.Content[0], nil
}

// nodeOf returns the node that a token of JSON begins.
func nodeOf(token json.Token) *yaml.Node {
	switch token {
	case json.Delim('{'):
		return &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	case json.Delim('['):
		return &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: nullTag, Value: "null"}
	}
	if text, ok := token.(string); ok {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: stringTag, Style: yaml.DoubleQuotedStyle, Value: text}
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(token)}
}

// FromJSON rewrites a JSON document as YAML, with its keys in the same order. Every string value is
// quoted, because Envoy's reader takes a bare y, n or 010 for something other than text.
func FromJSON(document []byte) ([]byte, error) {
	root, err := parseJSON("the document", string(document))
	if err != nil {
		return nil, err
	}
	useBlocks(root)
	return yaml.Dump(root,
		yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1), yaml.WithQuotePreference(yaml.QuoteDouble))
}

// useBlocks takes the brackets off every collection, and the quotes off the keys that need none.
func useBlocks(node *yaml.Node) {
	node.Style &^= yaml.FlowStyle
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			child.Style = 0
		}
		useBlocks(child)
	}
}
