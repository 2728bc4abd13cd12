package yamlfile

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/muster/muster/internal/text/choice"
)

const (
	// aliasAllowance is how many more values than bytes a file may have. Nested aliases grow exponentially.
	aliasAllowance = 1_000_000
	// bytesPerValue makes a long text count as many values.
	bytesPerValue = 64
	maxMergeDepth = 32
)

const (
	nullTag   = "!!null"
	stringTag = "!!str"
	mergeTag  = "!!merge"
)

// pair is one entry of a mapping. Its place is the key's node.
type pair struct {
	key          string
	place, value *yaml.Node
}

// resolve returns what an alias stands for, or else the node itself, and counts it against the budget.
func (d *decoder) resolve(node *yaml.Node, field string) (*yaml.Node, error) {
	target := node
	if node.Kind == yaml.AliasNode {
		target = node.Alias
	}
	d.budget -= 1 + len(target.Value)/bytesPerValue
	if d.budget < 0 {
		return nil, d.at(node, field).Errorf("aliases expand to more than %d values beyond the file's size in bytes", aliasAllowance)
	}
	return target, nil
}

// pairs lists a mapping's entries, and then those of a "<<" key that its own do not override.
func (d *decoder) pairs(node *yaml.Node, field string) ([]pair, error) {
	found := entries{owners: map[string]int{}, list: make([]pair, 0, len(node.Content)/2)}
	err := d.collect(&found, node, field, 0)
	return found.list, err
}

// entries gathers the pairs of a mapping and of those that are merged into it.
type entries struct {
	list []pair
	// owners has for each key the number of the last mapping that had it.
	owners   map[string]int
	mappings int
}

// collect adds the entries of a mapping whose keys are new. Its depth counts the "<<" keys that led to it.
func (d *decoder) collect(found *entries, node *yaml.Node, field string, depth int) error {
	if node.Kind != yaml.MappingNode {
		return d.at(node, field).Errorf("want keys and values, got %s", describe(node))
	}
	if depth > maxMergeDepth {
		return d.at(node, field).Errorf("<< is nested more than %d deep", maxMergeDepth)
	}
	found.mappings++
	var merged []*yaml.Node
	for entry := range slices.Chunk(node.Content, 2) {
		p, err := d.pairOf(node, entry[0], entry[1], field)
		if err != nil {
			return err
		}
		owner := found.owners[p.key]
		found.owners[p.key] = found.mappings
		switch {
		case owner == found.mappings:
			return d.at(p.place, field).Errorf("the key %s is repeated", choice.Quote(p.key))
		case p.place.Tag == mergeTag:
			sources, err := d.resolve(p.value, field)
			if err != nil {
				return err
			}
			merged = items(sources)
		case owner == 0:
			found.list = append(found.list, p)
		}
	}
	for _, source := range merged {
		source, err := d.resolve(source, field)
		if err != nil {
			return err
		}
		if err := d.collect(found, source, field, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// pairOf reads one entry of a mapping. It takes {port:80} as it is meant, although to YAML that is a
// key with no value.
func (d *decoder) pairOf(mapping, place, value *yaml.Node, field string) (pair, error) {
	key, err := d.resolve(place, field)
	if err != nil {
		return pair{}, err
	}
	if key.Kind != yaml.ScalarNode {
		return pair{}, d.at(place, field).Errorf("want a key, got %s", describe(key))
	}
	name, rest, hasColon := strings.Cut(key.Value, ":")
	if !hasColon || mapping.Style&yaml.FlowStyle == 0 || isQuoted(key) || !isNull(value) || value.Value != "" {
		return pair{key.Value, place, value}, nil
	}
	var document yaml.Node
	if yaml.Load([]byte(rest), &document) != nil || document.Content[0].Kind != yaml.ScalarNode {
		return pair{}, d.at(place, field).Errorf("%s needs a space after its colon", choice.Quote(key.Value))
	}
	value = document.Content[0]
	value.Line = place.Line
	return pair{strings.TrimSpace(name), place, value}, nil
}

// items returns a list's nodes. A single value counts as a list of one.
func items(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.Tag == nullTag
}

// isQuoted reports whether a scalar is in quotes or is a block of text.
func isQuoted(node *yaml.Node) bool {
	return node.Style&^yaml.TaggedStyle != 0
}

// isBlank reports whether a node is null, white space, or an empty list or mapping.
func isBlank(node *yaml.Node) bool {
	return isNull(node) || len(node.Content) == 0 && strings.TrimSpace(node.Value) == ""
}

// describe says what a node is, for an error.
func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.ScalarNode:
		return choice.Quote(node.Value)
	case yaml.SequenceNode:
		return "a list"
	default:
		return "keys and values"
	}
}

// lineOf is the line of a node. That of an indented mapping is its first key's, even after an anchor.
func lineOf(node *yaml.Node) int {
	if node.Kind == yaml.MappingNode && node.Style&yaml.FlowStyle == 0 {
		return node.Content[0].Line
	}
	return node.Line
}
