package e2e

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/icholy/digest"

	"github.com/muster/muster/e2e/internal/rig"
)

// hashes are of the word "password", by OpenSSL and by the C library. Each is named for its user.
var hashes = map[string]string{
	"sha1":   "{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=",
	"apr1":   "$apr1$salt$Xxd1irWT9ycqoYxGFn4cb.",
	"md5":    "$1$salt$qJH7.N4xYta3aEG/dfqo/0",
	"sha256": "$5$salt$Gcm6FsVtF/Qa77ZKD.iwsJlCVPY0XSMgLJL0Hnww/c1",
	"sha512": "$6$salt$IxDD3jeSOb5eB1CX5LBsqZFVkJdido3OUILO5Ifz5iwMuTS4XMS130MTSuDDl3aCI6WouIL9AjRbLCelDCy.g.",
	"bcrypt": "$2y$05$abcdefghijklmnopqrstuuWG29KuyeAicPCJODk1zjyGvyQUU2awu",
	"josé m": "$apr1$salt$Xxd1irWT9ycqoYxGFn4cb.",
}

const costlyHash = "$2y$12$abcdefghijklmnopqrstuutwZ1IOTtu3SsEBT5lI/LFncP31tIybm"

func signIn(user, password string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

const passwordsConfiguration = `
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    listeners: [{name: web, address: %q}]
    traefik: {file: dynamic.yml}
    users_files: ["users/*"]
    middlewares: [{name: staff, basic_auth: {users_file: staff.htpasswd, realm: 'The "staff"', user_header: X-User}}]
`

func TestPasswords(t *testing.T) {
	t.Parallel()
	gateway := newEdge(t)
	config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(passwordsConfiguration, string(gateway)))
	in := func(name string) string { return filepath.Join(filepath.Dir(config), name) }
	var staff strings.Builder
	staff.WriteString("\ufeff# As an editor on Windows saves it.\r\n")
	for user, hash := range hashes {
		staff.WriteString(user + ":" + hash + "\r\n")
	}
	rig.Check(t, os.Mkdir(in("users"), 0o700))
	rig.Rewrite(t, in("staff.htpasswd"), staff.String())
	rig.Rewrite(t, in("users/team"), "ann:"+hashes["bcrypt"]+"\nann:traefik:4bd7ca9d1c370685d55395130e2f1d7e\n")
	rig.Rewrite(t, in("users/notes.txt"), "This is no file of users.\n")
	rig.Rewrite(t, in("unlisted"), "ann:"+hashes["bcrypt"])
	writeFileProvider(t, in)
	traefik := func(name, middleware string) string {
		return fmt.Sprintf("traefik.enable=true, 'traefik.http.routers.%s.rule=Host(`%[1]s.test`)', traefik.http.routers.%[1]s.middlewares=%[1]s, "+
			"traefik.http.middlewares.%[1]s.%s", name, middleware)
	}
	server := rig.Serve(t, "--config", config, "--file", rig.WriteFile(t, "catalog.yaml", catalogOf(t, map[string]string{
		"staff":    "muster.host=staff.test, muster.middlewares=staff",
		"simple":   "muster.host=simple.test, muster.basic_auth.realm=ours, 'muster.basic_auth.users=" + annsHash + "'",
		"costly":   "muster.host=costly.test, muster.basic_auth.users=ann:" + costlyHash,
		"ruinous":  "muster.host=ruinous.test, muster.basic_auth.users=ann:" + strings.Replace(costlyHash, "$12$", "$31$", 1),
		"team":     traefik("team", "basicauth.usersfile="+in("users/team")),
		"digest":   traefik("digest", "digestauth.usersfile=users/team"),
		"filed":    "traefik.enable=true, 'traefik.http.routers.filed.rule=Host(`filed.test`)', 'traefik.http.routers.filed.middlewares=many@file,sso@file'",
		"unlisted": traefik("unlisted", "basicauth.usersfile="+in("users/../unlisted")),
	})))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")

	const challenge = `Www-Authenticate: Basic realm="The \"staff\""`
	answers := []exchange{
		{url: "staff.test/", status: 401, has: challenge},
		{url: "staff.test/", send: signIn("nobody", "password"), status: 401, has: challenge},
		{url: "staff.test/", send: signIn("apr1", ""), status: 401},
		{url: "staff.test/", send: signIn("apr1", strings.Repeat("long", 1000)), status: 401},
		{url: "staff.test/", send: "Authorization: Basic ***|X-Muster-User: apr1", status: 401},
		{url: "simple.test/", send: signIn("ann", "wrong"), status: 401, has: `Www-Authenticate: Basic realm="ours"`},
		{url: "simple.test/", send: annsPassword, backend: "simple"},
		{url: "ruinous.test/", send: annsPassword, status: 403},
		{url: "unlisted.test/", send: annsPassword, status: 403},
		{url: "digest.test/", send: annsPassword, status: 401},
		{url: "filed.test/", send: signIn("u499", "wrong") + "|X-A: secret", status: 401},
		{url: "filed.test/", send: signIn("u499", "password") + "|X-A: secret", backend: "filed", has: "Saw-X-B: from-sso"},
	}
	for user := range hashes {
		answers = append(answers,
			exchange{url: "staff.test/", send: signIn(user, "password") + "|X-User: root|X_User: root", backend: "staff",
				has: "Saw-X-User: " + user + "|Saw-X_User:|Saw-Authorization:|Saw-X-Muster-User:"},
			exchange{url: "staff.test/", send: signIn(user, "Password"), status: 401, has: challenge})
	}
	expectExchanges(t, gateway, answers)
	expectOnlyProblems(t, server, "above the limit of 14", "users_files", "line 1 is not USER:HASH")
	expectDigestAuth(t, gateway)
	expectOnlyTheFloodIsRefused(t, gateway)
	expectUsersToBeFollowed(t, gateway, in("users/team"))

	said := server.Ask(t, "status") + server.Ask(t, "render", "--gateway", "edge") + server.Ask(t, "explain", "http://staff.test/") + server.Output()
	for user, hash := range hashes {
		if strings.Contains(said, hash[len(hash)-12:]) {
			t.Errorf("the hash of %s shows", user)
		}
	}
	server.Kill()
	expectExchanges(t, gateway, append(answers, exchange{url: "costly.test/", send: annsPassword, backend: "costly"}))
}

// writeFileProvider defines a password from a long file with one bad line, and a forward auth whose server has a CA of its own and
// wants a client certificate.
func writeFileProvider(t *testing.T, in func(name string) string) {
	t.Helper()
	certificates := rig.NewCertificates(t, "127.0.0.1")
	pair, err := tls.LoadX509KeyPair(certificates.CertFile, certificates.KeyFile)
	rig.Check(t, err)
	sso := httptest.NewUnstartedServer(http.HandlerFunc(singleSignOn))
	sso.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}
	sso.StartTLS()
	t.Cleanup(sso.Close)
	var users strings.Builder
	users.WriteString("old:plain\n")
	for i := range 500 {
		fmt.Fprintf(&users, "u%d:%s\n", i, hashes["apr1"])
	}
	rig.Rewrite(t, in("many"), users.String())
	rig.Rewrite(t, in("dynamic.yml"), fmt.Sprintf(`
http:
  middlewares:
    many: {basicAuth: {usersFile: many}}
    sso: {forwardAuth: {address: %q, authResponseHeaders: [X-B], tls: {ca: %q, cert: %q, key: %q}}}
`, sso.URL, certificates.CAFile, certificates.CertFile, certificates.KeyFile))
}

func expectDigestAuth(t *testing.T, gateway edge) {
	t.Helper()
	challenge, err := digest.FindChallenge(gateway.request("digest.test", "/").Expect(t, http.StatusUnauthorized).Header)
	rig.Check(t, err)
	answer := func(count int, user, password, target string) string {
		credentials, err := digest.Digest(challenge, digest.Options{Method: "GET", URI: target, Count: count, Username: user, Password: password})
		rig.Check(t, err)
		return "Authorization: " + credentials.String()
	}
	first := answer(1, "ann", "password", "/a?b")
	expectExchanges(t, gateway, []exchange{
		{url: "digest.test/a?b", send: first, backend: "digest"},
		{url: "digest.test/a?b", send: first, status: 401},
		{url: "digest.test/a//c", send: answer(2, "ann", "password", "/a//c"), backend: "digest"},
		{url: "digest.test/other", send: answer(3, "ann", "password", "/a"), status: 401},
		{url: "digest.test/a", send: answer(4, "ann", "wrong", "/a"), status: 401},
		{url: "digest.test/a", send: answer(5, "bob", "password", "/a"), status: 401},
	})
	challenge.Nonce += "0"
	expectExchanges(t, gateway, []exchange{{url: "digest.test/a", send: answer(1, "ann", "password", "/a"), status: 401}})
}

// expectOnlyTheFloodIsRefused fills one client's line at a costly route, and signs in elsewhere while it is full.
func expectOnlyTheFloodIsRefused(t *testing.T, gateway edge) {
	t.Helper()
	const attempts = 48
	var flood sync.WaitGroup
	defer flood.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	statuses := make(chan int, attempts)
	for i := range attempts {
		flood.Go(func() {
			response, _ := exchange{to: string(gateway), from: "127.0.4.1", url: "costly.test/", send: signIn("ann", fmt.Sprint(i))}.request().TryWithin(ctx)
			statuses <- response.Status
		})
	}
	for i := 0; <-statuses != http.StatusTooManyRequests; i++ {
		if i == attempts-1 {
			t.Fatal("every wrong password was checked")
		}
	}
	expectExchanges(t, gateway, []exchange{{url: "team.test/", from: "127.0.4.1", send: annsPassword, backend: "team"}})
}

func expectUsersToBeFollowed(t *testing.T, gateway edge, file string) {
	t.Helper()
	as := func(user string) rig.Request {
		return exchange{to: string(gateway), url: "team.test/", send: signIn(user, "password")}.request()
	}
	rig.Rewrite(t, file, "bob:"+hashes["apr1"]+"\nann:traefik:4bd7ca9d1c370685d55395130e2f1d7e\n")
	rig.Await(t, "the new user", func() error {
		return exchange{to: string(gateway), url: "team.test/", send: signIn("bob", "password"), backend: "team"}.try(t.Context())
	})
	as("ann").Expect(t, http.StatusUnauthorized)
	rig.Check(t, os.Rename(file, filepath.Join(t.TempDir(), "away")))
	as("bob").AwaitStatus(t, http.StatusForbidden)
	rig.Rewrite(t, file, "ann:"+hashes["apr1"]+"\nann:traefik:4bd7ca9d1c370685d55395130e2f1d7e\n")
	as("ann").AwaitStatus(t, http.StatusOK)
}

func TestAGatewayWithoutMusterRunRefusesWhatEnvoyCannotCheck(t *testing.T) {
	t.Parallel()
	gateway := newEdge(t)
	server := rig.Serve(t, gateway.flag(), "--file", rig.WriteFile(t, "catalog.yaml", catalogOf(t, map[string]string{
		"simple": "muster.host=simple.test, 'muster.basic_auth.users=" + annsHash + "'",
		"slow":   "muster.host=slow.test, muster.basic_auth.users=ann:" + hashes["bcrypt"],
	})))
	written := filepath.Join(t.TempDir(), "envoy.json")
	rig.Muster("bootstrap", "-o", written, "--gateway", "edge", "--xds-addr", server.XDSAddr, "--envoy-admin-addr", rig.Local(rig.FreePort(t))).Output(t)
	rig.Command{Path: rig.Program("envoy"), Args: []string{"-c", written, "--concurrency", "1", "--disable-hot-restart"}}.Start(t)
	gateway.request("simple.test", "/").AwaitStatus(t, http.StatusUnauthorized)
	expectExchanges(t, gateway, []exchange{
		{url: "simple.test/", send: annsPassword, backend: "simple"},
		{url: "slow.test/", send: annsPassword, status: 403},
	})
	expectOnlyProblems(t, server, "route slow alone")
}
