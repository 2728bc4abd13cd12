package routespec

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

// StepKey is a key, of the tags and of the configuration file alike, that asks for a step of type S.
type StepKey[S routing.Step] struct{ stepKey }

// stepKey is a [StepKey] for steps of any type. [Register] fills in kind and kinds.
type stepKey struct {
	name      string
	valueType reflect.Type
	compile   func(value reflect.Value, scope Scope) ([]routing.Step, error)

	kind  *routing.Kind[routing.Step]
	kinds Kinds
}

// NewKey declares a key whose value has type V. A pointer to a struct makes a section, with a key for each
// field that has a yaml tag. A zero value counts as no key at all, so a number for which 0 is a mistake
// needs a pointer too. The step that compile returns is validated afterwards.
func NewKey[V any, S routing.Step](name string, compile func(V, Scope) (S, error)) StepKey[S] {
	return StepKey[S]{stepKey{
		name: name, valueType: reflect.TypeFor[V](),
		compile: func(value reflect.Value, scope Scope) ([]routing.Step, error) {
			step, err := compile(value.Interface().(V), scope)
			return []routing.Step{step}, err
		},
	}}
}

var (
	// stepKeys are the registered keys, in the order of their stages.
	stepKeys []stepKey
	// listed says that someone has seen the keys, and would miss any that came later.
	listed atomic.Bool

	rolesOfSteps = map[routing.Role]Role{routing.Tune: Tune, routing.Edit: Edit, routing.Limit: Guard, routing.Guard: Guard}
)

// Register adds a key to every route and middleware. Its role, and the routes that it suits, are those of its
// step, whose kind must be registered. It is for init functions, and panics at a mistake.
func Register[S routing.Step](key StepKey[S]) {
	var step S
	if stepKeyNamed(key.name) != nil || listed.Load() || routing.CheckRegistered(step) != nil {
		panic(fmt.Sprintf("routespec: key %s must be registered once, after its step and before any key is read", key.name))
	}
	key.kind, key.kinds = routing.KindOf(step), HTTP
	if zero := reflect.Zero(key.valueType); key.kind.Role >= routing.Limit && (zero.CanInt() || zero.CanUint() || zero.CanFloat()) {
		panic(fmt.Sprintf("routespec: key %s needs a pointer, or else 0 would leave its route open", key.name))
	}
	if routing.SuitsTCP(step) {
		key.kinds = Both
	}
	stepKeys = append(stepKeys, key.stepKey)
	slices.SortStableFunc(stepKeys, func(a, b stepKey) int {
		return cmp.Or(cmp.Compare(a.kind.Stage, b.kind.Stage), cmp.Compare(a.kind.Name, b.kind.Name))
	})
}

func init() {
	Register(StepKey[routing.Use]{stepKey{
		name: "middlewares", valueType: reflect.TypeFor[[]string](),
		compile: func(value reflect.Value, _ Scope) (steps []routing.Step, _ error) {
			for _, name := range value.Interface().([]string) {
				steps = append(steps, routing.Use{Middleware: routing.Name{Name: name}})
			}
			return steps, nil
		},
	}})
}

// Registered has a pointer to the value of each registered key that a route sets, by the key's name.
type Registered map[string]any

var _ yamlfile.Inline = (*Registered)(nil)

// Fields lists the registered keys.
func (*Registered) Fields() (fields []reflect.StructField) {
	listed.Store(true)
	for _, key := range stepKeys {
		tag := reflect.StructTag(fmt.Sprintf("yaml:%q", key.name))
		fields = append(fields, reflect.StructField{Name: key.name, Type: key.valueType, Tag: tag})
	}
	return fields
}

// Field returns the variable of a registered key, and makes it if there is none yet.
func (r *Registered) Field(name string) reflect.Value {
	if *r == nil {
		*r = Registered{}
	}
	if (*r)[name] == nil {
		(*r)[name] = reflect.New(stepKeyNamed(name).valueType).Interface()
	}
	return reflect.ValueOf((*r)[name]).Elem()
}

// given returns the value of a key, and reports whether it has one that is not zero.
func (r Registered) given(name string) (reflect.Value, bool) {
	value := reflect.Indirect(reflect.ValueOf(r[name]))
	return value, value.IsValid() && !value.IsZero()
}

// stepKeyNamed returns nil for a key that is not a registered one.
func stepKeyNamed(name string) *stepKey {
	if i := slices.IndexFunc(stepKeys, func(key stepKey) bool { return key.name == name }); i >= 0 {
		return &stepKeys[i]
	}
	return nil
}
