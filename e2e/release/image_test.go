//go:build release

package release

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// buildah needs no engine and no registry with these settings, but it needs root.
type buildah rig.Command

func newBuildah(t *testing.T) buildah {
	t.Helper()
	if !rig.InNamespace() {
		t.Fatal("building the image needs Linux and root")
	}
	return buildah{Path: "buildah", Args: []string{"--storage-driver", "vfs", "--root", t.TempDir(), "--runroot", t.TempDir()}, Env: []string{"BUILDAH_ISOLATION=chroot"}}
}

func (b buildah) run(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, "", slices.Concat(b.Env, []string{b.Path}, b.Args, args)...)
}

// standIn makes an image to take the place of Go's own, from this machine's shell and certificates. It
// returns the flags that build with it, and that lend it this machine's toolchain and caches.
func (b buildah) standIn(t *testing.T) []string {
	t.Helper()
	container := b.run(t, "from", "scratch")
	root := b.run(t, "mount", container)
	libraries := regexp.MustCompile(`/\S+`).FindAllString(run(t, "", "ldd", "/bin/sh"), -1)
	run(t, "", slices.Concat([]string{"cp", "--dereference", "--parents", "/bin/sh", "/etc/ssl/certs/ca-certificates.crt"}, libraries, []string{root})...)
	rig.Check(t, os.Mkdir(filepath.Join(root, "tmp"), 0o777))
	b.run(t, "config", "--env", "PATH=/goroot/bin:/bin", "--env", "GOMODCACHE=/modules", "--env", "GOCACHE=/cache", "--env", "GOPROXY=off", container)
	b.run(t, "commit", container, "localhost/builder")
	return []string{
		"--build-arg", "BUILDER=localhost/builder", "--volume", goEnv(t, "GOROOT") + ":/goroot:ro",
		"--volume", goEnv(t, "GOMODCACHE") + ":/modules", "--volume", goEnv(t, "GOCACHE") + ":/cache",
	}
}

type imageDescription struct {
	OCIv1 struct {
		Config struct {
			User       string
			Entrypoint []string
		}
	}
}

func TestTheImageServes(t *testing.T) {
	b := newBuildah(t)
	b.run(t, slices.Concat([]string{"build", "--pull-never", "--tag", "localhost/muster", "--build-arg", "VERSION=" + version}, b.standIn(t), []string{clone(t)})...)
	image := rig.Decode[imageDescription](t, b.run(t, "inspect", "--type", "image", "localhost/muster")).OCIv1.Config
	if image.User != "65532:65532" {
		t.Errorf("the image runs as %q", image.User)
	}
	container := b.run(t, "from", "--pull-never", "localhost/muster")
	root := b.run(t, "mount", container)
	if _, err := os.Stat(filepath.Join(root, "etc/ssl/certs/ca-certificates.crt")); err != nil {
		t.Error(err)
	}

	backend, gateway := rig.StartBackend(t, "api-1"), rig.Local(rig.FreePort(t))
	catalog := rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(
		"services: [{name: api, tags: [muster.host=api.test], instances: [{address: %s, port: %d}]}]", backend.IP, backend.Port))
	run(t, "", "chmod", "-R", "a+rX", filepath.Dir(catalog))
	// Unlike an engine, buildah does not put the entry point before the arguments.
	inImage := slices.Concat([]string{"run", "--volume", filepath.Dir(catalog) + ":/etc/muster:ro", container, "--"}, image.Entrypoint)
	expectVersion(t, b.run(t, slices.Concat(inImage, []string{"version"})...))

	serve := rig.Command(b)
	serve.Args = slices.Concat(serve.Args, inImage, []string{"serve", "--file", "/etc/muster", "--gateway", "edge=" + gateway})
	runGateway(t, rig.StartServer(t, serve).XDSAddr)
	callAPI(gateway).AwaitBackends(t, "api-1")
	rig.Await(t, "the state to be saved", func() error {
		if files, _ := filepath.Glob(filepath.Join(root, "var/lib/muster/*/catalog.state")); len(files) != 1 {
			return fmt.Errorf("the files are %q", files)
		}
		return nil
	})
}
