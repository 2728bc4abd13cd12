package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

func expectValidForEnvoy(t *testing.T, path string) {
	t.Helper()
	result := rig.Command{Path: rig.Program("envoy"), Args: []string{"--mode", "validate", "-c", path}}.Run(t)
	// envoy_tracing_json is by its definition the value of this field.
	log := regexp.MustCompile(`.*'envoy\.config\.bootstrap\.v3\.Bootstrap\.tracing'.*`).ReplaceAllString(result.Stderr, "")
	if result.Code != 0 || strings.Contains(log, "eprecated") {
		t.Errorf("Envoy finds fault with %s:\n%s", filepath.Base(path), result.Stderr)
	}
}

func TestBootstrapsAreValid(t *testing.T) {
	t.Parallel()
	for name, args := range map[string]string{
		"gateway.json": "--gateway edge",
		"sidecar.yaml": "--sidecar-for web-1 --node n --format yaml --xds-protocol sotw",
		"servers.json": "--proxy-id 010 --xds-addr 127.0.0.1:1,[::1]:2,localhost:3,muster.test:4",
		"socket.yaml":  "--proxy-id no --format yaml --xds-addr unix:///run/muster.sock --envoy-admin-addr 127.0.0.1:1",
	} {
		path := filepath.Join(t.TempDir(), name)
		rig.Muster(append([]string{"bootstrap", "-o", path}, strings.Fields(args)...)...).Output(t)
		expectValidForEnvoy(t, path)
	}
}

func TestStaticConfigurationServesWithNoServer(t *testing.T) {
	t.Parallel()
	gateway, tcpPort := newEdge(t), rig.FreePort(t)
	catalog := rig.WriteFile(t, "catalog.yaml", catalogOf(t, map[string]string{"shop": "muster.host=shop.test", "db": fmt.Sprint("muster.tcp_port=", tcpPort)}))
	path := filepath.Join(t.TempDir(), "envoy.yaml")
	rig.Muster("render", "--file", catalog, gateway.flag(), "--static", "--format", "yaml", "-o", path).Output(t)

	rig.Command{Path: rig.Program("envoy"), Args: []string{"-c", path, "--concurrency", "1", "--disable-hot-restart"}}.Start(t)
	gateway.request("shop.test", "/").AwaitBackends(t, "shop")
	local(tcpPort).AwaitBackends(t, "db")
}

func TestManyEnvoysRunWithNoExtraFlagsAndEndWithMuster(t *testing.T) {
	t.Parallel()
	ports := []int{rig.FreePort(t), rig.FreePort(t)}
	catalog := catalogOf(t, map[string]string{"db": "", "web-0": upstreamTag("db", ports[0]), "web-1": upstreamTag("db", ports[1])})
	socket := "unix://" + filepath.Join(t.TempDir(), "s")
	rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), "--xds-addr", socket)
	var runs []*rig.Process
	for i := range ports {
		runs = append(runs, rig.Muster("run", "--sidecar-for", fmt.Sprint("web-", i)).
			With("MUSTER_XDS_ADDR="+socket, "PATH="+filepath.Dir(rig.Program("envoy"))).Start(t))
	}
	for _, port := range ports {
		local(port).AwaitBackends(t, "db")
	}

	if code := runs[0].Stop(); code != 0 {
		t.Errorf("muster run stopped with exit code %d", code)
	}
	runs[1].Kill()
	for _, port := range ports {
		rig.AwaitClosed(t, rig.Local(port))
	}
}

func TestDemoFollowsTheEditThatItSuggests(t *testing.T) {
	t.Parallel()
	demo := rig.Muster("demo", "--envoy", rig.Program("envoy")).Start(t)
	awaitOutput := func(pattern string) (match []string) {
		t.Helper()
		rig.Await(t, "the demo to print "+pattern, func() error {
			if match = regexp.MustCompile(pattern).FindStringSubmatch(demo.Output()); match == nil {
				return fmt.Errorf("it has printed %q", demo.Output())
			}
			return nil
		})
		return match
	}
	awaitOutput(`200 web-1, which called api-[12]`)
	path := awaitOutput(`The catalog is (\S+)\n`)[1]
	catalog, err := os.ReadFile(path)
	rig.Check(t, err)

	rig.Rewrite(t, path, strings.Replace(string(catalog), "# - {id: api-3", "- {id: api-3", 1))
	awaitOutput(`200 api-3`)
	if code := demo.Stop(); code != 0 {
		t.Errorf("the demo stopped with exit code %d", code)
	}
}
