package marathon

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/testutil/marathontest"
)

// basic is the header for the user "user" with the password "hunter2".
const basic = "Basic dXNlcjpodW50ZXIy"

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBasicAuthentication(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *cluster) {
		c.start("m:1", web(1)).RequireAuthorization(basic)
		readOnce(c.t, c.source(Options{URLs: []string{"m:1"}, Username: "user", Password: "hunter2"})).expect("web=[agent:1]", "", "")
		readOnce(c.t, c.source(Options{URLs: []string{"http://user:hunter2@m:1/"}})).expect("web=[agent:1]", "", "")
		readOnce(c.t, c.source(Options{URLs: []string{"http://user:wrong@m:1"}})).expect("", "http://user:xxxxx@m:1 answered 401 (the credentials", "")
	})
}

func TestTheTokenFileMayChange(t *testing.T) {
	file := write(t, filepath.Join(t.TempDir(), "token"), "old\n")
	inCluster(t, func(t *testing.T, c *cluster) {
		server := c.startAt("m:1", "/service/marathon", web(1))
		server.RequireAuthorization("token=old")
		o := c.follow(Options{URLs: []string{server.URL + "/"}, TokenFile: file})
		write(t, file, "")
		server.SetApps(web(2))
		pass(moment)
		o.expect("web=[agent:2]", "", "")

		server.RequireAuthorization("token=new")
		server.SetApps(web(3))
		pass(moment)
		o.expect("web=[agent:2]", "answered 401", "")
		write(t, file, "new")
		pass(retried)
		o.expect("web=[agent:3]", "", "")
	})
}

func TestTheStreamFollowsAStandbyToItsLeader(t *testing.T) {
	for name, test := range map[string]struct {
		leader, leaderWants string
		configured          bool
		sent, cause         string
	}{
		"a configured leader gets the credentials": {leader: "leader:1", leaderWants: basic, configured: true, sent: basic},
		"another host gets none":                   {leader: "leader:1"},
		"another port gets none":                   {leader: "standby:2", leaderWants: basic, cause: "answered 401 after a redirect to http://standby:2"},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *cluster) {
				standby, leader := c.start("standby:1"), c.start(test.leader, web(1))
				standby.Follow(leader)
				leader.RequireAuthorization(test.leaderWants)
				options := Options{URLs: []string{standby.URL}, Username: "user", Password: "hunter2"}
				if test.configured {
					options.URLs = append(options.URLs, leader.URL)
				}
				o := c.follow(options)
				leader.SetApps(web(2))
				pass(streamlessPoll)
				o.expect("web=[agent:2]", "", test.cause)
				if got := leader.Stats(); got.Authorization != test.sent || test.cause == "" && got.Connects != 1 {
					t.Errorf("the leader saw %+v, want the header %q", got, test.sent)
				}
			})
		})
	}
}

func TestARelativeRedirectStaysWithItsMember(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/old/v2/apps":
			http.Redirect(w, r, "/new/v2/apps", http.StatusFound)
		case r.URL.Path == "/new/v2/apps" && r.Header.Get("Authorization") == basic:
			_, _ = w.Write([]byte(`{"apps": [{"id": "/web"}]}`))
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	source, err := New(Options{URLs: []string{server.URL + "/old"}, Username: "user", Password: "hunter2"})
	if err != nil {
		t.Fatal(err)
	}
	readOnce(t, source).expect("web=[]", "", "")
}

func TestARedirectLoopEnds(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *cluster) {
		server := c.start("m:1", web(1))
		server.Follow(server)
		c.follow(urls(server)).expect("web=[agent:1]", "", "too many redirects")
	})
}

// selfSigned returns a certificate that is its own authority, for loopback servers and for clients.
func selfSigned(t *testing.T) (certFile, keyFile string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalECPrivateKey(key)
	if err := errors.Join(certErr, keyErr); err != nil {
		t.Fatal(err)
	}
	save := func(kind string, der []byte) string {
		return write(t, filepath.Join(t.TempDir(), "file.pem"), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return save("CERTIFICATE", certificate), save("EC PRIVATE KEY", private)
}

func TestTLS(t *testing.T) {
	certFile, keyFile := selfSigned(t)
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if err := secretfile.LoadClientTLS(config, certFile, certFile, keyFile); err != nil {
		t.Fatal(err)
	}
	config.ClientCAs, config.ClientAuth = config.RootCAs, tls.RequireAndVerifyClientCert
	server, plain := marathontest.Start(t, marathontest.Options{TLS: config}), marathontest.Start(t, marathontest.Options{})
	server.SetApps(web(1))
	downgrade := httptest.NewUnstartedServer(http.RedirectHandler(plain.URL+"/v2/apps", http.StatusFound))
	downgrade.TLS = config
	downgrade.StartTLS()
	defer downgrade.Close()

	for name, test := range map[string]struct {
		url           string
		options       Options
		want, failure string
	}{
		"implied by the files":  {strings.TrimPrefix(server.URL, "https://"), Options{CAFile: certFile, CertFile: certFile, KeyFile: keyFile}, "web=[agent:1]", ""},
		"unknown authority":     {server.URL, Options{CertFile: certFile, KeyFile: keyFile}, "", "failed to verify certificate"},
		"no client certificate": {server.URL, Options{CAFile: certFile}, "", "cannot read " + server.URL},
		"redirect to plain":     {downgrade.URL, Options{CAFile: certFile, CertFile: certFile, KeyFile: keyFile}, "", "which has no TLS"},
	} {
		t.Run(name, func(t *testing.T) {
			test.options.URLs = []string{test.url}
			source, err := New(test.options)
			if err != nil {
				t.Fatal(err)
			}
			readOnce(t, source).expect(test.want, test.failure, "")
		})
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	text, one := write(t, filepath.Join(t.TempDir(), "text"), "text"), []string{"m:1"}
	for want, options := range map[string]Options{
		"no address":               {},
		"address 2 is not":         {URLs: []string{"m:1", ""}},
		"address 1 is not":         {URLs: []string{"ftp://user:hunter2@m"}},
		"is not host":              {URLs: []string{"http://user:1#hunter2@m"}},
		"is not host:port":         {URLs: []string{"http://user:1/hunter2@m"}},
		"both given":               {URLs: []string{"user:hunter2@m"}, TokenFile: text},
		"token file":               {URLs: one, TokenFile: text + "-missing"},
		"holds no PEM certificate": {URLs: one, CAFile: text},
		"needs both its file":      {URLs: one, CertFile: text},
		"client certificate: tls":  {URLs: one, CertFile: text, KeyFile: text},
		"an interval is negative":  {URLs: one, PollInterval: -1},
	} {
		if _, err := New(options); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error is %v, want %q and no password", err, want)
		}
	}
}

func TestEnvIsNeverKept(t *testing.T) {
	apps, err := decodeApps([]byte(answerOf(
		appWith(`"env":{"A":"hunter2","B":{"secret":"hunter2"}},"secrets":{"s":{"source":"hunter2"}}`, ""),
		`{"id":"/bad","labels":["hunter2"],"env":{"A":"hunter2"}}`)))
	if text := fmt.Sprintf("%+v", apps); err != nil || len(apps) != 2 || strings.Contains(text, "hunter2") {
		t.Errorf("decoded %s: %v", text, err)
	}
}
