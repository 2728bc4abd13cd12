package file

import (
	"strings"
	"testing"

	"github.com/muster/muster/internal/testutil/manualtest"
	"github.com/muster/muster/internal/testutil/schematest"
)

func TestSchema(t *testing.T) {
	prefixes := map[string]string{"Node": "nodes[].", "Service": "services[].", "Instance": "services[].instances[]."}
	notes := schematest.Notes{}
	for _, row := range manualtest.Read(t, "docs/reference/catalog-file.md").Rows {
		if prefix, isKeys := prefixes[row.Head[0]]; isKeys {
			for key := range strings.SplitSeq(row.Cells[0], ", ") {
				notes[prefix+key] = schematest.Note{Description: row.Cells[1], Required: strings.HasPrefix(row.Cells[1], "Required.")}
			}
		}
	}
	schema := schematest.Current[document](t, "docs/schemas/catalog.schema.json", "A catalog file for Muster", notes)

	for _, example := range manualtest.Catalogs(t) {
		if err := schema.Validate(example.Text); err != nil {
			t.Errorf("%s: %v", example.Place, err)
		}
	}
	instance := func(keys string) string {
		return "services: [{name: a, instances: [{address: 10.0.0.1, " + keys + "}]}]"
	}
	schema.Agree(t, func(document string) error {
		_, err := parse("catalog.yaml", []byte(document))
		return err
	}, map[string]bool{
		"services: []":                              true,
		"services: {name: a, tags: one}":            true,
		"nodes: [{name: n1, meta: {a: 2, b: c}}]":   true,
		instance("port: 65535, health: null"):       true,
		instance("health: maintenance"):             true,
		instance("ports: {admin: {host: 1}}"):       true,
		"service: []":                               false,
		"services: [{tags: [a]}]":                   false,
		"nodes: [{address: 10.0.0.1}]":              false,
		"nodes: [{name: n1, meta: {a: [b]}}]":       false,
		instance("prot: 80"):                        false,
		instance("port: 65536"):                     false,
		instance("port: -1"):                        false,
		instance("health: fine"):                    false,
		instance("ports: {admin: {container: 1}}"):  false,
		instance("driver: {address: ::1, port: x}"): false,
	})
}
