package credentials

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/yamlfile"
)

// policyOf converts and checks who may fetch what, for a server with the sources of running. It reads no file,
// so the result lacks the tokens and the client CAs.
func policyOf(c, running *config.Config) (*auth.Policy, error) {
	b := policyBuilder{c, running, &auth.Policy{Sidecars: map[auth.Name][]auth.Service{}, Fleets: map[string]auth.Members{}}}
	for i, token := range c.Auth.Tokens {
		if token.File == "" {
			return nil, token.Errorf("it needs a file")
		}
		if slices.ContainsFunc(c.Auth.Tokens[:i], func(other config.Token) bool { return other.Name == token.Name }) {
			return nil, token.Errorf("token %q is defined twice", token.Name)
		}
		if err := b.bind(token.Position, auth.Name{Method: auth.FileToken, Name: token.Name}, token.Source, token.Services); err != nil {
			return nil, err
		}
	}
	for _, bound := range c.Auth.Certificates {
		if err := b.bind(bound.Position, auth.Name{Method: auth.Certificate, Name: bound.Name}, bound.Source, bound.Services); err != nil {
			return nil, err
		}
	}
	for _, g := range c.Gateways {
		members, err := b.members(g.Credentials)
		if err != nil {
			return nil, err
		}
		b.Fleets[g.Name] = members
	}
	for _, entry := range c.Auth.GRPCClients {
		members, err := b.members(entry.Credentials)
		if err != nil {
			return nil, err
		}
		if members.IsEmpty() || len(entry.Upstreams) == 0 {
			return nil, entry.Errorf("it needs credentials and upstreams")
		}
		clients := auth.Clients{Members: members}
		for _, name := range entry.Upstreams {
			clients.Services = append(clients.Services, catalog.ParseServiceName(name, ""))
		}
		b.Proxyless = append(b.Proxyless, clients)
	}
	return b.Policy, nil
}

type policyBuilder struct {
	config, running *config.Config
	*auth.Policy
}

// bind lets a token or a certificate be the sidecar of some services.
func (b policyBuilder) bind(at yamlfile.Position, name auth.Name, source string, services []string) error {
	sources := b.running.SourceNames()
	source = b.running.SourceName(source)
	if len(sources) == 1 {
		source = cmp.Or(source, sources[0])
	}
	switch {
	case name.Name == "":
		return at.Errorf("it needs a name")
	case len(services) > 0 && !slices.Contains(sources, source):
		return at.Errorf("it needs the source of its services: one of %s", strings.Join(sources, ", "))
	}
	for _, service := range services {
		b.Sidecars[name] = append(b.Sidecars[name], auth.Service{Source: source, Name: catalog.ParseServiceName(service, "")})
	}
	return nil
}

// members converts the credentials that may join a fleet, or a group of gRPC clients.
func (b policyBuilder) members(c config.Credentials) (auth.Members, error) {
	members := auth.Members{Accessors: c.ConsulAccessors, Writers: c.ConsulWrite}
	for _, name := range c.Tokens {
		if !slices.ContainsFunc(b.config.Auth.Tokens, func(t config.Token) bool { return t.Name == name }) {
			// The name is not shown: it may be the secret itself, put there by mistake.
			return members, c.Key("tokens").Errorf("each must be the name of an entry of auth.tokens")
		}
		members.Names = append(members.Names, auth.Name{Method: auth.FileToken, Name: name})
	}
	for _, name := range c.Certificates {
		members.Names = append(members.Names, auth.Name{Method: auth.Certificate, Name: name})
	}
	for _, job := range c.NomadJobs {
		members.Jobs = append(members.Jobs, auth.Job(job))
	}
	return members, nil
}
