package server

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/netaddr"
)

// lockDefault returns the folder that a server at an address gets, and the number of its warnings.
func lockDefault(t *testing.T, address string) (folder string, warnings int) {
	t.Helper()
	xdsAddr, err := netaddr.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	c := config.Default()
	core, logs := observer.New(zap.WarnLevel)
	unlock, err := LockStateDir(c, xdsAddr, zap.New(core))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(unlock)
	return c.StateDir, logs.Len()
}

func TestEachAddressHasADefaultStateFolder(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_STATE_HOME", "relative")
	for address, want := range map[string]string{"127.0.0.1:18000": "127.0.0.1-18000", ":18000": "any-18000", "[::1]:1": "__1-1", "unix://a": "unix-", "unix://b": "unix-"} {
		if folder, warnings := lockDefault(t, address); !strings.HasPrefix(folder, filepath.Join(home, ".local/state/muster", want)) || warnings > 0 {
			t.Errorf("%s has %q, with %d warnings", address, folder, warnings)
		}
	}
	if folder, warnings := lockDefault(t, "127.0.0.1:0"); folder != "" || warnings > 0 {
		t.Errorf("port 0 has %q, with %d warnings", folder, warnings)
	}
	if folder, warnings := lockDefault(t, ":18000"); folder != "" || warnings != 1 {
		t.Errorf("a second server has %q, with %d warnings", folder, warnings)
	}
}

func TestNoStateIsSavedWhereOthersCouldReplaceIt(t *testing.T) {
	for name, test := range map[string]struct {
		folder string
		mode   fs.FileMode
		used   bool
	}{
		"open home":     {".", 0o777, false},
		"open parent":   {".local/state", 0o777, false},
		"sticky parent": {".local/state", 0o777 | fs.ModeSticky, true},
		"sticky folder": {".local/state/muster/any-1", 0o777 | fs.ModeSticky, false},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			t.Setenv("HOME", home)
			t.Setenv("XDG_STATE_HOME", "")
			path := filepath.Join(home, test.folder)
			if os.MkdirAll(path, 0o700) != nil || os.Chmod(path, test.mode) != nil {
				t.Fatalf("%s cannot be made", path)
			}
			if folder, warnings := lockDefault(t, ":1"); (folder != "") != test.used || (warnings == 0) != test.used {
				t.Errorf("the folder is %q, with %d warnings", folder, warnings)
			}
		})
	}
}

func TestAServerWithNoHomeRunsWithoutState(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", "")
	for _, home := range []string{"", filepath.Join(t.TempDir(), "absent")} {
		t.Setenv("HOME", home)
		if folder, warnings := lockDefault(t, ":1"); folder != "" || warnings != 1 {
			t.Errorf("with HOME=%s the folder is %q, with %d warnings", home, folder, warnings)
		}
	}
}

func TestEverySourceSaysWhichCatalogItReads(t *testing.T) {
	t.Chdir(t.TempDir())
	here, _ := os.Getwd()
	c := config.Default()
	c.Files = []string{"."}
	c.Consul.Address, c.Consul.Datacenter = "http://user:secret@Consul.test,unix://agent.sock", "dc2"
	c.Nomad.Address, c.Nomad.Region, c.Nomad.Namespaces = "nomad.test:4646", "eu", []string{"shop", "blog"}
	c.Marathon.URLs, c.Marathon.KVPrefix = []string{"https://user:secret@marathon.test/service/"}, "apps"
	sources, err := c.OpenSources()
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{
		"file":        here,
		"consul":      "consul.test:80,unix://" + here + "/agent.sock (datacenter dc2)",
		"nomad":       "nomad.test:4646 (region eu, namespaces blog,shop)",
		"marathon":    "marathon.test:443/service",
		"marathon-kv": "consul.test:80,unix://" + here + "/agent.sock (datacenter dc2, prefix apps/)",
	}
	for _, source := range sources {
		if got := catalog.LocationOf(source).String(); got != want[source.Name()] {
			t.Errorf("%s reads %q, want %q", source.Name(), got, want[source.Name()])
		}
	}
}
