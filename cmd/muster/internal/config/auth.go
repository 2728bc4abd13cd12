package config

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/yamlfile"
)

// TLS is what the server presents for xDS, and whose client certificates it trusts.
type TLS struct {
	CertFile     string `yaml:"cert_file"`
	KeyFile      string `yaml:"key_file"`
	ClientCAFile string `yaml:"client_ca_file"`
}

// Auth is how clients of xDS prove themselves.
type Auth struct {
	Methods         []auth.Method      `yaml:"methods" null:"refused"`
	Audience        string             `yaml:"audience"`
	RecheckInterval time.Duration      `yaml:"recheck_interval"`
	Tokens          []Token            `yaml:"tokens"`
	Certificates    []BoundCertificate `yaml:"certificates"`
	GRPCClients     []GRPCClients      `yaml:"grpc_clients"`
}

// IsOn reports whether the operator has asked for credentials.
func (a Auth) IsOn() bool { return len(a.Methods) > 0 && !slices.Contains(a.Methods, auth.None) }

// Token is a secret in a file, and the services whose sidecars it proves.
type Token struct {
	yamlfile.Position
	Name     string   `yaml:"name"`
	File     string   `yaml:"file"`
	Source   string   `yaml:"source"`
	Services []string `yaml:"services"`
}

// BoundCertificate is a DNS or URI name of client certificates, and the services whose sidecars it proves.
type BoundCertificate struct {
	yamlfile.Position
	Name     string   `yaml:"name"`
	Source   string   `yaml:"source"`
	Services []string `yaml:"services"`
}

// GRPCClients are proxyless clients, and the services that they may ask for.
type GRPCClients struct {
	yamlfile.Position
	Upstreams   []string    `yaml:"upstreams"`
	Credentials Credentials `yaml:"credentials"`
}

// Credentials are those that may join a fleet, or an entry for gRPC clients.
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
	if j.Namespace, j.ID, _ = strings.Cut(string(text), "/"); j.Namespace == "" || j.ID == "" {
		return fmt.Errorf("%q is not NAMESPACE/JOB, such as default/gateway", text)
	}
	return nil
}

var authSettings = []setting{
	{"tls-cert", Listening, one, "serve xDS over TLS with the certificate in `FILE`, read again when it changes",
		text(func(c *Config) *string { return &c.TLS.CertFile })},
	{"tls-key", Listening, one, "`FILE` with that certificate's key",
		text(func(c *Config) *string { return &c.TLS.KeyFile })},
	{"tls-client-ca", Listening, one, "`FILE` with the authorities of client certificates, for --auth cert",
		text(func(c *Config) *string { return &c.TLS.ClientCAFile })},
	{"auth", Listening, many, "credentials that proxies may present: a list of `consul|nomad|cert|token`, or none (default consul if its ACLs are on)",
		applyMethods},
	{"audience", Listening, one, "Nomad's workload identities must be for the audience `NAME` (default muster)",
		text(func(c *Config) *string { return &c.Auth.Audience })},
}

func applyMethods(c *Config, values []string) error {
	c.Auth.Methods = make([]auth.Method, len(values))
	for i, value := range values {
		if err := c.Auth.Methods[i].UnmarshalText([]byte(value)); err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) resolveAuthPaths(resolve func(*string)) {
	resolveSource := func(source *string) {
		if path, isFile := strings.CutPrefix(*source, FileSourcePrefix); isFile {
			resolve(&path)
			*source = FileSourcePrefix + path
		}
	}
	resolve(&c.TLS.CertFile)
	resolve(&c.TLS.KeyFile)
	resolve(&c.TLS.ClientCAFile)
	for i := range c.Auth.Tokens {
		resolve(&c.Auth.Tokens[i].File)
		resolveSource(&c.Auth.Tokens[i].Source)
	}
	for i := range c.Auth.Certificates {
		resolveSource(&c.Auth.Certificates[i].Source)
	}
}
