package traefikimport

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/traefik/paerser/types"
	"go.yaml.in/yaml/v4"
)

// section is a mapping of the document that is being written. Its keys keep the order in which they are added. Each method
// that adds one takes a comment, and leaves the key out if its value is zero.
type section struct{ node *yaml.Node }

func newSection() section { return section{&yaml.Node{Kind: yaml.MappingNode}} }

func textNode(value string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
	// A bare :80 is valid YAML, but some readers take it for a symbol.
	if strings.HasPrefix(value, ":") {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

func (s section) set(key string, value *yaml.Node, comment string) {
	name := textNode(key)
	if value.Kind == yaml.ScalarNode || value.Style == yaml.FlowStyle {
		value.LineComment = comment
	} else {
		name.HeadComment = comment
	}
	s.node.Content = append(s.node.Content, name, value)
}

// literal adds a value that is no text, such as a number, even if it is zero.
func (s section) literal(key, value, comment string) {
	s.set(key, &yaml.Node{Kind: yaml.ScalarNode, Value: value}, comment)
}

func (s section) text(key, value, comment string) {
	if value != "" {
		s.set(key, textNode(value), comment)
	}
}

func (s section) flag(key string, value bool, comment string) {
	if value {
		s.literal(key, "true", comment)
	}
}

func (s section) number(key string, value int, comment string) {
	if value > 0 {
		s.literal(key, strconv.Itoa(value), comment)
	}
}

func (s section) duration(key string, value types.Duration, comment string) {
	if value > 0 {
		s.text(key, time.Duration(value).String(), comment)
	}
}

// timeout adds a time that was given, even if it is zero.
func (s section) timeout(key string, value *types.Duration, comment string) {
	if value != nil {
		s.text(key, max(0, time.Duration(*value)).String(), comment)
	}
}

func (s section) list(key string, values []string, comment string) {
	list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, value := range values {
		list.Content = append(list.Content, textNode(value))
	}
	if len(values) > 0 {
		s.set(key, list, comment)
	}
}

func (s section) find(key string) *yaml.Node {
	for pair := range slices.Chunk(s.node.Content, 2) {
		if pair[0].Value == key {
			return pair[1]
		}
	}
	return nil
}

// section returns the mapping under a key, and adds it if it is new. One that stays empty is not written.
func (s section) section(key, comment string) section {
	if s.find(key) == nil {
		s.set(key, newSection().node, comment)
	}
	return section{s.find(key)}
}

// add appends a mapping to the list under a key, and returns it.
func (s section) add(key string, item section, comment string) section {
	if s.find(key) == nil {
		s.set(key, &yaml.Node{Kind: yaml.SequenceNode}, "")
	}
	list := s.find(key)
	item.node.HeadComment = comment
	list.Content = append(list.Content, item.node)
	return item
}

// addNamed is add for a new mapping with a name.
func (s section) addNamed(key, name, comment string) section {
	item := s.add(key, newSection(), comment)
	item.text("name", name, "")
	return item
}

// encode writes the section as a document, under a comment.
func (s section) encode(heading string) ([]byte, error) {
	dropEmptySections(s.node)
	body, err := yaml.Dump(s.node,
		yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1), yaml.WithQuotePreference(yaml.QuoteDouble))
	var document []byte
	for line := range strings.Lines(heading) {
		document = append(document, strings.TrimSpace("# "+line)+"\n"...)
	}
	return slices.Concat(document, []byte("\n"), body), err
}

func dropEmptySections(node *yaml.Node) {
	for _, child := range node.Content {
		dropEmptySections(child)
	}
	if node.Kind != yaml.MappingNode {
		return
	}
	var kept []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[1].Kind != yaml.MappingNode || len(pair[1].Content) > 0 {
			kept = append(kept, pair...)
		}
	}
	node.Content = kept
}
