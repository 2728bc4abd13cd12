package static

import "github.com/traefik/paerser/types"

// Providers has the providers of routers that Muster can read too.
type Providers struct {
	File          *FileProvider  `label:"allowEmpty"`
	ConsulCatalog *ConsulCatalog `label:"allowEmpty"`
	Nomad         *Nomad         `label:"allowEmpty"`
	Docker        *Docker        `label:"allowEmpty"`
	Marathon      *Marathon      `label:"allowEmpty"`
}

// FileProvider reads dynamic configuration from a folder, or else from a file.
type FileProvider struct{ Directory, Filename string }

// Tags says which services of a catalog a provider serves, and under which rule.
type Tags struct {
	ExposedByDefault bool
	Constraints      string
	DefaultRule      string `template:"true"`
}

// SetDefaults sets Traefik's defaults, for each provider that embeds Tags.
func (t *Tags) SetDefaults() { t.ExposedByDefault = true }

// ConsulCatalog reads Consul's services. Namespace is Traefik 2's.
type ConsulCatalog struct {
	Tags
	Prefix, ServiceName, Namespace string
	Namespaces                     []string
	ConnectAware, ConnectByDefault bool
	Endpoint                       struct {
		Address, Scheme, Datacenter string
		Token                       Secret     `secret:"true"`
		TLS                         *ClientTLS `label:"allowEmpty"`
	} `label:"allowEmpty"`
}

// Nomad reads Nomad's services. Namespace is Traefik 2's.
type Nomad struct {
	Tags
	Prefix, Namespace string
	Namespaces        []string
	Endpoint          struct {
		Address, Region string
		Token           Secret     `secret:"true"`
		TLS             *ClientTLS `label:"allowEmpty"`
	} `label:"allowEmpty"`
}

// Docker reads an engine's containers. SwarmMode is Traefik 2's.
type Docker struct {
	Tags
	Endpoint, Network        string
	UseBindPortIP, SwarmMode bool
	TLS                      *ClientTLS `label:"allowEmpty"`
}

// Marathon reads Marathon's apps, in Traefik 2.
type Marathon struct {
	Tags
	Endpoint  string
	DCOSToken Secret `secret:"true"`
	Basic     struct {
		HTTPBasicAuthUser string
		HTTPBasicPassword Secret `secret:"true"`
	} `label:"allowEmpty"`
	TLS                                             *ClientTLS `label:"allowEmpty"`
	DialerTimeout, ResponseHeaderTimeout, KeepAlive types.Duration
	ForceTaskHostname                               bool
}

// ClientTLS is how Traefik reaches a catalog over TLS. Each field is a path or PEM.
type ClientTLS struct{ CA, Cert, Key string }

// ClientTLS returns the TLS settings of all providers that have them.
func (p Providers) ClientTLS() (all []ClientTLS) {
	if c := p.ConsulCatalog; c != nil && c.Endpoint.TLS != nil {
		all = append(all, *c.Endpoint.TLS)
	}
	if n := p.Nomad; n != nil && n.Endpoint.TLS != nil {
		all = append(all, *n.Endpoint.TLS)
	}
	if d := p.Docker; d != nil && d.TLS != nil {
		all = append(all, *d.TLS)
	}
	if m := p.Marathon; m != nil && m.TLS != nil {
		all = append(all, *m.TLS)
	}
	return all
}
