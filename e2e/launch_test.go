package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// envoyOptions are what Envoy says that it was started with.
type envoyOptions struct {
	Concurrency int    `json:"concurrency"`
	LogLevel    string `json:"log_level"`
}

func awaitEnvoyOptions(t *testing.T, adminAddr string, want envoyOptions) {
	t.Helper()
	type serverInfo struct {
		Options envoyOptions `json:"command_line_options"`
	}
	rig.Await(t, fmt.Sprintf("an Envoy with %+v", want), func() error {
		body := rig.Request{To: adminAddr, Path: "/server_info"}.AwaitStatus(t, http.StatusOK).Body
		if got := rig.Decode[serverInfo](t, body).Options; got != want {
			return fmt.Errorf("it has %+v", got)
		}
		return nil
	})
}

// awaitRestarts waits until just these proxies are connected, by service or fleet, each flagged
// for just these changes.
func awaitRestarts(t *testing.T, server *rig.Server, want map[string][]rig.Change) map[string]rig.Restart {
	t.Helper()
	restarts := map[string]rig.Restart{}
	rig.Await(t, fmt.Sprintf("the proxies to need %v", want), func() error {
		proxies := server.Status(t).Proxies
		clear(restarts)
		for _, p := range proxies {
			name := cmp.Or(p.Gateway, p.Service)
			if changes, known := want[name]; !known || !slices.Equal(p.Restart.Changes, changes) || p.NeedsRestart != (changes != nil) {
				return fmt.Errorf("one is %+v", p)
			}
			restarts[name] = p.Restart
		}
		if len(restarts) != len(want) {
			return fmt.Errorf("they are %+v", proxies)
		}
		return nil
	})
	return restarts
}

func expectAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.3000s", part, text)
		}
	}
}

// launch is what --format launch prints.
type launch struct {
	Image       string `json:"image"`
	Concurrency int    `json:"concurrency"`
	LogLevel    string `json:"log_level"`
}

// expectLaunch asks about the sidecar of web and about a gateway. In args and in the wanted image,
// KIND stands for "sidecar" or "gateway".
func expectLaunch(t *testing.T, step string, want launch, args ...string) {
	t.Helper()
	for kind, proxy := range map[string]string{"sidecar": "--sidecar-for=web", "gateway": "--gateway=edge"} {
		command := rig.Muster("bootstrap", "--format=launch", proxy)
		for _, arg := range args {
			command.Args = append(command.Args, strings.ReplaceAll(arg, "KIND", kind))
		}
		want := launch{strings.ReplaceAll(want.Image, "KIND", kind), want.Concurrency, want.LogLevel}
		if got := rig.Decode[launch](t, command.Output(t)); got != want {
			t.Errorf("%s, %s: got %+v, want %+v", step, kind, got, want)
		}
	}
}

var defaultLaunch = launch{"docker.io/envoyproxy/envoy:v1.40.0", 1, "info"}

const staticMeta = `
registry                    = "static.test"
"connect.sidecar_image"     = "${meta.registry}/sidecar:v${NOMAD_envoy_version}"
"connect.gateway_image"     = "${meta.registry}/gateway:v${NOMAD_envoy_version}"
"connect.proxy_concurrency" = "2"
"connect.log_level"         = "warn"
`

// applyMeta returns once the servers have the change, which takes the client a moment.
func applyMeta(t *testing.T, nomad *rig.Nomad, args ...string) {
	t.Helper()
	marker := fmt.Sprint("applied", rig.FreePort(t))
	nomad.Command(slices.Concat([]string{"node", "meta", "apply"}, args, []string{marker + "=1"})...).Output(t)
	nodes, _, err := nomad.API.Nodes().List(nil)
	rig.Check(t, err)
	rig.Await(t, "the servers to have the meta", func() error {
		node, _, err := nomad.API.Nodes().Info(nodes[0].ID, nil)
		if err == nil && node.Meta[marker] == "" {
			err = fmt.Errorf("they have %v", node.Meta)
		}
		return err
	})
}

func TestLaunchSettingsFromNomadsNodeMeta(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{Meta: staticMeta})
	mockJob{name: "web", backend: onDriverIP(t, "web-1")}.run(t, nomad)
	nomad.AwaitAllocation(t, "web", rig.Running)
	source := []string{"--nomad", nomad.Addr, "--node", rig.AgentNode}
	with := func(args ...string) []string { return slices.Concat(source, args) }

	static := launch{"static.test/KIND:v1.40.0", 2, "warn"}
	expectLaunch(t, "static meta", static, source...)
	expectLaunch(t, "a version", launch{"static.test/KIND:v1.38.1", 2, "warn"}, with("--envoy-version", "1.38.1")...)
	if checked := rig.Muster("check", "--nomad", nomad.Addr).Output(t); checked != "No problems.\n" {
		t.Errorf("with a placeholder in the image, check prints:\n%s", checked)
	}
	pasted := rig.WriteFile(t, "status.txt", nomad.Command("node", "status", "-self", "-verbose").Output(t))

	applyMeta(t, nomad, "connect.sidecar_image=dynamic.test/sidecar:1", "connect.gateway_image=dynamic.test/gateway:1", "connect.proxy_concurrency=3", "connect.log_level=error")
	expectLaunch(t, "dynamic meta", launch{"dynamic.test/KIND:1", 3, "error"}, with("--envoy-version", "1.38.1")...)
	given := with("--meta-file", pasted)
	expectLaunch(t, "--meta-file", static, given...)
	given = append(given, "--meta", "connect.KIND_image=given.test/KIND:1", "--meta", "connect.proxy_concurrency=4", "--meta", "connect.log_level=debug")
	expectLaunch(t, "--meta", launch{"given.test/KIND:1", 4, "debug"}, given...)
	expectLaunch(t, "explicit", launch{"own.test/envoy:1", 5, "off"}, append(given, "--image", "own.test/envoy:1", "--concurrency", "5", "--log-level", "off")...)

	applyMeta(t, nomad, "-unset", "connect.sidecar_image,connect.gateway_image,connect.proxy_concurrency,connect.log_level")
	expectLaunch(t, "default", defaultLaunch, source...)
}

func TestLaunchSettingsFromConsulsNodeMeta(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	put := func(node string, meta map[string]string) []string {
		consul.Put(t, consulapi.Node{Node: node, Address: "127.0.0.1", Meta: meta}, consulapi.AgentService{Service: "web", ID: "web", Port: rig.FreePort(t)})
		return []string{"--consul", consul.Addr, "--node", node}
	}
	expectLaunch(t, "no meta", defaultLaunch, put("bare", nil)...)
	for node, separator := range map[string]string{"underscores": "_", "dashes": "-"} {
		key := func(words ...string) string { return "connect" + separator + strings.Join(words, separator) }
		expectLaunch(t, node, launch{"own.test/KIND:v1.40.0", 2, "error"}, put(node, map[string]string{
			key("sidecar", "image"):     "own.test/sidecar:v${NOMAD_envoy_version}",
			key("gateway", "image"):     "own.test/gateway:v${NOMAD_envoy_version}",
			key("proxy", "concurrency"): "2",
			key("log", "level"):         "error",
		})...)
	}

	server := rig.Serve(t, "--consul", consul.Addr, newEdge(t).flag())
	source := put("dashes", map[string]string{"connect-proxy-concurrency": "2"})
	sidecar := server.RunEnvoy(t, rig.Delta, append([]string{"--sidecar-for", "web"}, source...)...)
	gateway := server.RunEnvoy(t, rig.Delta, append([]string{"--gateway", "edge", "--concurrency", "1", "--image", "own.test/envoy:1"}, source...)...)
	awaitEnvoyOptions(t, sidecar.AdminAddr, envoyOptions{2, "info"})
	awaitEnvoyOptions(t, gateway.AdminAddr, envoyOptions{1, "info"})

	put("dashes", map[string]string{"connect-proxy-concurrency": "3", "connect-sidecar-image": "new.test/envoy:2", "connect-gateway-image": "new.test/envoy:2"})
	awaitRestarts(t, server, map[string][]rig.Change{"edge": nil, "web": {
		{Setting: "image", Old: defaultLaunch.Image, New: "new.test/envoy:2"},
		{Setting: "concurrency", Old: "2", New: "3"},
	}})

	put("dashes", map[string]string{"connect-proxy-concurrency": "many"})
	server.AwaitProblem(t, "node dashes", `connect-proxy-concurrency: "many" is not a number`)
	awaitRestarts(t, server, map[string][]rig.Change{"edge": nil, "web": nil})
}
