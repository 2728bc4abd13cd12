package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/hashicorp/consul/api"
	nomadapi "github.com/hashicorp/nomad/api"
	"google.golang.org/grpc/codes"

	"github.com/muster/muster/e2e/internal/rig"
)

// In each source, the services that end in -a call "open", and those in -b call "private".
// So 127.0.7.1 marks what is A's, and 127.0.7.2 what is B's.
const guardedCatalog = `
services:
  - {name: open, instances: [{id: open-1, address: 127.0.7.1, port: 80}]}
  - {name: private, instances: [{id: private-1, address: 127.0.7.2, port: 80}]}
  - {name: token-a, tags: [muster.upstream.open=9001, muster.sidecar.port=2], instances: [{id: token-a-1, address: 127.0.0.1, port: 1}]}
  - {name: cert-a, tags: [muster.upstream.open=9001, muster.sidecar.port=2], instances: [{id: cert-a-1, address: 127.0.0.1, port: 1}]}
  - name: file-b
    tags: [muster.upstream.private=9001, muster.sidecar.port=2]
    instances: [{id: file-b-1, address: 127.0.0.1, port: 1}]
  - {name: twins, instances: [{id: twin-1, address: 127.0.0.1, port: 1}, {id: twin-2, address: 127.0.0.1, port: 2}]}
  - {name: shop/token-a, tags: [muster.upstream.default/private=9001], instances: [{id: other-1, address: 127.0.0.1, port: 1}]}
`

const guardedConfig = `
auth:
  recheck_interval: 200ms
  tokens:
    - {name: a, file: %q, source: file, services: [token-a, consul-b]}
    - {name: edge, file: %q}
  certificates:
    - {name: a.test, source: file, services: [cert-a]}
  grpc_clients:
    - upstreams: [open]
      credentials: {tokens: [a], nomad_jobs: [shop/nomad-a]}
gateways:
  - name: edge
    listeners: [{name: web, address: "127.0.0.1:1"}]
    credentials:
      tokens: [edge]
      certificates: [edge.test]
      nomad_jobs: [shop/nomad-b, default/nomad-a]
      consul_accessors: [%s]
      consul_write: ["key:muster/gateways/edge"]
`

const identifiedJob = `
job %[1]q {
  namespace = "shop"
  group "g" {
    network {
      port "app" {}
    }
    service {
      name     = %[1]q
      provider = "nomad"
      port     = "app"
      tags     = ["muster.upstream.default/%[2]s=9001", "muster.sidecar.port=2"]
    }
    task "t" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "cp secrets/nomad_* %[3]s && touch %[3]s/done && exec sleep 3600"]
      }
      identity { file = true }
      %[4]s
    }
  }
}`

// runIdentified returns a way to read the identities that Nomad gave the job's task.
func runIdentified(t *testing.T, nomad *rig.Nomad, name, upstream string) func(file string) string {
	t.Helper()
	folder, identities := t.TempDir(), ""
	for _, i := range [][3]string{{"good", "muster", "1h"}, {"foreign", "vault", "1h"}, {"brief", "muster", "2s"}, {"endless", "muster", "0s"}} {
		identities += fmt.Sprintf("identity {\nname = %q\naud = [%q]\nttl = %q\nfile = true\n}\n", i[0], i[1], i[2])
	}
	nomad.Run(t, fmt.Sprintf(identifiedJob, name, upstream, folder, identities), "")
	return func(file string) string {
		rig.Await(t, "the task to start", func() error { _, err := os.Stat(filepath.Join(folder, "done")); return err })
		return rig.ReadFile(t, filepath.Join(folder, "nomad_"+file))
	}
}

func registerConnect(t *testing.T, consul *rig.Consul, name, upstream, bind string) {
	t.Helper()
	consul.Register(t, api.AgentServiceRegistration{Name: name, Port: 1})
	consul.Register(t, api.AgentServiceRegistration{
		Kind: api.ServiceKindConnectProxy, Name: name + "-sidecar-proxy", Port: 2,
		Proxy: &api.AgentServiceConnectProxyConfig{
			DestinationServiceName: name, DestinationServiceID: name, LocalServicePort: 1,
			Upstreams: []api.Upstream{{DestinationName: upstream, LocalBindAddress: bind, LocalBindPort: 9001}},
		},
	})
}

func sidecarPolicy(t *testing.T, service string) string {
	t.Helper()
	return strings.ReplaceAll(documentedPolicy(t, "Consul, for a sidecar"), `"web`, `"`+service)
}

func sidecarToken(t *testing.T, consul *rig.Consul, services ...string) *api.ACLToken {
	t.Helper()
	var rules strings.Builder
	for _, service := range services {
		rules.WriteString(sidecarPolicy(t, service))
	}
	return consul.NewToken(t, services[0], rules.String())
}

func TestACredentialFetchesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{ACL: true})
	identityA, identityB := runIdentified(t, nomad, "nomad-a", "open"), runIdentified(t, nomad, "nomad-b", "private")
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	registerConnect(t, consul, "consul-a", "open", "127.0.7.1")
	registerConnect(t, consul, "consul-b", "private", "127.0.7.2")
	// The further rights are on names that Consul does not own.
	consulA, consulB := sidecarToken(t, consul, "consul-a", "edge", "file-b", "nomad-b"), sidecarToken(t, consul, "consul-b")
	byRight, byAccessor := consul.NewToken(t, "right", documentedPolicy(t, "Consul, for a gateway")), consul.NewToken(t, "named", readNodes)
	ownConsul, ownNomad := consul.NewToken(t, "muster", documentedPolicy(t, "Consul, for Muster")), nomad.NewToken(t, "muster", documentedPolicy(t, "Nomad, for Muster"))

	const tokenA, tokenEdge = "a-secret-of-service-a", "a-secret-of-the-fleet"
	tokenFile, caDir := rig.WriteFile(t, "a.token", tokenA+"\n"), filepath.Join(t.TempDir(), "ca")
	serving, certA, certEdge := rig.NewCertificates(t), rig.NewCertificates(t, "a.test"), rig.NewCertificates(t, "edge.test")
	clientCAs := rig.WriteFile(t, "clients.pem", rig.ReadFile(t, certA.CAFile)+rig.ReadFile(t, certEdge.CAFile))
	rig.Muster("ca", "init", "--ca-dir", caDir).Output(t)
	server := rig.Serve(t, "--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(guardedConfig, tokenFile, rig.WriteFile(t, "edge.token", tokenEdge), byAccessor.AccessorID)),
		"--file", rig.WriteFile(t, "catalog.yaml", guardedCatalog),
		"--consul", consul.Addr, "--consul-token-file", rig.WriteFile(t, "token", ownConsul.SecretID),
		"--nomad", nomad.Addr, "--nomad-namespace", "shop", "--nomad-token-file", rig.WriteFile(t, "token", ownNomad.SecretID),
		"--auth", "consul,nomad,cert,token", "--tls-cert", serving.CertFile, "--tls-key", serving.KeyFile, "--tls-client-ca", clientCAs,
		"--ca-dir", caDir, "--gateway", "flagged=127.0.0.1:2", "--verbosity", "debug")
	with := func(token string, certificate *rig.Certificates) adsCaller {
		return adsCaller{address: server.XDSAddr, authority: serving, token: token, certificate: certificate}
	}
	expectOwn := func(caller adsCaller, service, upstream string, names ...string) *adsCall {
		t.Helper()
		call := caller.ask(t, sidecarNode(service), names...).awaitConfiguration(t)
		call.await(t, func() bool { return len(call.keys()) > 0 })
		foreign := func(name string) bool { return !strings.HasSuffix(name, "/svc/"+filepath.Base(service)) }
		if !call.saw(upstream) || slices.ContainsFunc(call.keys(), foreign) {
			t.Errorf("%s got the keys %q, and its upstream: %t", service, call.keys(), call.saw(upstream))
		}
		return call
	}
	// While B's proxies are connected, the server has their keys.
	liveB := expectOwn(with(consulB.SecretID, nil), "consul-b", "127.0.7.2", "private")
	expectOwn(with(identityB("good.jwt"), nil), "shop/nomad-b", "127.0.7.2", "private")

	fleet, library := nodeWith("edge", "muster_gateway", "edge"), nodeWith("consul-b-sidecar-proxy", "muster_gateway", "edge")
	library.UserAgentName = "gRPC Go"
	ofB := []string{"private", "private:80", "open\x00private", "consul-b", "shop/nomad-b", "file-b", "leaf/consul-b", "leaf:consul-b"}
	callers := map[string]adsCaller{
		"consul-a": with(consulA.SecretID, nil), "shop/nomad-a": with(identityA("good.jwt"), nil), "cert-a": with("", certA), "token-a": with(tokenA, nil),
	}
	live := map[string]*adsCall{}
	for service, caller := range callers {
		for _, caller.delta = range []bool{false, true} {
			live[service] = expectOwn(caller, service, "127.0.7.1", append(ofB, "open")...)
			for _, claim := range []*corev3.Node{
				sidecarNode("consul-b"), sidecarNode("shop/nomad-b"), sidecarNode("file-b"), sidecarNode("shop/token-a"),
				{Id: "consul-b-sidecar-proxy"}, nodeWith("file-b-1", "muster_allocation", "any"), fleet,
			} {
				caller.ask(t, claim, ofB...).expectRefusal(t, codes.PermissionDenied, "not for this proxy")
			}
			caller.ask(t, nodeWith("flagged", "muster_gateway", "flagged")).expectRefusal(t, codes.PermissionDenied, "gateways[].credentials")
			if told := caller.ask(t, sidecarNode("twins")).expectRefusal(t, codes.FailedPrecondition, ""); strings.Contains(told, "twin-1") {
				t.Errorf("%s was told %s", service, told)
			}
			proxyless := caller.ask(t, library, append(ofB, "open")...)
			if service == "consul-a" || service == "cert-a" {
				proxyless.expectRefusal(t, codes.PermissionDenied, "")
			} else if !proxyless.awaitConfiguration(t).saw("127.0.7.1") {
				t.Errorf("as a gRPC client, %s lacks its upstream", service)
			}
			if proxyless.saw("127.0.7.2") || live[service].saw("127.0.7.2") || len(proxyless.keys()) > 0 {
				t.Errorf("%s got what is B's", service)
			}
		}
	}

	for _, member := range []adsCaller{
		with(tokenEdge, nil), with("", certEdge), with(identityB("good.jwt"), nil), with(byRight.SecretID, nil), with(byAccessor.SecretID, nil),
	} {
		member.ask(t, fleet).awaitConfiguration(t).hangUp()
		member.ask(t, sidecarNode("token-a")).expectRefusal(t, codes.PermissionDenied, "")
	}

	a, b := strings.Split(identityA("good.jwt"), "."), strings.Split(identityB("good.jwt"), ".")
	for told, caller := range map[string]adsCaller{
		"a credential is required":    with("", nil),
		"token is not accepted":       with("00000000-0000-0000-0000-00000000dead", nil),
		"certificate is not accepted": with("", rig.NewCertificates(t, "a.test")),
		"another audience":            with(identityA("foreign.jwt"), nil),
		"audience":                    with(identityA("token"), nil),
		"no expiry":                   with(identityA("endless.jwt"), nil),
		"that Nomad signed":           with(a[0]+"."+b[1]+"."+a[2], nil),
	} {
		caller.ask(t, sidecarNode("twins")).expectRefusal(t, codes.Unauthenticated, told)
	}
	with(identityA("brief.jwt"), nil).ask(t, sidecarNode("shop/nomad-a")).awaitEnd(t, codes.Unauthenticated, "expired")
	with(identityA("brief.jwt"), nil).ask(t, sidecarNode("shop/nomad-a")).expectRefusal(t, codes.Unauthenticated, "expired")

	shown := server.Ask(t, "status", "--json") + server.Ask(t, "render", "--sidecar-for", "consul-b") + server.Ask(t, "render", "--sidecar-for", "token-a")
	_, tokenErr := consul.API.ACL().TokenDelete(consulA.AccessorID, nil)
	_, _, jobErr := nomad.API.Jobs().Deregister("nomad-a", false, &nomadapi.WriteOptions{Namespace: "shop"})
	rig.Check(t, errors.Join(tokenErr, jobErr))
	rig.Rewrite(t, tokenFile, "the-next-secret-of-service-a")
	rig.Rewrite(t, clientCAs, rig.ReadFile(t, certEdge.CAFile))
	for service, call := range live {
		call.awaitEnd(t, codes.Unauthenticated, "")
		callers[service].ask(t, sidecarNode(service)).expectRefusal(t, codes.Unauthenticated, "")
	}
	expectOwn(with("the-next-secret-of-service-a", nil), "token-a", "open")

	consul.Kill()
	server.AwaitProblem(t, "source consul", "")
	liveB.hangUp()
	with(consulB.SecretID, nil).ask(t, sidecarNode("consul-b")).awaitConfiguration(t).hangUp()
	with("00000000-0000-0000-0000-00000000beef", nil).ask(t, sidecarNode("consul-b")).expectRefusal(t, codes.Unavailable, "cannot be checked")

	server.AwaitProblem(t, "gateway flagged", "no credential may join")
	server.AwaitProblem(t, "client at 127.0.0.1", "a credential is required")
	if server.Metric(t, `muster_xds_refusals_total{reason="forbidden"}`) == 0 {
		t.Error("refusals are not counted")
	}
	shown += server.Output() + server.Ask(t, "status", "--json") + rig.Request{To: server.AdminAddr, Path: "/metrics"}.Expect(t, http.StatusOK).Body
	for _, secret := range append(keyMarks(),
		"secret-of", consulA.SecretID, consulB.SecretID, byRight.SecretID, byAccessor.SecretID, ownConsul.SecretID, ownNomad.SecretID,
		"00000000dead", "00000000beef", a[1], a[2], b[2],
	) {
		if strings.Contains(shown, secret) {
			t.Errorf("%q shows", secret)
		}
	}
}

func TestConsulsACLsRequireATokenOnLoopback(t *testing.T) {
	t.Parallel()
	consul, first, renewed := rig.StartConsul(t, rig.ConsulOptions{ACL: true}), rig.NewCertificates(t), rig.NewCertificates(t)
	registerConnect(t, consul, "web", "api", "127.0.0.1")
	pair := rig.WriteFile(t, "xds.pem", first.Combined(t))
	own := consul.NewToken(t, "muster", documentedPolicy(t, "Consul, for Muster"))
	socket := "unix://" + filepath.Join(t.TempDir(), "s")
	state := t.TempDir()
	server := rig.Serve(t, "--consul", consul.Addr, "--consul-token-file", rig.WriteFile(t, "token", own.SecretID), "--state-dir", state,
		"--xds-addr", socket, "--tls-cert", pair, "--tls-key", pair, "--insecure")
	adsCaller{address: socket}.ask(t, sidecarNode("web")).expectRefusal(t, codes.Unauthenticated, "required")
	caller := adsCaller{address: server.XDSAddr, authority: first}
	caller.ask(t, sidecarNode("web")).expectRefusal(t, codes.Unauthenticated, "required")
	caller.token = "anonymous"
	caller.ask(t, sidecarNode("web")).expectRefusal(t, codes.Unauthenticated, "not accepted")
	server.AwaitProblem(t, "client at 127.0.0.1", "anonymous token")
	caller.token = own.SecretID
	caller.ask(t, sidecarNode("web")).expectRefusal(t, codes.PermissionDenied, "")
	server.AwaitProblem(t, "proxy proxy", `lacks service:write on "web"`)

	rig.Rewrite(t, pair, renewed.Combined(t))
	rig.Await(t, "the new certificate", func() error {
		if !strings.Contains(server.Output(), "xDS credentials reloaded") {
			return errors.New("it is not read yet")
		}
		return nil
	})
	caller.authority, caller.token = renewed, sidecarToken(t, consul, "web").SecretID
	call := caller.ask(t, sidecarNode("web"))
	call.await(t, func() bool { return len(call.keys()) > 0 })
	adsCaller{address: socket, token: caller.token}.ask(t, sidecarNode("web")).awaitConfiguration(t)

	// Restarted while Consul is down, it admits the token that it has seen, and no other.
	unseen := consul.NewToken(t, "unseen", documentedPolicy(t, "Consul, for a sidecar"))
	server.Stop()
	consul.Kill()
	server.Start(t)
	caller.ask(t, sidecarNode("web")).awaitConfiguration(t)
	adsCaller{address: socket}.ask(t, sidecarNode("web")).expectRefusal(t, codes.Unauthenticated, "required")
	adsCaller{address: socket, token: unseen.SecretID}.ask(t, sidecarNode("web")).expectRefusal(t, codes.Unavailable, "")
	saved := rig.ReadFile(t, filepath.Join(state, "catalog.state")) + rig.ReadFile(t, filepath.Join(state, "credentials.state"))
	for _, secret := range []string{own.SecretID, caller.token, "PRIVATE KEY"} {
		if strings.Contains(saved, secret) {
			t.Errorf("the saved state holds %s", secret)
		}
	}
}
