package rig

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
)

// ConsulClient is a client agent, whose node has a name of its own. Its services are registered
// through its embedded [Consul], as a server's are.
type ConsulClient struct {
	*Consul
	Node string
}

// StartClients starts so many client agents of the server, named client1 and so on, and waits until
// the catalog lists each as alive. They keep their registrations across a restart.
func (c *Consul) StartClients(tb testing.TB, count int) (clients []*ConsulClient) {
	tb.Helper()
	for i := range count {
		client := &ConsulClient{Consul: &Consul{Addr: Local(FreePort(tb))}, Node: fmt.Sprint("client", i+1)}
		config := fmt.Sprintf(consulConfig, client.Node, Port(client.Addr), -1, FreePort(tb), FreePort(tb)) + c.aclConfig
		client.command = Command{Path: Program("consul"), Args: []string{
			"agent", "-data-dir", tb.TempDir(), "-config-file", WriteFile(tb, "consul.hcl", config), "-retry-join", c.lanAddr, "-retry-interval", "1s",
		}}
		settings := &api.Config{Address: client.Addr, Scheme: "http"}
		if c.aclConfig != "" {
			settings.Token = RootToken
		}
		var err error
		client.API, err = api.NewClient(settings)
		Check(tb, err)
		client.launch(tb)
		clients = append(clients, client)
	}
	for _, client := range clients {
		client.awaitAlive(tb)
	}
	return clients
}

// Start starts a stopped agent again, on the same ports.
func (c *ConsulClient) Start(tb testing.TB) {
	tb.Helper()
	c.launch(tb)
	c.awaitAlive(tb)
}

func (c *ConsulClient) launch(tb testing.TB) {
	tb.Helper()
	c.Process = c.command.Start(tb)
	tb.Cleanup(c.Kill)
}

func (c *ConsulClient) awaitAlive(tb testing.TB) {
	tb.Helper()
	Await(tb, c.Node+" to join", func() error {
		// With ACLs, a client of Consul 1.7 now and then checks its servers before it has a list of them, and panics.
		if output := c.Output(); strings.Contains(output, "panic: ") && strings.Contains(output, "monitorACLMode") {
			c.Kill()
			c.launch(tb)
		}
		checks, _, err := c.API.Health().Node(c.Node, nil)
		if err == nil && (len(checks) == 0 || checks[0].Status != api.HealthPassing) {
			err = errors.New("it is not alive in the catalog")
		}
		return err
	})
}
