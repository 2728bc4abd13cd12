package yamlfile

import (
	"encoding"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/muster/muster/internal/text/choice"
	"github.com/muster/muster/internal/text/suggest"
)

const noValue = "it has no value: give it one, or leave the key out"

// decoder fills Go values from the nodes of one file.
type decoder struct {
	file string
	// budget is how many more values may be read.
	budget  int
	layouts map[reflect.Type]*layout
	// noBlanks is set within a struct that has [NoBlanks].
	noBlanks bool
}

func (d *decoder) at(node *yaml.Node, field string) Position {
	return Position{File: d.file, Line: lineOf(node), Field: field}
}

// decode reads a node into a variable. The field is the node's path, for errors.
func (d *decoder) decode(node *yaml.Node, into reflect.Value, field string) error {
	node, err := d.resolve(node, field)
	if err == nil && d.noBlanks && isBlank(node) {
		return d.at(node, field).Errorf(noValue)
	}
	if err != nil || isNull(node) {
		return err
	}
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	_, readsText := reflect.TypeAssert[encoding.TextUnmarshaler](into.Addr())
	switch {
	case readsText:
	case into.Type() == reflect.TypeFor[JSON]():
		if node.Kind != yaml.MappingNode {
			return d.at(node, field).Errorf("want keys and values, got %s", describe(node))
		}
		text, err := d.asJSON(node, field, 1)
		into.SetString(string(text))
		return err
	case into.Kind() == reflect.Struct:
		return d.decodeStruct(node, into, field)
	case into.Kind() == reflect.Map:
		return d.decodeMap(node, into, field)
	case into.Kind() == reflect.Slice:
		return d.decodeList(node, into, field)
	}
	if node.Kind != yaml.ScalarNode {
		return d.at(node, field).Errorf("want a single value, got %s", describe(node))
	}
	if err := SetScalar(into, strings.TrimSpace(node.Value)); err != nil {
		return &Error{d.at(node, field), err}
	}
	return nil
}

// layout is what a struct's type and tags say. The keys of an embedded struct stand beside the struct's own.
type layout struct {
	keys   []string
	fields map[string]reflect.StructField
	// positions has the index of each field that is a [Position].
	positions [][]int
	noBlanks  bool
}

func (d *decoder) layoutOf(structure reflect.Type) *layout {
	if known := d.layouts[structure]; known != nil {
		return known
	}
	l := &layout{fields: map[string]reflect.StructField{}}
	for _, field := range Fields(structure) {
		switch key := field.Tag.Get("yaml"); {
		case key != "":
			l.keys, l.fields[key] = append(l.keys, key), field
		case field.Type == reflect.TypeFor[Position]():
			l.positions = append(l.positions, field.Index)
		case field.Type == reflect.TypeFor[NoBlanks]():
			l.noBlanks = true
		}
	}
	d.layouts[structure] = l
	return l
}

func (d *decoder) decodeStruct(node *yaml.Node, into reflect.Value, field string) error {
	pairs, err := d.pairs(node, field)
	if err != nil {
		return err
	}
	layout := d.layoutOf(into.Type())
	for _, index := range layout.positions {
		into.FieldByIndex(index).Set(reflect.ValueOf(d.at(node, field)))
	}
	if layout.noBlanks && !d.noBlanks {
		d.noBlanks = true
		defer func() { d.noBlanks = false }()
	}
	for _, p := range pairs {
		target, known := layout.fields[p.key]
		if !known {
			hint := suggest.Fix(p.key, layout.keys, "the keys here are "+strings.Join(layout.keys, ", "))
			return d.at(p.place, field).Errorf("unknown key %s: %s", choice.Quote(p.key), hint)
		}
		if target.Tag.Get("null") == "refused" && isNull(p.value) {
			return d.at(p.place, join(field, p.key)).Errorf(noValue)
		}
		if err := d.decode(p.value, FieldOf(into, target), join(field, p.key)); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) decodeMap(node *yaml.Node, into reflect.Value, field string) error {
	pairs, err := d.pairs(node, field)
	if err != nil {
		return err
	}
	into.Set(reflect.MakeMap(into.Type()))
	for _, p := range pairs {
		value := reflect.New(into.Type().Elem()).Elem()
		if err := d.decode(p.value, value, join(field, p.key)); err != nil {
			return err
		}
		into.SetMapIndex(reflect.ValueOf(p.key), value)
	}
	return nil
}

func (d *decoder) decodeList(node *yaml.Node, into reflect.Value, field string) error {
	values := items(node)
	into.Set(reflect.MakeSlice(into.Type(), len(values), len(values)))
	for i, item := range values {
		itemField := fmt.Sprintf("%s[%d]", field, i)
		if isNull(item) {
			return d.at(item, itemField).Errorf("the item is empty")
		}
		if err := d.decode(item, into.Index(i), itemField); err != nil {
			return err
		}
	}
	return nil
}

// trimZeroFraction removes what tools that hold every number as a float add to a whole one.
func trimZeroFraction(number string) string {
	if whole, found := strings.CutSuffix(number, ".00"); found {
		return whole
	}
	return strings.TrimSuffix(number, ".0")
}

// SetScalar reads one value into a variable, as it would be read from a file.
func SetScalar(into reflect.Value, text string) error {
	if reader, ok := reflect.TypeAssert[encoding.TextUnmarshaler](into.Addr()); ok {
		return reader.UnmarshalText([]byte(text))
	}
	switch {
	case into.Kind() == reflect.String:
		into.SetString(text)
	case into.Type() == reflect.TypeFor[time.Duration]():
		duration, err := time.ParseDuration(text)
		if err != nil || duration < 0 {
			return fmt.Errorf("want a duration with its unit, such as 30s, got %s", choice.Quote(text))
		}
		into.SetInt(int64(duration))
	case into.Kind() == reflect.Bool:
		value, err := ParseBool(text)
		if err != nil {
			return err
		}
		into.SetBool(value)
	case into.CanUint():
		bits := into.Type().Bits()
		number, err := strconv.ParseUint(trimZeroFraction(strings.TrimPrefix(text, "+")), 10, bits)
		if err != nil {
			return fmt.Errorf("want a whole number from 0 to %d, got %s", ^uint64(0)>>(64-bits), choice.Quote(text))
		}
		into.SetUint(number)
	case into.CanInt():
		number, err := strconv.ParseInt(trimZeroFraction(text), 10, into.Type().Bits())
		if err != nil {
			most := int64(math.MaxInt64) >> (64 - into.Type().Bits())
			return fmt.Errorf("want a whole number from %d to %d, got %s", -most-1, most, choice.Quote(text))
		}
		into.SetInt(number)
	case into.CanFloat():
		number, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
			return fmt.Errorf("want a number, got %s", choice.Quote(text))
		}
		into.SetFloat(number)
	default:
		return fmt.Errorf("values of type %s cannot be read", into.Type())
	}
	return nil
}

// ParseBool reads the spellings of true and false that YAML has had, in any case.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("want true or false, got %s", choice.Quote(text))
}

// join adds a key to a field's path.
func join(field, key string) string {
	if field == "" {
		return key
	}
	return field + "." + key
}
