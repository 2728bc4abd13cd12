package docker

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
)

func TestMain(m *testing.M) {
	for _, name := range []string{"DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "DOCKER_CONFIG", "DOCKER_API_VERSION"} {
		_ = os.Unsetenv(name)
	}
	m.Run()
}

func TestAddressesAndOptionsAreCheckedWithoutARequest(t *testing.T) {
	for _, c := range []struct {
		Options
		want string
	}{
		{Options{Address: "tcp://A.test, b.test:1,/run/a.sock,https://u:" + secret + "@c.test/docker,tcp://[::1]"}, "a.test:2375,b.test:1,unix:///run/a.sock,c.test:443/docker,[::1]:2375"},
		{Options{Address: " , "}, "no address is given"},
		{Options{Address: "a.test,ssh://u:" + secret + "@b.test"}, "address 2: want unix://PATH"},
		{Options{Address: "tcp://u:" + secret + "/x@b.test"}, "address 1: want unix://PATH"},
		{Options{Address: "unix://"}, "address 1: want unix://PATH"},
		{Options{Address: "a.test,tcp://a.test:2375"}, "a.test:2375 is listed twice"},
		{Options{Address: "a.test", Hosts: map[string]string{"tcp://u:" + secret + "@b.test": "c.test"}}, "none of the engines' addresses"},
		{Options{Address: "a.test", Hosts: map[string]string{"a.test": "c.test:80"}}, "neither an IP nor a host name"},
		{Options{Address: "a.test", CAFile: "missing.pem"}, "CA file"},
		{Options{Address: "a.test", PollInterval: -1}, "negative"},
	} {
		source, err := New(c.Options)
		got := catalog.LocationOf(source).String()
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) || strings.Contains(got, secret) {
			t.Errorf("%s gives %q, want %q", c.Address, got, c.want)
		}
	}
}

// readOnce returns why a source cannot be read, or "".
func readOnce(t *testing.T, options Options) string {
	t.Helper()
	source, err := New(options)
	if err != nil {
		return err.Error()
	}
	watcher, err := watch.New(watch.Options{Sources: []catalog.Source{source}})
	if err == nil {
		_, err = watcher.Read(t.Context())
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

// writeCertificates writes a server's certificate to a new folder, as both Docker's CA and its client certificate.
func writeCertificates(t *testing.T, server *httptest.Server) (folder string) {
	t.Helper()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	folder, certificate := t.TempDir(), pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}
	for name, block := range map[string]pem.Block{"ca.pem": certificate, "cert.pem": certificate, "key.pem": {Type: "PRIVATE KEY", Bytes: key}} {
		if err := os.WriteFile(filepath.Join(folder, name), pem.EncodeToMemory(&block), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

func TestDockersVariables(t *testing.T) {
	server := httptest.NewUnstartedServer(newFakeEngine(web))
	server.TLS, server.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequireAnyClientCert}, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	folder, empty := writeCertificates(t, server), t.TempDir()
	files := Options{CAFile: folder + "/ca.pem", CertFile: folder + "/cert.pem", KeyFile: folder + "/key.pem"}
	type variables = map[string]string
	for name, c := range map[string]struct {
		variables variables
		options   Options
		failure   string
	}{
		"none":                  {failure: "set DOCKER_TLS_VERIFY"},
		"the usual two":         {variables: variables{"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": folder}},
		"the client's folder":   {variables: variables{"DOCKER_TLS_VERIFY": "1", "DOCKER_CONFIG": folder}},
		"always verified":       {variables: variables{"DOCKER_TLS": "1", "DOCKER_CERT_PATH": empty}, failure: "certificate"},
		"a mistyped folder":     {variables: variables{"DOCKER_CERT_PATH": empty + "/missing"}, failure: "DOCKER_CERT_PATH: "},
		"the keys win":          {variables: variables{"DOCKER_CERT_PATH": empty}, options: files},
		"a version is kept to":  {variables: variables{"DOCKER_API_VERSION": "1.24"}, options: files, failure: "the client's version is not 1.41"},
		"a version that is not": {variables: variables{"DOCKER_API_VERSION": "new"}, options: files, failure: `DOCKER_API_VERSION is "new"`},
	} {
		t.Run(name, func(t *testing.T) {
			for name, value := range c.variables {
				t.Setenv(name, value)
			}
			c.options.Address = "tcp://" + server.Listener.Addr().String()
			if got := readOnce(t, c.options); (got == "") != (c.failure == "") || !strings.Contains(got, c.failure) {
				t.Errorf("the read ends with %q, want %q", got, c.failure)
			}
		})
	}
}

func TestAPasswordIsSentAndNeverShown(t *testing.T) {
	engine := newFakeEngine(web)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "muster" || password != secret {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		engine.ServeHTTP(w, r)
	}))
	defer server.Close()
	as := func(user string) string {
		return readOnce(t, Options{Address: "tcp://" + user + ":" + secret + "@" + server.Listener.Addr().String()})
	}
	if good, bad := as("muster"), as("other"); good != "" || !strings.Contains(bad, "answered 401") || strings.Contains(bad, secret) {
		t.Errorf("the reads end with %q and %q", good, bad)
	}
}
