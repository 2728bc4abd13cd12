package bootstrap_test

import (
	"flag"
	"os"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/yamlfile"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var (
	sidecar   = catalog.ProxyIdentity{ID: "web-1", Node: "node1"}
	oneServer = []string{"192.0.2.1:7000"}
	tcp       = envoyconf.SocketAddress
)

func pipe(path string, mode uint32) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: path, Mode: mode}}}
}

func mustPlan(t *testing.T, options bootstrap.Options) *bootstrap.Plan {
	t.Helper()
	plan, err := bootstrap.New(options)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func mustConfig(t *testing.T, options bootstrap.Options) *bootstrapv3.Bootstrap {
	t.Helper()
	config := &bootstrapv3.Bootstrap{}
	if err := protojson.Unmarshal(mustPlan(t, options).Bootstrap, config); err != nil {
		t.Fatal(err)
	}
	return config
}

func TestGolden(t *testing.T) {
	for path, options := range map[string]bootstrap.Options{
		"testdata/sidecar-delta.yaml":    {Identity: sidecar, Service: "web", Servers: oneServer},
		"testdata/gateway-sotw-dns.yaml": {Identity: catalog.ProxyIdentity{Gateway: "edge"}, Servers: []string{"muster.test:7000"}, Protocol: bootstrap.StateOfTheWorld},
	} {
		got, err := yamlfile.FromJSON(mustPlan(t, options).Bootstrap)
		if err == nil && *update {
			err = os.WriteFile(path, got, 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
		want, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(string(want), string(got)); diff != "" {
			t.Errorf("%s (-want +got; -update rewrites it):\n%s", path, diff)
		}
	}
}

func TestServers(t *testing.T) {
	for _, test := range []struct {
		servers string
		want    []*corev3.Address
		usesDNS bool
	}{
		{"192.0.2.1:7000 [2001:db8::1]:7001", []*corev3.Address{tcp("192.0.2.1", 7000), tcp("2001:db8::1", 7001)}, false},
		{"unix:///run/xds.sock 192.0.2.1:7000", []*corev3.Address{pipe("/run/xds.sock", 0), tcp("192.0.2.1", 7000)}, false},
		{"192.0.2.1:7000 muster.test:7000", []*corev3.Address{tcp("192.0.2.1", 7000), tcp("muster.test", 7000)}, true},
		{"localhost:7000 :7001 0.0.0.0:7002", []*corev3.Address{tcp("127.0.0.1", 7000), tcp("127.0.0.1", 7001), tcp("127.0.0.1", 7002)}, false},
	} {
		cluster := mustConfig(t, bootstrap.Options{Identity: sidecar, Servers: strings.Fields(test.servers)}).GetStaticResources().GetClusters()[0]
		if diff := cmp.Diff(envoyconf.FixedAssignment(cluster.GetName(), test.want...), cluster.GetLoadAssignment(), protocmp.Transform()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", test.servers, diff)
		}
		if usesDNS := cluster.GetClusterType() != nil; usesDNS != test.usesDNS {
			t.Errorf("%s: uses DNS is %t, want %t", test.servers, usesDNS, test.usesDNS)
		}
	}
}

func TestAdminAddress(t *testing.T) {
	for text, want := range map[string]*corev3.Address{
		"localhost:19000":        tcp("127.0.0.1", 19000),
		"[::1]:0":                tcp("::1", 0),
		"unix:///run/admin.sock": pipe("/run/admin.sock", 0o600),
		// Envoy refuses a mode on an abstract socket.
		"unix://@admin": pipe("@admin", 0),
	} {
		got := mustConfig(t, bootstrap.Options{Identity: sidecar, Servers: oneServer, AdminAddress: text}).GetAdmin().GetAddress()
		if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", text, diff)
		}
	}
}

func TestEachProxyHasItsOwnDefaultAdminSocket(t *testing.T) {
	owners := map[string]catalog.ProxyIdentity{}
	for _, identity := range []catalog.ProxyIdentity{{ID: "ab"}, {ID: "a", Node: "b"}, {SidecarFor: "ab"}, {Gateway: "ab"}, {ID: strings.Repeat("../", 100)}} {
		path := mustConfig(t, bootstrap.Options{Identity: identity, Servers: oneServer}).GetAdmin().GetAddress().GetPipe().GetPath()
		if other, taken := owners[path]; taken {
			t.Errorf("%+v and %+v share %q", identity, other, path)
		}
		if strings.Contains(path, "..") {
			t.Errorf("the ID has become part of the path %q", path)
		}
		owners[path] = identity
	}
}

func TestRefusedOptions(t *testing.T) {
	for want, options := range map[string]bootstrap.Options{
		"no identity":                       {Identity: catalog.ProxyIdentity{Node: "node1"}, Servers: oneServer},
		"cannot be on port 0":               {Identity: sidecar, Servers: oneServer, AdminAddress: "127.0.0.1:0", ReadyAddress: ":7001"},
		"clashes with 127.0.0.1:7001":       {Identity: sidecar, Servers: oneServer, AdminAddress: "127.0.0.1:7001", ReadyAddress: ":7001"},
		"no xDS address":                    {Identity: sidecar},
		`"muster.test" is not an address`:   {Identity: sidecar, Servers: []string{"muster.test"}},
		"cannot connect to port 0":          {Identity: sidecar, Servers: []string{"192.0.2.1:0"}},
		"cannot mix DNS names":              {Identity: sidecar, Servers: []string{"muster.test:7000", "unix:///run/xds.sock"}},
		"binds only an IP or a Unix socket": {Identity: sidecar, Servers: oneServer, AdminAddress: "admin.test:19000"},
		`"ads" is not an xDS protocol`:      {Identity: sidecar, Servers: oneServer, Protocol: "ads"},
	} {
		if _, err := bootstrap.New(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error with %q", options, err, want)
		}
	}
}
