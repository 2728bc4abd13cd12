package config

// ProxyCredentials are how a proxy and the xDS servers know each other.
type ProxyCredentials struct {
	CAFile     string `yaml:"ca_file"`
	ServerName string `yaml:"server_name"`
	CertFile   string `yaml:"cert_file"`
	KeyFile    string `yaml:"key_file"`
	TokenFile  string `yaml:"token_file"`
}

func (c *Config) credentialPaths() []*string {
	x := &c.Envoy.XDS
	return []*string{&x.CAFile, &x.CertFile, &x.KeyFile, &x.TokenFile, &c.AdminTokenFile}
}

var credentialSettings = []setting{
	{"xds-ca", Bootstrap, one, "reach the xDS servers over TLS, and verify them with the CAs in `FILE`",
		text(func(c *Config) *string { return &c.Envoy.XDS.CAFile })},
	{"xds-server-name", Bootstrap, one, "`NAME` that their certificates must have (default the host of --xds-addr)",
		text(func(c *Config) *string { return &c.Envoy.XDS.ServerName })},
	{"xds-cert", Bootstrap, one, "`FILE` with the proxy's client certificate",
		text(func(c *Config) *string { return &c.Envoy.XDS.CertFile })},
	{"xds-key", Bootstrap, one, "`FILE` with that certificate's key (default the same file)",
		text(func(c *Config) *string { return &c.Envoy.XDS.KeyFile })},
	{"token-file", Bootstrap, one, "`FILE` with the proxy's token (for run, default the task's identity named muster, else Consul's variables)",
		text(func(c *Config) *string { return &c.Envoy.XDS.TokenFile })},
	{"admin-token-file", Rules | Listening | Asking, one, "`FILE` with the admin API's token",
		text(func(c *Config) *string { return &c.AdminTokenFile })},
}
