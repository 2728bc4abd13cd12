// Package yamlfile reads the YAML and JSON files that users write, into structs with yaml tags.
//
// It is lenient about form and strict about meaning. Encodings, line endings, quoted numbers and
// a single value where a list belongs all read the same as a clean file. An unknown key or a bad
// value is an [Error] with its line and field.
package yamlfile

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/muster/muster/internal/files/textfile"
)

// ErrEmpty is the cause of an [Error] for a file with no content.
var ErrEmpty = errors.New("the file is empty")

// Position is a place in a file. A struct with an untagged field of this type is told its own.
type Position struct {
	File string
	Line int
	// Field is a path such as services[1].instances[0].
	Field string
}

// NoBlanks makes an empty value a mistake, anywhere within the struct that embeds it. It is for keys
// that would leave something open by being absent, as a failed template might have them. For a single
// key, the field tag null:"refused" does the same, but lets an empty string or list pass.
type NoBlanks struct{}

// Errorf returns an [Error] at this position.
func (p Position) Errorf(format string, args ...any) error {
	return &Error{Position: p, Err: fmt.Errorf(format, args...)}
}

// Key is the position of one of the keys here, as far as that is known.
func (p Position) Key(key string) Position {
	p.Field = join(p.Field, key)
	return p
}

// Error is a mistake in a file.
type Error struct {
	Position
	Err error
}

func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place += fmt.Sprintf(":%d", e.Line)
	}
	if e.Field != "" {
		place += ": " + e.Field
	}
	return place + ": " + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// Decode reads the content of the named file into a struct. Fields that it lacks keep their values.
func Decode[T any](name string, data []byte, into *T) error {
	text, err := textfile.Clean(name, data)
	if err != nil {
		return err
	}
	root, err := parse(name, text)
	if err != nil {
		return err
	}
	d := &decoder{file: name, budget: len(text) + aliasAllowance, layouts: map[reflect.Type]*layout{}}
	return d.decode(root, reflect.ValueOf(into).Elem(), "")
}

// Inline is a field that stands for keys which other packages declare. They are read as if they were fields of its struct.
type Inline interface {
	// Fields lists the keys, each with a name, a type and a yaml tag. It is called on a zero value.
	Fields() []reflect.StructField
	// Field returns the variable for one of them, by its name.
	Field(name string) reflect.Value
}

// Fields lists a struct's fields, those of the structs that it embeds, and in place of an [Inline] field its keys.
func Fields(structure reflect.Type) (fields []reflect.StructField) {
	for _, field := range reflect.VisibleFields(structure) {
		inline, isInline := reflect.TypeAssert[Inline](reflect.New(field.Type))
		if !isInline {
			fields = append(fields, field)
			continue
		}
		for _, key := range inline.Fields() {
			key.Index = field.Index
			fields = append(fields, key)
		}
	}
	return fields
}

// FieldOf returns the variable for one of a struct's [Fields].
func FieldOf(structure reflect.Value, field reflect.StructField) reflect.Value {
	value := structure.FieldByIndex(field.Index)
	if inline, isInline := reflect.TypeAssert[Inline](value.Addr()); isInline {
		return inline.Field(field.Name)
	}
	return value
}
