package rig

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
)

// AddressHeader is where the application of [Docker.AppImage] says on which IP and port it was reached.
const AddressHeader = "X-Address"

// Network is a Docker network. The tests can reach its containers on their own IPs.
type Network struct {
	Name, Subnet string
	// HostIP is the host's address on the network, and the containers' gateway.
	HostIP string
}

var networksMade atomic.Int32

// newNetwork chooses a name and a subnet that no other network has.
func newNetwork() Network {
	n := networksMade.Add(1)
	prefix := fmt.Sprintf("10.%d.%d", 200+n/256, n%256)
	return Network{Name: fmt.Sprint("net", n), Subnet: prefix + ".0/24", HostIP: prefix + ".1"}
}

// addDevice gives the host its address on a new device, which has the network's name.
func (n Network) addDevice(kind string) error {
	return runIP("link add "+n.Name+" "+kind, "address add "+n.HostIP+"/24 dev "+n.Name, "link set "+n.Name+" up")
}

func runIP(commands ...string) error {
	_, err := Command{Path: "ip", Args: []string{"-batch", "-"}}.try(strings.NewReader(strings.Join(commands, "\n") + "\n"))
	return err
}

// BridgeNetwork makes a bridge network for the rest of the test.
func (d *Docker) BridgeNetwork(tb testing.TB) Network {
	tb.Helper()
	return d.createNetwork(tb, newNetwork(), "--driver=bridge")
}

// MacvlanNetwork makes a macvlan network for the rest of the test. A host cannot reach containers through their
// parent device, so the parent is one end of a veth pair, and the host has its address on the other.
func (d *Docker) MacvlanNetwork(tb testing.TB) Network {
	tb.Helper()
	n := newNetwork()
	parent := n.Name + "parent"
	Check(tb, n.addDevice("type veth peer name "+parent))
	Check(tb, runIP("link set "+parent+" up"))
	return d.createNetwork(tb, n, "--driver=macvlan", "--opt=parent="+parent)
}

func (d *Docker) createNetwork(tb testing.TB, n Network, options ...string) Network {
	tb.Helper()
	d.Command(append([]string{"network", "create", n.Name, "--subnet", n.Subnet, "--gateway", n.HostIP}, options...)...).Output(tb)
	// One that still has containers goes with the engine.
	tb.Cleanup(func() { d.Command("network", "rm", n.Name).Run(tb) })
	return n
}

// Container is a container of a [Docker] engine.
type Container struct {
	ID     string
	engine *Docker
}

// Run starts a container with the arguments of docker run. It is removed when the test ends, and its output is logged if the test fails.
func (d *Docker) Run(tb testing.TB, args ...string) *Container {
	tb.Helper()
	id := d.Command(append([]string{"run", "--detach", "--pull=never"}, args...)...).Output(tb)
	c := &Container{ID: strings.TrimSpace(id), engine: d}
	tb.Cleanup(func() {
		if tb.Failed() {
			output := c.Logs(tb)
			tb.Logf("output of docker run %s:\n%s", strings.Join(args, " "), output[max(0, len(output)-3000):])
		}
		c.Remove(tb)
	})
	return c
}

// Containers lists the running containers that match filters of docker ps, such as label=KEY=VALUE.
func (d *Docker) Containers(tb testing.TB, filters ...string) (containers []*Container) {
	tb.Helper()
	args := []string{"ps", "--quiet", "--no-trunc"}
	for _, filter := range filters {
		args = append(args, "--filter", filter)
	}
	for id := range strings.FieldsSeq(d.Command(args...).Output(tb)) {
		containers = append(containers, &Container{ID: id, engine: d})
	}
	return containers
}

// ContainerOf returns a running container that was started by this name of an image, or nil. Docker's own filter would
// also match the image's other names.
func (d *Docker) ContainerOf(tb testing.TB, image string) *Container {
	tb.Helper()
	for line := range strings.Lines(d.Command("ps", "--no-trunc", "--format", "{{.Image}} {{.ID}}").Output(tb)) {
		if id, found := strings.CutPrefix(line, image+" "); found {
			return &Container{ID: strings.TrimSpace(id), engine: d}
		}
	}
	return nil
}

// Inspect fills a template of docker inspect, such as {{.Config.Image}}.
func (c *Container) Inspect(tb testing.TB, format string) string {
	tb.Helper()
	return strings.TrimSpace(c.engine.Command("inspect", "--format", format, c.ID).Output(tb))
}

// IP is the container's address on a network. The default one is named "bridge".
func (c *Container) IP(tb testing.TB, network string) string {
	tb.Helper()
	return c.Inspect(tb, fmt.Sprintf("{{(index .NetworkSettings.Networks %q).IPAddress}}", network))
}

// Logs is what the container has written, on both streams.
func (c *Container) Logs(tb testing.TB) string {
	tb.Helper()
	result := c.engine.Command("logs", c.ID).Run(tb)
	return result.Stdout + result.Stderr
}

// Remove kills and removes the container, if it is still there.
func (c *Container) Remove(tb testing.TB) {
	tb.Helper()
	c.engine.Command("rm", "--force", c.ID).Run(tb)
}
