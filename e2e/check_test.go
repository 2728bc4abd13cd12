package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/marathontest"
)

type foreseenRoute struct {
	Change, Gateway, Listener, Name, Match, Reason string
	Served                                         bool
	To                                             json.RawMessage
	Origin                                         struct{ Service, Source, Tags string }
}

func (r foreseenRoute) key() string {
	return strings.Join([]string{r.Gateway, r.Listener, r.Name, r.Match}, " ")
}

func (r foreseenRoute) String() string {
	return fmt.Sprint(r.key(), r.Origin, r.Served, r.Reason, strings.Join(strings.Fields(string(r.To)), ""))
}

// foresight holds what muster check says of a deploy against what a server then makes of it.
type foresight struct {
	server *rig.Server
	flags  []string
}

func newForesight(t *testing.T, flags ...string) foresight {
	t.Helper()
	flags = append(flags, newEdge(t).flag())
	return foresight{rig.Serve(t, append(flags, "--hold-time", "0")...), flags}
}

func (f foresight) check(t *testing.T, args ...string) rig.Result {
	t.Helper()
	return rig.Muster(slices.Concat([]string{"check"}, f.flags, args)...).Run(t)
}

func (f foresight) liveRoutes(t *testing.T) map[string]string {
	t.Helper()
	routes := map[string]string{}
	for _, route := range rig.Decode[[]foreseenRoute](t, rig.Request{To: f.server.AdminAddr, Path: "/api/v1/routes"}.Expect(t, http.StatusOK).Body) {
		// The health of instances is not foreseen, and no sidecar runs here.
		if strings.HasSuffix(route.Reason, "gets no traffic") {
			route.Reason = ""
		}
		routes[route.key()] = route.String()
	}
	return routes
}

// expect takes each change as "CHANGE SERVICE", and a part of the cause of each problem.
func (f foresight) expect(t *testing.T, path string, deploy func(), changes []string, causes ...string) {
	t.Helper()
	result, want := f.check(t, "--json", path), f.liveRoutes(t)
	report := rig.Decode[struct {
		Routes             []foreseenRoute
		Problems, Warnings []rig.Problem
	}](t, result.Stdout)
	var got []string
	for _, route := range report.Routes {
		got = append(got, route.Change+" "+route.Origin.Service)
		if want[route.key()] = route.String(); route.Change == "removed" {
			delete(want, route.key())
		}
	}
	if slices.Sort(got); !slices.Equal(got, changes) || len(report.Problems) != len(causes) || len(report.Warnings) > 0 || result.Code != min(len(causes), 1) {
		t.Fatalf("want %q and problems with %q; got %q, code %d and\n%s", changes, causes, got, result.Code, result.Stdout)
	}
	expectAll(t, fmt.Sprint(report.Problems), causes...)
	deploy()
	rig.Await(t, "the foreseen routes", func() error {
		if diff := cmp.Diff(want, f.liveRoutes(t)); diff != "" {
			return errors.New(diff)
		}
		return nil
	})
	for _, problem := range report.Problems {
		f.server.AwaitProblem(t, "", problem.Cause)
	}
}

const twoCatalogJob = `
variable "host" { default = %q }
job "shop" {
  meta { team = "sales" }
  group "front" {
    network {
      port "http" {}
    }
    service {
      provider = "nomad"
      port     = "http"
      tags     = ["muster.host=${var.host}.${meta.zone}.test", "muster.path=/${NOMAD_META_team}"]
    }
    task "front" {
      %[2]s
    }
  }
  group "back" {
    network {
      port "http" {}
    }
    task "cart" {
      %[2]s
      env { STAGE = "live" }
      service {
        name = "${JOB}-${NOMAD_TASK_NAME}"
        port = "http"
        tags = ["muster.host=${var.host}.${STAGE}.test"]
      }
    }
  }
}`

const idleTask = `
driver = "mock_driver"
config { run_for = "1h" }
logs { disabled = true }
# This takes the place of Nomad's own, which asks for a newer Consul than the tests have.
constraint {
  attribute = "${attr.consul.version}"
  operator  = "semver"
  value     = ">= 1.7.0"
}`

const tillJob = `
job "till" {
  group "till" {
    network { mode = "bridge" }
    service {
      port = 8080
      connect {
        sidecar_service {
          proxy {
            upstreams {
              destination_name = "shop-cart"
              local_bind_port  = 9191
            }
          }
        }
      }
    }
  }
}`

const apiDefinition = `
service {
  name = "api"
  id   = "api-1"
  port = 8080
  tags = [%q]
  tagged_addresses { wan { address = "127.0.0.9", port = 80 } }
  connect {
    sidecar_service {
      proxy {
        upstreams = [{ destination_name = %q, local_bind_port = 9191 }]
        config { protocol = "http" }
      }
    }
  }
}`

func TestCheckForeseesNomadAndConsul(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	nomad := rig.StartNomad(t, rig.NomadOptions{Consul: consul, ACL: true, Meta: `zone = "north"`})
	token := nomad.NewToken(t, "reader", "namespace \"default\" { policy = \"read\" }\nnode { policy = \"read\" }")
	f := newForesight(t, "--consul", consul.Addr, "--nomad", nomad.Addr, "--nomad-token-file", rig.WriteFile(t, "token", token.SecretID))
	// This problem is someone else's throughout.
	consul.RegisterBackend(t, "bystander", rig.StartBackend(t, "bystander-1"), "muster.hots=x")

	// A node's variables are known once the job runs on one.
	first := fmt.Sprintf(twoCatalogJob, "old", idleTask)
	expectAll(t, f.check(t, rig.WriteFile(t, "shop.nomad", first)).Stdout, "old.1.test", "Notes, which never fail the check:", "${meta.zone} is not known", "No problems.")
	first = strings.Replace(first, "${meta.zone}", "north", 1)
	f.expect(t, rig.WriteFile(t, "shop.nomad", first), func() { nomad.Run(t, first, "") }, []string{"added shop-cart", "added shop-front"})
	f.expect(t, rig.WriteFile(t, "shop.json", nomad.Command("job", "inspect", "shop").Output(t)), func() {}, []string{"kept shop-cart", "kept shop-front"})
	second := fmt.Sprintf(twoCatalogJob, "new", idleTask)
	f.expect(t, rig.WriteFile(t, "shop.nomad", second), func() { nomad.Run(t, second, "") },
		[]string{"added shop-cart", "added shop-front", "removed shop-cart", "removed shop-front"})

	register := func(tag, upstream string, changes []string, causes ...string) {
		t.Helper()
		path := rig.WriteFile(t, "api.hcl", fmt.Sprintf(apiDefinition, tag, upstream))
		f.expect(t, path, func() {
			rig.Command{Path: rig.Program("consul"), Args: []string{"services", "register", "-http-addr", consul.Addr, path}}.Output(t)
		}, changes, causes...)
	}
	register("muster.host=new.live.test", "absent", []string{"added api"}, "shop-cart", "its upstream absent is not registered")
	register("muster.host=api.test", "api", []string{"added api", "removed api"})

	variables := rig.WriteFile(t, "shop.vars", `host = "filed"`)
	expectAll(t, f.check(t, rig.WriteFile(t, "shop.nomad", second), "--var-file", variables).Stdout, "filed.north.test")
	expectAll(t, f.check(t, rig.WriteFile(t, "shop.nomad", second), "--var-file", variables, "--var", "host=given").Stdout, "given.north.test")

	broken := rig.WriteFile(t, "shop.nomad", "job \"shop\" {\n  gruop \"front\" {}\n}")
	expectAll(t, f.check(t, broken, rig.WriteFile(t, "till.nomad", tillJob)).Stdout, "cannot parse it", ":2,", `"gruop"`, "its upstream shop-cart has no proxy")

	// The example jobs pass, with a Nomad that only parses them.
	ca := filepath.Join(t.TempDir(), "ca")
	rig.Muster("ca", "init", "--ca-dir", ca).Output(t)
	jobs, err := filepath.Glob(rig.Source("examples/nomad/*.nomad.hcl"))
	rig.Check(t, err)
	check := rig.Muster(append([]string{"check", "--ca-dir", ca}, jobs...)...).With("NOMAD_ADDR=http://" + nomad.Addr)
	expectAll(t, check.With("NOMAD_TOKEN="+token.SecretID).Output(t), "api (nomad)", "web (nomad)", "added")
	expectAll(t, check.Run(t).Stdout, "the ACL token needs parse-job on namespace default")
}

func TestCheckForeseesMarathon(t *testing.T) {
	t.Parallel()
	marathon := marathontest.Start(t, marathontest.Options{})
	app := func(id, host string) marathontest.App {
		return marathontest.App{ID: id, Labels: map[string]string{"muster.host": host}, Tasks: []marathontest.Task{taskOf(rig.StartBackend(t, id[1:]))}}
	}
	definition := func(id, host string) string {
		return rig.WriteFile(t, "app.json", fmt.Sprintf(`{"id": %q, "cmd": "serve", "labels": {"muster.host": %q}}`, id, host))
	}
	web, rival := app("/shop/web", "shop.test"), app("/store", "shop.test")
	marathon.SetApps(web)
	f := newForesight(t, "--marathon", marathon.URL)
	f.expect(t, definition("store", "shop.test"), func() { marathon.SetApps(web, rival) }, []string{"added store"}, "shop-web")
	f.expect(t, definition("/shop/web", "web.test"), func() { marathon.SetApps(app(web.ID, "web.test"), rival) },
		[]string{"added shop-web", "changed store", "removed shop-web"})
	expectAll(t, f.check(t, definition("/shop-web", "other.test")).Stdout, "the name shop-web belongs to app /shop/web")
}

func TestCheckWithNoSourceOnlyNotesTheNamesThatItCannotKnow(t *testing.T) {
	t.Parallel()
	path := rig.WriteFile(t, "web.json", `{"service": {"name": "web", "port": 80, "tags": ["muster.upstream.db=9000", "muster.weight=heavy",
		"traefik.enable=true", "traefik.http.routers.a.service=absent", "traefik.http.routers.b.middlewares=missing",
		"traefik.http.routers.a.rule=Host(\"a.test\")", "traefik.http.routers.b.rule=Host(\"b.test\")"]}}`)
	result := rig.Muster("check", "--json", "--dialect", "traefik", newEdge(t).flag(), path).Run(t)
	report := rig.Decode[struct {
		Problems, Warnings []struct{ Kind, Cause string }
	}](t, result.Stdout)
	if len(report.Problems) != 1 || report.Problems[0].Kind != "" || len(report.Warnings) != 3 {
		t.Fatalf("want one problem, of the weight, and a note each for the upstream, the backend and the middleware:\n%s", result.Stdout)
	}
	for _, note := range report.Warnings {
		if note.Kind != "undefined_name" {
			t.Errorf("the kind of %q is %q", note.Cause, note.Kind)
		}
	}
}
