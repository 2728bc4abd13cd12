package envoyconf

import (
	"bytes"
	"strconv"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"pgregory.net/rapid"

	"github.com/muster/muster/internal/seeded"
)

func TestPackValidates(t *testing.T) {
	if _, err := Pack(SocketAddress("", 80)); err == nil {
		t.Error("an address with no host was packed")
	}
}

func TestPackGivesEqualBytesForEqualMaps(t *testing.T) {
	node := &corev3.Node{Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{}}}
	for i := range 50 {
		node.Metadata.Fields[strconv.Itoa(i)] = structpb.NewBoolValue(true)
	}
	first := MustPack(node).GetValue()
	for range 10 {
		if !bytes.Equal(first, MustPack(node).GetValue()) {
			t.Fatal("one message was encoded in two ways")
		}
	}
}

func TestJSONHasEnvoysNamesAndFixedSpacing(t *testing.T) {
	const want = `{
  "socket_address": {
    "address": "::1",
    "port_value": 80
  }
}
`
	if got, err := JSON(SocketAddress("::1", 80)); err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestYAMLKeepsOrderAndTypes(t *testing.T) {
	const document = `{"z": "y", "a": ["010", 4294967295, 0.5, true], "empty": {}, "none": [], "@type": "null"}`
	const want = `z: "y"
a:
  - "010"
  - 4294967295
  - 0.5
  - true
empty: {}
none: []
"@type": "null"
`
	if got, err := YAML([]byte(document)); err != nil || string(got) != want {
		t.Errorf("got\n%s%v\nwant\n%s", got, err, want)
	}
}

func TestYAMLKeepsAnyText(t *testing.T) {
	awkward := rapid.StringOf(rapid.SampledFrom([]rune("a \n\t\r\\\"'#:-{}[],&*!|>%<\x00\x1b\x7f\u0085\u009b\u2028\ufeff\uffff😀")))
	seeded.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(awkward, rapid.String()).Filter(func(s string) bool { return s != "" }).Draw(t, "text")
		document, err := JSON(&corev3.Node{Id: text})
		if err != nil {
			t.Fatal(err)
		}
		written, err := YAML(document)
		if err != nil {
			t.Fatal(err)
		}
		if bytes.ContainsAny(written, "\x7f\u0085\u009b\u2028\ufeff\uffff") {
			t.Fatalf("%q has a character that YAML allows only as an escape", written)
		}
		// YAML's double quotes have Go's escapes, and Go's reader shares no mistake with the writer.
		if got, err := strconv.Unquote(strings.TrimSpace(strings.TrimPrefix(string(written), "id: "))); err != nil || got != text {
			t.Fatalf("%q was written as %q (%v)", text, written, err)
		}
	})
}
