// Package config reads Muster's settings. A flag beats its MUSTER_* variable, which beats the
// configuration file, which beats the default.
//
// Each setting is declared once, as a field of [Config] or of a struct within it. Its tags say the rest:
//
//	yaml    its key in the file.
//	null    "refused" if the key may not be left without a value.
//	flag    its flag, which also names its variable. Options may follow, after commas: see setting.has.
//	help    the flag's help, in which <WORD> names the value.
//	for     the [Group] of flags that it belongs to, or several with commas. The default is its section's.
//	path    what in the value is a path that starts at the file's folder: see [pathResolvers].
//	reload  what a change means to a running server: see [NeedRestart]. Without this tag it needs a restart.
//
// The sources are registered in [SourceKeys].
package config

import (
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/ca"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/yamlfile"
)

// Config is every setting of every command.
type Config struct {
	SourceKeys `for:"sources"`
	RuleKeys   `for:"rules"`
	ServerKeys `for:"server"`

	Verbosity Verbosity `yaml:"verbosity" reload:"live" flag:"verbosity" for:"all" help:"Muster's own log level: <debug|info|warn|error> (default info)"`

	// Proxy and the node's meta have no keys, since many proxies share one file. Proxy.Gateway comes from --gateway.
	Proxy       catalog.ProxyIdentity `for:"identity"`
	GatewayKind catalog.GatewayKind   `flag:"gateway-kind" for:"bootstrap" help:"the proxy is Consul's <mesh-gateway|terminating-gateway|ingress-gateway|api-gateway>; with a source, its registration says so"`
	Meta        map[string]string     `flag:"meta,repeated" for:"bootstrap" help:"meta of the proxy's node, as <KEY=VALUE> (repeatable)"`
	MetaFile    string                `flag:"meta-file" for:"bootstrap" help:"<FILE> with node meta: JSON, KEY=VALUE lines, or the output of nomad node status -verbose"`

	Envoy Envoy `yaml:"envoy" reload:"ignore" for:"bootstrap"`
}

// Default returns the configuration with nothing set.
func Default() *Config {
	return &Config{ServerKeys: ServerKeys{
		XDSAddrs:  []netaddr.Address{{Host: "127.0.0.1", Port: 18000}},
		AdminAddr: netaddr.Address{Host: "127.0.0.1", Port: 18001},
	}}
}

// RuleKeys are the settings that decide what proxies are sent for a given catalog.
type RuleKeys struct {
	AddressMode   catalog.AddressMode `yaml:"address_mode" reload:"live" flag:"address-mode" help:"pair to prefer where both are known: <auto|driver|host> (default auto)"`
	TaggedAddress string              `yaml:"tagged_address" reload:"live" flag:"tagged-address" help:"tagged address to prefer, by <NAME>, such as wan"`
	AllowLoopback bool                `yaml:"allow_loopback" reload:"live" flag:"allow-loopback" help:"let registrations use loopback addresses though Muster listens beyond loopback"`
	DNSRefresh    time.Duration       `yaml:"dns_refresh" reload:"warn"`

	Gateways []Gateway `yaml:"gateways" reload:"live" flag:"gateway" for:"rules,identity" help:"gateway fleet: <NAME=ADDR> defines a default one with an HTTP listener at ADDR; NAME selects one"`
	Pools    []Pool    `yaml:"pools" reload:"live"`
	HTTP     HTTP      `yaml:"http"`
	Sidecars Sidecars  `yaml:"sidecars"`

	Mesh          Mesh        `yaml:"mesh" reload:"live" flag:"mesh" help:"traffic between sidecars is <mtls|plaintext> (default mtls)"`
	DefaultPolicy mesh.Policy `yaml:"default_policy" null:"refused" reload:"live" flag:"default-policy" help:"verdict on callers that no rule is about: <allow|deny> (default Consul's, else deny)"`
	CA            CA          `yaml:"ca" for:"rules,authority"`
}

// Pool joins services of several sources into one.
type Pool struct {
	yamlfile.Position
	Service string       `yaml:"service"`
	Members []PoolMember `yaml:"members"`
}

// PoolMember is one source's service in a pool.
type PoolMember struct {
	yamlfile.Position
	Source   string  `yaml:"source" path:"source"`
	Name     string  `yaml:"name"`
	Share    *uint16 `yaml:"share"`
	Priority uint8   `yaml:"priority"`
}

// HTTP changes which requests every proxy accepts. A gateway's listener can add to it.
type HTTP struct {
	Strict   []routing.Strictness `yaml:"strict" reload:"live" flag:"http-strict" help:"proxies refuse these kinds of request: a list of <KIND>, from http10, custom_methods, escaped_slashes, underscores, large_headers, upgrades and idle_streams"`
	Upgrades []routing.Upgrade    `yaml:"upgrades" reload:"live" flag:"http-upgrade" help:"proxies also pass on upgrades to these protocols: a list of <NAME>"`
}

// CA configures the built-in certificate authority. There is one if Dir is set.
type CA struct {
	Dir         string      `yaml:"dir" path:"yes" flag:"ca-dir" help:"the built-in CA's files are in <DIR>"`
	TrustDomain TrustDomain `yaml:"trust_domain" flag:"trust-domain" help:"the built-in CA's <DOMAIN> in SPIFFE names (default its certificate's; ca init makes one up)"`
	LeafTTL     LeafTTL     `yaml:"leaf_ttl" reload:"live" flag:"leaf-ttl" help:"the built-in CA's leaves live for <DURATION> (default 24h)"`
}

// Folder returns the folder that holds the CA's files.
func (c CA) Folder() ca.Folder { return ca.Folder{Path: c.Dir, Domain: string(c.TrustDomain)} }
