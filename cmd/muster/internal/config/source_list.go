package config

import (
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/muster/muster/catalog"
)

// allSources returns the sources of every registered kind, enabled or not, in order of precedence.
func (c *Config) allSources() (all []source) {
	for _, kind := range reflect.ValueOf(c.SourceKeys).Fields() {
		all = append(all, kind.Interface().(sourceKind).sources(c)...)
	}
	return all
}

// HasSource reports whether the configuration names a catalog. If it names one but reads nothing of
// it, [Config.CheckSources] says so.
func (c *Config) HasSource() bool {
	return slices.ContainsFunc(c.allSources(), func(s source) bool { return s.enabled || len(s.addresses) > 0 })
}

// NoSourceError returns the error of a command that needs a catalog and was given none.
func NoSourceError() error {
	var flags []string
	for field := range reflect.TypeFor[SourceKeys]().Fields() {
		first := firstFlagOf(field.Tag.Get("yaml"))
		placeholder, _ := pflag.UnquoteUsage(&pflag.Flag{Usage: first.usage()})
		flags = append(flags, "--"+first.flag+" "+placeholder)
	}
	return Usagef("there is no catalog to read: pass %s or a --config that names one", strings.Join(flags, ", "))
}

// firstFlagOf returns the first setting with a flag that is at or below a key.
func firstFlagOf(key string) *setting {
	return settings[slices.IndexFunc(settings, func(s *setting) bool { return s.flag != "" && strings.HasPrefix(s.key+".", key+".") })]
}

// OpenSources returns the enabled sources, in order of precedence. It reads the files that their keys name.
func (c *Config) OpenSources() (opened []catalog.Source, err error) {
	for _, s := range c.allSources() {
		if !s.enabled {
			continue
		}
		source, err := s.open()
		if err != nil {
			return nil, err
		}
		opened = append(opened, source)
	}
	return opened, nil
}

// SourceNames returns the names of the enabled sources. With none, the sources are yet to come from
// flags, and it returns every name that they could have.
func (c *Config) SourceNames() (names []string) {
	undecided := !c.HasSource()
	for _, s := range c.allSources() {
		if s.enabled || undecided {
			names = append(names, s.name)
		}
	}
	for _, pool := range c.Pools {
		for _, member := range pool.Members {
			if undecided && strings.HasPrefix(member.Source, FileSourcePrefix) {
				names = append(names, member.Source)
			}
		}
	}
	return names
}

// SourceName returns the name of the source that a user means. It differs from what was written
// only for a file:PATH, which may spell the path in another way than the list of files does.
func (c *Config) SourceName(written string) string {
	if path, isFile := strings.CutPrefix(written, FileSourcePrefix); isFile {
		meant, _ := filepath.Abs(path)
		for _, candidate := range c.Files {
			if absolute, err := filepath.Abs(candidate); err == nil && absolute == meant {
				return c.Files.sourceName(candidate)
			}
		}
	}
	return written
}

// SourceAddresses returns the addresses of the catalogs, by a name for messages, such as Consul.
func (c *Config) SourceAddresses() map[string][]string {
	addresses := map[string][]string{}
	for _, s := range c.allSources() {
		addresses[strings.ToUpper(s.name[:1])+s.name[1:]] = s.addresses
	}
	return addresses
}
