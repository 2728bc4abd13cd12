package acme

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mholt/acmez/v3/acme"
	"go.uber.org/zap"

	"github.com/muster/muster/cmd/muster/internal/acme/dns01"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/files/textfile"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
)

// gateway is a fleet that has resolvers. It is immutable.
type gateway struct {
	name      string
	resolvers []*resolver
	// hasSeveralNamespaces says that they share its resolvers' allowances.
	hasSeveralNamespaces bool
}

// resolver is one way in which a fleet gets certificates.
type resolver struct {
	config.Resolver
	scope scope
	// listeners are those that answer its challenges, with the default filled in.
	listeners []string
}

// gatewaysOf returns the fleets that have resolvers. Both lists are in the same order.
func gatewaysOf(configured []config.Gateway, fleets []*fleet.Fleet) (gateways []*gateway) {
	for i, keys := range configured {
		g := &gateway{name: keys.Name, hasSeveralNamespaces: len(fleets[i].Namespaces) > 1}
		for j, r := range keys.ACME {
			g.resolvers = append(g.resolvers, &resolver{r, scope{g.name, r.DirectoryURL()}, fleets[i].Resolvers[j].Listeners})
		}
		if len(g.resolvers) > 0 {
			gateways = append(gateways, g)
		}
	}
	return gateways
}

func (g *gateway) resolver(name string) *resolver {
	return lists.Find(g.resolvers, func(r *resolver) bool { return r.Name == name })
}

// renewerOf returns the resolver that renews a certificate of the fleet: the one that is asked for, which may be nil, or else the
// one that ordered it, or any other of its CA. A wildcard goes to one that has DNS-01.
func (g *gateway) renewerOf(r *record, asked *resolver) *resolver {
	candidates := lists.Filter(slices.Concat([]*resolver{asked, g.resolver(r.Resolver)}, g.resolvers), func(each *resolver) bool {
		return each != nil && each.scope == r.scope
	})
	return candidates[max(0, slices.IndexFunc(candidates, func(each *resolver) bool { return each.UsesDNS() || !hasWildcard(r.Names) }))]
}

// ownRequests returns the certificates that the operator has listed.
func (g *gateway) ownRequests() (requests []fleet.CertificateRequest) {
	for _, r := range g.resolvers {
		for _, wanted := range r.Certificates {
			requests = append(requests, fleet.CertificateRequest{Resolver: r.Name, Names: wanted.SortedNames()})
		}
	}
	return requests
}

// connection is a resolver with its files and variables read. It serves one order.
type connection struct {
	client *acme.Client
	// binding and dns are nil if the resolver has none.
	binding *acme.EAB
	dns     *dns01.Solver
}

// connect reads the resolver's files and variables, and contacts nobody. The caller must close the result.
func (r *resolver) connect(logger *zap.Logger) (c connection, err error) {
	roots, err := r.roots()
	if err != nil {
		return c, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}
	c.client = &acme.Client{Directory: r.scope.Directory, UserAgent: "muster", HTTPClient: &http.Client{Transport: transport, Timeout: 30 * time.Second}}
	if r.EAB.KeyID != "" {
		key, err := readHMAC(r.EAB.HMACFile)
		if err != nil {
			return c, fmt.Errorf("eab.hmac_file: %w", err)
		}
		c.binding = &acme.EAB{KeyID: r.EAB.KeyID, MACKey: key}
	}
	if r.UsesDNS() {
		c.dns, err = dns01.New(r.DNS, logger)
	}
	return c, err
}

func (c connection) close() { c.client.HTTPClient.CloseIdleConnections() }

// roots returns the authorities that verify the CA's own HTTPS, or nil for the system's alone.
func (r *resolver) roots() (pool *x509.CertPool, _ error) {
	paths := filepath.SplitList(os.Getenv("LEGO_CA_CERTIFICATES"))
	if r.CAFile != "" {
		paths = []string{r.CAFile}
	}
	for _, path := range paths {
		if pool == nil {
			system, err := x509.SystemCertPool()
			if err != nil {
				return nil, err
			}
			pool = system
		}
		data, err := filesize.Certificate.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		bundle, err := fleet.ParseBundle(fleet.File{Path: path, Content: textfile.Decode(data)}, fleet.File{})
		if err != nil {
			return nil, fmt.Errorf("ca_file %s: %w", path, err)
		}
		pool.AppendCertsFromPEM([]byte(bundle.Chain.Content))
	}
	return pool, nil
}

// readHMAC returns a binding's key in the form that the client takes. CAs hand it out in either alphabet of base64.
func readHMAC(path string) (string, error) {
	text, err := secretfile.ReadToken(path)
	if err != nil {
		return "", err
	}
	key := strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(text)
	if _, err := base64.RawURLEncoding.DecodeString(key); err != nil {
		return "", errors.New("the key is not in base64")
	}
	return key, nil
}
