//go:build release

package release

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/manualtest"
)

const installed = "/usr/local/bin/muster"

// As a module of its own, the program can use only what Muster exports.
func TestAProgramEmbedsMuster(t *testing.T) {
	checkout, folder := clone(t), t.TempDir()
	rig.Check(t, os.CopyFS(folder, os.DirFS(filepath.Join(checkout, "examples/embed"))))
	run(t, folder, "cp", filepath.Join(checkout, "go.mod"), filepath.Join(checkout, "go.sum"), ".")
	run(t, folder, "go", "mod", "edit", "-module=example.test/embed", "-require="+module+"@"+version, "-replace="+module+"="+checkout)
	run(t, folder, "CGO_ENABLED=0", "go", "build", "-trimpath", "-o", "embed")

	var listed atomic.Pointer[rig.Backend]
	inventory := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if b := listed.Load(); b != nil {
			_, _ = fmt.Fprintf(w, `{"api": [{"host": %q, "port": %d, "tags": ["muster.host=api.test"]}]}`, b.IP, b.Port)
		} else {
			_, _ = io.WriteString(w, `{"api": [`)
		}
	}))
	t.Cleanup(inventory.Close)
	listed.Store(rig.StartBackend(t, "api-1"))
	xds, gateway := rig.Local(rig.FreePort(t)), rig.Local(rig.FreePort(t))
	program := rig.Command{Path: filepath.Join(folder, "embed"), Args: []string{"-inventory", inventory.URL, "-xds-addr", xds, "-gateway-addr", gateway}}.Start(t)
	runGateway(t, xds)
	callAPI(gateway).AwaitBackends(t, "api-1")

	listed.Store(nil)
	rig.Await(t, "the program to log the broken inventory", func() error {
		if !strings.Contains(program.Output(), "the inventory cannot be read") {
			return errors.New(program.Output())
		}
		return nil
	})
	callAPI(gateway).Expect(t, http.StatusOK)
	listed.Store(rig.StartBackend(t, "api-2"))
	callAPI(gateway).AwaitBackends(t, "api-2")
	if code := program.Stop(); code != 0 {
		t.Errorf("the program stopped with exit code %d", code)
	}
}

// No systemd runs here: it only judges the unit, and the test runs its command.
func TestTheSystemdUnitIsValidAndItsCommandServes(t *testing.T) {
	unit := strings.NewReplacer(
		installed, rig.Program("muster"), "/etc/muster", rig.Source("examples"), "${STATE_DIRECTORY}", t.TempDir(),
	).Replace(manualtest.File(t, "examples/systemd/muster.service").Text)
	// It only warns of an unknown key.
	if result := (rig.Command{Path: "systemd-analyze", Args: []string{"verify", rig.WriteFile(t, "muster.service", unit)}}).Run(t); result != (rig.Result{}) {
		t.Errorf("systemd finds fault with the unit: %+v", result)
	}
	words := strings.Fields(regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(unit)[1])
	server := rig.StartServer(t, rig.Command{Path: words[0], Args: words[1:]})
	server.AwaitReady(t)
	server.AwaitNoProblems(t)
}

// awaitRegistered returns the addresses of a service's instances, once there are that many.
func awaitRegistered(t *testing.T, nomad *rig.Nomad, service string, count int) string {
	t.Helper()
	var addresses []string
	rig.Await(t, "the instances of "+service, func() error {
		registrations, _, err := nomad.API.Services().Get(service, nil)
		addresses = nil
		for _, each := range registrations {
			addresses = append(addresses, rig.Address(each.Address, each.Port))
		}
		if len(addresses) != count {
			return errors.Join(err, fmt.Errorf("they are %v", addresses))
		}
		return nil
	})
	return strings.Join(addresses, ",")
}

func TestReplicasRunAsANomadJob(t *testing.T) {
	nomad, gateway := rig.StartNomad(t, rig.NomadOptions{ACL: true}), rig.Local(rig.FreePort(t))
	tls, token, ca := rig.NewCertificates(t), rig.WriteFile(t, "admin.token", rand.Text()), t.TempDir()
	rig.Muster("ca", "init", "--ca-dir", ca).Output(t)
	nomad.Command("var", "put", "nomad/jobs/muster", "tls_cert=@"+tls.CertFile, "tls_key=@"+tls.KeyFile, "admin_token=@"+token,
		"ca_roots=@"+ca+"/roots.pem", "ca_signer=@"+ca+"/signer.pem", "ca_key=@"+ca+"/signer.key").Output(t)
	policies := section(t, "docs/reference/security.md", "least-acl-policies")
	policy := policies[slices.IndexFunc(policies, func(b manualtest.Block) bool { return b.Kind == "nomad-policy" })].Text
	nomad.Command("acl", "policy", "apply", "-namespace", "default", "-job", "muster", "muster",
		rig.WriteFile(t, "policy.hcl", strings.ReplaceAll(policy, `"shop"`, `"*"`))).Output(t)

	job := strings.NewReplacer(installed, rig.Program("muster"), ":8080", gateway).Replace(manualtest.File(t, "examples/nomad/muster.nomad.hcl").Text)
	nomad.Run(t, job, fmt.Sprintf("replicas = 2\nnomad_addr = %q", nomad.Addr))
	nomad.Run(t, section(t, gatewayGuide, "nomad")[0].Text, "")
	tasks := rig.Muster("bootstrap", "--format", "nomad", "--nomad-driver", "raw_exec", "--gateway", "edge", "--envoy", rig.Program("envoy"),
		"--drain-time", "0s", "--xds-addr", awaitRegistered(t, nomad, "muster-xds", 2), "--xds-ca", tls.CAFile).Output(t)
	nomad.Run(t, "job \"gateway\" {\ntype = \"system\"\ngroup \"edge\" {\n"+tasks+"}\n}\n", "")
	callAPI(gateway).AwaitStatus(t, http.StatusOK)

	status := rig.Muster("status", "--json", "--admin-addr", awaitRegistered(t, nomad, "muster-admin", 2), "--admin-token-file", token)
	rig.Await(t, "both replicas to be well", func() error {
		if got := rig.Decode[rig.Status](t, status.Output(t)); len(got.Sources) != 2 || len(got.Proxies) != 1 || len(got.Problems) > 0 {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
	rig.Await(t, "Nomad to find the deployment healthy", func() error {
		deployment, _, err := nomad.API.Jobs().LatestDeployment("muster", nil)
		if err == nil && deployment.Status != "successful" {
			err = errors.New(deployment.StatusDescription)
		}
		return err
	})
}
