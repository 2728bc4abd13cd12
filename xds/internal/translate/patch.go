package translate

import (
	"encoding/json"
	"errors"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/muster/muster/internal/envoyconf"
)

// MergePatch applies one JSON merge patch (RFC 7386) to a message.
func MergePatch(message proto.Message, patch []byte) error {
	document, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err != nil {
		return err
	}
	document, err = jsonpatch.MergePatch(document, patch)
	if err != nil {
		return err
	}
	return unmarshalJSON(document, message)
}

// unmarshalJSON decodes a document that Muster has rewritten.
func unmarshalJSON(document []byte, message proto.Message) error {
	if err := protojson.Unmarshal(document, message); err != nil {
		// protojson (google.golang.org/protobuf 1.36) gives a position only in its text, and nobody has seen the document it is in.
		_, cause, found := strings.Cut(err.Error(), "): ")
		if !found {
			return err
		}
		return errors.New(cause)
	}
	return nil
}

// ApplyPatch applies any number of JSON merge patches, one after the other, and validates the result.
func ApplyPatch(message proto.Message, patches string) error {
	if patches == "" {
		return nil
	}
	documents := json.NewDecoder(strings.NewReader(patches))
	for documents.More() {
		var patch json.RawMessage
		if err := documents.Decode(&patch); err != nil {
			return err
		}
		if err := MergePatch(message, patch); err != nil {
			return err
		}
	}
	return validateDeeply(message)
}

// withoutHTTP2Options adapts the patches of an HTTP/2 service to its cluster for upgrades, which speaks HTTP/1.
func withoutHTTP2Options(patches string) string {
	var strip func(value any)
	strip = func(value any) {
		fields, _ := value.(map[string]any)
		delete(fields, "http2_protocol_options")
		for _, field := range fields {
			strip(field)
		}
	}
	var stripped strings.Builder
	documents := json.NewDecoder(strings.NewReader(patches))
	documents.UseNumber()
	for documents.More() {
		var patch any
		if err := documents.Decode(&patch); err != nil {
			return patches
		}
		strip(patch)
		if err := json.NewEncoder(&stripped).Encode(patch); err != nil {
			return patches
		}
	}
	return stripped.String()
}

// validateDeeply validates a message, and each one that is packed in an Any within it.
func validateDeeply(message proto.Message) error {
	return protorange.Range(message.ProtoReflect(), func(at protopath.Values) error {
		last := at.Index(-1)
		if kind := last.Step.Kind(); kind != protopath.RootStep && kind != protopath.AnyExpandStep {
			return nil
		}
		if inner, ok := last.Value.Interface().(protoreflect.Message).Interface().(envoyconf.Message); ok {
			return inner.ValidateAll()
		}
		return nil
	})
}
