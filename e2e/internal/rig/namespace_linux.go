package rig

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const namespaceVariable = "MUSTER_E2E_NAMESPACE"

// rerunInNamespace runs this test binary again where no packet can leave the machine. It reports
// false if the system does not allow that.
func rerunInNamespace() (code int, ran bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	tests := exec.CommandContext(context.Background(), os.Args[0], os.Args[1:]...)
	tests.Env = append(os.Environ(), namespaceVariable+"=1")
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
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

// enterNamespace brings up the loopback interface, which starts out down.
func enterNamespace() error {
	if !InNamespace() {
		return nil
	}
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
