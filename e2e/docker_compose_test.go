package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// composeOverride puts the tests' application in nginx's place, and Muster on free ports. Muster's image is built from the rig's.
const composeOverride = `
services:
  web: {image: %q, command: [-listen, ":80"], expose: [80]}
  muster: {build: %[4]q, environment: {MUSTER_XDS_ADDR: %[2]q, MUSTER_ADMIN_ADDR: %[3]q}}
  gateway: {environment: {MUSTER_XDS_ADDR: %[2]q}}
`

func TestTheComposeExampleServesItsReplicas(t *testing.T) {
	t.Parallel()
	engine, port := rig.SharedDocker(t), rig.FreePort(t)
	dockerfile := rig.WriteFile(t, "Dockerfile", "FROM "+engine.MusterImage(t, "muster-test/compose:1"))
	engine.DistrolessEnvoyImage(t, "envoyproxy/envoy:distroless-v1.40.0")
	socket := strings.TrimPrefix(engine.Host, "unix://")
	info, err := os.Stat(socket)
	rig.Check(t, err)
	xds, admin := rig.Local(rig.FreePort(t)), rig.Local(rig.FreePort(t))
	override := rig.WriteFile(t, "override.yaml", fmt.Sprintf(composeOverride, engine.AppImage(t), xds, admin, filepath.Dir(dockerfile)))
	compose := func(args ...string) string {
		t.Helper()
		return rig.Command{
			Path: rig.Program("compose"), Args: append([]string{"--file", rig.Source("examples/compose/compose.yaml"), "--file", override}, args...),
			Env: append(engine.Env(), "DOCKER_SOCKET="+socket, fmt.Sprint("DOCKER_GID=", info.Sys().(*syscall.Stat_t).Gid), fmt.Sprint("GATEWAY_PORT=", port)),
		}.Output(t)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(compose("logs"))
		}
		compose("down", "--volumes", "--timeout=0")
	})
	// A replica answers with its host name, which is the start of its ID.
	awaitReplicas := func(count int) {
		t.Helper()
		var names []string
		for id := range strings.FieldsSeq(compose("ps", "--quiet", "web")) {
			names = append(names, id[:12])
		}
		if len(names) != count {
			t.Fatalf("the replicas are %v, want %d", names, count)
		}
		rig.Request{To: rig.Local(port), Host: "web.test"}.AwaitBackends(t, names...)
	}

	compose("up", "--detach")
	awaitReplicas(2)
	t.Run("from a bridge, the host is the bridge's gateway", func(t *testing.T) {
		network := engine.BridgeNetwork(t)
		engine.Run(t, "--network=host", "--expose=7", "--label=muster.docker.service=on-host", engine.PauseImage(t))
		listed := engine.Command("run", "--rm", "--user=0", "--network", network.Name, "--volume", socket+":/docker.sock",
			"muster", "endpoints", "on-host", "--json", "--docker", "unix:///docker.sock").Output(t)
		if e := rig.Decode[[]rig.Endpoint](t, listed)[0]; e.Address != network.HostIP || e.Port != 7 || !e.Serving {
			t.Errorf("the container is %+v, want it dialled at %s:7", e, network.HostIP)
		}
	})
	defer rig.Request{To: rig.Local(port), Host: "web.test"}.KeepSending(t)()
	compose("scale", "web=1")
	awaitReplicas(1)
}
