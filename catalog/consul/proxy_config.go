package consul

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
)

// looseConfig reads free-form settings as Consul does: a key's case does not count, a number may be
// a string, and a block a list of one. Reading a key removes it, so that what is left is unknown.
type looseConfig struct {
	reporter
	where string
	// fold gives all spellings of a key one form.
	fold func(key string) string
	// values has what each layer says of a folded key, the one that wins first.
	values map[string][]configValue
}

// configValue is one setting, with its key as it was spelt.
type configValue struct {
	key string
	raw json.RawMessage
}

// foldProxyKey returns the one spelling of a key of a proxy's config. Consul takes only one such key without its
// underscores.
func foldProxyKey(key string) string {
	if strings.EqualFold(key, "BalanceInboundConnections") {
		return "balance_inbound_connections"
	}
	return strings.ToLower(key)
}

// foldUpstreamKey returns the one spelling of a key of an upstream's config, where MaxConnections is also max_connections.
func foldUpstreamKey(key string) string { return strings.ReplaceAll(strings.ToLower(key), "_", "") }

// config merges layers key by key. An earlier layer wins.
func (r reporter) config(where string, fold func(string) string, layers ...wireConfig) looseConfig {
	c := looseConfig{r, where, fold, map[string][]configValue{}}
	for _, layer := range layers {
		before := maps.Clone(c.values)
		// Of two spellings in one layer, Consul takes the one with capitals.
		for _, key := range slices.Sorted(maps.Keys(layer)) {
			folded, given := fold(key), string(layer[key]) != "null" && string(layer[key]) != `""`
			if given && len(c.values[folded]) == len(before[folded]) {
				c.values[folded] = append(c.values[folded], configValue{key, layer[key]})
			}
		}
	}
	return c
}

// take returns a key's value in each layer that has one.
func (c looseConfig) take(key string) []configValue {
	if len(c.values) == 0 {
		return nil
	}
	key = c.fold(key)
	values := c.values[key]
	delete(c.values, key)
	return values
}

func (c looseConfig) has(key string) bool { return len(c.take(key)) > 0 }

// skip passes over keys that have no bearing on a sidecar.
func (c looseConfig) skip(keys ...string) {
	for _, key := range keys {
		c.take(key)
	}
}

// reportUnknown warns of the keys that are left after every known one has been read.
func (c looseConfig) reportUnknown() {
	for _, key := range slices.Sorted(maps.Keys(c.values)) {
		c.warning(fmt.Sprintf("%s: %.60s is not a key that Muster knows", c.where, c.values[key][0].key), "correct or remove it; it is ignored")
	}
}

func (c looseConfig) reject(value configValue, want string) {
	c.problem(fmt.Sprintf("%s: %s is %.60s: want %s", c.where, value.key, value.raw, want),
		"correct the value; until then the default applies")
}

func (c looseConfig) text(key string) (text string) {
	if values := c.take(key); len(values) > 0 && json.Unmarshal(values[0].raw, &text) != nil {
		c.reject(values[0], "a string")
	}
	return text
}

// json reads Envoy configuration, which is JSON in a string. Any other value comes back as JSON itself and not as nothing,
// since it may have been meant as an access rule.
func (c looseConfig) json(key string) (text string) {
	if values := c.take(key); len(values) > 0 && json.Unmarshal(values[0].raw, &text) != nil {
		return string(values[0].raw)
	}
	return text
}

func (c looseConfig) texts(key string) (texts []string) {
	values := c.take(key)
	if len(values) == 0 || json.Unmarshal(values[0].raw, &texts) == nil {
		return texts
	}
	var only string
	if json.Unmarshal(values[0].raw, &only) != nil {
		c.reject(values[0], "a list of strings")
		return nil
	}
	return []string{only}
}

// count reads a whole number, and also says whether there is one, for the keys where 0 differs from none.
func (c looseConfig) count(key string, limit uint32) (count uint32, given bool) {
	values := c.take(key)
	if len(values) == 0 {
		return 0, false
	}
	number, err := strconv.ParseFloat(strings.Trim(string(values[0].raw), `" `), 64)
	if err != nil || number < 0 || number > float64(limit) || number != math.Trunc(number) {
		c.reject(values[0], fmt.Sprintf("a whole number from 0 to %d", limit))
		return 0, false
	}
	return uint32(number), true
}

func (c looseConfig) number(key string, limit uint32) uint32 {
	number, _ := c.count(key, limit)
	return number
}

func (c looseConfig) milliseconds(key string) time.Duration {
	return time.Duration(c.number(key, math.MaxUint32)) * time.Millisecond
}

// duration reads a text such as "10s", or a number of nanoseconds.
func (c looseConfig) duration(key string) time.Duration {
	values := c.take(key)
	if len(values) == 0 {
		return 0
	}
	text := string(values[0].raw)
	if nanoseconds, err := strconv.ParseFloat(text, 64); err == nil {
		text = strconv.FormatFloat(nanoseconds, 'f', 0, 64) + "ns"
	}
	duration, err := time.ParseDuration(strings.Trim(text, `"`))
	if err != nil || duration != 0 && duration < time.Millisecond {
		c.reject(values[0], `a duration of 1ms or more, such as "10s"`)
		return 0
	}
	return duration
}

// block merges a key's blocks of all layers.
func (c looseConfig) block(key string) looseConfig {
	var layers []wireConfig
	for _, value := range c.take(key) {
		list := make([]wireConfig, 1)
		if json.Unmarshal(value.raw, &list[0]) != nil && (json.Unmarshal(value.raw, &list) != nil || len(list) != 1) {
			c.reject(value, "one block")
			continue
		}
		layers = append(layers, list[0])
	}
	return c.config(c.where+": "+key, c.fold, layers...)
}

func (c looseConfig) protocol(text string) (protocol catalog.Protocol) {
	if text == "" {
		return ""
	}
	if err := protocol.UnmarshalText([]byte(text)); err != nil {
		c.problem(fmt.Sprintf("%s: %v", c.where, err), "correct the value; until then the default applies")
	}
	return protocol
}

func (c looseConfig) exactBalance(key string) bool {
	const exact = "exact_balance"
	text := c.text(key)
	if cmp.Or(text, exact) != exact {
		c.warning(fmt.Sprintf("%s: %s is %.60q: want %s", c.where, key, text, exact), "correct the value; it is ignored")
	}
	return text == exact
}
