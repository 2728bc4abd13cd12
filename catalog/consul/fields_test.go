package consul

import (
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
)

// settings are a proxy's registration and the entries that Muster maps itself, in the client's types.
type settings struct {
	Proxy           api.AgentServiceConnectProxyConfig
	ServiceDefaults api.ServiceConfigEntry
	ProxyDefaults   api.ProxyConfigEntry
	Mesh            api.MeshConfigEntry
	Ingress         api.IngressGatewayConfigEntry
}

// baseSettings have no problem, and have one item in each list that others depend on.
func baseSettings() *settings {
	return &settings{
		Proxy: api.AgentServiceConnectProxyConfig{
			DestinationServiceName: "api", DestinationServiceID: "api-1",
			Upstreams: []api.Upstream{{DestinationName: "db", Datacenter: "dc2"}},
		},
		ServiceDefaults: api.ServiceConfigEntry{Name: "api", UpstreamConfig: &api.UpstreamConfiguration{Overrides: []*api.UpstreamConfig{{Name: "db"}}}},
		ProxyDefaults:   api.ProxyConfigEntry{Name: api.ProxyConfigGlobal},
		Ingress: api.IngressGatewayConfigEntry{Name: "edge", Listeners: []api.IngressListener{
			{Port: 1, Protocol: "http", TLS: &api.GatewayTLSConfig{Enabled: true}, Services: []api.IngressService{{Name: "api"}}},
		}},
	}
}

// effect is all that Muster makes of some settings.
type effect struct {
	Service     catalog.Service
	Destination catalog.Service
	Mesh        mesh.Config
	Ingress     *mesh.Ingress
	Problems    []catalog.Problem
}

func decoded[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("%v in %s", err, data)
	}
	return value
}

func (s *settings) effect(t *testing.T) (e effect) {
	t.Helper()
	all := entries{}
	for kind, data := range map[string][]byte{
		api.ServiceDefaults: encode(&s.ServiceDefaults), api.ProxyDefaults: encode(&s.ProxyDefaults), api.MeshConfig: encode(&s.Mesh), api.IngressGateway: encode(&s.Ingress),
	} {
		entry := decoded[*wireConfigEntry](t, data)
		entry.Kind = kind
		all[keyOf(entry)] = entry
	}
	node := wireNode{Datacenter: "dc1"}
	e.Service = newCentralConfig(all).mapService(serviceName("api"), []*wireEntry{
		{Node: node, Service: wireService{ID: "api-1"}, Checks: []wireCheck{{ServiceID: "api-1", Type: "http", ExposedPort: 21500}}},
		{Node: node, Service: wireService{ID: "proxy", Kind: kindConnectProxy, Proxy: decoded[*wireProxy](t, encode(s.Proxy))}},
	})
	e.Destination, _ = newCentralConfig(all).mapDestinationEntry("api")
	e.Problems = all.unapplied()
	e.Mesh = reporter{catalog.Subject{Kind: "mesh"}, &e.Problems}.meshConfig(all.mesh())
	e.Ingress = (&ingressMapping{reporter: reporter{catalog.Subject{Kind: "ingress"}, &e.Problems}, entry: all.of(api.IngressGateway, "edge")}).ingress()
	return e
}

// leafPaths lists the way to each field that is no struct, through the first item of each list.
func leafPaths(of reflect.Type, prefix string) (paths []string) {
	for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice {
		of = of.Elem()
	}
	if of.Kind() != reflect.Struct {
		return []string{prefix}
	}
	for field := range of.Fields() {
		paths = append(paths, leafPaths(field.Type, prefix+"."+field.Name)...)
	}
	return paths
}

// change gives the field at a path another value than it has.
func change(value reflect.Value, path []string) {
	switch kind := value.Kind(); {
	case kind == reflect.Pointer:
		if value.IsNil() {
			value.Set(reflect.New(value.Type().Elem()))
		}
		change(value.Elem(), path)
	case kind == reflect.Slice:
		if value.Len() == 0 {
			value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		}
		change(value.Index(0), path)
	case kind == reflect.Struct:
		change(value.FieldByName(path[0]), path[1:])
	case kind == reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(reflect.ValueOf("key"), reflect.ValueOf("value"))
	case kind == reflect.Bool:
		value.SetBool(!value.Bool())
	case value.Type() == reflect.TypeFor[api.MutualTLSMode]():
		value.SetString(string(api.MutualTLSModePermissive))
	case value.Type() == reflect.TypeFor[time.Duration]():
		value.SetInt(int64(time.Second))
	case kind == reflect.String && value.String() == "http":
		value.SetString("tcp")
	case kind == reflect.String:
		// It is a mode of mesh gateways, and as good as any other word elsewhere.
		value.SetString(string(api.MeshGatewayModeLocal))
	case value.CanInt():
		value.SetInt(7)
	default:
		value.SetUint(7)
	}
}

// withoutEffect matches the paths of the fields that do nothing by themselves, under Consul either.
var withoutEffect = regexp.MustCompile(strings.Join([]string{
	// These say which entry it is, or which upstream it is about.
	`^\.\w+\.(Kind|Name|Namespace|Partition|Meta|CreateIndex|ModifyIndex|DestinationServiceName|DestinationServiceID)$`,
	`\.(Defaults|Overrides)\.(Name|Namespace|Partition|Peer)$`,
	// These are details of what is reported when it is turned on.
	`\.TransparentProxy\.`, `\.AccessLogs\.(DisableListenerLogs|Type|Path|JSONFormat|TextFormat)$`, `\.LocalBindSocketMode$`, `^\.Mesh\.Peering\.`,
	// Consul acts on these itself: as an entry is written, in a chain, or in its own xDS server.
	`\.AllowEnablingPermissiveMutualTLS$`, `\.FailoverPolicy\.`, `\.ValidateClusters$`,
	// The base's listener has TLS already.
	`^\.Ingress\.TLS\.Enabled$`,
}, "|"))

// An upgrade of the client brings a later Consul's fields here.
func TestEveryFieldIsAppliedOrReported(t *testing.T) {
	base := baseSettings().effect(t)
	if problems := slices.Concat(base.Problems, base.Service.Problems); len(problems) > 0 {
		t.Fatalf("the base has problems: %v", problems)
	}
	for _, path := range leafPaths(reflect.TypeFor[settings](), "") {
		changed := baseSettings()
		change(reflect.ValueOf(changed), strings.Split(path, ".")[1:])
		got := changed.effect(t)
		if reflect.DeepEqual(got, base) && !withoutEffect.MatchString(path) {
			t.Errorf("%s is neither applied nor reported", path)
		}
		for _, problem := range slices.Concat(got.Problems, got.Service.Problems) {
			if strings.HasPrefix(problem.Cause, "the field ") {
				t.Errorf("%s is taken for a field of a later Consul: %s", path, problem.Cause)
			}
		}
	}
}
