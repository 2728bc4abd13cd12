package translate

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	jsonpatch "github.com/evanphx/json-patch/v5"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/fleet"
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
	return merge(blank, []byte(patch.Merge))
}

func merge(message proto.Message, patch []byte) error {
	document, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err != nil {
		return err
	}
	if document, err = jsonpatch.MergePatch(document, patch); err != nil {
		return err
	}
	if err := protojson.Unmarshal(document, message); err != nil {
		// The position would be one in a text that nobody has seen.
		_, cause, found := strings.Cut(err.Error(), "): ")
		if !found {
			return err
		}
		return errors.New(cause)
	}
	return nil
}

// applyPatch takes any number of JSON documents, one after the other.
func applyPatch(message proto.Message, patches string) error {
	if patches == "" {
		return nil
	}
	for documents := json.NewDecoder(strings.NewReader(patches)); ; {
		var patch json.RawMessage
		err := documents.Decode(&patch)
		if errors.Is(err, io.EOF) {
			return validateDeeply(message)
		}
		if err == nil {
			err = merge(message, patch)
		}
		if err != nil {
			return err
		}
	}
}

// withoutHTTP2Options fits the patches of an HTTP/2 service to its cluster for upgrades, which speaks HTTP/1.
func withoutHTTP2Options(patches string) string {
	var strip func(value any)
	strip = func(value any) {
		fields, _ := value.(map[string]any)
		delete(fields, "http2_protocol_options")
		for _, field := range fields {
			strip(field)
		}
	}
	var stripped strings.Builder
	documents := json.NewDecoder(strings.NewReader(patches))
	for documents.UseNumber(); documents.More(); {
		var patch any
		if documents.Decode(&patch) != nil {
			return patches
		}
		if strip(patch); json.NewEncoder(&stripped).Encode(patch) != nil {
			return patches
		}
	}
	return stripped.String()
}

// validateDeeply also looks inside each Any.
func validateDeeply(message proto.Message) error {
	return protorange.Range(message.ProtoReflect(), func(at protopath.Values) error {
		last := at.Index(-1)
		if kind := last.Step.Kind(); kind != protopath.RootStep && kind != protopath.AnyExpandStep {
			return nil
		}
		if inner, ok := last.Value.Interface().(protoreflect.Message).Interface().(envoyconf.Message); ok {
			return inner.ValidateAll()
		}
		return nil
	})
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
func (p *gatewayPlanner) patchesFor(kind fleet.PatchKind, name string, try func(patches string) error) (patches string, lost error) {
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

func (p *gatewayPlanner) patchListener(l GatewayListener) (_ GatewayListener, lost error) {
	try := func(field *string) func(string) error {
		return func(patches string) error {
			*field = patches
			_, err := l.Encode()
			return err
		}
	}
	var lostForHTTP error
	if l.speaksHTTP() {
		l.HTTPPatch, lostForHTTP = p.patchesFor(fleet.HTTPPatch, l.Name, try(&l.HTTPPatch))
	}
	l.Patch, lost = p.patchesFor(fleet.ListenerPatch, l.Name, try(&l.Patch))
	return l, errors.Join(lostForHTTP, lost)
}

// patchName is that of the service or backend, so that a patch reaches each of its clusters.
func (c Cluster) patchName() string {
	if c.IsFixed() {
		return c.Name
	}
	return c.Target.String()
}

func (p *gatewayPlanner) patchCluster(c Cluster) (_ Cluster, lost error) {
	c.Patch, lost = p.patchesFor(fleet.ClusterPatch, c.patchName(), func(patches string) error {
		c.Patch = patches
		_, err := c.Encode()
		return err
	})
	return c, lost
}

func (p *gatewayPlanner) patchRule(rule Rule) (_ Rule, lost error) {
	rule.Patch, lost = p.patchesFor(fleet.RoutePatch, rule.Name, func(patches string) error {
		rule.Patch = patches
		_, err := Table{}.routes(rule, false)
		return err
	})
	return rule, lost
}

func (p *gatewayPlanner) reportUnusedPatches() {
	for _, patch := range p.fleet.Patches {
		if !p.patched[patch] {
			p.fleetProblem(fmt.Sprintf("%s: there is no %s %q to patch", patch.Origin, patch.Kind, patch.Name), "correct the name, which muster render shows, or remove the patch")
		}
	}
}
