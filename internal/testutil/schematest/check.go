package schematest

import (
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/muster/muster/internal/testutil/manualtest"
	"github.com/muster/muster/internal/yamlfile"
)

var update = flag.Bool("update", false, "rewrite the JSON Schema")

// Schema is a published one.
type Schema struct{ compiled *jsonschema.Schema }

// Current returns the schema in a file of the repository, which must be the one that T and the notes give.
func Current[T any](tb testing.TB, name, title string, notes Notes) Schema {
	tb.Helper()
	want, err := generate(title, reflect.TypeFor[T](), notes)
	if err == nil && *update {
		err = os.WriteFile(manualtest.Path(name), want, 0o600)
	}
	if err != nil {
		tb.Fatal(err)
	}
	if manualtest.File(tb, name).Text != string(want) {
		tb.Fatalf("%s is out of date: run make schemas", name)
	}
	compiled, err := jsonschema.NewCompiler().Compile(manualtest.Path(name))
	if err != nil {
		tb.Fatal(err)
	}
	return Schema{compiled}
}

// Validate judges a YAML or JSON document.
func (s Schema) Validate(document string) error {
	var asJSON yamlfile.JSON
	if err := yamlfile.Decode("the document", []byte(document), &asJSON); err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(string(asJSON)))
	if err != nil {
		return err
	}
	return s.compiled.Validate(value)
}

// Agree checks that the schema and Muster's own reader both give each document the verdict stated.
func (s Schema) Agree(tb testing.TB, read func(document string) error, valid map[string]bool) {
	tb.Helper()
	for document, want := range valid {
		if bySchema, byReader := s.Validate(document), read(document); (bySchema == nil) != want || (byReader == nil) != want {
			tb.Errorf("%s\nwant valid: %t\nthe schema: %v\nthe reader: %v", document, want, bySchema, byReader)
		}
	}
}
