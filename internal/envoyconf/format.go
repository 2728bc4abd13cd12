package envoyconf

import (
	"bytes"
	"encoding/json"

	"github.com/goccy/go-yaml"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// JSON writes a message with the field names of Envoy's docs, and with stable white space.
func JSON(message proto.Message) (json.RawMessage, error) {
	compact, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, compact, "", "  "); err != nil {
		return nil, err
	}
	return append(indented.Bytes(), '\n'), nil
}

// YAML rewrites a JSON document. Envoy's reader takes a bare y, n or 010 for something other than
// text, so every string value is quoted.
func YAML(document []byte) ([]byte, error) {
	var tree yaml.MapSlice
	if err := yaml.UnmarshalWithOptions(document, &tree, yaml.UseOrderedMap()); err != nil {
		return nil, err
	}
	quoted := yaml.CustomMarshaler(func(text string) ([]byte, error) { return json.Marshal(text) })
	return yaml.MarshalWithOptions(tree, yaml.IndentSequence(true), quoted)
}
