package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// replicaAt is a server that also has xDS at an address of the test's choice.
func replicaAt(t *testing.T, address string, args ...string) *rig.Server {
	t.Helper()
	return rig.Serve(t, append(args, "--xds-addr", address)...)
}

// through is what starts an Envoy with this value of --xds-addr.
func through(addresses ...string) *rig.Server {
	return &rig.Server{XDSAddr: strings.Join(addresses, ",")}
}

func TestProxiesFollowAReplicaThatMoves(t *testing.T) {
	t.Parallel()
	ports := []int{rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)}
	tags := map[string]string{"db": "", "by-list": upstreamTag("db", ports[0]), "by-name": upstreamTag("db", ports[1]), "by-file": upstreamTag("db", ports[2])}
	catalog, port := rig.WriteFile(t, "catalog.yaml", catalogOf(t, tags)), rig.FreePort(t)
	before, after := rig.Address("127.0.7.1", port), rig.Address("127.0.7.2", port)
	first := replicaAt(t, before, "--file", catalog)
	// It never gets a catalog.
	unready := rig.StartServer(t, rig.Muster("serve", "--nomad", rig.Local(rig.FreePort(t))))
	dns, list := rig.StartDNS(t, "127.0.7.1"), rig.WriteFile(t, "servers", "")

	through(before, after, unready.XDSAddr).StartEnvoy(t, rig.StateOfTheWorld, "--sidecar-for", "by-list")
	// This Envoy has no relay, and so looks the name up itself.
	written := filepath.Join(t.TempDir(), "envoy.yaml")
	rig.Muster("bootstrap", "-o", written, "--sidecar-for", "by-name", "--xds-addr", rig.Address("muster.test", port),
		"--envoy-admin-addr", rig.Local(rig.FreePort(t))).Output(t)
	rig.Command{Path: rig.Program("envoy"), Args: append([]string{"-c", written, "--concurrency", "1", "--disable-hot-restart"}, dns.EnvoyArgs()...)}.Start(t)
	through("file:"+list).StartEnvoy(t, rig.Delta, "--sidecar-for", "by-file")
	rig.Rewrite(t, list, "\ufeff# replicas\r\n"+before+"\r\n")
	for _, each := range ports {
		local(each).AwaitBackends(t, "db")
		defer local(each).KeepSending(t)()
	}

	unready.Kill()
	dns.Point("127.0.7.2")
	first.Kill()
	second := replicaAt(t, after, "--file", catalog)
	rig.Rewrite(t, list, after)
	second.AwaitSynced(t, len(ports))
}

func TestStatusMergesReplicasAndAStoppingOneHandsOver(t *testing.T) {
	t.Parallel()
	gateway := newEdge(t)
	text := catalogOf(t, map[string]string{"shop": "muster.host=shop.test", "cart": "muster.host=cart.test"})
	a := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", text), gateway.flag(), "--max-stream-age", "1s")
	b := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", strings.Replace(text, "cart.test", "basket.test", 1)), gateway.flag())
	down := rig.Local(rig.FreePort(t))
	through(a.XDSAddr, b.XDSAddr).RunEnvoy(t, rig.Delta, "--gateway", "edge")
	shop := gateway.request("shop.test", "/")
	shop.AwaitBackends(t, "shop")
	defer shop.KeepSending(t)()

	// Streams on a grow old, so the proxy comes to rest on b.
	b.AwaitSynced(t, 1)

	status := rig.Decode[struct {
		Replicas []struct{ Address, Error string }
		Sources  []struct{ Name, Replica string }
		Proxies  []struct{ ID, Replica string }
		Problems []struct{ Subject string }
	}](t, rig.Muster("status", "--json", "--admin-addr", a.AdminAddr+","+b.AdminAddr, "--admin-addr", down).Output(t))
	want := fmt.Sprintf("[{file %[1]s} {file %[2]s}] [{edge %[2]s}] [{replica %[3]s} {service cart}]", a.AdminAddr, b.AdminAddr, down)
	if got := fmt.Sprint(status.Sources, status.Proxies, status.Problems); got != want || len(status.Replicas) != 3 || status.Replicas[2].Error == "" {
		t.Errorf("status is %+v, want %s", status, want)
	}

	const connected = "proxy connected"
	earlier := strings.Count(a.Output(), connected)
	if code := b.Stop(); code != 0 {
		t.Errorf("the server stopped with exit code %d", code)
	}
	gateway.request("cart.test", "/").AwaitStatus(t, http.StatusOK)
	rig.Await(t, "an old stream to be replaced", func() error {
		if count := strings.Count(a.Output(), connected) - earlier; count < 2 {
			return fmt.Errorf("there were %d", count)
		}
		return nil
	})
	if text := a.Ask(t, "status", "--admin-addr", b.AdminAddr); !slices.Contains(strings.Fields(text), "down") {
		t.Errorf("status is:\n%s", text)
	}
}

// replicaJob registers a port on which something else listens.
const replicaJob = `
job "replica-%[1]d" {
  group "g" {
    service {
      name     = "muster-admin"
      provider = "nomad"
      address  = "127.0.0.1"
      port     = %[1]d
    }
    task "t" {
      driver = "mock_driver"
      config { run_for = "1h" }
    }
  }
}`

func TestReplicasAreFoundThroughTheCatalogAndDoNotMindBeingInIt(t *testing.T) {
	t.Parallel()
	consul, nomad := rig.StartConsul(t, rig.ConsulOptions{}), rig.StartNomad(t, rig.NomadOptions{})
	muster := func(admin string, args ...string) rig.Command {
		return rig.Muster(args...).With("MUSTER_ADMIN_ADDR="+admin, "CONSUL_HTTP_ADDR="+consul.Addr, "NOMAD_ADDR=http://"+nomad.Addr)
	}
	sources := []string{"--consul", consul.Addr, "--nomad", nomad.Addr, newEdge(t).flag()}
	replicas := []*rig.Server{rig.Serve(t, sources...), rig.Serve(t, sources...)}
	for _, replica := range replicas {
		port := rig.Port(replica.AdminAddr)
		consul.Register(t, api.AgentServiceRegistration{Name: "admin", ID: replica.AdminAddr, Port: port})
		consul.Register(t, api.AgentServiceRegistration{Name: "xds", ID: replica.XDSAddr, Port: rig.Port(replica.XDSAddr)})
		nomad.Run(t, fmt.Sprintf(replicaJob, port), "")
	}
	for _, replica := range replicas {
		for _, service := range []string{"admin", "xds", "muster-admin"} {
			replica.AwaitExcluded(t, service, "it is this Muster server")
			replica.AwaitEndpoint(t, service, func(e rig.Endpoint) bool { return e.Serving })
		}
	}
	lists := []string{"consul://admin", "nomad://muster-admin", replicas[0].AdminAddr + "," + replicas[1].AdminAddr}
	for _, admin := range lists {
		expectAll(t, muster(admin, "status").Output(t), replicas[0].AdminAddr+"  up", replicas[1].AdminAddr+"  up", "No problems.")
		expectAll(t, muster(admin, "release").Output(t), replicas[0].AdminAddr+": ", replicas[1].AdminAddr+": ")
		expectAll(t, muster(admin, append([]string{"check"}, sources...)...).Output(t), "No problems.")
		if result := muster(admin, append([]string{"serve"}, sources...)...).Run(t); result.Code != 2 {
			t.Errorf("a server takes the admin address %s: %+v", admin, result)
		}
	}
	expectAll(t, muster("consul://absent", "status").Run(t).Stderr, "consul://absent", "no instance")

	// A route to the server is still refused, and reported.
	consul.Register(t, api.AgentServiceRegistration{Name: "peek", Port: rig.Port(replicas[0].AdminAddr), Tags: []string{"muster.host=peek.test"}})
	replicas[0].AwaitProblem(t, "peek", "one of Muster's own ports")

	replicas[0].Kill()
	for _, admin := range lists {
		expectAll(t, muster(admin, "endpoints", "xds").Output(t), replicas[1].XDSAddr)
	}
}
