package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/xds"
)

// controls has C0 and C1 controls, DEL, bidi controls and a line separator. Its own colour is one that
// Muster uses too, and its second line would pass for one of Muster's.
const controls = "MARK\x1b[31m\x1b]0;x\a\r\b\x7f\u009b2J\u0085\u202e\u2066\u200f\u061c\u2028\nFORGED"

var (
	rawControl = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x7f-\x9f\x{61c}\x{200e}\x{200f}\x{2028}-\x{202e}\x{2066}-\x{2069}]|(?m:^FORGED)|MARK\x1b`)
	ownColour  = regexp.MustCompile(`(^|[^K])(\x1b\[\d+m)+`)
)

// hostileFiles have the controls wherever a file can. CONTROLS stands for them, as JSON spells them.
var hostileFiles = map[string]string{
	"traefik.json": `{"entryPoints": {"web": {"address": ":80", "CONTROLS": 1}}, "providers": {"nomad": {"prefix": "CONTROLS"}}}`,
	"catalog.json": `{"nodes": [{"name": "nodeCONTROLS", "address": "192.0.2.1", "datacenter": "dcCONTROLS", "meta": {"keyCONTROLS": "CONTROLS"}}], "services": [
		{"name": "apiCONTROLS", "tags": ["muster.host=api.test", "muster.wieghtCONTROLS=CONTROLS"], "instances": [{"id": "idCONTROLS", "node": "nodeCONTROLS", "port": 80}]},
		{"name": "shopCONTROLS", "tags": ["muster.host=shop.test"], "instances": [{"id": "same", "node": "nodeCONTROLS", "port": 81}]},
		{"name": "db", "instances": [{"id": "same", "address": "192.0.2.2", "port": 82}, {"id": "badCONTROLS", "address": "CONTROLS", "port": 83}]},
		{"name": "webCONTROLS", "tags": ["muster.upstream.db=9191"], "instances": [{"id": "web", "node": "nodeCONTROLS", "port": 84}]}]}`,
	"service.json": `{"name": "newCONTROLS", "port": 80, "tags": ["muster.host=shop.test", "muster.hotsCONTROLS=1"]}`,
	"job.json":     `{"ID": "CONTROLS", "TaskGroups": [{"Name": "CONTROLS", "Tasks": [{"Name": "muster-sidecar-CONTROLS"}]}]}`,
	"broken.json":  `{"keyCONTROLS": 1, "services": [{"name": "a", "keyCONTROLS": 1}]}`,
	// Envoy logs the names in its configuration.
	"envoy": "#!/bin/sh\ncat line; cat line >&2; exit 1\n",
	"line":  strings.ReplaceAll(controls, "\n", " ") + "\n",
}

// commandLines have each command meet the controls. FILLED and REFUSING stand for servers of the test.
var commandLines = map[string][]string{
	"serve": {"--config broken.json"},
	"run":   {"--proxy-id same --file catalog.json --envoy ./envoy"},
	"demo":  {"--once --envoy ./envoy"},
	"bootstrap": {
		"--sidecar-for web --file catalog.json", "--sidecar-for web --file catalog.json --format yaml", "--sidecar-for web --file catalog.json --format docker",
		"--proxy-id same --file catalog.json",
	},
	"inject":    {"job.json"},
	"import":    {"traefik traefik.json"},
	"relay":     {"--config broken.json"},
	"render":    {"--gateway edge", "--gateway edge --format yaml", "--gateway edge --static", "--proxy-id same", "--gateway edge --admin-addr REFUSING"},
	"endpoints": {"", "--json", "--file catalog.json --verbosity debug", "--consul REFUSING", "--nomad REFUSING"},
	"explain":   {"http://shop.test/", "http://shop.test/ --json", "db", "db --json"},
	"status":    {"", "--json", "--admin-addr FILLED", "--admin-addr FILLED --json", "--admin-addr FILLED,REFUSING", "--admin-addr FILLED,REFUSING --json"},
	"top":       {"--admin-addr FILLED", "--admin-addr FILLED --json", "--admin-addr FILLED,REFUSING api", "--admin-addr REFUSING"},
	"drain":     {"--instance same", "--instance web --force", "--node n --admin-addr FILLED", "--node n --admin-addr FILLED,REFUSING"},
	"freeze":    {"--admin-addr FILLED", "--undo --admin-addr REFUSING"},
	"release":   {"--admin-addr FILLED", "--admin-addr REFUSING"},
	"check": {
		"--file catalog.json", "--file catalog.json --json", "--file broken.json", "--consul REFUSING", "--nomad REFUSING --json",
		"service.json", "--json service.json", "broken.json",
	},
}

// commandsWithoutCatalogText read neither a source nor a server.
var commandsWithoutCatalogText = regexp.MustCompile(`^(ca|completion|copy|help|version|wait)$`)

// workplace is a folder with the hostile files, and the environment of the commands that run in it.
type workplace struct {
	folder string
	env    []string
}

func newWorkplace(t *testing.T) workplace {
	t.Helper()
	w := workplace{t.TempDir(), []string{noExitDelay, "PATH=" + os.Getenv("PATH"), "MUSTER_XDS_ADDR=unix://xds.sock", "MUSTER_ADMIN_ADDR=unix://admin.sock"}}
	quoted, err := json.Marshal(controls)
	must(t, err)
	// YAML, which reads the catalog, takes these only as escapes.
	escaped := strings.NewReplacer("\x7f", `\u007f`, "\u009b", `\u009b`, "\u0085", `\u0085`).Replace(strings.Trim(string(quoted), `"`))
	for name, content := range hostileFiles {
		must(t, os.WriteFile(filepath.Join(w.folder, name), []byte(strings.ReplaceAll(content, "CONTROLS", escaped)), 0o700))
	}
	return w
}

func (w workplace) command(t *testing.T, line string) *exec.Cmd {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	process := exec.CommandContext(ctx, "muster", strings.Fields(line)...)
	process.Dir, process.Env = w.folder, w.env
	return process
}

// serve runs a server until the test ends, and then judges its log.
func (w workplace) serve(t *testing.T) {
	t.Helper()
	process := w.command(t, "serve --file catalog.json --gateway edge=127.0.0.1:8080 --verbosity debug")
	log, err := process.StderrPipe()
	must(t, err)
	must(t, process.Start())
	var logged []byte
	for chunk := make([]byte, 4096); !strings.Contains(string(logged), "\tready\t"); {
		count, err := log.Read(chunk)
		logged = append(logged, chunk[:count]...)
		if err != nil {
			t.Fatalf("%v:\n%s", err, logged)
		}
	}
	t.Cleanup(func() {
		rest, _ := io.ReadAll(log)
		_ = process.Wait() // The end of the test kills it.
		expectText(t, "the server's log", string(logged)+string(rest))
	})
}

// fakeServers replaces the names of two servers by their addresses. One answers with the controls in
// every field, and one refuses with them.
func fakeServers(t *testing.T) *strings.Replacer {
	t.Helper()
	start := func(handler http.HandlerFunc) string {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	return strings.NewReplacer(
		"FILLED", start(func(w http.ResponseWriter, r *http.Request) {
			switch filepath.Base(r.URL.Path) {
			case "status":
				_ = json.NewEncoder(w).Encode(hostileStatus())
			case "overrides":
				_ = json.NewEncoder(w).Encode(admin.OverrideResult{
					Overrides: []override.Override{hostileOverride}, Instances: []string{controls}, ShareError: controls, Notes: []string{controls},
				})
			case "traffic":
				_ = json.NewEncoder(w).Encode(hostileTraffic())
			case "digests", "unconnected":
				_, _ = io.WriteString(w, "[]")
			default:
				_ = json.NewEncoder(w).Encode(admin.Released{Released: []string{controls}})
			}
		}),
		"REFUSING", start(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusForbidden)
			if strings.HasPrefix(r.URL.Path, "/api/") {
				_ = json.NewEncoder(w).Encode(map[string]string{"error": controls})
			} else {
				_, _ = io.WriteString(w, controls)
			}
		}))
}

func expectText(t *testing.T, what, output string) {
	t.Helper()
	if !strings.Contains(output, "MARK") {
		t.Errorf("%s does not show the text at all: %q", what, output)
	}
	if at := rawControl.FindStringIndex(output); at != nil || !utf8.ValidString(output) {
		t.Errorf("%s has a control character: %.200q", what, output[max(0, append(at, 0)[0]-60):])
	}
}

var hostileOverride = override.Override{Target: override.Target{Kind: override.Drain, Instance: controls, Node: controls}, Reason: controls}

// hostileStatus has the controls in each text of a status, such as the words of a proxy's rejection.
func hostileStatus() admin.Status {
	proxy := admin.Proxy{
		ProxyStatus: xds.ProxyStatus{
			ID: controls, Node: controls, Kind: controls, Service: controls, Address: controls, Protocol: controls, ClientVersion: controls, State: "waiting", Reason: controls,
		},
		Restart: &admin.Restart{Changes: []bootstrap.Change{{Setting: controls, Old: controls, New: controls}}, How: controls},
	}
	return admin.Status{
		Sources: []watch.SourceStatus{{Name: controls, Error: controls}}, Proxies: []admin.Proxy{proxy},
		Problems:  []catalog.Problem{{Subject: controls, Source: controls, Cause: controls, Fix: controls}},
		Overrides: []admin.Override{{Override: hostileOverride}}, Waiting: []override.Waiting{{Subject: controls, Change: controls}},
	}
}

// hostileTraffic has them in each text of what proxies report.
func hostileTraffic() admin.Traffic {
	flow := traffic.Flow{Caller: traffic.Caller{Kind: controls, Name: controls}, Service: controls}
	flow.Requests = 1
	member := admin.Member{ID: controls, Node: controls, Dialled: []string{controls}, Envoy: explain.Verdict{Reason: controls}}
	return admin.Traffic{Snapshot: traffic.Snapshot{Flows: []traffic.Flow{flow}}, Service: controls, Members: []admin.Member{member}}
}

// onTerminal returns what a command shows there, without Muster's own colours.
func onTerminal(t *testing.T, process *exec.Cmd) string {
	t.Helper()
	screen, device := openTerminal(t)
	process.Stdout, process.Stderr = device, device
	must(t, process.Start())
	must(t, device.Close())
	shown, _ := io.ReadAll(screen) // A terminal ends with an error.
	_ = process.Wait()             // Many are meant to fail.
	must(t, screen.Close())
	return ownColour.ReplaceAllString(strings.ReplaceAll(string(shown), "\r\n", "\n"), "$1")
}

func TestEveryCommandShowsControlCharactersAsText(t *testing.T) {
	t.Parallel()
	w, servers := newWorkplace(t), fakeServers(t)
	w.serve(t)
	help, err := w.command(t, "help").Output()
	must(t, err)
	_, listed, _ := strings.Cut(string(help), "Available Commands:")
	commands := regexp.MustCompile(`(?m)^  (\w+)  `).FindAllStringSubmatch(listed, -1)
	if len(commands) < len(commandLines) {
		t.Fatalf("the help lists only %q", commands)
	}
	for _, match := range commands {
		name := match[1]
		if commandLines[name] == nil && !commandsWithoutCatalogText.MatchString(name) {
			t.Errorf("muster %s has no command line in this test", name)
		}
		for _, arguments := range commandLines[name] {
			line := name + " " + arguments
			var stdout, stderr strings.Builder
			process := w.command(t, servers.Replace(line))
			process.Stdout, process.Stderr = &stdout, &stderr
			_ = process.Run() // Many are meant to fail.
			expectText(t, line, stdout.String()+stderr.String())
			if strings.Contains(line, "--json") && !json.Valid([]byte(stdout.String())) {
				t.Errorf("%s does not write JSON: %q", line, stdout.String())
			}
			// These two write otherwise to a terminal.
			if name == "status" || name == "check" {
				expectText(t, line+", on a terminal", onTerminal(t, w.command(t, servers.Replace(line))))
			}
		}
	}
}

func TestEnvoysOutputIsEscapedOnATerminal(t *testing.T) {
	w := newWorkplace(t)
	expectText(t, "Envoy's output", onTerminal(t, w.command(t, "run --gateway edge --envoy ./envoy")))
}

func TestEscapesKeepTheMeaningOfADocument(t *testing.T) {
	t.Parallel()
	w := newWorkplace(t)
	for format, decode := range map[string]func([]byte, any) error{"json": json.Unmarshal, "yaml": yaml.Unmarshal} {
		must(t, w.command(t, "bootstrap --sidecar-for web --file catalog.json -o written --format "+format).Run())
		written := readFile(t, filepath.Join(w.folder, "written"))
		expectText(t, "the bootstrap in "+format, written)
		var document struct {
			Node struct{ Locality struct{ Zone string } }
		}
		must(t, decode([]byte(written), &document))
		if got := document.Node.Locality.Zone; got != "dc"+controls {
			t.Errorf("in %s the zone is %q", format, got)
		}
	}
}
