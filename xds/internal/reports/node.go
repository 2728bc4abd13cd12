package reports

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// decodeNode decodes Envoy's node without its list of extensions, which is nearly all of it and thousands of allocations.
func decodeNode(encoded []byte) (*corev3.Node, error) {
	const extensions = 9
	var kept []byte
	for len(encoded) > 0 {
		id, _, length := protowire.ConsumeField(encoded)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		if id != extensions {
			kept = append(kept, encoded[:length]...)
		}
		encoded = encoded[length:]
	}
	node := &corev3.Node{}
	return node, proto.Unmarshal(kept, node)
}

// cutFirstField cuts off a message's field number 1, if that is a message too. Encoders write fields in the order of their numbers.
func cutFirstField(encoded []byte) (first, rest []byte, err error) {
	id, wireType, n := protowire.ConsumeTag(encoded)
	if id != 1 || wireType != protowire.BytesType {
		return nil, encoded, nil
	}
	first, length := protowire.ConsumeBytes(encoded[n:])
	if length < 0 {
		return nil, nil, protowire.ParseError(length)
	}
	return first, encoded[n+length:], nil
}
