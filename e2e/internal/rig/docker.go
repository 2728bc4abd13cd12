package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// dockerProblemVariable carries a failed installation to the tests that it concerns.
const dockerProblemVariable = "MUSTER_E2E_DOCKER_PROBLEM"

// Docker is a private Docker engine in the tests' namespaces.
type Docker struct {
	// Host is the engine's socket, as DOCKER_HOST takes it.
	Host string
	// HostIP is the host's address on the engine's default bridge. Every container and allocation can reach it.
	HostIP string

	folder, bridge      string
	containerd, dockerd *daemon

	// mu guards imported, and is held while an image is made.
	mu       sync.Mutex
	imported map[string]bool
}

// Engines share one network namespace, so none may own the firewall; docker-proxy publishes their ports.
// The relative cgroup parent keeps containers under the tests' own limits. Without the key's path, dockerd writes to /etc/docker.
const dockerdConfig = `{
  "hosts": ["unix://%[1]s/docker.sock"],
  "containerd": "%[1]s/containerd.sock",
  "data-root": "%[1]s/data",
  "exec-root": "%[1]s/exec",
  "pidfile": "%[1]s/docker.pid",
  "deprecated-key-path": "%[1]s/key.json",
  "cgroup-parent": ".",
  "exec-opts": ["native.cgroupdriver=cgroupfs"],
  "bridge": %[2]q,
  "iptables": false,
  "dns": ["127.0.0.1"],
  "live-restore": true,
  "log-level": "warn"
}`

// Left to dockerd, containerd would write to /opt.
const containerdConfig = `
version          = 2
root             = "%[1]s/containerd"
state            = "%[1]s/containerd-state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
grpc.address     = "%[1]s/containerd.sock"
debug.level      = "warn"
`

// prepareDocker runs before the tests enter their namespace, from which no package can be fetched.
func prepareDocker(ctx context.Context) error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return nil
	}
	for _, program := range []string{"docker", "compose"} {
		var log strings.Builder
		install := exec.CommandContext(ctx, Source("e2e/install.sh"), program)
		install.Stderr = &log
		path, err := install.Output()
		if err != nil {
			return os.Setenv(dockerProblemVariable, log.String()+err.Error())
		}
		if err := os.Setenv(programVariable(program), strings.TrimSpace(string(path))); err != nil {
			return err
		}
	}
	return nil
}

// dockerPath is a PATH that starts with the folders of the unpacked packages.
func dockerPath() string {
	bin := filepath.Dir(Program("docker"))
	return strings.Join([]string{bin, filepath.Join(bin, "../sbin"), filepath.Join(bin, "../../bin"), os.Getenv("PATH")}, ":")
}

func needDocker(tb testing.TB) {
	tb.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		tb.Skip("a Docker engine needs root on Linux")
	}
	if !InNamespace() {
		tb.Fatal("a Docker engine needs namespaces for the tests, and this system refuses to make them")
	}
	if problem := os.Getenv(dockerProblemVariable); problem != "" {
		tb.Fatal(problem)
	}
}

var shared struct {
	once   sync.Once
	engine *Docker
	err    error
}

// SharedDocker returns the engine that all tests share, so that large images are made once. It runs until the last test has ended.
func SharedDocker(tb testing.TB) *Docker {
	tb.Helper()
	needDocker(tb)
	shared.once.Do(func() { shared.engine, shared.err = newDocker() })
	Check(tb, shared.err)
	shared.engine.awaitAPI(tb)
	return shared.engine
}

func stopSharedDocker() error {
	if shared.engine == nil {
		return nil
	}
	return shared.engine.close()
}

// StartDocker starts an engine for one test, which may stop it and sees no other test's containers.
func StartDocker(tb testing.TB) *Docker {
	tb.Helper()
	needDocker(tb)
	d, err := newDocker()
	Check(tb, err)
	tb.Cleanup(func() { Check(tb, d.close()) })
	d.awaitAPI(tb)
	return d
}

func newDocker() (*Docker, error) {
	folder, err := os.MkdirTemp("", "docker-")
	if err != nil {
		return nil, err
	}
	network := newNetwork()
	d := &Docker{Host: "unix://" + folder + "/docker.sock", HostIP: network.HostIP, folder: folder, bridge: network.Name, imported: map[string]bool{}}
	err = errors.Join(
		os.WriteFile(folder+"/dockerd.json", fmt.Appendf(nil, dockerdConfig, folder, d.bridge), 0o600),
		os.WriteFile(folder+"/containerd.toml", fmt.Appendf(nil, containerdConfig, folder), 0o600),
		network.addDevice("type bridge"),
	)
	if err == nil {
		d.containerd, err = d.startDaemon("containerd", "--config", folder+"/containerd.toml")
	}
	if err == nil {
		err = d.startDockerd()
	}
	return d, err
}

func (d *Docker) startDockerd() (err error) {
	d.dockerd, err = d.startDaemon("dockerd", "--config-file", d.folder+"/dockerd.json")
	return err
}

func (d *Docker) awaitAPI(tb testing.TB) {
	tb.Helper()
	Await(tb, "Docker to start", func() error {
		if d.dockerd.ended() {
			tb.Fatalf("dockerd has ended:\n%s%s", &d.containerd.output, &d.dockerd.output)
		}
		_, err := d.call(nil, "version")
		return err
	})
}

// Stop stops an engine from [StartDocker] until Start is called, or the test ends. Its containers go on running.
func (d *Docker) Stop(tb testing.TB) {
	tb.Helper()
	d.dockerd.stop()
	// Earlier clean-ups need the engine to remove their containers.
	tb.Cleanup(func() {
		if d.dockerd.ended() {
			d.Start(tb)
		}
	})
}

// Start starts a stopped engine again.
func (d *Docker) Start(tb testing.TB) {
	tb.Helper()
	Check(tb, d.startDockerd())
	d.awaitAPI(tb)
}

// close removes the containers, which would outlive the engine, and then the engine with all its files.
func (d *Docker) close() error {
	ids, err := d.call(nil, "ps", "--all", "--quiet")
	for id := range strings.FieldsSeq(ids) {
		_, _ = d.call(nil, "rm", "--force", id) // Its owner may be removing it too.
	}
	d.dockerd.stop()
	d.containerd.stop()
	return errors.Join(err, unmountBelow(d.folder), os.RemoveAll(d.folder))
}

// Env points Docker's command line at the engine, and puts it on PATH.
func (d *Docker) Env() []string {
	return []string{"DOCKER_HOST=" + d.Host, "DOCKER_CONFIG=" + d.folder + "/client", "PATH=" + dockerPath()}
}

// Command is Docker's command line, pointed at the engine.
func (d *Docker) Command(args ...string) Command {
	return Command{Path: Program("docker"), Args: args, Env: d.Env()}
}

// call runs Docker's command line where there may be no test to fail.
func (d *Docker) call(stdin io.Reader, args ...string) (string, error) {
	return d.Command(args...).try(stdin)
}

// try returns what a command prints, or an error that has its messages.
func (c Command) try(stdin io.Reader) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	defer cancel()
	var messages strings.Builder
	command := c.prepare(ctx)
	command.Stdin, command.Stderr = stdin, &messages
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", c, err, &messages)
	}
	return strings.TrimSpace(string(output)), nil
}

// daemon is a background process that, unlike a [Process], may outlive the test that started it.
type daemon struct {
	process *os.Process
	exited  chan struct{}
	output  syncBuffer
}

func (d *Docker) startDaemon(name string, args ...string) (*daemon, error) {
	// env looks the program up in the PATH that it is given.
	command := Command{Path: "env", Args: append([]string{name}, args...), Env: d.Env()}.prepare(context.Background())
	started := &daemon{exited: make(chan struct{})}
	command.Stdout, command.Stderr = &started.output, &started.output
	if err := command.Start(); err != nil {
		return nil, err
	}
	started.process = command.Process
	go func() {
		_ = command.Wait() // Only its output says why it ended.
		close(started.exited)
	}()
	return started, nil
}

func (d *daemon) ended() bool {
	select {
	case <-d.exited:
		return true
	default:
		return false
	}
}

func (d *daemon) stop() {
	if d == nil {
		return
	}
	_ = d.process.Signal(syscall.SIGTERM) // It may have ended already.
	defer time.AfterFunc(patience, func() { _ = d.process.Kill() }).Stop()
	<-d.exited
}

// unmountBelow undoes the mounts that an engine leaves in its folder, the latest first.
func unmountBelow(folder string) error {
	table, err := os.ReadFile("/proc/self/mounts")
	for _, line := range slices.Backward(strings.Split(string(table), "\n")) {
		if fields := strings.Fields(line); len(fields) > 1 && strings.HasPrefix(fields[1], folder+"/") {
			_, failure := Command{Path: "umount", Args: []string{"--lazy", fields[1]}}.try(nil)
			err = errors.Join(err, failure)
		}
	}
	return err
}
