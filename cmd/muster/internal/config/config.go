// Package config gathers the settings: flags, then MUSTER_* variables, then the file, then defaults.
package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/muster/muster/bootstrap"
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/options/pacing"
	"github.com/muster/muster/internal/yamlfile"
)

// FileSourcePrefix and a path name one of several file sources.
const FileSourcePrefix = "file:"

// Config is every setting. The yaml tags are the keys of the configuration file.
type Config struct {
	Files    []string `yaml:"files"`
	Consul   Consul   `yaml:"consul"`
	Nomad    Nomad    `yaml:"nomad"`
	Marathon Marathon `yaml:"marathon"`

	AddressMode   catalog.AddressMode `yaml:"address_mode"`
	TaggedAddress string              `yaml:"tagged_address"`
	AllowLoopback bool                `yaml:"allow_loopback"`
	DNSRefresh    time.Duration       `yaml:"dns_refresh"`
	StateDir      string              `yaml:"state_dir"`
	SourceWait    *time.Duration      `yaml:"source_wait"`
	HoldTime      *time.Duration      `yaml:"hold_time"`
	Mesh          Mesh                `yaml:"mesh"`
	DefaultPolicy Policy              `yaml:"default_policy" null:"refused"`
	HTTP          HTTP                `yaml:"http"`
	CA            CA                  `yaml:"ca"`
	Gateways      []Gateway           `yaml:"gateways"`
	Pools         []Pool              `yaml:"pools"`

	XDSAddrs       []netaddr.Address `yaml:"xds_addr"`
	AdminAddr      netaddr.Address   `yaml:"admin_addr"`
	AdminHosts     []HostName        `yaml:"admin_hosts"`
	AdminTokenFile string            `yaml:"admin_token_file" null:"refused"`
	Pprof          bool              `yaml:"pprof"`
	Insecure       bool              `yaml:"insecure"`
	TLS            TLS               `yaml:"tls"`
	Auth           Auth              `yaml:"auth"`
	Streams        pacing.Settings   `yaml:"streams"`
	Verbosity      Verbosity         `yaml:"verbosity"`
	LogFormat      LogFormat         `yaml:"log_format"`

	Envoy Envoy `yaml:"envoy"`

	// Proxy is the one that a command is about. It is not in the file, which many proxies share.
	Proxy catalog.ProxyIdentity
	// Meta and the file at MetaFile are meta of that proxy's node.
	Meta     map[string]string
	MetaFile string
	// XDSList is a file that names the xDS servers, in place of XDSAddrs.
	XDSList string
	// OtherAdminAddrs are those of further replicas.
	OtherAdminAddrs []netaddr.Address
}

// Consul is how to reach Consul. Its catalog is a source if Address is set and KVOnly is not.
type Consul struct {
	Address       string `yaml:"address"`
	Datacenter    string `yaml:"datacenter"`
	TokenFile     string `yaml:"token_file"`
	CAFile        string `yaml:"ca_file"`
	CertFile      string `yaml:"cert_file"`
	KeyFile       string `yaml:"key_file"`
	TLSServerName string `yaml:"tls_server_name"`
	KVOnly        bool   `yaml:"kv_only"`
}

// Nomad is how to reach Nomad. It is a source only if Address is set.
type Nomad struct {
	Address          string   `yaml:"address"`
	Region           string   `yaml:"region"`
	Namespaces       []string `yaml:"namespaces" null:"refused"`
	TokenFile        string   `yaml:"token_file"`
	CAFile           string   `yaml:"ca_file"`
	CertFile         string   `yaml:"cert_file"`
	KeyFile          string   `yaml:"key_file"`
	TLSServerName    string   `yaml:"tls_server_name"`
	KeepDisconnected bool     `yaml:"keep_disconnected"`
	ChecksPerSecond  uint16   `yaml:"checks_per_second"`
}

// Marathon is how to reach Marathon, which is a source if there are URLs, and marathon-consul's
// tree, which is one if there is a KVPrefix.
type Marathon struct {
	URLs           []string      `yaml:"urls"`
	Username       string        `yaml:"username"`
	PasswordFile   string        `yaml:"password_file"`
	TokenFile      string        `yaml:"token_file"`
	CAFile         string        `yaml:"ca_file"`
	CertFile       string        `yaml:"cert_file"`
	KeyFile        string        `yaml:"key_file"`
	DialTimeout    time.Duration `yaml:"dial_timeout"`
	KeepAlive      time.Duration `yaml:"keep_alive"`
	RequestTimeout time.Duration `yaml:"request_timeout"`
	PollInterval   time.Duration `yaml:"poll_interval"`
	KVPrefix       string        `yaml:"kv_prefix"`
}

// Password has no flag and no key, so that it shows in no process list and no shared file.
func (m Marathon) Password() (string, error) {
	if password := os.Getenv(variable("marathon-password")); password != "" || m.PasswordFile == "" {
		return password, nil
	}
	password, err := secretfile.ReadPassword(m.PasswordFile)
	if err != nil {
		return "", fmt.Errorf("marathon: password file: %w", err)
	}
	return password, nil
}

// Pool is one service across sources.
type Pool struct {
	yamlfile.Position
	Service string       `yaml:"service"`
	Members []PoolMember `yaml:"members"`
}

// PoolMember is one source's service in a pool.
type PoolMember struct {
	yamlfile.Position
	Source   string  `yaml:"source"`
	Name     string  `yaml:"name"`
	Share    *uint16 `yaml:"share"`
	Priority uint8   `yaml:"priority"`
}

// Envoy is how proxies are started.
type Envoy struct {
	Path        string             `yaml:"path"`
	AdminAddr   EnvoyAdminAddress  `yaml:"admin_addr"`
	Concurrency uint16             `yaml:"concurrency"`
	LogLevel    bootstrap.LogLevel `yaml:"log_level"`
	XDSProtocol bootstrap.Protocol `yaml:"xds_protocol"`
	XDS         ProxyCredentials   `yaml:"xds"`
	Image       string             `yaml:"image"`
	Version     EnvoyVersion       `yaml:"version"`
	ReadyAddr   BindAddress        `yaml:"ready_addr"`
	DrainTime   *DrainTime         `yaml:"drain_time"`
	Region      string             `yaml:"region"`
	Zone        string             `yaml:"zone"`
	AllowJSON   bool               `yaml:"allow_json"`
}

// Launch has the explicit launch settings.
func (e Envoy) Launch() bootstrap.Launch {
	return bootstrap.Launch{Image: e.Image, Concurrency: e.Concurrency, LogLevel: e.LogLevel}
}

// HasSource reports whether there is a catalog to read.
func (c *Config) HasSource() bool {
	return len(c.Files) > 0 || c.Consul.Address != "" || c.Nomad.Address != "" || len(c.Marathon.URLs) > 0 || c.Marathon.KVPrefix != ""
}

// Default is the configuration with nothing set.
func Default() *Config {
	return &Config{
		XDSAddrs:  []netaddr.Address{{Host: "127.0.0.1", Port: 18000}},
		AdminAddr: netaddr.Address{Host: "127.0.0.1", Port: 18001},
	}
}

func (c *Config) decode(path string, data []byte, mayBeEmpty bool) error {
	if err := yamlfile.Decode(path, data, c); err != nil && (!mayBeEmpty || !errors.Is(err, yamlfile.ErrEmpty)) {
		return err
	}
	if len(c.XDSAddrs) == 0 {
		return yamlfile.Position{File: path, Field: "xds_addr"}.Errorf("the list is empty: name an address, or leave the key out")
	}
	c.resolvePaths(filepath.Dir(path))
	return nil
}

// resolvePaths makes a file mean the same from whichever folder it is used.
func (c *Config) resolvePaths(folder string) {
	resolve := func(path *string) {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(folder, *path)
		}
	}
	resolveSocket := func(address *netaddr.Address) {
		// An abstract socket has no place in the file system.
		if !strings.HasPrefix(address.Socket, "@") {
			resolve(&address.Socket)
		}
	}
	for _, path := range []*string{
		&c.Consul.TokenFile, &c.Consul.CAFile, &c.Consul.CertFile, &c.Consul.KeyFile,
		&c.Nomad.TokenFile, &c.Nomad.CAFile, &c.Nomad.CertFile, &c.Nomad.KeyFile,
		&c.Marathon.PasswordFile, &c.Marathon.TokenFile, &c.Marathon.CAFile, &c.Marathon.CertFile, &c.Marathon.KeyFile,
	} {
		resolve(path)
	}
	for _, path := range append(c.credentialPaths(), &c.CA.Dir) {
		resolve(path)
	}
	if c.StateDir != NoStateDir {
		resolve(&c.StateDir)
	}
	c.resolveAuthPaths(resolve)
	for i := range c.Files {
		resolve(&c.Files[i])
	}
	for i := range c.Gateways {
		g := &c.Gateways[i]
		resolve(&g.UpstreamCAFile)
		for j := range g.Certificates {
			resolve(&g.Certificates[j].CertFile)
			resolve(&g.Certificates[j].KeyFile)
			resolve(&g.Certificates[j].Folder)
		}
	}
	for _, pool := range c.Pools {
		for i, member := range pool.Members {
			if path, isFile := strings.CutPrefix(member.Source, FileSourcePrefix); isFile {
				resolve(&path)
				pool.Members[i].Source = FileSourcePrefix + path
			}
		}
	}
	for i := range c.XDSAddrs {
		resolveSocket(&c.XDSAddrs[i])
	}
	resolveSocket(&c.AdminAddr)
	resolveSocket((*netaddr.Address)(&c.Envoy.AdminAddr))
	// A bare program name is for PATH to find, so a path must not be cleaned into one.
	if strings.ContainsRune(c.Envoy.Path, filepath.Separator) {
		if resolve(&c.Envoy.Path); !strings.ContainsRune(c.Envoy.Path, filepath.Separator) {
			c.Envoy.Path = "./" + c.Envoy.Path
		}
	}
}
