package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/load"
	"github.com/muster/muster/e2e/internal/rig"
)

// crossingCaller is a sidecar in dc1 whose upstreams all have one mode.
type crossingCaller struct {
	mode api.MeshGatewayMode
	host networkHost
}

// The upstreams of a crossingCaller, by their ports.
const (
	toRemoteAPI = 9001 + iota
	toLocalAPI
	toRedirected
	toRemoteTCP
	toRemoteDirectly
)

func (c crossingCaller) upstreams() (all []api.Upstream) {
	for port, to := range map[int]struct{ name, datacenter string }{
		toRemoteAPI: {"api", "dc2"}, toLocalAPI: {"api", ""}, toRedirected: {"api-next", ""}, toRemoteTCP: {"api-tcp", ""}, toRemoteDirectly: {"api-direct", ""},
	} {
		upstream := api.Upstream{
			DestinationName: to.name, Datacenter: to.datacenter, LocalBindAddress: c.host.lanIP, LocalBindPort: port,
			MeshGateway: api.MeshGatewayConfig{Mode: c.mode},
		}
		switch port {
		case toRemoteTCP:
			upstream.Config = map[string]any{"protocol": "tcp"}
		case toRemoteDirectly:
			upstream.MeshGateway.Mode = api.MeshGatewayModeNone
		}
		all = append(all, upstream)
	}
	return all
}

func (c crossingCaller) call(port int) rig.Request {
	return rig.Request{To: rig.Address(c.host.lanIP, port)}
}

// twoDatacenters has the service api in both, and callers and a mesh gateway in dc1. The caller in local mode has no link to the
// WAN, and the one in remote mode has no route to the LAN of dc2.
type twoDatacenters struct {
	near, far               *datacenter
	nearGateway, farGateway *rig.Envoy
	nearAPI, farAPI         meshInstance
	callers                 []crossingCaller
}

func startTwoDatacenters(t *testing.T) *twoDatacenters {
	t.Helper()
	makeTwoNetworks(t)
	s := &twoDatacenters{callers: []crossingCaller{{api.MeshGatewayModeLocal, innerHost}, {api.MeshGatewayModeRemote, borderHost}}}
	s.near = newDatacenter(t, rig.ConsulOptions{Datacenter: "dc1", WAN: true})
	s.near.addToken(t, "muster", "Consul, for Muster", "muster")
	for _, name := range []string{"api", "web-local", "web-remote"} {
		s.near.addToken(t, name, "Consul, for a sidecar", "web")
		intend(t, s.near.Consul, name, "api", "allow")
	}
	for _, name := range []string{"crossing", "way-in", "way-in-2"} {
		s.near.addToken(t, name, "Consul, for a mesh gateway", "mesh-gateway")
	}
	s.near.writeEntry(t, `{"Kind": "proxy-defaults", "Name": "global", "Config": {"protocol": "http"}}`)
	s.near.writeEntry(t, `{"Kind": "service-resolver", "Name": "api", "DefaultSubset": "v1",
		"Subsets": {"v1": {"Filter": "v1 in Service.Tags"}, "v2": {"Filter": "v2 in Service.Tags"}}}`)
	for _, name := range []string{"api-next", "api-tcp", "api-direct"} {
		s.near.writeEntry(t, `{"Kind": "service-resolver", "Name": "`+name+`", "Redirect": {"Service": "api", "ServiceSubset": "v2", "Datacenter": "dc2"}}`)
	}
	s.far = newDatacenter(t, rig.ConsulOptions{Datacenter: "dc2", Primary: s.near.Consul})
	s.far.tokenFiles = s.near.tokenFiles
	s.far.AwaitFederated(t, s.near.Consul)
	s.near.serve(t)
	s.far.serve(t)

	s.nearAPI, s.farAPI = s.near.startInstance(t, innerHost, "api", "near-v1", nil, "v1"), s.far.startInstance(t, distantHost, "api", "far-v1", nil, "v1")
	s.far.startInstance(t, distantHost, "api", "far-v2", nil, "v2")
	for _, caller := range s.callers {
		s.near.startInstance(t, caller.host, "web-"+string(caller.mode), "web-"+string(caller.mode), caller.upstreams())
	}
	s.nearGateway, s.farGateway = s.near.startGateway(t, borderHost, "crossing", "near-1"), s.far.startGateway(t, distantHost, "way-in", "far-1")
	s.near.passCheck(t, "near-1")
	s.far.passCheck(t, "far-1")
	return s
}

// expect waits until an upstream of every caller reaches just one backend.
func (s *twoDatacenters) expect(t *testing.T, port int, backend string) {
	t.Helper()
	for _, caller := range s.callers {
		caller.call(port).AwaitBackends(t, backend)
	}
}

// failOver gives subset v1 of api a failover, and waits until the callers have it.
func (s *twoDatacenters) failOver(t *testing.T, failover string) {
	t.Helper()
	aggregates := func() (names []string) {
		for _, caller := range s.callers {
			for word := range strings.FieldsSeq(s.near.server.Ask(t, "render", "--sidecar-for", "web-"+string(caller.mode))) {
				if strings.Contains(word, "~or-") {
					names = append(names, word)
				}
			}
		}
		return names
	}
	before := aggregates()
	s.near.writeEntry(t, `{"Kind": "service-resolver", "Name": "api", "DefaultSubset": "v1", "Failover": {"v1": `+failover+`},
		"Subsets": {"v1": {"Filter": "v1 in Service.Tags"}, "v2": {"Filter": "v2 in Service.Tags"}}}`)
	rig.Await(t, "the failover to be served", func() error {
		if slices.Equal(aggregates(), before) {
			return fmt.Errorf("the aggregates are still %v", before)
		}
		return nil
	})
	s.near.server.AwaitSynced(t, 4)
}

// setFarHealth sets the health of far-v1, and waits until its gateway has so many instances of its subset. A call before that
// would have the gateway ejected for half a minute.
func (s *twoDatacenters) setFarHealth(t *testing.T, status string, instances uint64) {
	t.Helper()
	s.far.SetHealth(t, s.farAPI.Backend, status)
	s.near.server.AwaitEndpoint(t, "api@dc2", func(e rig.Endpoint) bool { return e.ID == "far-v1-sidecar-proxy" && e.Health == status })
	rig.Await(t, "the gateway to follow", func() error {
		if got := s.farGateway.Sum(t, `^cluster\.v1\.api\..*\.membership_healthy$`); got != instances {
			return fmt.Errorf("it has %d instances", got)
		}
		return nil
	})
}

func TestMeshGatewaysJoinTwoDatacenters(t *testing.T) {
	t.Parallel()
	if !rig.Isolate(t, "mesh.") {
		return
	}
	s := startTwoDatacenters(t)

	t.Run("a call crosses in both modes, and in no other way", func(t *testing.T) {
		s.expect(t, toRemoteAPI, "far-v1")
		s.expect(t, toRedirected, "far-v2")
		s.expect(t, toRemoteTCP, "far-v2")
		s.expect(t, toLocalAPI, "near-v1")
		for _, caller := range s.callers {
			caller.call(toRemoteDirectly).Expect(t, http.StatusServiceUnavailable)
			const relayed = `^tcp\.mesh_gateway_remote_dc2\.downstream_cx_total$`
			before := s.nearGateway.Sum(t, relayed)
			caller.call(toRemoteTCP).Expect(t, http.StatusOK)
			if used := s.nearGateway.Sum(t, relayed) > before; used != (caller.mode == api.MeshGatewayModeLocal) {
				t.Errorf("in mode %s, whether the call went through the local gateway is %t", caller.mode, used)
			}
		}
		s.near.server.AwaitNoProblems(t)
		s.far.server.AwaitNoProblems(t)
	})

	t.Run("status and explain", func(t *testing.T) { testMeshGatewaysAreShown(t, s) })
	t.Run("a server name leads only to services", func(t *testing.T) { testOnlyServicesAreReached(t, s) })

	// These outlast the subtest that puts them to use.
	nextNear, nextFar := s.near.startGateway(t, borderHost, "crossing", "near-2"), s.far.startGateway(t, distantHost, "way-in-2", "far-2")
	t.Run("replacing the gateways fails no request", func(t *testing.T) { testReplacingMeshGateways(t, s, nextNear, nextFar) })
	t.Run("reports", func(t *testing.T) { testReportsThroughMeshGateways(t, s) })
	t.Run("a token that may not read every service is no mesh gateway's", func(t *testing.T) { testMeshGatewaysNeedToReadAll(t, s) })
	t.Run("failover", func(t *testing.T) { testFailoverThroughMeshGateways(t, s) })
}

func testMeshGatewaysAreShown(t *testing.T, s *twoDatacenters) {
	proxies := s.near.server.AwaitSynced(t, 4)
	if !slices.ContainsFunc(proxies, func(p rig.Proxy) bool { return p.ID == "near-1" && p.Kind == "mesh-gateway" && p.Service == "crossing" }) {
		t.Errorf("the proxies are %+v", proxies)
	}
	for question, wants := range map[string][]string{
		"crossing":           {"Service crossing is a mesh gateway: the one instance gets traffic."},
		"web-local api@dc2":  {"web-local may call", "It reaches api@dc2 through mesh gateways, in mode local.", "near-1", "far-1", "far-v2"},
		"web-remote api@dc2": {"in mode remote.", "through a mesh gateway at " + distantHost.wanIP},
	} {
		answer := rig.Muster(slices.Concat([]string{"explain", "--admin-addr", s.near.server.AdminAddr}, strings.Fields(question))...).Run(t)
		for _, want := range wants {
			if !strings.Contains(answer.Stdout, want) {
				t.Errorf("explain %s lacks %q: %+v", question, want, answer)
			}
		}
	}
}

// testOnlyServicesAreReached asks a gateway for each cluster of its bootstrap by name.
func testOnlyServicesAreReached(t *testing.T, s *twoDatacenters) {
	registration, _, err := s.near.API.Agent().Service("near-1", nil)
	rig.Check(t, err)
	type static struct{ Cluster struct{ Name string } }
	dump := rig.Decode[struct{ Configs []static }](t, s.nearGateway.Admin(t, "/config_dump?resource=static_clusters"))
	if len(dump.Configs) == 0 {
		t.Fatal("the bootstrap has no cluster")
	}
	const unmatched = `^listener\..*no_filter_chain_match$`
	before := s.nearGateway.Sum(t, unmatched)
	for _, config := range dump.Configs {
		request := rig.Request{To: rig.Address(registration.Address, registration.Port), TLS: &tls.Config{ServerName: config.Cluster.Name}}
		if _, err := request.Try(); err == nil {
			t.Errorf("the server name %s got an answer", config.Cluster.Name)
		}
	}
	if closed := s.nearGateway.Sum(t, unmatched) - before; closed != uint64(len(dump.Configs)) {
		t.Errorf("%d of %d connections matched no filter chain", closed, len(dump.Configs))
	}
}

// testReplacingMeshGateways does what a scheduler does: once the new gateway is healthy, it deregisters the old one and stops it.
// The new one of dc2 has another name, which dc1 has to find.
func testReplacingMeshGateways(t *testing.T, s *twoDatacenters, nextNear, nextFar *rig.Envoy) {
	var paths []load.Path
	for _, caller := range s.callers {
		paths = append(paths, load.Path{
			Name: "mode " + string(caller.mode), To: caller.call(toRemoteAPI).To, Host: "api", Backends: load.From("far-v1"), Pace: 5 * time.Millisecond,
		})
	}
	flow := load.Start(t.Context(), paths...)
	replace := func(in *datacenter, oldID, nextID, nextName string, old *rig.Envoy) {
		in.passCheck(t, nextID)
		s.near.server.AwaitEndpoint(t, nextName, func(e rig.Endpoint) bool { return e.Serving && e.ID == nextID })
		rig.Await(t, "requests beside both gateways", flow.After(20))
		rig.Check(t, in.API.Agent().ServiceDeregister(oldID))
		if code := old.Stop(); code != 0 || strings.Contains(old.Output(), "the drain time is over") {
			t.Errorf("gateway %s ended with code %d:\n%s", oldID, code, old.Output())
		}
		rig.Await(t, "requests through the new gateway", flow.After(20))
	}
	replace(s.near, "near-1", "near-2", "crossing", s.nearGateway)
	replace(s.far, "far-1", "far-2", "way-in-2@dc2", s.farGateway)
	s.nearGateway, s.farGateway = nextNear, nextFar
	if tally := flow.Stop(); tally.Failed+tally.Cut > 0 {
		t.Errorf("of %d requests, %d failed, and %d connections were cut: %q", tally.Requests, tally.Failed, tally.Cut, tally.Failures)
	}
}

func testFailoverThroughMeshGateways(t *testing.T, s *twoDatacenters) {
	t.Run("to another subset behind the same gateways", func(t *testing.T) {
		s.failOver(t, `{"ServiceSubset": "v2"}`)
		s.expect(t, toRemoteAPI, "far-v1")
		s.setFarHealth(t, api.HealthCritical, 0)
		s.expect(t, toRemoteAPI, "far-v2")
		s.setFarHealth(t, api.HealthPassing, 1)
		s.expect(t, toRemoteAPI, "far-v1")
	})

	s.failOver(t, `{"Datacenters": ["dc1", "dc2"]}`)
	t.Run("when the local service fails its check", func(t *testing.T) {
		s.expect(t, toLocalAPI, "near-v1")
		s.near.SetHealth(t, s.nearAPI.Backend, api.HealthCritical)
		s.expect(t, toLocalAPI, "far-v1")
		s.near.SetHealth(t, s.nearAPI.Backend, api.HealthPassing)
		s.expect(t, toLocalAPI, "near-v1")
	})

	// In both of these the catalog knows nothing, and the very first request has to succeed.
	expectAtOnce := func(t *testing.T, port int, backend string) {
		t.Helper()
		for _, caller := range s.callers {
			if got := caller.call(port).Expect(t, http.StatusOK).Backend(); got != backend {
				t.Errorf("in mode %s, %s answered, and not %s", caller.mode, got, backend)
			}
		}
	}
	t.Run("when the local service dies", func(t *testing.T) {
		s.nearAPI.sidecar.Stop()
		expectAtOnce(t, toLocalAPI, "far-v1")
	})
	// A call before it listens would have it ejected.
	s.near.startInstance(t, innerHost, "api", "near-again", nil, "v1").sidecar.AwaitReady(t)
	t.Run("when the remote gateway dies", func(t *testing.T) {
		s.expect(t, toLocalAPI, "near-again")
		s.expect(t, toRemoteAPI, "far-v1")
		s.farGateway.Kill()
		rig.AwaitClosed(t, s.farGateway.AdminAddr)
		expectAtOnce(t, toRemoteAPI, "near-again")
	})
}
