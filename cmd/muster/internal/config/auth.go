package config

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/yamlfile"
)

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
