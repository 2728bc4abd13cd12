package fleet

// TraefikOptions are the settings of Traefik's providers. The yaml tags are the keys of the
// configuration file.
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

	// These are of v1's Marathon provider.
	GroupsAsSubdomains      bool `yaml:"groups_as_subdomains"`
	MarathonLBCompatibility bool `yaml:"marathon_lb_compatibility"`
	ForceTaskHostname       bool `yaml:"force_task_hostname"`
}
