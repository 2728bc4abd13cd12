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
	// SeesAll says that it is sent the instances of every service, as a mesh gateway is.
	SeesAll bool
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

// grant is one way in which the policy lets a credential act as a proxy.
type grant struct {
	// needs is what Consul has to let the token write, if anything.
	needs Resource
	// services are those that a gRPC library may then ask for.
	services []catalog.ServiceName
}

// names returns those by which the policy knows a certificate or a token from a file.
func (p *Principal) names(policy *Policy) (names []Name, err error) {
	switch p.method {
	case None, ConsulToken, WorkloadIdentity:
	case Certificate:
		names, _, err = policy.namesOf(p.credential.Chain)
	case FileToken:
		names = policy.Tokens[DigestOf(p.credential.Token)]
		if len(names) == 0 {
			err = invalid(unknownToken)
		}
	}
	return names, err
}

// grants returns the ways in which the credential may act as a proxy, or an error if there is none.
func (p *Principal) grants(policy *Policy, proxy Proxy) (grants []grant, err error) {
	names, err := p.names(policy)
	switch {
	case err != nil:
		return nil, err
	case p.method == None && policy.listsCredentialsFor(proxy):
		return nil, &Refusal{Forbidden, "no credential can be checked for it", "the configuration lists its credentials, " +
			"but Consul's ACLs are off, or Consul has not answered yet: turn them on, or remove the list"}
	case p.method == None:
		return []grant{{}}, nil
	case proxy.Proxyless:
		for _, clients := range policy.Proxyless {
			grants = append(grants, p.grantsAmong(clients.Members, names, clients.Services)...)
		}
		err = forbidden("no entry of auth.grpc_clients lists it")
	case proxy.Fleet == "":
		return p.sidecarGrants(policy, names, proxy)
	case policy.Fleets[proxy.Fleet].IsEmpty():
		return nil, &Refusal{Reason: Forbidden, Message: "no credential may join this fleet: " + HowToAdmit}
	default:
		grants = p.grantsAmong(policy.Fleets[proxy.Fleet], names, nil)
		err = forbidden("it is not among the credentials of gateway %s", proxy.Fleet)
	}
	if len(grants) == 0 {
		return nil, err
	}
	return grants, nil
}

// grantsAmong returns the ways in which the credential is one of some members.
func (p *Principal) grantsAmong(members Members, names []Name, services []catalog.ServiceName) (grants []grant) {
	if slices.ContainsFunc(names, func(name Name) bool { return slices.Contains(members.Names, name) }) ||
		p.method == WorkloadIdentity && slices.Contains(members.Jobs, Job{p.workload.Namespace, p.workload.Job}) ||
		p.method == ConsulToken && slices.Contains(members.Accessors, p.accessor) {
		return []grant{{services: services}}
	}
	if p.method == ConsulToken {
		for _, resource := range members.Writers {
			grants = append(grants, grant{resource, services})
		}
	}
	return grants
}

// sidecarGrants returns the way in which the credential may act as a sidecar: by its rights in the service's own
// catalog, or because the policy names it.
func (p *Principal) sidecarGrants(policy *Policy, names []Name, proxy Proxy) ([]grant, error) {
	options, service := p.authenticator.options, proxy.Service
	switch {
	// The token is checked in the default namespace, which is the only one that is read from Consul.
	case p.method == ConsulToken && service.Source == options.Consul.Name() && service.Name.Namespace == catalog.DefaultNamespace:
		return []grant{{needs: Resource{Type: "service", Name: service.Name.Name, AndReadAll: proxy.SeesAll}}}, nil
	case p.method == WorkloadIdentity && service.Source == options.Nomad.Name() &&
		service.Name.Namespace == p.workload.Namespace && proxy.Allocation == p.workload.Allocation:
		return []grant{{}}, nil
	case slices.ContainsFunc(names, func(name Name) bool { return slices.Contains(policy.Sidecars[name], service) }):
		return []grant{{}}, nil
	}
	return nil, forbidden("this %s credential does not prove that sidecar of service %s from %s", p.method, service.Name, service.Source)
}
