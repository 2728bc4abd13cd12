package routespec

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/muster/muster/internal/yamlfile"
)

// Role is what a key is for, and so what it costs to be without it.
type Role string

// The roles.
const (
	// Ask keys each make a route of their kind. They and Place keys say which requests are its own.
	Ask   Role = "ask"
	Place Role = "place"
	// Guard keys limit who gets through.
	Guard Role = "guard"
	// Edit keys change what a service is sent, or what it answers.
	Edit Role = "edit"
	// Tune keys leave the meaning of a request alone.
	Tune Role = "tune"
)

// Kinds is a set of kinds of route.
type Kinds uint8

// The kinds.
const (
	HTTP Kinds = 1 << iota
	TCP
	Both = HTTP | TCP
)

// Key is one value of a [Route].
type Key struct {
	// Name is the words that lead to the value, joined by dots. Section is the first of them.
	Name, Section string
	Role          Role
	Kinds         Kinds
	// TakesEntry says that the name of a header or a query parameter follows.
	TakesEntry bool
	fields     []int
}

// Keys are in the order of the fields.
var Keys = keysOf(reflect.TypeFor[Route](), Key{})

func keysOf(section reflect.Type, parent Key) (keys []Key) {
	for _, field := range reflect.VisibleFields(section) {
		word := cmp.Or(field.Tag.Get("yaml"), field.Tag.Get("tag"))
		if word == "" {
			continue
		}
		key := parent
		key.Name, key.fields = parent.Name+"."+word, slices.Concat(parent.fields, field.Index)
		if parent.Name == "" {
			key.Name, key.Section, key.Role = word, word, Role(field.Tag.Get("role"))
			key.Kinds = map[string]Kinds{"http": HTTP, "tcp": TCP, "": Both}[field.Tag.Get("on")]
		}
		if key.TakesEntry = field.Type.Kind() == reflect.Map; field.Type.Kind() == reflect.Pointer {
			keys = append(keys, keysOf(field.Type.Elem(), key)...)
		} else {
			keys = append(keys, key)
		}
	}
	return keys
}

// Lookup finds a key in any case. The entry keeps its own.
func Lookup(text string) (key Key, entry string, found bool) {
	for _, key := range Keys {
		if len(text) < len(key.Name) || !strings.EqualFold(text[:len(key.Name)], key.Name) {
			continue
		}
		rest := text[len(key.Name):]
		if entry, dotted := strings.CutPrefix(rest, "."); key.TakesEntry && dotted && entry != "" || !key.TakesEntry && rest == "" {
			return key, entry, true
		}
	}
	return Key{}, "", false
}

// Set reads a key's value from one line of text, in which commas divide a list. On an error the
// route stays as it was.
func (r *Route) Set(key Key, entry, text string) error {
	value, err := parse(key.valueType(), text)
	if err != nil {
		return err
	}
	into := reflect.ValueOf(r).Elem()
	for _, index := range key.fields {
		if into.Kind() == reflect.Pointer && into.IsNil() {
			into.Set(reflect.New(into.Type().Elem()))
		}
		into = reflect.Indirect(into).Field(index)
	}
	if !key.TakesEntry {
		into.Set(value)
		return nil
	}
	if into.IsNil() {
		into.Set(reflect.MakeMap(into.Type()))
	}
	into.SetMapIndex(reflect.ValueOf(entry), value)
	return nil
}

func (k Key) valueType() reflect.Type {
	kind := reflect.TypeFor[Route]().FieldByIndex(k.fields).Type
	if k.TakesEntry {
		return kind.Elem()
	}
	return kind
}

func parse(kind reflect.Type, text string) (reflect.Value, error) {
	value := reflect.New(kind).Elem()
	if kind.Kind() != reflect.Slice {
		if text == "" {
			return value, errEmpty
		}
		return value, yamlfile.SetScalar(value, text)
	}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		one, err := parse(kind.Elem(), item)
		if err != nil {
			return value, err
		}
		value = reflect.Append(value, one)
	}
	if value.Len() == 0 {
		return value, errors.New("the list is empty")
	}
	return value, nil
}

// given lists one key of each section that has a value.
func (r *Route) given() (keys []Key) {
	for _, key := range Keys {
		section := reflect.ValueOf(r).Elem()
		for _, index := range key.fields {
			if section.Kind() == reflect.Struct {
				section = section.Field(index)
			}
		}
		if !section.IsZero() && (len(keys) == 0 || keys[len(keys)-1].Section != key.Section) {
			keys = append(keys, key)
		}
	}
	return keys
}
