package routespec

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

// Role is what a key is for, and so what it costs to be without it.
type Role string

// The roles.
const (
	// Ask keys each make a route of their kind. They and Place keys say which requests are its own.
	Ask   Role = "ask"
	Place Role = "place"
	// Guard keys are those of the steps that turn requests away, by their [routing.Role], and middlewares, which may have such steps.
	Guard Role = "guard"
	// Edit keys change what a service is sent, or what it answers.
	Edit Role = "edit"
	// Tune keys leave the meaning of a request alone.
	Tune Role = "tune"
)

// Kinds is a set of the two kinds of route. A UDP route counts as one of TCP.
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

// keysOf lists the keys of a struct's fields, and of the sections below them.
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
			key.Role, key.Kinds = Role(field.Tag.Get("role")), kindsByTag[field.Tag.Get("on")]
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
	valueType := key.fields[len(key.fields)-1].Type
	if key.TakesEntry {
		valueType = valueType.Elem()
	}
	value, err := parse(valueType, text)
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
		if field.Type() == reflect.TypeFor[Registered]() {
			field = r.Registered.value(key.Section)
		}
		if isSet(field) {
			keys = append(keys, key)
		}
	}
	return keys
}

// stepKey is a key, of the tags and of the configuration file alike, that asks for the step of a filter.
type stepKey struct {
	// field is what the key would be as a field of [Steps]. Its name is the key.
	field   reflect.StructField
	kind    *routing.Kind[routing.Step]
	compile func(value reflect.Value, scope Scope) (routing.Step, error)
}

var (
	// stepKeys are the registered keys, in the order of their stages.
	stepKeys []stepKey
	// listed says that someone has seen the keys, and would miss any that came later.
	listed atomic.Bool

	rolesOfSteps = map[routing.Role]Role{routing.Tune: Tune, routing.Edit: Edit, routing.Limit: Guard, routing.Guard: Guard}
)

// Register adds a key, whose value has type V, to every route and middleware. A pointer to a struct makes a section,
// with a key for each field that has a yaml tag. A zero value counts as no key at all, so a number for which 0 is a
// mistake needs a pointer too. The step that compile returns is validated afterwards.
//
// The key's role, and the routes that it suits, are those of its step, whose kind must be registered. Register is for
// init functions, and panics at a mistake.
func Register[V any, S routing.Step](name string, compile func(V, Scope) (S, error)) {
	var step S
	kind, on := routing.KindOf(step), "http"
	switch zero := reflect.Zero(reflect.TypeFor[V]()); {
	case indexOfStepKey(name) >= 0 || listed.Load() || routing.CheckRegistered(step) != nil:
		panic(fmt.Sprintf("routespec: key %s must be registered once, after its step and before any key is read", name))
	case kind.Role >= routing.Limit && (zero.CanInt() || zero.CanUint() || zero.CanFloat()):
		panic(fmt.Sprintf("routespec: key %s needs a pointer, or else 0 would leave its route open", name))
	case routing.SuitsTCP(step):
		on = ""
	}
	tag := reflect.StructTag(fmt.Sprintf("yaml:%q role:%q on:%q", name, rolesOfSteps[kind.Role], on))
	stepKeys = append(stepKeys, stepKey{
		field: reflect.StructField{Name: name, Type: reflect.TypeFor[V](), Tag: tag}, kind: kind,
		compile: func(value reflect.Value, scope Scope) (routing.Step, error) {
			return compile(value.Interface().(V), scope)
		},
	})
	slices.SortStableFunc(stepKeys, func(a, b stepKey) int {
		return cmp.Or(cmp.Compare(a.kind.Stage, b.kind.Stage), cmp.Compare(a.kind.Name, b.kind.Name))
	})
}

func indexOfStepKey(name string) int {
	return slices.IndexFunc(stepKeys, func(key stepKey) bool { return key.field.Name == name })
}

// Registered has a pointer to the value of each registered key that a route sets, by the key's name. It is a [yamlfile.Inline].
type Registered map[string]any

// Fields lists the registered keys.
func (*Registered) Fields() (fields []reflect.StructField) {
	listed.Store(true)
	for _, key := range stepKeys {
		fields = append(fields, key.field)
	}
	return fields
}

// Field returns the variable of a registered key, and makes it if there is none yet.
func (r *Registered) Field(name string) reflect.Value {
	if *r == nil {
		*r = Registered{}
	}
	if (*r)[name] == nil {
		(*r)[name] = reflect.New(stepKeys[indexOfStepKey(name)].field.Type).Interface()
	}
	return r.value(name)
}

func (r Registered) value(name string) reflect.Value {
	return reflect.Indirect(reflect.ValueOf(r[name]))
}

// isSet reports whether a key's variable exists and is not zero.
func isSet(value reflect.Value) bool { return value.IsValid() && !value.IsZero() }
