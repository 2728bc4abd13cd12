package traefik

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
)

// bySource reads each service by the settings of its source.
type bySource struct {
	own    map[string]dialect.Parser
	others dialect.Parser
}

// NewBySource is [New], with the fleet's settings for single sources applied.
func NewBySource(f *fleet.Fleet) (_ dialect.Parser, err error) {
	p := bySource{own: map[string]dialect.Parser{}}
	if p.others, err = New(f); err != nil {
		return nil, err
	}
	for _, source := range f.Tags.Traefik.Sources {
		if !slices.Contains([]string{"consul", "nomad", "marathon", "docker"}, source.Name) || p.own[source.Name] != nil {
			return nil, fmt.Errorf("sources: %q: want consul, nomad, marathon or docker, each at most once", source.Name)
		}
		own := *f
		own.Tags = f.Tags.ForTraefikOn(source.Name)
		if p.own[source.Name], err = New(&own); err != nil {
			return nil, fmt.Errorf("sources: %s: %w", source.Name, err)
		}
	}
	return p, nil
}

func (p bySource) Read(subject dialect.Subject) dialect.Reading {
	return cmp.Or(p.own[subject.Source], p.others).Read(subject)
}
