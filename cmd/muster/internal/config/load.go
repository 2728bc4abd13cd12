package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/spf13/pflag"

	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/yamlfile"
)

// UsageError is a mistake on the command line or in a variable.
type UsageError struct{ error }

// Usagef returns a [UsageError].
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// Loader reads the settings of one command.
type Loader struct {
	groups Group
	file   string
	given  map[string]*flagValues
	// first is the file's content as Load read it.
	first []byte
}

// NewLoader adds --config and the flags of the given groups to a command's flags.
func NewLoader(flags *pflag.FlagSet, groups Group) *Loader {
	l := &Loader{groups: groups, given: map[string]*flagValues{}}
	flags.SortFlags = false
	flags.StringVar(&l.file, "config", "", "configuration `FILE`, YAML or JSON")
	for _, s := range settings {
		if s.flag == "" || s.groups&groups == 0 {
			continue
		}
		l.given[s.flag] = &flagValues{setting: s}
		flag := flags.VarPF(l.given[s.flag], s.flag, "", s.usage())
		if s.Type.Kind() == reflect.Bool {
			flag.NoOptDefVal = "true"
		}
	}
	return l
}

// Load returns the settings. Call it once the flags have been parsed.
func (l *Loader) Load() (*Config, error) {
	if !l.ReadsFile() {
		return l.override(Default())
	}
	data, err := filesize.Document.ReadFile(l.Path())
	if err != nil {
		return nil, fmt.Errorf("configuration: %w", err)
	}
	l.first = data
	return l.Reload(data)
}

// Reload is like Load, with new content for the file. It refuses a file that has become empty since
// Load: that is what a failed copy or template leaves behind.
func (l *Loader) Reload(data []byte) (*Config, error) {
	c := Default()
	err := yamlfile.Decode(l.Path(), data, c)
	emptyFromTheStart := errors.Is(err, yamlfile.ErrEmpty) && bytes.Equal(data, l.first)
	if err != nil && !emptyFromTheStart {
		return nil, err
	}
	if len(c.XDSAddrs) == 0 {
		return nil, yamlfile.Position{File: l.Path(), Field: "xds_addr"}.Errorf("the list is empty: name an address, or leave the key out")
	}
	c.resolvePaths(filepath.Dir(l.Path()))
	return l.override(c)
}

// override applies the flags and the variables to c, and checks them against each other.
func (l *Loader) override(c *Config) (*Config, error) {
	ownAdminAddr := c.AdminAddr
	for _, s := range settings {
		if err := l.apply(s, c); err != nil {
			return nil, err
		}
	}
	if l.groups&(Client|Listen) == 0 && len(c.OtherAdminAddrs) > 0 {
		// A list is for clients, and says nothing of where the server that this command judges would listen.
		c.AdminAddr, c.OtherAdminAddrs = ownAdminAddr, nil
	}
	switch isServer := l.groups&Listen != 0; {
	case isServer && c.XDSList != "":
		return nil, ErrListOnlyForRun
	case isServer && (len(c.OtherAdminAddrs) > 0 || c.AdminService.Name != ""):
		return nil, Usagef("--admin-addr: a server has one admin address, and only its clients take a list or a service")
	case l.groups&Identity != 0:
		return c, l.chooseProxy(c)
	}
	origin, values := l.valuesOf("gateway")
	selected, defined := gatewayNames(values)
	switch {
	case l.groups&SelectFleet == 0:
		for _, name := range selected {
			if !slices.ContainsFunc(c.Gateways, func(g Gateway) bool { return g.Name == name }) {
				return nil, Usagef("%s %s needs an address here: --gateway %s=IP:PORT", origin, name, name)
			}
		}
	case len(selected) > 1:
		return c, Usagef("%s selects one fleet; without it, all are considered", origin)
	case len(selected) == 1:
		c.Proxy.Gateway = selected[0]
	case len(defined) == 1:
		c.Proxy.Gateway = defined[0]
	}
	return c, nil
}

// apply applies one setting's flag or variable, if either was given.
func (l *Loader) apply(s *setting, c *Config) error {
	origin, values := l.valuesOf(s.flag)
	if len(values) == 0 {
		return nil
	}
	err := s.apply(c, values)
	switch {
	case !errors.Is(err, errNoFlagFleet):
	case l.groups&ImplyFleet != 0 && len(c.Gateways) == 0:
		c.ImplyFleet()
		if _, selected := l.valuesOf("gateway"); len(selected) > 0 {
			c.Gateways[0].Name = selected[0]
		}
		err = s.apply(c, values)
	case l.groups&Bootstrap != 0:
		// The commands that start a proxy take the flags of serve only so that those can be passed as they are.
		return nil
	}
	if err != nil {
		return Usagef("%s: %w", origin, err)
	}
	return nil
}

// Given returns the flags and the MUSTER_* variables that would give a command these settings again.
func (l *Loader) Given() (flags, variables []string) {
	add := func(name string, values []string) {
		for _, value := range values {
			flags = append(flags, "--"+name+"="+value)
		}
		if value := os.Getenv(variable(name)); len(values) == 0 && value != "" {
			variables = append(variables, variable(name)+"="+value)
		}
	}
	add("config", slices.DeleteFunc([]string{l.file}, isEmpty))
	for _, s := range settings {
		if given := l.given[s.flag]; given != nil {
			add(s.flag, given.values)
		}
	}
	return flags, variables
}

// NamesXDSServers reports whether the settings that Load returned say where the xDS servers are, rather than have the default.
func (l *Loader) NamesXDSServers(c *Config) bool {
	_, given := l.valuesOf("xds-addr")
	return len(given) > 0 || !slices.Equal(c.XDSAddrs, Default().XDSAddrs)
}

func isEmpty(text string) bool { return text == "" }

// FirstText returns the file's content as Load read it.
func (l *Loader) FirstText() []byte { return l.first }

// ReadsFile reports whether a configuration file was named.
func (l *Loader) ReadsFile() bool { return l.Path() != "" }

// Path returns the path of the configuration file, or "" if there is none.
func (l *Loader) Path() string { return cmp.Or(l.file, os.Getenv(variable("config"))) }

// valuesOf returns the values of a flag, or else of its variable, and the name of the one that gave them.
// A variable counts only if the command has the flag.
func (l *Loader) valuesOf(flag string) (origin string, values []string) {
	given, text := l.given[flag], os.Getenv(variable(flag))
	switch {
	case given == nil:
		return "", nil
	case len(given.values) > 0:
		return "--" + flag, given.values
	case given.setting.takesMany() || text == "":
		return variable(flag), splitList(text)
	}
	return variable(flag), []string{text}
}
