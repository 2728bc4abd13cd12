package e2e

import (
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/catalog/nomad"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/store"
)

// acmeStore is one kind of store, as the servers and the test reach it.
type acmeStore struct {
	*store.Store
	flag string
	env  []string
	// fail takes it down, and wipe, if there is one, brings it back empty.
	fail, wipe func()
}

func catalogStore(t *testing.T, source catalog.Source, err error) *store.Store {
	t.Helper()
	rig.Check(t, err)
	return store.New(source.(store.Provider).StoreBackend(), "muster")
}

func TestACMEOnConsul(t *testing.T) {
	t.Parallel()
	agent := rig.StartConsul(t, rig.ConsulOptions{})
	source, err := consul.New(consul.Options{Address: agent.Addr})
	testACME(t, acmeStore{catalogStore(t, source, err), "consul", []string{"CONSUL_HTTP_ADDR=" + agent.Addr}, agent.Kill, func() { agent.Start(t) }})
}

func TestACMEOnNomad(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{})
	source, err := nomad.New(nomad.Options{Address: agent.Addr})
	testACME(t, acmeStore{catalogStore(t, source, err), "nomad", []string{"NOMAD_ADDR=" + agent.Addr}, agent.Kill, nil})
}

func TestACMEOnAFolder(t *testing.T) {
	t.Parallel()
	// The folder is behind a link, so that it can fail in one step.
	link := filepath.Join(t.TempDir(), "store")
	point := func(target string) {
		rig.Check(t, errors.Join(os.Symlink(target, link+".new"), os.Rename(link+".new", link)))
	}
	point(t.TempDir())
	fail, wipe := func() { point(rig.WriteFile(t, "not-a-folder", "")) }, func() { point(t.TempDir()) }
	testACME(t, acmeStore{store.New(store.Folder(link), ""), link, nil, fail, wipe})
}

// acmeReplica is a server with one gateway.
type acmeReplica struct {
	*rig.Server
	envoy               *rig.Envoy
	plain, secure, home string
}

// acmeSite is two replicas and two gateways behind a load balancer, through which the CA looks for its challenges.
type acmeSite struct {
	ca       *rig.Pebble
	store    acmeStore
	replicas []*acmeReplica
	backend  *rig.Backend
	catalog  string
	tags     [][]string
	// gate holds the CA's requests while it is locked. seen counts them as they come, and answered by gateway.
	gate     sync.RWMutex
	seen     atomic.Int32
	answered [2]atomic.Int32
}

const acmeConfig = `
files: [%s]
state_dir: %s
gateways:
  - name: edge
    default: true
    listeners:
      - {name: web, address: "%s", redirect_to_https: true}
      - {name: secure, address: "%s", protocol: https}
    acme:
      - {name: ca, directory: "%s", ca_file: %s, domains: [example.test]}
`

func startACMESite(t *testing.T, shared acmeStore) *acmeSite {
	t.Helper()
	balancer := rig.FreePort(t)
	s := &acmeSite{ca: rig.StartPebble(t, balancer, false), store: shared, backend: rig.StartBackend(t, "app")}
	s.catalog = rig.WriteFile(t, "catalog.yaml", "services: []")
	for _, protocol := range []rig.Protocol{rig.Delta, rig.StateOfTheWorld} {
		r := &acmeReplica{plain: rig.Local(rig.FreePort(t)), secure: rig.Local(rig.FreePort(t)), home: t.TempDir()}
		config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(acmeConfig, s.catalog, r.home, r.plain, r.secure, s.ca.Directory, s.ca.CAFile))
		r.Server = rig.StartServer(t, rig.Muster("serve", "--config", config, "--store", shared.flag).With(shared.env...))
		r.envoy = r.RunEnvoy(t, protocol, "--gateway", "edge")
		s.replicas = append(s.replicas, r)
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", rig.Local(balancer))
	rig.Check(t, err)
	server := &http.Server{Handler: &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		turn := s.seen.Add(1) % 2
		s.gate.RLock()
		defer s.gate.RUnlock()
		s.answered[turn].Add(1)
		r.Out.URL.Scheme, r.Out.URL.Host = "http", s.replicas[turn].plain
	}}}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return s
}

// register adds a service that asks for a certificate for a host.
func (s *acmeSite) register(t *testing.T, host string) {
	t.Helper()
	s.tags = append(s.tags, []string{"muster.host=" + host, "muster.acme=true"})
	rig.Rewrite(t, s.catalog, acmeCatalog(s.backend, s.tags...))
}

func (s *acmeSite) request(r *acmeReplica, host string) rig.Request {
	return rig.Request{To: r.secure, Host: host, TLS: s.ca.Trust}
}

// awaitCertificate waits until both gateways serve one trusted certificate for a host, other than an old one, which may be nil.
func (s *acmeSite) awaitCertificate(t *testing.T, host string, old *x509.Certificate) *x509.Certificate {
	t.Helper()
	first := awaitNewCertificate(t, s.request(s.replicas[0], host), old)
	if second := awaitNewCertificate(t, s.request(s.replicas[1], host), old); !first.Equal(second) {
		t.Fatalf("the gateways have different certificates for %s", host)
	}
	return first
}

func awaitNewCertificate(t *testing.T, request rig.Request, old *x509.Certificate) (certificate *x509.Certificate) {
	t.Helper()
	rig.Await(t, "a new certificate for "+request.Host, func() error {
		response, err := request.Try()
		certificate = response.Certificate
		if err == nil && (response.Status != http.StatusOK || certificate.Equal(old)) {
			return fmt.Errorf("it is answered %d, with serial %x", response.Status, certificate.SerialNumber)
		}
		return err
	})
	return certificate
}

func expectOrders(t *testing.T, ca *rig.Pebble, want int) {
	t.Helper()
	if orders, accounts := ca.Orders(), ca.Accounts(); orders != want || accounts != 1 {
		t.Fatalf("the CA has %d orders of %d accounts, want %d of 1", orders, accounts, want)
	}
}

func testACME(t *testing.T, shared acmeStore) {
	s := startACMESite(t, shared)
	const host = "shop.example.test"
	// The listener with no certificate yet has not kept the other from opening.
	rig.Request{To: s.replicas[0].plain, Host: host}.Expect(t, http.StatusMovedPermanently)
	s.register(t, host)
	certificate := s.awaitCertificate(t, host, nil)
	expectOrders(t, s.ca, 1)
	if s.answered[0].Load() == 0 || s.answered[1].Load() == 0 {
		t.Fatal("the CA did not ask both gateways")
	}
	for _, r := range s.replicas {
		r.AwaitNoProblems(t)
		defer s.request(r, host).KeepSending(t)()
		held := s.request(r, host).Hold(t)
		held.Expect(t, "app")
		defer held.Expect(t, "app")
	}
	certificate = s.renew(t, host, certificate)
	expectOrders(t, s.ca, 2)
	s.killOrderingReplica(t, "blog.example.test")
	expectOrders(t, s.ca, 3)
	s.takeDownCAAndStore(t, host, certificate)
}

// renewalState is what a record has of the time since its certificate was issued.
var renewalState = regexp.MustCompile(`,"obtained":"[^"]+","renewal":\{[^}]+\}`)

// renew has the CA ask for a renewal, which must plan nothing and change no listener.
func (s *acmeSite) renew(t *testing.T, host string, old *x509.Certificate) *x509.Certificate {
	t.Helper()
	observe := func() (counts []float64) {
		for _, r := range s.replicas {
			r.AwaitSynced(t, 1)
			counts = append(counts, r.Metric(t, "muster_xds_fleet_plans_total"), float64(r.envoy.Sum(t, `^listener_manager\.listener_(added|modified|in_place_updated)$`)))
		}
		return counts
	}
	before := observe()
	s.ca.AskForRenewal(t, old)
	// The CA is next asked in hours, so the record is made to forget that it has been.
	rig.Await(t, "the first answer by ARI", func() error {
		entries, err := s.store.List(t.Context(), "acme")
		for _, entry := range entries {
			if renewalState.MatchString(entry.Value) {
				entry.Value = renewalState.ReplaceAllString(entry.Value, "")
				return s.store.Swap(t.Context(), entry)
			}
		}
		return errors.Join(err, errors.New("no record has one"))
	})
	renewed := s.awaitCertificate(t, host, old)
	if after := observe(); !slices.Equal(before, after) {
		t.Errorf("the counts of plans and of listeners' changes went from %v to %v", before, after)
	}
	return renewed
}

// killOrderingReplica kills the replica that orders for a new host while the CA is validating, and starts it again once the other has finished.
func (s *acmeSite) killOrderingReplica(t *testing.T, host string) {
	t.Helper()
	s.gate.Lock()
	open, before := sync.OnceFunc(s.gate.Unlock), s.seen.Load()
	defer open()
	s.register(t, host)
	ordering := regexp.MustCompile(`ordering a certificate.*` + host)
	var killed int
	rig.Await(t, "the CA to validate", func() error {
		killed = slices.IndexFunc(s.replicas, func(r *acmeReplica) bool { return ordering.MatchString(r.Output()) })
		if killed < 0 || s.seen.Load() == before {
			return errors.New("it has not begun")
		}
		return nil
	})
	s.replicas[killed].Kill()
	open()
	awaitNewCertificate(t, s.request(s.replicas[1-killed], host), nil)
	s.replicas[killed].Start(t)
	s.awaitCertificate(t, host, nil)
}

// takeDownCAAndStore restarts the first replica with its saved state, and the second without. Then it wipes the store.
func (s *acmeSite) takeDownCAAndStore(t *testing.T, host string, certificate *x509.Certificate) {
	t.Helper()
	values := func() map[string]bool {
		entries, _ := s.store.List(t.Context(), "acme")
		keys := map[string]bool{}
		for _, entry := range entries {
			keys[entry.Key] = strings.Contains(entry.Value, "PRIVATE KEY")
		}
		return keys
	}
	stored := values()
	s.ca.Kill()
	s.store.fail()
	saved, fresh := s.replicas[0], s.replicas[1]
	saved.Kill()
	fresh.Kill()
	rig.Check(t, os.RemoveAll(fresh.home))
	for _, r := range s.replicas {
		r.Start(t)
		r.AwaitProblem(t, "store", "")
	}
	saved.AwaitSynced(t, 1)
	fresh.AwaitProxies(t, 1, "waiting")
	// A new gateway shares the first one's ports, and is not ready without the certificates.
	second := saved.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	if secrets := second.Admin(t, "/certs"); !strings.Contains(secrets, certificate.SerialNumber.Text(16)) {
		t.Errorf("a new gateway has only %s", secrets)
	}
	if !s.awaitCertificate(t, host, nil).Equal(certificate) {
		t.Error("the certificate has changed")
	}
	if s.store.wipe == nil {
		return
	}
	// The second replica could not tell the wiped store from a new one.
	fresh.Kill()
	s.store.wipe()
	rig.Await(t, "the store to be filled again", func() error {
		if now := values(); len(stored) != 3 || !maps.Equal(now, stored) {
			return fmt.Errorf("it has %v, and had %v", now, stored)
		}
		return nil
	})
	fresh.Start(t)
	fresh.AwaitSynced(t, 1)
	fresh.AwaitNoProblems(t)
}
