package server

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/yamlfile"
)

// checkXDSExposure refuses what would look safer than it is.
func checkXDSExposure(c *config.Config) error {
	uses := func(m auth.Method) bool { return slices.Contains(c.Auth.Methods, m) }
	sources := c.SourceNames()
	exposed := slices.IndexFunc(c.XDSAddrs, func(a netaddr.Address) bool { return !a.IsLocal() })
	switch {
	case (c.TLS.CertFile == "") != (c.TLS.KeyFile == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case uses(auth.None) && len(c.Auth.Methods) > 1:
		return errors.New("--auth none goes with no other method")
	case uses(auth.Certificate) && (c.TLS.ClientCAFile == "" || c.TLS.CertFile == ""):
		return errors.New("--auth cert needs --tls-cert, --tls-key and --tls-client-ca")
	case c.TLS.ClientCAFile != "" && !uses(auth.Certificate):
		return errors.New("--tls-client-ca has no effect without --auth cert")
	case uses(auth.FileToken) && len(c.Auth.Tokens) == 0:
		return errors.New("--auth token needs auth.tokens in the configuration file")
	case len(c.Auth.Methods) == 0 && len(c.Auth.Tokens)+len(c.Auth.Certificates) > 0:
		return errors.New("auth.tokens and auth.certificates have no effect without --auth (auth.methods)")
	case uses(auth.ConsulToken) && !slices.Contains(sources, "consul"):
		return errors.New("--auth consul needs Consul's catalog as a source: pass --consul ADDR")
	case uses(auth.WorkloadIdentity) && !slices.Contains(sources, "nomad"):
		return errors.New("--auth nomad needs Nomad as a source: pass --nomad ADDR")
	case c.Auth.RecheckInterval != 0 && c.Auth.RecheckInterval < 100*time.Millisecond:
		return errors.New("auth.recheck_interval is less than 100ms")
	case exposed >= 0 && !c.Insecure && (!c.Auth.IsOn() || c.TLS.CertFile == ""):
		return fmt.Errorf("%s is not a loopback address, and tokens and keys travel over xDS: give --auth, --tls-cert and --tls-key, or pass --insecure to listen there all the same", c.XDSAddrs[exposed])
	}
	policy, err := policyOf(c, c)
	if err != nil || len(c.Auth.Methods) > 0 {
		return err
	}
	// With no methods, only Consul's tokens can come to be asked for.
	unchecked := func(members auth.Members) bool {
		return len(members.Names)+len(members.Jobs) > 0 || !members.IsEmpty() && !slices.Contains(sources, "consul")
	}
	for _, g := range c.Gateways {
		if unchecked(policy.Fleets[g.Name]) {
			return fmt.Errorf("the credentials of gateway %s have no effect without --auth (auth.methods)", g.Name)
		}
	}
	if slices.ContainsFunc(policy.Proxyless, func(clients auth.Clients) bool { return unchecked(clients.Members) }) {
		return errors.New("the credentials of auth.grpc_clients have no effect without --auth (auth.methods)")
	}
	return nil
}

// policyOf converts and checks who may fetch what, but for what files hold.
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

func (b policyBuilder) bind(at yamlfile.Position, name auth.Name, source string, services []string) error {
	sources := b.running.SourceNames()
	if source = b.running.SourceName(source); len(sources) == 1 {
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
