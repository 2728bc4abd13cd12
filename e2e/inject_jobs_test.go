package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// ordinaryJob declares the port and the delay that inject would add, so that it is to get nothing but tasks. No node can run it.
const ordinaryJob = `
variable "count" { default = 1 }
variable "image" { default = "app:1" }
variable "zones" { type = list(string) }
variable "debug" { default = false }
locals { greeting = upper("hello") }

job "NAME" {
  datacenters = ["elsewhere"]
  KIND
  meta { zones = join(",", var.zones) }

  group "meshed" {
    count          = var.count
    shutdown_delay = "1s"
    network {
      mode = "bridge"
      port "mesh" {}
    }
    service {
      name     = "NAME"
      provider = "nomad"
      port     = 8080
      tags     = ["muster.sidecar.port=mesh", "muster.allow=edge"]
    }
    service {
      name     = "NAME-metrics"
      provider = "nomad"
      port     = 9090
    }
    task "app" {
      driver = "docker"
      env { DEBUG = var.debug }
      config {
        image = var.image
        args  = [local.greeting, "${NOMAD_TASK_DIR}", "$${literal}", "<&>\u202e"]
        mount {
          type   = "tmpfs"
          target = "/tmp"
        }
      }
      template {
        destination = "local/app.conf"
        data        = DATA
      }
    }
  }

  group "connected" {
    network { mode = "bridge" }
    service {
      name = "NAME-connected"
      port = 8080
      connect {
        sidecar_service {}
      }
    }
    task "app" {
      driver = "docker"
      config { image = var.image }
    }
  }
}`

func TestInjectAddsOnlyTasksToWhatNomadReads(t *testing.T) {
	t.Parallel()
	nomad, folder := rig.StartNomad(t, rig.NomadOptions{}), t.TempDir()
	rig.Rewrite(t, filepath.Join(folder, "app.conf"), "node = {{ env \"node.unique.name\" }} ${kept}\n")
	rig.Rewrite(t, filepath.Join(folder, "vars.hcl"), `zones = ["b", "c"]`)
	path := strings.Join([]string{filepath.Dir(rig.Program("muster")), filepath.Dir(rig.Program("nomad")), os.Getenv("PATH")}, ":")
	shell := func(line string) string {
		t.Helper()
		command := rig.Command{Path: "bash", Args: []string{"-euo", "pipefail", "-c", `cd "$0"; ` + line, folder}, Env: nomad.Command().Env}
		return command.With("PATH="+path, "MUSTER="+rig.Program("muster"), "NOMAD_VAR_image=app:2").Output(t)
	}
	expectOnlyTasks := func(before, after string) {
		t.Helper()
		want, got := rig.Decode[struct{ Job *api.Job }](t, before).Job, rig.Decode[struct{ Job *api.Job }](t, after).Job
		if count := len(got.TaskGroups[0].Tasks); count != 4 {
			t.Errorf("the group with a sidecar has %d tasks", count)
		}
		for _, job := range []*api.Job{want, got} {
			job.TaskGroups[0].Tasks = slices.DeleteFunc(job.TaskGroups[0].Tasks, func(task *api.Task) bool { return task.Name != "app" })
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-Nomad's +injected):\n%s", *want.ID, diff)
		}
	}
	for name, c := range map[string]struct{ kind, data string }{
		"service":  {"", `file("app.conf")`},
		"system":   {`type = "system"`, `"{{ env \"node.class\" }}"`},
		"periodic": {"type = \"batch\"\nperiodic { cron = \"@yearly\" }", `"${join("", [for f in fileset(".", "*.conf") : file(f)])}"`},
	} {
		rig.Rewrite(t, filepath.Join(folder, "job.hcl"), strings.NewReplacer("NAME", name, "KIND", c.kind, "DATA", c.data).Replace(ordinaryJob))
		const variables = " --var count=1 --var debug=true --var-file vars.hcl job.hcl"
		expectOnlyTasks(shell("nomad job run -output"+variables), shell("$MUSTER inject -o job.json"+variables+"; cat job.json"))
		shell("nomad job run -detach -json job.json")
		expectOnlyTasks(shell("nomad job inspect "+name), shell("nomad job inspect "+name+" | $MUSTER inject --nomad-user 7:7 - | tee job.json"))
		shell("nomad job run -detach -json job.json")
		expectAll(t, shell("$MUSTER check --json"+variables+" || true"), name+"-connected")
	}
}
