// Package config gathers the settings: flags, then MUSTER_* variables, then the file, then defaults.
package config

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/muster/muster/bootstrap"
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/yamlfile"
)

// Config is every setting. The yaml tags are the keys of the configuration file.
type Config struct {
	Files  []string `yaml:"files"`
	Consul Consul   `yaml:"consul"`

	AddressMode   catalog.AddressMode `yaml:"address_mode"`
	TaggedAddress string              `yaml:"tagged_address"`
	AllowLoopback bool                `yaml:"allow_loopback"`
	DNSRefresh    time.Duration       `yaml:"dns_refresh"`
	Mesh          Mesh                `yaml:"mesh"`
	Gateways      []Gateway           `yaml:"gateways"`

	XDSAddrs  []netaddr.Address `yaml:"xds_addr"`
	AdminAddr netaddr.Address   `yaml:"admin_addr"`
	Insecure  bool              `yaml:"insecure"`
	Verbosity zapcore.Level     `yaml:"verbosity"`
	LogFormat LogFormat         `yaml:"log_format"`

	Envoy Envoy `yaml:"envoy"`

	// Proxy is the one that a command is about. It is not in the file, which many proxies share.
	Proxy catalog.ProxyIdentity
}

// Consul is how to reach Consul. It is a source only if Address is set.
type Consul struct {
	Address       string `yaml:"address"`
	Datacenter    string `yaml:"datacenter"`
	TokenFile     string `yaml:"token_file"`
	CAFile        string `yaml:"ca_file"`
	CertFile      string `yaml:"cert_file"`
	KeyFile       string `yaml:"key_file"`
	TLSServerName string `yaml:"tls_server_name"`
}

// Gateway is a fleet.
type Gateway struct {
	yamlfile.Position
	Name       string     `yaml:"name"`
	Default    bool       `yaml:"default"`
	Namespaces []string   `yaml:"namespaces"`
	Listeners  []Listener `yaml:"listeners"`
}

// Listener is one of a fleet's HTTP ports.
type Listener struct {
	Name    string      `yaml:"name"`
	Address BindAddress `yaml:"address"`
}

// Envoy is how proxies are started.
type Envoy struct {
	Path        string             `yaml:"path"`
	AdminAddr   string             `yaml:"admin_addr"`
	Concurrency uint16             `yaml:"concurrency"`
	LogLevel    bootstrap.LogLevel `yaml:"log_level"`
	XDSProtocol bootstrap.Protocol `yaml:"xds_protocol"`
}

// HasSource reports whether there is a catalog to read.
func (c *Config) HasSource() bool { return len(c.Files) > 0 || c.Consul.Address != "" }

// Default is the configuration with nothing set.
func Default() *Config {
	return &Config{
		XDSAddrs:  []netaddr.Address{{Host: "127.0.0.1", Port: 18000}},
		AdminAddr: netaddr.Address{Host: "127.0.0.1", Port: 18001},
	}
}

func (c *Config) readFile(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("configuration: %w", err)
	}
	if err := yamlfile.Decode(path, data, c); err != nil && !errors.Is(err, yamlfile.ErrEmpty) {
		return err
	}
	paths := []*string{&c.Consul.TokenFile, &c.Consul.CAFile, &c.Consul.CertFile, &c.Consul.KeyFile}
	for i := range c.Files {
		paths = append(paths, &c.Files[i])
	}
	// A bare program name is for PATH to find.
	if strings.ContainsRune(c.Envoy.Path, filepath.Separator) {
		paths = append(paths, &c.Envoy.Path)
	}
	for _, p := range paths {
		if *p != "" && !filepath.IsAbs(*p) {
			*p = filepath.Join(filepath.Dir(path), *p)
		}
	}
	return nil
}

// Mesh is how traffic between sidecars is protected. While it is unset there is no such traffic.
type Mesh string

// PlaintextMesh is no protection at all.
const PlaintextMesh Mesh = "plaintext"

// UnmarshalText reads a mode.
func (m *Mesh) UnmarshalText(text []byte) error {
	if !strings.EqualFold(string(text), string(PlaintextMesh)) {
		return fmt.Errorf("%q is not a mesh mode: the only one is plaintext", text)
	}
	*m = PlaintextMesh
	return nil
}

// LogFormat is the form of Muster's own logs. The zero value acts as text.
type LogFormat string

// JSONLogs is one JSON object per line.
const JSONLogs LogFormat = "json"

// UnmarshalText reads a format.
func (f *LogFormat) UnmarshalText(text []byte) error {
	format := LogFormat(strings.ToLower(string(text)))
	if format != JSONLogs && format != "text" {
		return fmt.Errorf("%q is not a log format: want text or json", text)
	}
	*f = format
	return nil
}

// BindAddress is an IP and a port that Envoy can listen on.
type BindAddress netip.AddrPort

// UnmarshalText reads IP:PORT, or :PORT for every interface.
func (b *BindAddress) UnmarshalText(text []byte) error {
	address, err := netaddr.Parse(string(text))
	ip, ok := address.IP()
	if err != nil || !ok || ip.Port() == 0 {
		return fmt.Errorf("%q is not an address to listen on: want IP:PORT or :PORT", text)
	}
	*b = BindAddress(ip)
	return nil
}
