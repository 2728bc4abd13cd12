package config

import (
	"fmt"
	"os"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/consul"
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

// FileSourcePrefix, followed by a path, names one of several file sources.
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
