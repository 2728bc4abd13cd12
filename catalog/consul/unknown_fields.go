package consul

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// unused is a field that is known to have no bearing on a sidecar. Its value is not kept.
type unused struct{}

// UnmarshalJSON takes any value.
func (*unused) UnmarshalJSON([]byte) error { return nil }

// decodeKnown decodes JSON, and lists the fields that are set in it and that the target has no place for.
// A later Consul may have added them.
func decodeKnown[T any](data []byte, target *T) (unknown []string, err error) {
	if err := json.Unmarshal(data, target); err != nil {
		return nil, err
	}
	return slices.Compact(unknownFields(data, reflect.TypeFor[T](), "")), nil
}

// unknownFields lists the paths of the fields that are set in JSON, and that a type has no place for.
func unknownFields(data json.RawMessage, known reflect.Type, prefix string) (unknown []string) {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	switch kind := known.Kind(); {
	case known == reflect.TypeFor[unused]() || known == reflect.TypeFor[json.RawMessage]():
	case kind == reflect.Pointer:
		return unknownFields(data, known.Elem(), prefix)
	case kind == reflect.Slice && json.Unmarshal(data, &items) == nil:
		for _, item := range items {
			unknown = append(unknown, unknownFields(item, known.Elem(), prefix)...)
		}
	case kind == reflect.Map && json.Unmarshal(data, &fields) == nil:
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			unknown = append(unknown, unknownFields(fields[key], known.Elem(), prefix)...)
		}
	case kind == reflect.Struct && json.Unmarshal(data, &fields) == nil:
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			field, ok := known.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, key) })
			if ok && !field.Anonymous {
				unknown = append(unknown, unknownFields(fields[key], field.Type, prefix+key+".")...)
			} else if isSet(fields[key]) {
				unknown = append(unknown, prefix+key)
			}
		}
	}
	return unknown
}

// isSet reports whether JSON has anything but zero values, which Consul writes for what nobody has chosen.
func isSet(data json.RawMessage) bool {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	switch text := string(data); {
	case slices.Contains([]string{"", "null", "false", "0", `""`, `"0s"`}, text):
		return false
	case json.Unmarshal(data, &fields) == nil:
		return slices.ContainsFunc(slices.Collect(maps.Values(fields)), isSet)
	case json.Unmarshal(data, &items) == nil:
		return len(items) > 0
	}
	return true
}
