package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/muster/muster/e2e/internal/rig"
)

const savedInstances = 300

// catalogOnPort has all its instances on one port, so that a mix of two catalogs would show.
func catalogOnPort(port int) string {
	var text strings.Builder
	text.WriteString("services:\n")
	for i := range savedInstances {
		fmt.Fprintf(&text, "  - {name: svc-%d, instances: [{id: svc-%[1]d, address: 127.0.0.1, port: %d}]}\n", i, port)
	}
	return text.String()
}

// killDuringSaves edits a catalog, kills the server once it touches its state folder, and starts it
// again with the catalog unreadable.
func killDuringSaves(t *testing.T, random *rand.Rand) (note string) {
	t.Helper()
	folder, loaded := t.TempDir(), 1
	catalog := rig.WriteFile(t, "catalog.yaml", catalogOnPort(loaded))
	server := rig.Serve(t, "--file", catalog, "--state-dir", folder)
	rig.Await(t, "the first save", func() error {
		_, err := os.Stat(filepath.Join(folder, "catalog.state"))
		return err
	})
	halfWritten := 0
	for kill := range chaosScale().kills {
		written := kill + 2
		awaitWrite(t, folder, func() { rig.Rewrite(t, catalog, catalogOnPort(written)) })
		// A save takes a millisecond or so. Squaring favours its start, and still reaches past its end.
		time.Sleep(time.Duration(random.Float64() * random.Float64() * float64(2*time.Millisecond)))
		server.Kill()
		if drafts, _ := filepath.Glob(filepath.Join(folder, ".catalog.state?*")); len(drafts) > 0 {
			halfWritten++
		}

		rig.Rewrite(t, catalog, "services: [")
		server.Start(t)
		server.AwaitReady(t)
		problems := server.Status(t).Problems
		if !firstSource(t, server).Restored || slices.ContainsFunc(problems, func(p rig.Problem) bool { return p.Source == "state" }) {
			t.Fatalf("after kill %d the state does not load: %+v", kill, problems)
		}
		endpoints := rig.Decode[[]rig.Endpoint](t, server.Ask(t, "endpoints", "--json"))
		if len(endpoints) != savedInstances || slices.ContainsFunc(endpoints, func(e rig.Endpoint) bool { return e.Port != endpoints[0].Port || e.Port < loaded || e.Port > written }) {
			t.Fatalf("after kill %d the state is not one whole catalog between %d and %d: %+v", kill, loaded, written, endpoints)
		}
		loaded = endpoints[0].Port
	}
	if *chaosFull && halfWritten == 0 {
		t.Error("no kill came in the middle of a save")
	}
	return fmt.Sprintf("Kills during saves: %d, of which %d left an unfinished file. The state loaded whole after each.", chaosScale().kills, halfWritten)
}

// awaitWrite calls the cause, and returns as soon as a file in the folder is made or written.
func awaitWrite(t *testing.T, folder string, cause func()) {
	t.Helper()
	watcher, err := fsnotify.NewWatcher()
	rig.Check(t, err)
	// Closing takes longer than a save does.
	defer func() { go func() { _ = watcher.Close() }() }()
	rig.Check(t, watcher.Add(folder))
	cause()
	for limit := time.After(90 * time.Second); ; {
		select {
		case event := <-watcher.Events:
			if event.Has(fsnotify.Create | fsnotify.Write) {
				return
			}
		case <-limit:
			t.Fatal("nothing is saved")
		}
	}
}
