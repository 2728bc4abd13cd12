package static

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/traefik/paerser/types"
	"golang.org/x/text/encoding/unicode"
)

// Each of these says the same. A ' stands for a backquote, but in the shell's form, where ´ does.
var forms = map[string]string{
	"YAML": `# A comment.
EntryPoints:
  web:
    address: ":{{ env "NOMAD_PORT_http" }}"
    forwardedheaders: {trustedIPs: [10.0.0.0/8, "::1"]}
    http: {tls: {domains: [{main: a.test}]}}
    udp: {timeout: 5}
providers:
  docker:
  nomad:
    defaultRule: Host('{{ .Name }}.a.test') && Path('/')
    stale: true
ping: {}
`,
	"JSON": `{"entryPoints": {"web": {"address": ":80", "forwardedHeaders": {"trustedIPs": "10.0.0.0/8, ::1"}, "udp": {"timeout": "5s"},
"http": {"tls": {"domains": [{"main": "a.test"}]}}}}, "ping": true,
"providers": {"nomad": {"defaultRule": "Host('{{ .Name }}.a.test') && Path('/')", "stale": true}}}`,
	"TOML": `# A comment.
[entryPoints.web]
  address = ":80"
  forwardedHeaders.trustedIPs = ["10.0.0.0/8", "::1"]
  udp.timeout = 5
  [[entryPoints.web.http.tls.domains]]
    main = "a.test"
[providers.nomad]
  defaultRule = "Host('{{ .Name }}.a.test') && Path('/')"
  stale = true
[ping]
`,
	"flags on lines": `
--entryPoints.web.address=:81
--entrypoints.WEB.address=:80 # The last counts.
--entrypoints.web.forwardedHeaders.trustedIPs=10.0.0.0/8
# --providers.docker
--entrypoints.web.forwardedHeaders.trustedIPs ::1
--entrypoints.web.http.tls.domains[0].main=a.test
--entrypoints.web.udp.timeout=5s
--providers.nomad.defaultRule=Host('{{ .Name }}.a.test') && Path('/')
--providers.nomad.stale
--ping
`,
	"a command line": `#!/bin/sh
/usr/bin/traefik --entrypoints.web.address=:$NOMAD_PORT_http --ping \
  --entrypoints.web.forwardedHeaders.trustedIPs="10.0.0.0/8,::1" --entrypoints.web.udp.timeout 5 \
  '--entrypoints.web.http.tls.domains[0].main=a.test' \
  --providers.nomad.defaultRule='Host(´{{ .Name }}.a.test´) && Path(´/´)' --providers.nomad.stale=true
`,
	"Nomad's args": `  args = [
    "--entrypoints.web.address=:${NOMAD_PORT_http}", // A comment.
    "--entrypoints.web.forwardedHeaders.trustedIPs", "10.0.0.0/8,::1",
    # "--providers.docker",
    "--entrypoints.web.http.tls.domains[0].main=a.test", "--entrypoints.web.udp.timeout=5", "--ping",
    "--providers.nomad.defaultRule=Host('{{ .Name }}.a.test') && Path('/')", "--providers.nomad.stale",
  ]`,
	"the items of args": `"--entrypoints.web.address=:80",
"--entrypoints.web.forwardedHeaders.trustedIPs=10.0.0.0/8,::1", "--entrypoints.web.udp.timeout=5",
"--entrypoints.web.http.tls.domains[0].main=a.test", // A comment.
"--providers.nomad.defaultRule=Host('{{ .Name }}.a.test') && Path('/')",
"--providers.nomad.stale", "--ping"`,
	"Compose's command": `    command:
      - --entrypoints.web.address=:${UNSET_PORT:-80}
      - "--entrypoints.web.forwardedHeaders.trustedIPs=10.0.0.0/8,::1"
      - --entrypoints.web.http.tls.domains[0].main=a.test
      - --entrypoints.web.udp.timeout=5
      - --providers.nomad.defaultRule=Host('{{ .Name }}.a.test') && Path('/')
      - --providers.nomad.stale
      - --ping
    environment: [TZ=UTC]`,
	"a whole Compose file": `x-common: &common {restart: always}
services:
  whoami: {image: traefik/whoami, command: [--port=81]}
  proxy:
    <<: *common
    image: registry.test:5000/library/traefik:${VERSION:-v3.1}
    volumes: [./dynamic:/etc/traefik/dynamic:ro]
    environment: [CF_DNS_API_TOKEN, TZ=UTC]
    command:
      - --entrypoints.web.address=:80
      - --entrypoints.web.forwardedHeaders.trustedIPs=10.0.0.0/8,::1
      - --entrypoints.web.http.tls.domains[0].main=a.test
      - --entrypoints.web.udp.timeout=5
      - --providers.nomad.defaultRule=Host('{{ .Name }}.a.test') && Path('/')
      - --providers.nomad.stale
      - --ping`,
	"the items of a command": `      - --entrypoints.web.address=:80
      - --entrypoints.web.forwardedHeaders.trustedIPs=10.0.0.0/8,::1
      - --entrypoints.web.http.tls.domains[0].main=a.test
      - --entrypoints.web.udp.timeout=5
      - --providers.nomad.defaultRule=Host('{{ .Name }}.a.test') && Path('/')
      - --providers.nomad.stale
      - --ping`,
	"an env file": `TZ=UTC
export TRAEFIK_ENTRYPOINTS_WEB_ADDRESS=":80"
TRAEFIK_ENTRYPOINTS_WEB_FORWARDEDHEADERS_TRUSTEDIPS=10.0.0.0/8,::1
TRAEFIK_ENTRYPOINTS_WEB_HTTP_TLS_DOMAINS_0_MAIN=a.test
TRAEFIK_ENTRYPOINTS_WEB_UDP_TIMEOUT=5
TRAEFIK_PROVIDERS_NOMAD_DEFAULTRULE=Host('{{ .Name }}.a.test') && Path('/')
TRAEFIK_PROVIDERS_NOMAD_STALE=true
TRAEFIK_PING=true`,
	"Compose's environment": `environment:
  TRAEFIK_ENTRYPOINTS_WEB_ADDRESS: ":80"
  TRAEFIK_ENTRYPOINTS_WEB_FORWARDEDHEADERS_TRUSTEDIPS: 10.0.0.0/8,::1
  TRAEFIK_ENTRYPOINTS_WEB_HTTP_TLS_DOMAINS_0_MAIN: a.test
  TRAEFIK_ENTRYPOINTS_WEB_UDP_TIMEOUT: 5
  TRAEFIK_PROVIDERS_NOMAD_DEFAULTRULE: Host('{{ .Name }}.a.test') && Path('/')
  TRAEFIK_PROVIDERS_NOMAD_STALE: true
  TRAEFIK_PING: "true"`,
	"Nomad's env": `env {
  TRAEFIK_ENTRYPOINTS_WEB_ADDRESS = ":80"
  TRAEFIK_ENTRYPOINTS_WEB_FORWARDEDHEADERS_TRUSTEDIPS = "10.0.0.0/8,::1"
  TRAEFIK_ENTRYPOINTS_WEB_HTTP_TLS_DOMAINS_0_MAIN = "a.test"
  TRAEFIK_ENTRYPOINTS_WEB_UDP_TIMEOUT = 5
  TRAEFIK_PROVIDERS_NOMAD_DEFAULTRULE = "Host('{{ .Name }}.a.test') && Path('/')"
  TRAEFIK_PROVIDERS_NOMAD_STALE = true
  TRAEFIK_PING = "true"
}`,
}

func TestEveryFormReadsAlike(t *testing.T) {
	t.Setenv("NOMAD_PORT_http", "80")
	web := &EntryPoint{Address: ":80", ForwardedHeaders: Trust{TrustedIPs: []string{"10.0.0.0/8", "::1"}}}
	web.HTTP.TLS, web.UDP.Timeout = &RouterTLS{Domains: []Domain{{Main: "a.test"}}}, types.Duration(5*time.Second)
	want := Config{
		EntryPoints: map[string]*EntryPoint{"web": web, "traefik": {Address: ":8080"}},
		Providers:   Providers{Nomad: &Nomad{Tags: Tags{ExposedByDefault: true, DefaultRule: "Host(`{{ .Name }}.a.test`) && Path(`/`)"}}},
		Ping:        &Internal{EntryPoint: "traefik"},
	}
	for name, text := range forms {
		backquote := "'"
		if strings.Contains(text, "´") {
			backquote = "´"
		}
		text = strings.ReplaceAll(text, backquote, "`")
		fromWindows, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		for _, variant := range []string{text, fromWindows} {
			file, err := Read(name, []byte(variant))
			if err != nil {
				t.Error(err)
				continue
			}
			if diff := cmp.Diff(want, file.Config); diff != "" {
				t.Errorf("%s: %s", name, diff)
			}
			if len(file.Others) != 1 || !file.Others[0].Within("providers", "nomad", "stale") {
				t.Errorf("%s: the other settings are %v", name, file.Others)
			}
		}
	}
}

func TestWhatTraefikWouldNotUseIsSetAside(t *testing.T) {
	file, err := Read("flags", []byte("--providers.docker=false\n--providers.docker.network=a\n--providers.nomad.watch\nTRAEFIK_PING=true"))
	if err != nil {
		t.Fatal(err)
	}
	if file.Providers.Docker != nil || file.Ping != nil || file.Providers.Nomad == nil || len(file.Overruled) != 2 {
		t.Errorf("got %+v", file)
	}
}

func TestMistakesAreNamedAndNoValueIsQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"":     "empty",
		"hush": "not Traefik's static configuration",
		"[providers.nomad.endpoint]\ntoken = hush":  "static:2: providers.nomad.endpoint.token: not valid TOML",
		"args = [\n\"--ping\",\nhush]":              "static:3: not valid HCL",
		"ping: {}\n  hush: [":                       "not valid YAML",
		"--ping=true\nhush":                         "item 2 of the list",
		"--entrypoints.web.asdefault=hush":          "entrypoints.web.asdefault: want true or false",
		"--entrypoints.web.udp.timeout=hush":        "entrypoints.web.udp.timeout: want a number",
		"--providers.docker=hush":                   "providers.docker: it is a section",
		"--entrypoints.web.address=:${A_B}${c.d-e}": "give A_B, c.d-e the values",
		`--providers.nomad.prefix={{ key "hush" }}`: "providers.nomad.prefix: its value is a template",
		"providers: {nomad: {constraints: [a, b]}}": "providers.nomad.constraints: want one value",
		"--configFile=/etc/traefik.yml --ping":      "import that file",
		"services: {traefik: {build: .}}":           "has no flags or variables",
		"services: {hush: {image: traefik/whoami}}": "0 services",
		"job \"traefik\" {\n  group \"hush\" {}\n}": "a whole Nomad job",
		"http: {routers: {a: {service: hush}}}":     "not a dynamic one",
		"[entryPoints.http]\n[consulCatalog]":       "Traefik 1",

		"services: {traefik: {command: [--ping], volumes: ['./a.yml:/traefik.yml:ro']}}": "overrules all flags",
	} {
		if _, err := Read("static", []byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q gives %v, want an error with %q", text, err, want)
		}
	}
}
