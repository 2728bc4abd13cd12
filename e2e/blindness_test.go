package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// quickGossip has a silent agent declared failed in about two seconds.
const quickGossip = `gossip_lan { probe_interval = "500ms", probe_timeout = "400ms", suspicion_mult = 2 }`

// lastResort matches an instance that serves though it is out of sight, for a reason that contains the text.
func lastResort(reason string) func(rig.Endpoint) bool {
	return func(e rig.Endpoint) bool {
		_, why, found := strings.Cut(e.Reason, "a last resort: ")
		return e.Serving && found && strings.Contains(why, reason)
	}
}

func expectNoHolds(t *testing.T, server *rig.Server) {
	t.Helper()
	if held := firstSource(t, server).Held; held != 0 {
		t.Errorf("%d removals are held: %+v", held, server.Status(t).Problems)
	}
}

func TestConsulsFailedAgentsAreToldFromFailedServices(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{Config: quickGossip})
	clients := consul.StartClients(t, 3)
	var backends []*rig.Backend
	for i, client := range clients {
		backends = append(backends, rig.StartBackend(t, fmt.Sprint("shop-", i+1)))
		client.RegisterBackend(t, "shop", backends[i], "muster.host=shop.test")
	}
	gateway := newEdge(t)
	server := rig.Serve(t, "--consul", consul.Addr, gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	shop := gateway.request("shop.test", "/")
	shop.AwaitBackends(t, "shop-1", "shop-2", "shop-3")

	// A whole service that fails its own checks gets nothing.
	for i, client := range clients {
		client.SetHealth(t, backends[i], api.HealthCritical)
	}
	shop.AwaitStatus(t, http.StatusServiceUnavailable)
	for i, client := range clients {
		client.SetHealth(t, backends[i], api.HealthPassing)
	}
	shop.AwaitBackends(t, "shop-1", "shop-2", "shop-3")

	// One host is taken for dead. Its backend stays up, so it is not ejection that spares it.
	stop := shop.KeepSending(t)
	clients[0].Kill()
	shop.AwaitBackends(t, "shop-2", "shop-3")
	server.AwaitExcluded(t, "shop", "Serf Health Status")
	server.AwaitNoProblems(t)

	// With no instance known to be healthy, all are tried, and ejection finds the dead one.
	backends[0].Stop()
	clients[1].Pause(t)
	clients[2].Pause(t)
	server.AwaitEndpoint(t, "shop", func(e rig.Endpoint) bool { return e.ID == "shop-2" && e.Health == "critical" })
	server.AwaitEndpoint(t, "shop", func(e rig.Endpoint) bool { return e.ID == "shop-3" && e.Health == "critical" })
	server.AwaitProblem(t, "source consul", "lost sight of most of its instances")
	shop.AwaitBackends(t, "shop-2", "shop-3")

	// One that is known to be healthy comes first, until it dies.
	known := rig.StartBackend(t, "shop-4")
	consul.RegisterBackend(t, "shop", known, "muster.host=shop.test")
	shop.AwaitBackends(t, "shop-4")
	stop()
	known.Stop()
	shop.AwaitBackends(t, "shop-2", "shop-3")

	consul.SetHealth(t, known, api.HealthCritical)
	server.Ask(t, "release")
	shop.AwaitStatus(t, http.StatusServiceUnavailable)
}

// tenNodes has ten nodes with no agent, each with an instance of ten services, behind a gateway.
type tenNodes struct {
	consul  *rig.Consul
	server  *rig.Server
	gateway edge
}

func startTenNodes(t *testing.T) tenNodes {
	t.Helper()
	n := tenNodes{consul: rig.StartConsul(t, rig.ConsulOptions{}), gateway: newEdge(t)}
	for node := range 10 {
		backend, services := rig.StartBackend(t, fmt.Sprint("n", node)), make([]api.AgentService, 10)
		for i := range services {
			name := fmt.Sprint("s", i)
			services[i] = api.AgentService{ID: name, Service: name, Port: backend.Port, Tags: []string{"muster.host=" + name + ".test"}}
		}
		n.consul.Put(t, api.Node{Node: backend.Name, Address: backend.IP}, services...)
	}
	n.server = rig.Serve(t, "--consul", n.consul.Addr, n.gateway.flag())
	n.server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	n.gateway.request("s0.test", "/").AwaitStatus(t, http.StatusOK)
	return n
}

// deregister removes the first nodes, 50 ms apart, and waits until Muster has seen that.
func (n tenNodes) deregister(t *testing.T, count int) {
	t.Helper()
	pace := time.Tick(50 * time.Millisecond)
	for node := range count {
		_, err := n.consul.API.Catalog().Deregister(&api.CatalogDeregistration{Node: fmt.Sprint("n", node)}, nil)
		rig.Check(t, err)
		<-pace
	}
	rig.Await(t, "the removals to be seen", func() error {
		// Consul is a service too.
		if instances := n.server.Status(t).Sources[0].Instances; instances != 101-10*count {
			return fmt.Errorf("there are %d instances", instances)
		}
		return nil
	})
}

func TestNodesThatVanishOneByOneAreHeld(t *testing.T) {
	t.Parallel()
	n := startTenNodes(t)
	stop := n.gateway.request("s0.test", "/").KeepSending(t)
	n.deregister(t, 10)
	if held := firstSource(t, n.server).Held; held != 100 {
		t.Errorf("%d of 100 instances are held", held)
	}
	n.gateway.request("s9.test", "/").AwaitBackends(t, strings.Fields("n0 n1 n2 n3 n4 n5 n6 n7 n8 n9")...)
	stop()
}

func TestADrainOfMostNodesIsNotHeld(t *testing.T) {
	t.Parallel()
	n := startTenNodes(t)
	for node := range 8 {
		// The client's own type has fields that Consul 1.7 refuses.
		const maintenance = `{"Node": "n%d", "SkipNodeUpdate": true, "Check": {"CheckID": "_node_maintenance", "Name": "maintenance", "Status": "critical"}}`
		_, err := n.consul.API.Raw().Write("/v1/catalog/register", json.RawMessage(fmt.Sprintf(maintenance, node)), nil, nil)
		rig.Check(t, err)
	}
	for service := range 10 {
		n.gateway.request(fmt.Sprint("s", service, ".test"), "/").AwaitBackends(t, "n8", "n9")
	}
	n.deregister(t, 8)
	expectNoHolds(t, n.server)
	n.server.AwaitNoProblems(t)
}

// The relay gives the errors by turns that a real agent gives while it or its servers are down.
func TestAnOutageOfConsulIsLoggedOnce(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	var down atomic.Bool
	var refused atomic.Int32
	relay := consulRelay{response: func(r *http.Response) error {
		if !down.Load() {
			return nil
		}
		cause := []string{"EOF", "connection refused", "No known Consul servers"}[refused.Add(1)%3]
		r.StatusCode = http.StatusInternalServerError
		r.Header.Del("Content-Length")
		r.Header.Del("Content-Encoding")
		original := r.Body
		r.Body = io.NopCloser(strings.NewReader("rpc error: " + cause))
		return original.Close()
	}}.start(t, consul)
	server := rig.Serve(t, "--consul", relay)
	down.Store(true)
	rig.Await(t, "many failed reads", func() error {
		// This wakes the blocking queries.
		consul.Register(t, api.AgentServiceRegistration{Name: fmt.Sprint("s", refused.Load())})
		if refused.Load() < 15 {
			return errors.New("too few have failed")
		}
		return nil
	})
	lines := func(message string) int {
		return len(regexp.MustCompile(`\t`+message+`\t.*"source consul"`).FindAllString(server.Output(), -1))
	}
	if lines("problem") != 1 || lines("problem ended") != 0 {
		t.Errorf("the log is:\n%s", server.Output())
	}
	down.Store(false)
	rig.Await(t, "the end to be logged", func() error {
		if lines("problem ended") == 0 {
			return errors.New("it is not")
		}
		return nil
	})
}
