package deploy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/go-viper/mapstructure/v2"
	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/hcl"

	"github.com/muster/muster/internal/model/preview"
	"github.com/muster/muster/internal/text/suggest"
)

// block is a part of a file whose keys may be spelt as in an agent's configuration or as in its API.
type block = map[string]any

// unreadKeys are valid in a file and have no bearing here. The API's types lack some of them.
var unreadKeys = []string{"check", "checks", "token"}

// registrationsIn reads an agent's configuration in HCL or JSON, or a request to its API.
func registrationsIn(f file) (registrations []preview.Registration, err error) {
	var whole block
	if f.isJSON {
		err = json.Unmarshal([]byte(f.text), &whole)
	} else {
		whole, err = decodeHCL(f.text)
	}
	if err != nil {
		return nil, err
	}
	var agent struct {
		Service, Services []api.AgentServiceRegistration
	}
	others := maps.Clone(whole)
	maps.DeleteFunc(whole, func(key string, _ any) bool { return !sameKey(key, "service") && !sameKey(key, "services") })
	if len(whole) == 0 {
		whole = block{"service": others}
	}
	if err := decodeBlock(whole, &agent); err != nil {
		return nil, err
	}
	ids := map[string]bool{}
	for _, service := range slices.Concat(agent.Service, agent.Services) {
		id := cmp.Or(service.ID, service.Name)
		switch {
		case service.Name == "":
			return nil, errors.New(`a service has no "name"`)
		case ids[id]:
			return nil, fmt.Errorf("two services have the ID %q, and an agent keeps only one", id)
		}
		ids[id] = true
		registration := preview.Registration{Origin: f.name}
		encoded, err := json.Marshal(service)
		if err := cmp.Or(err, json.Unmarshal(encoded, &registration)); err != nil {
			return nil, err
		}
		registrations = append(registrations, registration)
	}
	return registrations, nil
}

func decodeHCL(text string) (whole block, err error) {
	// The library panics on some escapes in a string, such as \777.
	defer func() {
		if recover() != nil {
			err = errors.New("it is not valid HCL: look at the escapes in its strings")
		}
	}()
	err = hcl.Decode(&whole, text)
	return whole, err
}

// sameKey reports whether a key, in either spelling, names a field of Consul's API types.
func sameKey(key, field string) bool {
	return strings.EqualFold(strings.ReplaceAll(key, "_", ""), field)
}

// decodeBlock fills a struct from a block. It refuses unknown keys, as an agent does.
func decodeBlock[T any](from block, into *T) error {
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{Result: into, MatchName: sameKey, DecodeHook: reshape})
	if err != nil {
		return err
	}
	err = decoder.Decode(from)
	if first, ok := errors.AsType[*mapstructure.DecodeError](err); ok {
		return fmt.Errorf("%s: %w", snakeCase(first.Name()), first.Unwrap())
	}
	return err
}

// reshape is a decode hook. It turns into one block the list that HCL makes of every block, and into a list
// the single block that JSON may give in place of one.
func reshape(_, to reflect.Type, value any) (any, error) {
	for to.Kind() == reflect.Pointer {
		to = to.Elem()
	}
	isBlock := to.Kind() == reflect.Struct || to.Kind() == reflect.Map
	switch given := value.(type) {
	case []block:
		if isBlock {
			merged := block{}
			for _, part := range given {
				maps.Copy(merged, part)
			}
			return reshape(nil, to, merged)
		}
	case block:
		switch to.Kind() {
		case reflect.Slice:
			return []block{given}, nil
		case reflect.Struct:
			return knownKeys(given, to)
		}
	}
	return value, nil
}

// knownKeys returns a block without the keys that have no bearing here, or an error for one that the struct lacks.
func knownKeys(given block, of reflect.Type) (block, error) {
	var fields []string
	for field := range of.Fields() {
		fields = append(fields, snakeCase(field.Name))
	}
	known := block{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		_, isField := of.FieldByNameFunc(func(field string) bool { return sameKey(key, field) })
		switch meant := suggest.Closest(key, fields); {
		case slices.Contains(unreadKeys, strings.ToLower(key)):
		case isField:
			known[key] = given[key]
		case meant != "":
			return nil, fmt.Errorf("unknown key %q: did you mean %q?", key, meant)
		default:
			return nil, fmt.Errorf("unknown key %q", key)
		}
	}
	return known, nil
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

func snakeCase(name string) string {
	return strings.ToLower(wordStart.ReplaceAllString(name, "${1}_$2"))
}
