package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/muster/muster/internal/files/filesize"
)

// UsageError is a mistake on the command line or in a variable.
type UsageError struct{ error }

// Usagef returns a [UsageError].
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

const whichProxy = "say which one proxy this is about: --sidecar-for ID, --proxy-id ID, --allocation ID or --gateway NAME"

// ErrNoProxy means that nothing names a proxy. [Loader.Load] returns the other settings with it.
var ErrNoProxy = Usagef(whichProxy)

// Loader reads the settings of one command.
type Loader struct {
	groups Group
	file   string
	given  map[string]*flagValues
	// first is what the file held for Load.
	first []byte
}

// flagValues keeps what was typed, since it is applied only after the file has been read.
type flagValues struct {
	arity  arity
	values []string
}

func (f *flagValues) Set(value string) error {
	before := len(f.values)
	switch f.arity {
	case many:
		for item := range strings.SplitSeq(value, ",") {
			if item = strings.TrimSpace(item); item != "" {
				f.values = append(f.values, item)
			}
		}
	case repeated:
		if strings.TrimSpace(value) != "" {
			f.values = append(f.values, value)
		}
	default:
		f.values = []string{value}
		return nil
	}
	// An unset shell variable must not quietly select the default.
	if len(f.values) == before {
		return errors.New("it is empty")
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
		data, err := filesize.Document.ReadFile(l.Path())
		if err != nil {
			return nil, fmt.Errorf("configuration: %w", err)
		}
		if err := c.decode(l.Path(), data, true); err != nil {
			return nil, err
		}
		l.first = data
	}
	return l.override(c)
}

// Reload is Load with new content for the file. A file that has become empty is refused: that is
// what a failed copy or template leaves behind.
func (l *Loader) Reload(data []byte) (*Config, error) {
	c := Default()
	if err := c.decode(l.Path(), data, bytes.Equal(data, l.first)); err != nil {
		return nil, err
	}
	return l.override(c)
}

// override applies the flags and the variables.
func (l *Loader) override(c *Config) (*Config, error) {
	for _, s := range settings {
		origin, values := l.valuesOf(s.name)
		if len(values) == 0 {
			continue
		}
		err := s.apply(c, values)
		if errors.Is(err, errNoFlagFleet) {
			switch {
			case l.groups&Survey != 0 && len(c.Gateways) == 0:
				_, names := l.valuesOf("gateway")
				c.Gateways = []Gateway{impliedFleet(names)}
				err = s.apply(c, values)
			case l.groups&Bootstrap != 0:
				// Starting a proxy takes the flags of serve only so that they can be passed as they are.
				err = nil
			}
		}
		if err != nil {
			return nil, Usagef("%s: %w", origin, err)
		}
	}
	if err := c.checkListeners(); err != nil && l.groups&Listening != 0 {
		return nil, err
	}
	if l.groups&Identity != 0 {
		return c, l.chooseProxy(c)
	}
	origin, values := l.valuesOf("gateway")
	selected, defined := gatewayNames(values)
	if l.groups&Narrowing != 0 {
		return c, c.narrow(origin, selected, defined)
	}
	for _, name := range selected {
		if !slices.ContainsFunc(c.Gateways, func(g Gateway) bool { return g.Name == name }) {
			return nil, Usagef("%s %s needs an address here: --gateway %s=IP:PORT", origin, name, name)
		}
	}
	return c, nil
}

// Given returns the flags and the MUSTER_* variables that would give a command these settings again.
func (l *Loader) Given() (flags, variables []string) {
	add := func(name string, values ...string) {
		for _, value := range values {
			flags = append(flags, "--"+name+"="+value)
		}
		if value := os.Getenv(variable(name)); len(values) == 0 && value != "" {
			variables = append(variables, variable(name)+"="+value)
		}
	}
	if l.file != "" {
		add("config", l.file)
	} else {
		add("config")
	}
	for _, s := range settings {
		if given := l.given[s.name]; given != nil {
			add(s.name, given.values...)
		}
	}
	return flags, variables
}

// ReadsFile reports whether a configuration file was named.
func (l *Loader) ReadsFile() bool { return l.Path() != "" }

// Path is that of the configuration file, or empty.
func (l *Loader) Path() string { return cmp.Or(l.file, os.Getenv(variable("config"))) }

func (l *Loader) valuesOf(flag string) (origin string, values []string) {
	given := l.given[flag]
	if given == nil {
		return "", nil
	}
	if len(given.values) > 0 {
		return "--" + flag, given.values
	}
	fromEnv := flagValues{arity: given.arity}
	if given.arity == repeated {
		fromEnv.arity = many
	}
	if value := os.Getenv(variable(flag)); value != "" {
		_ = fromEnv.Set(value) // An empty list counts as unset.
	}
	return variable(flag), fromEnv.values
}

// chooseProxy leaves one way of naming the proxy. A flag beats a variable for another way, and
// a --gateway that defines a fleet selects it only if nothing else names a proxy.
func (l *Loader) chooseProxy(c *Config) error {
	_, gateways := l.valuesOf("gateway")
	if sidecarFor, id, fleets := l.given["sidecar-for"], l.given["proxy-id"], l.given["gateway"]; len(sidecarFor.values)+len(id.values)+len(fleets.values) > 0 {
		c.Proxy.SidecarFor, c.Proxy.ID, gateways = sidecarFor.String(), id.String(), fleets.values
	}
	sidecars := slices.DeleteFunc([]string{c.Proxy.SidecarFor, c.Proxy.ID}, func(name string) bool { return name == "" })
	selected, defined := gatewayNames(gateways)
	if len(sidecars)+len(selected) == 0 && c.Proxy.Allocation == "" {
		selected = defined
		if len(c.Gateways) == 1 && c.Gateways[0].Implied {
			selected = []string{c.Gateways[0].Name}
		}
	}
	if l.groups&Bootstrap != 0 && c.Proxy.ID == "" {
		c.Proxy.Allocation = cmp.Or(c.Proxy.Allocation, os.Getenv("NOMAD_ALLOC_ID"))
	}
	switch named := len(sidecars) + len(selected); {
	case named > 1:
		return Usagef(whichProxy)
	case named == 0 && c.Proxy.Allocation == "":
		return ErrNoProxy
	}
	if len(selected) == 1 {
		c.Proxy.Gateway = selected[0]
	}
	return nil
}

// gatewayNames tells the values of --gateway that only name a fleet from those that define one.
func gatewayNames(values []string) (selected, defined []string) {
	for _, value := range values {
		if name, _, defines := strings.Cut(value, "="); defines {
			defined = append(defined, name)
		} else {
			selected = append(selected, name)
		}
	}
	return selected, defined
}

func variable(flag string) string {
	return "MUSTER_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}
