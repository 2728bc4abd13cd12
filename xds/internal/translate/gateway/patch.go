package gateway

import (
	"encoding/json"
	"errors"
	"fmt"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// CheckPatch finds the mistakes in a patch that show without what it is for.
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

func patchesByTarget(patches []fleet.Patch) map[patchTarget][]fleet.Patch {
	byTarget := map[patchTarget][]fleet.Patch{}
	for _, patch := range patches {
		target := patchTarget{patch.Kind, patch.Name}
		byTarget[target] = append(byTarget[target], patch)
	}
	return byTarget
}

// patchesFor returns the patches of a name that try finds no fault with. The others are problems. It
// fails if one of those may be an access rule, and the caller must then refuse the traffic.
func (p *planner) patchesFor(kind fleet.PatchKind, name string, try func(patches string) error) (patches string, lost error) {
	for _, patch := range p.patches[patchTarget{kind, name}] {
		p.patched[patch] = true
		err := try(patches + patch.Merge)
		if err == nil {
			patches += patch.Merge
			continue
		}
		meanwhile := "it is not applied"
		if mayRestrict(patch) {
			meanwhile = "what it is for refuses all traffic, since it may be an access rule"
			lost = fmt.Errorf("%s: the patch of %s %s cannot be applied, and may be an access rule", patch.Origin, kind, name)
		}
		p.fleetProblem(fmt.Sprintf("%s: the patch of %s %s does not give valid configuration: %v", patch.Origin, kind, name, err), "correct it; until then "+meanwhile)
	}
	return patches, lost
}

func (p *planner) patchListener(l listeners.Spec) (_ listeners.Spec, lost error) {
	try := func(field *string) func(string) error {
		return func(patches string) error {
			*field = patches
			_, err := l.Encode()
			return err
		}
	}
	var lostForHTTP error
	if l.SpeaksHTTP() {
		l.HTTPPatch, lostForHTTP = p.patchesFor(fleet.HTTPPatch, l.Name, try(&l.HTTPPatch))
	}
	l.Patch, lost = p.patchesFor(fleet.ListenerPatch, l.Name, try(&l.Patch))
	return l, errors.Join(lostForHTTP, lost)
}

// patchName is that of the service or backend, so that a patch reaches each of its clusters.
func patchName(c translate.Cluster) string {
	if c.IsFixed() {
		return c.Name
	}
	return c.Target.String()
}

func (p *planner) patchCluster(c translate.Cluster) (_ translate.Cluster, lost error) {
	c.Patch, lost = p.patchesFor(fleet.ClusterPatch, patchName(c), func(patches string) error {
		c.Patch = patches
		_, err := c.Encode()
		return err
	})
	return c, lost
}

func (p *planner) patchRule(rule routetable.Rule) (_ routetable.Rule, lost error) {
	rule.Patch, lost = p.patchesFor(fleet.RoutePatch, rule.Name, func(patches string) error {
		rule.Patch = patches
		_, err := routetable.Table{}.Routes(rule, false)
		return err
	})
	return rule, lost
}

func (p *planner) reportUnusedPatches() {
	for _, patch := range p.fleet.Patches {
		if !p.patched[patch] {
			p.fleetProblem(fmt.Sprintf("%s: there is no %s %q to patch", patch.Origin, patch.Kind, patch.Name), "correct the name, which muster render shows, or remove the patch")
		}
	}
}
