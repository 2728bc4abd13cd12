package parity

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/muster/muster/e2e/internal/rig"
)

// Folder is private to a case. It has the files ca.pem, cert.pem and key.pem of [World.Certificates], and room for sockets and logs.
const Folder = "/run/parity"

// datacenter is the name of one of a case's datacenters.
type datacenter string

const (
	primary   datacenter = "dc1"
	secondary datacenter = "dc2"
)

// World is a case while it runs.
type World struct {
	// T is the test of the mesh that is running.
	T *testing.T
	// Certificates are an authority apart from the mesh's, and a certificate for 127.0.0.1 and [Case.CertNames].
	Certificates *rig.Certificates

	c Case
	// name is that of the top-level test.
	name      string
	variables map[string]string
	services  map[datacenter][]object
	entries   []object
	// consulAddrs are where Muster reaches each datacenter's HTTP API.
	consulAddrs map[datacenter]string
	envoys      map[string]*rig.Envoy
}

// object is a registration or an entry, which passes to Consul as it was written.
type object = map[string]any

// Envoy returns the running proxy with an ID.
func (w *World) Envoy(id string) *rig.Envoy { return w.envoys[id] }

// newWorld reads a case, and starts what all of its meshes share.
func newWorld(t *testing.T, c Case) *World {
	t.Helper()
	checkProbes(t, c.Probes)
	w := &World{T: t, c: c, name: t.Name(), Certificates: rig.NewCertificates(t, c.CertNames...), variables: map[string]string{"TOKEN": rig.RootToken}}
	maps.Copy(w.variables, c.Variables)
	// A proxy may run as another user.
	rig.Check(t, os.Mkdir(Folder, 0o755))
	for name, path := range map[string]string{"CA": w.Certificates.CAFile, "CERT": w.Certificates.CertFile, "KEY": w.Certificates.KeyFile} {
		w.variables[name] = rig.ReadFile(t, path)
		rig.Check(t, os.WriteFile(Folder+"/"+strings.ToLower(name)+".pem", []byte(w.variables[name]), 0o644))
	}
	w.entries, w.services = w.parse(t, c.Entries), map[datacenter][]object{primary: w.parse(t, c.Services)}
	if c.Remote != "" {
		w.services[secondary] = w.parse(t, c.Remote)
	}
	if c.Setup != nil {
		c.Setup(t, w)
	}
	for _, services := range w.services {
		for _, service := range services {
			w.prepare(t, service)
		}
	}
	return w
}

func (w *World) datacenters() []datacenter { return slices.Sorted(maps.Keys(w.services)) }

// toJSON converts a case's list, with its variables still as names.
func toJSON(t *testing.T, list string) string {
	t.Helper()
	var objects []object
	rig.Check(t, yaml.Unmarshal([]byte(list), &objects))
	text, err := json.Marshal(objects)
	rig.Check(t, err)
	return string(text)
}

func (w *World) parse(t *testing.T, list string) []object {
	t.Helper()
	return rig.Decode[[]object](t, w.expand(toJSON(t, list)))
}

// expand puts the values of the variables into JSON.
func (w *World) expand(document string) string {
	for name, value := range w.variables {
		document = strings.ReplaceAll(document, "${"+name+"}", escapeJSON(value))
	}
	return document
}

// contract undoes expand.
func (w *World) contract(document string) string {
	for name, value := range w.variables {
		document = strings.ReplaceAll(document, escapeJSON(value), "${"+name+"}")
	}
	return document
}

func escapeJSON(text string) string {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return string(quoted[1 : len(quoted)-1])
}

// field returns a field of an object, or the zero value.
func field[T any](o object, name string) T {
	value, _ := o[name].(T)
	return value
}

// prepare starts a registration's backend, and replaces its sidecar's default check, which would stay critical for seconds
// after each Envoy has started.
func (w *World) prepare(t *testing.T, service object) {
	t.Helper()
	id, port := cmp.Or(field[string](service, "ID"), field[string](service, "Name")), int(field[float64](service, "Port"))
	if service["Kind"] == nil && port != 0 && !slices.Contains(w.c.NoBackend, id) {
		rig.StartBackendAt(t, id, cmp.Or(field[string](service, "Address"), "127.0.0.1"), port)
	}
	sidecar := field[object](field[object](service, "Connect"), "SidecarService")
	if sidecar != nil && sidecar["Check"] == nil && sidecar["Checks"] == nil {
		sidecar["Check"] = object{"Name": "alias", "AliasService": id, "Status": "passing"}
	}
}

// agent is a real Consul, with the address of its xDS server.
type agent struct {
	*rig.Consul
	xdsAddr string
}

// agentConfig fixes what would otherwise be random in a recording.
const agentConfig = `
node_id = "dddddddd-dddd-dddd-dddd-00000000000%d"
ports { grpc = %d }
connect { ca_config { cluster_id = "11111111-2222-3333-4444-555555555555" } }
`

// startAgents starts a Consul for each datacenter, and gives it the case.
func (w *World) startAgents(t *testing.T) map[datacenter]agent {
	t.Helper()
	agents := map[datacenter]agent{}
	for i, dc := range w.datacenters() {
		port := rig.FreePort(t)
		agents[dc] = agent{xdsAddr: rig.Local(port), Consul: rig.StartConsul(t, rig.ConsulOptions{
			ACL: w.c.ACL, WAN: len(w.services) > 1, Datacenter: string(dc), Primary: agents[primary].Consul, Config: fmt.Sprintf(agentConfig, i+1, port),
		})}
		agents[dc].AwaitFederated(t, agents[primary].Consul)
	}
	write := func(to agent, path string, body object) {
		if _, err := to.API.Raw().Write(path, body, nil, nil); err != nil {
			t.Fatalf("Consul refuses %v: %v", body["Name"], err)
		}
	}
	for _, entry := range w.entries {
		write(agents[primary], "/v1/config", entry)
	}
	for _, dc := range w.datacenters() {
		for _, service := range w.services[dc] {
			write(agents[dc], "/v1/agent/service/register", service)
		}
	}
	return agents
}
