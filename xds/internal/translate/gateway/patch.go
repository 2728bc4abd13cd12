package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/text/suggest"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
)

// CheckPatch returns the first mistake in a patch that shows without the resource that it is for.
func CheckPatch(patch fleet.Patch) error {
	blank := map[fleet.PatchKind]proto.Message{
		fleet.ListenerPatch: &listenerv3.Listener{},
		fleet.HTTPPatch:     &hcmv3.HttpConnectionManager{},
		fleet.ClusterPatch:  &clusterv3.Cluster{},
		fleet.RoutePatch:    &routev3.Route{},
	}[patch.Kind]
	if blank == nil {
		return fmt.Errorf("a patch cannot be for %q", patch.Kind)
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(patch.Merge), &fields) != nil || len(fields) == 0 {
		return errors.New("the patch is not a mapping of fields")
	}
	// Muster orders its updates by these.
	for _, name := range []string{"name", "rds", "eds_cluster_config", "edsClusterConfig"} {
		if fields[name] != nil {
			return fmt.Errorf("a patch cannot change %s", name)
		}
	}
	return translate.MergePatch(blank, []byte(patch.Merge))
}

// patchTarget is what a patch is for.
type patchTarget struct {
	kind fleet.PatchKind
	name string
}

// applyPatches appends the patches of a resource to a field of its spec. It leaves out, and reports, each with which encode fails.
// It fails itself if one of those may be an access rule, and the caller must then refuse the traffic.
func applyPatches[T any](p *planner, target patchTarget, field *string, encode func() (T, error)) (lost error) {
	for _, patch := range p.patches[target] {
		p.patched[patch] = true
		*field += patch.Merge
		_, err := encode()
		if err == nil {
			continue
		}
		*field = strings.TrimSuffix(*field, patch.Merge)
		what, meanwhile := fmt.Sprintf("%s: the patch of %s %s", patch.Origin, patch.Kind, patch.Name), "it is not applied"
		if mayRestrict(patch) {
			meanwhile = "what it is for refuses all traffic, since it may be an access rule"
			lost = fmt.Errorf("%s cannot be applied, and may be an access rule", what)
		}
		p.fleetProblem(fmt.Sprintf("%s does not give valid configuration: %v", what, err), "correct it; until then "+meanwhile)
	}
	return lost
}

func (p *planner) patchListener(l *listeners.Spec) (lost error) {
	encode := func() (*resource.Resource, error) { return l.Encode() }
	if l.SpeaksHTTP() {
		lost = applyPatches(p, patchTarget{fleet.HTTPPatch, l.Name}, &l.HTTPPatch, encode)
	}
	return errors.Join(lost, applyPatches(p, patchTarget{fleet.ListenerPatch, l.Name}, &l.Patch, encode))
}

// patchName returns the name by which patches address a cluster. It is that of the service or backend, so that a patch reaches
// each of its clusters.
func patchName(c translate.Cluster) string {
	if c.Fixed.Port != 0 || c.Failover != "" {
		return c.Name
	}
	return c.Target.String()
}

func (p *planner) patchCluster(c *translate.Cluster) (lost error) {
	encode := func() (*resource.Resource, error) { return c.Encode() }
	return applyPatches(p, patchTarget{fleet.ClusterPatch, patchName(*c)}, &c.Patch, encode)
}

// dropUnusedPatches reports the patches that nothing used, and takes them out of the parts, so that none counts as accepted before
// it has been sent.
func (p *planner) dropUnusedPatches() {
	for _, patch := range p.fleet.Patches {
		if !p.patched[patch] {
			p.fleetProblem(fmt.Sprintf("%s: there is no %s %q to patch", patch.Origin, patch.Kind, patch.Name),
				"correct the name, which muster render shows, or remove the patch")
		}
	}
	p.plan.Parts = slices.DeleteFunc(p.plan.Parts, func(part Part) bool {
		return part.Key.kind == patchPart && part.Rollback.IsZero() && !p.patched[part.served.patch]
	})
}

// CheckPatchTarget fails for a patch that may be an access rule, and is for a listener that the fleet can never have.
func CheckPatchTarget(f *fleet.Fleet, patch fleet.Patch) error {
	if patch.Kind != fleet.ListenerPatch && patch.Kind != fleet.HTTPPatch || !mayRestrict(patch) || strings.HasPrefix(patch.Name, portPrefix) {
		return nil
	}
	switch i := slices.IndexFunc(f.Listeners, func(l fleet.Listener) bool { return l.Name == patch.Name }); {
	case i < 0:
		return fmt.Errorf("the fleet has no listener %q, and the patch may be an access rule", patch.Name)
	case patch.Kind == fleet.HTTPPatch && !f.Listeners[i].ReadsHTTP():
		return fmt.Errorf("listener %q reads no HTTP, and the patch may be an access rule", patch.Name)
	}
	return nil
}

// findUnmatchedGuards lists the route patches that may be access rules, and name no HTTP route of the fleet.
func (p *planner) findUnmatchedGuards(exposures []*Exposure) (unmatched []fleet.Patch) {
	unmatched = lists.Filter(p.fleet.Patches, func(patch fleet.Patch) bool { return patch.Kind == fleet.RoutePatch && mayRestrict(patch) })
	for _, e := range exposures {
		for i := 0; i < len(e.Routes) && len(unmatched) > 0; i++ {
			if route := &e.Routes[i]; e.isFromConfig() || asksFor(p.fleet, route.Placement) {
				unmatched = slices.DeleteFunc(unmatched, func(patch fleet.Patch) bool { return patch.Name == e.routeName(route.Name) })
			}
		}
	}
	return unmatched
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
		if err := p.patchCluster(&cluster); err != nil {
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

// restrictingFields are those by which a patch can limit who gets through, or who may listen in.
// They are in lower case and without underscores, as a patch may spell them in two ways.
var restrictingFields = map[fleet.PatchKind][]string{
	fleet.RoutePatch:    {"match", "typedperfilterconfig", "directresponse", "redirect", "metadata"},
	fleet.ClusterPatch:  {"transportsocket", "transportsocketmatches", "transportsocketmatcher", "filters"},
	fleet.ListenerPatch: {"address", "filterchains", "defaultfilterchain", "filterchainmatcher", "listenerfilters"},
	fleet.HTTPPatch: {
		"httpfilters", "routeconfig", "scopedroutes", "useremoteaddress", "xffnumtrustedhops", "originalipdetectionextensions",
		"internaladdressconfig", "earlyheadermutationextensions", "forwardclientcertdetails",
	},
}

// restrictingPart returns those fields of a patch that may be an access rule.
func restrictingPart(patch fleet.Patch) map[string]json.RawMessage {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal([]byte(patch.Merge), &fields) // CheckPatch has passed it.
	maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool {
		return !slices.Contains(restrictingFields[patch.Kind], strings.ToLower(strings.ReplaceAll(name, "_", "")))
	})
	return fields
}

func mayRestrict(patch fleet.Patch) bool { return len(restrictingPart(patch)) > 0 }

func sameRestrictions(a, b fleet.Patch) bool {
	return maps.EqualFunc(restrictingPart(a), restrictingPart(b), slices.Equal)
}
