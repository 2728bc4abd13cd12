package e2e

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/load"
	"github.com/muster/muster/e2e/internal/rig"
)

// moveRoute passes one host among a few services, as a script would: it registers the next owner
// with the tag and, with no wait, deregisters the last owner or registers it without the tag.
func (s *chaosStage) moveRoute() load.Tally {
	const tag = "muster.host=moving.test"
	var services []*rig.Backend
	for i := range 5 {
		services = append(services, rig.StartBackend(s.t, fmt.Sprint("owner-", i)))
	}
	owner := 0
	s.register(services[owner].Name, services[owner], tag)
	backends := load.From(services[owner].Name)
	var paths []load.Path
	for _, gateway := range s.gateways {
		paths = append(paths, gateway.path("moving", backends, chaosScale().fastPace))
	}
	awaitPaths(s.t, paths)
	flow := s.startFlow(paths...)
	for range chaosScale().moves {
		last := services[owner]
		owner = (owner + 1 + s.random.IntN(len(services)-1)) % len(services)
		next := services[owner]
		backends.Admit(next.Name)
		// This has the replicas read the last owner while the move is under way.
		if s.random.IntN(2) == 0 {
			s.consul.SetHealth(s.t, last, api.HealthWarning)
		}
		s.register(next.Name, next, tag)
		if s.random.IntN(2) == 0 {
			s.deregister(last.Name)
		} else {
			s.register(last.Name, last)
		}
		for _, gateway := range s.gateways {
			s.awaitAnswer(gateway.request("moving", "moving.test"), next.Name)
		}
		backends.Retire(last.Name)
		rig.Await(s.t, "requests to the new owner", flow.After(1))
	}
	return flow.Stop()
}

// shopJob's application dies on SIGTERM, with no grace of its own.
const shopJob = `
job "shop" {
  update {
    max_parallel     = 1
    min_healthy_time = "1s"
  }
  group "shop" {
    count = %d
    network {
      port "http" {}
      port "sidecar" {}
    }
    service {
      name     = "shop"
      provider = "nomad"
      port     = "http"
      tags     = ["muster.protocol=http", "muster.host=shop.test", "muster.allow=edge,api,db", "muster.sidecar.port=sidecar"]
      check {
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "10s"
      }
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "python3"
        args    = ["${NOMAD_TASK_DIR}/app.py", %q]
      }
      template {
        destination = "local/app.py"
        data        = <<-EOF
          import os, sys
          from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

          class App(BaseHTTPRequestHandler):
              protocol_version = "HTTP/1.1"

              def do_GET(self):
                  body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                  self.send_response_only(200)
                  self.send_header("X-Backend", sys.argv[1])
                  self.send_header("X-Request-Size", len(body))
                  self.send_header("Content-Length", 0)
                  self.end_headers()

              do_POST = do_GET

          ThreadingHTTPServer(("127.0.0.1", int(os.environ["NOMAD_PORT_http"])), App).serve_forever()
        EOF
      }
    }
%s
  }
}`

// rollDeployment replaces every allocation of a job whose sidecar is as muster bootstrap prints it.
func (s *chaosStage) rollDeployment() load.Tally {
	if s.releases == 0 {
		s.deployShop()
	}
	last := s.release()
	backends := load.From(last, fmt.Sprint("shop-v", s.releases+1))
	flow := s.shopFlow(backends)
	s.deployShop()
	backends.Retire(last)
	rig.Await(s.t, "requests to the new release", flow.After(chaosScale().dwell))
	return flow.Stop()
}

// awaitShop waits until every allocation of the present release runs and answers, and all others have ended.
func (s *chaosStage) awaitShop() {
	rig.Await(s.t, "only the allocations of "+s.release()+" to run", func() error {
		all, _, err := s.nomad.API.Jobs().Allocations("shop", false, nil)
		all = slices.DeleteFunc(all, func(a *nomadapi.AllocationListStub) bool {
			// One that was placed on a client that had stopped answering stays lost, and never starts.
			app := a.TaskStates["app"]
			return a.ClientStatus == nomadapi.AllocClientStatusComplete || a.ClientStatus == nomadapi.AllocClientStatusLost && (app == nil || app.State != "running")
		})
		if len(all) != chaosScale().allocations || slices.ContainsFunc(all, func(a *nomadapi.AllocationListStub) bool {
			return a.JobVersion != uint64(s.releases-1) || !rig.Running(a)
		}) {
			return fmt.Errorf("%d have not ended, or are not all running it", len(all))
		}
		return err
	})
	for _, proxy := range s.proxies() {
		s.awaitAnswer(proxy.request("shop", "shop.test"), s.release())
	}
}

// shopFlow starts traffic from every proxy to shop.
func (s *chaosStage) shopFlow(backends *load.Backends) *load.Flow {
	var paths []load.Path
	for _, proxy := range s.proxies() {
		paths = append(paths, proxy.path("shop", backends, 2*chaosScale().fastPace))
	}
	return s.startFlow(paths...)
}

func (s *chaosStage) release() string { return fmt.Sprint("shop-v", s.releases) }

// deployShop submits the next release, and waits until it alone runs and answers.
func (s *chaosStage) deployShop() {
	s.releases++
	replicas := s.replicas[0].XDSAddr + "," + s.replicas[1].XDSAddr
	tasks := rig.Muster("bootstrap", "--format", "nomad", "--nomad-driver", "raw_exec", "--xds-addr", replicas, "--envoy", rig.Program("envoy")).Output(s.t)
	if s.shutdownDelay != 0 {
		tasks = strings.Replace(tasks, `shutdown_delay = "5s"`, fmt.Sprintf("shutdown_delay = %q", s.shutdownDelay), 1)
	}
	s.nomad.Run(s.t, fmt.Sprintf(shopJob, chaosScale().allocations, s.release(), tasks), "")
	version := uint64(s.releases - 1)
	for i := range chaosScale().allocations {
		s.nomad.AwaitAllocation(s.t, "shop", func(a *nomadapi.AllocationListStub) bool {
			return a.JobVersion == version && strings.HasSuffix(a.Name, fmt.Sprintf("[%d]", i)) && a.DeploymentStatus != nil && a.DeploymentStatus.Healthy != nil && *a.DeploymentStatus.Healthy
		})
	}
	s.awaitShop()
}

// badPatches are valid by the rules of Envoy's API, so only Envoy can refuse them.
var badPatches = []struct{ patch, words string }{
	{`{route: files, merge: {response_headers_to_add: [{header: {key: x-chaos, value: "%NO_SUCH_FIELD%"}}]}}`, "NO_SUCH_FIELD"},
	{`{cluster: files, merge: {lb_policy: CLUSTER_PROVIDED}}`, "did not provide one"},
	{`{http: web, merge: {local_reply_config: {body_format: {text_format_source: {inline_string: "%NO_SUCH_PART%"}}}}}`, "NO_SUCH_PART"},
}

// patchBadly has both fleets reject a route table, a cluster and a listener in turn.
func (s *chaosStage) patchBadly() load.Tally {
	for _, i := range s.random.Perm(len(badPatches)) {
		var before []uint64
		for _, gateway := range s.gateways {
			gateway.AllowRejections()
			before = append(before, gateway.Rejections(s.t))
		}
		s.configure(badPatches[i].patch)
		for g, gateway := range s.gateways {
			rig.Await(s.t, "the rejection to be counted and reported", func() error {
				problems := slices.Concat(s.replicas[0].Status(s.t).Problems, s.replicas[1].Status(s.t).Problems)
				if gateway.Rejections(s.t) == before[g] || !slices.ContainsFunc(problems, func(p rig.Problem) bool {
					return strings.Contains(p.Subject+p.Cause, gateway.name) && strings.Contains(p.Cause, badPatches[i].words)
				}) {
					return fmt.Errorf("%s has rejected %d updates, and the problems are %+v", gateway.name, gateway.Rejections(s.t), problems)
				}
				return nil
			})
		}
		// This is a new host in the same route table, while the patch is still in the file.
		s.change()
		s.dwell()
		s.configure("")
		s.awaitCalm()
	}
	return load.Tally{}
}
