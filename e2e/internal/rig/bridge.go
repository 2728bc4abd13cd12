package rig

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"testing"
)

// BridgeHostIP is the host's address on Nomad's default bridge.
const BridgeHostIP = "172.26.64.1"

// bridgeProblemVariable carries a failed installation to the one test that it concerns.
const bridgeProblemVariable = "MUSTER_E2E_BRIDGE_PROBLEM"

// prepareBridge runs before the tests enter their namespace, from which no package can be fetched.
func prepareBridge(ctx context.Context) error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return nil
	}
	if output, err := exec.CommandContext(ctx, Source("e2e/install.sh"), "bridge").CombinedOutput(); err != nil {
		return os.Setenv(bridgeProblemVariable, string(output)+err.Error())
	}
	// Nomad looks for iptables on PATH.
	return os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
}

// NeedBridge skips a test of Nomad's bridge mode where that would change the machine's own network.
func NeedBridge(tb testing.TB) {
	tb.Helper()
	if !InNamespace() {
		tb.Skip("bridge mode needs root, and a network namespace for the tests")
	}
	if problem := os.Getenv(bridgeProblemVariable); problem != "" {
		tb.Fatal(problem)
	}
}
