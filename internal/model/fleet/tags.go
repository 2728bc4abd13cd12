package fleet

import "github.com/muster/muster/internal/text/choice"

// Dialect is the tags of another tool.
type Dialect string

// The dialects.
const (
	Traefik       Dialect = "traefik"
	Fabio         Dialect = "fabio"
	MarathonLB    Dialect = "marathon-lb"
	HAProxyConsul Dialect = "haproxy-consul"
)

// UnmarshalText reads a dialect's name in any case.
func (d *Dialect) UnmarshalText(text []byte) error {
	return choice.Parse(d, text, "a dialect", Traefik, Fabio, MarathonLB, HAProxyConsul)
}

// Tags says which tags a fleet reads beside the native ones, and how. The yaml tags of the dialects'
// options are the keys of the configuration file.
type Tags struct {
	Dialects []Dialect
	// Domain is the suffix of default hosts.
	Domain string
	// ExposeByDefault gives a route to the services that do not ask for one.
	ExposeByDefault bool

	Traefik    TraefikOptions
	Fabio      FabioOptions
	MarathonLB MarathonLBOptions
}

// FabioOptions are Fabio's settings.
type FabioOptions struct {
	// Prefix replaces "urlprefix-".
	Prefix string `yaml:"prefix"`
}

// MarathonLBOptions are marathon-lb's settings.
type MarathonLBOptions struct {
	// Groups defaults to the fleet's name and "external". The group "*" takes every app.
	Groups []string `yaml:"groups" null:"refused"`
	// StrictMode serves only the ports that a label enables.
	StrictMode bool `yaml:"strict_mode"`
	// AppIDPort, if it is not 0, picks an app by the header X-Marathon-App-Id.
	AppIDPort uint16 `yaml:"app_id_port"`
}

// TraefikOptions are the settings of Traefik's providers.
type TraefikOptions struct {
	// Prefix replaces the first word of every tag.
	Prefix string `yaml:"prefix"`
	// DefaultRule is a Go template over .Name and .Labels.
	DefaultRule string `yaml:"default_rule"`
	// Constraints is an expression of Tag and TagRegex, or v1's tag==glob and tag!=glob.
	Constraints []string `yaml:"constraints" null:"refused"`
	// RuleSyntax is v2 or v3, for the routers that do not say.
	RuleSyntax string `yaml:"rule_syntax"`
	// ConnectByDefault dials services through their sidecars unless a tag says otherwise.
	ConnectByDefault bool `yaml:"connect_by_default"`
	// EntryPointTLS serves routers without tls on HTTPS listeners too, as an entry point's own TLS does.
	EntryPointTLS bool `yaml:"entrypoint_tls"`
	// IgnoredTLSOptions are the TLS options that ask for no client certificate. A router with others is refused.
	IgnoredTLSOptions []string `yaml:"ignored_tls_options"`
	// InsecureTransports are the servers transports that verify no certificate. "default" is that of a service with none.
	InsecureTransports []string `yaml:"insecure_transports"`

	// File is the file or the folder of the file provider. The relative paths within its files start at WorkingDir.
	File       string `yaml:"file" path:"yes"`
	WorkingDir string `yaml:"working_dir" path:"yes"`

	DefaultTransport    DefaultTransport    `yaml:"default_transport"`
	DefaultTCPTransport DefaultTCPTransport `yaml:"default_tcp_transport"`

	// Sources has the settings that differ for the services of one catalog.
	Sources []TraefikSource `yaml:"sources"`

	// These are of v1's Marathon provider.
	GroupsAsSubdomains      bool `yaml:"groups_as_subdomains"`
	MarathonLBCompatibility bool `yaml:"marathon_lb_compatibility"`
	ForceTaskHostname       bool `yaml:"force_task_hostname"`
}
