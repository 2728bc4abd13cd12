package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const namespaceVariable = "MUSTER_E2E_NAMESPACE"

// rerunInNamespace runs this test binary again where no packet can leave the machine, and where
// the processes and mounts that Nomad leaves behind end with it. It reports false if the system
// does not allow that.
func rerunInNamespace() (code int, ran bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	tests := exec.CommandContext(context.Background(), os.Args[0], os.Args[1:]...)
	tests.Env = append(os.Environ(), namespaceVariable+"=1")
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	tests.SysProcAttr = ownNamespaces()
	if tests.Start() != nil {
		return 0, false
	}
	if tests.Wait() != nil {
		return 1, true
	}
	return 0, true
}

// InNamespace reports whether the tests have a network of their own, which they may change.
func InNamespace() bool { return os.Getenv(namespaceVariable) != "" }

func enterNamespace() error {
	if !InNamespace() {
		return nil
	}
	// The inherited /proc would show other processes under the IDs of ours.
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	// Container engines keep sockets at fixed paths in here. The machine's own are out of reach, and ours end with the tests.
	if err := unix.Mount("tmpfs", "/run", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return fmt.Errorf("mounting /run: %w", err)
	}
	if err := os.Mkdir("/run/lock", 0o755); err != nil {
		return err
	}
	return raiseLoopback()
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	request, err := unix.NewIfreq("lo")
	if err == nil {
		request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
		err = unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
	}
	return errors.Join(err, unix.Close(socket))
}

// endWithParent keeps a test binary that timed out from leaving its servers running.
func endWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// InNetwork calls a function whose sockets are opened in the network namespace at a path.
func InNetwork(path string, open func()) error {
	// The thread stays locked unless it has come back, and then ends with its goroutine.
	runtime.LockOSThread()
	own, ownErr := os.Open("/proc/thread-self/ns/net")
	other, otherErr := os.Open(path)
	defer func() { _, _ = own.Close(), other.Close() }()
	if err := errors.Join(ownErr, otherErr); err != nil {
		return err
	}
	if err := unix.Setns(int(other.Fd()), unix.CLONE_NEWNET); err != nil {
		return err
	}
	open()
	if err := unix.Setns(int(own.Fd()), unix.CLONE_NEWNET); err != nil {
		return err
	}
	runtime.UnlockOSThread()
	return nil
}
