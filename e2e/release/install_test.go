//go:build release

package release

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// unpack returns the folder that an archive holds.
func unpack(t *testing.T, checkout, system, architecture string) string {
	t.Helper()
	name, folder := fmt.Sprintf("muster_%s_%s_%s", version, system, architecture), t.TempDir()
	archive := filepath.Join(checkout, "dist", name+".tar.gz")
	line := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256([]byte(rig.ReadFile(t, archive))), name)
	if sums := rig.ReadFile(t, filepath.Join(checkout, "dist", "SHA256SUMS")); !strings.Contains(sums, line) {
		t.Errorf("SHA256SUMS lacks %q:\n%s", line, sums)
	}
	run(t, folder, "tar", "-xzf", archive)
	return filepath.Join(folder, name)
}

func TestThereIsAnArchiveForEachPlatform(t *testing.T) {
	checkout := clone(t)
	// As the examples have their users make.
	rig.Muster("ca", "init", "--ca-dir", filepath.Join(checkout, "examples/nomad/ca")).Output(t)
	run(t, checkout, "make", "dist")
	for _, system := range []string{"linux", "darwin"} {
		for _, architecture := range []string{"amd64", "arm64"} {
			folder := unpack(t, checkout, system, architecture)
			info, err := buildinfo.ReadFile(filepath.Join(folder, "muster"))
			rig.Check(t, err)
			for key, value := range map[string]string{"GOOS": system, "GOARCH": architecture, "CGO_ENABLED": "0"} {
				if !slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value}) {
					t.Errorf("%s was not built with %s=%s", folder, key, value)
				}
			}
			licenses := rig.ReadFile(t, filepath.Join(folder, "THIRD_PARTY_LICENSES"))
			for _, linked := range info.Deps {
				_, after, _ := strings.Cut(licenses, "==== "+linked.Path+" "+linked.Version+"\n")
				if text, _, _ := strings.Cut(after, "\n==== "); strings.TrimSpace(text) == "" {
					t.Errorf("%s has no licence of %s", folder, linked.Path)
				}
			}
			for name, want := range map[string]bool{"LICENSE": true, "docs/schemas/muster.schema.json": true, "examples/muster.yaml": true, "examples/nomad/ca": false} {
				if _, err := os.Stat(filepath.Join(folder, name)); (err == nil) != want {
					t.Errorf("%s: %s is there: %t", folder, name, !want)
				}
			}
		}
	}
}

func TestInstallFromAnArchive(t *testing.T) {
	checkout := clone(t)
	run(t, checkout, "make", "dist", "TARGETS="+runtime.GOOS+"/"+runtime.GOARCH)
	muster := filepath.Join(unpack(t, checkout, runtime.GOOS, runtime.GOARCH), "muster")
	rig.Check(t, os.RemoveAll(checkout))

	expectVersion(t, run(t, "", muster, "version"))
	t.Run("README", func(t *testing.T) { followREADME(t, muster) })
	t.Run("a catalog file", func(t *testing.T) { followGuide(t, newReader(t, muster), gettingStarted, "start-muster") })
	for name, prepare := range catalogs {
		t.Run(name, func(t *testing.T) {
			r := newReader(t, muster)
			prepare(t, r)
			followGuide(t, r, gatewayGuide, name)
		})
	}
}

func TestInstallFromAGitURL(t *testing.T) {
	checkout, folder := clone(t), t.TempDir()
	// Muster comes from the clone, and all else from this machine's module cache, which stays as it is.
	run(t, folder,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+checkout+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"GOPRIVATE="+module, "GOPROXY=file://"+goEnv(t, "GOMODCACHE")+"/cache/download", "GOSUMDB=off",
		"GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw", "GOBIN="+folder, "CGO_ENABLED=0",
		"go", "install", "-trimpath", module+"/cmd/muster@"+version)
	muster := filepath.Join(folder, "muster")
	rig.Check(t, os.RemoveAll(checkout))

	expectVersion(t, run(t, "", muster, "version"))
	followREADME(t, muster)
}
