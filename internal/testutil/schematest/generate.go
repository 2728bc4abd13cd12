// Package schematest makes the JSON Schema of a file from the structs that it is read into, for the
// tests that keep those under docs/schemas true.
//
// A schema has each value's plain spelling. Muster also reads others, such as "8080" and yes, and
// has rules between keys that no schema states.
package schematest

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/muster/muster/internal/yamlfile"
)

// Note is what the manual says of a key.
type Note struct {
	Description string
	Required    bool
}

// Notes are by key, in the form gateways[].listeners[].name.
type Notes map[string]Note

type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Type        json.RawMessage    `json:"type,omitempty"`
	Enum        json.RawMessage    `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     *int64             `json:"minimum,omitempty"`
	Maximum     *int64             `json:"maximum,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Others      json.RawMessage    `json:"additionalProperties,omitempty"`
	Definitions map[string]*schema `json:"$defs,omitempty"`
}

// orNull lists JSON values, and null's: a key with no value keeps its default.
func orNull(null string, values ...string) json.RawMessage {
	return json.RawMessage("[" + strings.Join(append(values, null), ",") + "]")
}

func ofTypes(names ...string) *schema {
	return &schema{Type: orNull(`"null"`, `"`+strings.Join(names, `","`)+`"`)}
}

func (s *schema) within(least, most int64) *schema {
	s.Minimum, s.Maximum = &least, &most
	return s
}

type generator struct {
	notes       Notes
	definitions map[string]*schema
	err         error
}

func generate(title string, root reflect.Type, notes Notes) ([]byte, error) {
	g := &generator{notes: notes, definitions: map[string]*schema{}}
	top := g.object(root, "")
	top.Dialect, top.Title, top.Definitions = "https://json-schema.org/draft/2020-12/schema", title, g.definitions
	if g.err != nil {
		return nil, g.err
	}
	text, err := json.MarshalIndent(top, "", "  ")
	return append(text, '\n'), err
}

// define names a schema, so that it is written once.
func (g *generator) define(name string, s *schema) *schema {
	g.definitions[name] = s
	return &schema{Ref: "#/$defs/" + name}
}

func (g *generator) value(t reflect.Type, key string) *schema {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	form, listed := forms[t.String()]
	reader, readsText := reflect.TypeAssert[encoding.TextUnmarshaler](reflect.New(t))
	switch {
	case listed && form == choice:
		return g.choices(reader, key)
	case listed:
		return g.define(string(form), form.schema())
	case readsText:
		g.err = fmt.Errorf("%s: add %s to the forms in internal/testutil/schematest", key, t)
		return &schema{}
	case t == reflect.TypeFor[yamlfile.JSON]():
		return ofTypes("object")
	case t.Kind() == reflect.Struct:
		return g.object(t, key+".")
	case t.Kind() == reflect.Map:
		object := ofTypes("object")
		object.Others, _ = json.Marshal(g.value(t.Elem(), key+".*")) // A schema has nothing that JSON lacks.
		return object
	case t.Kind() == reflect.Slice:
		return g.list(g.value(t.Elem(), key+"[]"), key)
	}
	return g.scalar(t, key)
}

func (g *generator) scalar(t reflect.Type, key string) *schema {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return g.define(string(text), text.schema())
	case t.Kind() == reflect.Bool:
		return g.define("boolean", ofTypes("boolean"))
	case zero.CanFloat():
		return g.define("number", ofTypes("number"))
	case zero.CanUint() && t.Bits() < 64:
		return g.define(t.Kind().String(), ofTypes("integer").within(0, 1<<t.Bits()-1))
	case zero.CanInt() && t.Bits() < 64:
		return g.define(t.Kind().String(), ofTypes("integer").within(-1<<(t.Bits()-1), 1<<(t.Bits()-1)-1))
	}
	g.err = fmt.Errorf("%s: internal/testutil/schematest has no schema for %s", key, t)
	return &schema{}
}

// list also takes a single item, as Muster does.
func (g *generator) list(item *schema, key string) *schema {
	if item.Ref == "" {
		item = g.define(strings.ReplaceAll(key, "[]", "")+".item", item)
	}
	name := strings.TrimSuffix(strings.TrimPrefix(item.Ref, "#/$defs/"), ".item")
	return g.define(name+".list", &schema{AnyOf: []*schema{{Type: json.RawMessage(`["array","null"]`), Items: item}, item}})
}

func (g *generator) object(t reflect.Type, prefix string) *schema {
	object := ofTypes("object")
	object.Properties, object.Others = map[string]*schema{}, json.RawMessage("false")
	for _, field := range yamlfile.Fields(t) {
		name := field.Tag.Get("yaml")
		if name == "" {
			continue
		}
		property, note := g.value(field.Type, prefix+name), g.notes[prefix+name]
		property.Description, object.Properties[name] = note.Description, property
		if note.Required {
			object.Required = append(object.Required, name)
		}
	}
	return object
}
