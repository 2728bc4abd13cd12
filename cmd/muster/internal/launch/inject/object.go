package inject

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// object is a JSON object whose values stay as they were written, so that an edit loses no unknown field and rounds no number.
type object map[string]json.RawMessage

// key returns the spelling under which the object has a field. Nomad reads names in any case.
func (o object) key(name string) string {
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if strings.EqualFold(key, name) {
			return key
		}
	}
	return name
}

// get decodes a field. It returns the zero value for one that is absent or of another type: [Job] has checked the types of
// those that are edited.
func get[T any](o object, name string) (value T) {
	_ = json.Unmarshal(o[o.key(name)], &value)
	return value
}

// set encodes a field. The values that it is given always encode.
func (o object) set(name string, value any) {
	o[o.key(name)], _ = encode(value, "")
}

func encode(value any, indent string) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(value)
	return text.Bytes(), err
}

// edit changes the object that a path of fields leads to, if there is one.
func (o object) edit(path []string, change func(object)) {
	if len(path) == 0 {
		change(o)
	} else if inner := get[object](o, path[0]); inner != nil {
		inner.edit(path[1:], change)
		o.set(path[0], inner)
	}
}
