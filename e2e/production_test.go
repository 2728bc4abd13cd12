package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/manualtest"
)

const (
	keysVariable = "nomad/jobs/muster/server"
	// secretsFolder has docker inspect print where a task's secrets are on the host.
	secretsFolder = `{{range .Mounts}}{{if eq .Destination "/secrets"}}{{.Source}}{{end}}{{end}}`
)

// productionSite is an empty Nomad with ACLs, and a reader of the production guide at a shell in a copy of examples/nomad.
type productionSite struct {
	docker *rig.Docker
	nomad  *rig.Nomad
	folder string
	env    []string
}

func newProductionSite(t *testing.T) *productionSite {
	t.Helper()
	s := &productionSite{docker: rig.SharedDocker(t), folder: t.TempDir()}
	rig.NeedBridge(t)
	s.nomad = rig.StartNomad(t, rig.NomadOptions{Docker: s.docker, ACL: true})
	s.docker.EnvoyImage(t, stockImage)
	s.docker.BusyboxImage(t, "docker.io/library/busybox:1.37")
	programs := t.TempDir()
	for _, name := range []string{"muster", "nomad"} {
		rig.Check(t, os.Symlink(rig.Program(name), filepath.Join(programs, name)))
	}
	for _, name := range manualtest.Files(t, "examples/nomad", ".hcl") {
		rig.Rewrite(t, filepath.Join(s.folder, filepath.Base(name)), manualtest.File(t, name).Text)
	}
	s.env = slices.Concat(s.nomad.Command().Env, []string{
		"PATH=" + programs + ":" + os.Getenv("PATH"), "no_proxy=*",
		"IMAGE=" + s.docker.MusterImage(t, "registry.test/muster:1"), "DOMAIN=example.test", "GATEWAYS=1", "GATEWAY_IP=" + s.docker.HostIP,
	})
	return s
}

// guideCommands returns the command lines in one section of the guide.
func guideCommands(t *testing.T, section string) (lines []string) {
	t.Helper()
	for _, block := range manualtest.Read(t, "docs/guides/production.md").Blocks {
		if block.Section == section {
			lines = append(lines, strings.Split(strings.ReplaceAll(strings.TrimSpace(block.Text), "\\\n", ""), "\n")...)
		}
	}
	if len(lines) == 0 {
		t.Fatalf("the guide has no commands under %s", section)
	}
	return lines
}

func (s *productionSite) shell(line string) rig.Command {
	return rig.Command{Path: "bash", Args: []string{"-euo", "pipefail", "-c", `cd "$0"; ` + line, s.folder}, Env: s.env}
}

// web is a request through the gateway, from a client that trusts the roots which the CA's folder has now.
func (s *productionSite) web(t *testing.T) rig.Request {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(rig.ReadFile(t, filepath.Join(s.folder, "ca/roots.pem"))))
	return rig.Request{To: rig.Address(s.docker.HostIP, 443), Host: "web.example.test", TLS: &tls.Config{RootCAs: roots}}
}

func (s *productionSite) status(t *testing.T) rig.Status {
	t.Helper()
	return rig.Decode[rig.Status](t, s.shell(guideCommands(t, "check-the-result")[1]+" --json").Output(t))
}

// awaitWell waits for two replicas with no problem, and for the gateway and both sidecars to be synced.
func (s *productionSite) awaitWell(t *testing.T) {
	t.Helper()
	rig.Await(t, "the site to be well", func() error {
		got := s.status(t)
		unsynced := slices.ContainsFunc(got.Proxies, func(p rig.Proxy) bool { return p.State != "synced" })
		if len(got.Sources) != 2 || len(got.Proxies) != 3 || unsynced || len(got.Problems) > 0 {
			return fmt.Errorf("%+v", got)
		}
		return nil
	})
}

func TestTheProductionGuide(t *testing.T) {
	t.Parallel()
	s := newProductionSite(t)
	commands := guideCommands(t, "the-six-commands")
	if len(commands) > 6 || slices.ContainsFunc(commands, func(line string) bool { return strings.ContainsAny(line, ";&") }) {
		t.Fatalf("the guide has more than six commands: %q", commands)
	}
	for _, line := range commands {
		s.shell(line).Output(t)
	}
	checks := guideCommands(t, "check-the-result")
	expectAll(t, s.shell(checks[0]).Output(t), "web called api\n")
	s.awaitWell(t)
	expectAll(t, s.shell(checks[1]).Output(t), "No problems.")
	if answer := (rig.Request{To: rig.Address(s.docker.HostIP, 80), Host: "web.example.test"}).Expect(t, http.StatusMovedPermanently); answer.Header.Get("Location") != "https://web.example.test/" {
		t.Errorf("plain HTTP is sent to %q", answer.Header.Get("Location"))
	}

	rig.Request{To: rig.Address(s.docker.HostIP, 7001), Path: "/ready"}.Expect(t, http.StatusOK)

	t.Run("every task starts at the first try", s.expectNoRestarts)
	t.Run("the other variables and examples make valid jobs", s.expectValidJobs)
	t.Run("a sidecar demands a leaf", s.expectMTLS)
	t.Run("only the replicas can read the keys", s.expectPrivateKeys)
	t.Run("publishing again loses nothing", s.expectSafePublishing)
	t.Run("another namespace gets the roots, and no secret", s.addNamespace)
	t.Run("a rotation and a restart of the replicas fail no request", s.rotate)
	t.Run("the gateways take the operator's certificate", s.replaceHTTPSCertificate)
	t.Run("an update of the job turns to ACME", s.turnToACME)
}

func (s *productionSite) allocations(t *testing.T) []*api.AllocationListStub {
	t.Helper()
	all, _, err := s.nomad.API.Allocations().List(nil)
	rig.Check(t, err)
	return all
}

func (s *productionSite) expectNoRestarts(t *testing.T) {
	all := s.allocations(t)
	if len(all) != 5 {
		t.Errorf("there are %d allocations, want those of two replicas, a gateway and two jobs", len(all))
	}
	for _, a := range all {
		for task, state := range a.TaskStates {
			if state.Restarts > 0 || state.Failed {
				t.Errorf("task %s of %s has failed, or restarted %d times", task, a.Name, state.Restarts)
			}
		}
	}
}

func (s *productionSite) expectValidJobs(t *testing.T) {
	s.shell("nomad job validate docker-driver-ip.nomad.hcl").Output(t)
	s.shell(`muster inject --var gateway_node_class=public --var xds_port=18000 --var 'dialects=["traefik"]' muster.nomad.hcl >job.json`).Output(t)
	s.shell("nomad job validate -json job.json").Output(t)
	expectAll(t, s.shell("cat job.json").Output(t), `"RTarget": "public"`, `"Value": 18000`, `dialects: [\"traefik\"]`)
}

func (s *productionSite) expectMTLS(t *testing.T) {
	for _, job := range []string{"api", "web"} {
		port := s.nomad.AwaitAllocation(t, job, rig.Running).AllocatedResources.Shared.Ports[0]
		sidecar := rig.Request{To: rig.Address(port.HostIP, port.Value)}
		if answer, err := sidecar.Try(); err == nil {
			t.Errorf("%s answers plain HTTP with %d", job, answer.Status)
		}
		sidecar.TLS = &tls.Config{InsecureSkipVerify: true}
		if _, err := sidecar.Try(); err == nil || !strings.Contains(err.Error(), "tls: ") {
			t.Errorf("to a client with no certificate, %s says: %v", job, err)
		}
	}
}

// expectPrivateKeys reads the variables with the Nomad identity of each task that has one.
func (s *productionSite) expectPrivateKeys(t *testing.T) {
	tried := map[string]bool{}
	for _, a := range s.allocations(t) {
		for _, container := range s.docker.Containers(t, "label=com.hashicorp.nomad.alloc_id="+a.ID) {
			token, err := os.ReadFile(container.Inspect(t, secretsFolder) + "/nomad_token")
			if err != nil {
				continue
			}
			tried[a.TaskGroup] = true
			for path, want := range map[string]bool{"nomad/jobs": true, keysVariable: a.TaskGroup == "server", keysVariable + "/serve": a.TaskGroup == "server"} {
				if _, _, err := s.nomad.API.Variables().Read(path, &api.QueryOptions{AuthToken: string(token)}); (err == nil) != want {
					t.Errorf("a task of %s reads %s with the error %v", a.Name, path, err)
				}
			}
		}
	}
	if len(tried) != 4 {
		t.Errorf("only the groups %v were tried", tried)
	}
	for _, line := range []string{"nomad var get nomad/jobs", "nomad job inspect muster"} {
		if output := s.shell(line).Output(t); strings.Contains(output, "PRIVATE KEY") || strings.Contains(output, pemLine(t, filepath.Join(s.folder, "ca/signer.key"))) {
			t.Errorf("%s shows a key", line)
		}
	}
}

func (s *productionSite) expectSafePublishing(t *testing.T) {
	token := rig.ReadFile(t, filepath.Join(s.folder, "ca/admin.token"))
	before := s.shell("nomad var get -out json " + keysVariable).Output(t)
	s.shell("rm ca/admin.token; nomad var put -force nomad/jobs other=kept").Output(t)
	s.shell("muster ca publish --ca-dir ca").Output(t)
	expectAll(t, s.shell("nomad var get nomad/jobs").Output(t), "kept", "xds_ca")
	expectAll(t, s.shell("muster ca init --ca-dir other; muster ca publish --ca-dir other").Run(t).Stderr, "does not trust")
	if s.shell("nomad var get -out json "+keysVariable).Output(t) != before || rig.ReadFile(t, filepath.Join(s.folder, "ca/admin.token")) != token {
		t.Error("the keys or the admin token have changed")
	}
}

// addNamespace works in a shell that is set to the namespace shop, as that of whoever deploys there is.
func (s *productionSite) addNamespace(t *testing.T) {
	s.shell("nomad namespace apply shop; nomad namespace apply lab; nomad var put -namespace lab nomad/jobs xds_ca=@other/roots.pem").Output(t)
	s.shell("muster ca publish --ca-dir ca --job-namespace shop").With("NOMAD_NAMESPACE=shop").Output(t)
	if listed := s.shell("nomad var list -namespace shop -out terse").Output(t); strings.TrimSpace(listed) != "nomad/jobs" {
		t.Errorf("the variables of shop are:\n%s", listed)
	}
	expectAll(t, s.shell(guideCommands(t, "check-the-result")[1]).With("NOMAD_NAMESPACE=shop").Output(t), "No problems.")
}

// expectRoots checks that the proxies of shop are given the CA's present roots, and that those of lab keep another CA's.
func (s *productionSite) expectRoots(t *testing.T) {
	t.Helper()
	for namespace, file := range map[string]string{"shop": "ca/roots.pem", "lab": "other/roots.pem"} {
		items, _, err := s.nomad.API.Variables().GetVariableItems("nomad/jobs", &api.QueryOptions{Namespace: namespace})
		if err != nil || items["xds_ca"] != rig.ReadFile(t, filepath.Join(s.folder, file)) {
			t.Errorf("xds_ca in %s is not %s: %v", namespace, file, err)
		}
	}
}

// awaitFetched waits until both replicas have the roots and the xDS certificate that are published.
func (s *productionSite) awaitFetched(t *testing.T) {
	t.Helper()
	s.expectRoots(t)
	items, _, err := s.nomad.API.Variables().GetVariableItems(keysVariable, nil)
	rig.Check(t, err)
	for _, a := range s.allocations(t) {
		if a.TaskGroup != "server" {
			continue
		}
		secrets := s.docker.Containers(t, "label=com.hashicorp.nomad.alloc_id="+a.ID)[0].Inspect(t, secretsFolder)
		rig.Await(t, "a replica to fetch the secrets", func() error {
			if rig.ReadFile(t, secrets+"/ca/roots.pem") != items["ca_roots"] || rig.ReadFile(t, secrets+"/xds.pem") != items["tls_cert"] {
				return errors.New("it has the old ones")
			}
			return nil
		})
	}
	s.awaitWell(t)
}

func (s *productionSite) rotate(t *testing.T) {
	first := s.web(t).Expect(t, http.StatusOK).Certificate
	s.shell("muster ca add --ca-dir ca").Output(t)
	web := s.web(t)
	defer web.KeepSending(t)()
	s.shell("muster ca publish --ca-dir ca").Output(t)
	s.awaitFetched(t)
	s.shell("muster ca switch --ca-dir ca; muster ca publish --ca-dir ca").Output(t)
	s.awaitFetched(t)
	rig.Await(t, "HTTPS to have the new signer", func() error {
		if web.Expect(t, http.StatusOK).Certificate.Issuer.CommonName == first.Issuer.CommonName {
			return errors.New("it has the old one")
		}
		return nil
	})

	s.shell("muster ca retire --now --ca-dir ca; muster ca publish --ca-dir ca").Output(t)
	s.awaitFetched(t)

	// Each proxy now has to connect again, and to trust the new certificate for xDS.
	for _, a := range s.allocations(t) {
		if a.TaskGroup == "server" {
			s.shell("nomad alloc restart " + a.ID).Output(t)
			s.awaitWell(t)
		}
	}
}

func (s *productionSite) replaceHTTPSCertificate(t *testing.T) {
	own := rig.NewCertificates(t, "web.example.test")
	rig.Rewrite(t, filepath.Join(s.folder, "fullchain.pem"), rig.ReadFile(t, own.CertFile))
	rig.Rewrite(t, filepath.Join(s.folder, "privkey.pem"), rig.ReadFile(t, own.KeyFile))
	s.shell(guideCommands(t, "a-certificate-that-browsers-trust")[0]).Output(t)
	web := s.web(t)
	web.TLS = rig.Trusting(t, own)
	web.AwaitStatus(t, http.StatusOK)

	s.shell("muster ca publish --ca-dir ca").Output(t)
	expectAll(t, s.shell("muster ca publish --ca-dir ca --https-name web.example.test").Run(t).Stderr, "did not issue")
	expectAll(t, s.shell("nomad var get -item https_cert "+keysVariable+"/serve").Output(t), pemLine(t, own.CertFile))
}

func (s *productionSite) turnToACME(t *testing.T) {
	pebble := rig.StartPebble(t, 80, false)
	update := guideCommands(t, "a-certificate-that-browsers-trust")[1] + "\n" + guideCommands(t, "the-six-commands")[3]
	s.shell(update).With("NOMAD_VAR_acme_directory="+pebble.Directory, "NOMAD_VAR_acme_ca="+rig.ReadFile(t, pebble.CAFile)).Output(t)
	web := s.web(t)
	web.TLS = pebble.Trust
	expectAll(t, web.AwaitStatus(t, http.StatusOK).Body, "web called api")
	s.awaitWell(t)
	if orders := pebble.Orders(); orders != 1 {
		t.Errorf("the replicas placed %d orders", orders)
	}
}
