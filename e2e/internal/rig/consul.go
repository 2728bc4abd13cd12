package rig

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
)

// AgentNode is the node name of every agent that the rig starts.
const AgentNode = "node1"

// RootToken has every right, in an agent with ACLs.
const RootToken = "00000000-0000-0000-0000-000000000001"

// ConsulOptions turn on what is off by default.
type ConsulOptions struct {
	// ACL denies everything to those without a token.
	ACL bool
	// DefaultAllow has the ACLs allow whatever no rule denies.
	DefaultAllow bool
	// TLS opens a further port, which demands a client certificate from this authority.
	TLS *Certificates
	// WAN lets other datacenters join. Such a one has a name, and this agent as its Primary.
	WAN        bool
	Datacenter string
	Primary    *Consul
	// DataDir takes the agent out of development mode: what it holds then outlasts a restart.
	DataDir string
	// Config is further HCL, which wins over the rig's own.
	Config string
}

// Consul is a running agent, which is its own server.
type Consul struct {
	*Process
	Addr, TLSAddr string
	// API has every right.
	API *api.Client

	command          Command
	wanAddr, lanAddr string
	// aclConfig is empty without ACLs.
	aclConfig string
}

const consulConfig = `
node_name            = %q
datacenter           = "dc1"
bind_addr            = "127.0.0.1"
client_addr          = "127.0.0.1"
disable_update_check = true
log_level            = "warn"
ports { dns = -1, serf_wan = -1, grpc = -1, http = %d, https = %d, serf_lan = %d, server = %d }
connect { enabled = true }
enable_central_service_config = true
`

const consulACLs = `
acl {
  enabled                  = true
  default_policy           = %q
  enable_token_replication = %t
  tokens { master = %q, agent = %[3]q, replication = %[3]q }
}
`

// consulVersion is the major and the minor version of the Consul under test.
var consulVersion = sync.OnceValues(func() ([]int, error) {
	output, err := Command{Path: Program("consul"), Args: []string{"version"}}.prepare(context.Background()).Output()
	if err != nil {
		return nil, fmt.Errorf("consul version: %w", err)
	}
	var major, minor int
	if _, err := fmt.Sscanf(string(output), "Consul v%d.%d", &major, &minor); err != nil {
		return nil, fmt.Errorf("consul version printed %q: %w", output, err)
	}
	return []int{major, minor}, nil
})

// ConsulAtLeast reports whether the Consul under test has this version or a later one.
func ConsulAtLeast(tb testing.TB, major, minor int) bool {
	tb.Helper()
	version, err := consulVersion()
	Check(tb, err)
	return slices.Compare(version, []int{major, minor}) >= 0
}

// StartConsul starts an agent and waits until its catalog lists it.
func StartConsul(tb testing.TB, options ConsulOptions) *Consul {
	tb.Helper()
	c := &Consul{Addr: Local(FreePort(tb)), lanAddr: Local(FreePort(tb))}
	var extra string
	httpsPort := -1
	if options.ACL {
		policy := "deny"
		if options.DefaultAllow {
			policy = "allow"
		}
		c.aclConfig = fmt.Sprintf(consulACLs, policy, options.Primary != nil, RootToken)
	}
	if tls := options.TLS; tls != nil {
		httpsPort = FreePort(tb)
		c.TLSAddr = Local(httpsPort)
		extra += fmt.Sprintf("ca_file = %q\ncert_file = %q\nkey_file = %q\nverify_incoming_https = true\n", tls.CAFile, tls.CertFile, tls.KeyFile)
	}
	config := fmt.Sprintf(consulConfig, AgentNode, Port(c.Addr), httpsPort, Port(c.lanAddr), FreePort(tb)) + c.aclConfig + extra
	path := WriteFile(tb, "consul.hcl", config)
	c.command = Command{Path: Program("consul"), Args: []string{"agent", "-dev", "-config-file", path}}
	if options.DataDir != "" {
		c.command.Args = []string{"agent", "-server", "-bootstrap", "-data-dir", options.DataDir, "-config-file", path, "-hcl", "performance { raft_multiplier = 1 }"}
	}
	if ConsulAtLeast(tb, 1, 14) {
		// A server would open the fixed port 8503. Earlier versions refuse the key.
		c.command.Args = append(c.command.Args, "-hcl", "ports { grpc_tls = -1 }")
	}
	if wan := c.federation(tb, options); wan != "" {
		c.command.Args = append(c.command.Args, "-hcl", wan)
	}
	if options.Config != "" {
		c.command.Args = append(c.command.Args, "-hcl", options.Config)
	}

	settings := &api.Config{Address: c.Addr, Scheme: "http"}
	if options.ACL {
		settings.Token = RootToken
	}
	var err error
	c.API, err = api.NewClient(settings)
	Check(tb, err)
	c.Start(tb)
	return c
}

// Start starts a stopped agent again, on the same ports. With no DataDir, its catalog is empty.
func (c *Consul) Start(tb testing.TB) {
	tb.Helper()
	c.Process = c.command.Start(tb)
	// A graceful leave takes seconds.
	tb.Cleanup(c.Kill)
	Await(tb, "Consul to start", func() error {
		entries, _, err := c.API.Health().Service("consul", "", true, nil)
		if err == nil && len(entries) == 0 {
			err = errors.New("it is not in its own catalog yet")
		}
		return err
	})
}

// Register registers a service with the agent, in place of any with its ID.
func (c *Consul) Register(tb testing.TB, service api.AgentServiceRegistration) {
	tb.Helper()
	Check(tb, c.API.Agent().ServiceRegister(&service))
}

// RegisterBackend registers a backend under its own name, with a passing check that SetHealth steers.
func (c *Consul) RegisterBackend(tb testing.TB, service string, b *Backend, tags ...string) {
	tb.Helper()
	c.Register(tb, Registration(service, b, tags...))
}

// Registration is what RegisterBackend registers.
func Registration(service string, b *Backend, tags ...string) api.AgentServiceRegistration {
	return api.AgentServiceRegistration{
		Name: service, ID: b.Name, Address: b.IP, Port: b.Port, Tags: tags,
		Check: &api.AgentServiceCheck{Name: "alive", TTL: "1h", Status: api.HealthPassing},
	}
}

// SetHealth sets the status of a registered backend's check.
func (c *Consul) SetHealth(tb testing.TB, b *Backend, status string) {
	tb.Helper()
	Check(tb, c.API.Agent().UpdateTTL("service:"+b.Name, "", status))
}

// Put writes services straight into the catalog, on a node that has no agent.
func (c *Consul) Put(tb testing.TB, node api.Node, services ...api.AgentService) {
	tb.Helper()
	_, err := c.API.Catalog().Register(&api.CatalogRegistration{Node: node.Node, Address: node.Address, TaggedAddresses: node.TaggedAddresses, NodeMeta: node.Meta}, nil)
	Check(tb, err)
	const transactionLimit = 64
	for batch := range slices.Chunk(services, transactionLimit) {
		var operations api.TxnOps
		for _, service := range batch {
			// A transaction carries no proxy settings.
			if service.Proxy != nil {
				_, err := c.API.Catalog().Register(&api.CatalogRegistration{Node: node.Node, SkipNodeUpdate: true, Service: &service}, nil)
				Check(tb, err)
				continue
			}
			operations = append(operations, &api.TxnOp{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: node.Node, Service: service}})
		}
		ok, response, _, err := c.API.Txn().Txn(operations, nil)
		if Check(tb, err); !ok {
			tb.Fatalf("Consul refused the transaction: %+v", response.Errors[0])
		}
	}
}

// NewToken makes an ACL token with these rules.
func (c *Consul) NewToken(tb testing.TB, name, rules string) *api.ACLToken {
	tb.Helper()
	policy, _, err := c.API.ACL().PolicyCreate(&api.ACLPolicy{Name: name, Rules: rules}, nil)
	Check(tb, err)
	token, _, err := c.API.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLLink{{ID: policy.ID}}}, nil)
	Check(tb, err)
	return token
}
