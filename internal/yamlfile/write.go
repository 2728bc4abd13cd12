package yamlfile

import "go.yaml.in/yaml/v4"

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
