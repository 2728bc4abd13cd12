package config

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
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
}

// flagValues keeps what was typed, since it is applied only after the file has been read.
type flagValues struct {
	arity  arity
	values []string
}

func (f *flagValues) Set(value string) error {
	if f.arity != many {
		f.values = []string{value}
		return nil
	}
	for item := range strings.SplitSeq(value, ",") {
		if item = strings.TrimSpace(item); item != "" {
			f.values = append(f.values, item)
		}
	}
	return nil
}

func (f *flagValues) String() string { return strings.Join(f.values, ",") }

func (f *flagValues) Type() string {
	if f.arity == toggle {
		return "bool"
	}
	return "string"
}

// NewLoader adds --config and the flags of the given groups.
func NewLoader(flags *pflag.FlagSet, groups Group) *Loader {
	l := &Loader{groups: groups, given: map[string]*flagValues{}}
	flags.SortFlags = false
	flags.StringVar(&l.file, "config", "", "configuration `FILE`, YAML or JSON")
	for _, s := range settings {
		if s.groups&groups == 0 {
			continue
		}
		l.given[s.name] = &flagValues{arity: s.arity}
		if flag := flags.VarPF(l.given[s.name], s.name, "", s.usage); s.arity == toggle {
			flag.NoOptDefVal = "true"
		}
	}
	return l
}

// Load returns the settings, once the flags have been parsed.
func (l *Loader) Load() (*Config, error) {
	c := Default()
	if l.ReadsFile() {
		if err := c.readFile(l.path()); err != nil {
			return nil, err
		}
	}
	for _, s := range settings {
		origin, values := l.valuesOf(s)
		if len(values) == 0 {
			continue
		}
		if err := s.apply(c, values); err != nil {
			return nil, Usagef("%s: %w", origin, err)
		}
	}
	if l.groups&Identity != 0 {
		return c, l.chooseProxy(c)
	}
	if name := c.Proxy.Gateway; name != "" && !slices.ContainsFunc(c.Gateways, func(g Gateway) bool { return g.Name == name }) {
		return nil, Usagef("--gateway %s needs an address here: --gateway %s=IP:PORT", name, name)
	}
	return c, nil
}

// ReadsFile reports whether a configuration file was named.
func (l *Loader) ReadsFile() bool { return l.path() != "" }

func (l *Loader) path() string { return cmp.Or(l.file, os.Getenv(variable("config"))) }

func (l *Loader) valuesOf(s setting) (origin string, values []string) {
	given := l.given[s.name]
	if given == nil {
		return "", nil
	}
	if len(given.values) > 0 {
		return "--" + s.name, given.values
	}
	fromEnv := flagValues{arity: s.arity}
	if value := os.Getenv(variable(s.name)); value != "" {
		_ = fromEnv.Set(value) // Set never fails.
	}
	return variable(s.name), fromEnv.values
}

// chooseProxy leaves one way of naming the proxy. A flag beats a variable for another way, and
// a --gateway that defines a fleet yields to a sidecar.
func (l *Loader) chooseProxy(c *Config) error {
	ways := map[string]*string{"sidecar-for": &c.Proxy.SidecarFor, "proxy-id": &c.Proxy.ID, "gateway": &c.Proxy.Gateway}
	byFlag := false
	for name := range ways {
		byFlag = byFlag || len(l.given[name].values) > 0
	}
	for name, value := range ways {
		if byFlag && len(l.given[name].values) == 0 {
			*value = ""
		}
	}
	gateways := l.given["gateway"].values
	if c.Proxy.SidecarFor+c.Proxy.ID != "" && !slices.Contains(gateways, c.Proxy.Gateway) {
		c.Proxy.Gateway = ""
	}
	chosen := 0
	for _, value := range ways {
		if *value != "" {
			chosen++
		}
	}
	if chosen != 1 || c.Proxy.Gateway != "" && len(gateways) > 1 && strings.Contains(gateways[len(gateways)-1], "=") {
		return Usagef("say which one proxy this is about: --sidecar-for ID, --proxy-id ID or --gateway NAME")
	}
	return nil
}

func variable(flag string) string {
	return "MUSTER_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}
