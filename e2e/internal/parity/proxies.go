package parity

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// token is the variable that gives Consul's token to a command, if the case has ACLs.
func (w *World) token() []string {
	if !w.c.ACL {
		return nil
	}
	return []string{"CONSUL_HTTP_TOKEN=" + rig.RootToken}
}

// startServers starts a Muster on each datacenter's HTTP API.
func (w *World) startServers(t *testing.T, consul map[datacenter]string) map[datacenter]*rig.Server {
	t.Helper()
	servers := map[datacenter]*rig.Server{}
	w.consulAddrs = consul
	for _, dc := range w.datacenters() {
		servers[dc] = rig.StartServer(t, rig.Muster(append([]string{"serve", "--consul", consul[dc]}, w.c.Flags...)...).With(w.token()...))
	}
	t.Cleanup(func() {
		for dc, server := range servers {
			for _, problem := range server.Status(t).Problems {
				t.Logf("Muster in %s reports %s: %s", dc, problem.Subject, problem.Cause)
			}
		}
	})
	return servers
}

func (w *World) awaitProblems(t *testing.T, servers map[datacenter]*rig.Server) {
	t.Helper()
	for _, cause := range w.c.Problems {
		rig.Await(t, fmt.Sprintf("a problem that says %q", cause), func() error {
			var problems []rig.Problem
			for _, server := range servers {
				problems = append(problems, server.Status(t).Problems...)
			}
			if !slices.ContainsFunc(problems, func(p rig.Problem) bool { return strings.Contains(p.Cause, cause) }) {
				return fmt.Errorf("the problems are %+v", problems)
			}
			return nil
		})
	}
}

func (w *World) expectNotes(t *testing.T) {
	t.Helper()
	if len(w.c.Notes) == 0 {
		return
	}
	result := rig.Muster(append([]string{"check", "--consul", w.consulAddrs[primary]}, w.c.Flags...)...).With(w.token()...).Run(t)
	for _, note := range w.c.Notes {
		if !strings.Contains(strings.Join(strings.Fields(result.Stdout), " "), note) {
			t.Errorf("muster check lacks %q: %+v", note, result)
		}
	}
}

// startProxies starts the Envoys of a mesh. Where Muster serves only some, they
// have Consul's bootstrap, as they do while a site moves.
func (w *World) startProxies(t *testing.T, m mesh, agents map[datacenter]agent, servers map[datacenter]*rig.Server) {
	t.Helper()
	w.envoys = map[string]*rig.Envoy{}
	for _, proxy := range w.c.Proxies {
		if proxy.OnlyMuster && !m.onMuster(proxy) {
			continue
		}
		dc := primary
		if proxy.Remote {
			dc = secondary
		}
		xdsAddr := agents[dc].xdsAddr
		if m.onMuster(proxy) {
			xdsAddr = servers[dc].XDSAddr
		}
		if w.c.ServerIP != "" {
			xdsAddr = rig.StartRelayAt(t, rig.Address(w.c.ServerIP, rig.FreePort(t)), xdsAddr).Addr
		}
		adminAddr := rig.Address(cmp.Or(proxy.IP, "127.0.0.1"), rig.FreePort(t))
		command := w.musterRun(t, proxy, xdsAddr, adminAddr)
		if proxy.ReadsCatalog {
			command = command.With(append(w.token(), "MUSTER_CONSUL="+w.consulAddrs[dc])...)
		}
		if m != allMuster {
			command = w.consulEnvoy(t, proxy, agents[dc], xdsAddr, adminAddr)
		}
		if proxy.Wrap != nil {
			command = proxy.Wrap(command)
		}
		w.envoys[proxy.ID] = command.StartEnvoyAt(t, adminAddr)
		if m != allMuster {
			// Consul's bootstrap and resources use fields that today's Envoy calls deprecated.
			w.envoys[proxy.ID].AllowDeprecations()
		}
		if !m.onMuster(proxy) {
			// Consul sometimes leaves a cluster that it has just changed without its endpoints.
			w.envoys[proxy.ID].AllowFetchTimeouts()
		}
	}
}

func (w *World) musterRun(t *testing.T, proxy Proxy, xdsAddr, adminAddr string) rig.Command {
	t.Helper()
	args := []string{"run", "--proxy-id", proxy.ID, "--envoy", rig.Program("envoy"), "--envoy-admin-addr", adminAddr, "--xds-addr", xdsAddr}
	if w.c.ACL {
		args = append(args, "--token-file", rig.WriteFile(t, "token", rig.RootToken))
	}
	return rig.Muster(append(args, proxy.Flags...)...).With("MUSTER_DRAIN_TIME=0s")
}

// consulEnvoy is Envoy with the bootstrap that Consul writes. It cuts the connections of a replaced listener at once, which
// would otherwise keep the rules from before the mesh had settled.
func (w *World) consulEnvoy(t *testing.T, proxy Proxy, consul agent, xdsAddr, adminAddr string) rig.Command {
	t.Helper()
	args := []string{"connect", "envoy", "-bootstrap", "-proxy-id", proxy.ID, "-http-addr", consul.Addr, "-grpc-addr", xdsAddr, "-admin-bind", adminAddr}
	if proxy.Gateway != "" {
		args = append(args, "-gateway", proxy.Gateway)
	}
	bootstrap := rig.Decode[object](t, rig.Command{Path: rig.Program("consul"), Args: args}.With(w.token()...).Output(t))
	if !proxy.ReadsCatalog {
		// Consul's tags cost Envoy some 60 ms of CPU for each cluster. On a busy machine its 15 s for a first fetch would pass before it asked.
		delete(bootstrap, "stats_config")
	}
	text, err := json.Marshal(bootstrap)
	rig.Check(t, err)
	path := Folder + "/bootstrap-" + strconv.Itoa(rig.Port(adminAddr)) + ".json"
	rig.Check(t, os.WriteFile(path, text, 0o644))
	return rig.Command{Path: rig.Program("envoy"), Args: []string{
		"-c", path, "-l", "error", "--concurrency", "1", "--disable-hot-restart", "--drain-time-s", "1", "--drain-strategy", "immediate",
	}}
}
