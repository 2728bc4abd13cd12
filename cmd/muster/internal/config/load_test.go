package config

import (
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/pflag"
	"go.uber.org/zap/zapcore"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/catalog/nomad"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/yamlfile"
)

// invocation is what a user gives. A file is written to muster.yaml, and env holds NAME=VALUE words.
type invocation struct{ file, env, flags string }

const withoutProxy = everyGroup &^ (Identity | SelectFleet)

func (in invocation) load(t *testing.T, groups Group) (*Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	t.Setenv(variable("config"), "")
	for _, name := range []string{"NOMAD_ALLOC_ID", "NOMAD_REGION", "NOMAD_DC"} {
		t.Setenv(name, "")
	}
	for _, s := range settings {
		t.Setenv(variable(s.flag), "")
	}
	if in.file != "" {
		writeFile(t, "muster.yaml", in.file)
		t.Setenv("MUSTER_CONFIG", "muster.yaml")
	}
	for word := range strings.FieldsSeq(in.env) {
		name, value, _ := strings.Cut(word, "=")
		t.Setenv(name, value)
	}
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	loader := NewLoader(flags, groups)
	if err := flags.Parse(strings.Fields(in.flags)); err != nil {
		return nil, UsageError{err}
	}
	return loader.Load()
}

func (in invocation) mustLoad(t *testing.T, groups Group) *Config {
	t.Helper()
	c, err := in.load(t, groups)
	if err != nil {
		t.Fatalf("%+v: %v", in, err)
	}
	return c
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

func diff[T any](want, got T) string {
	return cmp.Diff(want, got, cmpopts.EquateComparable(BindAddress{}), cmpopts.EquateEmpty(), cmpopts.IgnoreTypes(yamlfile.Position{}))
}

func gateway(name, listener, address string, isDefault bool) Gateway {
	g := Gateway{Name: name, Default: isDefault, Listeners: []Listener{{Name: listener, Address: BindAddress(netip.MustParseAddrPort(address))}}}
	if isDefault {
		g.TCPPorts = []fleet.PortRange{{First: 1024, Last: 65535}}
	}
	return g
}

const everySettingFile = `
files: [a.yaml]
nomad: {address: "nomad.test:1", token_file: secret, namespaces: [a, b]}
consul: {address: "consul.test:1", token_file: token}
address_mode: host
tagged_address: wan
allow_loopback: true
mesh: plaintext
gateways: [{name: edge, default: true, tcp_ports: 1024-65535, listeners: [{name: web, address: ":80"}]}]
xds_addr: [":7000", "unix:///run/xds.sock"]
admin_addr: "[::1]:7001"
insecure: true
verbosity: warn
log_format: json
envoy: {path: /opt/envoy, admin_addr: ":0", concurrency: 4, log_level: debug, xds_protocol: sotw,
  image: envoy, version: v1.39.0, ready_addr: ":7002", region: eu, zone: eu-1, allow_json: true, drain_time: 1m}
`

const everySettingFlags = `--file=a.yaml --consul=consul.test:1 --consul-token-file=token --address-mode=host
--tagged-address=wan --allow-loopback=true --mesh=plaintext --gateway=edge=:80 --xds-addr=:7000,unix:///run/xds.sock
--admin-addr=[::1]:7001 --insecure=yes --verbosity=WARN --log-format=JSON --envoy=/opt/envoy --envoy-admin-addr=:0
--concurrency=4 --log-level=Debug --xds-protocol=SotW
--nomad=nomad.test:1 --nomad-token-file=secret --nomad-namespace=a,b
--image=envoy --envoy-version=1.39.0 --ready-addr=:7002 --region=eu --zone=eu-1 --allow-envoy-json=true --drain-time=1m`

func TestFlagsVariablesAndKeysMeanTheSame(t *testing.T) {
	want := &Config{
		SourceKeys: SourceKeys{
			Files:  []string{"a.yaml"},
			Nomad:  Nomad{nomad.Options{Address: "nomad.test:1", TokenFile: "secret", Namespaces: []string{"a", "b"}}},
			Consul: Consul{Options: consul.Options{Address: "consul.test:1", TokenFile: "token"}},
		},
		RuleKeys: RuleKeys{
			AddressMode:   catalog.AddressHost,
			TaggedAddress: "wan",
			AllowLoopback: true,
			Mesh:          PlaintextMesh,
			Gateways:      []Gateway{gateway("edge", "web", "0.0.0.0:80", true)},
		},
		ServerKeys: ServerKeys{
			XDSAddrs:  []netaddr.Address{{Port: 7000}, {Socket: "/run/xds.sock"}},
			AdminAddr: netaddr.Address{Host: "::1", Port: 7001},
			Insecure:  true,
			LogFormat: JSONLogs,
		},
		Verbosity: Verbosity(zapcore.WarnLevel),
		Envoy: Envoy{
			Path: "/opt/envoy", AdminAddr: EnvoyAdminAddress{Host: "0.0.0.0"}, Concurrency: 4, LogLevel: "debug", XDSProtocol: bootstrap.StateOfTheWorld,
			Image: "envoy", Version: "1.39.0", ReadyAddr: BindAddress(netip.MustParseAddrPort("0.0.0.0:7002")), Region: "eu", Zone: "eu-1", AllowJSON: true,
			DrainTime: new(DrainTime(time.Minute)),
		},
	}
	var env []string
	for word := range strings.FieldsSeq(everySettingFlags) {
		name, value, _ := strings.Cut(strings.TrimPrefix(word, "--"), "=")
		env = append(env, variable(name)+"="+value)
	}
	for name, in := range map[string]invocation{
		"flags":        {flags: everySettingFlags},
		"variables":    {env: strings.Join(env, " ")},
		"file":         {file: everySettingFile},
		"Windows file": {file: "\ufeff" + strings.ReplaceAll(strings.Replace(everySettingFile, ": 4", `: "4"`, 1), "\n", "\r\n")},
	} {
		if diff := diff(want, in.mustLoad(t, withoutProxy)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestOnlyTheVariableOfARepeatedFlagIsSplitAtCommas(t *testing.T) {
	for in, want := range map[invocation]string{{flags: "--file a,b --file c"}: "a,b c", {env: "MUSTER_FILE=a,b"}: "a b"} {
		if got := strings.Join(in.mustLoad(t, Sources).Files, " "); got != want {
			t.Errorf("%+v: got %q, want %q", in, got, want)
		}
	}
}

func TestPrecedence(t *testing.T) {
	const file, env = "xds_addr: [':1', ':2']\ninsecure: true\ndns_refresh: 5s", "MUSTER_XDS_ADDR=:3 MUSTER_INSECURE=false"
	defaultXDS := []netaddr.Address{{Host: "127.0.0.1", Port: 18000}}
	for _, test := range []struct {
		invocation
		want       ServerKeys
		dnsRefresh time.Duration
	}{
		{invocation{}, ServerKeys{XDSAddrs: defaultXDS}, 0},
		{invocation{file: "# nothing yet"}, ServerKeys{XDSAddrs: defaultXDS}, 0},
		{invocation{file: file}, ServerKeys{XDSAddrs: []netaddr.Address{{Port: 1}, {Port: 2}}, Insecure: true}, 5 * time.Second},
		{invocation{file: file, env: env}, ServerKeys{XDSAddrs: []netaddr.Address{{Port: 3}}}, 5 * time.Second},
		{invocation{file, env, "--xds-addr :4 --xds-addr :5 --insecure"}, ServerKeys{XDSAddrs: []netaddr.Address{{Port: 4}, {Port: 5}}, Insecure: true}, 5 * time.Second},
		{invocation{file: "verbosity: info", env: "MUSTER_CONFIG=absent.yaml", flags: "--config muster.yaml"}, ServerKeys{XDSAddrs: defaultXDS}, 0},
	} {
		test.want.AdminAddr = netaddr.Address{Host: "127.0.0.1", Port: 18001}
		want := &Config{ServerKeys: test.want, RuleKeys: RuleKeys{DNSRefresh: test.dnsRefresh}}
		if diff := diff(want, test.mustLoad(t, withoutProxy)); diff != "" {
			t.Errorf("%+v (-want +got):\n%s", test.invocation, diff)
		}
	}
}

func TestACommandIgnoresVariablesForFlagsThatItLacks(t *testing.T) {
	if diff := diff(Default(), invocation{env: "MUSTER_CONCURRENCY=many MUSTER_FILE=a.yaml"}.mustLoad(t, Client)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestGatewayFlagReplacesOnlyTheFleetOfItsName(t *testing.T) {
	want := Default()
	want.Gateways = []Gateway{gateway("edge2", "http", "0.0.0.0:81", false), gateway("edge", "web", "0.0.0.0:82", true)}
	got := invocation{
		file:  "gateways: [{name: edge, listeners: {name: http, address: ':80'}}, {name: edge2, listeners: {name: http, address: ':81'}}]",
		flags: "--gateway edge=:82",
	}.mustLoad(t, withoutProxy)
	if diff := diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestRelativePathsStartAtTheFile(t *testing.T) {
	folder := t.TempDir()
	in := func(name string) string { return filepath.Join(folder, name) }
	writeFile(t, in("muster.yaml"), `
files: [a.yaml, /etc/b.yaml]
consul: {token_file: token, ca_file: ca, cert_file: cert, key_file: key}
xds_addr: ["unix://xds.sock", "unix://@xds"]
admin_addr: unix://admin.sock
envoy: {path: bin/envoy, admin_addr: "unix://envoy.sock"}`)
	want := &Config{
		SourceKeys: SourceKeys{
			Files:  []string{in("a.yaml"), "/etc/b.yaml"},
			Consul: Consul{Options: consul.Options{TokenFile: in("token"), CAFile: in("ca"), CertFile: in("cert"), KeyFile: in("key")}},
		},
		ServerKeys: ServerKeys{
			XDSAddrs:  []netaddr.Address{{Socket: in("xds.sock")}, {Socket: "@xds"}},
			AdminAddr: netaddr.Address{Socket: in("admin.sock")},
		},
		Envoy: Envoy{Path: in("bin/envoy"), AdminAddr: EnvoyAdminAddress{Socket: in("envoy.sock")}},
	}
	if diff := diff(want, invocation{flags: "--config " + in("muster.yaml")}.mustLoad(t, withoutProxy)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEnvoyPathIsLookedUpOnlyIfItIsABareName(t *testing.T) {
	for _, path := range []string{"envoy", "./envoy"} {
		if got := (invocation{file: "envoy: {path: " + path + "}"}).mustLoad(t, withoutProxy).Envoy.Path; got != path {
			t.Errorf("%s became %s", path, got)
		}
	}
}

func TestMistakesSayWhereTheyAre(t *testing.T) {
	for want, in := range map[string]invocation{
		`muster.yaml:2: unknown key "xds_adr": did you mean "xds_addr"?`:           {file: "insecure: true\nxds_adr: ':1'"},
		`muster.yaml:2: consul: unknown key "token"`:                               {file: "consul:\n  token: x"},
		`muster.yaml:3: gateways[0].listeners[0].address: "a.test:80" is not`:      {file: "gateways:\n- listeners:\n  - address: a.test:80"},
		`muster.yaml:1: dns_refresh: want a duration with its unit`:                {file: "dns_refresh: 30"},
		`muster.yaml:2: envoy.admin_addr: "a.test:1" is not an address that Envoy`: {file: "envoy:\n  admin_addr: a.test:1"},
		`muster.yaml:1: envoy.log_level: "loud" is not an Envoy log level`:         {file: "envoy: {log_level: loud}"},
		`muster.yaml: xds_addr: the list is empty`:                                 {file: "xds_addr: []"},
		`MUSTER_INSECURE: want true or false`:                                      {env: "MUSTER_INSECURE=maybe"},
		`MUSTER_XDS_PROTOCOL: "ads" is not an xDS protocol`:                        {env: "MUSTER_XDS_PROTOCOL=ads"},
		`--verbosity: "fatal" is not a log level`:                                  {flags: "--verbosity fatal"},
		`--log-format: "xml" is not a log format`:                                  {flags: "--log-format xml"},
		`--mesh: "tls" is not a mesh mode`:                                         {flags: "--mesh tls"},
		`--http-strict: "all" is not a kind of request to refuse`:                  {flags: "--http-strict http10,all"},
		`muster.yaml:1: http.upgrades[0]: "a b" is not a protocol`:                 {file: "http: {upgrades: [a b]}"},
		`--concurrency: "0" is not a number from 1`:                                {flags: "--concurrency 0"},
		`--meta: "a" is not KEY=VALUE`:                                             {flags: "--meta a"},
		`--envoy-version: "1/2" is not an Envoy version`:                           {flags: "--envoy-version 1/2"},
		`--xds-addr: "7000" is not an address`:                                     {flags: "--xds-addr 7000"},
		`invalid argument "" for "--file" flag: it is empty`:                       {flags: "--file="},
		`--gateway: want NAME or NAME=ADDR`:                                        {flags: "--gateway =:80"},
		`--gateway: ":0" is not an address to listen on`:                           {flags: "--gateway edge=:0"},
		`--gateway inner needs an address here`:                                    {flags: "--gateway inner --gateway edge=:80"},
	} {
		_, err := in.load(t, withoutProxy)
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%+v:\n got %v\nwant %s", in, err, want)
		}
		if _, misused := errors.AsType[UsageError](err); misused != (in.file == "") {
			t.Errorf("%+v: usage error is %t, but only flags and variables are usage", in, misused)
		}
	}
}

func TestChoiceOfProxy(t *testing.T) {
	for in, want := range map[invocation]catalog.ProxyIdentity{
		{flags: "--sidecar-for web --node node1"}:                {SidecarFor: "web", Node: "node1"},
		{flags: "--allocation a --gateway edge=:80"}:             {Allocation: "a"},
		{env: "NOMAD_ALLOC_ID=a"}:                                {Allocation: "a"},
		{env: "NOMAD_ALLOC_ID=a", flags: "--allocation b"}:       {Allocation: "b"},
		{env: "NOMAD_ALLOC_ID=a", flags: "--sidecar-for web"}:    {SidecarFor: "web", Allocation: "a"},
		{env: "NOMAD_ALLOC_ID=a", flags: "--gateway edge=:80"}:   {Gateway: "edge", Allocation: "a"},
		{env: "NOMAD_ALLOC_ID=a", flags: "--proxy-id p"}:         {ID: "p"},
		{env: "MUSTER_PROXY_ID=p"}:                               {ID: "p"},
		{env: "MUSTER_NODE=node1", flags: "--proxy-id p"}:        {ID: "p", Node: "node1"},
		{env: "MUSTER_PROXY_ID=p", flags: "--gateway edge"}:      {Gateway: "edge"},
		{env: "MUSTER_GATEWAY=edge", flags: "--sidecar-for web"}: {SidecarFor: "web"},
		{env: "MUSTER_GATEWAY=edge=:80 MUSTER_SIDECAR_FOR=web"}:  {SidecarFor: "web"},
		{flags: "--gateway edge=:80"}:                            {Gateway: "edge"},
		{flags: "--gateway edge=:80 --proxy-id p"}:               {ID: "p"},
		{flags: "--gateway a --gateway a=:80 --gateway b=:81"}:   {Gateway: "a"},
	} {
		if got := in.mustLoad(t, everyGroup).Proxy; got != want {
			t.Errorf("%+v: got %+v, want %+v", in, got, want)
		}
	}
}

func TestUnclearChoiceOfProxyIsRefused(t *testing.T) {
	for _, in := range []invocation{
		{flags: "--node node1"},
		{flags: "--sidecar-for="},
		{flags: "--sidecar-for web --proxy-id p"},
		{flags: "--sidecar-for web --gateway edge"},
		{flags: "--gateway a --gateway b"},
		{flags: "--gateway a=:80 --gateway b=:81"},
		{env: "MUSTER_GATEWAY=a=:80,b=:81"},
		{env: "MUSTER_GATEWAY=edge MUSTER_SIDECAR_FOR=web"},
	} {
		if _, err := in.load(t, everyGroup); err == nil || !strings.Contains(err.Error(), "say which one proxy") {
			t.Errorf("%+v: got %v, want to be asked which proxy", in, err)
		}
	}
}
