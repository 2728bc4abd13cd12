package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

// Each patch that may be an access rule either breaks a rule of Envoy's API, or names nothing.
const lostPatchesFleet = `
gateways:
  - name: edge
    default: true
    listeners: [{name: web, address: %q}, {name: staff, address: %q}]
    routes: [{name: console, service: plain, host: console.test}]
    patches:
      - {route: matched, merge: {match: {headers: [{name: "", present_match: true}]}}}
      - {cluster: encrypted, merge: {transport_socket: {name: ""}}}
      - {http: staff, merge: {http_filters: [{name: ""}]}}
      - {route: renamed/admin, merge: &staff {match: {headers: [{name: x-staff, present_match: true}]}}}
      - {route: consloe, merge: *staff}
      - {route: undeployed, merge: *staff}
      - {route: plain/gone, merge: {route: {timeout: 5s}}}
      - {cluster: plain, merge: {connect_timeout: 0s}}
`

func TestAPatchThatMayBeAnAccessRuleIsNeverLeftOut(t *testing.T) {
	t.Parallel()
	web, staff, tags := newEdge(t), newEdge(t), map[string]string{}
	for _, name := range []string{"plain", "matched", "encrypted", "renamed"} {
		tags[name] = "muster.host=" + name + ".test"
	}
	config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(lostPatchesFleet, web, staff))
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalogOf(t, tags)), "--config", config)
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	web.request("plain.test", "/").AwaitStatus(t, http.StatusOK)
	server.AwaitSynced(t, 1)
	expectAnswers(t, web, map[string]int{
		"matched.test": http.StatusForbidden, "encrypted.test": http.StatusForbidden, "renamed.test": http.StatusForbidden, "console.test": http.StatusForbidden,
	})
	if got, err := staff.request("plain.test", "/").Try(); err == nil {
		t.Errorf("the listener that lacks its filters answers %d", got.Status)
	}
}

const verifyingFleet = `
gateways:
  - name: edge
    default: true
    upstream_ca_file: %q
    listeners: [{name: web, address: %q}]
    routes: [{name: vault, service: vault, host: vault.test, upstream_tls: true}]
`

func TestAnUpstreamCAsRevocationListIsHeeded(t *testing.T) {
	t.Parallel()
	gateway, certificates := newEdge(t), rig.NewCertificates(t, "vault.test", "vault")
	authority := rig.ReadFile(t, certificates.CAFile)
	bundle := rig.WriteFile(t, "ca.pem", authority)
	catalog := rig.WriteFile(t, "catalog.yaml", "services:\n"+instanceOf(rig.StartTLSBackend(t, "vault", certificates)))
	server := rig.Serve(t, "--file", catalog, "--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(verifyingFleet, bundle, gateway)))
	first := server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	request := gateway.request("vault.test", "/")
	request.AwaitStatus(t, http.StatusOK)

	// A connection that is open is not verified again, so this takes a new Envoy.
	first.Stop()
	rig.Rewrite(t, bundle, authority+certificates.Revocation)
	rig.Await(t, "the file to be read", func() error {
		if !strings.Contains(server.Output(), "certificates reloaded") {
			return errors.New("the log does not say so")
		}
		return nil
	})
	envoy := server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	request.AwaitStatus(t, http.StatusServiceUnavailable)
	if envoy.Sum(t, `ssl\.fail_verify_error$`) == 0 {
		t.Error("no verification has failed")
	}
}

func TestTheXDSCertificateChangesOverWhenItsSuccessorBegins(t *testing.T) {
	t.Parallel()
	old := rig.NewCertificates(t)
	file := rig.WriteFile(t, "xds.pem", old.Combined(t))
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", "services: []"), "--tls-cert", file, "--tls-key", file)
	shake := func(signer *rig.Certificates) error {
		config := rig.Trusting(t, signer)
		config.NextProtos = []string{"h2"}
		connection, err := (&tls.Dialer{Config: config}).DialContext(t.Context(), "tcp", server.XDSAddr)
		if err != nil {
			return err
		}
		return connection.Close()
	}
	replace := func(begins time.Duration) *rig.Certificates {
		next := rig.NewCertificatesBetween(t, time.Now().Add(begins), time.Now().Add(2*time.Hour))
		rig.Rewrite(t, file, next.Combined(t))
		return next
	}
	replace(time.Hour)
	server.AwaitProblem(t, "xDS certificate", "it is not valid before")
	rig.Check(t, shake(old))

	next := replace(2 * time.Second)
	rig.Await(t, "the change-over", func() error { return shake(next) })
	server.AwaitNoProblems(t)
}
