package config

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/options/pacing"
	"github.com/muster/muster/internal/text/choice"
	"github.com/muster/muster/internal/yamlfile"
)

// ServerKeys are the settings of the server's process: where it listens, whom it admits and what it saves.
type ServerKeys struct {
	XDSAddrs []netaddr.Address `yaml:"xds_addr" path:"socket" flag:"xds-addr" for:"rules,server,bootstrap" help:"xDS listeners, or where Envoy connects: a list of <ADDR>, each host:port or unix://PATH; for run also file:PATH, a file that lists them (default 127.0.0.1:18000)"`
	// XDSList is the PATH of --xds-addr file:PATH. It takes the place of XDSAddrs.
	XDSList string

	AdminAddr netaddr.Address `yaml:"admin_addr" path:"socket" flag:"admin-addr,list" for:"rules,server,client" help:"the admin API is at <ADDR>; its clients also take a list of replicas, nomad://SERVICE or consul://SERVICE (default 127.0.0.1:18001)"`
	// OtherAdminAddrs are the further replicas that --admin-addr lists.
	OtherAdminAddrs []netaddr.Address
	// AdminService is the service that --admin-addr names in place of addresses, if it does.
	AdminService AdminService

	AdminHosts         []HostName `yaml:"admin_hosts" flag:"admin-host" help:"browsers may reach an admin API that has no token under these names too: a list of <NAME>"`
	AdminTokenFile     string     `yaml:"admin_token_file" null:"refused" path:"yes" flag:"admin-token-file" for:"rules,server,client" help:"<FILE> with the admin API's token"`
	AdminReadTokenFile string     `yaml:"admin_read_token_file" path:"yes" flag:"admin-read-token-file" help:"<FILE> with a second token for the admin API, which only reads"`

	Insecure bool `yaml:"insecure" reload:"ignore" flag:"insecure" help:"listen beyond loopback even without authentication or TLS"`
	TLS      TLS  `yaml:"tls"`
	Auth     Auth `yaml:"auth"`

	StateDir   string         `yaml:"state_dir" path:"or-none" reload:"warn" flag:"state-dir" help:"save the last good catalog in <DIR>, or with none nowhere (default under ~/.local/state/muster)"`
	SourceWait *time.Duration `yaml:"source_wait" reload:"ignore" flag:"source-wait" help:"at the start, wait this <DURATION> for a source that is down and has no saved state (default 10s)"`
	HoldTime   *time.Duration `yaml:"hold_time" reload:"warn" flag:"hold-time" help:"hold back a mass removal, and keep instances out of sight, for this <DURATION>, or with 0 not at all (default 15m)"`

	Store       string `yaml:"store" null:"refused" path:"store" flag:"store" help:"replicas share overrides, and ACME's accounts and certificates, in <consul|nomad|DIR> (default a folder in the state folder)"`
	StorePrefix string `yaml:"store_prefix"`

	Streams   pacing.Settings `yaml:"streams" reload:"warn"`
	NoReports bool            `yaml:"no_reports" flag:"no-reports" help:"ask proxies for no reports of their traffic"`
	Pprof     bool            `yaml:"pprof" flag:"pprof" help:"serve Go's profiles under /debug/pprof/ on the admin port"`
	LogFormat LogFormat       `yaml:"log_format" reload:"warn" flag:"log-format" help:"form of Muster's own logs: <text|json> (default text)"`
}

// NoStateDir is the value of the state folder that turns saving off.
const NoStateDir = "none"

// Outages returns a watcher's options with only state_dir, source_wait and hold_time set. An explicit 0 means "not at all" to
// the user, but the default to a watcher.
func (c *Config) Outages() (o watch.Options) {
	if c.StateDir != NoStateDir {
		o.StateDir = c.StateDir
	}
	if c.SourceWait != nil {
		o.SourceWait = max(*c.SourceWait, time.Nanosecond)
	}
	if c.HoldTime != nil {
		o.HoldTime = cmp.Or(*c.HoldTime, -1)
	}
	return o
}

// AdminAddrs returns the admin API of each replica, of which AdminAddr is the first.
func (c *Config) AdminAddrs() []netaddr.Address {
	return append([]netaddr.Address{c.AdminAddr}, c.OtherAdminAddrs...)
}

// ErrListOnlyForRun refuses --xds-addr file:PATH where nothing would follow the file.
var ErrListOnlyForRun = Usagef("--xds-addr file:PATH is only for muster run, which follows the file while Envoy runs: " +
	"here, give the addresses themselves")

// applyXDSAddrs reads --xds-addr, which is either addresses or one file:PATH.
func applyXDSAddrs(c *Config, values []string) error {
	if !slices.ContainsFunc(values, func(value string) bool { return strings.HasPrefix(value, "file:") }) {
		return new(setting).set(reflect.ValueOf(&c.XDSAddrs).Elem(), values)
	}
	c.XDSList = strings.TrimPrefix(strings.TrimPrefix(values[0], "file:"), "//")
	if len(values) > 1 || c.XDSList == "" {
		return errors.New("want one file:PATH, and no other address beside it")
	}
	return nil
}

// AdminService is a service whose instances are the replicas' admin APIs.
type AdminService struct {
	// Catalog is "nomad" or "consul".
	Catalog string
	// Name may start with NAMESPACE/ for Nomad.
	Name string
}

func (s AdminService) String() string { return s.Catalog + "://" + s.Name }

// adminService matches a value of --admin-addr that names a service.
var adminService = regexp.MustCompile(`^(nomad|consul)://(.*)`)

// validAdminService matches such a value if it has only a name, and for Nomad perhaps a namespace.
var validAdminService = regexp.MustCompile(`^(nomad://([\w-]+/)?|consul://)[^:/?# ]+$`)

// applyAdminAddrs reads --admin-addr, which is either addresses or one service. It drops the addresses that it repeats.
func applyAdminAddrs(c *Config, values []string) error {
	if slices.ContainsFunc(values, adminService.MatchString) {
		match := adminService.FindStringSubmatch(values[0])
		if len(values) > 1 || !validAdminService.MatchString(values[0]) {
			return errors.New("want one nomad://SERVICE, nomad://NAMESPACE/SERVICE or consul://SERVICE, and no other address beside it")
		}
		c.AdminService = AdminService{Catalog: match[1], Name: match[2]}
		return nil
	}
	addresses, err := choice.ParseAll[netaddr.Address](values)
	if err == nil {
		c.AdminAddr, c.OtherAdminAddrs = addresses[0], addresses[1:]
	}
	return err
}

// TLS names the certificate that the server presents for xDS, and the authorities of the client certificates that it trusts.
type TLS struct {
	CertFile     string `yaml:"cert_file" path:"yes" flag:"tls-cert" help:"serve xDS over TLS with the certificate in <FILE>, read again when it changes"`
	KeyFile      string `yaml:"key_file" path:"yes" flag:"tls-key" help:"<FILE> with that certificate's key"`
	ClientCAFile string `yaml:"client_ca_file" path:"yes" flag:"tls-client-ca" help:"<FILE> with the authorities of client certificates, for --auth cert"`
}

// Auth configures how xDS clients authenticate, and what each may then fetch.
type Auth struct {
	Methods         []auth.Method      `yaml:"methods" null:"refused" flag:"auth" help:"credentials that proxies may present: a list of <consul|nomad|cert|token>, or none (default consul if its ACLs are on)"`
	Audience        string             `yaml:"audience" flag:"audience" help:"Nomad's workload identities must be for the audience <NAME> (default muster)"`
	RecheckInterval time.Duration      `yaml:"recheck_interval"`
	Tokens          []Token            `yaml:"tokens" reload:"live"`
	Certificates    []BoundCertificate `yaml:"certificates" reload:"live"`
	GRPCClients     []GRPCClients      `yaml:"grpc_clients" reload:"live"`
}

// IsOn reports whether the operator has asked for credentials.
func (a Auth) IsOn() bool { return len(a.Methods) > 0 && !slices.Contains(a.Methods, auth.None) }

// Token is a secret in a file, and the services whose sidecars it proves.
type Token struct {
	yamlfile.Position
	Name     string   `yaml:"name"`
	File     string   `yaml:"file" path:"yes"`
	Source   string   `yaml:"source" path:"source"`
	Services []string `yaml:"services"`
}

// BoundCertificate is a DNS or URI name of client certificates, and the services whose sidecars it proves.
type BoundCertificate struct {
	yamlfile.Position
	Name     string   `yaml:"name"`
	Source   string   `yaml:"source" path:"source"`
	Services []string `yaml:"services"`
}

// GRPCClients are proxyless clients, and the services that they may ask for.
type GRPCClients struct {
	yamlfile.Position
	Upstreams   []string    `yaml:"upstreams"`
	Credentials Credentials `yaml:"credentials"`
}

// Credentials lists the credentials that admit a proxy to a fleet, or a client to an entry of grpc_clients.
type Credentials struct {
	yamlfile.Position
	Tokens          []string        `yaml:"tokens"`
	Certificates    []string        `yaml:"certificates"`
	NomadJobs       []NomadJob      `yaml:"nomad_jobs"`
	ConsulAccessors []string        `yaml:"consul_accessors"`
	ConsulWrite     []auth.Resource `yaml:"consul_write"`
}

// NomadJob is a job in a namespace.
type NomadJob auth.Job

// UnmarshalText reads NAMESPACE/JOB. A job's ID may have slashes too, so the namespace is always named.
func (j *NomadJob) UnmarshalText(text []byte) error {
	j.Namespace, j.ID, _ = strings.Cut(string(text), "/")
	if j.Namespace == "" || j.ID == "" {
		return fmt.Errorf("%q is not NAMESPACE/JOB, such as default/gateway", text)
	}
	return nil
}
