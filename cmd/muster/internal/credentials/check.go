package credentials

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials/certfiles"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/netaddr"
)

// CheckExposure refuses to listen beyond this machine without credentials, unless the operator has accepted that.
// It also refuses the settings that would look safer than they are.
func CheckExposure(c *config.Config) error {
	uses := func(m auth.Method) bool { return slices.Contains(c.Auth.Methods, m) }
	sources := c.SourceNames()
	exposed := slices.IndexFunc(c.XDSAddrs, func(a netaddr.Address) bool { return !a.IsLocal() })
	switch {
	case !c.AdminAddr.IsLocal() && c.AdminTokenFile == "" && !c.Insecure:
		return fmt.Errorf("%s is not a loopback address, and anyone who reaches the admin API could read the catalog: "+
			"give it an --admin-token-file, or pass --insecure", c.AdminAddr)
	case c.AdminReadTokenFile != "" && c.AdminTokenFile == "":
		return errors.New("--admin-read-token-file has no effect without --admin-token-file")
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
		return fmt.Errorf("%s is not a loopback address, and tokens and keys travel over xDS: "+
			"give --auth, --tls-cert and --tls-key, or pass --insecure to listen there all the same", c.XDSAddrs[exposed])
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

// CheckFiles reads the keys, certificates and tokens that only a server opens, and lists what is wrong with each.
func CheckFiles(c *config.Config) (problems []catalog.Problem) {
	const fix = "correct it; the server would not start"
	report := func(subject, cause string) {
		problems = append(problems, catalog.Problem{Subject: subject, Source: "config", Cause: cause, Fix: fix})
	}
	s := NewStore(c, nil, zap.NewNop())
	if err := s.load(c); err != nil {
		report("configuration", err.Error())
		return problems
	}
	for _, p := range s.fileProblems {
		report(p.Subject, p.Cause)
	}
	problems = append(problems, s.certificate.choose(c.TLS.CertFile, time.Now())...)
	for _, path := range []string{c.AdminTokenFile, c.AdminReadTokenFile} {
		if path == "" {
			continue
		}
		if _, err := secretfile.ReadToken(path); err != nil {
			report("admin token file "+path, err.Error())
		}
	}
	if c.CA.Dir != "" {
		if _, err := c.CA.Folder().Open(time.Now()); err != nil {
			report("built-in CA", err.Error())
		}
	}
	// With a source, the server that reads it reports these.
	if !c.HasSource() {
		problems = append(problems, new(certfiles.Memory).Read(c.Gateways, time.Now()).Problems...)
	}
	return append(problems, s.closedFleets()...)
}
