package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// mockJob is a job whose one task only claims to have a backend's IP, as a container driver would.
type mockJob struct {
	name, namespace string
	backend         *rig.Backend
	tags            []string
	// These are further HCL for the group and for the service.
	group, service string
	provider       string
}

const mockJobHCL = `
job %[1]q {
  namespace = %[2]q
  group "g" {
    %[3]s
    task %[1]q {
      driver = "mock_driver"
      config {
        run_for   = "1h"
        driver_ip = %[4]q
      }
      # Nomad waits four seconds for a mock task's logs to end.
      logs { disabled = true }
      %[5]s
      service {
        name         = "${NOMAD_TASK_NAME}"
        provider     = %[6]q
        address_mode = "driver"
        port         = %[7]d
        tags         = %[8]s
        %[9]s
      }
    }
  }
}`

func hclList(items ...string) string {
	return strings.ReplaceAll(fmt.Sprintf("%q", items), `" "`, `", "`)
}

func (j mockJob) run(t *testing.T, nomad *rig.Nomad) {
	t.Helper()
	constraint := ""
	if j.provider == "consul" {
		// This takes the place of Nomad's own, which asks for a newer Consul than the tests have.
		constraint = "constraint {\nattribute = \"${attr.consul.version}\"\noperator = \"semver\"\nvalue = \">= 1.7.0\"\n}"
	}
	nomad.Run(t, fmt.Sprintf(mockJobHCL, j.name, cmp.Or(j.namespace, "default"), j.group, j.backend.IP, constraint,
		cmp.Or(j.provider, "nomad"), j.backend.Port, hclList(j.tags...), j.service), "")
}

func onDriverIP(t *testing.T, name string) *rig.Backend {
	t.Helper()
	return rig.StartBackendAt(t, name, "127.0.9.9", rig.FreePort(t))
}

// hostPort declares a port that a backend of the test's listens on.
func hostPort(label string, b *rig.Backend, to int) string {
	return fmt.Sprintf("network {\nport %q {\nstatic = %d\nto = %d\n}\n}", label, b.Port, to)
}

func TestGatewayReachesADriverIPAndChecksItOnTheHost(t *testing.T) {
	t.Parallel()
	for provider, portTag := range map[string]string{"nomad": "muster.check.port=admin", "consul": "muster.check.port=${NOMAD_HOST_PORT_admin}"} {
		t.Run(provider, func(t *testing.T) {
			t.Parallel()
			var options rig.NomadOptions
			if provider == "consul" {
				options.Consul = rig.StartConsul(t, rig.ConsulOptions{})
			}
			nomad, gateway := rig.StartNomad(t, options), newEdge(t)
			source := nomad.Addr
			if options.Consul != nil {
				source = options.Consul.Addr
			}
			server := rig.Serve(t, "--"+provider, source, gateway.flag())
			server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
			app, admin := onDriverIP(t, "web-1"), rig.StartBackend(t, "admin")
			mockJob{name: "web", provider: provider, backend: app, group: hostPort("admin", admin, 9000), tags: []string{
				"muster.host=web.test", "muster.check.path=/health", "muster.check.interval=100ms", "muster.check.address_mode=host", portTag,
			}}.run(t, nomad)
			request := gateway.request("web.test", "/")
			request.AwaitBackends(t, "web-1")
			got := rig.Decode[[]rig.Endpoint](t, server.Ask(t, "endpoints", "web", "--json"))[0]
			if rig.Address(got.Address, got.Port) != app.Address || rig.Address(got.CheckAddress, got.CheckPort) != admin.Address || !strings.Contains(got.Reason, "checked by Envoy") {
				t.Errorf("endpoints shows %+v", got)
			}

			admin.SetHealthy(false)
			request.AwaitStatus(t, http.StatusServiceUnavailable)
			admin.SetHealthy(true)
			request.AwaitBackends(t, "web-1")
			if app.Checks.Load() > 0 {
				t.Error("the address that carries traffic was checked too")
			}
		})
	}
}

// The application exits as soon as the file is gone, and Nomad then waits an hour to restart it.
const crashingJob = `
job "web" {
  group "g" {
    %s
    service {
      name     = "web"
      provider = "nomad"
      port     = "http"
      tags     = ["muster.host=web.test"]
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "for i in $(seq 3000); do test -e %s || exit 1; sleep 0.1; done"]
      }
      restart {
        attempts = 1
        delay    = "1h"
        interval = "2h"
      }
    }
    task "proxy" {
      driver = "mock_driver"
      config { run_for = "1h" }
      logs { disabled = true }
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }
    }
  }
}`

func TestOnlyLiveWorkOfTheRightNamespaceGetsTraffic(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		nomad, gateway, port := rig.StartNomad(t, rig.NomadOptions{}), newEdge(t), rig.FreePort(t)
		alive := rig.WriteFile(t, "alive", "")
		nomad.Run(t, fmt.Sprintf(crashingJob, hostPort("http", rig.StartBackend(t, "web-here"), 80), alive), "")
		mockJob{name: "web", namespace: "other", backend: onDriverIP(t, "web-there"), tags: []string{"muster.host=web.test"}}.run(t, nomad)
		mockJob{name: "caller", namespace: "other", backend: onDriverIP(t, "caller"), tags: []string{upstreamTag("web", port)}}.run(t, nomad)
		server := rig.Serve(t, "--nomad", nomad.Addr, gateway.flag())
		server.RunEnvoy(t, protocol, "--gateway", "edge")
		server.RunEnvoy(t, protocol, "--sidecar-for", "other/caller")
		request := gateway.request("web.test", "/")
		local(port).AwaitBackends(t, "web-there")
		request.AwaitBackends(t, "web-here")

		// The test's backend goes on answering, so only the task's state can take it out.
		rig.Check(t, os.Remove(alive))
		request.AwaitStatus(t, http.StatusServiceUnavailable)
		server.AwaitExcluded(t, "web", `task "app"`)
		nomad.AwaitAllocation(t, "web", rig.Running)
		local(port).AwaitBackends(t, "web-there")
	})
}

func TestNomadsOwnChecksGateTraffic(t *testing.T) {
	t.Parallel()
	nomad, gateway := rig.StartNomad(t, rig.NomadOptions{}), newEdge(t)
	server := rig.Serve(t, "--nomad", nomad.Addr, gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	admin := rig.StartBackend(t, "admin")
	admin.SetHealthy(false)
	mockJob{
		name: "web", backend: onDriverIP(t, "web-1"), group: hostPort("admin", admin, 9000), tags: []string{"muster.host=web.test"},
		service: "check {\nname = \"ready\"\ntype = \"http\"\npath = \"/health\"\nport = \"admin\"\ninterval = \"1s\"\ntimeout = \"1s\"\n}",
	}.run(t, nomad)
	request := gateway.request("web.test", "/")

	server.AwaitExcluded(t, "web", `check "ready" is failing`)
	expectAll(t, server.Ask(t, "explain", "web"), `check "ready" is failing, with the output: HTTP 503`)
	request.AwaitStatus(t, http.StatusServiceUnavailable)
	admin.SetHealthy(true)
	request.AwaitBackends(t, "web-1")

	stopLoad := request.KeepSending(t)
	server.Kill()
	server.Start(t)
	server.AwaitSynced(t, 1)
	stopLoad()

	admin.SetHealthy(false)
	request.AwaitStatus(t, http.StatusServiceUnavailable)
}

const addressModesJob = `
job "modes" {
  group "g" {
    network {
      port "http" {
        static = %[1]d
        to     = 8080
      }
      port "plain" {}
    }
    service {
      name     = "hostnumber"
      provider = "nomad"
      port     = 7000
    }
    task "app" {
      driver = "mock_driver"
      config {
        run_for          = "1h"
        driver_ip        = "127.0.9.9"
        driver_advertise = true
      }
      logs { disabled = true }
      dynamic "service" {
        for_each = {
          auto         = { mode = "auto", port = "http", tags = [] }
          host         = { mode = "host", port = "http", tags = [] }
          drivernumber = { mode = "driver", port = "9000", tags = [] }
          demanded     = { mode = "driver", port = "http", tags = ["muster.address_mode=host"] }
          impossible   = { mode = "driver", port = "9000", tags = ["muster.address_mode=host"] }
          unmapped     = { mode = "driver", port = "plain", tags = [] }
        }
        content {
          name         = service.key
          provider     = "nomad"
          address_mode = service.value.mode
          port         = service.value.port
          tags         = service.value.tags
        }
      }
    }
    task "six" {
      driver = "mock_driver"
      config {
        run_for   = "1h"
        driver_ip = "::1"
      }
      logs { disabled = true }
      service {
        name         = "six"
        provider     = "nomad"
        address_mode = "driver"
        port         = 9000
      }
    }
  }
}`

func TestNomadAddressModes(t *testing.T) {
	t.Parallel()
	nomad, static := rig.StartNomad(t, rig.NomadOptions{}), rig.FreePort(t)
	nomad.Run(t, fmt.Sprintf(addressModesJob, static), "")
	server := rig.Serve(t, "--nomad", nomad.Addr)
	awaitService(t, server, "auto")
	awaitService(t, server, "six")
	server.AwaitProblem(t, "service impossible", "muster.address_mode=host, but no host port is known")
	server.AwaitProblem(t, "service unmapped", "port 0")

	onHost := rig.Local(static)
	for mode, want := range map[string]map[string]string{
		"auto":   {"auto": "127.0.9.9:8080", "host": onHost, "hostnumber": "127.0.0.1:7000", "drivernumber": "127.0.9.9:9000", "demanded": onHost, "six": "[::1]:9000"},
		"host":   {"auto": onHost, "host": onHost, "drivernumber": "127.0.9.9:9000"},
		"driver": {"auto": "127.0.9.9:8080", "host": onHost, "demanded": onHost},
	} {
		got := map[string]string{}
		for _, e := range rig.Decode[[]rig.Endpoint](t, rig.Muster("endpoints", "--nomad", nomad.Addr, "--address-mode", mode, "--json").Output(t)) {
			if e.Serving {
				got[e.Service] = rig.Address(e.Address, e.Port)
			}
		}
		for service, address := range want {
			if got[service] != address {
				t.Errorf("--address-mode %s: %s is served at %q, want %s", mode, service, got[service], address)
			}
		}
	}
}

func TestCanaryHasItsOwnPoolUntilItIsPromoted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		canaryTags []string
		percent    int
	}{
		"apart":     {[]string{"muster.host=next.test"}, 0},
		"by weight": {[]string{"muster.host=next.test", "muster.weight=1"}, 10},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nomad, gateway := rig.StartNomad(t, rig.NomadOptions{}), newEdge(t)
			job := mockJob{
				name: "web", backend: onDriverIP(t, "old"), tags: []string{"muster.host=web.test", "muster.weight=9"},
				group:   "update {\ncanary = 1\nmin_healthy_time = \"1ms\"\n}",
				service: "canary_tags = " + hclList(c.canaryTags...),
			}
			job.run(t, nomad)
			server := rig.Serve(t, "--nomad", nomad.Addr, gateway.flag())
			server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
			main, preview := gateway.request("web.test", "/"), gateway.request("next.test", "/")
			main.AwaitBackends(t, "old")
			stopLoad := main.KeepSending(t)

			job.backend = rig.StartBackendAt(t, "new", "127.0.9.10", job.backend.Port)
			job.run(t, nomad)
			preview.AwaitBackends(t, "new")
			stopLoad()
			awaitShare(t, main, "new", c.percent)

			stopLoad = main.KeepSending(t)
			rig.Await(t, "the promotion", func() error {
				deployment, _, err := nomad.API.Jobs().LatestDeployment("web", nil)
				rig.Check(t, err)
				_, _, err = nomad.API.Deployments().PromoteAll(deployment.ID, nil)
				return err
			})
			main.AwaitBackends(t, "new")
			preview.AwaitStatus(t, http.StatusNotFound)
			stopLoad()
			server.AwaitNoProblems(t)
		})
	}
}

// Each task runs for as long as its file exists, even when it is told to stop.
const gatedJob = `
job "web" {
  group "g" {
    network {
      port "http" {}
    }
    task "gate" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "for i in $(seq 3000); do test -e %s || exit 0; sleep 0.1; done"]
      }
      lifecycle { hook = "prestart" }
    }
    task "app" {
      driver       = "raw_exec"
      kill_signal  = "SIGCONT"
      kill_timeout = "30s"
      config {
        command = "/bin/sh"
        args    = ["-c", "for i in $(seq 3000); do test -e %s || exit 0; sleep 0.1; done"]
      }
      service {
        name     = "${NOMAD_JOB_NAME}"
        provider = "nomad"
        port     = "http"
        tags     = [%q]
      }
    }
  }
}`

func TestSidecarIsServedWhileItsAllocationIsPendingOrDraining(t *testing.T) {
	t.Parallel()
	nomad, port, gate := rig.StartNomad(t, rig.NomadOptions{}), rig.FreePort(t), rig.WriteFile(t, "gate", "")
	db := mockJob{name: "db", backend: onDriverIP(t, "db-1")}
	db.run(t, nomad)
	draining := rig.WriteFile(t, "draining", "")
	defer func() { rig.Check(t, os.Remove(draining)) }()
	nomad.Run(t, fmt.Sprintf(gatedJob, gate, draining, upstreamTag("db", port)), "")
	allocation := nomad.AwaitAllocation(t, "web", rig.Running)
	server := rig.Serve(t, "--nomad", nomad.Addr)

	sidecar := server.RunEnvoy(t, rig.Delta, "--allocation", allocation.ID)
	server.AwaitExcluded(t, "web", `task "app" is pending`)
	local(port).AwaitBackends(t, "db-1")

	rig.Check(t, os.Remove(gate))
	awaitService(t, server, "web")
	_, _, err := nomad.API.Jobs().Deregister("web", false, nil)
	rig.Check(t, err)
	server.AwaitExcluded(t, "web", "stopping")
	rig.Await(t, "the registration to go", func() error {
		registrations, _, err := nomad.API.Services().Get("web", nil)
		if len(registrations) > 0 {
			err = fmt.Errorf("there are %d", len(registrations))
		}
		return err
	})

	// A server that never saw the registration serves the sidecar all the same.
	server.Kill()
	server.Start(t)
	db.backend = onDriverIP(t, "db-2")
	db.run(t, nomad)
	local(port).AwaitBackends(t, "db-2")
	if changes := sidecar.Sum(t, `listener_manager\.listener_(modified|removed)$`); changes != 0 {
		t.Errorf("its listener changed %d times", changes)
	}
}

func TestNomadWithACLsAndTLS(t *testing.T) {
	t.Parallel()
	certificates := rig.NewCertificates(t)
	nomad := rig.StartNomad(t, rig.NomadOptions{ACL: true, TLS: certificates})
	mockJob{name: "web", namespace: "shop", backend: onDriverIP(t, "web")}.run(t, nomad)
	mockJob{name: "secret", backend: onDriverIP(t, "secret")}.run(t, nomad)
	least, blind := nomad.NewToken(t, "least", documentedPolicy(t, "Nomad, for Muster")), nomad.NewToken(t, "blind", `node { policy = "read" }`)
	tokenFile := rig.WriteFile(t, "token", blind.SecretID)
	server := rig.StartServer(t, rig.Muster("serve", "--nomad", nomad.Addr, "--nomad-namespace", "shop", "--nomad-token-file", tokenFile).
		With("NOMAD_CACERT="+certificates.CAFile, "NOMAD_CLIENT_CERT="+certificates.CertFile, "NOMAD_CLIENT_KEY="+certificates.KeyFile))

	server.AwaitProblem(t, "source nomad", "403")
	rig.Request{To: server.AdminAddr, Path: "/readyz"}.Expect(t, http.StatusServiceUnavailable)
	rig.Rewrite(t, tokenFile, least.SecretID)
	awaitService(t, server, "shop/web")
	mockJob{name: "cart", namespace: "shop", backend: onDriverIP(t, "cart")}.run(t, nomad)
	awaitService(t, server, "shop/cart")

	rig.Rewrite(t, tokenFile, blind.SecretID)
	server.AwaitProblem(t, "source nomad", "403")
	mockJob{name: "till", namespace: "shop", backend: onDriverIP(t, "till")}.run(t, nomad)
	awaitService(t, server, "shop/web")
	rig.Rewrite(t, tokenFile, least.SecretID)
	awaitService(t, server, "shop/till")
	server.AwaitNoProblems(t)
	if listed := server.Ask(t, "endpoints"); strings.Contains(listed, "secret") {
		t.Errorf("another namespace shows in:\n%s", listed)
	}
}
