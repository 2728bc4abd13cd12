package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/yamlfile"
)

// Group is a set of flags that commands take together.
type Group uint16

const (
	// Sources are the flags that say which catalogs to read.
	Sources Group = 1 << iota
	// Rules are the flags that decide what proxies are sent for a catalog.
	Rules
	// Server flags are for the server's process.
	Server
	// Client flags are for clients of the admin API.
	Client
	// Identity flags say which proxy a command is about.
	Identity
	// Bootstrap flags say what goes into a proxy's bootstrap.
	Bootstrap
	// Launch flags make up Envoy's command line.
	Launch
	// Authority flags are for the commands that change the built-in CA.
	Authority
	// ImplyFleet has no flags. It lets --dialect and the like stand without a fleet, by making one up.
	ImplyFleet
	// SelectFleet has no flags. It lets --gateway NAME select a fleet that only the server may know.
	SelectFleet
	// Listen has no flags. It marks the command that opens the server's addresses, and so refuses those that only a client can use.
	Listen

	everyGroup = ^Group(0)
)

var groupsByTag = map[string]Group{
	"sources": Sources, "rules": Rules, "server": Server, "client": Client,
	"identity": Identity, "bootstrap": Bootstrap, "launch": Launch, "authority": Authority, "all": everyGroup,
}

// has reports whether a word follows the name in the setting's flag tag. These words say how the flag takes its values:
//
//	list      it may be repeated, and each value is split at commas. The flag of a slice is a list without this.
//	repeated  it may be repeated, and each value stays whole. Its variable is split all the same.
//	none      that word stands for an empty list.
//	positive  it refuses 0, which in the file means the default.
func (s *setting) has(word string) bool {
	return slices.Contains(strings.Split(s.Tag.Get("flag"), ",")[1:], word)
}

func (s *setting) takesMany() bool {
	return s.Type.Kind() == reflect.Slice || s.has("list") || s.has("repeated")
}

// usage returns the flag's help as pflag takes it, with back quotes, which a tag cannot hold.
func (s *setting) usage() string {
	return strings.NewReplacer("<", "`", ">", "`").Replace(s.Tag.Get("help"))
}

// variable returns the name of a flag's environment variable.
func variable(flag string) string {
	return "MUSTER_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// flagValues is a pflag.Value that only keeps what was typed, since flags are applied after the file has been read.
type flagValues struct {
	setting *setting
	values  []string
}

func (f *flagValues) Set(value string) error {
	if !f.setting.takesMany() {
		f.values = []string{value}
		return nil
	}
	items := splitList(value)
	if f.setting.has("repeated") && strings.TrimSpace(value) != "" {
		items = []string{value}
	}
	// An unset shell variable must not quietly select the default.
	if len(items) == 0 {
		return errors.New("it is empty")
	}
	f.values = append(f.values, items...)
	return nil
}

func (f *flagValues) String() string { return strings.Join(f.values, ",") }

// Type matters to pflag only if it is "bool", since the help of every other flag names its value.
func (f *flagValues) Type() string { return f.setting.Type.Kind().String() }

// splitList splits text at commas, and drops spaces and empty items.
func splitList(text string) []string {
	return slices.DeleteFunc(lists.Map(strings.Split(text, ","), strings.TrimSpace), isEmpty)
}

// customFlags has the parsers of the flags whose syntax is not that of their field's type.
var customFlags = map[string]func(*Config, []string) error{
	"admin-addr": applyAdminAddrs,
	"gateway":    applyGateways,
	"meta":       applyMeta,
	"xds-addr":   applyXDSAddrs,
}

// apply sets a setting from the values of its flag or variable, of which there is at least one.
func (s *setting) apply(c *Config, values []string) error {
	if custom := customFlags[s.flag]; custom != nil {
		return custom(c, values)
	}
	fields := s.fields(c)
	if strings.HasPrefix(s.key, "gateways.") {
		// The fleets of the file come first, and flags leave them alone.
		first := slices.IndexFunc(c.Gateways, func(g Gateway) bool { return g.File == "" })
		if first < 0 {
			return errNoFlagFleet
		}
		fields = fields[first:]
	}
	for _, field := range fields {
		if err := s.set(field, values); err != nil {
			return err
		}
	}
	return nil
}

// set parses a flag's values into a field.
func (s *setting) set(field reflect.Value, values []string) error {
	switch {
	case s.has("none") && len(values) == 1 && strings.EqualFold(values[0], "none"):
		field.SetZero()
		return nil
	case field.Kind() == reflect.Pointer:
		field.Set(reflect.New(field.Type().Elem()))
		return s.set(field.Elem(), values)
	case field.Kind() == reflect.Slice:
		field.Set(reflect.MakeSlice(field.Type(), len(values), len(values)))
		for i, value := range values {
			if err := yamlfile.SetScalar(field.Index(i), value); err != nil {
				return err
			}
		}
		return nil
	}
	err := yamlfile.SetScalar(field, values[0])
	positive, isDuration := s.has("positive"), field.Type() == reflect.TypeFor[time.Duration]()
	switch {
	case err == nil && (!positive || !field.IsZero()):
		return nil
	case positive && isDuration:
		return fmt.Errorf("%q is not a duration above 0 with its unit, such as 30s", values[0])
	case positive:
		return fmt.Errorf("%q is not a number from 1 to %d", values[0], uint64(1)<<field.Type().Bits()-1)
	case isDuration:
		return fmt.Errorf("%q is not a duration with its unit, such as 30s", values[0])
	}
	return err
}

var errNoFlagFleet = errors.New("it is about the fleets that --gateway NAME=IP:PORT defines, and there is none; " +
	"a fleet of the configuration file has a key for it")

// applyGateways reads --gateway. The fleets that it defines go after the file's, and replace those of the same name.
func applyGateways(c *Config, values []string) error {
	c.Gateways = slices.DeleteFunc(c.Gateways, func(g Gateway) bool {
		return slices.ContainsFunc(values, func(value string) bool { return strings.HasPrefix(value, g.Name+"=") })
	})
	for _, value := range values {
		name, text, defines := strings.Cut(value, "=")
		if name == "" {
			return errors.New("want NAME or NAME=ADDR")
		}
		if !defines {
			continue
		}
		var address BindAddress
		if err := address.UnmarshalText([]byte(text)); err != nil {
			return err
		}
		c.Gateways = append(c.Gateways, flagFleet(name, address))
	}
	return nil
}

// flagFleet returns the fleet that --gateway NAME=ADDR defines.
func flagFleet(name string, address BindAddress) Gateway {
	return Gateway{
		Name:      name,
		Default:   true,
		Listeners: []Listener{{Name: "web", Address: address}},
		TCPPorts:  fleet.UnprivilegedPorts(),
	}
}

// ImplyFleet makes up a fleet if none is configured, so that routes can be checked. It has the name that --gateway selects, if any.
func (c *Config) ImplyFleet() {
	if len(c.Gateways) == 0 {
		c.Gateways = []Gateway{flagFleet(cmp.Or(c.Proxy.Gateway, "edge"), BindAddress(netip.MustParseAddrPort("0.0.0.0:80")))}
		c.Gateways[0].Implied = true
	}
}

// gatewayNames splits the values of --gateway into the fleets that they only name, and those that they define.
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
