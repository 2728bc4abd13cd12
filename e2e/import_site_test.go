package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"text/template"

	"github.com/hashicorp/consul/api"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/muster/muster/e2e/internal/rig"
)

// site is a Traefik installation: its files, its catalogs and its backends, with the requests to try on it.
type site struct {
	folder string
	// static is the name of Traefik's static configuration.
	static string
	probes []siteProbe
	// secrets are the tokens in the static configuration, and errors are parts of those that Muster should report.
	secrets, errors []string

	// Each of these starts or makes what it is first asked for.
	port         func(entryPoint string) int
	backend      func(name string) *rig.Backend
	certificates func(names string) *rig.Certificates
	consul       func() *rig.Consul
	nomad        func() *rig.Nomad
}

// remembering returns a function that calls another once for each name.
func remembering[T any](create func(name string) T) func(string) T {
	made := map[string]T{}
	return func(name string) T {
		if _, found := made[name]; !found {
			made[name] = create(name)
		}
		return made[name]
	}
}

func buildSite(t *testing.T, path string) *site {
	t.Helper()
	text := rig.ReadFile(t, path)
	s := &site{
		folder:       t.TempDir(),
		port:         remembering(func(string) int { return rig.FreePort(t) }),
		backend:      remembering(func(name string) *rig.Backend { return rig.StartBackend(t, name) }),
		certificates: remembering(func(names string) *rig.Certificates { return rig.NewCertificates(t, strings.Split(names, ",")...) }),
		consul: sync.OnceValue(func() *rig.Consul {
			return rig.StartConsul(t, rig.ConsulOptions{ACL: strings.Contains(text, "consulToken")})
		}),
		nomad: sync.OnceValue(func() *rig.Nomad {
			return rig.StartNomad(t, rig.NomadOptions{ACL: strings.Contains(text, "nomadToken")})
		}),
	}
	parsed, err := template.New(path).Delims("<<", ">>").Funcs(s.functions(t)).Parse(text)
	rig.Check(t, err)
	var filled strings.Builder
	rig.Check(t, parsed.Execute(&filled, nil))

	files := txtar.Parse([]byte(filled.String())).Files
	s.static = files[0].Name
	for _, file := range files {
		switch content := strings.TrimSpace(string(file.Data)); file.Name {
		case "services":
			s.register(t, content)
		case "probes":
			s.probes = parseSiteProbes(t, content)
		case "errors":
			s.errors = strings.Split(content, "\n")
		default:
			path := filepath.Join(s.folder, file.Name)
			rig.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
			rig.Rewrite(t, path, string(file.Data))
		}
	}
	return s
}

// functions returns what a site's template may call.
func (s *site) functions(t *testing.T) template.FuncMap {
	t.Helper()
	secret := func(token string) string {
		s.secrets = append(s.secrets, token)
		return token
	}
	return template.FuncMap{
		"port": s.port,
		// Sites listen on every address, which the tests may do only in their own network namespace.
		"listen": func(entryPoint string) string {
			if rig.InNamespace() {
				return fmt.Sprint(":", s.port(entryPoint))
			}
			return rig.Local(s.port(entryPoint))
		},
		"backend":    func(name string) string { return s.backend(name).Address },
		"tlsBackend": func(name, host string) string { return rig.StartTLSBackend(t, name, s.certificates(host)).Address },
		"udpBackend": func(name string) string { return startUDPBackend(t, name) },
		"authelia":   sync.OnceValue(func() string { return startAuthelia(t) }),
		"cert":       func(names string) string { return rig.ReadFile(t, s.certificates(names).CertFile) },
		"key":        func(names string) string { return rig.ReadFile(t, s.certificates(names).KeyFile) },
		"ca":         func(names string) string { return rig.ReadFile(t, s.certificates(names).CAFile) },
		"base64":     func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
		"consul":     func() string { return s.consul().Addr },
		"nomad":      func() string { return s.nomad().Addr },
		"docker":     func() string { return rig.SharedDocker(t).Host },
		"consulToken": func() string {
			const rules = `service_prefix "" { policy = "read" } node_prefix "" { policy = "read" } agent_prefix "" { policy = "read" }`
			return secret(s.consul().NewToken(t, "traefik", rules).SecretID)
		},
		"nomadToken": func() string {
			return secret(s.nomad().NewToken(t, "traefik", `namespace "*" { capabilities = ["read-job"] }
node { policy = "read" }`).SecretID)
		},
	}
}

const siteJob = `
job %[2]q {
  namespace = %[1]q
  group "app" {
    network {
      port "http" { static = %[3]d }
    }
    service {
      provider = "nomad"
      name     = %[2]q
      port     = "http"
      address  = "127.0.0.1"
      tags     = [%[4]s]
    }
    task "idle" {
      driver = "raw_exec"
      config {
        command = "/bin/sleep"
        args    = ["600"]
      }
      resources { memory = 16 }
    }
  }
}`

// register adds services, each of which is a paragraph: its catalog and its name, and then its tags.
func (s *site) register(t *testing.T, services string) {
	t.Helper()
	for paragraph := range strings.SplitSeq(services, "\n\n") {
		lines := strings.Split(paragraph, "\n")
		catalog, name, _ := strings.Cut(lines[0], " ")
		catalog, namespace, inNamespace := strings.Cut(catalog, "/")
		if !inNamespace {
			namespace = "default"
		}
		switch tags := lines[1:]; catalog {
		case "consul":
			instance := api.AgentService{ID: name, Service: name, Address: "127.0.0.1", Port: s.backend(name).Port, Tags: tags}
			s.consul().Put(t, api.Node{Node: "apps", Address: "127.0.0.1"}, instance)
		case "nomad":
			var quoted strings.Builder
			for _, tag := range tags {
				fmt.Fprintf(&quoted, "%q,", strings.ReplaceAll(tag, "${", "$${"))
			}
			s.nomad().Run(t, fmt.Sprintf(siteJob, namespace, name, s.backend(name).Port, &quoted), "")
		case "docker":
			docker, args := rig.SharedDocker(t), []string{"--expose", "8080"}
			for _, tag := range tags {
				args = append(args, "--label", tag)
			}
			docker.Run(t, append(args, docker.AppImage(t), "-name", name)...)
		default:
			t.Fatalf("%q names no catalog", lines[0])
		}
	}
}

// startAuthelia starts a server that answers as Authelia's endpoint for forward auth does, and returns its address. Who may
// do what depends on all that a gateway tells it.
func startAuthelia(t *testing.T) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		told := func(name string) string { return r.Header.Get("X-Forwarded-" + name) }
		target := told("Proto") + "://" + told("Host") + told("Uri")
		session, _ := r.Cookie("authelia_session")
		switch {
		case r.URL.Path != "/api/authz/forward-auth":
			w.WriteHeader(http.StatusNotFound)
		case strings.HasPrefix(told("Uri"), "/public"):
		case session == nil:
			http.SetCookie(w, &http.Cookie{Name: "authelia_session", Value: "anonymous"})
			w.Header().Set("Location", r.FormValue("authelia_url")+"?"+url.Values{"rd": {target}, "rm": {told("Method")}, "for": {told("For")}}.Encode())
			w.WriteHeader(map[bool]int{true: http.StatusFound, false: http.StatusSeeOther}[told("Method") == http.MethodGet])
		case session.Value != "ann" && strings.HasPrefix(told("Uri"), "/admin"):
			w.WriteHeader(http.StatusForbidden)
		default:
			http.SetCookie(w, &http.Cookie{Name: "authelia_session", Value: session.Value + "-renewed"})
			w.Header().Set("Remote-User", session.Value)
			w.Header().Set("Remote-Groups", "family,media")
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// startUDPBackend starts a server that answers each datagram with its own name, and returns its address.
func startUDPBackend(t *testing.T, name string) string {
	t.Helper()
	socket, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", rig.Local(rig.FreePort(t)))
	rig.Check(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for {
			_, peer, err := socket.ReadFrom(make([]byte, 512))
			if err != nil {
				return
			}
			_, _ = socket.WriteTo([]byte(name), peer) // The probe notices a missing answer.
		}
	}()
	return socket.LocalAddr().String()
}

// clientCertificate returns the certificate with some names, for a client to present.
func (s *site) clientCertificate(t *testing.T, names string) *tls.Certificate {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(s.certificates(names).CertFile, s.certificates(names).KeyFile)
	rig.Check(t, err)
	return &pair
}
