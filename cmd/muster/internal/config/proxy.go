package config

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

// Envoy configures how proxies are started.
type Envoy struct {
	XDSProtocol      bootstrap.Protocol `yaml:"xds_protocol" flag:"xds-protocol" help:"variant of xDS: <delta|sotw> (default delta)"`
	XDS              ProxyCredentials   `yaml:"xds"`
	AdminAddr        EnvoyAdminAddress  `yaml:"admin_addr" path:"socket" flag:"envoy-admin-addr" help:"Envoy's admin interface listens at <ADDR> (default a private Unix socket)"`
	ReadyAddr        BindAddress        `yaml:"ready_addr" flag:"ready-addr" help:"Envoy answers GET /ready at <IP:PORT>"`
	MetricsAddr      BindAddress        `yaml:"metrics_addr" flag:"metrics-addr" help:"Envoy answers GET /metrics, in Prometheus's format, at <IP:PORT>"`
	MetricsAdvertise BindAddress        `yaml:"metrics_advertise_addr" flag:"metrics-advertise-addr" help:"Prometheus reaches that listener at <IP:PORT>, as through a mapped port (default the same)"`
	DrainTime        *DrainTime         `yaml:"drain_time" flag:"drain-time" help:"when told to stop, Envoy has up to <DURATION> to finish what it holds (default 20s)"`

	Region    string `yaml:"region" flag:"region" help:"the proxy is in the region with this <NAME> (in a task, default $NOMAD_REGION)"`
	Zone      string `yaml:"zone" flag:"zone" help:"the proxy is in the zone with this <NAME> (default its node's datacenter)"`
	AllowJSON bool   `yaml:"allow_json" flag:"allow-envoy-json" for:"bootstrap,rules" help:"apply the raw envoy_*_json keys of proxies' registrations"`

	Image   string       `yaml:"image" flag:"image" help:"Envoy's container <IMAGE> (default from node meta, else Envoy's own)"`
	Version EnvoyVersion `yaml:"version" flag:"envoy-version" help:"<VERSION> that fills ${NOMAD_envoy_version} in the image (default Consul's newest from 1.37, else Muster's choice)"`

	Path        string             `yaml:"path" path:"program" flag:"envoy" for:"launch" help:"the Envoy program at <PATH> (default envoy, from $PATH)"`
	Concurrency uint16             `yaml:"concurrency" flag:"concurrency,positive" for:"launch" help:"Envoy runs <N> worker threads (default from node meta, else 1)"`
	LogLevel    bootstrap.LogLevel `yaml:"log_level" flag:"log-level" for:"launch" help:"Envoy's log level: <trace|debug|info|warn|error|critical|off> (default from node meta, else info)"`
}

// oldestEnvoy is the oldest that takes Muster's configuration.
const oldestEnvoy = "v1.37.0"

// EnvoyVersion returns the explicit version, or else the newest that Consul supports if Muster does too, or else "".
func (c *Config) EnvoyVersion(ctx context.Context) string {
	version := c.Envoy.Version
	if version != "" || c.Consul.Address == "" {
		return string(version)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	// An error is no failure: a token that may read the catalog need not be allowed to read the agent.
	source, _ := consul.New(c.Consul.Options)
	if agent, ok := source.(interface {
		EnvoyVersion(context.Context) (string, error)
	}); ok {
		newest, _ := agent.EnvoyVersion(ctx)
		if semver.Compare("v"+newest, oldestEnvoy) >= 0 {
			_ = version.UnmarshalText([]byte(newest)) // What is not a version leaves it empty.
		}
	}
	return string(version)
}

// DrainBound returns the drain time, or its default. With the time that Envoy takes to exit, the
// default fits in the 30 s that Nomad's max_kill_timeout allows unless it is raised.
func (e Envoy) DrainBound() time.Duration {
	if e.DrainTime == nil {
		return 20 * time.Second
	}
	return time.Duration(*e.DrainTime)
}

// ProxyCredentials are what a proxy verifies the xDS servers with, and what it presents to them.
type ProxyCredentials struct {
	CAFile     string `yaml:"ca_file" path:"yes" flag:"xds-ca" help:"reach the xDS servers over TLS, and verify them with the CAs in <FILE>"`
	ServerName string `yaml:"server_name" flag:"xds-server-name" help:"<NAME> that their certificates must have (default the host of --xds-addr)"`
	CertFile   string `yaml:"cert_file" path:"yes" flag:"xds-cert" help:"<FILE> with the proxy's client certificate"`
	KeyFile    string `yaml:"key_file" path:"yes" flag:"xds-key" help:"<FILE> with that certificate's key (default the same file)"`
	TokenFile  string `yaml:"token_file" path:"yes" flag:"token-file" help:"<FILE> with the proxy's token (for run, default the task's identity named muster, else Consul's variables)"`
}

const whichProxy = "say which one proxy this is about: --sidecar-for ID, --proxy-id ID, --allocation ID or --gateway NAME"

// ErrNoProxy means that nothing names a proxy. [Loader.Load] returns the other settings with it.
var ErrNoProxy = Usagef(whichProxy)

// chooseProxy leaves one way of naming the proxy in c.Proxy. A flag beats a variable for another
// way, and a --gateway that defines a fleet selects it only if nothing else names a proxy.
func (l *Loader) chooseProxy(c *Config) error {
	_, gateways := l.valuesOf("gateway")
	sidecarFor, id, fleets := l.given["sidecar-for"], l.given["proxy-id"], l.given["gateway"]
	if len(sidecarFor.values)+len(id.values)+len(fleets.values) > 0 {
		c.Proxy.SidecarFor, c.Proxy.ID, gateways = sidecarFor.String(), id.String(), fleets.values
	}
	sidecars := slices.DeleteFunc([]string{c.Proxy.SidecarFor, c.Proxy.ID}, isEmpty)
	selected, defined := gatewayNames(gateways)
	if len(sidecars)+len(selected) == 0 && c.Proxy.Allocation == "" {
		selected = defined
		if len(c.Gateways) == 1 && c.Gateways[0].Implied {
			selected = []string{c.Gateways[0].Name}
		}
	}
	if l.groups&Bootstrap != 0 && c.Proxy.ID == "" {
		c.Proxy.Allocation = cmp.Or(c.Proxy.Allocation, os.Getenv("NOMAD_ALLOC_ID"))
	}
	switch named := len(sidecars) + len(selected); {
	case named > 1:
		return Usagef(whichProxy)
	case named == 0 && c.Proxy.Allocation == "":
		return ErrNoProxy
	}
	if len(selected) == 1 {
		c.Proxy.Gateway = selected[0]
	}
	return nil
}

// applyMeta reads the KEY=VALUE pairs of --meta.
func applyMeta(c *Config, values []string) error {
	c.Meta = map[string]string{}
	for _, pair := range values {
		key, value, found := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		if !found || key == "" {
			return fmt.Errorf("%q is not KEY=VALUE", pair)
		}
		c.Meta[key] = value
	}
	return nil
}
