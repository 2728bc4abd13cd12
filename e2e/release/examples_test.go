//go:build release

package release

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/manualtest"
)

const installed = "/usr/local/bin/muster"

// As a module of its own, the program can use only what Muster exports.
func TestAProgramEmbedsMuster(t *testing.T) {
	checkout, folder := clone(t), t.TempDir()
	rig.Check(t, os.CopyFS(folder, os.DirFS(filepath.Join(checkout, "examples/embed"))))
	run(t, folder, "cp", filepath.Join(checkout, "go.mod"), filepath.Join(checkout, "go.sum"), ".")
	run(t, folder, "go", "mod", "edit", "-module=example.test/embed", "-require="+module+"@"+version, "-replace="+module+"="+checkout)
	run(t, folder, "CGO_ENABLED=0", "go", "build", "-trimpath", "-o", "embed")

	var listed atomic.Pointer[rig.Backend]
	inventory := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if b := listed.Load(); b != nil {
			_, _ = fmt.Fprintf(w, `{"api": [{"host": %q, "port": %d, "tags": ["muster.host=api.test"]}]}`, b.IP, b.Port)
		} else {
			_, _ = io.WriteString(w, `{"api": [`)
		}
	}))
	t.Cleanup(inventory.Close)
	listed.Store(rig.StartBackend(t, "api-1"))
	xds, gateway := rig.Local(rig.FreePort(t)), rig.Local(rig.FreePort(t))
	program := rig.Command{Path: filepath.Join(folder, "embed"), Args: []string{"-inventory", inventory.URL, "-xds-addr", xds, "-gateway-addr", gateway}}.Start(t)
	runGateway(t, xds)
	callAPI(gateway).AwaitBackends(t, "api-1")

	listed.Store(nil)
	rig.Await(t, "the program to log the broken inventory", func() error {
		if !strings.Contains(program.Output(), "the inventory cannot be read") {
			return errors.New(program.Output())
		}
		return nil
	})
	callAPI(gateway).Expect(t, http.StatusOK)
	listed.Store(rig.StartBackend(t, "api-2"))
	callAPI(gateway).AwaitBackends(t, "api-2")
	if code := program.Stop(); code != 0 {
		t.Errorf("the program stopped with exit code %d", code)
	}
}

// No systemd runs here: it only judges the unit, and the test runs its command.
func TestTheSystemdUnitIsValidAndItsCommandServes(t *testing.T) {
	unit := strings.NewReplacer(
		installed, rig.Program("muster"), "/etc/muster", rig.Source("examples"), "${STATE_DIRECTORY}", t.TempDir(),
	).Replace(manualtest.File(t, "examples/systemd/muster.service").Text)
	// It only warns of an unknown key.
	if result := (rig.Command{Path: "systemd-analyze", Args: []string{"verify", rig.WriteFile(t, "muster.service", unit)}}).Run(t); result != (rig.Result{}) {
		t.Errorf("systemd finds fault with the unit: %+v", result)
	}
	words := strings.Fields(regexp.MustCompile(`(?m)^ExecStart=(.*)`).FindStringSubmatch(unit)[1])
	server := rig.StartServer(t, rig.Command{Path: words[0], Args: words[1:]})
	server.AwaitReady(t)
	server.AwaitNoProblems(t)
}
