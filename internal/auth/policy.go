package auth

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/xdstoken"
)

// Method is a kind of credential.
type Method string

// The methods. None is that of a client of which nothing is asked.
const (
	None             Method = "none"
	ConsulToken      Method = "consul"
	WorkloadIdentity Method = "nomad"
	Certificate      Method = "cert"
	FileToken        Method = "token"
)

// UnmarshalText reads a method.
func (m *Method) UnmarshalText(text []byte) error {
	*m = Method(text)
	if !slices.Contains([]Method{None, ConsulToken, WorkloadIdentity, Certificate, FileToken}, *m) {
		return fmt.Errorf("%q is not consul, nomad, cert, token or none", text)
	}
	return nil
}

// Service is a service of one source.
type Service struct {
	Source string
	Name   catalog.ServiceName
}

// Proxy is what a client asks to be served as: a sidecar, a member of a fleet, or a gRPC library.
type Proxy struct {
	Service    Service
	Allocation string
	Fleet      string
	Proxyless  bool
}

// MinTokenLength is the least length of a token that an operator makes up.
const MinTokenLength = 16

// IsWeakToken reports whether a token is too short, or has characters that cannot travel in a header.
func IsWeakToken(token string) bool { return len(token) < MinTokenLength || !xdstoken.IsWord(token) }

// Digest stands for a token, so that looking one up reveals nothing by its timing.
type Digest [sha256.Size]byte

// DigestOf hashes a token.
func DigestOf(token string) Digest { return sha256.Sum256([]byte(token)) }

// Name is a token from a file by its name, or a certificate by one of its own.
type Name struct {
	Method Method
	Name   string
}

// Job is a Nomad job.
type Job struct{ Namespace, ID string }

// Members are the credentials that may join something. Any one is enough.
type Members struct {
	Names     []Name
	Jobs      []Job
	Accessors []string
	// Writers admits each Consul token that may write one of these.
	Writers []Resource
}

// IsEmpty reports whether nobody may join.
func (m Members) IsEmpty() bool {
	return len(m.Names)+len(m.Jobs)+len(m.Accessors)+len(m.Writers) == 0
}

// Clients are gRPC libraries, and the services that they may ask for.
type Clients struct {
	Members  Members
	Services []catalog.ServiceName
}

// Policy is what the operator has allowed. It is immutable.
type Policy struct {
	Tokens    map[Digest][]Name
	ClientCAs ClientCAs
	// Sidecars has the services whose sidecars a name proves.
	Sidecars map[Name][]Service
	Fleets   map[string]Members
	// Proxyless is in order: the first that admits a client applies to it.
	Proxyless []Clients
}

// mentions reports whether the policy gives a name any right.
func (p *Policy) mentions(name Name) bool {
	for _, members := range p.Fleets {
		if slices.Contains(members.Names, name) {
			return true
		}
	}
	return len(p.Sidecars[name]) > 0 ||
		slices.ContainsFunc(p.Proxyless, func(c Clients) bool { return slices.Contains(c.Members.Names, name) })
}

// listsCredentialsFor reports whether the operator has said who may be this fleet or gRPC library.
func (p *Policy) listsCredentialsFor(proxy Proxy) bool {
	return !p.Fleets[proxy.Fleet].IsEmpty() || proxy.Proxyless && len(p.Proxyless) > 0
}

// HowToAdmit is the remedy for a fleet that nobody may join.
const HowToAdmit = "define the fleet in the configuration file, not by --gateway, and list who may join it under gateways[].credentials"
