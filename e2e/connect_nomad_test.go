package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// The sidecar hands the test the bootstrap that Nomad had written, and runs Envoy with the answer.
// The path of Nomad's socket is relative to the allocation's folder.
const connectJob = `
job %[1]q {
  group "g" {
    network { mode = "bridge" }
    service {
      name = %[1]q
      port = "8080"
      connect {
        sidecar_service { disable_default_tcp_check = true }
        sidecar_task {
          driver = "raw_exec"
          env { %[2]s }
          config {
            command = "/bin/sh"
            args = ["-c", "cp secrets/envoy_bootstrap.json $0.json; until test -e $0.yaml; do sleep 0.1; done; cd ..; exec $1 -c $0.yaml --concurrency 1 --disable-hot-restart", %[3]q, %[4]q]
          }
        }
      }
    }
    task "app" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["3600"]
      }
    }
  }
}`

// connectInNomad has Nomad's own Connect sidecars move to Muster, by each of the two settings.
type connectInNomad struct {
	options rig.NomadOptions
	server  *rig.Server
	// port is the server's on the bridge.
	port   int
	folder string
}

func startConnectForNomad(t *testing.T) connectInNomad {
	t.Helper()
	consul, c := rig.StartConsul(t, rig.ConsulOptions{}), connectInNomad{port: rig.FreePort(t), folder: t.TempDir()}
	c.server = rig.Serve(t, "--consul", consul.Addr, "--xds-addr", rig.Address("0.0.0.0", c.port), "--insecure")
	c.options = rig.NomadOptions{ConsulAddr: asFitForNomad(t, consul), ConsulGRPCAddr: c.server.XDSAddr}
	return c
}

// asFitForNomad stands before an agent, and claims what Nomad demands before it places a Connect
// sidecar: version 1.8, and a gRPC port, which nothing dials.
func asFitForNomad(t *testing.T, consul *rig.Consul) (address string) {
	t.Helper()
	claims := strings.NewReplacer(`"Version": "1.7.3"`, `"Version": "1.8.0"`, `"GRPCPort": -1`, fmt.Sprint(`"GRPCPort": `, rig.FreePort(t)))
	agent := &httputil.ReverseProxy{ErrorLog: log.New(io.Discard, "", 0), Transport: &http.Transport{DisableCompression: true}}
	agent.Rewrite = func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: consul.Addr})
		r.Out.Header.Del("Accept-Encoding")
	}
	agent.ModifyResponse = func(response *http.Response) error {
		if response.Request.URL.Path != "/v1/agent/self" {
			return nil
		}
		body, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		response.Body = io.NopCloser(strings.NewReader(claims.Replace(string(body))))
		response.Header.Del("Content-Length")
		return err
	}
	server := httptest.NewServer(agent)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (c connectInNomad) submit(t *testing.T, nomad *rig.Nomad) {
	t.Helper()
	for name, env := range map[string]string{"by-client": "", "by-job": fmt.Sprintf("CONSUL_GRPC_ADDR = %q", rig.Address(rig.BridgeHostIP, c.port))} {
		nomad.Run(t, fmt.Sprintf(connectJob, name, env, filepath.Join(c.folder, name), rig.Program("envoy")), "")
	}
}

var (
	writtenProxyID = regexp.MustCompile(`"node":\{.*?"id":"([^"]+)"`)
	writtenServer  = regexp.MustCompile(`"local_agent".*?("(?:pipe|socket_address)":\{.*?\})`)
)

// expectMoved keeps only the ID and the address of each bootstrap, since Envoy cannot load Consul 1.7's.
func (c connectInNomad) expectMoved(t *testing.T) {
	t.Helper()
	for name, want := range map[string]string{"by-client": `"pipe"`, "by-job": fmt.Sprintf(`"address":%q,"port_value":%d`, rig.BridgeHostIP, c.port)} {
		var written bytes.Buffer
		rig.Await(t, "the bootstrap of "+name, func() error {
			text, err := os.ReadFile(filepath.Join(c.folder, name+".json"))
			if err != nil {
				return err
			}
			return json.Compact(&written, text)
		})
		id, server := writtenProxyID.FindStringSubmatch(written.String()), writtenServer.FindStringSubmatch(written.String())
		if id == nil || server == nil || !strings.Contains(server[1], want) {
			t.Fatalf("the bootstrap of %s does not lead to %s: %s", name, want, &written)
		}
		later := rig.DropIn{ProxyID: id[1], Service: name, Server: "{" + strings.ReplaceAll(server[1], `":`, `": `) + "}"}
		rig.Rewrite(t, filepath.Join(c.folder, name+".yaml"), later.String())
	}
	for _, proxy := range c.server.AwaitSynced(t, 2) {
		if !strings.HasPrefix(proxy.Service, "by-") || !strings.Contains(proxy.ID, proxy.Service) {
			t.Errorf("a proxy is served as %+v", proxy)
		}
	}
}
