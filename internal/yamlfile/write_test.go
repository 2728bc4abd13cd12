package yamlfile

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster/muster/internal/testutil/seeded"
)

func TestFromJSONKeepsOrderAndTypes(t *testing.T) {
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
	if got, err := FromJSON([]byte(document)); err != nil || string(got) != want {
		t.Errorf("got\n%s%v\nwant\n%s", got, err, want)
	}
}

// asGo rewrites the escapes that YAML has and Go lacks, or reads as a byte.
var asGo = strings.NewReplacer(`\\`, `\\`, `\0`, `\u0000`, `\e`, `\u001b`, `\N`, `\u0085`, `\_`, `\u00a0`, `\L`, `\u2028`, `\P`, `\u2029`, `\x`, `\u00`)

func TestFromJSONKeepsAnyText(t *testing.T) {
	awkward := rapid.StringOf(rapid.SampledFrom([]rune("a \n\t\r\\\"'#:-{}[],&*!|>%<\x00\x1b\x7f\u0085\u009b\u2028\ufeff\uffff😀")))
	seeded.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(awkward, rapid.String()).Filter(func(s string) bool { return s != "" }).Draw(t, "text")
		document, err := json.Marshal(map[string]string{"id": text})
		if err != nil {
			t.Fatal(err)
		}
		written, err := FromJSON(document)
		if err != nil {
			t.Fatal(err)
		}
		if bytes.ContainsAny(written, "\x7f\u0085\u009b\u2028\ufeff\uffff") {
			t.Fatalf("%q has a character that YAML allows only as an escape", written)
		}
		// Go's reader shares no mistake with the writer.
		if got, err := strconv.Unquote(asGo.Replace(strings.TrimSpace(strings.TrimPrefix(string(written), "id: ")))); err != nil || got != text {
			t.Fatalf("%q was written as %q (%v)", text, written, err)
		}
	})
}
