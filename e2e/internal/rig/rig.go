// Package rig starts the real programs that the end-to-end tests need, and drives traffic through
// them. Everything listens on loopback or in the tests' own network namespace, and is stopped when its test ends.
package rig

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testutil/checkout"
)

const (
	// musterVariable names the binary under test. If it is not set, one is built.
	musterVariable = "MUSTER_E2E_BIN"
	// preparedVariable tells a copy of the tests, such as that in a namespace, that the programs are in place.
	preparedVariable = "MUSTER_E2E_PREPARED"
)

// Main is the body of TestMain. It builds Muster, finds or installs the other programs, and runs
// the tests: as root on Linux, in a network namespace of their own.
func Main(m *testing.M) int {
	flag.Parse()
	if os.Getenv(preparedVariable) != "" {
		return exitCode(runTests(m))
	}
	folder, err := os.MkdirTemp("", "muster-e2e-")
	if err != nil {
		return exitCode(0, err)
	}
	defer func() { _ = os.RemoveAll(folder) }()
	if err := prepare(context.Background(), filepath.Join(folder, "muster")); err != nil {
		return exitCode(0, err)
	}
	if code, ran := rerunInNamespace(); ran {
		return code
	}
	return exitCode(runTests(m))
}

func exitCode(code int, err error) int {
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		return 1
	}
	return code
}

func runTests(m *testing.M) (int, error) {
	if err := enterNamespace(); err != nil {
		return 0, err
	}
	// The tests mostly wait for other processes, so more run at once than there are cores.
	given := false
	flag.Visit(func(f *flag.Flag) { given = given || f.Name == "test.parallel" })
	if !given && runtime.GOMAXPROCS(0) < 4 {
		if err := flag.Set("test.parallel", "4"); err != nil {
			return 0, err
		}
	}
	code := m.Run()
	return code, stopSharedDocker()
}

func prepare(ctx context.Context, binary string) error {
	for _, program := range []string{"envoy", "consul", "nomad", "traefik", "pebble", "prometheus"} {
		install := exec.CommandContext(ctx, Source("e2e/install.sh"), program)
		install.Stderr = os.Stderr
		path, err := install.Output()
		if err != nil {
			return fmt.Errorf("%s is needed: %w", program, err)
		}
		if err := os.Setenv(programVariable(program), strings.TrimSpace(string(path))); err != nil {
			return err
		}
	}
	if err := linkConsul(filepath.Dir(binary)); err != nil {
		return err
	}
	if err := prepareBridge(ctx); err != nil {
		return err
	}
	if err := prepareDocker(ctx); err != nil {
		return err
	}
	if os.Getenv(musterVariable) == "" {
		if err := buildMuster(ctx, binary); err != nil {
			return err
		}
	}
	return os.Setenv(preparedVariable, "1")
}

func buildMuster(ctx context.Context, binary string) error {
	args := []string{"build", "-o", binary}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.CommandContext(ctx, "go", append(args, Source("cmd/muster"))...).CombinedOutput(); err != nil {
		return fmt.Errorf("building Muster: %w\n%s", err, output)
	}
	return os.Setenv(musterVariable, binary)
}

// linkConsul gives the chosen Consul the name under which Nomad looks for it on PATH.
func linkConsul(folder string) error {
	target, err := filepath.Abs(Program("consul"))
	if err != nil {
		return err
	}
	link := filepath.Join(folder, "consul")
	if err := os.Symlink(target, link); err != nil {
		return err
	}
	return os.Setenv(programVariable("consul"), link)
}

func programVariable(name string) string { return strings.ToUpper(name) + "_BIN" }

// Program is the path of muster, or of one of the programs that install.sh knows.
func Program(name string) string {
	if name == "muster" {
		return os.Getenv(musterVariable)
	}
	return os.Getenv(programVariable(name))
}

// Source is the path of a file in the repository.
func Source(path string) string { return checkout.Path(path) }

// Check ends the test if err is not nil.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// WriteFile writes a file in a folder of its own, and returns its path.
func WriteFile(tb testing.TB, name, content string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), name)
	Rewrite(tb, path, content)
	return path
}

// Rewrite replaces a file in one step.
func Rewrite(tb testing.TB, path, content string) {
	tb.Helper()
	Check(tb, os.WriteFile(path+".new", []byte(content), 0o600))
	Check(tb, os.Rename(path+".new", path))
}

// ReadFile returns a file's text.
func ReadFile(tb testing.TB, path string) string {
	tb.Helper()
	content, err := os.ReadFile(path)
	Check(tb, err)
	return string(content)
}
