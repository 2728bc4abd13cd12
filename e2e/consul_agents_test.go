package e2e

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

func TestAnAgentsDiscoveryMaxStaleMakesNoReadStale(t *testing.T) {
	t.Parallel()
	const header = "X-Consul-Effective-Consistency"
	consul := rig.StartConsul(t, rig.ConsulOptions{Config: `discovery_max_stale = "1h"`})
	if mode := (rig.Request{To: consul.Addr, Path: "/v1/catalog/nodes"}).Expect(t, http.StatusOK).Header.Get(header); mode != "stale" {
		t.Fatalf("the agent's own default is %q", mode)
	}
	var stale sync.Map
	relay := consulRelay{response: func(r *http.Response) error {
		if r.Header.Get(header) == "stale" {
			stale.Store(r.Request.URL.Path, true)
		}
		return nil
	}}.start(t, consul)
	server := rig.Serve(t, "--consul", relay)
	consul.RegisterBackend(t, "api", rig.StartBackend(t, "api-1"))
	server.AwaitEndpoint(t, "api", func(rig.Endpoint) bool { return true })
	for path := range stale.Range {
		t.Errorf("%s was read from any server", path)
	}
}

func TestAnUpstreamOnAnIPv6AgentListensOnItsLoopback(t *testing.T) {
	t.Parallel()
	consul, port := rig.StartConsul(t, rig.ConsulOptions{}), rig.FreePort(t)
	consul.Register(t, withSidecar("api", rig.StartBackend(t, "api-1"), rig.FreePort(t), calling()))
	consul.Put(t, api.Node{Node: "six", Address: "::1", Meta: map[string]string{"consul-version": "1.22.0"}}, api.AgentService{
		Kind: api.ServiceKindConnectProxy, ID: "web-proxy", Service: "web-proxy", Port: rig.FreePort(t),
		Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: "web", Upstreams: []api.Upstream{upstream("api", port)}},
	})
	server := rig.Serve(t, "--consul", consul.Addr)
	server.RunEnvoy(t, rig.Delta, "--sidecar-for", "api-1")
	server.RunEnvoy(t, rig.Delta, "--proxy-id", "web-proxy")
	rig.Request{To: net.JoinHostPort("::1", strconv.Itoa(port))}.AwaitBackends(t, "api-1")
}

// The relay answers each blocking query for a service as the streaming backend does while it has no snapshot.
func TestAnEmptyStreamingViewTakesNoInstanceOfAnotherDatacenter(t *testing.T) {
	t.Parallel()
	dc1 := rig.StartConsul(t, rig.ConsulOptions{WAN: true})
	dc2 := rig.StartConsul(t, rig.ConsulOptions{Datacenter: "dc2", Primary: dc1})
	const blocking = "X-Was-Blocking"
	var emptied atomic.Int32
	relay := consulRelay{
		request: func(r *http.Request) {
			if query := r.URL.Query(); strings.HasPrefix(r.URL.Path, "/v1/health/connect/") && query.Has("index") {
				query.Del("index")
				r.URL.RawQuery = query.Encode()
				r.Header.Set(blocking, "true")
			}
		},
		response: func(r *http.Response) error {
			if r.Request.Header.Get(blocking) == "" {
				return nil
			}
			emptied.Add(1)
			r.Header.Set("X-Consul-Index", "1")
			r.Header.Del("Content-Length")
			original := r.Body
			r.Body = io.NopCloser(strings.NewReader("[]"))
			return original.Close()
		},
	}.start(t, dc1)
	rig.Await(t, "the authority of dc2", func() error {
		_, _, err := dc2.API.Agent().ConnectCALeaf("api", nil)
		return err
	})
	far := rig.Registration("api", rig.StartTLSBackend(t, "api-1", (&connectMesh{Consul: dc2}).leaf(t, "api")))
	far.Connect = &api.AgentServiceConnect{Native: true}
	dc2.Register(t, far)
	port := rig.FreePort(t)
	dc1.Register(t, withSidecar("web", rig.StartBackend(t, "web-1"), rig.FreePort(t), calling(api.Upstream{DestinationName: "api", Datacenter: "dc2", LocalBindPort: port})))
	server := rig.Serve(t, "--consul", relay)
	server.RunEnvoy(t, rig.Delta, "--sidecar-for", "web-1")
	local(port).AwaitBackends(t, "api-1")
	before := emptied.Load()
	rig.Await(t, "further empty answers", func() error {
		if local(port).Expect(t, http.StatusOK); emptied.Load() < before+5 {
			return errors.New("too few have been given")
		}
		return nil
	})

	rig.Check(t, dc2.API.Agent().ServiceDeregister(far.ID))
	awaitRefused(t, local(port))
}
