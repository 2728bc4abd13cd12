package fleet

import (
	"cmp"
	"slices"
)

// TraefikSource has the settings that replace a fleet's for the services of one source, as each of Traefik's providers has
// its own. Those that are not set replace nothing.
type TraefikSource struct {
	Name             string   `yaml:"name"`
	ExposeByDefault  *bool    `yaml:"expose_by_default" null:"refused"`
	Prefix           string   `yaml:"prefix"`
	DefaultRule      string   `yaml:"default_rule"`
	Constraints      []string `yaml:"constraints" null:"refused"`
	ConnectByDefault *bool    `yaml:"connect_by_default"`
}

// ForTraefikOn returns the settings by which Traefik's tags are read in the services of one source.
func (t Tags) ForTraefikOn(source string) Tags {
	i := slices.IndexFunc(t.Traefik.Sources, func(s TraefikSource) bool { return s.Name == source })
	if i < 0 {
		return t
	}
	own := t.Traefik.Sources[i]
	t.ExposeByDefault = *cmp.Or(own.ExposeByDefault, &t.ExposeByDefault)
	t.Traefik.ConnectByDefault = *cmp.Or(own.ConnectByDefault, &t.Traefik.ConnectByDefault)
	t.Traefik.Prefix = cmp.Or(own.Prefix, t.Traefik.Prefix)
	t.Traefik.DefaultRule = cmp.Or(own.DefaultRule, t.Traefik.DefaultRule)
	if own.Constraints != nil {
		t.Traefik.Constraints = own.Constraints
	}
	return t
}
