//go:build release

package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

const (
	module = "github.com/muster/muster"
	// version is a tag that only the tests' clones have.
	version = "v0.0.0-test"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

// run waits for a command that may take minutes, and returns its output. Words before the program's
// name that have "=" are variables.
func run(t *testing.T, folder string, words ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "env", words...)
	var stderr strings.Builder
	command.Dir, command.Stderr = folder, &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(words, " "), err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

// clone has only what is committed, as a release has.
func clone(t *testing.T) string {
	t.Helper()
	folder := filepath.Join(t.TempDir(), "muster")
	run(t, "", "git", "clone", "--quiet", "--no-tags", "file://"+rig.Source("."), folder)
	run(t, folder, "git", "tag", "--no-sign", version)
	return folder
}

func goEnv(t *testing.T, name string) string {
	t.Helper()
	return run(t, "", "go", "env", name)
}

func expectVersion(t *testing.T, printed string) {
	t.Helper()
	if !strings.HasPrefix(printed, "muster "+version+" (") {
		t.Errorf("the version is %q, want %s", printed, version)
	}
}

// runGateway starts an Envoy of the fleet edge.
func runGateway(t *testing.T, xdsAddr string) {
	t.Helper()
	(&rig.Server{XDSAddr: xdsAddr}).RunEnvoy(t, rig.Delta, "--gateway", "edge")
}

func callAPI(gateway string) rig.Request { return rig.Request{To: gateway, Host: "api.test"} }
