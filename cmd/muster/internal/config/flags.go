package config

import (
	"encoding"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/yamlfile"
)

// Group is a set of flags that commands take together.
type Group uint16

// The groups.
const (
	// Sources say what to read.
	Sources Group = 1 << iota
	// Rules say what to make of it.
	Rules
	// Listening is for the server.
	Listening
	// Asking is for clients of the admin API.
	Asking
	// Identity says which proxy a command is about.
	Identity
	// Bootstrap is what goes into a proxy's bootstrap.
	Bootstrap
	// Launch is Envoy's command line.
	Launch
	// Authority is for the commands that change the built-in CA.
	Authority
	// Survey has no flags. It lets those about a fleet's tags imply a fleet, where there is none.
	Survey
	// Narrowing has no flags. It lets --gateway NAME select a fleet, which may be the server's.
	Narrowing
)

type arity uint8

const (
	one arity = iota
	// many flags may be repeated, and take lists separated by commas.
	many
	// repeated flags take each value whole, since it may hold a comma. Their variables are lists.
	repeated
	// toggle flags need no value.
	toggle
)

// setting is a flag and its variable. Back quotes in usage name the value, as in package flag.
type setting struct {
	name   string
	groups Group
	arity  arity
	usage  string
	apply  applyFunc
}

type applyFunc func(c *Config, values []string) error

var settings = slices.Concat(generalSettings, meshSettings, httpSettings, outageSettings, authSettings, credentialSettings, drainSettings, streamSettings)

var generalSettings = []setting{
	{"file", Sources, repeated, "catalog file, or a folder of them, at `PATH` (repeatable)",
		func(c *Config, values []string) error { c.Files = values; return nil }},
	{"consul", Sources, one, "Consul at `ADDR`: host:port or URL, or several with commas; token and TLS also come from CONSUL_*",
		text(func(c *Config) *string { return &c.Consul.Address })},
	{"consul-token-file", Sources, one, "`FILE` with Consul's ACL token, read again when it changes",
		text(func(c *Config) *string { return &c.Consul.TokenFile })},
	{"consul-kv-only", Sources, toggle, "read only the tree of --marathon-kv from Consul, and not its catalog",
		boolean(func(c *Config) *bool { return &c.Consul.KVOnly })},
	{"nomad", Sources, one, "Nomad at `ADDR`: host:port or URL, or several with commas; token and TLS also come from NOMAD_*",
		text(func(c *Config) *string { return &c.Nomad.Address })},
	{"nomad-token-file", Sources, one, "`FILE` with Nomad's ACL token, read again when it changes",
		text(func(c *Config) *string { return &c.Nomad.TokenFile })},
	{"nomad-namespace", Sources, many, "read only these Nomad namespaces: a list of `NAME` (default all)",
		func(c *Config, values []string) error { c.Nomad.Namespaces = values; return nil }},
	{"marathon", Sources, many, "the members of one Marathon cluster: a list of `URL`",
		func(c *Config, values []string) error { c.Marathon.URLs = values; return nil }},
	{"marathon-username", Sources, one, "`NAME` for Marathon's basic authentication",
		text(func(c *Config) *string { return &c.Marathon.Username })},
	{"marathon-password-file", Sources, one, "`FILE` with that user's password, unless MUSTER_MARATHON_PASSWORD has it",
		text(func(c *Config) *string { return &c.Marathon.PasswordFile })},
	{"marathon-token-file", Sources, one, "`FILE` with a DC/OS token, read again for each request",
		text(func(c *Config) *string { return &c.Marathon.TokenFile })},
	{"marathon-kv", Sources, one, "marathon-consul's tree, under `PREFIX` in the Consul that --consul names",
		text(func(c *Config) *string { return &c.Marathon.KVPrefix })},

	{"address-mode", Rules, one, "pair to prefer where both are known: `auto|driver|host` (default auto)",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.AddressMode })},
	{"tagged-address", Rules, one, "tagged address to prefer, by `NAME`, such as wan",
		text(func(c *Config) *string { return &c.TaggedAddress })},
	{"allow-loopback", Rules, toggle, "let registrations use loopback addresses though Muster listens beyond loopback",
		boolean(func(c *Config) *bool { return &c.AllowLoopback })},
	{"gateway", Rules | Identity, many, "gateway fleet: `NAME=ADDR` defines a default one with an HTTP listener at ADDR; NAME selects one",
		applyGateways},
	{"dialect", Rules, many, "such a fleet also reads these tools' tags: a list of `traefik|fabio|marathon-lb|haproxy-consul`",
		ofFlagFleets(applyDialects)},
	{"domain", Rules, one, "such a fleet's default hosts end in `DOMAIN`",
		ofFlagFleets(func(g *Gateway, values []string) error { return g.Domain.UnmarshalText([]byte(values[0])) })},
	{"expose-by-default", Rules, toggle, "such a fleet's dialects also give routes to services that do not ask for one",
		ofFlagFleets(applyExposeByDefault)},
	{"tcp-ports", Rules, many, "ports that tags may open on such a fleet: a list of `PORT` and FIRST-LAST, or none (default 1024-65535)",
		ofFlagFleets(applyTCPPorts)},

	{"xds-addr", Rules | Listening | Bootstrap, many, "xDS listeners, or where Envoy connects: a list of `ADDR`, each host:port or unix://PATH; for run also file:PATH, a file that lists them (default 127.0.0.1:18000)",
		applyXDSAddrs},
	{"admin-addr", Rules | Listening | Asking, many, "the admin API is at `ADDR`; status and release take a list of replicas (default 127.0.0.1:18001)",
		applyAdminAddrs},
	{"admin-host", Listening, many, "browsers may reach an admin API that has no token under these names too: a list of `NAME`",
		applyAdminHosts},
	{"insecure", Listening, toggle, "listen beyond loopback even without authentication or TLS",
		boolean(func(c *Config) *bool { return &c.Insecure })},
	{"pprof", Listening, toggle, "serve Go's profiles under /debug/pprof/ on the admin port",
		boolean(func(c *Config) *bool { return &c.Pprof })},
	{"verbosity", everyGroup, one, "Muster's own log level: `debug|info|warn|error` (default info)",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.Verbosity })},
	{"log-format", Listening, one, "form of Muster's own logs: `text|json` (default text)",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.LogFormat })},

	{"sidecar-for", Identity, one, "the sidecar of the instance with this `ID`, or of a service that has only one",
		text(func(c *Config) *string { return &c.Proxy.SidecarFor })},
	{"proxy-id", Identity, one, "the sidecar with this proxy `ID`",
		text(func(c *Config) *string { return &c.Proxy.ID })},
	{"allocation", Identity, one, "the proxy is in the Nomad allocation with this `ID`; alone, its only sidecar (in a task, default $NOMAD_ALLOC_ID)",
		text(func(c *Config) *string { return &c.Proxy.Allocation })},
	{"node", Identity, one, "`NAME` of the proxy's node, needed where several nodes use one ID",
		text(func(c *Config) *string { return &c.Proxy.Node })},

	{"xds-protocol", Bootstrap, one, "variant of xDS: `delta|sotw` (default delta)",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.Envoy.XDSProtocol })},
	{"envoy-admin-addr", Bootstrap, one, "Envoy's admin interface listens at `ADDR` (default a private Unix socket)",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.Envoy.AdminAddr })},
	{"ready-addr", Bootstrap, one, "Envoy answers GET /ready at `IP:PORT`",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.Envoy.ReadyAddr })},
	{"region", Bootstrap, one, "the proxy is in the region with this `NAME` (in a task, default $NOMAD_REGION)",
		text(func(c *Config) *string { return &c.Envoy.Region })},
	{"zone", Bootstrap, one, "the proxy is in the zone with this `NAME` (default its node's datacenter)",
		text(func(c *Config) *string { return &c.Envoy.Zone })},
	{"allow-envoy-json", Bootstrap, toggle, "apply the raw envoy_*_json keys of the proxy's registration",
		boolean(func(c *Config) *bool { return &c.Envoy.AllowJSON })},
	{"meta", Bootstrap, repeated, "meta of the proxy's node, as `KEY=VALUE` (repeatable)",
		applyMeta},
	{"meta-file", Bootstrap, one, "`FILE` with node meta: JSON, KEY=VALUE lines, or the output of nomad node status -verbose",
		text(func(c *Config) *string { return &c.MetaFile })},
	{"image", Bootstrap, one, "Envoy's container `IMAGE` (default from node meta, else Envoy's own)",
		text(func(c *Config) *string { return &c.Envoy.Image })},
	{"envoy-version", Bootstrap, one, "`VERSION` that fills ${NOMAD_envoy_version} in the image (default Consul's newest, else Muster's choice)",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.Envoy.Version })},

	{"envoy", Launch, one, "the Envoy program at `PATH` (default envoy, from $PATH)",
		text(func(c *Config) *string { return &c.Envoy.Path })},
	{"concurrency", Launch, one, "Envoy runs `N` worker threads (default from node meta, else 1)",
		applyConcurrency},
	{"log-level", Launch, one, "Envoy's log level: `trace|debug|info|warn|error|critical|off` (default from node meta, else info)",
		parsed(func(c *Config) encoding.TextUnmarshaler { return &c.Envoy.LogLevel })},
}

const everyGroup = ^Group(0)

func text(field func(*Config) *string) applyFunc {
	return func(c *Config, values []string) error {
		*field(c) = values[0]
		return nil
	}
}

func parsed(field func(*Config) encoding.TextUnmarshaler) applyFunc {
	return func(c *Config, values []string) error { return field(c).UnmarshalText([]byte(values[0])) }
}

func boolean(field func(*Config) *bool) applyFunc {
	return func(c *Config, values []string) (err error) {
		*field(c), err = yamlfile.ParseBool(values[0])
		return err
	}
}

func applyConcurrency(c *Config, values []string) error {
	number, err := strconv.ParseUint(values[0], 10, 16)
	if err != nil || number == 0 {
		return fmt.Errorf("%q is not a number from 1 to 65535", values[0])
	}
	c.Envoy.Concurrency = uint16(number)
	return nil
}

func applyMeta(c *Config, values []string) error {
	c.Meta = map[string]string{}
	for _, pair := range values {
		key, value, found := strings.Cut(pair, "=")
		if key = strings.TrimSpace(key); !found || key == "" {
			return fmt.Errorf("%q is not KEY=VALUE", pair)
		}
		c.Meta[key] = value
	}
	return nil
}
