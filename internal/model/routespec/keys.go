package routespec

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/muster/muster/internal/yamlfile"
)

// Role is what a key is for, and so what it costs to be without it.
type Role string

// The roles.
const (
	// Ask keys each make a route of their kind. They and Place keys say which requests are its own.
	Ask   Role = "ask"
	Place Role = "place"
	// Guard keys are those of the steps that turn requests away. No field has this role: only a step's kind gives it.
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
	// Secret says that no message may quote the value. It comes from the field tag secret:"true".
	Secret bool
	// fields has one for each word of the name.
	fields []reflect.StructField
}

// Keys returns all keys, in the order of their fields. No package may call it while it is initialised, as more may be registered.
var Keys = sync.OnceValue(func() []Key { return keysOf(reflect.TypeFor[Route](), Key{}) })

func keysOf(section reflect.Type, parent Key) (keys []Key) {
	for _, field := range yamlfile.Fields(section) {
		word := cmp.Or(field.Tag.Get("yaml"), field.Tag.Get("tag"))
		if word == "" {
			continue
		}
		key := parent
		key.Name, key.fields = parent.Name+"."+word, append(slices.Clip(parent.fields), field)
		key.TakesEntry, key.Secret = field.Type.Kind() == reflect.Map, field.Tag.Get("secret") == "true"
		if parent.Name == "" {
			key.Name, key.Section = word, word
			key.Role, key.Kinds = roleAndKindsOf(field)
		}
		if field.Type.Kind() == reflect.Pointer && field.Type.Elem().Kind() == reflect.Struct {
			keys = append(keys, keysOf(field.Type.Elem(), key)...)
		} else {
			keys = append(keys, key)
		}
	}
	return keys
}

var kindsByTag = map[string]Kinds{"http": HTTP, "tcp": TCP, "": Both}

// roleAndKindsOf reads the tags of a field of a [Route], or asks the step of a registered key.
func roleAndKindsOf(field reflect.StructField) (Role, Kinds) {
	if key := stepKeyNamed(field.Name); key != nil {
		return rolesOfSteps[key.kind.Role], key.kinds
	}
	return Role(field.Tag.Get("role")), kindsByTag[field.Tag.Get("on")]
}

// Lookup finds a key that is written in any case. The entry is the name that follows it, as it is written.
func Lookup(text string) (key Key, entry string, found bool) {
	for _, key := range Keys() {
		if len(text) < len(key.Name) || !strings.EqualFold(text[:len(key.Name)], key.Name) {
			continue
		}
		rest := text[len(key.Name):]
		entry, dotted := strings.CutPrefix(rest, ".")
		if key.TakesEntry && dotted && entry != "" || !key.TakesEntry && rest == "" {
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
	for _, field := range key.fields {
		if into.Kind() == reflect.Pointer && into.IsNil() {
			into.Set(reflect.New(into.Type().Elem()))
		}
		into = yamlfile.FieldOf(reflect.Indirect(into), field)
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
	kind := k.fields[len(k.fields)-1].Type
	if k.TakesEntry {
		return kind.Elem()
	}
	return kind
}

// parse reads a value of some type from the text of a tag.
func parse(kind reflect.Type, text string) (reflect.Value, error) {
	value := reflect.New(kind).Elem()
	switch {
	case kind.Kind() == reflect.Pointer:
		target, err := parse(kind.Elem(), text)
		return target.Addr(), err
	case kind.Kind() != reflect.Slice && text == "":
		return value, errEmpty
	case kind.Kind() != reflect.Slice:
		return value, yamlfile.SetScalar(value, text)
	}
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		one, err := parse(kind.Elem(), item)
		if err != nil {
			return value, err
		}
		value.Set(reflect.Append(value, one))
	}
	if value.Len() == 0 {
		return value, errors.New("the list is empty")
	}
	return value, nil
}

// given lists the first key of each section that has a value.
func (r *Route) given() (keys []Key) {
	for _, key := range Keys() {
		if len(keys) > 0 && keys[len(keys)-1].Section == key.Section {
			continue
		}
		field := reflect.ValueOf(r).Elem().FieldByIndex(key.fields[0].Index)
		isGiven := !field.IsZero()
		if field.Type() == reflect.TypeFor[Registered]() {
			_, isGiven = r.Registered.given(key.Section)
		}
		if isGiven {
			keys = append(keys, key)
		}
	}
	return keys
}
