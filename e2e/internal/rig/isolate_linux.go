package rig

import (
	"flag"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

const isolatedVariable = "MUSTER_E2E_ISOLATED"

// Isolate runs a top-level test again, in a process with network, mount and process namespaces of its own. There it may use
// fixed ports, /run and iptables, and [FreePort] counts up from 10998. It reports true in that process, where the test goes
// on. In the first process it reports false, once the other has ended and its result has been passed on.
// The flags whose names start with flagPrefix are passed to the new process.
func Isolate(t *testing.T, flagPrefix string) (inside bool) {
	t.Helper()
	if os.Getenv(isolatedVariable) == t.Name() {
		return true
	}
	if !InNamespace() {
		t.Skip("this test needs root, and a network namespace of its own")
	}
	args := []string{"-test.run=^" + regexp.QuoteMeta(t.Name()) + "$", "-test.v"}
	flag.Visit(func(f *flag.Flag) {
		if strings.HasPrefix(f.Name, flagPrefix) {
			args = append(args, "-"+f.Name+"="+f.Value.String())
		}
	})
	// The child is killed when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	test := exec.CommandContext(t.Context(), os.Args[0], args...)
	test.Env = append(os.Environ(), isolatedVariable+"="+t.Name(), "GORACE=atexit_sleep_ms=0")
	test.SysProcAttr = ownNamespaces()
	output, err := test.CombinedOutput()
	// The marks would make tools count the child's tests as this binary's.
	t.Log("\n" + strings.NewReplacer("--- ", "", "=== ", "").Replace(string(output)))
	if err != nil {
		t.Errorf("in its own namespaces: %v", err)
	}
	return false
}

func ownNamespaces() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWPID,
		Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
	}
}
