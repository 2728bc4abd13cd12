package options

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/mesh"
)

// Auth says who may connect to a server, and what each may fetch. The zero value admits nobody.
type Auth struct {
	Credentials []Credential
	// ClientCAs has, as PEM, the authorities of client certificates, and any lists of what they have revoked.
	ClientCAs []byte
	// Catalogs are Consul and Nomad sources. The sidecars of their services may present that Consul's
	// tokens, or that Nomad's workload identities.
	Catalogs []catalog.Source

	// authenticator, if set by AuthOf, takes the place of all other fields.
	authenticator *auth.Authenticator
}

// Credential is a token or a client certificate, and the proxies that its holder may be.
type Credential struct {
	// Token is a secret of at least 16 ASCII characters. CertificateName is one of the names in a client's
	// certificate. Exactly one of the two is set.
	Token, CertificateName string
	// Gateways are the fleets that it may join.
	Gateways []string
	// Services are those whose sidecar it may be, each as NAME or NAMESPACE/NAME. They are of the source named Source.
	Services []string
	Source   string
	// Upstreams are the services that it may ask for as a proxyless gRPC client.
	Upstreams []string
}

// AuthOf returns the option that stands for an authenticator which its caller runs and gives a policy. It is nil for none.
func AuthOf(authenticator *auth.Authenticator) *Auth {
	if authenticator == nil {
		return nil
	}
	return &Auth{authenticator: authenticator}
}

// Authenticator returns the authenticator of an option, and whether it is a new one, which the caller has to run.
func Authenticator(a *Auth) (authenticator *auth.Authenticator, isNew bool, err error) {
	if a == nil {
		return nil, false, nil
	}
	if a.authenticator != nil {
		return a.authenticator, false, nil
	}
	settings := auth.Options{Methods: []auth.Method{auth.FileToken, auth.Certificate}}
	for _, source := range a.Catalogs {
		switch source := source.(type) {
		case auth.Consul:
			settings.Consul, settings.Methods = source, append(settings.Methods, auth.ConsulToken)
		case auth.Nomad:
			settings.Nomad, settings.Methods = source, append(settings.Methods, auth.WorkloadIdentity)
		default:
			return nil, false, errors.New("only a Consul or a Nomad source can be among the catalogs that check credentials")
		}
	}
	authenticator = auth.NewAuthenticator(settings)
	return authenticator, true, SetPolicy(authenticator, *a)
}

// SetPolicy gives an authenticator the credentials and the client CAs of a, or returns an error and leaves it as it was.
func SetPolicy(authenticator *auth.Authenticator, a Auth) (err error) {
	policy := &auth.Policy{Tokens: map[auth.Digest][]auth.Name{}, Sidecars: map[auth.Name][]auth.Service{}, Fleets: map[string]auth.Members{}}
	if len(a.ClientCAs) > 0 {
		if policy.ClientCAs, err = auth.ParseClientCAs(a.ClientCAs); err != nil {
			return fmt.Errorf("client CAs: %w", err)
		}
	}
	for i, c := range a.Credentials {
		if err := c.check(a); err != nil {
			return fmt.Errorf("credential %d: %w", i+1, err)
		}
		name := auth.Name{Method: auth.Certificate, Name: c.CertificateName}
		if c.Token != "" {
			name = auth.Name{Method: auth.FileToken, Name: strconv.Itoa(i + 1)}
			digest := auth.DigestOf(c.Token)
			policy.Tokens[digest] = append(policy.Tokens[digest], name)
		}
		c.addTo(policy, name)
	}
	authenticator.SetPolicy(policy)
	return nil
}

func (c Credential) check(a Auth) error {
	switch {
	case (c.Token == "") == (c.CertificateName == ""):
		return errors.New("it needs either a token or a certificate's name")
	case c.Token != "" && auth.IsWeakToken(c.Token):
		return fmt.Errorf("its token needs at least %d ASCII characters, and no space", auth.MinTokenLength)
	case c.CertificateName != "" && len(a.ClientCAs) == 0:
		return errors.New("a certificate's name needs client CAs")
	case len(c.Services) > 0 && c.Source == "":
		return errors.New("it needs the source of its services")
	}
	return nil
}

func (c Credential) addTo(policy *auth.Policy, name auth.Name) {
	for _, gateway := range c.Gateways {
		policy.Fleets[gateway] = auth.Members{Names: append(policy.Fleets[gateway].Names, name)}
	}
	for _, service := range c.Services {
		policy.Sidecars[name] = append(policy.Sidecars[name], auth.Service{Source: c.Source, Name: catalog.ParseServiceName(service, "")})
	}
	if len(c.Upstreams) > 0 {
		clients := auth.Clients{Members: auth.Members{Names: []auth.Name{name}}}
		for _, service := range c.Upstreams {
			clients.Services = append(clients.Services, catalog.ParseServiceName(service, ""))
		}
		policy.Proxyless = append(policy.Proxyless, clients)
	}
}

// CA is a certificate authority for mTLS between proxies, beside any that Consul has. The zero value is none.
type CA struct {
	trust  mesh.Trust
	issuer mesh.Issuer
}

// CAOf returns the authority that has this trust and signs by this issuer, which must be a pointer.
func CAOf(trust mesh.Trust, issuer mesh.Issuer) CA { return CA{trust, issuer} }

// PartsOf returns what [CAOf] was given.
func PartsOf(ca CA) (mesh.Trust, mesh.Issuer) { return ca.trust, ca.issuer }
