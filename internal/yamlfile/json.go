package yamlfile

import (
	"encoding/json"
	"strings"

	"github.com/goccy/go-yaml/ast"
)

// JSON takes keys and values of any shape, and holds them as compact JSON text.
type JSON string

const maxJSONDepth = 100

func (d *decoder) asJSON(node ast.Node, field string, depth int) (json.RawMessage, error) {
	node, err := d.resolve(node, field)
	if err != nil || isNull(node) {
		return json.RawMessage("null"), err
	}
	if depth > maxJSONDepth {
		return nil, d.at(node, field).Errorf("it is nested more than %d deep", maxJSONDepth)
	}
	if list, isList := node.(*ast.SequenceNode); isList {
		values := make([]json.RawMessage, len(list.Values))
		for i, item := range list.Values {
			if values[i], err = d.asJSON(item, field, depth+1); err != nil {
				return nil, err
			}
		}
		return json.Marshal(values)
	}
	if text, isScalar := scalarText(node); isScalar {
		_, quoted := node.(*ast.StringNode)
		_, block := node.(*ast.LiteralNode)
		if bare := json.RawMessage(strings.ToLower(text)); !quoted && !block && json.Valid(bare) {
			return bare, nil
		}
		return json.Marshal(text)
	}
	pairs, err := d.pairs(node, field, 0)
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
