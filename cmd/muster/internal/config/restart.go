package config

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/muster/muster/catalog"
)

// NeedRestart returns, sorted, the keys that differ between two configurations and that only a
// start takes in, and how severe it is to run on without them. It goes by each key's "reload" tag:
//
//	live    a reload applies it.
//	ignore  a running server has no use for it.
//	warn    it needs a restart, but bears neither on where traffic goes nor on who has access.
//
// Any other key needs a restart, and is an error until then. A tag on a section covers all of its keys.
func NeedRestart(started, next *Config) (keys []string, severity catalog.Severity) {
	severity = catalog.SeverityWarning
	for _, s := range root.changed(started.withDefaults(), next.withDefaults()) {
		switch s.Tag.Get("reload") {
		case "live", "ignore":
		case "warn":
			keys = append(keys, s.key)
		default:
			keys, severity = append(keys, s.key), catalog.SeverityError
		}
	}
	if len(started.Marathon.URLs) > 0 && started.ForceHost() != next.ForceHost() {
		keys, severity = append(keys, "address_mode (for Marathon's tasks)"), catalog.SeverityError
	}
	slices.Sort(keys)
	return keys, severity
}

// changed returns the settings at or below s that differ. A section counts as one, unless its keys have reload tags of their own.
func (s *setting) changed(before, after *Config) (changed []*setting) {
	if s.parent == nil || s.Anonymous || s.Type.Kind() == reflect.Struct && s.hasReloadTagWithin() {
		for _, child := range s.children {
			changed = append(changed, child.changed(before, after)...)
		}
		return changed
	}
	same := func(a, b reflect.Value) bool { return reflect.DeepEqual(a.Interface(), b.Interface()) }
	if s.Tag.Get("yaml") == "" || slices.EqualFunc(s.values(before), s.values(after), same) {
		return nil
	}
	return []*setting{s}
}

func (s *setting) hasReloadTagWithin() bool {
	return slices.ContainsFunc(s.children, func(child *setting) bool { return child.Tag.Get("reload") != "" || child.hasReloadTagWithin() })
}

// withDefaults returns a copy in which leaving out these keys is the same as spelling out their defaults.
func (c *Config) withDefaults() *Config {
	filled := *c
	filled.Streams = c.Streams.WithDefaults()
	filled.LogFormat = cmp.Or(c.LogFormat, "text")
	return &filled
}
