package translate

import (
	"encoding/json"
	"errors"
	"io"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/muster/muster/internal/envoyconf"
)

func MergePatch(message proto.Message, patch []byte) error {
	document, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err != nil {
		return err
	}
	if document, err = jsonpatch.MergePatch(document, patch); err != nil {
		return err
	}
	if err := protojson.Unmarshal(document, message); err != nil {
		// The position would be one in a text that nobody has seen.
		_, cause, found := strings.Cut(err.Error(), "): ")
		if !found {
			return err
		}
		return errors.New(cause)
	}
	return nil
}

// ApplyPatch takes any number of JSON documents, one after the other.
func ApplyPatch(message proto.Message, patches string) error {
	if patches == "" {
		return nil
	}
	for documents := json.NewDecoder(strings.NewReader(patches)); ; {
		var patch json.RawMessage
		err := documents.Decode(&patch)
		if errors.Is(err, io.EOF) {
			return validateDeeply(message)
		}
		if err == nil {
			err = MergePatch(message, patch)
		}
		if err != nil {
			return err
		}
	}
}

// withoutHTTP2Options fits the patches of an HTTP/2 service to its cluster for upgrades, which speaks HTTP/1.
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
	for documents.UseNumber(); documents.More(); {
		var patch any
		if documents.Decode(&patch) != nil {
			return patches
		}
		if strip(patch); json.NewEncoder(&stripped).Encode(patch) != nil {
			return patches
		}
	}
	return stripped.String()
}

// validateDeeply also looks inside each Any.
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
