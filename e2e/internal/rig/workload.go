package rig

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// The addresses of the two ends of the link to [WorkloadNetwork]. Every other address of 10.77.0.0/24 is the test's own too.
const (
	WorkloadIP     = "10.77.1.2"
	WorkloadHostIP = "10.77.1.1"
)

// proxyUser is the user whose connections are not redirected, as in Nomad's default.
const proxyUser = "101"

// WorkloadNetwork is the path of a network namespace whose TCP traffic is redirected to a sidecar in it, as that of a Nomad allocation with a
// transparent_proxy block is.
const WorkloadNetwork = "/run/netns/workload"

// StartWorkload makes the namespace, for a test under [Isolate]. Consul installs the redirect if its version has the command.
func StartWorkload(tb testing.TB, inboundPort, outboundPort int) {
	tb.Helper()
	for _, line := range []string{
		"netns add workload", "link add outer type veth peer name inner netns workload",
		"address add " + WorkloadHostIP + "/24 dev outer", "link set outer up",
		"-n workload address add " + WorkloadIP + "/24 dev inner", "-n workload link set inner up", "-n workload link set lo up",
		"-n workload route add default via " + WorkloadHostIP,
		"address add 10.77.0.1/24 dev lo",
		// A virtual IP that a sidecar passes on is then refused at once.
		"route add local 240.0.0.0/4 dev lo",
	} {
		Command{Path: "ip", Args: strings.Fields(line)}.Output(tb)
	}
	// These are the ports of FreePort, among which is the sidecar's admin port.
	const spared = "10990:11999"
	inbound, outbound := strconv.Itoa(inboundPort), strconv.Itoa(outboundPort)
	if ConsulAtLeast(tb, 1, 10) {
		inWorkload(Command{Path: Program("consul"), Args: []string{
			"connect", "redirect-traffic", "-proxy-uid", proxyUser, "-proxy-inbound-port", inbound, "-proxy-outbound-port", outbound, "-exclude-inbound-port", spared,
		}}).Output(tb)
		return
	}
	for _, rule := range []string{
		"OUTPUT -p tcp ! -d 127.0.0.1 -m owner ! --uid-owner " + proxyUser + " -j REDIRECT --to-port " + outbound,
		"PREROUTING -p tcp ! --dport " + spared + " -j REDIRECT --to-port " + inbound,
	} {
		inWorkload(Command{Path: "iptables", Args: strings.Fields("-w -t nat -A " + rule)}).Output(tb)
	}
}

func inWorkload(c Command) Command {
	c.Path, c.Args = "nsenter", slices.Concat([]string{"--net=" + WorkloadNetwork, c.Path}, c.Args)
	return c
}

// AsWorkloadProxy returns a command that runs in the namespace, as the user that the redirect spares. It can still read the test's files.
func AsWorkloadProxy(c Command) Command {
	const readsAll = "+dac_override"
	c.Path, c.Args = "setpriv", slices.Concat([]string{
		"--reuid", proxyUser, "--regid", proxyUser, "--clear-groups", "--inh-caps", readsAll, "--ambient-caps", readsAll, c.Path,
	}, c.Args)
	return inWorkload(c)
}

// SetHosts replaces /etc/hosts for a test under [Isolate] and all that it starts.
func SetHosts(tb testing.TB, lines string) {
	tb.Helper()
	path := filepath.Join("/run", "hosts")
	Check(tb, os.WriteFile(path, []byte("127.0.0.1 localhost\n"+lines), 0o644))
	Command{Path: "mount", Args: []string{"--bind", path, "/etc/hosts"}}.Output(tb)
}
