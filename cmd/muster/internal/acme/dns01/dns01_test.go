package dns01

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/testutil/dnstest"
)

// open returns a solver that asks only the test's name server, and the warnings that it logs.
func open(t *testing.T, server *dnstest.Server, provider string, variables ...string) (*Solver, *observer.ObservedLogs) {
	t.Helper()
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	core, logs := observer.New(zap.WarnLevel)
	s, err := New(config.DNSChallenge{Provider: provider, Resolvers: []string{server.Addr}}, zap.New(core))
	if err != nil {
		t.Fatal(err)
	}
	_, s.lookup.authorityPort, _ = net.SplitHostPort(server.Addr)
	return s, logs
}

func TestRecordsAreThereWhileTheCALooks(t *testing.T) {
	server := dnstest.Start(t, "127.0.0.1:0")
	keyFile := filepath.Join(t.TempDir(), "key")
	clause := fmt.Sprintf("\ufeffkey \"updates\" {\r\n\talgorithm hmac-sha256;\r\n\tsecret %q;\r\n};\r\n", dnstest.KeySecret)
	if err := os.WriteFile(keyFile, []byte(clause), 0o600); err != nil {
		t.Fatal(err)
	}
	const apex, wildcard, alias = "_acme-challenge.example.test.=v0", "_acme-challenge.example.test.=v1", "delegated.example.test.=v2"
	together := []string{apex, wildcard, alias}
	for provider, c := range map[string]struct {
		variables []string
		want      [3][]string
	}{
		"dnsupdate": {[]string{"DNSUPDATE_NAMESERVER=" + server.Addr, "RFC2136_TSIG_FILE=" + keyFile}, [3][]string{together, together, together}},
		"exec":      {[]string{"EXEC_PATH=" + server.Hook, "EXEC_SEQUENCE_INTERVAL=0"}, [3][]string{{apex, alias}, {wildcard}, {apex, alias}}},
	} {
		t.Run(provider, func(t *testing.T) {
			s, logs := open(t, server, provider, c.variables...)
			var seen [3][]string
			var challenges []Challenge
			for i, domain := range []string{"example.test", "example.test", "alias.example.test"} {
				challenges = append(challenges, Challenge{Domain: domain, Value: fmt.Sprint("v", i), Validate: func() { seen[i] = server.Records() }})
			}
			if err := s.Solve(t.Context(), challenges); err != nil || logs.Len() > 0 || len(server.Records()) > 0 {
				t.Errorf("error %v, warnings %v, and left are %q", err, logs.All(), server.Records())
			}
			if !slices.EqualFunc(seen[:], c.want[:], slices.Equal) {
				t.Errorf("the CA saw %q, want %q", seen, c.want)
			}
		})
	}
}

func TestARecordThatNeverShowsIsWarnedOf(t *testing.T) {
	s, logs := open(t, dnstest.Start(t, "127.0.0.1:0"), "exec", "EXEC_PATH=true", "EXEC_PROPAGATION_TIMEOUT=1")
	asked := false
	err := s.Solve(t.Context(), []Challenge{{Domain: "example.test", Value: "v", Validate: func() { asked = true }}})
	if err != nil || !asked || logs.Len() != 1 {
		t.Errorf("error %v, asked %t, warnings %v", err, asked, logs.All())
	}
}

func TestAnUpdateWithTheWrongKeyFails(t *testing.T) {
	server := dnstest.Start(t, "127.0.0.1:0")
	s, _ := open(t, server, "rfc2136", "RFC2136_NAMESERVER="+server.Addr, "RFC2136_TSIG_KEY=updates", "RFC2136_TSIG_SECRET=d3Jvbmc=")
	var failure error
	err := s.Solve(t.Context(), []Challenge{{Domain: "example.test", Value: "v", Fail: func(err error) { failure = err }}})
	if err != nil || !strings.Contains(fmt.Sprint(failure), "NOTAUTH") {
		t.Errorf("got %v and %v", err, failure)
	}
}

func TestARefusedRecordHoldsBackNoOther(t *testing.T) {
	server := dnstest.Start(t, "127.0.0.1:0")
	s, _ := open(t, server, "rfc2136", "RFC2136_NAMESERVER="+server.Addr, "RFC2136_TSIG_KEY=updates", "RFC2136_TSIG_SECRET="+dnstest.KeySecret)
	failed, validated := false, false
	err := s.Solve(t.Context(), []Challenge{
		{Domain: "dead.example.test", Value: "v", Fail: func(error) { failed = true }},
		{Domain: "example.test", Value: "v", Validate: func() { validated = true }},
	})
	if err != nil || !failed || !validated {
		t.Errorf("error %v, the first failed: %t, the second was validated: %t", err, failed, validated)
	}
}

// fakeAPI stands in for every provider's HTTP API, so that no request leaves the process.
type fakeAPI struct {
	status int
	body   func(*http.Request) string

	mu       sync.Mutex
	requests []string
}

func (f *fakeAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests = append(f.requests, fmt.Sprint(r.Method, " ", r.URL, " ", r.Header, " ", string(body)))
	return &http.Response{StatusCode: f.status, Body: io.NopCloser(strings.NewReader(f.body(r))), Request: r}, nil
}

func TestProvidersSendTheRecordAndHideTheirCredentials(t *testing.T) {
	const secret = "0f0f0f0f-5ec2-e700-0000-000000000000"
	cloudflare := func(r *http.Request) string {
		if r.Method == http.MethodGet {
			return `{"result": [{"id": "z1", "name": "example.test"}]}`
		}
		return `{"result": {"id": "r1", "type": "TXT", "name": "_acme-challenge.a.example.test", "content": "VALUE"}}`
	}
	always := func(body string) func(*http.Request) string { return func(*http.Request) string { return body } }
	for _, c := range []struct {
		provider, domain string
		variables        []string
		body             func(*http.Request) string
		want             []string
	}{
		{"cloudflare", "a.example.test", []string{"CF_DNS_API_TOKEN=" + secret}, cloudflare, []string{"zones/z1/dns_records", "Bearer " + secret, "_acme-challenge.a"}},
		{"cloudflare", "a.example.test", []string{"CLOUDFLARE_EMAIL=a@b.test", "CF_API_KEY=" + secret}, cloudflare, []string{"X-Auth-Email:[a@b.test]", "X-Auth-Key:[" + secret}},
		{"duckdns", "www.home.duckdns.org", []string{"DUCKDNS_TOKEN=" + secret}, always("OK"), []string{"domains=home.duckdns.org", "token=" + secret}},
		{
			"gandiv5", "a.example.test", []string{"GANDIV5_PERSONAL_ACCESS_TOKEN=" + secret}, always(`{"domain_records_href": "https://api.test/records"}`),
			[]string{"records/_acme-challenge.a/TXT", "Bearer " + secret},
		},
		{
			"porkbun", "a.example.test", []string{"PORKBUN_API_KEY=pk1", "PORKBUN_SECRET_API_KEY=" + secret}, always(`{"status": "SUCCESS"}`),
			[]string{"create/example.test", `"_acme-challenge.a"`, secret},
		},
	} {
		t.Run(c.provider, func(t *testing.T) {
			api, original := &fakeAPI{status: http.StatusOK, body: c.body}, http.DefaultTransport
			http.DefaultTransport = api
			t.Cleanup(func() { http.DefaultTransport = original })
			s, logs := open(t, dnstest.Start(t, "127.0.0.1:0"), c.provider, c.variables...)
			s.options.SkipCheck = true
			var adding string
			var failure error
			challenge := []Challenge{{
				Domain: c.domain, Value: "VALUE", Validate: func() { adding = api.requests[len(api.requests)-1] }, Fail: func(err error) { failure = err },
			}}
			if err := s.Solve(t.Context(), challenge); err != nil || failure != nil {
				t.Fatal(err, failure)
			}
			for _, want := range append(c.want, "VALUE") {
				if !strings.Contains(adding, want) {
					t.Errorf("%q is not in %s", want, adding)
				}
			}
			api.status, api.body = http.StatusForbidden, always(fmt.Sprintf(`{"message": %q, "errors": [{"message": %[1]q}]}`, secret))
			if err := s.Solve(t.Context(), challenge); err != nil || failure == nil || strings.Contains(fmt.Sprint(failure, logs.All()), secret) {
				t.Errorf("a refusal gave %v, and the warnings %v", failure, logs.All())
			}
		})
	}
}

func TestMistakesInTheEnvironment(t *testing.T) {
	t.Setenv("DUCKDNS_TOKEN_FILE", filepath.Join(t.TempDir(), "missing"))
	t.Setenv("RFC2136_NAMESERVER", "127.0.0.1")
	t.Setenv("RFC2136_TSIG_KEY", "updates")
	for provider, want := range map[string]string{
		"route53": "exec runs a program", "porkbun": "PORKBUN_API_KEY is not set", "duckdns": "DUCKDNS_TOKEN_FILE: open", "rfc2136": "go together", "exec": "dns.command",
	} {
		if _, err := New(config.DNSChallenge{Provider: provider}, zap.NewNop()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", provider, err, want)
		}
	}
}
