package gateway

import (
	"crypto/tls"
	"net/netip"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

type encoder interface {
	Encode() (*resource.Resource, error)
}

// standalone is a spec that reads nothing from the catalog.
type standalone struct{ translate.Spec }

func (s standalone) Encode() (*resource.Resource, error) { return s.Spec.Encode(translate.Catalog{}) }

// expectEncoded wants each text in a resource's JSON, which it compares without spaces.
func expectEncoded(t *testing.T, spec encoder, message proto.Message, texts ...string) {
	t.Helper()
	encoded, err := spec.Encode()
	if err != nil {
		t.Fatal(err)
	}
	if err := proto.Unmarshal(encoded.Body, message); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(protojson.Format(message)), "")
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%s is missing from %s", text, got)
		}
	}
}

func TestOptionsOfABalancerReachTheCluster(t *testing.T) {
	for want, resolver := range map[string]mesh.Resolver{
		`"choiceCount":5`: {Balance: routing.LeastRequest, BalanceOptions: mesh.BalanceOptions{ChoiceCount: 5}},
		`"minimumRingSize":"8","maximumRingSize":"16"`: {Balance: routing.RingHash, BalanceOptions: mesh.BalanceOptions{MinRingSize: 8, MaxRingSize: 16}},
	} {
		resolver.Target = targetOf("api", "", "")
		expectEncoded(t, routedAPI(nil).ResolvedCluster(resolver, translate.Shape{Exists: true}, routing.Upstream{}), &clusterv3.Cluster{}, want)
	}
}

func TestIngressEntrySetsTLSAndEjection(t *testing.T) {
	f := &fleet.Fleet{Name: "edge", Ports: []fleet.PortRange{{First: 9000, Last: 9000}}, Certificates: []fleet.CertificateUse{{Name: "any"}}, Listeners: []fleet.Listener{
		{Name: "web", Address: netip.MustParseAddrPort("127.0.0.1:80"), Protocol: fleet.HTTP, Routes: fleet.AllRoutes},
	}}
	plan, problems := PlanFleet(f, nil, routedAPI(&mesh.Ingress{
		Routes: []routing.Route{{
			Placement: routing.Placement{Gateways: []string{"edge"}, Port: 9000}, Rule: routing.Always(), Transport: routing.TLSOnly,
			To: []routing.Destination{{Service: targetOf("db", "", "").Service}},
		}},
		TLS:                 map[uint16]mesh.TLSParameters{9000: {MinVersion: tls.VersionTLS13}},
		PassiveHealthChecks: map[mesh.IngressService]catalog.PassiveHealthCheck{{Port: 9000, Name: "db"}: {MaxFailures: 9}},
	}), nil, &Cache{})
	if len(problems) > 0 || len(plan.Listeners) != 2 {
		t.Fatalf("there are %d listeners, and the problems are %v", len(plan.Listeners), problems)
	}
	expectEncoded(t, lists.Find(plan.Listeners, func(l listeners.Spec) bool { return l.Address.Port() == 9000 }), &listenerv3.Listener{}, `"tlsMinimumProtocolVersion":"TLSv1_3"`)
	expectEncoded(t, plan.Clusters[0], &clusterv3.Cluster{}, `"consecutive5xx":9`)
	// A renamed cluster drains at an upgrade.
	if got, want := plan.Clusters[0].Name, "db~mesh~d2f343d6"; got != want {
		t.Errorf("the cluster is named %s, want %s", got, want)
	}
}

func TestExposedCheckAdmitsOnlyItsHostAndItsAgent(t *testing.T) {
	plan := sidecar.Plan(&merged.Sidecar{Exposed: []merged.ExposedPath{{
		Bind: netip.MustParseAddrPort("10.0.0.2:21500"), App: netip.MustParseAddrPort("127.0.0.1:80"), Path: "/up", Private: true, Agent: netip.MustParseAddr("10.0.0.1"),
	}}}, false, translate.Catalog{Authorities: func() translate.Authorities { return translate.Authorities{} }})
	var listener listenerv3.Listener
	expectEncoded(t, standalone{plan.Specs[resource.Listener][0]}, &listener, `"sourceType":"SAME_IP_OR_LOOPBACK"`, `"addressPrefix":"10.0.0.1","prefixLen":32`)
	for _, chain := range listener.GetFilterChains() {
		if chain.GetFilterChainMatch() == nil {
			t.Error("a filter chain admits anyone")
		}
	}
}

func TestMeshEntryLoosensNoStrictListener(t *testing.T) {
	expectEncoded(t, standalone{sidecar.Listener{
		Name: "inbound", Inbound: true, Bind: netip.MustParseAddrPort("127.0.0.1:1"), Mutual: true,
		Options: routing.NewHTTPOptions([]routing.Strictness{routing.StrictEscapedSlashes, routing.StrictUnderscores}, nil),
		HTTP:    mesh.InboundHTTP{EscapedSlashesAction: "KEEP_UNCHANGED", UnderscoresAction: "ALLOW"},
	}}, &listenerv3.Listener{}, `"pathWithEscapedSlashesAction":"REJECT_REQUEST"`, `"headersWithUnderscoresAction":"REJECT_REQUEST"`)
}
