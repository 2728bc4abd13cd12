package cache

import (
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/observability"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

// applyObservability gives the view of a registered proxy the logs, traces and names of statistics that it asks for.
func (t *tables) applyObservability(view *View, s *merged.Sidecar) {
	if s.Observability == nil || view.Err != nil {
		return
	}
	var failure error
	// The sets may be shared with other views. specOf returns nil for a resource that stays as it is.
	replace := func(kind resource.Type, specOf func(*resource.Resource) translate.Spec) {
		view.Sets[kind] = slices.Clone(view.Sets[kind])
		for i, planned := range view.Sets[kind] {
			if spec := specOf(planned); spec != nil {
				edited := t.specs.Get(spec)
				view.Sets[kind][i], failure = edited.resource, errors.Join(failure, edited.err)
			}
		}
	}
	var prefixes observability.Renames
	if s.Observability.ConsulStats {
		consul, names := t.authorities.Get(struct{}{}).Consul, sidecar.ConsulStatNames(s, sidecar.TransparentOf(s, t.reaches.Get), t.catalog)
		prefixes = observability.NewRenames(names)
		replace(resource.Cluster, func(planned *resource.Resource) translate.Spec {
			name := names[planned.Name]
			if target, found := view.targets[planned.Name]; found {
				name = observability.ConsulStatName(target.Value(), consul)
			}
			if name == "" {
				return nil
			}
			return observability.Cluster{Planned: planned, StatName: name}
		})
	}
	replace(resource.Listener, func(planned *resource.Resource) translate.Spec {
		return observability.Listener{Planned: planned, Settings: *s.Observability, StatPrefixes: prefixes}
	})
	if failure != nil {
		*view = View{Err: fmt.Errorf("the configuration would not be valid: %w", failure)}
	}
}
