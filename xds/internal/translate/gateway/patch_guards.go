package gateway

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/text/suggest"
)

// This file says what refuses traffic when a patch that may be an access rule cannot be applied.

// CheckPatchTarget refuses such a patch if it is for a listener that the fleet can never have.
func CheckPatchTarget(f *fleet.Fleet, patch fleet.Patch) error {
	if patch.Kind != fleet.ListenerPatch && patch.Kind != fleet.HTTPPatch || !mayRestrict(patch) || strings.HasPrefix(patch.Name, "tcp:") {
		return nil
	}
	switch i := slices.IndexFunc(f.Listeners, func(l fleet.Listener) bool { return l.Name == patch.Name }); {
	case i < 0:
		return fmt.Errorf("the fleet has no listener %q, and the patch may be an access rule", patch.Name)
	case patch.Kind == fleet.HTTPPatch && f.Listeners[i].Protocol == fleet.TCP:
		return fmt.Errorf("listener %q reads no HTTP, and the patch may be an access rule", patch.Name)
	}
	return nil
}

// findUnmatchedGuards lists the route patches that may be access rules, and name no HTTP route of the fleet.
func (p *planner) findUnmatchedGuards(exposures []*Exposure) (stray []fleet.Patch) {
	for _, patch := range p.fleet.Patches {
		if patch.Kind == fleet.RoutePatch && mayRestrict(patch) {
			stray = append(stray, patch)
		}
	}
	for _, e := range exposures {
		for i := 0; i < len(e.Routes) && len(stray) > 0; i++ {
			if route := &e.Routes[i]; e.isFromConfig() || asksFor(p.fleet, route.Placement) {
				stray = slices.DeleteFunc(stray, func(patch fleet.Patch) bool { return patch.Name == e.routeName(route.Name) })
			}
		}
	}
	return stray
}

// checkGuardPatches fails for a route that would be served without a patch that may be meant to guard it.
func (p *planner) checkGuardPatches(r *resolvedRoute) error {
	for _, patch := range p.unmatchedGuards {
		if p.mayBeMeantFor(r, patch.Name) {
			return fmt.Errorf("%s: the patch of route %s names no route, and may be an access rule of this one", patch.Origin, patch.Name)
		}
	}
	if len(p.patches) == 0 {
		return nil
	}
	for _, cluster := range r.clusters() {
		if !slices.ContainsFunc(p.patches[patchTarget{fleet.ClusterPatch, patchName(cluster)}], mayRestrict) {
			continue
		}
		if _, err := p.patchCluster(cluster); err != nil {
			return err
		}
	}
	return nil
}

// mayBeMeantFor reports whether a name that no route has resembles that of the operator's route, or is
// of the same service as the route. The service may have renamed or dropped the route that had it.
func (p *planner) mayBeMeantFor(r *resolvedRoute, name string) bool {
	if r.owner.isFromConfig() {
		return suggest.Closest(name, []string{r.Name}) != ""
	}
	service := r.owner.Service.String()
	// Where a namespace has the service's name, this is NAMESPACE/SERVICE.
	return name == service || strings.HasPrefix(name, service+"/") && !slices.Contains(p.fleet.Namespaces, service)
}
