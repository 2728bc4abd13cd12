package consul

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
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

// settings are a proxy's registration and the entries, in the client's types. Those of API gateways are in [gatewayEntries].
type settings struct {
	Registration    api.AgentService
	ServiceDefaults api.ServiceConfigEntry
	ProxyDefaults   api.ProxyConfigEntry
	Mesh            api.MeshConfigEntry
	Ingress         api.IngressGatewayConfigEntry
	Terminating     api.TerminatingGatewayConfigEntry
	Intentions      api.ServiceIntentionsConfigEntry
	Provider        api.JWTProviderConfigEntry
	Router          api.ServiceRouterConfigEntry
	Splitter        api.ServiceSplitterConfigEntry
	Resolver        api.ServiceResolverConfigEntry
	Exported        api.ExportedServicesConfigEntry
	Sameness        api.SamenessGroupConfigEntry
	// Target is what Consul compiles the names in a router, a splitter and a resolver into.
	Target api.DiscoveryTarget
}

// plainSettings have no problem, and have one item in each list that others depend on.
func plainSettings() *settings {
	const keys = `{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAE"}]}`
	token := func() *api.IntentionJWTRequirement {
		claim := &api.IntentionJWTClaimVerification{Path: []string{"role"}}
		return &api.IntentionJWTRequirement{Providers: []*api.IntentionJWTProvider{{Name: "staff", VerifyClaims: []*api.IntentionJWTClaimVerification{claim}}}}
	}
	return &settings{
		Registration: api.AgentService{Kind: api.ServiceKindConnectProxy, ID: "proxy", Service: "api-proxy", Weights: api.AgentWeights{Passing: 1, Warning: 1}, Proxy: &api.AgentServiceConnectProxyConfig{
			DestinationServiceName: "api", DestinationServiceID: "api-1", Upstreams: []api.Upstream{{DestinationName: "db", Datacenter: "dc2", LocalBindPort: 1}},
		}},
		ServiceDefaults: api.ServiceConfigEntry{Name: "api", UpstreamConfig: &api.UpstreamConfiguration{Overrides: []*api.UpstreamConfig{{Name: "db"}}}},
		ProxyDefaults:   api.ProxyConfigEntry{Name: api.ProxyConfigGlobal},
		Ingress: api.IngressGatewayConfigEntry{Name: "edge", Listeners: []api.IngressListener{
			{Port: 1, Protocol: "http", TLS: &api.GatewayTLSConfig{Enabled: true}, Services: []api.IngressService{{Name: "api"}}},
		}},
		Terminating: api.TerminatingGatewayConfigEntry{Name: "exit", Services: []api.LinkedService{{Name: "api"}}},
		Intentions: api.ServiceIntentionsConfigEntry{Name: "api", JWT: token(), Sources: []*api.SourceIntention{{Name: "web", Permissions: []*api.IntentionPermission{{
			Action: api.IntentionActionAllow, JWT: token(), HTTP: &api.IntentionHTTPPermission{Header: []api.IntentionHTTPHeaderPermission{{Name: "a", Exact: "1"}}},
		}}}}},
		Provider: api.JWTProviderConfigEntry{
			Name: "staff", Issuer: "staff", JSONWebKeySet: &api.JSONWebKeySet{Local: &api.LocalJWKS{JWKS: base64.StdEncoding.EncodeToString([]byte(keys))}},
			Locations: []*api.JWTLocation{{Header: &api.JWTLocationHeader{Name: "token"}}},
		},
		Router: api.ServiceRouterConfigEntry{Name: "api", Routes: []api.ServiceRoute{{Match: &api.ServiceRouteMatch{HTTP: &api.ServiceRouteHTTPMatch{
			Header: []api.ServiceRouteHTTPMatchHeader{{Name: "a"}}, QueryParam: []api.ServiceRouteHTTPMatchQueryParam{{Name: "a"}},
		}}}}},
		Splitter: api.ServiceSplitterConfigEntry{Name: "api", Splits: []api.ServiceSplit{{Weight: 100}}},
		Resolver: api.ServiceResolverConfigEntry{
			Name: "api", Subsets: map[string]api.ServiceResolverSubset{"key": {}}, Failover: map[string]api.ServiceResolverFailover{"key": {}},
			LoadBalancer: &api.LoadBalancer{HashPolicies: []api.HashPolicy{{Field: "cookie", FieldValue: "a", CookieConfig: &api.CookieConfig{Session: true}}}},
		},
		Exported: api.ExportedServicesConfigEntry{Name: "default"},
		Sameness: api.SamenessGroupConfigEntry{Name: "group"},
		Target:   api.DiscoveryTarget{Service: "api", Datacenter: "dc1"},
	}
}

// variants turn on what other fields are the details of, or make the other choice where there is one.
var variants = []func(*settings){
	func(*settings) {},
	func(s *settings) {
		s.Registration.Proxy.Mode = api.ProxyModeTransparent
		s.Registration.Proxy.Upstreams[0] = api.Upstream{DestinationName: "db", LocalBindSocketPath: "/db.sock"}
		s.ProxyDefaults.AccessLogs = &api.AccessLogsConfig{Enabled: true, Type: api.FileLogSinkType, Path: "/log"}
		s.Provider.JSONWebKeySet = &api.JSONWebKeySet{Remote: &api.RemoteJWKS{URI: "http://keys.test"}}
		s.Router.Routes[0].Match.HTTP.PathPrefix = "/a"
		s.ServiceDefaults.Destination = &api.DestinationConfig{Addresses: []string{"outside.test"}, Port: 1}
		s.Target.Datacenter = "dc2"
	},
	func(s *settings) {
		s.Registration.Proxy.Mode = api.ProxyModeTransparent
		s.Registration.Proxy.AccessLogs = &api.AccessLogsConfig{Enabled: true, Type: api.FileLogSinkType, Path: "/log"}
		s.Router.Routes, s.Splitter.Splits, s.Ingress.Listeners[0].TLS = nil, nil, nil
	},
}

// effect is all that Muster makes of some settings.
type effect struct {
	Services   []catalog.Service
	Mesh       mesh.Config
	Ingress    *mesh.Ingress
	Intentions map[string][]mesh.Intention
	Providers  map[string]*mesh.JWTProvider
	Chain      *mesh.Chain
	Modes      map[string]catalog.MeshGatewayMode
	Problems   []catalog.Problem
}

func decoded[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("%v in %s", err, data)
	}
	return value
}

func (s *settings) entries(t *testing.T) entries {
	t.Helper()
	all := entries{}
	for kind, entry := range map[string]api.ConfigEntry{
		api.ServiceDefaults: &s.ServiceDefaults, api.ProxyDefaults: &s.ProxyDefaults, api.MeshConfig: &s.Mesh, api.IngressGateway: &s.Ingress,
		api.TerminatingGateway: &s.Terminating, api.JWTProvider: &s.Provider, api.ServiceRouter: &s.Router, api.ServiceSplitter: &s.Splitter,
		api.ServiceResolver: &s.Resolver, api.ExportedServices: &s.Exported, api.SamenessGroup: &s.Sameness,
	} {
		fields := decoded[map[string]json.RawMessage](t, encode(entry))
		fields["Kind"] = encode(kind)
		wire := decoded[*wireConfigEntry](t, encode(fields))
		all[keyOf(wire)] = wire
	}
	return all
}

// intention is the entry's first source, as Consul lists it.
func (s *settings) intention() wireIntention {
	entry, source := s.Intentions, s.Intentions.Sources[0]
	listed := wireIntention{SourceType: string(source.Type), Action: string(source.Action), JWT: entry.JWT, wireParties: wireParties{
		SourceName: source.Name, SourceNS: source.Namespace, SourcePartition: source.Partition, SourcePeer: source.Peer,
		SourceSamenessGroup: source.SamenessGroup, DestinationName: entry.Name, DestinationNS: entry.Namespace, DestinationPartition: entry.Partition,
	}}
	for _, permission := range source.Permissions {
		listed.Permissions = append(listed.Permissions, encode(permission))
	}
	return listed
}

// chain has the parts of the entries that Consul copies into a chain as they are, and one target.
func (s *settings) chain(t *testing.T) compiledChain {
	t.Helper()
	failover, policy := s.Resolver.Failover["key"], cmp.Or(s.ProxyDefaults.FailoverPolicy, &api.ServiceResolverFailoverPolicy{})
	direct := &api.CompiledDiscoveryChain{
		StartNode: "resolver", Targets: map[string]*api.DiscoveryTarget{"api.default.default.dc1": &s.Target},
		Nodes: map[string]*api.DiscoveryGraphNode{"resolver": {LoadBalancer: s.Resolver.LoadBalancer, Resolver: &api.DiscoveryResolver{
			Target: "api.default.default.dc1", ConnectTimeout: s.Resolver.ConnectTimeout, Failover: &api.DiscoveryFailover{Policy: *cmp.Or(failover.Policy, policy)},
		}}},
	}
	if len(s.Router.Routes) == 0 {
		return compiledChain{routed: direct, direct: direct}
	}
	routed, split := *direct, s.Splitter.Splits[0]
	routed.StartNode = "router"
	routed.Nodes["router"] = &api.DiscoveryGraphNode{Routes: []*api.DiscoveryRoute{{Definition: &s.Router.Routes[0], NextNode: "splitter"}}}
	routed.Nodes["splitter"] = &api.DiscoveryGraphNode{
		Type: api.DiscoveryGraphNodeTypeSplitter, LoadBalancer: s.Resolver.LoadBalancer, Splits: []*api.DiscoverySplit{{Weight: split.Weight, NextNode: "resolver"}},
	}
	splits := decoded[wireSplitters](t, []byte(`{"splitter": {"Splits": [{"Definition": `+string(encode(split))+`}]}}`))
	return compiledChain{routed: &routed, direct: direct, splits: splits}
}

func (s *settings) effect(t *testing.T) (e effect) {
	t.Helper()
	all, node := s.entries(t), wireNode{Datacenter: "dc1"}
	config, registration := newCentralConfig(all), decoded[wireService](t, encode(s.Registration))
	if name, ok := owner(&registration); ok {
		checks := []wireCheck{{ServiceID: "api-1", Type: "http", ExposedPort: 21500, Status: api.HealthWarning}}
		e.Services = append(e.Services, config.mapService(serviceName(name), []*wireEntry{
			{Node: node, Service: wireService{ID: "api-1"}, Checks: checks}, {Node: node, Service: registration},
		}))
	}
	destination, _ := config.mapDestinationEntry("api")
	e.Services = append(e.Services, destination)
	intentions := mapIntentions([]wireIntention{s.intention()})
	e.Intentions, e.Modes, e.Problems = intentions.byDestination, all.gatewayModes(), append(all.unapplied(), intentions.problems...)
	report := reporter{catalog.Subject{Kind: "entry"}, &e.Problems}
	e.Mesh, e.Providers = report.meshConfig(all.mesh()), all.jwtProviders(&e.Problems)
	e.Ingress = (&ingressMapping{reporter: report, entry: all.of(api.IngressGateway, "edge")}).ingress()
	e.Chain = chainMapping{reporter: report, entries: all, datacenter: "dc1", failovers: map[mesh.Target][]mesh.Target{}}.chain(s.chain(t))
	for _, service := range e.Services {
		e.Problems = append(e.Problems, service.Problems...)
	}
	return e
}

// leafPaths lists the way to each field that is no struct, through the first item of each list and one of each map.
func leafPaths(of reflect.Type, prefix string) (paths []string) {
	for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice || of.Kind() == reflect.Map {
		of = of.Elem()
	}
	if of.Kind() != reflect.Struct || of == reflect.TypeFor[time.Time]() {
		return []string{prefix}
	}
	for field := range of.Fields() {
		// An agent turns this into a registration of its own, which is what Muster reads.
		if field.Name != "SidecarService" {
			paths = append(paths, leafPaths(field.Type, prefix+"."+field.Name)...)
		}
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
	case value.Type() == reflect.TypeFor[time.Time]():
		value.Set(reflect.ValueOf(time.Unix(7, 0)))
	case kind == reflect.Struct:
		change(value.FieldByName(path[0]), path[1:])
	case kind == reflect.Map:
		item := reflect.New(value.Type().Elem()).Elem()
		change(item, path)
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(reflect.ValueOf("key"), item)
	default:
		changeScalar(value)
	}
}

func changeScalar(value reflect.Value) {
	switch kind := value.Kind(); {
	case kind == reflect.Interface:
		value.Set(reflect.ValueOf("value"))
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
	case value.CanFloat():
		value.SetFloat(7)
	default:
		value.SetUint(7)
	}
}

// withoutEffect has patterns for the paths of the fields that change nothing in a proxy by themselves, by the reason.
var withoutEffect = map[string][]string{
	"it says which entry this is, or keeps its history": {
		`^\w+\.(Kind|Namespace|Partition|Meta|CreateIndex|ModifyIndex)$`, `^(Router|Splitter|Exported|Sameness)\.Name$`,
		`^Intentions\.Sources\.(Description|Precedence|Legacy\w+)$`, `\.UpstreamConfig\.Defaults\.(Name|Namespace|Partition|Peer)$`,
		`\.Overrides\.(Name|Namespace|Partition|Peer)$`,
	},
	"it is for the catalog or for DNS, and Consul gives no proxy any of it": {
		`^Registration\.(Service|EnableTagOverride|ContentHash|Datacenter|SocketPath|Ports\.\w+|Locality\.Region)$`,
	},
	"it is set on an instance, and a proxy's means nothing": {`^Registration\.Connect\.Native$`},
	"Consul compiles it into a chain's targets, whose fields are held here too": {
		`^(Router\.Routes\.Destination|Splitter\.Splits)\.(Service|ServiceSubset|Namespace|Partition)$`,
		`^Resolver\.(DefaultSubset|Redirect\.\w+|Failover\.(Service|ServiceSubset|Namespace|Datacenters|SamenessGroup|Targets\.\w+))$`,
	},
	"it repeats what the entries or the target's other fields say": {`^Target\.(ID|Name|SNI|ConnectTimeout|Subset\.\w+|MeshGateway\.Mode)$`},
	"it is about peers, partitions or regions, which are reported where they are used": {
		`^Registration\.PeerName$`, `^Mesh\.Peering\.`, `^Sameness\.(IncludeLocal|Members\.\w+)$`, `Policy\.Regions$`,
	},
	"Muster always does it":                                       {`\.RetryOnConnectFailure$`, `\.UseSNI$`},
	"it is what a match with no other test means":                 {`^Router\.Routes\.Match\.HTTP\.(Header|QueryParam)\.Present$`},
	"it is for Consul's own xDS server":                           {`^Mesh\.ValidateClusters$`},
	"it lets Consul accept defaults that ask for permissive mTLS": {`^Mesh\.AllowEnablingPermissiveMutualTLS$`},
}

// An upgrade of the client brings a later Consul's fields here.
func TestEveryFieldIsAppliedOrReported(t *testing.T) {
	var bases []effect
	for i, variant := range variants {
		base := plainSettings()
		variant(base)
		bases = append(bases, base.effect(t))
		if again := base.effect(t); len(bases[i].Problems) > 0 || !reflect.DeepEqual(again, bases[i]) {
			t.Fatalf("variant %d has problems, or differs from itself: %v", i, bases[i].Problems)
		}
	}
	var idle []string
	for _, path := range leafPaths(reflect.TypeFor[settings](), "") {
		hasEffect := false
		for i, variant := range variants {
			changed := plainSettings()
			variant(changed)
			if len(changed.Router.Routes) == 0 && (strings.HasPrefix(path, ".Router.") || strings.HasPrefix(path, ".Splitter.")) {
				continue
			}
			change(reflect.ValueOf(changed), strings.Split(path, ".")[1:])
			got := changed.effect(t)
			hasEffect = hasEffect || !reflect.DeepEqual(got, bases[i])
			if j := slices.IndexFunc(got.Problems, func(p catalog.Problem) bool { return strings.HasPrefix(p.Cause, "the field ") }); j >= 0 {
				t.Errorf("%s is taken for a field of a later Consul: %s", path, got.Problems[j].Cause)
			}
		}
		if !hasEffect {
			idle = append(idle, path[1:])
		}
	}
	expectExcused(t, idle)
}

// expectExcused checks that each field with no effect is listed as such, and that the list has nothing to spare.
func expectExcused(t *testing.T, idle []string) {
	t.Helper()
	unexcused := slices.Clone(idle)
	for reason, patterns := range withoutEffect {
		for _, pattern := range patterns {
			matches := regexp.MustCompile(pattern).MatchString
			if !slices.ContainsFunc(idle, matches) {
				t.Errorf("%s is listed because %s, and matches no field without effect", pattern, reason)
			}
			unexcused = slices.DeleteFunc(unexcused, matches)
		}
	}
	for _, path := range unexcused {
		t.Errorf("%s is neither applied nor reported", path)
	}
}

// Reflection cannot list a package's types, so the kinds are found in the client's source.
func TestEveryKindOfEntryIsHeldToItsFields(t *testing.T) {
	// These limit calls to Consul's own servers.
	held := []string{"RateLimitIPConfigEntry", "GlobalRateLimitConfigEntry"}
	for _, fixture := range []reflect.Type{reflect.TypeFor[settings](), reflect.TypeFor[gatewayEntries]()} {
		for field := range fixture.Fields() {
			held = append(held, field.Type.Name())
		}
	}
	folder, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", "github.com/hashicorp/consul/api").Output()
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(folder)), "config_entry.go"))
	kinds := regexp.MustCompile(`return &(\w+ConfigEntry)\{`).FindAllStringSubmatch(string(source), -1)
	if err != nil || len(kinds) < len(entryKinds) {
		t.Fatalf("the client has only %d kinds: %v", len(kinds), err)
	}
	for _, kind := range kinds {
		if !slices.Contains(held, kind[1]) {
			t.Errorf("no test holds the fields of %s", kind[1])
		}
	}
}
