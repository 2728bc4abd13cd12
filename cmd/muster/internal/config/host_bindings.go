package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
)

// HostBinding reserves some hosts of a fleet for the services of some namespaces.
type HostBinding struct {
	yamlfile.Position
	Names      []HostPattern `yaml:"names"`
	Namespaces []string      `yaml:"namespaces"`
}

// HostPattern is a host in lower case, or "*." and a domain, or "*".
type HostPattern string

// UnmarshalText reads a pattern.
func (h *HostPattern) UnmarshalText(text []byte) error {
	pattern := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(string(text))), ".")
	if pattern != routing.AnyHost && (strings.Contains(pattern, ":") || routing.ValidateHost(strings.TrimPrefix(pattern, "*.")) != nil) {
		return fmt.Errorf("%.80q is not a host: want one ASCII name such as shop.example.com or *.example.com, "+
			"with no scheme, port or path", text)
	}
	*h = HostPattern(pattern)
	return nil
}

func (g Gateway) addHosts(f *fleet.Fleet) error {
	for _, binding := range g.Hosts {
		if len(binding.Names) == 0 || len(binding.Namespaces) == 0 {
			return binding.Errorf("it needs names, and the namespaces that may have them")
		}
		for _, namespace := range binding.Namespaces {
			if !slices.Contains(f.Namespaces, namespace) {
				return binding.Key("namespaces").Errorf("%q is not among the gateway's namespaces, which are %q", namespace, f.Namespaces)
			}
		}
		if f.Hosts == nil {
			f.Hosts = routing.HostOwners{}
		}
		owners := routing.Owners{First: slices.Compact(slices.Sorted(slices.Values(binding.Namespaces))), Exclusive: true}
		for _, name := range binding.Names {
			if earlier, bound := f.Hosts[string(name)]; bound && !slices.Equal(earlier.First, owners.First) {
				return binding.Key("names").Errorf("%s is already bound to %s: list all of its namespaces in one entry", name, earlier)
			}
			f.Hosts[string(name)] = owners
		}
	}
	return nil
}
