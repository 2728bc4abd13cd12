package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// containerJob has only tags for its sidecar. Its application ends at once on SIGTERM, but for its last call.
const containerJob = `
variable "name" {}
variable "tags" { type = list(string) }
variable "args" {
  type    = list(string)
  default = []
}
variable "count" { default = 1 }
variable "provider" { default = "nomad" }

job "JOB" {
  group "app" {
    count = var.count
    update {
      canary           = 1
      auto_promote     = true
      max_parallel     = 2
      min_healthy_time = "1s"
    }
    constraint {
      attribute = "${attr.consul.version}"
      operator  = "semver"
      value     = ">= 1.7.0"
    }
    network {
      mode = "bridge"
      port "http" { to = 8080 }
    }
    service {
      name        = "JOB"
      provider    = var.provider
      port        = "http"
      tags        = var.tags
      canary_tags = var.provider == "nomad" ? ["muster.weight=1"] : []
      check {
        type     = "http"
        path     = "/health"
        interval = "1s"
        timeout  = "5s"
      }
    }
    task "app" {
      driver = "docker"
      config {
        image = "IMAGE"
        args  = concat(["-name", var.name], var.args)
      }
      resources { memory = 32 }
    }
  }
}`

const gatewayJob = `
job "gateway" {
  type = "system"
  group "edge" {
    meta { muster_gateway = "edge" }
  }
}`

// batchJob is in another namespace than the servers. It makes one call, which must succeed, from a service of its task.
const batchJob = `
job "report" {
  namespace = "shop"
  type      = "batch"
  group "report" {
    network { mode = "bridge" }
    task "call" {
      driver = "docker"
      service {
        name     = "report"
        provider = "nomad"
        tags     = ["muster.enable=false", "muster.upstream.default/api=9191"]
      }
      config {
        image = %q
        args  = ["-get", "http://127.0.0.1:9191"]
      }
      restart { attempts = 0 }
    }
  }
}`

// serversJob registers an xDS server that runs outside Nomad.
const serversJob = `
job "servers" {
  group "xds" {
    service {
      name     = "muster-xds"
      provider = "nomad"
      address  = %q
      port     = %d
      tags     = ["muster.enable=false"]
    }
    task "idle" {
      driver = "mock_driver"
      config { run_for = "1h" }
    }
  }
}`

const (
	stockImage = "docker.io/envoyproxy/envoy:v1.40.0"
	// callsAPI makes the application call its upstream in its first and its last instant.
	callsAPI = `args=["-first", "http://127.0.0.1:9191", "-last", "http://127.0.0.1:9191"]`
)

// containerSite is a Nomad with ACLs and default node meta, a Consul, a Docker engine and a server that asks for credentials.
type containerSite struct {
	docker  *rig.Docker
	nomad   *rig.Nomad
	server  *rig.Server
	gateway edge
	// token proves the sidecars of the services in Consul.
	token string
	// xdsPort is where the server listens on the engine's HostIP.
	xdsPort int
}

func startContainerSite(t *testing.T) *containerSite {
	t.Helper()
	s := &containerSite{docker: rig.SharedDocker(t), gateway: newEdge(t), token: rand.Text(), xdsPort: rig.FreePort(t)}
	rig.NeedBridge(t)
	s.docker.EnvoyImage(t, stockImage)
	s.docker.MusterImage(t, "muster:local")
	consul, tls := rig.StartConsul(t, rig.ConsulOptions{}), rig.NewCertificates(t, "muster-xds")
	s.nomad = rig.StartNomad(t, rig.NomadOptions{Docker: s.docker, Consul: consul, ACL: true})
	tokens := fmt.Sprintf("auth: {tokens: [{name: till, file: %s, source: consul, services: [till]}]}", rig.WriteFile(t, "token", s.token))
	s.server = rig.StartServer(t, rig.Muster("serve", "--nomad", s.nomad.Addr, "--consul", consul.Addr, newBuiltInCA(t).flag(),
		"--xds-addr", rig.Address(s.docker.HostIP, s.xdsPort), "--tls-cert", tls.CertFile, "--tls-key", tls.KeyFile,
		"--auth", "nomad,token", "--allow-loopback", "--config", s.gateway.admitting(t, "nomad_jobs: [default/gateway]", tokens)).With(s.nomad.Command().Env...))
	s.nomad.Command("var", "put", "nomad/jobs", "xds_ca=@"+tls.CAFile).Output(t)
	s.nomad.Command("namespace", "apply", "shop").Output(t)
	s.nomad.Command("var", "put", "-namespace", "shop", "nomad/jobs", "xds_ca=@"+tls.CAFile).Output(t)
	return s
}

// run injects and submits a [containerJob]. Each of the variables is NAME=VALUE.
func (s *containerSite) run(t *testing.T, job string, variables []string, flags ...string) {
	t.Helper()
	for _, variable := range variables {
		flags = append(flags, "--var", variable)
	}
	injectAndRun(t, s.nomad, strings.NewReplacer("JOB", job, "IMAGE", s.docker.AppImage(t)).Replace(containerJob), flags...)
}

func (s *containerSite) runAPI(t *testing.T, version string) {
	t.Helper()
	s.run(t, "api", []string{"name=" + version, "count=2",
		`tags=["muster.host=api.test", "muster.protocol=http", "muster.sidecar.port=mesh", "muster.allow=edge,web,till,shop/report"]`})
}

// awaitDeployed waits until a version of a job is deployed, and its older allocations have ended.
func (s *containerSite) awaitDeployed(t *testing.T, job string, version uint64) {
	t.Helper()
	rig.Await(t, "the deployment of "+job, func() error {
		deployment, _, err := s.nomad.API.Jobs().LatestDeployment(job, nil)
		if err != nil || deployment == nil || deployment.JobVersion != version || deployment.Status != api.DeploymentStatusSuccessful {
			return errors.Join(err, fmt.Errorf("it is %+v", deployment))
		}
		return nil
	})
	s.awaitEnded(t, job, func(a *api.AllocationListStub) bool { return a.JobVersion < version })
}

func (s *containerSite) awaitEnded(t *testing.T, job string, matches func(*api.AllocationListStub) bool) {
	t.Helper()
	rig.Await(t, "allocations of "+job+" to end", func() error {
		all, _, err := s.nomad.API.Jobs().Allocations(job, false, nil)
		if slices.ContainsFunc(all, func(a *api.AllocationListStub) bool {
			return matches(a) && a.ClientStatus == api.AllocClientStatusRunning
		}) {
			err = errors.New("one runs")
		}
		return err
	})
}

// expectCleanRuns checks that no task of a job has failed, restarted or been killed, in any of its allocations.
func (s *containerSite) expectCleanRuns(t *testing.T, job string) {
	t.Helper()
	all, _, err := s.nomad.API.Jobs().Allocations(job, false, nil)
	rig.Check(t, err)
	for _, a := range all {
		for task, state := range a.TaskStates {
			crashed := slices.ContainsFunc(state.Events, func(e *api.TaskEvent) bool { return e.Type == api.TaskTerminated && e.ExitCode != 0 })
			if state.Failed || state.Restarts > 0 || crashed {
				t.Errorf("task %s of %s did not run cleanly:\n%s", task, a.Name, s.log(t, a.ID, task))
			}
		}
	}
}

func (s *containerSite) log(t *testing.T, allocation, task string) string {
	t.Helper()
	file, err := s.nomad.API.Raw().Response("/v1/client/fs/cat/"+allocation+"?path=alloc/logs/"+task+".stderr.0", nil)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = file.Close() }()
	text, _ := io.ReadAll(file) // Whatever was read is all that there is to show.
	return string(text)
}

func (s *containerSite) awaitLog(t *testing.T, allocation, task, want string) {
	t.Helper()
	rig.Await(t, "the log of "+task, func() error {
		if log := s.log(t, allocation, task); !strings.Contains(log, want) {
			return fmt.Errorf("it lacks %q:\n%s", want, log)
		}
		return nil
	})
}

// expectEnvoy checks the image of a job's running container, and the user and the worker threads of the Envoy in it.
func (s *containerSite) expectEnvoy(t *testing.T, job, task, image string, concurrency int) {
	t.Helper()
	name := task + "-" + s.nomad.AwaitAllocation(t, job, rig.Running).ID
	container := s.docker.Containers(t, "name=^"+name)[0]
	if got := container.Inspect(t, "{{.Config.Image}}"); !strings.HasSuffix(image, got) {
		t.Errorf("%s runs in %s, want %s", name, got, image)
	}
	workers := 0
	for line := range strings.Lines(s.docker.Command("top", container.ID, "-L", "-o", "pid,uid,comm").Output(t)) {
		if fields := strings.Fields(line); strings.HasPrefix(fields[2], "wrk:worker_") && fields[1] == "101" {
			workers++
		}
	}
	if workers != concurrency {
		t.Errorf("%s has %d workers of user 101, want %d", name, workers, concurrency)
	}
}

// scrapeOnlyTarget returns the metrics of the one proxy that the server lists for Prometheus.
func (s *containerSite) scrapeOnlyTarget(t *testing.T) string {
	t.Helper()
	listing := rig.Request{To: s.server.AdminAddr, Path: "/api/v1/metrics-targets"}.Expect(t, http.StatusOK).Body
	groups := rig.Decode[[]struct{ Targets []string }](t, listing)
	if len(groups) != 1 {
		t.Fatalf("the targets are %s, want one", listing)
	}
	return rig.Request{To: groups[0].Targets[0], Path: "/metrics"}.Expect(t, http.StatusOK).Body
}

func anyAllocation(*api.AllocationListStub) bool { return true }

func TestInjectedJobsUnderDocker(t *testing.T) {
	t.Parallel()
	s := startContainerSite(t)

	// No server is registered yet. One job's wait runs out, and the others' go on until a server is.
	s.run(t, "impatient", []string{"name=impatient", `tags=["muster.upstream.api=9191"]`}, "--start-timeout", "1s")
	s.runAPI(t, "v1")
	injectAndRun(t, s.nomad, gatewayJob)
	failed := s.nomad.AwaitAllocation(t, "impatient", func(a *api.AllocationListStub) bool {
		wait := a.TaskStates["muster-wait-sidecar"]
		return wait != nil && wait.Failed
	})
	s.awaitLog(t, failed.ID, "muster-wait-sidecar", "not ready after")
	if started := failed.TaskStates["app"].StartedAt; !started.IsZero() {
		t.Errorf("the application started at %s, with no sidecar", started)
	}
	s.nomad.Command("job", "stop", "-detach", "impatient").Output(t)
	waiting := s.nomad.AwaitAllocation(t, "api", anyAllocation).ID
	s.awaitLog(t, waiting, "muster-relay", "Nomad does not have an instance of service muster-xds")
	s.awaitLog(t, waiting, "muster-wait-sidecar", "Envoy has no configuration from an xDS server")
	s.nomad.Run(t, fmt.Sprintf(serversJob, s.docker.HostIP, s.xdsPort), "")

	s.awaitDeployed(t, "api", 0)
	direct := s.gateway.request("api.test", "/")
	direct.AwaitBackends(t, "v1")
	s.expectEnvoy(t, "api", "muster-sidecar", stockImage, 1)
	s.expectEnvoy(t, "gateway", "muster-gateway-edge", stockImage, 1)

	// New allocations now get a private image, which is distroless and has both placeholders.
	private := s.docker.DistrolessEnvoyImage(t, "private.test/envoy:distroless-v1.40.0")
	applyMeta(t, s.nomad, "registry=private.test", "connect.sidecar_image=${meta.registry}/envoy:distroless-v${NOMAD_envoy_version}",
		"connect.proxy_concurrency=2")
	s.run(t, "web", []string{"name=web", callsAPI,
		`tags=["muster.host=web.test", "muster.sidecar.port=mesh", "muster.allow=edge", "muster.upstream.api=9191"]`},
		"--nomad-ready-port", "ready", "--nomad-metrics-port", "metrics")
	s.nomad.Command("var", "put", "nomad/jobs/till", "xds_token="+s.token).Output(t)
	s.run(t, "till", []string{"name=till", callsAPI, "provider=consul", `tags=["muster.host=till.test", "muster.upstream.api=9191",
		"muster.sidecar.port=$${NOMAD_HOST_PORT_mesh}", "muster.sidecar.bind=0.0.0.0", "muster.sidecar.app_address=127.0.0.1",
		"muster.port=8080", "muster.allow=edge"]`})
	injectAndRun(t, s.nomad, fmt.Sprintf(batchJob, s.docker.AppImage(t)))
	rig.Await(t, "the batch job to succeed at its first try", func() error {
		all, _, err := s.nomad.API.Jobs().Allocations("report", false, &api.QueryOptions{Namespace: "shop"})
		if len(all) != 1 || all[0].ClientStatus != api.AllocClientStatusComplete {
			err = errors.New("it has not")
		}
		return err
	})
	s.awaitDeployed(t, "web", 0)
	s.awaitDeployed(t, "till", 0)
	s.expectEnvoy(t, "web", "muster-sidecar", private, 2)
	s.gateway.request("till.test", "/").AwaitBackends(t, "till")
	through := s.gateway.request("web.test", "/call?url=http://127.0.0.1:9191")
	through.AwaitStatus(t, http.StatusOK)
	expectAll(t, s.scrapeOnlyTarget(t), `muster_upstream="api"`)
	changes := []rig.Change{{Setting: "image", Old: stockImage, New: private}, {Setting: "concurrency", Old: "1", New: "2"}}
	awaitRestarts(t, s.server, map[string][]rig.Change{"api": changes, "edge": changes[1:], "web": nil, "till": nil})

	// The deploy starts with a canary, whose canary_tags say nothing of a sidecar.
	stopDirect, stopThrough := direct.KeepSending(t), through.KeepSending(t)
	s.runAPI(t, "v2")
	s.awaitDeployed(t, "api", 1)
	stopDirect()
	stopThrough()
	through.AwaitBackends(t, "v2")
	s.expectEnvoy(t, "api", "muster-sidecar", private, 2)
	awaitFullReports(t, s.server, "edge", "web")
	s.server.AwaitNoProblems(t)

	s.nomad.Command("job", "stop", "-detach", "web", "till").Output(t)
	for _, job := range []string{"web", "till"} {
		s.awaitEnded(t, job, anyAllocation)
		expectAll(t, s.log(t, s.nomad.AwaitAllocation(t, job, anyAllocation).ID, "app"), "first call: ok", "last call: ok")
	}
	for _, job := range []string{"api", "web", "till", "gateway"} {
		s.expectCleanRuns(t, job)
	}
}
