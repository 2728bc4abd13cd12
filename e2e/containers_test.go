package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// macvlanJob has no network block, and so no mapped port. Nomad otherwise demands a later Consul than the tests have.
const macvlanJob = `
job "%[1]s" {
  group "app" {
    count = 2
    task "app" {
      driver = "docker"
      constraint {
        attribute = "${attr.consul.version}"
        operator  = "semver"
        value     = ">= 1.7.0"
      }
      config {
        image        = %[2]q
        network_mode = %[3]q
        args         = ["-name", "%[1]s-${NOMAD_ALLOC_INDEX}"]
      }
      service {
        name         = "in-%[1]s"
        provider     = "%[1]s"
        address_mode = "driver"
        port         = 8080
        tags = [
          "muster.host=%[1]s.test", "muster.check.path=/health", "muster.check.address_mode=driver", "muster.check.interval=200ms",
        ]
      }
    }
  }
}`

func TestContainersOnMacvlanGetTrafficAndChecksOnTheirOwnIPs(t *testing.T) {
	t.Parallel()
	docker, gateway := rig.SharedDocker(t), newEdge(t)
	network, consul := docker.MacvlanNetwork(t), rig.StartConsul(t, rig.ConsulOptions{})
	nomad := rig.StartNomad(t, rig.NomadOptions{Docker: docker, Consul: consul})
	providers := []string{"nomad", "consul"}
	for _, provider := range providers {
		nomad.Run(t, fmt.Sprintf(macvlanJob, provider, docker.AppImage(t), network.Name), "")
	}
	server := rig.Serve(t, "--nomad", nomad.Addr, "--consul", consul.Addr, gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")

	for _, provider := range providers {
		t.Run(provider, func(t *testing.T) {
			request, names := gateway.request(provider+".test", "/"), []string{provider + "-0", provider + "-1"}
			request.AwaitBackends(t, names...)
			addresses := map[string]string{}
			for i, name := range names {
				id := nomad.AwaitAllocation(t, provider, func(a *api.AllocationListStub) bool { return strings.HasSuffix(a.Name, fmt.Sprintf("[%d]", i)) }).ID
				container := docker.Containers(t, "label=com.hashicorp.nomad.alloc_id="+id)[0]
				if bindings := container.Inspect(t, "{{len .HostConfig.PortBindings}}"); bindings != "0" {
					t.Fatalf("%s has %s mapped ports", name, bindings)
				}
				ip := container.IP(t, network.Name)
				addresses[name] = rig.Address(ip, 8080)
				server.AwaitEndpoint(t, "in-"+provider, func(e rig.Endpoint) bool {
					return e.Serving && e.Source == provider && e.Address == ip && e.Port == 8080 && e.CheckAddress == ip && e.CheckPort == 8080
				})
				if checks := (rig.Request{To: addresses[name], Path: "/checks"}).Expect(t, http.StatusOK).Body; checks == "0" {
					t.Errorf("%s gets traffic, but Envoy has not checked it", name)
				}
			}
			for range names {
				if answer := request.Expect(t, http.StatusOK); answer.Header.Get(rig.AddressHeader) != addresses[answer.Backend()] {
					t.Errorf("%s was reached on %s, want %v", answer.Backend(), answer.Header.Get(rig.AddressHeader), addresses)
				}
			}

			// The catalog has no check, so only Envoy can notice.
			rig.Request{To: addresses[names[0]], Path: "/health/fail"}.Expect(t, http.StatusOK)
			request.AwaitBackends(t, names[1])
			rig.Request{To: addresses[names[0]], Path: "/health/pass"}.Expect(t, http.StatusOK)
			request.AwaitBackends(t, names...)
		})
	}
	server.AwaitNoProblems(t)
}

// runPrintedCommand has a shell run what muster bootstrap --format docker prints, and returns the container. The image's
// name must be the test's own.
func runPrintedCommand(t *testing.T, docker *rig.Docker, image string, flags ...string) (*rig.Process, *rig.Container) {
	t.Helper()
	script := rig.Muster(append([]string{"bootstrap", "--format", "docker", "--image", image}, flags...)...).Output(t)
	shell := rig.Command{Path: "sh", Args: []string{rig.WriteFile(t, "run.sh", script)}, Env: docker.Env()}.Start(t)
	var container *rig.Container
	rig.Await(t, "a container of "+image, func() error {
		if container = docker.ContainerOf(t, image); container == nil {
			return errors.New("there is none: " + shell.Output())
		}
		return nil
	})
	t.Cleanup(func() { container.Remove(t) })
	return shell, container
}

// sharedFolder makes a folder that every user may read, for a container to mount.
func sharedFolder(t *testing.T) string {
	t.Helper()
	folder := t.TempDir()
	rig.Check(t, os.Chmod(folder, 0o755))
	return folder
}

func TestMustersImageServesTheEnvoysOfPrintedDockerCommands(t *testing.T) {
	t.Parallel()
	docker, files, ca := rig.SharedDocker(t), sharedFolder(t), newBuiltInCA(t)
	ca.run(t, "issue")
	app := docker.Run(t, docker.AppImage(t), "-name", "api-1")
	gateways := map[string]edge{"ordinary": newEdge(t), "distroless": newEdge(t)}
	config := "files: [catalog.yaml]\ntls: {cert_file: xds.pem, key_file: xds.key}\nadmin_token_file: token\n" +
		"auth: {methods: [token], tokens: [{name: edge, file: token}]}\ngateways:\n"
	const fleet = "- {name: %s, listeners: [{name: web, address: %q}], credentials: {tokens: [edge]}}\n"
	config += fmt.Sprintf(fleet+fleet, "ordinary", gateways["ordinary"], "distroless", gateways["distroless"])
	for name, content := range map[string]string{
		"muster.yaml": config, "token": rand.Text(), "xds.pem": rig.ReadFile(t, ca.file("xds.pem")), "xds.key": rig.ReadFile(t, ca.file("xds.key")),
		"catalog.yaml": fmt.Sprintf("services: [{name: api, tags: [muster.host=api.test, 'muster.gateway=ordinary,distroless'], instances: [{address: %s, port: 8080}]}]", app.IP(t, "bridge")),
	} {
		rig.Rewrite(t, filepath.Join(files, name), content)
		rig.Check(t, os.Chown(filepath.Join(files, name), 65532, 65532))
	}
	// With a read-only root, only the image's own state folder can take the saved catalog.
	muster := docker.Run(t, "--read-only", "--cap-drop=ALL", "--volume", "/var/lib/muster", "--volume", files+":/etc/muster:ro", docker.MusterImage(t, "muster:local"),
		"serve", "--config", "/etc/muster/muster.yaml", "--xds-addr", ":18000", "--admin-addr", ":18001")
	ip, token := muster.IP(t, "bridge"), filepath.Join(files, "token")

	for name, image := range map[string]string{
		"ordinary": docker.EnvoyImage(t, "printed/ordinary:1"), "distroless": docker.DistrolessEnvoyImage(t, "printed/distroless:1"),
	} {
		runPrintedCommand(t, docker, image, "--gateway", name,
			"--xds-addr", rig.Address(ip, 18000), "--xds-ca", ca.file("roots.pem"), "--xds-server-name", "muster-xds", "--token-file", token)
	}
	for _, gateway := range gateways {
		gateway.request("api.test", "/").AwaitBackends(t, "api-1")
	}
	expectAll(t, rig.Muster("status", "--admin-addr", rig.Address(ip, 18001), "--admin-token-file", token).Output(t), "ordinary", "distroless", "No problems.")
	expectAll(t, docker.Command("top", muster.ID, "-o", "pid,uid").Output(t), "65532")

	docker.Command("stop", muster.ID).Output(t)
	saved, _ := filepath.Glob(muster.Inspect(t, `{{range .Mounts}}{{if eq .Type "volume"}}{{.Source}}{{end}}{{end}}`) + "/*/catalog.state")
	if code := muster.Inspect(t, "{{.State.ExitCode}}"); code != "0" || len(saved) != 1 {
		t.Errorf("the server stopped with exit code %s, and has saved %q", code, saved)
	}
}

func TestPrintedDockerCommandsRunAsAUserWhoCanDoTheWork(t *testing.T) {
	t.Parallel()
	docker, socket := rig.SharedDocker(t), "unix://"+filepath.Join(sharedFolder(t), "xds.sock")
	ports := map[string]int{"ordinary": rig.FreePort(t), "distroless": rig.FreePort(t), "socket": rig.FreePort(t)}
	tags := map[string]string{"db": "muster.path=/"}
	for name, port := range ports {
		tags[name] = upstreamTag("db", port)
	}
	// Only root may open this port.
	ports["gateway"] = 81
	server := replicaAt(t, socket, "--file", rig.WriteFile(t, "catalog.yaml", catalogOf(t, tags)), "--gateway", "gateway="+rig.Local(ports["gateway"]))
	for name, test := range map[string]struct{ flag, image, server, user string }{
		"ordinary":   {"--sidecar-for", docker.EnvoyImage(t, "printed/ordinary:2"), server.XDSAddr, "101"},
		"distroless": {"--sidecar-for", docker.DistrolessEnvoyImage(t, "printed/distroless:2"), server.XDSAddr, "65532"},
		"socket":     {"--sidecar-for", docker.EnvoyImage(t, "printed/socket:2"), socket, "0"},
		"gateway":    {"--gateway", docker.EnvoyImage(t, "printed/gateway:2"), server.XDSAddr, "0"},
	} {
		t.Run(name, func(t *testing.T) {
			shell, container := runPrintedCommand(t, docker, test.image, test.flag, name, "--xds-addr", test.server)
			local(ports[name]).AwaitBackends(t, "db")
			if words := strings.Fields(docker.Command("top", container.ID, "-o", "pid,uid").Output(t)); words[len(words)-1] != test.user {
				t.Errorf("the processes are %v, want one of the user %s", words, test.user)
			}
			docker.Command("stop", container.ID).Output(t)
			if code := shell.Wait(t); code != 0 {
				t.Errorf("the command ended with exit code %d", code)
			}
		})
	}
}
