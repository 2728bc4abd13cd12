package config

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/catalog/docker"
	"github.com/muster/muster/catalog/file"
	"github.com/muster/muster/catalog/marathon"
	"github.com/muster/muster/catalog/nomad"
	"github.com/muster/muster/internal/files/secretfile"
)

// SourceKeys registers the kinds of source. Each field is a [sourceKind], and their order is their
// precedence. Files come first, so that an operator's file overrides what anyone can register.
type SourceKeys struct {
	Files    Files    `yaml:"files" path:"yes" flag:"file,repeated" help:"catalog file, or a folder of them, at <PATH> (repeatable)"`
	Consul   Consul   `yaml:"consul"`
	Nomad    Nomad    `yaml:"nomad"`
	Marathon Marathon `yaml:"marathon"`
	Docker   Docker   `yaml:"docker"`
}

// sourceKind is the section of the configuration for one kind of source. Its first flag turns the source on.
type sourceKind interface {
	// sources lists each source that the section can give, enabled or not. It reads no file.
	sources(c *Config) []source
}

// source is a catalog that a configuration can ask for.
type source struct {
	// name is what the opened source calls itself, and so what pools and problems call it.
	name    string
	enabled bool
	// addresses are those that Muster dials for it.
	addresses []string
	open      func() (catalog.Source, error)
}

// Files are catalog files, or folders of them.
type Files []string

// FileSourcePrefix begins the name of one of several file sources, and its path follows.
const FileSourcePrefix = "file:"

func (f Files) sources(*Config) (sources []source) {
	if len(f) == 0 {
		return []source{{name: "file"}}
	}
	for _, path := range f {
		open := func() (catalog.Source, error) { return file.New(file.Options{Path: path, Name: f.sourceName(path)}) }
		sources = append(sources, source{name: f.sourceName(path), enabled: true, open: open})
	}
	return sources
}

func (f Files) sourceName(path string) string {
	if len(f) == 1 {
		return "file"
	}
	return FileSourcePrefix + path
}

// Consul says how to reach Consul. Its catalog is a source if Address is set and KVOnly is not.
type Consul struct {
	consul.Options
	KVOnly bool `yaml:"kv_only" flag:"consul-kv-only" help:"read only the tree of --marathon-kv from Consul, and not its catalog"`
}

func (k Consul) sources(*Config) []source {
	open := func() (catalog.Source, error) { return consul.New(k.Options) }
	return []source{{name: "consul", enabled: k.Address != "" && !k.KVOnly, addresses: splitList(k.Address), open: open}}
}

// Nomad says how to reach Nomad, which is a source if Address is set.
type Nomad struct{ nomad.Options }

func (k Nomad) sources(*Config) []source {
	open := func() (catalog.Source, error) { return nomad.New(k.Options) }
	return []source{{name: "nomad", enabled: k.Address != "", addresses: splitList(k.Address), open: open}}
}

// Marathon says how to reach Marathon, which is a source if there are URLs, and marathon-consul's
// tree, which is one if there is a KVPrefix.
type Marathon struct {
	marathon.Options
	PasswordFile string `yaml:"password_file" path:"yes" flag:"marathon-password-file" help:"<FILE> with the password of --marathon-username, unless MUSTER_MARATHON_PASSWORD has it"`
	KVPrefix     string `yaml:"kv_prefix" flag:"marathon-kv" help:"marathon-consul's tree, under <PREFIX> in the Consul that --consul names"`
}

func (k Marathon) sources(c *Config) []source {
	open := func() (_ catalog.Source, err error) {
		options := k.Options
		options.ForceHost = c.ForceHost()
		// The password has no flag and no key, so that it shows in no process list and no shared file.
		options.Password = os.Getenv(variable("marathon-password"))
		if options.Password == "" && k.PasswordFile != "" {
			if options.Password, err = secretfile.ReadPassword(k.PasswordFile); err != nil {
				return nil, fmt.Errorf("marathon: password file: %w", err)
			}
		}
		return marathon.New(options)
	}
	openKV := func() (catalog.Source, error) {
		store, err := consul.NewKV(c.Consul.Options)
		if err != nil {
			return nil, err
		}
		return marathon.NewKV(store, k.KVPrefix)
	}
	return []source{
		{name: "marathon", enabled: len(k.URLs) > 0, addresses: k.URLs, open: open},
		{name: "marathon-kv", enabled: k.KVPrefix != "", open: openKV},
	}
}

// Docker says how to reach Docker's or Podman's engines, which are a source if Address is set.
type Docker struct{ docker.Options }

func (k Docker) sources(*Config) []source {
	open := func() (catalog.Source, error) { return docker.New(k.Options) }
	return []source{{name: "docker", enabled: k.Address != "", addresses: splitList(strings.ReplaceAll(k.Address, "tcp://", "")), open: open}}
}

// ForceHost reports whether Marathon's tasks are reached only by their hosts' addresses.
func (c *Config) ForceHost() bool { return c.AddressMode == catalog.AddressHost }

// CheckSources refuses the keys of one source that are of no use without those of another.
func (c *Config) CheckSources() error {
	switch {
	case c.Marathon.KVPrefix != "" && c.Consul.Address == "":
		return Usagef("--marathon-kv (marathon.kv_prefix) needs the Consul that holds the tree: pass --consul ADDR")
	case c.Consul.KVOnly && c.Marathon.KVPrefix == "":
		return Usagef("--consul-kv-only (consul.kv_only) leaves nothing to read from Consul: pass --marathon-kv PREFIX")
	}
	return nil
}

// allSources returns the sources of every registered kind, enabled or not, in order of precedence.
func (c *Config) allSources() (all []source) {
	for _, kind := range reflect.ValueOf(c.SourceKeys).Fields() {
		all = append(all, kind.Interface().(sourceKind).sources(c)...)
	}
	named := slices.ContainsFunc(all, func(s source) bool { return s.enabled || len(s.addresses) > 0 })
	if !named && len(c.Pools) == 0 && slices.ContainsFunc(c.Gateways, Gateway.needsNoCatalog) {
		all = append(all, source{name: noCatalog{}.Name(), enabled: true, open: func() (catalog.Source, error) { return noCatalog{}, nil }})
	}
	return all
}

// needsNoCatalog reports whether a fleet has something to serve by itself.
func (g Gateway) needsNoCatalog() bool {
	return g.Traefik.File != "" || slices.ContainsFunc(g.Routes, func(r Route) bool { return r.URLs != nil })
}

// noCatalog is the source of a server that has no other.
type noCatalog struct{}

func (noCatalog) Name() string { return "config" }

// Watch reports that there are no services, in the way that is not taken for a loss of data.
func (noCatalog) Watch(ctx context.Context, sink catalog.Sink) {
	sink.Update(catalog.Update{Complete: true, Refuses: true})
	<-ctx.Done()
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
