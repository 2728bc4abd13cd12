package nodeid

import (
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/catalog"
)

func TestIdentitySurvivesTheNodeMessage(t *testing.T) {
	for _, test := range []struct {
		identity             catalog.ProxyIdentity
		service, id, cluster string
	}{
		{catalog.ProxyIdentity{ID: "web-proxy"}, "", "web-proxy", "web-proxy"},
		{catalog.ProxyIdentity{ID: "web-proxy", Node: "node1"}, "web", "web-proxy", "web"},
		{catalog.ProxyIdentity{SidecarFor: "shop/web", Node: "node1"}, "", "shop/web", "shop/web"},
		{catalog.ProxyIdentity{Gateway: "edge"}, "", "edge", "edge"},
	} {
		node := Node(test.identity, test.service)
		if node.GetId() != test.id || node.GetCluster() != test.cluster {
			t.Errorf("%+v has ID %q and cluster %q, want %q and %q", test.identity, node.GetId(), node.GetCluster(), test.id, test.cluster)
		}
		if got := Identity(node); got != test.identity {
			t.Errorf("%+v came back as %+v", test.identity, got)
		}
	}
}

func TestIdentityOfANodeWrittenElsewhere(t *testing.T) {
	text := structpb.NewStringValue
	type fields = map[string]*structpb.Value
	for name, test := range map[string]struct {
		metadata fields
		want     catalog.ProxyIdentity
	}{
		"Consul's bootstrap":   {fields{"node_name": text("node1"), "namespace": text("default")}, catalog.ProxyIdentity{ID: "p", Node: "node1"}},
		"gateway over sidecar": {fields{"muster_gateway": text("edge"), "muster_sidecar_for": text("web")}, catalog.ProxyIdentity{Gateway: "edge"}},
		"value is not text":    {fields{"muster_gateway": structpb.NewBoolValue(true)}, catalog.ProxyIdentity{ID: "p"}},
	} {
		if got := Identity(&corev3.Node{Id: "p", Metadata: &structpb.Struct{Fields: test.metadata}}); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
	if got := Identity(nil); got != (catalog.ProxyIdentity{}) {
		t.Errorf("a missing node has the identity %+v", got)
	}
}
