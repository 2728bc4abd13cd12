package rig

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/nomad/api"
)

// Where Debian's package and the makers' archive put the CNI plugins that bridge mode needs.
const cniPath = "/usr/lib/cni:/opt/cni/bin:" + OwnPlugins

// OwnPlugins is the folder for a test's own CNI plugins. It is in the tests' private /run.
const OwnPlugins = "/run/cni-plugins"

// NomadOptions turn on what is off by default.
type NomadOptions struct {
	// Consul is the agent that jobs may register with.
	Consul *Consul
	// ConsulAddr stands in for it, and ConsulGRPCAddr is where Connect proxies in bridge mode are led.
	ConsulAddr, ConsulGRPCAddr string
	ACL                        bool
	// TLS makes the API demand a client certificate from this authority.
	TLS *Certificates
	// Docker gives the clients the Docker driver on this engine, and the engine's HostIP as their address.
	Docker *Docker
	// Meta is the client's static node meta, as HCL attributes.
	Meta string
	// Clients is a number of client agents, client1 and so on. With any, the agent itself is only a server.
	Clients int
	// Config is further HCL for the server.
	Config string
}

// Nomad is a running server, which is also the only client unless it has others.
type Nomad struct {
	*Process
	Addr string
	// API has every right.
	API     *api.Client
	Clients []*Process

	// variables point the command line at the agent.
	variables []string
}

// The deny list keeps the client from probing cloud metadata addresses, and the allow list from any
// container engine but the tests' own.
const nomadConfig = `
name                 = %q
bind_addr            = "127.0.0.1"
data_dir             = %q
disable_update_check = true
log_level            = "warn"
ports {
  http = %d
  rpc  = %d
  serf = %d
}
client {
  network_interface = %q
  cpu_total_compute = 20000
  cni_path          = %q
  min_dynamic_port  = %d
  max_dynamic_port  = %d
  # A test machine's disk may be nearly full.
  gc_disk_usage_threshold = 100
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault"
    "driver.allowlist"     = %q
  }
  meta {
    %s
  }
}
plugin "raw_exec" {
  config { enabled = true }
}
consul {
  address          = %q
  grpc_address     = %q
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
acl { enabled = %t }
`

// nomadCluster is for agents that are not in development mode, which advertise loopback only if they are told to.
const nomadCluster = `
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
`

// Agents share an engine, so none may remove the images, or the containers that it does not know.
const nomadDocker = `
plugin "docker" {
  config {
    endpoint    = %q
    infra_image = %q
    gc {
      image = false
      dangling_containers { enabled = false }
    }
  }
}
`

const nomadTLS = `
tls {
  http                = true
  verify_https_client = true
  ca_file             = %q
  cert_file           = %q
  key_file            = %q
}
`

// Each agent allocates ports from a block of its own.
const (
	firstDynamicPort = 20000
	dynamicPorts     = 200
)

var agentsStarted atomic.Int32

// StartNomad starts the agents and waits until the clients are ready.
func StartNomad(tb testing.TB, options NomadOptions) *Nomad {
	tb.Helper()
	n := &Nomad{Addr: Local(FreePort(tb))}
	rpcPort := FreePort(tb)
	config := options.config(tb, AgentNode, Port(n.Addr), rpcPort) + options.Config + "\n"
	settings := &api.Config{Address: "http://" + n.Addr}
	if tls := options.TLS; tls != nil {
		config += fmt.Sprintf(nomadTLS, tls.CAFile, tls.CertFile, tls.KeyFile)
		settings = &api.Config{Address: "https://" + n.Addr, TLSConfig: &api.TLSConfig{CACert: tls.CAFile, ClientCert: tls.CertFile, ClientKey: tls.KeyFile}}
	}
	n.variables = []string{"NOMAD_ADDR=" + settings.Address}
	var err error
	n.API, err = api.NewClient(settings)
	Check(tb, err)
	if options.Clients == 0 {
		n.Process = startNomadAgent(tb, config, "-dev")
	} else {
		n.Process = startNomadAgent(tb, config+nomadCluster, "-server", "-bootstrap-expect=1")
	}
	for i := range options.Clients {
		config := options.config(tb, fmt.Sprint("client", i+1), FreePort(tb), FreePort(tb))
		n.Clients = append(n.Clients, startNomadAgent(tb, config+nomadCluster, "-client", "-servers", Local(rpcPort)))
	}
	if options.ACL {
		Await(tb, "Nomad's ACLs to start", func() error {
			_, _, err := n.API.ACLTokens().BootstrapOpts(RootToken, nil)
			return err
		})
		n.API.SetSecretID(RootToken)
		n.variables = append(n.variables, "NOMAD_TOKEN="+RootToken)
	}
	n.AwaitClients(tb, api.NodeStatusReady)
	tb.Cleanup(func() { n.stopJobs(tb) })
	return n
}

func (o NomadOptions) config(tb testing.TB, name string, httpPort, rpcPort int) string {
	tb.Helper()
	folder, err := os.MkdirTemp("", "nomad-") //nolint:usetesting // The paths of sockets in here must be short, and tasks may run as another user.
	Check(tb, err)
	Check(tb, os.Chmod(folder, 0o755))
	tb.Cleanup(func() { _ = os.RemoveAll(folder) })

	consulAddr := cmp.Or(o.ConsulAddr, Local(FreePort(tb)))
	if o.Consul != nil {
		consulAddr = o.Consul.Addr
	}
	first := firstDynamicPort + int(agentsStarted.Add(1))%60*dynamicPorts
	device, drivers, plugin := "lo", "raw_exec,mock_driver", ""
	if d := o.Docker; d != nil {
		device, drivers, plugin = d.bridge, drivers+",docker", fmt.Sprintf(nomadDocker, d.Host, d.PauseImage(tb))
	}
	return fmt.Sprintf(nomadConfig, name, folder, httpPort, rpcPort, FreePort(tb), device, cniPath, first, first+dynamicPorts-1, drivers, o.Meta,
		consulAddr, cmp.Or(o.ConsulGRPCAddr, Local(FreePort(tb))), o.ACL) + plugin
}

func startNomadAgent(tb testing.TB, config string, flags ...string) *Process {
	tb.Helper()
	// Nomad has consul write a Connect proxy's bootstrap.
	path := "PATH=" + filepath.Dir(Program("consul")) + string(filepath.ListSeparator) + os.Getenv("PATH")
	return Command{Path: Program("nomad"), Args: append([]string{"agent", "-config", WriteFile(tb, "nomad.hcl", config)}, flags...)}.With(path).Start(tb)
}

// AwaitClients waits until every client has this status.
func (n *Nomad) AwaitClients(tb testing.TB, status string) {
	tb.Helper()
	Await(tb, "Nomad's clients to be "+status, func() error {
		nodes, _, err := n.API.Nodes().List(nil)
		if err == nil && (len(nodes) < max(len(n.Clients), 1) || slices.ContainsFunc(nodes, func(node *api.NodeListStub) bool { return node.Status != status })) {
			err = errors.New("they are not")
		}
		return err
	})
}

// stopJobs comes before the agent's end, as tasks and their mounts would outlive it.
func (n *Nomad) stopJobs(tb testing.TB) {
	tb.Helper()
	jobs, _, err := n.API.Jobs().List(&api.QueryOptions{Namespace: api.AllNamespacesNamespace})
	if err != nil {
		return
	}
	for _, job := range jobs {
		if tb.Failed() {
			n.logTasks(tb, job.Namespace, job.ID)
		}
		_, _, err := n.API.Jobs().DeregisterOpts(job.ID, &api.DeregisterOptions{NoShutdownDelay: true}, &api.WriteOptions{Namespace: job.Namespace})
		Check(tb, err)
	}
	Await(tb, "the jobs to stop", func() error {
		all, _, err := n.API.Allocations().List(&api.QueryOptions{Namespace: api.AllNamespacesNamespace})
		if slices.ContainsFunc(all, func(a *api.AllocationListStub) bool { return a.ClientStatus == api.AllocClientStatusRunning }) {
			err = errors.New("one is running")
		}
		return err
	})
}

func (n *Nomad) logTasks(tb testing.TB, namespace, job string) {
	tb.Helper()
	options := &api.QueryOptions{Namespace: namespace}
	allocations, _, _ := n.API.Jobs().Allocations(job, false, options)
	for _, a := range allocations {
		for task, state := range a.TaskStates {
			last := state.Events[len(state.Events)-1]
			var log []byte
			if file, err := n.API.AllocFS().Cat(&api.Allocation{ID: a.ID, NodeID: a.NodeID}, "alloc/logs/"+task+".stderr.0", options); err == nil {
				log, _ = io.ReadAll(file)
				_ = file.Close()
			}
			tb.Logf("task %s of %s is %s (%s: %s)\n%s", task, a.Name, state.State, last.Type, last.DisplayMessage, log[max(0, len(log)-1500):])
		}
	}
}

// Command is Nomad's command line, pointed at the agent.
func (n *Nomad) Command(args ...string) Command {
	return Command{Path: Program("nomad"), Args: args, Env: n.variables}
}

// Run submits a job that is written in HCL, with variables as NAME=VALUE lines. It does not wait.
func (n *Nomad) Run(tb testing.TB, hcl, variables string) {
	tb.Helper()
	job, err := n.API.Jobs().ParseHCLOpts(&api.JobsParseRequest{JobHCL: hcl, Variables: variables, Canonicalize: true})
	Check(tb, err)
	if *job.Namespace != api.DefaultNamespace {
		_, err = n.API.Namespaces().Register(&api.Namespace{Name: *job.Namespace}, nil)
		Check(tb, err)
	}
	_, _, err = n.API.Jobs().Register(job, &api.WriteOptions{Namespace: *job.Namespace})
	Check(tb, err)
}

// AwaitAllocation waits for an allocation of a job in the default namespace that matches.
func (n *Nomad) AwaitAllocation(tb testing.TB, job string, matches func(*api.AllocationListStub) bool) (found *api.Allocation) {
	tb.Helper()
	Await(tb, "an allocation of "+job, func() error {
		all, _, err := n.API.Jobs().Allocations(job, false, nil)
		i := slices.IndexFunc(all, matches)
		if i < 0 {
			return errors.Join(err, fmt.Errorf("none of %d matches", len(all)))
		}
		found, _, err = n.API.Allocations().Info(all[i].ID, nil)
		return err
	})
	return found
}

// Running matches an allocation that runs, and is meant to.
func Running(a *api.AllocationListStub) bool {
	return a.ClientStatus == api.AllocClientStatusRunning && a.DesiredStatus == api.AllocDesiredStatusRun
}

// NewToken makes an ACL token with these rules.
func (n *Nomad) NewToken(tb testing.TB, name, rules string) *api.ACLToken {
	tb.Helper()
	_, err := n.API.ACLPolicies().Upsert(&api.ACLPolicy{Name: name, Rules: rules}, nil)
	Check(tb, err)
	token, _, err := n.API.ACLTokens().Create(&api.ACLToken{Type: "client", Policies: []string{name}}, nil)
	Check(tb, err)
	return token
}
