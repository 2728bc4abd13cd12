package envoyconf

import (
	"bytes"
	"encoding/json"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// JSON writes a message with the field names of Envoy's docs, and with stable white space.
func JSON(message proto.Message) (json.RawMessage, error) {
	compact, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	return Indent(compact)
}

// Indent gives a JSON document the white space of [JSON].
func Indent(document []byte) (json.RawMessage, error) {
	var indented bytes.Buffer
	err := json.Indent(&indented, document, "", "  ")
	return append(indented.Bytes(), '\n'), err
}
