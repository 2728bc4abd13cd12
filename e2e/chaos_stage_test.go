package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/load"
	"github.com/muster/muster/e2e/internal/rig"
)

// Tokens have fixed secrets, so that a rebuilt Consul can be given the same ones.
const (
	stageMusterToken = "c4a05000-0000-0000-0000-0000000000a1"
	stageProxyToken  = "c4a05000-0000-0000-0000-0000000000a2"
)

const stageFleet = `
  - name: %s
    default: true
    mesh_name: edge
    listeners: [{name: web, address: %q}]
    tcp_ports: [%d]
    credentials: {consul_write: ["service:edge"]}
    patches: [%s]`

// stageProxy is an Envoy of a [chaosStage].
type stageProxy struct {
	*rig.Envoy
	name     string
	protocol rig.Protocol
	// web is a gateway's listener, and upstreams are a sidecar's ports.
	web       edge
	upstreams map[string]int
}

func (p *stageProxy) request(service, host string) rig.Request {
	if p.web != "" {
		return p.web.request(host, "/")
	}
	return rig.Request{To: rig.Local(p.upstreams[service]), Host: host}
}

// chaosStage is a small fleet for faults to happen to: Consul with ACLs, two replicas, and a
// sidecar and a gateway of each protocol. The services api (HTTP) and db (TCP) are in the mesh and
// call each other, files is dialled directly, and marker is what changes after each fault.
type chaosStage struct {
	t      *testing.T
	report *chaosReport
	random *rand.Rand
	flow   *load.Flow

	consul    *rig.Consul
	consulDir string
	// consulClients take the registrations in turn, if there are any. Those of marker stay on the server.
	consulClients []*rig.ConsulClient
	// policies are the IDs of the tokens' policies, by name.
	policies map[string]string
	nomad    *rig.Nomad
	// services are what Consul should hold, by ID.
	services map[string]api.AgentServiceRegistration
	// markers and releases count the changes to marker, and the deployments of shop.
	markers, releases int
	// shutdownDelay, if set, replaces the one that muster bootstrap gives shop.
	shutdownDelay time.Duration

	ca                  builtInCA
	config, replicaList string
	replicas            []*rig.Server
	stateDirs           []string

	dbPort             int
	gateways, sidecars []*stageProxy
}

func newChaosStage(t *testing.T, report *chaosReport, lane chaosLane) *chaosStage {
	t.Helper()
	folder := t.TempDir()
	s := &chaosStage{
		t: t, report: report, random: report.random(lane.name), ca: newBuiltInCA(t), dbPort: rig.FreePort(t), services: map[string]api.AgentServiceRegistration{},
		consulDir: t.TempDir(), config: filepath.Join(folder, "muster.yaml"), replicaList: filepath.Join(folder, "replicas"),
	}
	consul := rig.ConsulOptions{ACL: true, DataDir: s.consulDir}
	if lane.agents {
		// This halves the time that the server takes to miss its clients.
		consul.Config = `gossip_lan { probe_interval = "500ms", probe_timeout = "400ms" }`
	}
	s.consul = rig.StartConsul(t, consul)
	if lane.nomad {
		s.nomad = rig.StartNomad(t, rig.NomadOptions{Clients: chaosScale().allocations})
	}
	for i, protocol := range []rig.Protocol{rig.StateOfTheWorld, rig.Delta} {
		// Each fleet has an IP of its own, since both open db's port.
		web := edge(rig.Address(fmt.Sprint("127.0.0.", i+1), rig.FreePort(t)))
		s.gateways = append(s.gateways, &stageProxy{name: "edge-" + string(protocol), protocol: protocol, web: web})
	}
	s.issueTokens()
	if lane.agents {
		s.consulClients = s.consul.StartClients(t, chaosScale().consulClients)
	}
	s.allowCalls()
	s.sidecars = []*stageProxy{
		s.registerSidecar("api", "api-1", rig.Delta, "muster.protocol=http", "muster.host=api.test", fmt.Sprint("muster.sidecar.port=", rig.FreePort(t))),
		s.registerSidecar("db", "db-1", rig.StateOfTheWorld, fmt.Sprint("muster.tcp_port=", s.dbPort), fmt.Sprint("muster.sidecar.port=", rig.FreePort(t))),
	}
	// These make the catalog large enough for the brake on mass removal.
	for _, name := range stageFiles {
		s.register("files", rig.StartBackend(t, name), "muster.protocol=http", "muster.host=files.test")
	}
	s.configure("")
	s.startReplicas()
	for _, proxy := range s.proxies() {
		s.startProxy(proxy)
	}
	s.awaitCalm()
	awaitPaths(t, s.paths(s.proxies()...))
	return s
}

var stageFiles = strings.Fields("files-1 files-2 files-3 files-4 files-5 files-6 files-7 files-8 files-9 files-10")

func (s *chaosStage) proxies() []*stageProxy { return slices.Concat(s.gateways, s.sidecars) }

func (s *chaosStage) issueTokens() {
	// A server that has just started takes a moment to leave its legacy ACL mode.
	rig.Await(s.t, "Consul's ACLs", func() error {
		_, _, err := s.consul.API.ACL().PolicyList(nil)
		return err
	})
	s.policies = map[string]string{}
	for _, token := range []struct{ name, secret, rules string }{
		{"muster", stageMusterToken, readServices + readNodes + readAgents},
		{"proxies", stageProxyToken, `service_prefix "" { policy = "write" }`},
	} {
		policy, _, err := s.consul.API.ACL().PolicyCreate(&api.ACLPolicy{Name: token.name, Rules: token.rules}, nil)
		rig.Check(s.t, err)
		s.policies[token.name] = policy.ID
		_, _, err = s.consul.API.ACL().TokenCreate(&api.ACLToken{SecretID: token.secret, Policies: []*api.ACLLink{{ID: policy.ID}}}, nil)
		rig.Check(s.t, err)
	}
}

func (s *chaosStage) allowCalls() {
	for _, pair := range [][2]string{{"edge", "api"}, {"edge", "db"}, {"api", "db"}, {"db", "api"}} {
		intention := &api.Intention{SourceName: pair[0], DestinationName: pair[1], SourceType: api.IntentionSourceConsul, Action: api.IntentionActionAllow}
		_, _, err := s.consul.API.Connect().IntentionCreate(intention, nil) //nolint:staticcheck // Consul 1.7 has no other way.
		rig.Check(s.t, err)
	}
}

func (s *chaosStage) register(service string, backend *rig.Backend, tags ...string) {
	agent := s.consul
	if len(s.consulClients) > 0 && service != "marker" {
		agent = s.consulClients[len(s.services)%len(s.consulClients)].Consul
	}
	s.services[backend.Name] = rig.Registration(service, backend, tags...)
	agent.Register(s.t, s.services[backend.Name])
	// An agent remembers across a restart only a status that it has been told since.
	agent.SetHealth(s.t, backend, api.HealthPassing)
}

func (s *chaosStage) deregister(id string) {
	delete(s.services, id)
	rig.Check(s.t, s.consul.API.Agent().ServiceDeregister(id))
}

// registerSidecar registers an instance that calls every other service.
func (s *chaosStage) registerSidecar(service, id string, protocol rig.Protocol, tags ...string) *stageProxy {
	proxy := &stageProxy{name: id, protocol: protocol, upstreams: map[string]int{}}
	upstreams := []string{"api", "db", "files", "marker"}
	if s.nomad != nil {
		upstreams = append(upstreams, "shop")
	}
	for _, upstream := range upstreams {
		if upstream != service {
			proxy.upstreams[upstream] = rig.FreePort(s.t)
			tags = append(tags, upstreamTag(upstream, proxy.upstreams[upstream]))
		}
	}
	s.register(service, rig.StartBackend(s.t, id), tags...)
	return proxy
}

// configure writes the replicas' configuration, with these patches on both fleets.
func (s *chaosStage) configure(patches string) {
	text := []byte("gateways:")
	for _, gateway := range s.gateways {
		text = fmt.Appendf(text, stageFleet, gateway.name, gateway.web, s.dbPort, patches)
	}
	rig.Rewrite(s.t, s.config, string(text))
}

// startReplicas starts two with new addresses and no saved state.
func (s *chaosStage) startReplicas(flags ...string) {
	flags = append(flags, "--consul", s.consul.Addr, "--config", s.config, s.ca.flag())
	if s.nomad != nil {
		flags = append(flags, "--nomad", s.nomad.Addr, "--auth", "consul,nomad")
	}
	s.replicas, s.stateDirs = nil, nil
	var addresses []string
	for range 2 {
		stateHome, serve := s.t.TempDir(), rig.Muster(append([]string{"serve"}, flags...)...)
		replica := rig.StartServer(s.t, serve.With("CONSUL_HTTP_TOKEN="+stageMusterToken, "XDG_STATE_HOME="+stateHome))
		s.stateDirs = append(s.stateDirs, filepath.Join(stateHome, "muster", strings.Replace(replica.XDSAddr, ":", "-", 1)))
		s.replicas, addresses = append(s.replicas, replica), append(addresses, replica.XDSAddr)
	}
	rig.Rewrite(s.t, s.replicaList, strings.Join(addresses, "\n"))
}

func (s *chaosStage) startProxy(proxy *stageProxy) {
	role := "--sidecar-for"
	if proxy.web != "" {
		role = "--gateway"
	}
	args := append([]string{role, proxy.name, "--concurrency", "1", "--token-file", rig.WriteFile(s.t, "token", stageProxyToken)}, noDrainTime...)
	proxy.Envoy = through("file:"+s.replicaList).StartEnvoyWithin(s.t, proxy.protocol, stageLimits(), args...)
}

// paths are the ways from these proxies to the services that stay.
func (s *chaosStage) paths(proxies ...*stageProxy) (paths []load.Path) {
	for _, proxy := range proxies {
		for service, backends := range map[string][]string{"api": {"api-1"}, "db": {"db-1"}, "files": stageFiles} {
			if proxy.web == "" && proxy.upstreams[service] == 0 {
				continue
			}
			path := proxy.path(service, load.From(backends...), chaosScale().pace)
			if proxy.web != "" && service == "db" {
				ip, _, _ := strings.Cut(path.To, ":")
				path.To = rig.Address(ip, s.dbPort)
			}
			paths = append(paths, path)
		}
	}
	return paths
}

func (p *stageProxy) path(service string, backends *load.Backends, pace time.Duration) load.Path {
	request := p.request(service, service+".test")
	return load.Path{Name: p.name + " to " + service, To: request.To, Host: request.Host, Backends: backends, Pace: pace}
}

// connected lists the stage's own proxies that are on a replica.
func (s *chaosStage) connected(replica *rig.Server) []rig.Proxy {
	return slices.DeleteFunc(replica.Status(s.t).Proxies, func(p rig.Proxy) bool { return p.Service == "shop" })
}

// awaitSynced waits until every proxy is on one of these replicas, and has accepted what it was sent.
func (s *chaosStage) awaitSynced(replicas ...*rig.Server) {
	s.t.Helper()
	s.awaitStates(replicas, "synced")
}

// awaitConnected is awaitSynced while Consul cannot be read, when a proxy that reconnects may keep what it has.
func (s *chaosStage) awaitConnected() {
	s.t.Helper()
	s.awaitStates(s.replicas, "synced", "waiting")
}

func (s *chaosStage) awaitStates(replicas []*rig.Server, states ...string) {
	s.t.Helper()
	rig.Await(s.t, fmt.Sprint("the proxies to be ", states), func() error {
		var all []rig.Proxy
		for _, replica := range replicas {
			all = append(all, s.connected(replica)...)
		}
		if len(all) != len(s.proxies()) || slices.ContainsFunc(all, func(p rig.Proxy) bool { return !slices.Contains(states, p.State) }) {
			return fmt.Errorf("they are %+v", all)
		}
		return nil
	})
}

// chaosSource is what a server says of a source.
type chaosSource struct {
	Error     string `json:"error"`
	Restored  bool   `json:"restored"`
	Held      int    `json:"held"`
	Instances int    `json:"instances"`
}

func firstSource(t *testing.T, server *rig.Server) chaosSource {
	t.Helper()
	status := rig.Request{To: server.AdminAddr, Path: "/api/v1/status"}.Expect(t, http.StatusOK)
	return rig.Decode[struct{ Sources []chaosSource }](t, status.Body).Sources[0]
}

// awaitSource waits until what each replica says of Consul matches.
func (s *chaosStage) awaitSource(what string, matches func(chaosSource) bool) {
	s.t.Helper()
	for _, replica := range s.replicas {
		rig.Await(s.t, what, func() error {
			if source := firstSource(s.t, replica); !matches(source) {
				return fmt.Errorf("the source is %+v", source)
			}
			return nil
		})
	}
}

func (s *chaosStage) marker() string { return fmt.Sprint("marker-", s.markers) }

// change gives marker a new instance and a new host, and waits until every proxy follows both.
func (s *chaosStage) change() {
	s.t.Helper()
	last := s.marker()
	s.markers++
	name := s.marker()
	s.register("marker", rig.StartBackend(s.t, name), "muster.host="+name+".test")
	if s.markers > 1 {
		s.deregister(last)
	}
	for _, proxy := range s.proxies() {
		s.awaitAnswer(proxy.request("marker", name+".test"), name)
	}
}

// awaitAnswer waits for one answer from a backend. That speaks for the whole Envoy, which has one worker.
func (s *chaosStage) awaitAnswer(request rig.Request, backend string) {
	s.t.Helper()
	rig.Await(s.t, fmt.Sprint(request.To, " to reach ", backend), func() error {
		response, err := request.Try()
		if err == nil && response.Backend() != backend {
			err = fmt.Errorf("the answer is %d, from %q", response.Status, response.Backend())
		}
		return err
	})
}

// awaitCalm waits until a change has arrived, and both replicas have it and see nothing wrong.
func (s *chaosStage) awaitCalm() {
	s.t.Helper()
	s.change()
	for _, replica := range s.replicas {
		replica.AwaitEndpoint(s.t, "marker", func(e rig.Endpoint) bool { return e.ID == s.marker() })
		rig.Await(s.t, "the problems to end", func() error {
			// A refusal is listed for 45 s after it has ended, and shop is deployed only later.
			problems := slices.DeleteFunc(replica.Status(s.t).Problems, func(p rig.Problem) bool {
				return strings.HasPrefix(p.Cause, "it is refused") || s.releases == 0 && strings.Contains(p.Cause, "upstream shop is not registered")
			})
			if len(problems) > 0 {
				return fmt.Errorf("they are %+v", problems)
			}
			return nil
		})
	}
	s.awaitSynced(s.replicas...)
}

// dwell lets every client send requests in the present state of things.
func (s *chaosStage) dwell() {
	s.t.Helper()
	rig.Await(s.t, "more requests", s.flow.After(chaosScale().dwell))
}
